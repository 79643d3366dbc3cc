"""The command for each verb, and which jobs it may be given."""

from typing import NamedTuple

from jobd.drivers.contract import Action, Verb
from jobd.drivers.directives import identifier
from jobd.drivers.htcondor import states, submitting
from jobd.drivers.htcondor.ads import quoted
from jobd.drivers.htcondor.queue import Row
from jobd.drivers.htcondor.states import Status

# Without -forward, a running job would keep its old time limit.
_EDIT = ("condor_qedit", "-forward")


class Control(NamedTuple):
    argv: tuple[str, ...]  # The ids follow.
    needless: tuple[Status, ...] = ()  # The job is already as it should be.
    only: tuple[Status, ...] | None = None


CONTROLS = {
    Verb.CANCEL: Control(("condor_rm",), (Status.REMOVED, Status.COMPLETED)),
    # It would evict a job that has started.
    Verb.HOLD: Control(("condor_hold",), (Status.HELD,), (Status.IDLE,)),
    Verb.RELEASE: Control(("condor_release",), (Status.IDLE, Status.RUNNING), (Status.HELD,)),
    Verb.SUSPEND: Control(("condor_suspend",), (Status.SUSPENDED,), (Status.RUNNING,)),
    Verb.RESUME: Control(("condor_continue",), (Status.RUNNING,), (Status.SUSPENDED,)),
    Verb.PRIORITY: Control(_EDIT),
    Verb.MODIFY: Control(_EDIT),
}


def objection(action: Action, row: Row | None) -> str | None:
    """Why the action cannot be taken on this job."""
    if row is None:
        return None if action.verb is Verb.CANCEL else "HTCondor no longer lists it"
    _, needless, only = CONTROLS[action.verb]
    if only is not None and row.status not in (*only, *needless):
        return f"HTCondor cannot {action.verb} a job that is {states.word(row.ad).lower()}"
    wanted = action.resources
    if (wanted.cpus or wanted.memory or wanted.account) and row.status not in states.WAITING:
        return "its CPUs, memory and account cannot change once it has started"
    return None


def edits(action: Action, owner: str) -> list[str]:
    """What follows the ids in the command. Raises ValueError."""
    if action.verb is Verb.PRIORITY:
        return [f"JobPrio={action.priority}"]
    if action.verb is not Verb.MODIFY:
        return []
    wanted = action.resources
    # A request for GPUs also rests on requirements that only condor_submit can write.
    if wanted.gpus or wanted.queue or (wanted.nodes or 1) > 1 or wanted.native:
        raise ValueError(
            "HTCondor can change only CPUs, memory, time limit, account and attributes"
        )
    account = wanted.account and identifier("account", wanted.account)
    values = {
        "RequestCpus": wanted.cpus,
        "RequestMemory": wanted.memory and submitting.mebibytes(wanted.memory),
        submitting.TIME_LIMIT: wanted.time_limit and submitting.backstop(wanted.time_limit),
        "AcctGroup": account and quoted(account),
        "AccountingGroup": account and quoted(f"{account}.{owner}"),
    }
    changes = [f"{name}={value}" for name, value in values.items() if value]
    changes += [
        f"{submitting.attribute(name)}={submitting.plain(value)}"
        for name, value in action.native.items()
    ]
    if not changes:
        raise ValueError("there is nothing to change")
    return changes
