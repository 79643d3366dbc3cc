"""sbatch's --dependency, as the fields of a spec. jobd sees to it, so it holds across backends."""

import re
from collections import defaultdict

from jobd.cli.command import Failure
from jobd.cli.connect import Daemon
from jobd.cli.slurm import daemon, filters
from jobd.cli.slurm.jobs import Job
from jobd.client.connection import Json
from jobd.wire.units import format_ids, format_in_order

_FIELDS = {"afterok": "after", "afterany": "after_any", "afternotok": "after_failure"}
_KINDS = (*_FIELDS, "aftercorr", "singleton")


def fields(connected: Daemon, text: str, name: str, indices: list[int] | None) -> Json:
    """`name` and `indices` are those of the new job."""
    if "?" in text:
        raise _problem("jobd cannot wait for either of two conditions, as `?` asks")
    awaited, spec = defaultdict[str, list[int]](list), Json()
    for clause in filter(None, text.split(",") if text != "0" else ()):
        kind, *ids = f"afterany:{clause}".split(":") if clause[0].isdigit() else clause.split(":")
        if (kind := kind.lower()) not in _KINDS:
            raise _problem(f"jobd has no {kind!r}; it has {', '.join(_KINDS)}")
        if kind == "singleton":
            awaited["after_any"] += _namesakes(connected, name)
            if indices is None:  # Two that are submitted at one moment cannot see each other.
                spec |= {"max_running": 1, "max_running_key": f"singleton/{name}"[:1024]}
            continue
        for jobs in _named(connected, clause, ids):
            if kind == "aftercorr" and indices and jobs[0].array:
                field, numbers = "after_each", _corresponding(jobs, indices)
            else:
                field, numbers = _FIELDS.get(kind, "after"), [job.id for job in jobs]
            if field in ("after_each", "after_failure") and field in awaited:
                raise _problem(f"jobd takes only one job or array after {kind}")
            awaited[field] += numbers
    return spec | {
        field: format_in_order(ids) if field == "after_each" else format_ids(ids)
        for field, ids in awaited.items()
        if ids
    }


def _named(connected: Daemon, clause: str, words: list[str]) -> list[list[Job]]:
    if not words or not all(re.fullmatch(r"[0-9]{1,15}(_([0-9]{1,15}|\*))?", w) for w in words):
        raise _problem(f"{clause!r} needs a job's id after each colon")
    named = daemon.ids_in(words)
    found = daemon.find(connected, named)
    if missing := [number for number in named if not found.get(number)]:
        raise _problem(f"there is no job or task {missing[0]}")
    return list(found.values())


def _corresponding(tasks: list[Job], indices: list[int]) -> list[int]:
    by_index = {task.index: task.id for task in tasks}
    if missing := [index for index in indices if index not in by_index]:
        raise _problem(f"array {tasks[0].array} has no task {missing[0]}")
    return [by_index[index] for index in indices]


def _namesakes(connected: Daemon, name: str) -> list[int]:
    jobs = daemon.listed(connected, {"name": name, "state": daemon.UNFINISHED})
    return [job.id for job in filters.matching(connected, jobs, {"me": "", "name": name}, True)]


def _problem(cause: str) -> Failure:
    return Failure(f"Batch job submission failed: Job dependency problem: {cause}", 1)
