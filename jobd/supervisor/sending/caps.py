"""Learning how many jobs the batch system lets one user queue, so that few calls are refused.

A refusal says only that some total was too many. So jobd comes up from below in doubling steps,
stays at the most that fitted, and now and then tries for one more, since a cap can be raised and
is shared with the user's other jobs. Nothing is stored: after a restart it learns again.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from jobd.supervisor.common.books import Books
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.sending.lanes import Lane, Lanes
from jobd.wire.views import QueueCap

_FIRST_RETRY = 30.0
_FIRST_RETRY_WITH_NO_ROOM = 1.0  # No job of its own will end and make room.


class _Scope(NamedTuple):
    """Sites set caps for each of these."""

    uid: int
    queue: str | None
    account: str | None


class _Cap(Struct):
    user: str
    message: str
    fitted: int  # The most jobs that were taken.
    refused: float = math.inf  # The fewest that were too many.
    step: int = 1
    failed_tries: int = 0
    held_back: dict[Lane, None] = {}

    @property
    def limit(self) -> int:
        return self.fitted + int(min(self.step, (self.refused - self.fitted) / 2))


class Caps:
    def __init__(self, books: Books, lanes: Lanes) -> None:
        self._books = books
        self._lanes = lanes
        self._queued = defaultdict[_Scope, set[int]](set)  # With those that are on their way.
        self._caps: dict[_Scope, _Cap] = {}

    def views(self) -> list[QueueCap]:
        """Those that the batch system has lately enforced."""
        return [
            QueueCap(cap.user, scope.queue, scope.account, cap.fitted, cap.message)
            for scope, cap in self._caps.items()
            if cap.refused < math.inf or cap.step == 1
        ]

    def room(self, lane: Lane) -> float:
        """A lane with no room under its cap is offered again once there may be room."""
        if (cap := self._caps.get(scope := _scope(lane))) is None:
            return math.inf
        if not (room := max(0, cap.limit - len(self._queued.get(scope, ())))):
            cap.held_back[lane] = None
        return room

    def why_full(self, lane: Lane) -> str | None:
        cap = self._caps.get(scope := _scope(lane))
        if cap is None or len(self._queued.get(scope, ())) < cap.limit:
            return None
        most = f"at most {cap.fitted} of its owner's jobs" if cap.fitted else "no more jobs"
        return f"the batch system takes {most} just now, so jobd keeps it here ({cap.message})"

    def add(self, lane: Lane, jobs: Iterable[int]) -> None:
        self._queued[_scope(lane)].update(jobs)

    def remove(self, lane: Lane, jobs: Iterable[int]) -> None:
        queued = self._queued[scope := _scope(lane)]
        queued.difference_update(jobs)
        if not queued:
            del self._queued[scope]
        self._offer(scope)

    def accepted(self, lane: Lane) -> None:
        cap, total = self._caps.get(scope := _scope(lane)), len(self._queued.get(scope, ()))
        if cap is not None and total > cap.fitted:
            cap.fitted, cap.step = total, 2 * cap.step
            if cap.refused == math.inf:
                cap.failed_tries = 0
            cap.refused = max(cap.refused, total + 1)
            self._offer(scope)

    def refused(self, lane: Lane, jobs: Iterable[int], message: str) -> None:
        total = len(self._queued.get(scope := _scope(lane), ()))
        self.remove(lane, jobs)
        rest = len(self._queued.get(scope, ()))
        cap = self._caps.setdefault(scope, _Cap(lane.kind.user, message, rest))
        cap.failed_tries += cap.refused == math.inf
        cap.message, cap.fitted, cap.step = message, min(cap.fitted, rest), 1
        cap.refused = max(total, cap.fitted + 1)
        pause = back_off(cap.failed_tries, _FIRST_RETRY if cap.limit else _FIRST_RETRY_WITH_NO_ROOM)
        self._try_for_more_after(pause, scope)

    def _try_for_more_after(self, pause: float, scope: _Scope) -> None:
        when = self._books.now.steady + pause
        self._books.timers.set((self, scope), when, partial(self._try_for_more, scope))

    def _try_for_more(self, scope: _Scope) -> None:
        cap = self._caps[scope]
        in_use = cap.held_back or scope in self._queued or cap.refused < math.inf
        self._offer(scope)
        if not in_use:
            del self._caps[scope]
            return
        if cap.refused < math.inf:
            cap.refused, cap.step = math.inf, 1
        self._try_for_more_after(back_off(cap.failed_tries + 1, _FIRST_RETRY), scope)

    def _offer(self, scope: _Scope) -> None:
        if cap := self._caps.get(scope):
            lanes, cap.held_back = cap.held_back, {}
            self._lanes.offer_each(lanes)


def _scope(lane: Lane) -> _Scope:
    kind = lane.kind
    return _Scope(kind.uid, kind.resources.queue, kind.resources.account)
