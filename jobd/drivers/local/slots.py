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


class Ticket(NamedTuple):
    """A place in the queue. Tickets sort in the order of starting."""

    rank: int  # Lower goes first.
    job: int
    token: str
    need: Need


class Slots:
    def __init__(self, cpus: int, memory: int, devices: Sequence[str]) -> None:
        # These two go below zero when jobs were adopted, or started at once, beyond the settings.
        self._cpus = cpus
        self._memory = memory
        self._devices = devices
        self._device_users = Counter[str]()
        self._queue: list[Ticket] = []

    @property
    def first(self) -> Ticket | None:
        return self._queue[0] if self._queue else None

    @property
    def spare_cpus(self) -> int:
        return self._cpus

    def add(self, ticket: Ticket) -> None:
        insort(self._queue, ticket)

    def remove(self, ticket: Ticket) -> None:
        del self._queue[bisect_left(self._queue, ticket)]

    def next_to_start(self) -> Ticket | None:
        """The first job that fits, beside what is reserved for the first one that does not."""
        if not self._queue:
            return None
        first = self._queue[0]
        if first.rank == AT_ONCE:
            return first
        if self._cpus <= 0:
            return None
        free = self._free()
        if first.need.fits_in(free):
            return first
        spare = free.without(first.need)
        if not spare.cpus:
            return None
        return next((ticket for ticket in self._queue if ticket.need.fits_in(spare)), None)

    def share_for(self, need: Need) -> Share:
        least_used = sorted(self._devices, key=self._device_users.__getitem__)
        return Share(need.cpus, need.memory, tuple(least_used[: need.gpus]))

    def occupy(self, share: Share) -> None:
        self._cpus -= share.cpus
        self._memory -= share.memory
        self._device_users.update(share.devices)

    def release(self, share: Share) -> None:
        self._cpus += share.cpus
        self._memory += share.memory
        self._device_users.subtract(share.devices)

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
