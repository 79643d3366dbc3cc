"""Slurm's variables as a job sees them: as if it had been submitted alone, or as its own array."""

import re
from collections.abc import Sequence

from jobd.jobdirs.records import Launch

INDEX = "SLURM_ARRAY_TASK_ID"
ARRAY = "JOBD_SLURM_ARRAY"  # What `%A` stands for: the array's id, or else the job's.
HIDDEN = (ARRAY, *(f"SLURM_ARRAY_TASK_{part}" for part in ("ID", "COUNT", "MIN", "MAX", "STEP")))

_PADDED = re.compile(rf"\{{env:JOBD_PAD([0-9]+)_({INDEX}|{ARRAY}|SLURM_JOB_ID)\}}")


def padded(name: str, width: int) -> str:
    """A variable for that one's value with leading zeros. It is set if an output path names it."""
    return f"JOBD_PAD{width}_{name}"


def of_launch(launch: Launch) -> dict[str, str]:
    # Scripts often begin with `cd $SLURM_SUBMIT_DIR`, and sbatch runs in `/`.
    values = {"SLURM_SUBMIT_DIR": launch.cwd}
    if launch.index is not None:
        values[INDEX] = str(launch.index)
    if array := launch.array:
        facts = {
            "COUNT": array.count,
            "MIN": array.lowest,
            "MAX": array.highest,
            "STEP": array.step,
        }
        values |= {f"SLURM_ARRAY_TASK_{part}": str(value) for part, value in facts.items()}
    for name, width in _paddings([launch]):
        if name == INDEX:
            values[padded(name, width)] = str(launch.index or 0).zfill(width)
    return values


def on_the_node(launches: Sequence[Launch]) -> list[str]:
    """Lines of shell for the values that depend on the id that Slurm gives."""
    lone = [str(slot) for slot, launch in enumerate(launches) if launch.index is None]
    hide = "unset SLURM_ARRAY_JOB_ID"
    show = "export SLURM_ARRAY_JOB_ID=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"
    if len(lone) == len(launches):
        lines = [hide]
    elif lone:
        lines = [f"case ${INDEX} in {'|'.join(lone)}) {hide} ;; esac"]
    else:
        lines = [show]
    lines.append(f"export {ARRAY}=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}")
    return lines + [
        f"export {padded(name, width)}=$(printf %0{width}d ${name})"
        for name, width in _paddings(launches)
        if name != INDEX
    ]


def _paddings(launches: Sequence[Launch]) -> list[tuple[str, int]]:
    paths = "".join(launch.stdout + launch.stderr for launch in launches)
    return sorted({(name, min(int(width), 10)) for width, name in _PADDED.findall(paths)})
