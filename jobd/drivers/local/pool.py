"""Queueing attempts, handing them to runners, and knowing where each one is."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from jobd.drivers.base import Context
from jobd.drivers.contract import (
    Changed,
    DriverError,
    Finished,
    Phase,
    Present,
    Started,
    Submission,
)
from jobd.drivers.local import ledger
from jobd.drivers.local.leftovers import Leftovers
from jobd.drivers.local.link import Link, News
from jobd.drivers.local.orders import make_order
from jobd.drivers.local.protocol import BRIEF, Key
from jobd.drivers.local.settings import LocalSettings
from jobd.drivers.local.slots import AT_ONCE, Need, Share, Slots, Ticket
from jobd.host.cgroups import Cgroup
from jobd.host.users import user_name
from jobd.jobdirs.records import Launch

log = logging.getLogger("jobd")

_MOST_IN_HAND = 24  # Orders with one runner: enough brief jobs to outlast a busy turn of the loop.
_RETRY_SECONDS = 1.0
_REAL_WAIT_SECONDS = 0.25

_Kind = tuple[int, int | None, str, Need]


@dataclass(slots=True)
class _Attempt:
    ticket: Ticket
    launch: Launch
    submission: Submission
    cancelled: bool = False

    @property
    def kind(self) -> _Kind:
        """Attempts of one kind can follow each other on a runner, with the same share."""
        submission, ticket = self.submission, self.ticket
        return submission.uid, submission.resources.group, ticket.user, ticket.need


@dataclass(slots=True, eq=False)
class _Runner:
    link: Link
    group: int | None = None
    # In the order of running. An earlier daemon's attempt is known by its key alone.
    attempts: dict[Key, _Attempt | None] = field(default_factory=dict)
    share: Share | None = None  # Held for as long as it has attempts.
    reusable: bool = True
    never_spoke: bool = True  # Since this daemon started it.
    brisk_with: _Kind | None = None  # The kind of its last job, if that was brief.
    leaving: bool = False
    suspended: bool = False


class Pool:
    def __init__(self, settings: LocalSettings, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.runner_killed: set[Key] = set()
        self.ledger_trouble: str | None = None
        self._slots = Slots(settings.cpus, settings.memory, settings.devices)
        self._queued: dict[Key, _Attempt] = {}
        self._placed: dict[Key, _Runner] = {}
        self._runners: list[_Runner] = []
        self._folder = ""
        self._tasks: TaskGroup | None = None  # Set once earlier runners are accounted for.
        self._spawn_trouble: str | None = None
        self._winding_down = False
        self._arrival = anyio.Event()
        self.has_looked = anyio.Event()  # For earlier runners, whatever came of it.

    async def run(self, check: Callable[[], Awaitable[object]]) -> None:
        """Starts nothing while `check` raises."""
        try:
            async with anyio.create_task_group() as tasks:
                while not await self._adopt_runners(check, tasks):
                    self.has_looked.set()
                    await anyio.sleep(_RETRY_SECONDS)
                self._tasks = tasks
                self.has_looked.set()
                self.dispatch()
                self.context.report(Changed())
                await self._report_waits()
        finally:
            self._tasks = None
            for runner in self._runners:
                runner.link.close()

    def wind_down(self) -> None:
        self._winding_down = True
        for key in reversed(list(self._queued)):
            self._dequeue(key)
        for runner in self._runners:
            runner.link.recall()
        self.context.report(Changed())

    # Looking

    @property
    def ready(self) -> bool:
        return self._tasks is not None

    @property
    def cpus_used(self) -> int:
        return self.settings.cpus - self._slots.spare_cpus

    def find(self, key: Key) -> Present | None:
        if queued := self._queued.get(key):
            why = self._spawn_trouble or self._slots.why_waiting(queued.ticket.need)
            return Present(Phase.QUEUED, why=why)
        if (runner := self._placed.get(key)) is None:
            return None
        if key != next(iter(runner.attempts)):
            return Present(Phase.QUEUED, why="waiting for CPUs")
        if runner.leaving:
            return Present(Phase.LEAVING)
        return Present(Phase.SUSPENDED if runner.suspended else Phase.RUNNING)

    def link_to(self, key: Key) -> Link | None:
        runner = self._placed.get(key)
        return runner.link if runner and runner.link.connected else None

    async def _report_waits(self) -> None:
        """Only a listing says why a job waits. It is not worth one for those that soon start."""
        while True:
            await self._arrival.wait()
            self._arrival = anyio.Event()
            waiting = list(self._queued)
            await anyio.sleep(_REAL_WAIT_SECONDS)
            if not self._queued.keys().isdisjoint(waiting):
                self.context.report(Changed())

    # The queue. After any of these three, `dispatch` starts what can now start.

    def add(self, submission: Submission) -> None:
        wanted = submission.resources
        need = Need(wanted.all_cpus, wanted.memory or 0, wanted.gpus)
        rank, priority = -submission.rank, -submission.priority
        for launch in submission.launches:
            ticket = Ticket(rank, priority, launch.job, submission.token, need, submission.user)
            self._enqueue(_Attempt(ticket, launch, submission))

    def cancel(self, key: Key) -> None:
        if key in self._queued:
            self._dequeue(key)
            self.context.report(Changed())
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
            self.context.report(Changed())
        elif key not in self._queued and key not in self._placed:
            self._queued[key] = attempt
            self._slots.add(attempt.ticket)
            self._arrival.set()

    def _dequeue(self, key: Key) -> _Attempt:
        attempt = self._queued.pop(key)
        self._slots.remove(attempt.ticket)
        return attempt

    # Starting attempts

    def dispatch(self) -> None:
        if self._tasks is None or not self._queued:
            return
        handed = set()
        while ticket := self._slots.next_to_start():
            attempt = self._queued[ticket.job, ticket.token]
            if (runner := self._idle_runner(attempt.submission, self._tasks)) is None:
                break
            self._hand_over(attempt, runner)
            handed.add(runner)
        # With brief jobs a slot would mostly be waiting for the daemon. So the first in the queue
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

    def _idle_runner(self, submission: Submission, tasks: TaskGroup) -> _Runner | None:
        uid, group = submission.uid, submission.resources.group
        # Always the oldest, so that those not needed stay idle and exit.
        for runner in self._runners:
            idle = runner.reusable and not runner.attempts
            if idle and (runner.link.entry.uid, runner.group) == (uid, group):
                return runner
        if self._spawn_trouble is not None:
            return None
        try:
            link = Link.spawn(self._folder, uid, group, self.settings.cgroup, tasks)
            return self._follow(link, tasks, group)
        except OSError as error:
            self._pause_spawning(str(error))
            return None

    def _hand_over(self, attempt: _Attempt, runner: _Runner) -> None:
        ticket, launch, submission = attempt.ticket, attempt.launch, attempt.submission
        key = ticket.job, ticket.token
        self._dequeue(key)
        share = runner.share or self._slots.share_for(ticket)
        self._place(key, attempt, runner, share)
        # No other job may follow into a share that is beyond the settings.
        if runner.brisk_with != attempt.kind or ticket.rank == AT_ONCE:
            runner.brisk_with = None
        order = make_order(submission, launch, share, self.settings)
        runner.link.order(order, submission.environments[launch.environment])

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
            await anyio.sleep(_RETRY_SECONDS)
            self._spawn_trouble = None
            self.dispatch()

        if self._tasks is not None and self._spawn_trouble is None:
            self._spawn_trouble = f"cannot start a runner: {why}"
            log.warning("%s: %s", self.context.name, self._spawn_trouble)
            self.context.report(Changed())
            self._tasks.start_soon(resume)

    # Following runners

    async def _adopt_runners(
        self, check: Callable[[], Awaitable[object]], tasks: TaskGroup
    ) -> bool:
        try:
            await check()
            self._folder = ledger.open_folder(self.context.state_dir)
            known = {runner.link.entry for runner in self._runners}
            for entry in set(ledger.entries(self._folder)) - known:
                record = entry.read()
                runner = self._follow(Link.adopt(entry, record, tasks), tasks)
                runner.reusable = runner.never_spoke = False
                if record is not None:
                    runner.suspended = record.suspended
                    user = user_name(entry.uid)  # A gateway's end user is not in the ledger.
                    share = Share(record.cpus, record.memory, tuple(record.devices), user)
                    self._place((record.job, record.token), None, runner, share)
        except (DriverError, OSError, ValueError) as error:
            self.ledger_trouble = str(error)
            return False
        self.ledger_trouble = None
        return True

    def _follow(self, link: Link, tasks: TaskGroup, group: int | None = None) -> _Runner:
        runner = _Runner(link, group)
        self._runners.append(runner)
        tasks.start_soon(self._see_out, runner)
        return runner

    def _hear(self, runner: _Runner, batch: list[News]) -> None:
        runner.never_spoke, report = False, self.context.report
        for news in batch:
            key = news.job, news.token
            if key not in runner.attempts:
                continue
            if news.kind == "started" and news.claim:
                runner.brisk_with = None
                report(Started(*key, news.claim))
            elif news.kind == "finished" and news.claim and news.exit:
                attempt = self._unplace(key)
                runner.suspended = False
                brief = (news.exit.usage.wall_seconds or 0) < BRIEF
                runner.brisk_with = attempt.kind if attempt and brief else None
                report(Finished(*key, news.claim, news.exit, news.failed, news.killed, news.attrs))
            elif news.kind == "suspension" and news.suspended != runner.suspended:
                runner.suspended = news.suspended
                report(Changed())
            elif news.kind == "returned":
                runner.brisk_with = None
                self._take_back(key)
            elif news.kind == "lost":
                self._unplace(key)
                report(Changed())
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
                await anyio.sleep(_RETRY_SECONDS)
        link.close()
        self._runners.remove(runner)
        self.context.report(Changed())
        self.dispatch()

    async def _clear_up_after(self, runner: _Runner) -> None:
        entry = runner.link.entry
        record = entry.read()
        in_hand = (record.job, record.token) if record else None
        if runner.never_spoke and runner.attempts and record is None:
            self._pause_spawning(f"it ended at once; see {runner.link.log}")
        for key in [key for key in runner.attempts if key != in_hand]:
            self._take_back(key)
        if record is not None:
            key, runner.leaving = (record.job, record.token), True
            self.context.report(Changed())
            self.dispatch()
            await Leftovers(entry, record, runner.link.found_alive).end(self.settings.kill_grace)
            if key in runner.attempts:
                self.runner_killed.add(key)
                self._unplace(key)
        if cgroup := record.cgroup if record else None:
            Cgroup(cgroup).remove()
        elif self.settings.cgroup:
            Cgroup(self.settings.cgroup).child(entry.name).remove()
        entry.remove()
