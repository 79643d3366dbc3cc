"""The driver contract, answered from the pool of runners."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import anyio
import msgspec

from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    Changed,
    DriverError,
    Ending,
    Finished,
    Gone,
    Listing,
    Observation,
    Outcome,
    PartlyRefused,
    Phase,
    Present,
    Refused,
    Started,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.local import orders
from jobd.drivers.local.anyio_loop import AnyioLoop
from jobd.drivers.local.pool import Machine, Pool
from jobd.drivers.local.protocol import Key, News
from jobd.drivers.local.settings import LocalSettings
from jobd.host.cgroups import Cgroup
from jobd.host.processes import boot_id, find
from jobd.wire.terms import Resources
from jobd.wire.units import format_size
from jobd.wire.views import Node, Queue, Usage

_MAX_ARRAY = 10_000
_ADOPTION_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_REAL_WAIT_SECONDS = 0.25
_STATUS_SECONDS = 5.0
_RUNNER_KILLED = Outcome(Ending.FAILED, message="its runner was killed")
_STARTED = (Phase.RUNNING, Phase.SUSPENDED)


class _Refusal(Exception):
    """The request does not suit this attempt as it is now."""


class LocalDriver(Driver):
    Settings = LocalSettings
    settings: LocalSettings

    def __init__(self, settings: LocalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.capabilities = Capabilities(
            verbs=orders.VERBS,
            usage=True,
            slots=settings.cpus,
            memory=settings.memory,
            gpus=len(settings.devices),
            resources=frozenset({"tasks", "container", "group"}),
        )
        self._loop = AnyioLoop()
        has = settings.cpus, settings.memory, settings.devices
        self._pool = Pool(
            Machine(*has, settings.kill_grace, settings.cgroup), self._loop, self._hear
        )
        self._ledger_trouble: str | None = None
        self._has_looked = anyio.Event()  # For earlier runners, whatever came of it.
        self._arrival = anyio.Event()
        self._runner_killed: set[Key] = set()
        self._askers: dict[Key, tuple[anyio.Event, News]] = {}

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as self._loop.tasks:
                await self._open_pool()
                self._pool.dispatch()
                self.context.report(Changed())
                await self._report_waits()
        finally:
            self._pool.close()

    async def _open_pool(self) -> None:
        while not self._pool.is_open:
            try:
                await self.check()
                self._pool.open(self.context.state_dir)
                self._ledger_trouble = None
                self._has_looked.set()
            except (DriverError, OSError, ValueError) as error:
                self._ledger_trouble = str(error)
                self._has_looked.set()
                await anyio.sleep(_RETRY_SECONDS)

    async def _report_waits(self) -> None:
        """Only a listing says why a job waits. It is not worth one for those that soon start."""
        while True:
            await self._arrival.wait()
            self._arrival = anyio.Event()
            waiting = {order["job"] for order in self._pool.queued()}
            await anyio.sleep(_REAL_WAIT_SECONDS)
            if any(order["job"] in waiting for order in self._pool.queued()):
                self.context.report(Changed())

    def _hear(self, news: News) -> None:
        kind, key = news["kind"], (news.get("job", 0), news.get("token", ""))
        if kind in ("status", "finished") and key in self._askers:
            answered, status = self._askers.pop(key)
            status |= news if kind == "status" else {}
            answered.set()
        if kind == "killed":
            self._runner_killed.add(key)
        if kind == "started":
            self.context.report(msgspec.convert(news, Started))
        elif kind == "finished":
            self.context.report(msgspec.convert(news, Finished))
        elif kind != "status":
            self.context.report(Changed())

    def wind_down(self) -> None:
        self._pool.wind_down()

    async def check(self) -> str:
        settings = self.settings
        if find(os.getpid()) is None:
            raise DriverError("it needs /proc, which is not mounted")
        if settings.cgroup and (why := Cgroup(settings.cgroup).why_unusable()):
            raise DriverError(f"cgroup: {why}")
        memory, gpus = format_size(settings.memory), len(settings.devices)
        return f"this host, with cpus = {settings.cpus}, memory = {memory}, gpus = {gpus}"

    def admit(self, resources: Resources) -> str | None:
        return self.settings.refusal(resources)

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        answers = [self._accept(submission) for submission in submissions]
        self._pool.dispatch()
        self._arrival.set()
        return answers

    def _accept(self, submission: Submission) -> SubmitAnswer:
        # The settings may have shrunk since it was admitted.
        if why := self.admit(submission.resources):
            return Refused(why)
        sender, gpus = orders.sender_of(submission), submission.resources.gpus
        for launch in submission.launches:
            order = orders.make_order(submission, launch, self.settings)
            self._pool.add(sender, order, submission.environments[launch.environment], gpus)
        return Accepted({"version": 1})

    # Looking

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        # Or every start and reload would enter a moment's outage in its jobs' histories.
        with anyio.move_on_after(_ADOPTION_SECONDS):
            await self._has_looked.wait()
        if self._ledger_trouble is not None:
            raise DriverError(self._ledger_trouble)
        return Listing({each.job: self._observe(each) for each in attempts}, max_array=_MAX_ARRAY)

    def _observe(self, attempt: Tracked) -> Observation:
        key, claim = (attempt.job, attempt.token), attempt.claim
        if present := self._find(key):
            return present
        if not self._pool.is_open:
            return Unknown("the runners of an earlier daemon have not been looked for yet")
        if attempt.exited:
            return Gone()
        # Where the state directory is shared, the daemon may have moved and left its jobs behind.
        if claim and claim.host not in (None, os.uname().nodename) and claim.boot_id != boot_id():
            return Gone(node_down=True)
        return Gone(_RUNNER_KILLED if key in self._runner_killed else None)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        figures = {}

        async def ask(key: Key) -> None:
            if usage := (await self._status(key)).get("usage"):
                figures[key[0]] = msgspec.convert(usage, Usage)

        async with anyio.create_task_group() as tasks:
            for each in attempts:
                tasks.start_soon(ask, (each.job, each.token))
        return figures

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        key = attempt.job, attempt.token
        status = await self._status(key)
        if (present := self._find(key)) is None:
            raise DriverError(f"job {attempt.job} is neither queued nor running on this host")
        fields = {"state": str(present.phase)}
        if present.why:
            fields["why"] = present.why
        return fields | dict(status.get("details", {}))

    async def _status(self, key: Key) -> News:
        """Asks its runner. It is empty if the attempt ends first, or there is no answer."""
        link = self._pool.link_to(key) if self._phase(key) in _STARTED else None
        if link is None:
            return {}
        answered, status = self._askers.setdefault(key, (anyio.Event(), {}))
        link.request({"kind": "status"}, key)
        with anyio.move_on_after(_STATUS_SECONDS):
            await answered.wait()
        return status

    def _find(self, key: Key) -> Present | None:
        found = self._pool.find(key)
        return Present(Phase(found[0]), why=found[1]) if found else None

    def _phase(self, key: Key) -> Phase | None:
        present = self._find(key)
        return present.phase if present else None

    async def nodes(self) -> Sequence[Node]:
        this_host = Node(
            name=os.uname().nodename,
            state="up",
            native_state="up",
            cpus=self.settings.cpus,
            cpus_used=self._pool.cpus_used,
            memory_bytes=int(self.settings.memory),
        )
        return [this_host]

    async def queues(self) -> Sequence[Queue]:
        return []

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        act, refused = self._means(action), {}
        for each in attempts:
            try:
                act((each.job, each.token))
            except _Refusal as refusal:
                refused[each.job] = str(refusal)
        self._pool.dispatch()
        if refused:
            raise PartlyRefused(refused)

    def _means(self, action: Action) -> Callable[[Key], None]:
        """What to do for each attempt. Raises if the request suits none."""
        match action.verb:
            case Verb.CANCEL:
                return self._pool.cancel
            case Verb.SIGNAL if action.signal == "URG":
                return self._nudge
            case Verb.START:
                host = os.uname().nodename
                if others := set(action.nodes) - {host, host.partition(".")[0], "localhost"}:
                    raise DriverError(f"a local job runs on {host}, not on {min(others)}")
                return self._start
        if request := orders.request_for(action):
            return partial(self._request, request)
        raise self.cannot(orders.ONLY_THE_LIMIT if action.verb is Verb.MODIFY else action.verb)

    def _request(self, request: dict[str, object], key: Key) -> None:
        self._require(key, *_STARTED)
        if (link := self._pool.link_to(key)) is None:
            raise _Refusal("its runner is exiting, or is from another version of jobd")
        link.request(request, key)

    def _nudge(self, key: Key) -> None:
        """One that has not begun will look anyway, and one that has ended need not."""
        if link := self._pool.link_to(key):
            link.request({"kind": "look"}, key)

    def _start(self, key: Key) -> None:
        if self._phase(key) is Phase.RUNNING:
            return  # It found a free slot before the daemon heard of that.
        self._require(key, Phase.QUEUED)
        self._pool.hurry(key)

    def _require(self, key: Key, *phases: Phase) -> None:
        if (phase := self._phase(key)) not in phases:
            raise _Refusal(f"it is {phase}, not {phases[0]}" if phase else f"it is not {phases[0]}")
