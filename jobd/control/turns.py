"""Keeping a large submission from taking the whole loop, and many from taking all memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel

from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_LARGE_SUBMISSIONS

_SLICE = 0.01  # Seconds.


class Turn:
    def __init__(self, lock: anyio.Lock) -> None:
        self._lock = lock
        self._since = time.monotonic()  # The loop's own clock costs ten times as much.
        self.alone = False

    async def give_way(self) -> None:
        """By the clock, since one spec can cost as much as ten thousand others."""
        if time.monotonic() - self._since > _SLICE:
            await anyio.lowlevel.checkpoint()
            self._since = time.monotonic()

    async def go_alone(self) -> None:
        """Waits until no other large submission is under way."""
        if self.alone:
            return
        if self._lock.statistics().tasks_waiting >= MAX_LARGE_SUBMISSIONS:
            message = f"{MAX_LARGE_SUBMISSIONS} large submissions are waiting; try again shortly"
            raise JobdError(Code.TOO_MANY, message)
        await self._lock.acquire()
        self.alone = True


@contextmanager
def taking_turns(lock: anyio.Lock) -> Iterator[Turn]:
    turn = Turn(lock)
    try:
        yield turn
    finally:
        if turn.alone:
            lock.release()
