"""The command for each verb, and which jobs it may be given."""

from typing import NamedTuple

from jobd.drivers.contract import Action, Verb
from jobd.drivers.directives import identifier, mebibytes
from jobd.drivers.htcondor import states, submitting
from jobd.drivers.htcondor.ads import Ad, quoted
from jobd.drivers.htcondor.states import Status
from jobd.drivers.skeleton import Request

# Without -forward, a running job would keep its old time limit.
_EDIT = ("condor_qedit", "-forward")


class Control(NamedTuple):
    argv: tuple[str, ...]  # The ids follow.
    needless: tuple[Status, ...] = ()  # The job is already as it should be.
    only: tuple[Status, ...] | None = None


CONTROLS = {
    Verb.CANCEL: Control(("condor_rm",), (Status.REMOVED,)),
    # It would evict a job that has started.
    Verb.HOLD: Control(("condor_hold",), (Status.HELD,), (Status.IDLE,)),
    Verb.RELEASE: Control(("condor_release",), (Status.IDLE, Status.RUNNING), (Status.HELD,)),
    Verb.SUSPEND: Control(("condor_suspend",), (Status.SUSPENDED,), (Status.RUNNING,)),
    Verb.RESUME: Control(("condor_continue",), (Status.RUNNING,), (Status.SUSPENDED,)),
    Verb.PRIORITY: Control(_EDIT),
    Verb.MODIFY: Control(_EDIT),
}


def requests(action: Action, ad: Ad, owner: str) -> list[Request]:
    """Raises ValueError if the action cannot be taken on this job."""
    argv, needless, only = CONTROLS[action.verb]
    status, wanted = ad.whole("JobStatus"), action.resources
    if status in needless:
        return []
    if only is not None and status not in only:
        raise ValueError(f"HTCondor cannot {action.verb} a job that is {states.word(ad).lower()}")
    if (wanted.cpus or wanted.memory or wanted.account) and status not in states.WAITING:
        raise ValueError("its CPUs, memory and account cannot change once it has started")
    return [Request(argv, after_ids=tuple(_edits(action, owner)))]


def _edits(action: Action, owner: str) -> list[str]:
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
        "RequestCpus": wanted.cpus and wanted.all_cpus,
        "RequestMemory": wanted.memory and mebibytes(wanted.memory),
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
