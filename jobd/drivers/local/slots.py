"""Which waiting job starts next, and on what. No I/O and no clock."""

import sys
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

AT_ONCE = -sys.maxsize  # The rank of a job that starts whether or not there is room.


class Need(NamedTuple):
    cpus: int
    memory: int
    gpus: int

    def fits_in(self, room: "Need") -> bool:
        return self.cpus <= room.cpus and self.memory <= room.memory and self.gpus <= room.gpus

    def without(self, other: "Need") -> "Need":
        return Need(*(max(0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))


class Share(NamedTuple):
    """What one running job holds."""

    cpus: int
    memory: int
    devices: tuple[str, ...]
    user: str
    cores: tuple[int, ...] = ()


class Ticket(NamedTuple):
    """A place in the queue. One user's tickets sort in the order of starting."""

    rank: int  # Among everyone's jobs. Lower goes first, for both of these.
    priority: int
    job: int
    token: str
    need: Need
    user: str


class Slots:
    def __init__(
        self, cpus: int, memory: int, devices: Sequence[str], cores: Sequence[int] = ()
    ) -> None:
        # These two go below zero when jobs were adopted, or started at once, beyond the settings.
        self._cpus = cpus
        self._memory = memory
        self._devices = devices
        self._device_users = Counter[str]()
        self._core_users = Counter(dict.fromkeys(cores, 0))
        self._cpus_held: dict[str, int] = {}
        self._queues: dict[str, list[Ticket]] = {}  # By user, with the one served last at the end.

    @property
    def first(self) -> Ticket | None:
        queues = self._in_turn() if len(self._queues) > 1 else self._queues.values()
        for queue in queues:
            return queue[0]
        return None

    def _in_turn(self) -> list[list[Ticket]]:
        """By rank, then by fewest CPUs held. Ties take turns: by id, an old backlog would win."""
        held = self._cpus_held
        return sorted(self._queues.values(), key=lambda q: (q[0].rank, held.get(q[0].user, 0)))

    @property
    def spare_cpus(self) -> int:
        return self._cpus

    def add(self, ticket: Ticket) -> None:
        insort(self._queues.setdefault(ticket.user, []), ticket)

    def remove(self, ticket: Ticket) -> None:
        queue = self._queues.pop(ticket.user)
        del queue[bisect_left(queue, ticket)]
        if queue:
            self._queues[ticket.user] = queue

    def next_to_start(self) -> Ticket | None:
        """The first job that fits, beside what is reserved for the first one that does not."""
        if (first := self.first) is None or first.rank == AT_ONCE:
            return first
        if self._cpus <= 0:
            return None
        free = self._free()
        if first.need.fits_in(free):
            return first
        spare = free.without(first.need)
        if not spare.cpus:
            return None
        fitting = (next((t for t in q if t.need.fits_in(spare)), None) for q in self._in_turn())
        return min(filter(None, fitting), key=lambda ticket: ticket.rank, default=None)

    def share_for(self, ticket: Ticket) -> Share:
        need, least_used = ticket.need, sorted(self._devices, key=self._device_users.__getitem__)
        cores = tuple(sorted(self._core_users, key=self._core_users.__getitem__)[: need.cpus])
        return Share(need.cpus, need.memory, tuple(least_used[: need.gpus]), ticket.user, cores)

    def occupy(self, share: Share) -> None:
        self._cpus -= share.cpus
        self._memory -= share.memory
        self._device_users.update(share.devices)
        self._core_users.update(share.cores)
        self._cpus_held[share.user] = self._cpus_held.get(share.user, 0) + share.cpus

    def release(self, share: Share) -> None:
        self._cpus += share.cpus
        self._memory += share.memory
        self._device_users.subtract(share.devices)
        self._core_users.subtract(share.cores)
        if rest := self._cpus_held.pop(share.user) - share.cpus:
            self._cpus_held[share.user] = rest

    def why_waiting(self, need: Need) -> str:
        # The scarcest first, so that the answer does not change whenever a CPU comes free.
        free = self._free()
        if need.gpus > free.gpus:
            return "waiting for GPUs"
        if need.memory > free.memory:
            return "waiting for memory"
        if need.cpus > free.cpus:
            return "waiting for CPUs"
        return "waiting behind a job that needs what is free"

    def _free(self) -> Need:
        gpus = sum(not self._device_users[device] for device in self._devices)
        return Need(max(0, self._cpus), max(0, self._memory), gpus)
