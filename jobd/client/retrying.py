"""Which errors are worth another try, and for how long. Every client decides that here."""

import math
import time
from collections.abc import Iterator

from jobd.client.connection import ReplyLost, Unreachable
from jobd.client.discovery import Address
from jobd.wire.errors import Code, JobdError

# A daemon of which there is no sign is looked for this long, in case it is just starting.
_FIRST_CONTACT_SECONDS = 2.0


class NoDaemonInTime(Unreachable, TimeoutError):
    """The time ran out before there was any sign of a daemon."""


def is_temporary(error: JobdError) -> bool:
    """Whether the same request may succeed later, without anyone changing it."""
    return error.code in (Code.UNREACHABLE, Code.UNAVAILABLE, Code.TOO_MANY)


def deadline_in(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)


def time_left(deadline: float | None) -> float:
    return math.inf if deadline is None else max(0.0, deadline - time.monotonic())


def growing_pauses(longest: float = 0.5) -> Iterator[float]:
    pause = 0.01
    while True:
        yield pause
        pause = min(pause * 2, longest)


class Retries:
    """The failures of one request, which is repeated as these rules allow.

    With a `deadline`, temporary errors are outlasted until then, although a daemon that answers
    may refuse for `refusal_seconds` at most. Without one, only a daemon that does not answer is
    waited for, and for `patience` seconds.
    """

    def __init__(
        self, address: Address, patience: float, deadline: float | None, refusal_seconds: float
    ) -> None:
        self._address = address
        self._patience = patience
        self._deadline = deadline
        self._refusal_seconds = 0 if deadline is None else refusal_seconds
        self._pauses = growing_pauses()
        self._first_failure = self._first_refusal = math.inf
        self._lost_reply: ReplyLost | None = None

    def pause_after(self, error: JobdError, repeatable: bool) -> float:
        """Returns the time to wait before the next try, or raises the error to give up with."""
        now, address = time.monotonic(), self._address
        self._first_failure = min(self._first_failure, now)
        if isinstance(error, ReplyLost):
            if not repeatable:
                raise error
            self._lost_reply = error
        if isinstance(error, Unreachable):
            self._first_refusal = math.inf
            address.seen = address.seen or address.may_return()
        else:
            address.seen, self._first_refusal = True, min(self._first_refusal, now)
            if not is_temporary(error) or now - self._first_refusal >= self._refusal_seconds:
                raise error

        # A lost reply is reported before any later error, since its request may have been done.
        if not (seconds_left := time_left(self._deadline)):
            if address.seen:
                raise TimeoutError((self._lost_reply or error).message) from None
            raise NoDaemonInTime(address.with_advice(self._lost_reply or error)) from None
        patience = self._patience if self._deadline is None else math.inf
        if not address.seen:
            patience = min(self._patience, _FIRST_CONTACT_SECONDS)
        if now - self._first_failure >= patience:
            raise self._lost_reply or Unreachable(address.with_advice(error)) from None
        return min(next(self._pauses), seconds_left)
