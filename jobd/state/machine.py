"""Every move that a job can make. No I/O, no clock: a pair that is not listed is refused."""

from enum import StrEnum

from jobd.wire.states import State


class Event(StrEnum):
    DISPATCHED = "dispatched"
    SEEN_QUEUED = "seen queued"
    SEEN_BLOCKED = "seen blocked"
    SEEN_RUNNING = "seen running"
    SEEN_SUSPENDED = "seen suspended"
    SEEN_ENDED = "seen ended"
    STOP = "told to stop"
    NOTICE = "given notice"
    HOLD = "held"
    RELEASE = "released"
    RETRY = "retried"
    DEPENDENCY_FAILED = "dependency failed"
    ABANDON = "abandoned"
    # Only `supervisor.confirmation`, or the lack of any attempt, leads to these five.
    GONE_UNSTARTED = "confirmed void"
    GONE_TO_RERUN = "confirmed gone, to run again"
    GONE_SUCCEEDED = "confirmed success"
    GONE_FAILED = "confirmed failure"
    GONE_CANCELLED = "confirmed cancel"


class IllegalMove(Exception):
    pass


_BEFORE_THE_START = {
    Event.SEEN_QUEUED: State.QUEUED,
    Event.SEEN_BLOCKED: State.BLOCKED,
    Event.SEEN_RUNNING: State.RUNNING,
    Event.SEEN_ENDED: State.FINISHING,
    Event.STOP: State.CANCELLING,
    Event.GONE_UNSTARTED: State.WAITING,
}
_AFTER_THE_START = {
    Event.SEEN_RUNNING: State.RUNNING,
    Event.SEEN_SUSPENDED: State.SUSPENDED,
    Event.SEEN_ENDED: State.FINISHING,
    Event.STOP: State.CANCELLING,
}
_ENDS = {
    Event.GONE_TO_RERUN: State.WAITING,
    Event.GONE_SUCCEEDED: State.SUCCEEDED,
    Event.GONE_FAILED: State.FAILED,
    Event.GONE_CANCELLED: State.CANCELLED,
}

# An event that leads back to the same state is knowingly ignored.
MOVES: dict[State, dict[Event, State]] = {
    State.WAITING: {
        Event.DISPATCHED: State.SUBMITTING,
        Event.HOLD: State.HELD,
        Event.RELEASE: State.WAITING,
        Event.STOP: State.CANCELLING,
        Event.DEPENDENCY_FAILED: State.FAILED,
    },
    State.HELD: {
        Event.HOLD: State.HELD,
        Event.RELEASE: State.WAITING,
        Event.STOP: State.CANCELLING,
        Event.DEPENDENCY_FAILED: State.FAILED,
    },
    State.SUBMITTING: _BEFORE_THE_START,
    State.QUEUED: _BEFORE_THE_START,
    State.BLOCKED: _BEFORE_THE_START,
    State.RUNNING: {**_AFTER_THE_START, Event.NOTICE: State.VACATING},
    State.SUSPENDED: _AFTER_THE_START,
    State.VACATING: {
        Event.SEEN_RUNNING: State.VACATING,
        Event.SEEN_SUSPENDED: State.VACATING,
        Event.SEEN_ENDED: State.VACATING,
        Event.NOTICE: State.VACATING,
        Event.STOP: State.CANCELLING,
        **_ENDS,
    },
    State.FINISHING: {
        # A batch system can say "gone" of a job that it then lists again.
        Event.SEEN_RUNNING: State.RUNNING,
        Event.SEEN_SUSPENDED: State.SUSPENDED,
        Event.SEEN_ENDED: State.FINISHING,
        Event.STOP: State.CANCELLING,
        **_ENDS,
        Event.ABANDON: State.ABANDONED,
    },
    State.CANCELLING: {
        Event.SEEN_QUEUED: State.CANCELLING,
        Event.SEEN_BLOCKED: State.CANCELLING,
        Event.SEEN_RUNNING: State.CANCELLING,
        Event.SEEN_SUSPENDED: State.CANCELLING,
        Event.SEEN_ENDED: State.CANCELLING,
        Event.STOP: State.CANCELLING,
        **_ENDS,
        Event.ABANDON: State.ABANDONED,
    },
    State.SUCCEEDED: {Event.STOP: State.SUCCEEDED, Event.RETRY: State.WAITING},
    State.FAILED: {Event.STOP: State.FAILED, Event.RETRY: State.WAITING},
    State.CANCELLED: {Event.STOP: State.CANCELLED, Event.RETRY: State.WAITING},
    State.ABANDONED: {Event.ABANDON: State.ABANDONED},
}


def allows(state: State, event: Event) -> bool:
    return event in MOVES.get(state, ())


def after(state: State, event: Event) -> State:
    try:
        return MOVES[state][event]
    except KeyError:
        raise IllegalMove(f"a job that is {state} has no move for: {event}") from None
