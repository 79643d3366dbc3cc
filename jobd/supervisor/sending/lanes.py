"""The order in which one backend's waiting jobs are sent.

Jobs that could share a native array wait in one lane, so that packing needs no search.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from jobd.state.job import Files, Job, Throttle
from jobd.supervisor.common.books import Books, Standing
from jobd.wire.terms import Resources


class Kind(NamedTuple):
    user: str
    uid: int
    standing: Standing
    resources: Resources
    throttle: Throttle | None
    array_id: int | None  # Set only where the backend keeps arrays apart.
    files: Files  # So no job without inputs waits behind those that are being staged.


class Lane:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.waiting: set[int] = set()
        self.active = 0  # Dispatched, and not yet confirmed gone.
        self.unstarted: dict[int, None] = {}  # Those of them that have not begun to run.
        self.sending = 0
        self.setbacks = 0
        self.losses = 0  # Attempts in a row that were lost, or whose nodes failed.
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
    def __init__(self, books: Books, keeps_arrays: bool) -> None:
        self._books = books
        self._keeps_arrays = keeps_arrays
        self.of_active: dict[int, Lane] = {}  # A job stays in its lane even if its terms change.
        self.active_by_user = Counter[str]()
        self.active_by_array = Counter[int]()  # This and `_throttled` go by `Throttle.array`.
        self._lanes: dict[Kind, Lane] = {}
        self._throttled: dict[int, dict[Lane, None]] = {}
        self._offers: dict[str, list[tuple[int, int, int, int, Lane]]] = {}  # A heap for each user.
        self._serials = count()

    def __iter__(self) -> Iterator[Lane]:
        return iter(self._lanes.values())

    def find(self, job: Job) -> Lane | None:
        return self._lanes.get(self._kind(job))

    def open_for(self, job: Job) -> Lane:
        kind = self._kind(job)
        lane = self._lanes.get(kind)
        if lane is None:
            lane = self._lanes[kind] = Lane(kind)
            if kind.throttle:
                self._throttled.setdefault(kind.throttle.array, {})[lane] = None
        return lane

    def _kind(self, job: Job) -> Kind:
        standing, array = self._books.standing(job), job.array_id if self._keeps_arrays else None
        return Kind(job.user, job.uid, standing, job.resources, job.throttle, array, job.files)

    def add(self, job: Job) -> None:
        lane = self.open_for(job)
        lane.add(job.id)
        self.offer(lane)

    def remove(self, job: Job) -> None:
        if lane := self.find(job):
            lane.waiting.discard(job.id)
            self.offer(lane)

    def activate(self, job: Job, lane: Lane) -> None:
        self.of_active[job.id] = lane
        lane.unstarted[job.id] = None
        self._count(job, lane, 1)

    def deactivate(self, job: Job) -> None:
        lane = self.of_active.pop(job.id)
        lane.unstarted.pop(job.id, None)
        self._count(job, lane, -1)
        self.offer_each([*self._throttled[job.throttle.array]] if job.throttle else [lane])

    def _count(self, job: Job, lane: Lane, change: int) -> None:
        lane.active += change
        self.active_by_user[lane.kind.user] += change
        if not job.serves:  # Or a worker could take the place of the very job that it is for.
            self._books.active[lane.kind.user] += change
        if lane.kind.throttle:
            self.active_by_array[lane.kind.throttle.array] += change

    def offer_each(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            self.offer(lane)

    def offer(self, lane: Lane) -> None:
        """Something changed, so the lane may be able to send again, or be empty."""
        kind = lane.kind
        if lane.waiting and not lane.offered:
            lane.offered = True
            rank, priority = kind.standing
            entry = (-rank, -priority, lane.first(), next(self._serials), lane)
            heapq.heappush(self._offers.setdefault(kind.user, []), entry)
        elif not (lane.waiting or lane.active or lane.sending or lane.paused_for):
            self._close(lane)

    def _close(self, lane: Lane) -> None:
        if self._lanes.get(lane.kind) is not lane:
            return
        del self._lanes[lane.kind]
        if lane.kind.throttle:
            del self._throttled[array := lane.kind.throttle.array][lane]
            if not self._throttled[array]:
                del self._throttled[array]
                self.active_by_array.pop(array, None)

    def best(self, has_room: Callable[[str], object]) -> Lane | None:
        """Takes the next offer: highest rank, then the user with least under way, then in turn."""
        user = min(filter(has_room, self._offers), key=self._turn, default=None)
        if user is None:
            return None
        # The user goes to the back. Were ties settled by id, an old backlog would win them all.
        offers = self._offers.pop(user)
        lane = heapq.heappop(offers)[-1]
        if offers:
            self._offers[user] = offers
        lane.offered = False
        return lane

    def _turn(self, user: str) -> tuple[int, int]:
        return self._offers[user][0][0], self.active_by_user[user]
