"""Queueing attempts, handing them to runners, and knowing where each one is."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    Changed,
    Context,
    Driver,
    DriverError,
    Ending,
    Finished,
    Gone,
    Listing,
    Observation,
    Outcome,
    Phase,
    Present,
    Refused,
    Started,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
)
from jobd.drivers.local import ledger
from jobd.drivers.local.leftovers import Leftovers
from jobd.drivers.local.link import LOG, Link, News
from jobd.drivers.local.protocol import BRIEF, Key, Order
from jobd.drivers.local.settings import LocalSettings
from jobd.drivers.local.slots import Need, Share, Slots, Ticket
from jobd.host.cgroups import Cgroup
from jobd.host.processes import boot_id
from jobd.jobdirs.records import Launch
from jobd.wire.spec import Resources
from jobd.wire.units import format_size

log = logging.getLogger("jobd")

_MAX_ARRAY = 10_000
_MOST_IN_HAND = 12  # Orders with one runner: enough brief jobs to outlast a busy turn of the loop.
_RETRY_SECONDS = 1.0
_RUNNER_KILLED = Outcome(Ending.FAILED, message="its runner was killed")


@dataclass(slots=True)
class _Attempt:
    ticket: Ticket
    launch: Launch
    submission: Submission
    cancelled: bool = False

    @property
    def kind(self) -> tuple[int, Need]:
        """Attempts of one kind can follow each other on a runner, with the same share."""
        return self.submission.layout.uid, self.ticket.need


@dataclass(slots=True, eq=False)
class _Runner:
    link: Link
    # In the order of running. An earlier daemon's attempt is known by its key alone.
    attempts: dict[Key, _Attempt | None] = field(default_factory=dict)
    share: Share | None = None  # Held for as long as it has attempts.
    reusable: bool = True
    never_spoke: bool = True  # Since this daemon started it.
    brisk_with: tuple[int, Need] | None = None  # The kind of its last job, if that was brief.
    leaving: bool = False


class LocalDriver(Driver):
    Settings = LocalSettings
    settings: LocalSettings

    def __init__(self, settings: LocalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.capabilities = Capabilities(slots=settings.cpus)
        self._slots = Slots(settings.cpus, settings.memory, settings.devices)
        self._queued: dict[Key, _Attempt] = {}
        self._placed: dict[Key, _Runner] = {}
        self._runners: list[_Runner] = []
        self._runner_killed: set[Key] = set()
        self._folder = ""
        self._tasks: TaskGroup | None = None  # Set once earlier runners are accounted for.
        self._ledger_trouble: str | None = None
        self._spawn_trouble: str | None = None
        self._winding_down = False

    # The contract

    async def check(self) -> str:
        settings = self.settings
        try:
            os.close(os.pidfd_open(os.getpid()))
        except (AttributeError, OSError):
            raise DriverError("it needs pidfd_open, from Linux 5.3 on, in Python too") from None
        if settings.cgroup and (why := Cgroup(settings.cgroup).why_unusable()):
            raise DriverError(f"cgroup: {why}")
        memory, gpus = format_size(settings.memory), len(settings.devices)
        return f"this host, with cpus = {settings.cpus}, memory = {memory}, gpus = {gpus}"

    def admit(self, resources: Resources) -> str | None:
        return self.settings.refusal(resources)

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        answers = [self._accept(submission) for submission in submissions]
        self._dispatch()
        return answers

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        if self._ledger_trouble is not None:
            raise DriverError(self._ledger_trouble)
        return Listing({each.job: self._observe(each) for each in attempts}, max_array=_MAX_ARRAY)

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        for key in ((each.job, each.token) for each in attempts):
            if key in self._queued:
                self._slots.remove(self._queued.pop(key).ticket)
                self.context.report(Changed())
            elif runner := self._placed.get(key):
                if attempt := runner.attempts[key]:
                    attempt.cancelled = True
                runner.link.cancel(key)
        self._dispatch()  # What a cancelled job had reserved is free for others.

    def wind_down(self) -> None:
        self._winding_down = True
        while self._queued:
            self._slots.remove(self._queued.popitem()[1].ticket)
        for runner in self._runners:
            runner.link.recall()
        self.context.report(Changed())

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                while not await self._adopt_runners(tasks):  # noqa: ASYNC110
                    await anyio.sleep(_RETRY_SECONDS)
                self._tasks = tasks
                self._dispatch()
                self.context.report(Changed())
                await anyio.sleep_forever()
        finally:
            self._tasks = None
            for runner in self._runners:
                runner.link.close()

    def _accept(self, submission: Submission) -> SubmitAnswer:
        wanted = submission.resources
        if why := self.admit(wanted):  # The settings may have shrunk since it was admitted.
            return Refused(why)
        need = Need(wanted.cpus or 1, wanted.memory or 0, wanted.gpus)
        for launch in submission.launches:
            ticket = Ticket(-submission.priority, launch.job, submission.token, need)
            self._enqueue(_Attempt(ticket, launch, submission))
        return Accepted({"version": 1})

    def _observe(self, attempt: Tracked) -> Observation:
        key, claim = (attempt.job, attempt.token), attempt.claim
        if queued := self._queued.get(key):
            why = self._spawn_trouble or self._slots.why_waiting(queued.ticket.need)
            return Present(Phase.QUEUED, why=why)
        if runner := self._placed.get(key):
            if key != next(iter(runner.attempts)):
                return Present(Phase.QUEUED, why="waiting for CPUs")
            return Present(Phase.LEAVING if runner.leaving else Phase.RUNNING)
        if self._tasks is None:
            return Unknown("the runners of an earlier daemon have not been looked for yet")
        if attempt.exited:
            return Gone()
        # Where the state directory is shared, the daemon may have moved and left its jobs behind.
        if claim and claim.host not in (None, os.uname().nodename) and claim.boot_id != boot_id():
            return Gone(node_down=True)
        return Gone(_RUNNER_KILLED if key in self._runner_killed else None)

    # Starting attempts

    def _enqueue(self, attempt: _Attempt) -> None:
        key = attempt.ticket.job, attempt.ticket.token
        if attempt.cancelled or self._winding_down:
            self.context.report(Changed())
        elif key not in self._queued and key not in self._placed:
            self._queued[key] = attempt
            self._slots.add(attempt.ticket)

    def _dispatch(self) -> None:
        if self._tasks is None or not self._queued:
            return
        handed = set()
        while ticket := self._slots.next_to_start():
            attempt = self._queued[ticket.job, ticket.token]
            if (runner := self._idle_runner(attempt.submission.layout.uid, self._tasks)) is None:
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

    def _idle_runner(self, uid: int, tasks: TaskGroup) -> _Runner | None:
        # Always the oldest, so that those not needed stay idle and exit.
        for runner in self._runners:
            if runner.reusable and not runner.attempts and runner.link.entry.uid == uid:
                return runner
        if self._spawn_trouble is not None:
            return None
        try:
            return self._follow(Link.spawn(self._folder, uid, self.settings.cgroup, tasks), tasks)
        except OSError as error:
            self._pause_spawning(str(error))
            return None

    def _hand_over(self, attempt: _Attempt, runner: _Runner) -> None:
        ticket, launch, submission = attempt.ticket, attempt.launch, attempt.submission
        key = ticket.job, ticket.token
        del self._queued[key]
        self._slots.remove(ticket)
        share = runner.share or self._slots.share_for(ticket.need)
        self._place(key, attempt, runner, share)
        if runner.brisk_with != attempt.kind:
            runner.brisk_with = None
        env = launch.env
        if self.settings.gpus:
            env = env | {"CUDA_VISIBLE_DEVICES": ",".join(share.devices)}
        order = Order(
            kind="run",
            job=launch.job,
            token=submission.token,
            dir=submission.layout.job_dir(*key),
            attrs=submission.layout.attrs(launch.job),
            argv=launch.argv,
            cwd=launch.cwd,
            stdout=launch.stdout,
            stderr=launch.stderr,
            truncate=launch.truncate,
            env=env,
            cpus=share.cpus,
            memory=share.memory,
            devices=share.devices,
            time_limit=submission.resources.time_limit,
            kill_grace=float(self.settings.kill_grace),
        )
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
            self._dispatch()

        if self._tasks is not None and self._spawn_trouble is None:
            self._spawn_trouble = f"cannot start a runner: {why}"
            log.warning("%s: %s", self.context.name, self._spawn_trouble)
            self.context.report(Changed())
            self._tasks.start_soon(resume)

    # Following runners

    async def _adopt_runners(self, tasks: TaskGroup) -> bool:
        try:
            await self.check()
            self._folder = ledger.open_folder(self.context.state_dir)
            known = {runner.link.entry for runner in self._runners}
            for entry in set(ledger.entries(self._folder)) - known:
                record = entry.read()
                runner = self._follow(Link.adopt(entry, record, tasks), tasks)
                runner.reusable = runner.never_spoke = False
                if record is not None:
                    share = Share(record.cpus, record.memory, tuple(record.devices))
                    self._place((record.job, record.token), None, runner, share)
        except (DriverError, OSError, ValueError) as error:
            self._ledger_trouble = str(error)
            return False
        self._ledger_trouble = None
        return True

    def _follow(self, link: Link, tasks: TaskGroup) -> _Runner:
        runner = _Runner(link)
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
                brief = (news.exit.usage.wall_seconds or 0) < BRIEF
                runner.brisk_with = attempt.kind if attempt and brief else None
                report(Finished(*key, news.claim, news.exit, news.failed, news.killed, news.attrs))
            elif news.kind == "returned":
                runner.brisk_with = None
                self._take_back(key)
            elif news.kind == "lost":
                self._unplace(key)
                report(Changed())
        self._dispatch()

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
        self._dispatch()

    async def _clear_up_after(self, runner: _Runner) -> None:
        entry = runner.link.entry
        record = entry.read()
        in_hand = (record.job, record.token) if record else None
        if runner.never_spoke and runner.attempts and record is None:
            self._pause_spawning(f"it ended at once; see {self._folder}/{LOG}")
        for key in [key for key in runner.attempts if key != in_hand]:
            self._take_back(key)
        if record is not None:
            key, runner.leaving = (record.job, record.token), True
            self.context.report(Changed())
            self._dispatch()
            await Leftovers(entry, record, runner.link.found_alive).end(self.settings.kill_grace)
            if key in runner.attempts:
                self._runner_killed.add(key)
                self._unplace(key)
        if cgroup := record.cgroup if record else None:
            Cgroup(cgroup).remove()
        elif self.settings.cgroup:
            Cgroup(self.settings.cgroup).child(entry.name).remove()
        entry.remove()
