"""The commands that carry out an action, or an administrator's task."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from jobd.drivers.contract import Action, Task, Verb
from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.queue import HIDDEN, Entry
from jobd.drivers.gridengine.request import GridEngineSettings, alteration, native_priority
from jobd.drivers.rows import Progress, Row
from jobd.drivers.skeleton import Request
from jobd.wire.units import format_ids

_FAVOR = 1_000_000  # Override tickets.

_RESUME, _CLEAR = Request(("qmod", "-usj")), Request(("qmod", "-cj"))
_ONLY_IF = {_RESUME: "s", _CLEAR: "E"}  # A letter that the job's state must have.
_REQUESTS = {
    # A frame that stayed stopped would miss its warning, and leave no exit marker.
    Verb.CANCEL: [_RESUME, Request(("qdel",))],
    Verb.HOLD: [Request(("qalter", "-h", "u"))],
    Verb.RELEASE: [_CLEAR, Request(("qalter", "-h", "U"))],
    Verb.SYSTEM_HOLD: [Request(("qalter", "-h", "s"), as_owner=False)],
    Verb.SYSTEM_RELEASE: [Request(("qalter", "-h", "S"), as_owner=False)],
    Verb.SUSPEND: [Request(("qmod", "-sj"))],
    Verb.RESUME: [_RESUME],
    Verb.FAVOR: [Request(("qalter", "-ot", str(_FAVOR)), as_owner=False)],
    Verb.UNFAVOR: [Request(("qalter", "-ot", "0"), as_owner=False)],
}
# These can only change a native array as a whole.
_WHOLE = {Verb.PRIORITY, Verb.FAVOR, Verb.UNFAVOR, Verb.MODIFY}
VERBS = frozenset({*_REQUESTS, *_WHOLE})

# qmod's option, and what makes a list of queue instances out of a name.
DRAINS = {
    Task.DRAIN_NODE: ("-d", "*@"),
    Task.RESUME_NODE: ("-e", "*@"),
    Task.DRAIN_QUEUE: ("-d", ""),
    Task.RESUME_QUEUE: ("-e", ""),
}
USER_TICKETS = {Task.FAVOR_USER: _FAVOR, Task.UNFAVOR_USER: 0}
TASKS = frozenset({*DRAINS, *USER_TICKETS})


def requests(
    action: Action,
    row: Row[Entry],
    shared: Container[str],
    job: JobInfo,
    site: GridEngineSettings,
) -> list[Request]:
    """Raises ValueError where Grid Engine would say yes, and then do nothing, or too much.

    `shared` are the arrays with other waiting tasks.
    """
    verb, state, waiting = action.verb, row.facts.state, row.progress is Progress.WAITING
    if not state:
        raise ValueError(HIDDEN.format(row.job))
    if verb is Verb.SUSPEND and waiting:
        raise ValueError("it has not started, so there is nothing to suspend")
    if verb is Verb.MODIFY and not waiting:
        raise ValueError("Grid Engine cannot change the resources of a job that has started")
    if verb in _WHOLE and row.job in shared:
        others = "with others, which would change too"
        raise ValueError(f"it shares Grid Engine's job {row.job} {others}")
    if verb is Verb.PRIORITY:
        return [Request(("qalter", "-p", native_priority(action.priority)))]
    if verb is Verb.MODIFY:
        arguments = alteration(action.resources, action.native, job, site)
        return [Request(("qalter", *arguments))] if arguments else []
    return [each for each in _REQUESTS[verb] if _ONLY_IF.get(each, "") in state]


def targets(request: Request, rows: Sequence[Row[Entry]]) -> Iterator[str]:
    """Ids as the commands take them, with one for each run of an array's tasks."""
    whole = request.argv[0] == "qalter" and request.argv[1] != "-h"
    tasks: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        tasks[row.job] += [] if row.slot is None or whole else [row.slot + 1]
    for job, numbers in tasks.items():
        yield from [f"{job}.{run}" for run in format_ids(numbers).split(",")] if numbers else [job]


def plain_names(names: Sequence[str]) -> Sequence[str]:
    """Grid Engine would take a pattern, or a group of hosts, for many."""
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"{name!r} is not the name of one node, queue or user")
    return names


def with_tickets(shown: str, user: str, tickets: int) -> str:
    """From `qconf -suser`, which shows nothing for a user who has not submitted lately."""
    fields = {"name": user, "fshare": "0", "default_project": "NONE"}
    fields |= dict(re.findall(r"^(\w+) +(.*)$", shown, re.MULTILINE))
    # With a time for its deletion, the favour would lapse by itself.
    fields |= {"oticket": str(tickets), "delete_time": "0"}
    return "".join(f"{name} {value}\n" for name, value in fields.items())
