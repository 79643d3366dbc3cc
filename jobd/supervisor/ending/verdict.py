"""How an attempt ended, once it is known to be gone. Where the sources disagree, failure wins."""

import signal

from msgspec import Struct
from msgspec.structs import replace

from jobd.drivers.contract import Ending, Lasting, Outcome, Refused, Unknown
from jobd.jobdirs.records import Cause, Exit, Markers, Stopped
from jobd.state.job import Job, Retention, Stop
from jobd.state.machine import End
from jobd.supervisor.common.timers import back_off
from jobd.wire.states import Reason, State
from jobd.wire.terms import WorkerName
from jobd.wire.units import format_duration, format_size

# With the pause doubling from a second, this is about four minutes of trying.
MAX_SETBACKS = 8
TRY_AGAIN = 75  # The exit code that answers a notice.


class Verdict(Struct, frozen=True, gc=False):
    end: End
    reason: Reason | None = None
    message: str | None = None
    retention: Retention | None = None
    setback: bool = False
    unproven: bool = False  # It left no exit marker, and its lock cannot be seen from here.
    cache_time: float | None = None  # This comes from its exit marker.
    pause: float = 0  # Before it runs again.


WITHDRAWN = Verdict(End.UNSTARTED, None, "it was taken back before it started")
SUCCESS = Verdict(End.SUCCEEDED, retention=Retention.SUCCEEDED)
_BRIEF = 120.0  # Seconds. Slurm, too, keeps a requeued job back for about so long.
_MOST_UNDER_SUSPICION = 100  # Attempts.
_FAILURES = {Cause.PREEMPTION: Ending.PREEMPTED, Cause.NODE_FAILURE: Ending.NODE_FAILURE}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
# Of the reasons for a worker's end.
_NO_FAULT_OF_ITS_JOBS = (
    Reason.PREEMPTED, Reason.VACATED, Reason.REQUESTED, Reason.EXTERNAL, Reason.NODE_FAILURE,
    Reason.TIME_LIMIT,
)  # fmt: skip
_KILLED_BY_BATCH_SYSTEM = {
    Ending.TIME_LIMIT: (Reason.TIME_LIMIT, "the batch system ended it at its time limit"),
    Ending.OUT_OF_MEMORY: (Reason.OUT_OF_MEMORY, "the batch system ended it for lack of memory"),
    Ending.NODE_FAILURE: (Reason.NODE_FAILURE, "its node failed"),
    Ending.PREEMPTED: (Reason.SIGNAL, "the batch system preempted it"),
}


def failure(reason: Reason, message: str) -> Verdict:
    return Verdict(End.FAILED, reason, message, Retention.FAILED)


def postponed(message: str) -> Verdict:
    return Verdict(End.UNSTARTED, Reason.BACK_OFF, message)


def stopped(stop: Stop) -> Verdict:
    if stop.reason is Reason.REQUESTED:
        return Verdict(End.CANCELLED, stop.reason, stop.message, Retention.CANCELLED)
    if stop.reason is Reason.VACATED:
        return Verdict(End.TO_RERUN, stop.reason, stop.message)
    return failure(stop.reason, stop.message or stop.reason)


def of_dependency(unmet: tuple[int, State] | None) -> Verdict:
    """`unmet` is a job whose end does not count. Without one, a failure was needed."""
    if unmet is None:
        why = "it was to run after a failure, and there was none"
        return Verdict(End.NOT_NEEDED, Reason.DEPENDENCY, why, Retention.CANCELLED)
    why = f"it was to run after job {unmet[0]}, which is {unmet[1]}"
    return Verdict(End.DEPENDENCY_FAILED, Reason.DEPENDENCY, why, Retention.FAILED)


def final_words(job: Job, verdict: Verdict) -> str | None:
    if not job.unproven:
        return verdict.message
    kept = "its directory stays until `jobd remove`, since an attempt left no exit marker"
    return f"{verdict.message}; {kept}" if verdict.message else kept


def time_limit_message(job: Job) -> str:
    return f"it reached its time limit of {format_duration(job.granted.time_limit or 0)}"


def of_unstarted(job: Job, answer: Refused | Unknown | None, outcome: Outcome | None) -> Verdict:
    """For a void attempt. `answer` is why its submission was not accepted, if it was not."""
    if job.stop is not None:
        return stopped(job.stop)
    if job.attempt and job.attempt.withdrawn and outcome is None:
        return WITHDRAWN
    match answer, outcome:
        case Refused(message, Lasting.FOR_GOOD), _:
            return failure(Reason.REJECTED, message)
        case Refused(message, Lasting.FOR_NOW), _:
            return postponed(message)
        case _, Outcome(Ending.CANCELLED) as cancelled:
            return _cancelled_outside(cancelled)
        case _, Outcome(ending) as ended if ending in _COULD_NOT_START:
            return failure(Reason.LOST, _with_details(_NEVER_STARTED, ended))
        case Refused(message) | Unknown(message), _:
            return _setback(job, Reason.REJECTED, message)
        case _, Outcome() as ended:
            return _setback(job, Reason.LOST, _with_details("it ended before it began", ended))
    return Verdict(End.UNSTARTED, None, "it had not started, and will be sent again")


