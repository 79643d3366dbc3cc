"""The command lines that control jobs, hosts and queues."""

import shlex

from jobd.drivers.contract import Action, Management, Task, Verb
from jobd.drivers.directives import identifier
from jobd.drivers.lsf import options, request
from jobd.drivers.lsf.jobs import Record
from jobd.drivers.lsf.settings import LsfSettings
from jobd.drivers.rows import Progress, Row
from jobd.drivers.skeleton import Request
from jobd.wire.directives import single_line

_BADMIN = {
    Task.DRAIN_NODE: "hclose",
    Task.RESUME_NODE: "hopen",
    Task.DRAIN_QUEUE: "qinact",
    Task.RESUME_QUEUE: "qact",
}
TASKS = frozenset(_BADMIN)

_PLAIN = {
    # Never with -r, which writes the job off without waiting for its processes.
    Verb.CANCEL: Request(("bkill",)),
    Verb.HOLD: Request(("bstop",)),
    Verb.RELEASE: Request(("bresume",)),
    # Only an administrator can undo an administrator's bstop.
    Verb.SYSTEM_HOLD: Request(("bstop",), as_owner=False),
    Verb.SYSTEM_RELEASE: Request(("bresume",), as_owner=False),
    Verb.SUSPEND: Request(("bstop",)),
    Verb.RESUME: Request(("bresume",)),
    Verb.FAVOR: Request(("btop",), as_owner=False, singly=True),
    Verb.UNFAVOR: Request(("bbot",), as_owner=False, singly=True),
}
# bstop and bresume serve both holds and suspensions, so the job's state must tell them apart.
_ONLY_WAITING = (Verb.HOLD, Verb.SYSTEM_HOLD)
_UNDOES = {Verb.RELEASE: "PSUSP", Verb.SYSTEM_RELEASE: "PSUSP", Verb.RESUME: "USUSP"}


def requests(action: Action, row: Row[Record], site: LsfSettings) -> list[Request]:
    """For every verb but MODIFY."""
    verb, state, waiting = action.verb, row.facts["STAT"], row.progress is Progress.WAITING
    if verb in _ONLY_WAITING and not waiting:
        raise ValueError("it has started, so it can only be suspended")
    if verb is Verb.SUSPEND and waiting:
        raise ValueError("it has not started, so it can only be held")
    if verb in _UNDOES and state != _UNDOES[verb]:
        return []
    match verb:
        case Verb.SUSPEND if state == _UNDOES[Verb.RESUME]:
            return []
        case Verb.SIGNAL:
            return [Request(("bkill", "-s", identifier("signal", action.signal or "")))]
        case Verb.PRIORITY:
            priority = request.user_priority(action.priority, site)
            return [Request(("bmod", *priority.words), singly=True)]
        case Verb.START:
            if not action.nodes:
                raise ValueError("LSF starts a job ahead of its turn only on hosts that are named")
            hosts = " ".join(identifier("node", node) for node in action.nodes)
            return [Request(("brun", "-m", hosts), as_owner=False, singly=True)]
    return [_PLAIN[verb]]


def reshapes(action: Action) -> bool:
    """Whether a modification has to be merged with what the job asks for now."""
    return bool(action.resources.cpus or action.resources.nodes or action.resources.memory)


def modifications(action: Action, job: Record | None, site: LsfSettings) -> list[Request]:
    """`job` is its detailed record. `native` names bmod's options, with or without their dash."""
    if job is None and reshapes(action):
        raise ValueError("bjobs did not show what it asks for now")
    job = job or {}
    lines = [
        f"-{name.lstrip('-')} {value and shlex.quote(value)}"
        for name, value in action.native.items()
    ]
    slots, requirements = job.get("NREQ_SLOT", ""), job.get("COMBINED_RESREQ", "")
    changes = options.permitted(options.parse(lines))
    changes += request.for_bmod(action.resources, slots, requirements, site)
    # bmod cannot move a job that has started.
    moves = [Request(("bswitch", value or "")) for name, value in changes if name == "q"]
    words = [word for change in changes if change.name != "q" for word in change.words]
    return [*moves, Request(("bmod", *words), singly=True)] if words else moves


def badmin(order: Management) -> list[str]:
    # To badmin, `all` means every host or queue.
    if "all" in order.names:
        raise ValueError(f"{order.task} needs the name of each host or queue")
    reason = ["-C", single_line("reason", order.reason)] if order.reason else []
    return ["badmin", _BADMIN[order.task], *reason, *(identifier("name", n) for n in order.names)]
