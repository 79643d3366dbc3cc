"""The words that say where a job is, and why."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    SUBMITTING = "submitting"
    QUEUED = "queued"
    BLOCKED = "blocked"
    RUNNING = "running"
    SUSPENDED = "suspended"
    VACATING = "vacating"
    FINISHING = "finishing"
    CANCELLING = "cancelling"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"


UNSENT = frozenset({State.WAITING, State.HELD})
STARTED = (State.RUNNING, State.SUSPENDED)  # Either may have become the other since a listing.
ON_A_NODE = (*STARTED, State.VACATING, State.FINISHING, State.CANCELLING)
CONFIRMED_GONE = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})
FINAL = CONFIRMED_GONE | {State.ABANDONED}


class Reason(StrEnum):
    # Why a job failed.
    EXIT = "exit"
    SIGNAL = "signal"
    TIME_LIMIT = "time-limit"
    OUT_OF_MEMORY = "out-of-memory"
    NODE_FAILURE = "node-failure"
    STALLED = "stalled"
    REJECTED = "rejected"
    DEPENDENCY = "dependency"  # Also why a job waits.
    LOST = "lost"
    MISSING_OUTPUT = "missing-output"
    NOT_COLLECTED = "not-collected"

    # Who cancelled or abandoned it.
    REQUESTED = "requested"
    EXTERNAL = "external"

    # Why it was given notice.
    VACATED = "vacated"
    PREEMPTED = "preempted"

    # Why it has not started.
    USER_HOLD = "user-hold"
    SYSTEM_HOLD = "system-hold"
    DRAINED = "drained"
    CAPACITY = "capacity"
    THROTTLED = "throttled"
    BACK_OFF = "back-off"
    BATCH_SYSTEM = "batch-system"

    # Its files are being copied.
    STAGING = "staging"
    COLLECTING = "collecting"

    # Why its end is not confirmed.
    STILL_LISTED = "still-listed"
    NOT_LISTED = "not-listed"
    LOCK_HELD = "lock-held"
    SETTLING = "settling"
    NODE_DOWN = "node-down"

    # Why jobd cannot tell.
    BACKEND_DOWN = "backend-down"
    JOBS_DIR_UNAVAILABLE = "jobs-dir-unavailable"

    @classmethod
    def _missing_(cls, value: object) -> "Reason | None":
        """A newer daemon may have more reasons, and one must not fail a whole page of jobs."""
        if not isinstance(value, str):
            return None
        word = str.__new__(cls, value)
        word._name_, word._value_ = value, value
        return word


FAILURES = (
    Reason.EXIT, Reason.SIGNAL, Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY, Reason.NODE_FAILURE,
    Reason.STALLED, Reason.REJECTED, Reason.DEPENDENCY, Reason.LOST, Reason.MISSING_OUTPUT,
    Reason.NOT_COLLECTED,
)  # fmt: skip


class WorkdirState(StrEnum):
    KEPT = "kept"
    REMOVING = "removing"
    REMOVED = "removed"
