"""Slurm's variables as a job sees them: as if it had been submitted alone, or as its own array."""

import re
from collections.abc import Sequence

from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import variable_pieces
from jobd.wire.sbatch.lookalikes import NATIVE_SLURM, OWN_ID, raw_id

INDEX = "SLURM_ARRAY_TASK_ID"
# These five are for file names.
ARRAY = "JOBD_SLURM_ARRAY"  # The array's id, or else the job's.
HOST = "JOBD_SLURM_HOST"  # The node's name, or before Slurm 25.11 its host's.
LAST_DIGIT = "JOBD_SLURM_DIGIT"
RESTARTS = "JOBD_SLURM_RESTARTS"
OWN_ARRAY = "JOBD_SLURM_OWN_ARRAY"  # As `ARRAY`, but the id is jobd's.
MESSAGES = "JOBD_SLURM_MESSAGES"  # The file in which Slurm speaks of the job, unless it is stderr.
RUN = "SLURM_RESTART_COUNT"
_OPEN_MODE = "SLURM_OPEN_MODE"  # srun heeds it, so it must be the script's and not jobd's.
HIDDEN = (
    ARRAY, HOST, MESSAGES, RUN, _OPEN_MODE,
    *(f"SLURM_ARRAY_TASK_{part}" for part in ("ID", "COUNT", "MIN", "MAX", "STEP")),
)  # fmt: skip

_FROM_THE_NODE = (ARRAY, "SLURM_JOB_ID")


def padded(name: str, width: int) -> str:
    """A variable for that one's value with leading zeros. It is set if a file's path names it."""
    return f"JOBD_PAD{width}_{name}"


def unpadded(name: str) -> tuple[int, str]:
    found = re.fullmatch("JOBD_PAD([0-9]|10)_(.+)", name)
    return (int(found[1]), found[2]) if found else (0, name)


def of_launch(launch: Launch) -> dict[str, str]:
    # Scripts often begin with `cd $SLURM_SUBMIT_DIR`, and sbatch runs in `/`.
    values = {"SLURM_SUBMIT_DIR": launch.notes.get("submit_dir", launch.cwd)}
    if launch.name:
        values["SLURM_JOB_NAME"] = launch.name
    if mode := launch.notes.get("open_mode"):
        values[_OPEN_MODE] = mode
    if launch.restarts:
        values[RUN] = str(launch.restarts)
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
    index = launch.index or 0
    numbers = {INDEX: index, LAST_DIGIT: index % 10, RESTARTS: launch.restarts}
    first = array.first_job if array else None
    numbers |= {OWN_ID: raw_id(launch.job, first), OWN_ARRAY: first or launch.job}
    for name in _in_paths([launch]):
        width, plain = unpadded(name)
        if plain in numbers and name != INDEX:
            values[name] = str(numbers[plain]).zfill(width)
    return values


def on_the_node(launches: Sequence[Launch], version: str) -> list[str]:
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
    lines.append(f"export {ARRAY}=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}} {NATIVE_SLURM}=1")
    if any(OWN_ID in launch.env for launch in launches):  # Their `srun` puts these two back.
        lines.append('export JOBD_SLURM_JOB=$SLURM_JOB_ID JOBD_SLURM_CONF="${SLURM_CONF-}"')
    for name in _in_paths(launches):
        width, plain = unpadded(name)
        if name == HOST:
            host = "$SLURMD_NODENAME" if version >= "25.11" else "$(uname -n | cut -d. -f1)"
            lines.append(f'export {HOST}="{host}"')
        elif width and plain in _FROM_THE_NODE:
            lines.append(f"export {name}=$(printf %0{width}d ${plain})")
    return lines


def _in_paths(launches: Sequence[Launch]) -> list[str]:
    paths = "".join(f"{each.stdout}{each.stderr}{each.stdin}" for each in launches)
    return sorted({name for _, name in variable_pieces(paths) if name})
