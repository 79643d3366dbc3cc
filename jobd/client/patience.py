"""Riding out a daemon's restart."""

import math
import time
from collections.abc import Callable

from jobd.client.connection import Connection, Unreachable
from jobd.client.discovery import Address
from jobd.wire.errors import Code, JobdError

# How long to look for a daemon of which there is no sign, in case one is just starting.
FIRST_CONTACT_SECONDS = 2.0
# A request made at the deadline still gets this long, so that a timeout of 0 means "look once".
LAST_REPLY_SECONDS = 2.0
PASSING = (Code.UNREACHABLE, Code.UNAVAILABLE, Code.TOO_MANY)


class PatientConnection(Connection):
    """Repeats a request until it is answered, so each must be safe to repeat.

    Raises TimeoutError once `timeout` has passed. `on_outage` is told once of each outage.
    A daemon that is `expected` is waited for even while there is no sign of it.
    """

    def __init__(
        self,
        address: Address,
        on_outage: Callable[[JobdError], None],
        timeout: float | None = None,
        expected: bool = False,
    ) -> None:
        super().__init__(address.socket)
        self._address = address
        self._on_outage = on_outage
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._known_to_exist = expected

    def time_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def insist_on_daemon(self) -> None:
        """Raises Unreachable unless one is there now. Later outages are ridden out."""
        self.open(LAST_REPLY_SECONDS + min(self.time_left(), 60))
        self._known_to_exist = True

    def exchange(self, method: str, route: str, body: bytes, timeout: float) -> bytes:
        began, told, pause = time.monotonic(), False, 0.02
        while True:
            try:
                limit = min(timeout, self.time_left() + LAST_REPLY_SECONDS)
                reply = super().exchange(method, route, body, limit)
            except JobdError as error:
                if error.code not in PASSING:
                    raise
                answered = not isinstance(error, Unreachable)
                self._known_to_exist |= answered or self._address.may_return()
                if not self._known_to_exist:
                    if time.monotonic() - began > FIRST_CONTACT_SECONDS or not self.time_left():
                        raise
                elif not self.time_left():
                    raise TimeoutError(error.message) from None
                elif not told:
                    told = True
                    self._on_outage(error)
                time.sleep(min(pause, self.time_left()))
                pause = min(pause * 2, 0.5)
            else:
                self._known_to_exist = True
                return reply
