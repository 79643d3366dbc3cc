"""Queueing attempts, handing them to runners, and knowing where each one is."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from jobd.drivers.local import ledger
from jobd.drivers.local.leftovers import Leftovers
from jobd.drivers.local.link import Link
from jobd.drivers.local.loop import Loop
from jobd.drivers.local.protocol import BRIEF, Key, News, Order
from jobd.drivers.local.slots import AT_ONCE, Need, Share, Slots, Ticket
from jobd.host.cgroups import Cgroup
from jobd.host.users import user_name

log = logging.getLogger("jobd")

_MOST_IN_HAND = 24  # Orders with one runner: enough brief jobs to outlast a busy turn of the loop.
_RETRY_SECONDS = 1.0
CHANGED: News = {"kind": "changed"}  # `find` would now say something new.

_Kind = tuple[int, int | None, str, Need]


class Machine(NamedTuple):
    cpus: int
    memory: int
    devices: Sequence[str]
    kill_grace: float
    cgroup: str | None = None
    cores: Sequence[int] = ()  # If these are given, each job is kept to its share of them.


class Sender(NamedTuple):
    """What the attempts of one submission have in common."""

    uid: int
    group: int | None
    user: str
    rank: int
    priority: int


@dataclass(slots=True)
class _Attempt:
    ticket: Ticket
    order: Order
    base_env: dict[str, str]
    kind: _Kind  # Attempts of one kind can follow each other on a runner, with the same share.
    cancelled: bool = False


@dataclass(slots=True, eq=False)
class _Runner:
    link: Link
    group: int | None = None
    # In the order of running. An earlier daemon's attempt is known by its key alone.
    attempts: dict[Key, _Attempt | None] = field(default_factory=dict)
    share: Share | None = None  # Held for as long as it has attempts.
    reusable: bool = True
    never_spoke: bool = True  # Since this pool started it.
    brisk_with: _Kind | None = None  # The kind of its last job, if that was brief.
    leaving: bool = False
    suspended: bool = False


class Pool:
    """`tell` gets the runners' news, and besides that "changed" and, for an attempt, "killed"."""

    def __init__(self, machine: Machine, loop: Loop, tell: Callable[[News], None]) -> None:
        self._machine = machine
        self._loop = loop
        self._tell = tell
        self._slots = Slots(machine.cpus, machine.memory, machine.devices, machine.cores)
        self._queued: dict[Key, _Attempt] = {}
        self._placed: dict[Key, _Runner] = {}
        self._runners: list[_Runner] = []
        self._folder = ""
        self.is_open = False  # Not until earlier runners are accounted for.
        self.spawn_trouble: str | None = None
        self.spawn_failures = 0  # In a row.
        self._winding_down = False

    def open(self, state_dir: str) -> None:
        """Takes up the runners of an earlier pool. Raises OSError or ValueError."""
        self._folder = ledger.open_folder(state_dir)
        known = {runner.link.entry for runner in self._runners}
        for entry in set(ledger.entries(self._folder)) - known:
            record = entry.read()
            runner = self._follow(Link.adopt(entry, record, self._loop))
            runner.reusable = runner.never_spoke = False
            if record is not None:
                runner.suspended = record.suspended
                user = user_name(entry.uid)  # A gateway's end user is not in the ledger.
                share = Share(record.cpus, record.memory, tuple(record.devices), user)
                self._place((record.job, record.token), None, runner, share)
        self.is_open = True

    def close(self) -> None:
        """Lets go of the runners, which see their jobs to the end."""
        self.is_open = False
        for runner in self._runners:
            runner.link.close()

    def wind_down(self) -> None:
        """Drops whatever has not begun."""
        self._winding_down = True
        for key in reversed(list(self._queued)):
            self._dequeue(key)
        for runner in self._runners:
            runner.link.recall()
        self._tell(CHANGED)

    def end_all(self) -> None:
        self.wind_down()
        for runner in self._runners:
            runner.link.terminate()

    # Looking

    @property
    def cpus_used(self) -> int:
        return self._machine.cpus - self._slots.spare_cpus

    @property
    def is_idle(self) -> bool:
        return not (self._queued or self._placed)

    def queued(self) -> Iterator[Order]:
        return (each.order for each in self._queued.values())

    def find(self, key: Key) -> tuple[str, str | None] | None:
        """Its phase, as the contract spells it, and what it waits for."""
        if queued := self._queued.get(key):
            return "queued", self.spawn_trouble or self._slots.why_waiting(queued.ticket.need)
        if (runner := self._placed.get(key)) is None:
            return None
        if key != next(iter(runner.attempts)):
            return "queued", "waiting for CPUs"
        return "leaving" if runner.leaving else "suspended" if runner.suspended else "running", None

    def link_to(self, key: Key) -> Link | None:
        runner = self._placed.get(key)
        return runner.link if runner and runner.link.connected else None

    # The queue. After any of these three, `dispatch` starts what can now start.

    def add(self, sender: Sender, order: Order, base_env: dict[str, str], gpus: int) -> None:
        need = Need(order["cpus"], order["memory"], gpus)
        key, kind = (order["job"], order["token"]), (sender.uid, sender.group, sender.user, need)
        ticket = Ticket(-sender.rank, -sender.priority, *key, need, sender.user)
        self._enqueue(_Attempt(ticket, order, base_env, kind))

    def cancel(self, key: Key) -> None:
        if key in self._queued:
            self._dequeue(key)
            self._tell(CHANGED)
        elif runner := self._placed.get(key):
            if attempt := runner.attempts[key]:
                attempt.cancelled = True
            runner.link.cancel(key)

    def hurry(self, key: Key) -> None:
        """For a queued attempt. One that was handed ahead has to come back first."""
        runner = self._placed.get(key)
        if attempt := runner.attempts[key] if runner else self._dequeue(key):
            attempt.ticket = attempt.ticket._replace(rank=AT_ONCE)
            if runner:
                runner.link.recall()
            else:
                self._enqueue(attempt)

    def _enqueue(self, attempt: _Attempt) -> None:
        key = attempt.ticket.job, attempt.ticket.token
        if attempt.cancelled or self._winding_down:
            self._tell(CHANGED)
        elif key not in self._queued and key not in self._placed:
            self._queued[key] = attempt
            self._slots.add(attempt.ticket)

    def _dequeue(self, key: Key) -> _Attempt:
        attempt = self._queued.pop(key)
        self._slots.remove(attempt.ticket)
        return attempt

    # Starting attempts

    def dispatch(self) -> None:
        if not (self.is_open and self._queued):
            return
        handed = set()
        while ticket := self._slots.next_to_start():
            attempt = self._queued[ticket.job, ticket.token]
            if (runner := self._idle_runner(*attempt.kind[:2])) is None:
                break
            self._hand_over(attempt, runner)
            handed.add(runner)
        # With brief jobs a slot would mostly be waiting for the pool. So the first in the queue
        # goes ahead to a runner whose share it would get anyway.
        brisk = [runner for runner in self._runners if runner.brisk_with and runner.attempts]
        while brisk and (ticket := self._slots.first):
            attempt = self._queued[ticket.job, ticket.token]
            fitting = (runner for runner in brisk if runner.brisk_with == attempt.kind)
            runner = min(fitting, key=lambda each: len(each.attempts), default=None)
            if runner is None or len(runner.attempts) >= _MOST_IN_HAND:
                break
            self._hand_over(attempt, runner)
            handed.add(runner)
        for runner in handed:
            runner.link.flush()

    def _idle_runner(self, uid: int, group: int | None) -> _Runner | None:
        # Always the oldest, so that those not needed stay idle and exit.
        for runner in self._runners:
            idle = runner.reusable and not runner.attempts
            if idle and (runner.link.entry.uid, runner.group) == (uid, group):
                return runner
        if self.spawn_trouble is not None:
            return None
        try:
            link = Link.spawn(self._folder, uid, group, self._machine.cgroup, self._loop)
            return self._follow(link, group)
        except OSError as error:
            self._pause_spawning(str(error))
            return None

    def _hand_over(self, attempt: _Attempt, runner: _Runner) -> None:
        ticket, order = attempt.ticket, attempt.order.copy()
        key = ticket.job, ticket.token
        self._dequeue(key)
        share = runner.share or self._slots.share_for(ticket)
        self._place(key, attempt, runner, share)
        # No other job may follow into a share that is beyond the settings.
        if runner.brisk_with != attempt.kind or ticket.rank == AT_ONCE:
            runner.brisk_with = None
        if self._machine.devices:
            order["devices"] = share.devices
            order["env"] = order["env"] | {"CUDA_VISIBLE_DEVICES": ",".join(share.devices)}
        if share.cores:
            order["cores"] = share.cores
        runner.link.order(order, attempt.base_env)

    def _place(self, key: Key, attempt: _Attempt | None, runner: _Runner, share: Share) -> None:
        if runner.share is None:
            runner.share = share
            self._slots.occupy(share)
        runner.attempts[key] = attempt
        self._placed[key] = runner

    def _unplace(self, key: Key) -> _Attempt | None:
        runner = self._placed.pop(key)
        attempt = runner.attempts.pop(key)
        if runner.share and not runner.attempts:
            self._slots.release(runner.share)
            runner.share = None
        return attempt

    def _pause_spawning(self, why: str) -> None:
        async def resume() -> None:
            await self._loop.sleep(_RETRY_SECONDS)
            self.spawn_trouble = None
            self.dispatch()

        if self.is_open and self.spawn_trouble is None:
            self.spawn_trouble = f"cannot start a runner: {why}"
            self.spawn_failures += 1
            log.warning("%s", self.spawn_trouble)
            self._tell(CHANGED)
            self._loop.spawn(resume)

    # Following runners

    def _follow(self, link: Link, group: int | None = None) -> _Runner:
        runner = _Runner(link, group)
        self._runners.append(runner)
        self._loop.spawn(partial(self._see_out, runner))
        return runner

    def _hear(self, runner: _Runner, batch: list[News]) -> None:
        if runner.never_spoke:
            runner.never_spoke, self.spawn_failures = False, 0
        for news in batch:
            if (key := (news.get("job", 0), news.get("token", ""))) not in runner.attempts:
                continue
            match news["kind"]:
                case "started":
                    runner.brisk_with = None
                case "finished":
                    attempt, runner.suspended = self._unplace(key), False
                    brief = news["exit"]["usage"].get("wall_seconds", 0) < BRIEF
                    runner.brisk_with = attempt.kind if attempt and brief else None
                case "suspension":
                    if news["suspended"] == runner.suspended:
                        continue
                    runner.suspended = news["suspended"]
                case "returned":
                    runner.brisk_with = None
                    self._take_back(key)
                    continue
                case "lost":
                    self._unplace(key)
            self._tell(news)
        self.dispatch()

    def _take_back(self, key: Key) -> None:
        """Should it have begun after all, its claim stops it from running again."""
        if attempt := self._unplace(key):
            self._enqueue(attempt)

    async def _see_out(self, runner: _Runner) -> None:
        link = runner.link
        await link.receive(partial(self._hear, runner))
        runner.reusable, runner.brisk_with = False, None
        await link.wait_for_exit()
        while True:
            try:
                await self._clear_up_after(runner)
                break
            except (OSError, ValueError) as error:
                log.warning("cannot clear up after runner %d: %s", link.entry.pid, error)
                await self._loop.sleep(_RETRY_SECONDS)
        link.close()
        self._runners.remove(runner)
        self._tell(CHANGED)
        self.dispatch()

    async def _clear_up_after(self, runner: _Runner) -> None:
        entry = runner.link.entry
        record = entry.read()
        in_hand = (record.job, record.token) if record else None
        if runner.never_spoke and runner.attempts and record is None:
            self._pause_spawning(f"it ended at once; see {runner.link.log}")
        if record is None and entry.is_missing():
            await self._clear_up_from_memory(runner)
        for key in [key for key in runner.attempts if key != in_hand]:
            self._take_back(key)
        if record is not None:
            key, runner.leaving = (record.job, record.token), True
            self._tell(CHANGED)
            self.dispatch()
            await Leftovers(entry, record, runner.link.found_alive).end(
                self._machine.kill_grace, self._loop
            )
            if key in runner.attempts:
                self._unplace(key)
                self._tell({"kind": "killed", "job": record.job, "token": record.token})
        if cgroup := record.cgroup if record else None:
            Cgroup(cgroup).remove()
        elif self._machine.cgroup:
            Cgroup(self._machine.cgroup).child(entry.name).remove()
        entry.remove()

    async def _clear_up_from_memory(self, runner: _Runner) -> None:
        """Its entry may have been deleted, so it may have begun any attempt that it was given."""
        link, keys = runner.link, list(runner.attempts)
        runner.leaving = True
        for attempt in filter(None, list(runner.attempts.values())):
            order = attempt.order.copy()
            order["base_env"] = attempt.base_env
            leftovers = Leftovers(link.entry, ledger.Record.of(order), link.found_alive)
            await leftovers.end(self._machine.kill_grace, self._loop)
        if keys and not runner.never_spoke:
            self._unplace(keys[0])
            self._tell({"kind": "killed", "job": keys[0][0], "token": keys[0][1]})
