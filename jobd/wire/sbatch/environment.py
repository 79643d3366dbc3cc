"""What sbatch takes from its caller's variables."""

import re
from collections.abc import Mapping

from jobd.wire.sbatch.syntax import Option

# Each is named after its option.
_PLAINLY_NAMED = """account acctg-freq batch cluster-constraint clusters constraint container
    container-id core-spec cpus-per-gpu delay-boot distribution error exclusive export get-user-env
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input
    job-name mem-bind mem-per-cpu mem-per-gpu network no-kill open-mode output partition profile qos
    reservation runtime signal thread-spec threads-per-core tres-bind tres-per-task wckey"""
_SWITCHES = """consolidate-segments ignore-pbs no-requeue overcommit requeue spread-job
    spread-segments use-min-nodes wait"""
_OPTIONS = {
    "SLURM_HINT": "hint",
    **{
        f"SBATCH_{name.upper().replace('-', '_')}": name
        for name in f"{_PLAINLY_NAMED} {_SWITCHES}".split()
    },
    "SBATCH_ARRAY_INX": "array", "SBATCH_BURST_BUFFER": "bb", "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem", "SBATCH_REQ_SWITCH": "switches", "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time", "SLURM_CLUSTERS": "clusters",
}  # fmt: skip
_MAY_BE_BARE = ("exclusive", "get-user-env", "no-kill")


def defaults(env: Mapping[str, str]) -> dict[str, Option]:
    """By variable. These override a script's own lines."""
    found = {}
    for variable, name in _OPTIONS.items():
        if (value := env.get(variable)) is None:
            continue
        if name in _SWITCHES.split():
            if re.fullmatch("(?i)|yes|0*[1-9][0-9]*", value):
                found[variable] = Option(name)
        elif value or name in _MAY_BE_BARE:
            found[variable] = Option(name, value or None)
    if (wait := env.get("SBATCH_WAIT4SWITCH")) and (count := env.get("SBATCH_REQ_SWITCH")):
        found["SBATCH_REQ_SWITCH"] = Option("switches", f"{count}@{wait}")
    return found


def from_file(text: str) -> dict[str, str]:
    """For `--export-file`."""
    entries = (entry.partition("=") for entry in text.split("\0"))
    return {name: value for name, is_set, value in entries if name and is_set}
