"""Which of its caller's variables sbatch gives to the job."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


class Export(NamedTuple):
    inherits: bool  # The job gets all of the caller's variables.
    chosen: dict[str, str]


def exported(value: str | None, env: Mapping[str, str]) -> Export:
    """For `--export=VALUE`, and a caller with those variables."""
    if value is None:
        return Export(True, {})
    inherits, chosen = False, dict[str, str]()
    for entry in () if value.upper() in ("NONE", "NIL") else _ENTRY.findall(value):
        name, is_set, text = entry.strip("'\"").partition("=")
        if is_set:
            chosen[name] = entry.partition("=")[2] if entry[0] not in "'\"" else text
        elif name.upper() == "ALL":
            inherits, chosen = True, {k: v for k, v in chosen.items() if k not in env}
        elif name in env:
            chosen[name] = env[name]
    return Export(inherits, chosen)


def for_slurms_commands(env: Mapping[str, str]) -> dict[str, str]:
    """Defaults for the job's own srun and sbatch. Inside a job, `SLURM_*` describe that job."""
    kinds = "SBATCH|SRUN|SALLOC" + ("" if "SLURM_JOB_ID" in env else "|SLURM")
    return {name: value for name, value in env.items() if re.match(f"({kinds})_(?!CONF)", name)}
