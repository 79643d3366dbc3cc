"""The command lines that stand for LoadLeveler's management API."""

import math
from collections.abc import Mapping

from jobd.drivers.contract import Action, Management, Task, Verb
from jobd.drivers.directives import identifier, mebibytes
from jobd.drivers.loadleveler import replies, request
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.drivers.loadleveler.steps import Step
from jobd.drivers.rows import Progress, Row
from jobd.drivers.skeleton import Request

_PLAIN = {
    Verb.CANCEL: Request(("llcancel",)),
    Verb.HOLD: Request(("llhold",)),
    Verb.RELEASE: Request(("llhold", "-r")),
    Verb.SYSTEM_HOLD: Request(("llhold", "-s"), as_owner=False),
    Verb.SYSTEM_RELEASE: Request(("llhold", "-r"), as_owner=False),
    Verb.SUSPEND: Request(("llpreempt",), as_owner=False, singly=True),
    Verb.RESUME: Request(("llpreempt", "-r"), as_owner=False, singly=True),
    Verb.FAVOR: Request(("llfavorjob",), as_owner=False),
    Verb.UNFAVOR: Request(("llfavorjob", "-u"), as_owner=False),
}
VERBS = frozenset({*_PLAIN, Verb.PRIORITY, Verb.MODIFY})

# One flag lifts either hold, whichever is there, so the step's state must be the right one.
_UNDOES = {Verb.RELEASE: ("H", "HS"), Verb.SYSTEM_RELEASE: ("S", "HS"), Verb.RESUME: ("E", "EP")}

_LLMODIFY = {
    "execution_factor": "-x",
    "consumable_cpus": "-c",
    "consumable_memory": "-m",
    "wclimit_add_min": "-W",
    "job_class": "-C",
    "account_no": "-a",
}
_FOR_ADMINISTRATORS = ("execution_factor", "wclimit_add_min")

OPERATIONS = {
    name: ("purgeschedd",) if name == "purge-schedd" else tuple(name.split("-"))
    for name in (
        "start", "stop", "recycle", "reconfig", "flush", "suspend", "purge-schedd",
        "drain", "drain-schedd", "drain-startd", "resume", "resume-schedd", "resume-startd",
    )
}  # fmt: skip


def requests(action: Action, row: Row[Step], owner_is_daemon: bool) -> list[Request]:
    """For every verb but MODIFY."""
    verb, state = action.verb, row.facts.state
    if verb in (Verb.HOLD, Verb.SYSTEM_HOLD) and row.progress is not Progress.WAITING:
        raise ValueError("it has started, and a hold would not stop it; suspend it instead")
    if verb is Verb.RELEASE and state == "HS" and owner_is_daemon:
        raise ValueError("release its system hold first: an administrator's llhold -r lifts that")
    if verb in _UNDOES and state not in _UNDOES[verb]:
        return []
    if verb is Verb.SUSPEND and state in _UNDOES[Verb.RESUME]:
        return []
    if verb is Verb.PRIORITY:
        return [Request(("llprio", "-p", str(request.user_priority(action.priority))))]
    return [_PLAIN[verb]]


def modifications(
    action: Action, step: Mapping[str, str], site: LoadLevelerSettings
) -> list[Request]:
    """`step` is its block in `llq -l`. llmodify takes one setting and one step at a time."""
    change = action.resources
    if change.gpus or change.nodes:
        raise ValueError("LoadLeveler cannot change a job's GPUs or nodes")
    wanted = {
        "consumable_cpus": change.cpus,
        "consumable_memory": change.memory and mebibytes(change.memory),
        "wclimit_add_min": change.time_limit and _minutes_to_add(change.time_limit, step, site),
        "job_class": change.queue,
        "account_no": change.account,
    }
    settings = {name.lower(): value for name, value in action.native.items()}
    settings |= {name: str(value) for name, value in wanted.items() if value}
    if unknown := sorted(settings.keys() - _LLMODIFY.keys()):
        raise ValueError(f"llmodify has no setting {unknown[0]}; it has {', '.join(_LLMODIFY)}")
    if settings.get("execution_factor", "1") not in ("1", "2", "3", "99"):
        raise ValueError("the execution_factor must be 1, 2, 3, or 99 for never preempted")
    return [
        Request(
            ("llmodify", _LLMODIFY[name], identifier(name, value)),
            as_owner=name not in _FOR_ADMINISTRATORS,
            singly=True,
        )
        for name, value in settings.items()
    ]


def _minutes_to_add(seconds: float, step: Mapping[str, str], site: LoadLevelerSettings) -> int:
    """A limit can only be extended. A shorter one is jobd's to enforce."""
    if (current := replies.limit(step.get("Wall Clk Hard Limit", ""))) is None:
        return 0
    return max(0, math.ceil((request.hard_limit(seconds, site) - current) / 60))


def management(order: Management) -> list[list[str]]:
    """With no host llctl acts on this machine, and the API on every one. Here neither happens."""
    names = [identifier("name", name) for name in order.names]
    if order.task is Task.NATIVE:
        return _llctl(order, names)
    if not names:
        raise ValueError(f"{order.task} needs at least one name")
    word = "drain" if order.task in (Task.DRAIN_NODE, Task.DRAIN_QUEUE) else "resume"
    match order.task:
        case Task.FAVOR_USER:
            return [["llfavoruser", *names]]
        case Task.UNFAVOR_USER:
            return [["llfavoruser", "-u", *names]]
        case Task.DRAIN_QUEUE | Task.RESUME_QUEUE:
            return [["llctl", "-g", word, "startd", *names]]
    return [["llctl", "-h", name, word, "startd"] for name in names]


def _llctl(order: Management, hosts: list[str]) -> list[list[str]]:
    if order.operation not in OPERATIONS:
        raise ValueError(f"llctl has no {order.operation!r}; it has {', '.join(OPERATIONS)}")
    words = OPERATIONS[order.operation]
    if bool(hosts) == order.all_hosts:
        raise ValueError(f"{order.operation} needs either named hosts or all hosts")
    if order.all_hosts and order.operation == "purge-schedd":
        raise ValueError("purge-schedd discards a schedd's jobs, so each host must be named")
    if order.queues and "startd" not in words:
        raise ValueError("only drain-startd and resume-startd take classes")
    classes = [identifier("class", name) for name in order.queues]
    places = [["-h", host] for host in hosts] or [["-g"]]
    return [["llctl", *place, *words, *classes] for place in places]
