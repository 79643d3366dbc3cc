"""What a worker has on its node, and why it may be of no use there. Standard library only."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobd.drivers.local.pool import Machine
from jobd.jobdirs import markerfiles

_SPARE_PART, _MOST_SPARE = 0.01, 10.0  # Of its time limit, for what came before any clock of ours.


def machine(settings: dict[str, Any]) -> Machine:
    cores, given = sorted(os.sched_getaffinity(0)), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    devices = given.split(",") if given else [*map(str, range(settings["gpus"]))]
    return Machine(
        settings["cpus"],
        settings["memory"] or sys.maxsize,
        devices[: settings["gpus"]],
        settings["kill_grace"],
        # Where the batch system has not set CPUs apart, others' jobs could be on any of them.
        cores=cores if len(cores) == settings["cpus"] else (),
    )


def time_left(limit: float, job_dir: str) -> float:
    """The limit counts from the start of the allocation, which can be long before Python's."""
    starts = [now := time.time()]
    with suppress(OSError, ValueError):
        claim = markerfiles.read_fields(job_dir, markerfiles.STARTED) or {}
        starts += [float(claim[name]) for name in ("at", "prologue_at") if name in claim]
    return limit - (now - min(starts)) - min(limit * _SPARE_PART, _MOST_SPARE)


def why_no_runner(scratch: str) -> str | None:
    """The cause, where the pool's own words would mislead, or name a log that is about to go."""
    if not os.path.exists(f"{scratch}/jobd/drivers/local/runner.py"):
        return f"its code in {scratch} on {os.uname().nodename} has been deleted"
    with suppress(OSError):
        for log in Path(scratch).glob("*/runners.log"):
            return log.read_text(errors="replace").strip().rpartition("\n")[2] or None
    return None
