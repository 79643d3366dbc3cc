"""What runs on the node before the frame, and the variables that a job sees."""

import re
from collections.abc import Sequence

from jobd.jobdirs.records import Launch

NAME, NAMES = "JOBD_PBS_NODE", "JOBD_PBS_NODES"
# The server's names for the hosts need not be their own. The file repeats one for each rank.
# `exec` would fail on a huge list, so it is cut at a length that the frame rejects as too long.
NAMING_THE_NODES = (
    f'[ ! -r "${{PBS_NODEFILE-}}" ] || export {NAME}="$(head -n 1 "$PBS_NODEFILE")"'
    f' {NAMES}="$(uniq "$PBS_NODEFILE" | paste -s -d , - | cut -c 1-100000)"'
)
# They describe the job that the caller is in.
ENCLOSING = (
    "PBS_O_*", "PBS_JOB*", "PBS_ARRAY*", "PBS_NODE*", "PBS_NUM_*", "PBS_QUEUE",
    "PBS_ENVIRONMENT", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_MOMPORT", "PBS_NP", "PBS_GPUFILE",
    "PBS_MICFILE", "PBS_WALLTIME", "NCPUS",
)  # fmt: skip

# The node gives the script's path to a shell, sends that shell every signal that the job gets, and
# kills the job when it dies. So a login shell would turn any warning into the job's end.
SHELL = """#!/bin/sh
trap : HUP INT QUIT USR1 USR2 ALRM XCPU XFSZ
# This runs once the script has left, and keeps the exit status that a deleted job has.
trap 'trap - TERM; kill $$' TERM
# Torque built with --enable-shell-use-argv gives the path as an argument, and no input.
if [ $# -gt 0 ]; then /bin/sh "$@"; else eval "$(cat)"; fi
"""
LOGIN_SHELL = "/bin/sh"  # For where that cannot be used.


def shell_for(path: str) -> str:
    """The path at which `SHELL` was saved, if `qsub -S` can carry that."""
    return path if re.fullmatch(r"[\w./+-]+", path, re.ASCII) else LOGIN_SHELL


def showing_the_array(launches: Sequence[Launch]) -> str:
    """Only the jobs of a jobd array have PBS_ARRAY_ID, however they are packed."""
    lone = [str(slot) for slot, launch in enumerate(launches) if launch.index is None]
    if len(lone) == len(launches):
        return "unset PBS_ARRAY_ID"
    if lone:
        return f"case $PBS_ARRAY_INDEX in {'|'.join(lone)}) unset PBS_ARRAY_ID ;; esac"
    return 'export PBS_ARRAY_ID="${PBS_ARRAY_ID:-$PBS_JOBID}"'
