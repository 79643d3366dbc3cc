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
    ABANDON = "abandoned"


class End(StrEnum):
    """The moves that need evidence that no attempt is left. `ending/gate.py` alone makes them."""

    DEPENDENCY_FAILED = "dependency failed"
    NOT_NEEDED = "no dependency failed"
    UNSTARTED = "confirmed void"
    TO_COLLECT = "confirmed gone, with results to collect"
    TO_RERUN = "confirmed gone, to run again"
    SUCCEEDED = "confirmed success"
    FAILED = "confirmed failure"
    CANCELLED = "confirmed cancel"


Move = Event | End


class IllegalMove(Exception):
    pass


_BEFORE_THE_START: dict[Move, State] = {
    Event.SEEN_QUEUED: State.QUEUED,
    Event.SEEN_BLOCKED: State.BLOCKED,
    Event.SEEN_RUNNING: State.RUNNING,
    Event.STOP: State.CANCELLING,
    # A void attempt was refused, forgotten, or cancelled in the batch system.
    End.UNSTARTED: State.WAITING,
    End.TO_RERUN: State.WAITING,
    End.FAILED: State.FAILED,
    End.CANCELLED: State.CANCELLED,
}
_AFTER_THE_START: dict[Move, State] = {
    Event.SEEN_RUNNING: State.RUNNING,
    Event.SEEN_SUSPENDED: State.SUSPENDED,
    Event.SEEN_ENDED: State.FINISHING,
    Event.STOP: State.CANCELLING,
}
_ENDS: dict[Move, State] = {
    End.TO_RERUN: State.WAITING,
    End.TO_COLLECT: State.FINISHING,
    End.SUCCEEDED: State.SUCCEEDED,
    End.FAILED: State.FAILED,
    End.CANCELLED: State.CANCELLED,
}

# An event that leads back to the same state is knowingly ignored.
MOVES: dict[State, dict[Move, State]] = {
    State.WAITING: {
        Event.DISPATCHED: State.SUBMITTING,
        Event.HOLD: State.HELD,
        Event.RELEASE: State.WAITING,
        Event.STOP: State.CANCELLING,
        End.DEPENDENCY_FAILED: State.FAILED,
        End.NOT_NEEDED: State.CANCELLED,
    },
    State.HELD: {
        Event.HOLD: State.HELD,
        Event.RELEASE: State.WAITING,
        Event.STOP: State.CANCELLING,
        End.DEPENDENCY_FAILED: State.FAILED,
        End.NOT_NEEDED: State.CANCELLED,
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
        End.TO_COLLECT: State.CANCELLING,
        Event.ABANDON: State.ABANDONED,
    },
    State.SUCCEEDED: {Event.STOP: State.SUCCEEDED, Event.RETRY: State.WAITING},
    State.FAILED: {Event.STOP: State.FAILED, Event.RETRY: State.WAITING},
    State.CANCELLED: {Event.STOP: State.CANCELLED, Event.RETRY: State.WAITING},
    State.ABANDONED: {Event.ABANDON: State.ABANDONED},
}


def allows(state: State, event: Move) -> bool:
    return event in MOVES.get(state, ())


def after(state: State, event: Move) -> State:
    try:
        return MOVES[state][event]
    except KeyError:
        raise IllegalMove(f"a job that is {state} has no move for: {event}") from None