def of_forgotten(job: Job) -> Verdict:
    """For a void attempt that the batch system had accepted, and then did not know."""
    return _setback(job, Reason.LOST, "the batch system forgot it before it started")


def of_started(job: Job, markers: Markers, outcome: Outcome | None) -> Verdict:
    cache_time = markers.exit.cache_time if markers.exit else None
    return replace(_of_started(job, markers, outcome), cache_time=cache_time)


def _of_started(job: Job, markers: Markers, outcome: Outcome | None) -> Verdict:
    exited, stop = markers.exit, job.stop
    order = exited.stopped if exited else None
    if cut_off := _cut_off(job, exited, outcome):
        return cut_off
    if outcome and outcome.ending is Ending.WORKER_ENDED:
        outcome = None
    if cause := _why_requeued(job, markers):
        if stop and (job.cancelled or order is Stopped.CANCEL):
            return stopped(stop) if order else _stopped_but_kept(stop)
        if outcome and outcome.ending is Ending.CANCELLED:
            return _cancelled_outside(outcome)
        if cause is Cause.REQUEUE:
            return _requeued(job, exited)
        outcome = Outcome(_FAILURES[cause])
    if _made_way(job, exited, outcome):
        if stop and job.cancelled:
            # It may have finished its work just before the batch system came to evict it.
            undisturbed = exited is not None and exited.code == 0 and not (order or exited.noticed)
            return _stopped_but_kept(stop) if undisturbed else stopped(stop)
        notice = job.attempt.notice if job.attempt else None
        if notice is None:
            return Verdict(End.TO_RERUN, Reason.PREEMPTED, "the batch system evicted it")
        return Verdict(End.TO_RERUN, notice.reason, notice.message)
    if order is Stopped.TIME_LIMIT:
        return failure(Reason.TIME_LIMIT, time_limit_message(job))
    if order is Stopped.OUT_OF_MEMORY:
        limit = format_size(job.granted.memory or 0)
        return failure(Reason.OUT_OF_MEMORY, f"it used more than its {limit} of memory")
    # `.KILLED` with a stop: the application's own kill script was run, and it may have obeyed.
    if stop and (order is Stopped.CANCEL or (job.application and markers.killed is not None)):
        return stopped(stop)
    if outcome and outcome.ending in _KILLED_BY_BATCH_SYSTEM:
        reason, message = _KILLED_BY_BATCH_SYSTEM[outcome.ending]
        return failure(reason, _with_details(message, outcome))
    if stop and not stop.late and (exited is None or order or exited.signal in _STOP_SIGNALS):
        return stopped(stop)
    if stop and not stop.late and stop.unmarked and outcome and outcome.ending is Ending.CANCELLED:
        # A batch system signals processes one by one, so the command can go before its frame hears,
        # with any exit code. It may also have just finished its work, which is therefore kept.
        return _stopped_but_kept(stop)
    if stop and (exited is not None or (outcome and outcome.ending is Ending.CANCELLED)):
        outcome = None  # It had already ended, so this is only the echo of jobd's own cancel.
    if outcome and outcome.ending is Ending.CANCELLED:
        return _cancelled_outside(outcome)
    result = _of_exit(markers, outcome)
    if exited and exited.warned and exited.code != 0 and result.end is End.FAILED:
        return failure(Reason.TIME_LIMIT, f"{result.message} after the warning of its time limit")
    return result


def _cut_off(job: Job, exited: Exit | None, outcome: Outcome | None) -> Verdict | None:
    """For a job whose worker ended under it."""
    marked = exited is not None and exited.cause is Cause.WORKER_ENDED
    killed = exited is not None and exited.stopped is None and exited.signal in _STOP_SIGNALS
    signalled = exited is None or exited.stopped is Stopped.SIGNAL or killed
    if not (marked or (signalled and outcome and outcome.ending is Ending.WORKER_ENDED)):
        return None
    if job.stop is not None:
        return _stopped_but_kept(job.stop)
    name = job.attempt.submission.worker if job.attempt else None
    worker = f"its worker, job {WorkerName.of(name).job}," if name else "its worker"
    message = _with_details(f"{worker} ended", outcome)
    why = outcome.workers_reason if outcome else None
    if why is Reason.OUT_OF_MEMORY:
        return failure(why, message)
    is_lost = exited is None and why in (Reason.LOST, Reason.EXIT)
    if (job.attempt and job.attempt.notice) or (job.policy.preemptible and not is_lost):
        if why in _NO_FAULT_OF_ITS_JOBS:
            return Verdict(End.TO_RERUN, Reason.PREEMPTED, message)
        return _under_suspicion(job, exited, message)
    return failure(Reason.SIGNAL if exited else Reason.LOST, message)


def _under_suspicion(job: Job, exited: Exit | None, message: str) -> Verdict:
    """A bare signal may be an eviction, but the job may also be what kills its workers.

    True evictions often read so, and a long job can meet many. So long runs get more patience.
    """
    pause = _pause_if_brief(job, exited)
    if (pause and job.setbacks >= MAX_SETBACKS) or job.number >= _MOST_UNDER_SUSPICION:
        why = "too many of its workers have ended under it, and it may be what ends them"
        return failure(Reason.SIGNAL, f"{message}; {why}")
    return Verdict(End.TO_RERUN, Reason.PREEMPTED, message, setback=bool(pause), pause=pause)


