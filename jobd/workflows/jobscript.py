"""From a Snakemake job script to a spec."""

import json
import re
import shlex
from typing import Any

from jobd.wire.decoding import convert
from jobd.wire.spec import Spec

_UNKNOWN = "<TBD>"  # Snakemake's word for a value that depends on files that do not exist yet.
_PREFIX = "jobd_"
# Each field lists the resources that can fill it, best first, with the unit of a bare number.
_AMOUNTS = {
    "memory": {"mem_mb": "M", "mem_mib": "M", "mem": "B"},
    "time_limit": {"runtime": "m"},
}
# Snakemake's own names, and those of its Slurm plugin.
_RENAMED = {
    "tasks": "tasks", "cpus_per_task": "cpus", "nodes": "nodes", "gpu_model": "gpu_type",
    "slurm_partition": "queue", "slurm_account": "account",
}  # fmt: skip


def spec_of(script: bytes) -> Spec:
    """Raises ValueError, with the cause."""
    properties = _known(_properties(script))
    resources = _known(properties.get("resources") or {})
    rule = str(properties.get("rule") or properties.get("groupid") or "snakemake")
    wildcards = ",".join(f"{k}={v}" for k, v in (properties.get("wildcards") or {}).items())
    fields = {
        "name": f"{rule} {wildcards}".strip()[:200],
        "labels": {"tool": "snakemake", "rule": rule},
        "cpus": properties.get("threads") or None,
        "gpus": resources.get("gpu", 0),
    }
    # An account may be a number.
    fields |= {to: str(resources[name]) for name, to in _RENAMED.items() if resources.get(name)}
    if fields.get("tasks") == "1":
        del fields["tasks"]  # Every job has one, and not every backend could be asked for it.
    for field, units in _AMOUNTS.items():
        if name := next((name for name in units if resources.get(name)), None):
            value = resources[name]
            fields[field] = value if isinstance(value, str) else f"{value}{units[name]}"
    for name, value in resources.items():
        if name.startswith(_PREFIX):
            # A resource cannot be a list.
            value = shlex.split(str(value)) if name == "jobd_native" else value
            fields[name.removeprefix(_PREFIX)] = value
    if extra := str(resources.get("slurm_extra", "")).strip():
        fields["native"] = [_unwrapped(extra), *fields.get("native", ())]
    fields |= {"script": script.decode("latin-1"), "script_encoding": "latin-1"}
    return convert(fields, Spec, from_text=True)


def _unwrapped(options: str) -> str:
    """Workflows often put quotes round the whole of `slurm_extra`, as its manual does."""
    words = shlex.split(options)
    return words[0] if len(words) == 1 and options[0] in "'\"" else options


def _properties(script: bytes) -> dict[str, Any]:
    if not (line := re.search(rb"(?m)^# properties = (\{.*)$", script)):
        raise ValueError("it has no `# properties = {...}` line, as Snakemake's job scripts do")
    try:
        return dict(json.loads(line[1]))
    except ValueError as error:
        raise ValueError(f"its `# properties` line is not valid JSON: {error}") from None


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, _UNKNOWN)}
