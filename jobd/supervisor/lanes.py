"""The order in which one backend's waiting jobs are sent.

Jobs that could share a native array wait in one lane, so that packing needs no search.
"""

import heapq
from collections import Counter
from itertools import count
from typing import NamedTuple

from jobd.state.job import Job, Throttle
from jobd.wire.spec import Resources


class Kind(NamedTuple):
    uid: int
    priority: int
    resources: Resources
    throttle: Throttle | None


class Lane:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.waiting: set[int] = set()
        self.active: set[int] = set()  # Dispatched, and not yet confirmed gone.
        self.unstarted: set[int] = set()  # Those of them that have not begun to run.
        self.sending = False
        self.setbacks = 0
        self.paused_for: str | None = None
        self.max_pack: int | None = None  # Set while the batch system refuses larger arrays.
        self.offered = False
        self._order: list[int] = []  # A heap, which may still hold ids that have left.

    def add(self, job: int) -> None:
        self.waiting.add(job)
        heapq.heappush(self._order, job)

    def first(self) -> int:
        while self._order[0] not in self.waiting:
            heapq.heappop(self._order)
        return self._order[0]

    def take(self, most: int) -> list[int]:
        taken: list[int] = []
        while self.waiting and len(taken) < most:
            taken.append(self.first())
            self.waiting.remove(taken[-1])
        return taken


class Lanes:
    def __init__(self) -> None:
        self.active = Counter[int]()  # By owner.
        self._lanes: dict[Kind, Lane] = {}
        self._offers: dict[int, list[tuple[int, int, int, Lane]]] = {}  # A heap for each owner.
        self._serials = count()

    def of(self, job: Job) -> Lane:
        kind = Kind(job.uid, job.priority, job.resources, job.throttle)
        lane = self._lanes.get(kind)
        if lane is None:
            lane = self._lanes[kind] = Lane(kind)
        return lane

    def add(self, job: Job) -> None:
        lane = self.of(job)
        lane.add(job.id)
        self.offer(lane)

    def activate(self, job: Job, lane: Lane) -> None:
        lane.active.add(job.id)
        lane.unstarted.add(job.id)
        self.active[job.uid] += 1

    def deactivate(self, job: Job, lane: Lane) -> None:
        """The job leaves its lane, from wherever in it that it was."""
        if job.id in lane.active:
            self.active[job.uid] -= 1
        lane.waiting.discard(job.id)
        lane.active.discard(job.id)
        lane.unstarted.discard(job.id)

    def offer(self, lane: Lane) -> None:
        """Something changed, so the lane may be able to send again, or be empty."""
        if lane.waiting and not lane.offered:
            lane.offered = True
            entry = (-lane.kind.priority, lane.first(), next(self._serials), lane)
            heapq.heappush(self._offers.setdefault(lane.kind.uid, []), entry)
        elif not (lane.waiting or lane.active or lane.sending) and lane is self._lanes.get(
            lane.kind
        ):
            del self._lanes[lane.kind]

    def best(self) -> Lane | None:
        """Takes the next offer: highest priority, then the owner with least running, then age."""
        if not self._offers:
            return None
        uid = min(self._offers, key=self._rank)
        lane = heapq.heappop(self._offers[uid])[-1]
        if not self._offers[uid]:
            del self._offers[uid]
        lane.offered = False
        return lane

    def _rank(self, uid: int) -> tuple[int, int, int]:
        priority, first, _, _ = self._offers[uid][0]
        return priority, self.active[uid], first