def _requeued(job: Job, exited: Exit | None) -> Verdict:
    message = "it was requeued, as it or its owner asked"
    pause = _pause_if_brief(job, exited) if exited else 0
    return Verdict(End.TO_RERUN, Reason.VACATED, message, pause=pause)


def _pause_if_brief(job: Job, exited: Exit | None) -> float:
    """A job that comes back at once must not keep the batch system busy with that."""
    seconds = exited.usage.wall_seconds if exited else None
    return back_off(job.number, 0.5, _BRIEF) if (seconds or 0) < _BRIEF else 0


def _why_requeued(job: Job, markers: Markers) -> Cause | None:
    """None unless it asked for a rerun, or was requeued where it could have asked."""
    exited, claim, attempt = markers.exit, markers.claim, job.attempt
    if exited and exited.cause is Cause.REQUEUE:
        return exited.cause
    if not (attempt and attempt.has_copy and claim and claim.run is not None):
        return None
    if exited is None:
        return Cause.NODE_FAILURE
    # A script can leave before the batch system has said why. The loss of one of its other
    # nodes would have made it fail.
    lost_a_node = len(attempt.nodes) > 1 and exited.code != 0 and not exited.warned
    return exited.cause or (Cause.NODE_FAILURE if lost_a_node else Cause.REQUEUE)


def _stopped_but_kept(stop: Stop) -> Verdict:
    result = stopped(stop)
    return replace(result, retention=result.retention and Retention.FAILED)


def _made_way(job: Job, exited: Exit | None, outcome: Outcome | None) -> bool:
    """Whether it left on notice, with work still to do."""
    ending, stop = outcome.ending if outcome else None, job.stop
    if ending is Ending.OUT_OF_MEMORY or (exited and exited.stopped is Stopped.OUT_OF_MEMORY):
        return False
    if stop is None and ending is Ending.CANCELLED:
        return False
    if stop is not None and stop.reason not in (Reason.VACATED, Reason.REQUESTED):
        return False
    if job.attempt and job.attempt.notice:
        # After a signal even exit 0 counts, since a trap that exits 0 looks just like success.
        return not exited or exited.noticed or bool(exited.stopped) or exited.code == TRY_AGAIN
    if not job.policy.preemptible:
        return False
    warned = exited is not None and (exited.noticed or exited.stopped is Stopped.SIGNAL)
    answered = exited is not None and exited.code == TRY_AGAIN
    # Slurm calls a job completed if it leaves within the grace time of its preemption.
    evicted = warned and (answered or ending in (Ending.TIME_LIMIT, Ending.COMPLETED))
    return evicted or ending is Ending.PREEMPTED


def _of_exit(markers: Markers, outcome: Outcome | None) -> Verdict:
    exited = markers.exit
    if markers.killed is not None:
        return failure(Reason.SIGNAL, markers.killed or "it was marked as killed")
    if markers.failed is not None:
        return failure(Reason.EXIT, markers.failed or "it was marked as failed")
    if exited is None:
        if outcome and outcome.signal:
            return failure(Reason.SIGNAL, _with_details(_killed_by(outcome.signal), outcome))
        return failure(Reason.LOST, _with_details("it is gone, and left no exit status", outcome))
    if exited.error is not None:
        return failure(Reason.EXIT, exited.error)
    if exited.signal:
        return failure(Reason.SIGNAL, _killed_by(exited.signal))
    if exited.stopped is not None:
        return failure(Reason.SIGNAL, "it was told to end from outside jobd")
    if exited.code != 0:
        return failure(Reason.EXIT, f"it exited with code {exited.code}")
    if outcome and outcome.ending is not Ending.COMPLETED:
        message = "it exited with code 0, but the batch system says that it failed"
        return failure(Reason.EXIT, _with_details(message, outcome))
    return SUCCESS


_COULD_NOT_START = (Ending.FAILED, Ending.TIME_LIMIT, Ending.OUT_OF_MEMORY)
_NEVER_STARTED = "the batch system ended it before its command began; can its nodes see jobs_dir?"


def _setback(job: Job, reason: Reason, message: str) -> Verdict:
    if job.setbacks >= MAX_SETBACKS:
        return failure(reason, f"{message} (tried {job.setbacks + 1} times)")
    return Verdict(End.UNSTARTED, Reason.BACK_OFF, message, setback=True)


def _cancelled_outside(outcome: Outcome) -> Verdict:
    # Its owner did not ask jobd to delete anything, so it is kept as a failure is.
    message = _with_details("it was cancelled in the batch system", outcome)
    return Verdict(End.CANCELLED, Reason.EXTERNAL, message, Retention.FAILED)


def _with_details(message: str, outcome: Outcome | None) -> str:
    return f"{message} ({outcome.message})" if outcome and outcome.message else message


def _killed_by(number: int) -> str:
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    return f"it was killed by {name}"
