"""What Slurm's states, reasons and exit codes mean."""

import re

from jobd.drivers.contract import Ending, Outcome, Phase
from jobd.drivers.printed import why_not_started

ENDINGS = {
    "COMPLETED": Ending.COMPLETED,
    "FAILED": Ending.FAILED,
    "DEADLINE": Ending.FAILED,
    "CANCELLED": Ending.CANCELLED,
    "TIMEOUT": Ending.TIME_LIMIT,
    "OUT_OF_MEMORY": Ending.OUT_OF_MEMORY,
    "NODE_FAIL": Ending.NODE_FAILURE,
    "BOOT_FAIL": Ending.NODE_FAILURE,
    "PREEMPTED": Ending.PREEMPTED,
}

_PHASES = {
    state: phase
    for phase, states in (
        (Phase.QUEUED, "PENDING CONFIGURING REQUEUED REQUEUE_FED EXPEDITING"),
        (Phase.BLOCKED, "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"),
        (Phase.RUNNING, "RUNNING RESIZING SIGNALING"),
        (Phase.SUSPENDED, "SUSPENDED STOPPED"),
        (Phase.LEAVING, "COMPLETING STAGE_OUT"),
    )
    for state in states.split()
}

# Reasons that no amount of waiting will cure.
_PARKED = (
    ("JobHeldUser", "it is held, and its owner can release it"),
    ("JobHeldAdmin", "it is held by an administrator"),
    (r"JobHold\w+|.*[ _]held", "it is held after a failure"),
    ("DependencyNeverSatisfied", "it depends on a job that ended the wrong way"),
    ("PartitionConfig|PartitionNodeLimit", "it asks for more than its partition has or allows"),
    ("PartitionTimeLimit", "its time limit is longer than its partition allows"),
    ("BadConstraints", "no nodes can meet its constraints"),
    ("(Invalid(Account|QOS))|(Account|QOS)NotAllowed", "its account or QOS may not be used"),
    (
        r"(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w+|MaxMemPerLimit",
        "it is outside the site's limits for one job",
    ),
)
_WAITING = {
    "Priority": "other jobs are ahead of it",
    "Resources": "it is waiting for resources",
    "Dependency": "it is waiting for another job",
    "JobArrayTaskLimit": "as many of its array's jobs are running as its limit allows",
    "BeginTime": "its start time has not come",
    "PartitionDown": "its partition is down",
}


def phase(state: str, reason: str) -> tuple[Phase, str | None]:
    """For a state that is not final: the phase, and why the job is not moving."""
    found = _PHASES.get(state, Phase.UNFAMILIAR)
    if state == "REVOKED":
        return found, "another cluster of the federation took it, and does not answer for it"
    if found is Phase.UNFAMILIAR:
        return found, f"jobd does not know Slurm's state {state}"
    if found is Phase.BLOCKED:
        return found, f"Slurm holds it as {state}"
    if found is not Phase.QUEUED or reason in ("None", ""):
        return found, None
    for pattern, why in _PARKED:
        if re.fullmatch(pattern, reason):
            return Phase.BLOCKED, f"{why} (Slurm: {reason})"
    # What follows this word is a list of nodes that changes all the time.
    reason = reason.partition(", UnavailableNodes")[0]
    return found, f"{_WAITING.get(reason, 'it is waiting')} (Slurm: {reason})"


def is_held(state: str, reason: str) -> bool:
    """Whether a release is what it waits for."""
    if state == "PENDING":
        return re.fullmatch(r"JobH[eo]ld\w+|.*[ _]held( state)?", reason) is not None
    return _PHASES.get(state) is Phase.BLOCKED


def outcome(state: str, status: int, claimed: bool, preempted: bool = False) -> Outcome:
    """For a final state. `status` is a wait status, or one of Slurm's own error numbers."""
    # A job that leaves within its GraceTime is, to Slurm, one that failed.
    ending = Ending.PREEMPTED if preempted and state == "FAILED" else ENDINGS[state]
    code, signal = status >> 8, status & 0x7F
    if status == 0 and ending is not Ending.COMPLETED:
        return Outcome(ending, message=f"Slurm: {state}")
    if status & 0xFF == 0 and code < 256:
        message = why_not_started(code, claimed)
        return Outcome(ending, exit_code=code, message=message or f"Slurm: {state}, exit {code}")
    if code == 0 and 0 < signal <= 64:
        return Outcome(ending, signal=signal, message=f"Slurm: {state}, signal {signal}")
    return Outcome(ending, message=f"Slurm: {state}, error {status}")
