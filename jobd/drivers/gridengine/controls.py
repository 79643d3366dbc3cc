"""The commands that carry out an action, or an administrator's task."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Action, DriverError, Task, Verb
from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.queue import Queue, Row
from jobd.drivers.gridengine.request import GridEngineSettings, alteration, native_priority
from jobd.drivers.gridengine.states import waiting
from jobd.wire.units import format_ids

_FAVOR = 1_000_000  # Override tickets.


class Step(NamedTuple):
    command: tuple[str, ...]  # The ids follow it.
    only_if: str = ""  # A letter that the job's state must have.
    as_owner: bool = True


_RESUME = Step(("qmod", "-usj"), only_if="s")
_STEPS = {
    # A frame that stayed stopped would miss its warning, and leave no exit marker.
    Verb.CANCEL: [_RESUME, Step(("qdel",))],
    Verb.HOLD: [Step(("qalter", "-h", "u"))],
    Verb.RELEASE: [Step(("qmod", "-cj"), only_if="E"), Step(("qalter", "-h", "U"))],
    Verb.SYSTEM_HOLD: [Step(("qalter", "-h", "s"), as_owner=False)],
    Verb.SYSTEM_RELEASE: [Step(("qalter", "-h", "S"), as_owner=False)],
    Verb.SUSPEND: [Step(("qmod", "-sj"))],
    Verb.RESUME: [_RESUME],
    Verb.FAVOR: [Step(("qalter", "-ot", str(_FAVOR)), as_owner=False)],
    Verb.UNFAVOR: [Step(("qalter", "-ot", "0"), as_owner=False)],
}
# These can only change a native array as a whole.
_WHOLE = {Verb.PRIORITY, Verb.FAVOR, Verb.UNFAVOR, Verb.MODIFY}
VERBS = frozenset({*_STEPS, *_WHOLE})

# qmod's option, and what makes a list of queue instances out of a name.
DRAINS = {
    Task.DRAIN_NODE: ("-d", "*@"),
    Task.RESUME_NODE: ("-e", "*@"),
    Task.DRAIN_QUEUE: ("-d", ""),
    Task.RESUME_QUEUE: ("-e", ""),
}
USER_TICKETS = {Task.FAVOR_USER: _FAVOR, Task.UNFAVOR_USER: 0}
TASKS = frozenset({*DRAINS, *USER_TICKETS})


def objections(verb: Verb, rows: Collection[Row], listed: Queue) -> dict[Row, str]:
    """Where Grid Engine would say yes, and then do nothing, or too much."""
    shared = {
        job
        for job in {row.id for row in rows if verb in _WHOLE}
        if any(waiting(row.state) and row not in rows for row in listed.rows_in(job))
    }
    found = {}
    for row in rows:
        if verb is Verb.SUSPEND and waiting(row.state):
            found[row] = "it has not started, so there is nothing to suspend"
        elif verb is Verb.MODIFY and not waiting(row.state):
            found[row] = "Grid Engine cannot change the resources of a job that has started"
        elif row.id in shared:
            found[row] = f"it shares Grid Engine's job {row.id} with others, which would change too"
    return found


def steps(action: Action, row: Row, job: JobInfo | None, site: GridEngineSettings) -> list[Step]:
    """Raises ValueError. Only MODIFY needs `job`."""
    if action.verb is Verb.PRIORITY:
        return [Step(("qalter", "-p", native_priority(action.priority)))]
    if action.verb is Verb.MODIFY:
        arguments = job and alteration(action.resources, action.native, job, site)
        return [Step(("qalter", *arguments))] if arguments else []
    return [step for step in _STEPS[action.verb] if step.only_if in row.state]


def targets(verb: Verb, rows: Sequence[Row]) -> Iterator[str]:
    """Ids as the commands take them, with one for each run of an array's tasks."""
    tasks: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        tasks[row.id] += [] if row.task is None or verb in _WHOLE else [row.task]
    for job, numbers in tasks.items():
        yield from [f"{job}.{run}" for run in format_ids(numbers).split(",")] if numbers else [job]


def plain_names(names: Sequence[str]) -> Sequence[str]:
    """Grid Engine would take a pattern, or a group of hosts, for many."""
    if not names:
        raise DriverError("no node, queue or user was named")
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise DriverError(f"{name!r} is not the name of one node, queue or user")
    return names


def with_tickets(shown: str, user: str, tickets: int) -> str:
    """From `qconf -suser`, which shows nothing for a user who has not submitted lately."""
    fields = {"name": user, "fshare": "0", "default_project": "NONE"}
    fields |= dict(re.findall(r"^(\w+) +(.*)$", shown, re.MULTILINE))
    # With a time for its deletion, the favour would lapse by itself.
    fields |= {"oticket": str(tickets), "delete_time": "0"}
    return "".join(f"{name} {value}\n" for name, value in fields.items())
