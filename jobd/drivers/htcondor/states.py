"""What a job's ad says of its state, its end and its usage."""

from enum import IntEnum

from jobd.drivers.contract import Ending, Outcome, Phase
from jobd.drivers.htcondor.ads import Ad
from jobd.drivers.printed import why_not_started
from jobd.drivers.rows import Progress
from jobd.wire.views import Usage

ATTRIBUTES = (
    "JobStatus", "LastJobStatus", "NumJobStarts", "LastRejMatchReason", "RemoveReason",
    "HoldReason", "HoldReasonCode", "LastHoldReason", "LastHoldReasonCode",
    "RemoteHost", "LastRemoteHost",
    "ExitCode", "ExitBySignal", "ExitSignal", "RemoteUserCpu", "RemoteSysCpu",
    "RemoteWallClockTime", "ResidentSetSize", "JobCurrentStartDate", "ServerTime",
)  # fmt: skip


class Status(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING = 6
    SUSPENDED = 7


WAITING = (Status.IDLE, Status.HELD)

_WORDS: dict[int | None, str] = {status: status.name.capitalize() for status in Status}
_PHASES: dict[int | None, Phase] = {
    Status.RUNNING: Phase.RUNNING,
    Status.SUSPENDED: Phase.SUSPENDED,
    Status.REMOVED: Phase.LEAVING,  # Its processes live out their time to vacate.
    Status.TRANSFERRING: Phase.LEAVING,
}
# By HoldReasonCode, for a job that was held as it ran.
_HOLD_ENDINGS: dict[int | None, Ending] = {
    1: Ending.CANCELLED,  # By condor_hold. Running it again would defeat whoever asked for that.
    34: Ending.OUT_OF_MEMORY,
    46: Ending.TIME_LIMIT,
    47: Ending.TIME_LIMIT,
}


def word(ad: Ad) -> str:
    status = ad.whole("JobStatus")
    return _WORDS.get(status, f"JobStatus {status}")


def progress(ad: Ad) -> Progress:
    status = ad.whole("JobStatus")
    if status == Status.COMPLETED:
        return Progress.ENDED
    return Progress.WAITING if status in WAITING else Progress.STARTED


def machine(ad: Ad) -> str:
    """Where it last ran, or empty."""
    return (ad.text("RemoteHost") or ad.text("LastRemoteHost") or "").rpartition("@")[2]


def was_evicted(ad: Ad, status: str = "JobStatus") -> bool:
    """Whether it came back to the queue after a start."""
    return ad.whole(status) in WAITING and bool(ad.whole("NumJobStarts"))


def phase(ad: Ad) -> tuple[Phase, str | None]:
    """For a job that has not completed: the phase, and why it is not moving."""
    status = ad.whole("JobStatus")
    if was_evicted(ad):
        return Phase.LEAVING, "it was evicted, and HTCondor will remove it"
    if status == Status.HELD:
        return Phase.BLOCKED, f"it is held (HTCondor: {ad.text('HoldReason') or 'no reason'})"
    if status == Status.IDLE:
        refusal = (ad.text("LastRejMatchReason") or "").strip()
        return Phase.QUEUED, f"it waits for a machine (HTCondor: {refusal})" if refusal else None
    if status in _PHASES:
        return _PHASES[status], None
    return Phase.UNFAMILIAR, f"jobd does not know HTCondor's {word(ad)}"


def outcome(ad: Ad, claimed: bool) -> Outcome | None:
    """None unless the job has completed or been removed."""
    status, used = ad.whole("JobStatus"), usage(ad)
    if status == Status.REMOVED:
        ending, message = _removal(ad)
        return Outcome(ending, message=f"HTCondor: {message}", usage=used)
    if status != Status.COMPLETED:
        return None
    if ad.whole("ExitBySignal"):
        signal = ad.whole("ExitSignal")
        return Outcome(Ending.FAILED, None, signal, f"HTCondor: signal {signal}", used)
    if (code := ad.whole("ExitCode")) is None:
        return None
    cause = why_not_started(code, claimed)
    ending = Ending.FAILED if code else Ending.COMPLETED
    return Outcome(ending, code, None, cause or f"HTCondor: exit {code}", used)


def _removal(ad: Ad) -> tuple[Ending, str]:
    before, reason = ad.whole("LastJobStatus"), ad.text("RemoveReason") or "removed"
    if was_evicted(ad, "LastJobStatus"):
        if before == Status.IDLE:
            return Ending.PREEMPTED, "evicted"
        ending = _HOLD_ENDINGS.get(ad.whole("LastHoldReasonCode"), Ending.FAILED)
        return ending, f"held as it ran: {ad.text('LastHoldReason') or 'no reason'}"
    # The time limit is the only other part of the job's own rule for removal.
    if reason.startswith("The job attribute PeriodicRemove"):
        return Ending.TIME_LIMIT, "removed at its time limit"
    return Ending.CANCELLED, reason


def usage(ad: Ad) -> Usage:
    if not ad.whole("NumJobStarts"):
        return Usage()
    wall = ad.number("RemoteWallClockTime")  # It leaves out the run that is under way.
    began, now = ad.number("JobCurrentStartDate"), ad.number("ServerTime")
    if began and now and ad.whole("JobStatus") in (Status.RUNNING, Status.SUSPENDED):
        wall = now - began
    cpu = (ad.number("RemoteUserCpu") or 0.0) + (ad.number("RemoteSysCpu") or 0.0)
    # Memory is sampled, so a short job has none.
    return Usage(cpu, wall, (ad.whole("ResidentSetSize") or 0) * 1024 or None)
