"""The driver contract, answered from the pool of runners."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import anyio
from msgspec.structs import asdict

from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    DriverError,
    Ending,
    Gone,
    Listing,
    Observation,
    Outcome,
    PartlyRefused,
    Phase,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.local.link import News
from jobd.drivers.local.orders import SIGNALS
from jobd.drivers.local.pool import Pool
from jobd.drivers.local.protocol import Key
from jobd.drivers.local.settings import LocalSettings
from jobd.host.cgroups import Cgroup
from jobd.host.processes import boot_id, find
from jobd.wire.terms import Resources
from jobd.wire.units import format_size
from jobd.wire.views import Node, Queue, Usage

_MAX_ARRAY = 10_000
_ADOPTION_SECONDS = 2.0
_RUNNER_KILLED = Outcome(Ending.FAILED, message="its runner was killed")
_VERBS = frozenset({Verb.CANCEL, Verb.SUSPEND, Verb.RESUME, Verb.SIGNAL, Verb.MODIFY, Verb.START})
_STARTED = (Phase.RUNNING, Phase.SUSPENDED)


class _Refusal(Exception):
    """The request does not suit this attempt as it is now."""


class LocalDriver(Driver):
    Settings = LocalSettings
    settings: LocalSettings

    def __init__(self, settings: LocalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.capabilities = Capabilities(
            verbs=_VERBS,
            usage=True,
            slots=settings.cpus,
            memory=settings.memory,
            gpus=len(settings.devices),
            resources=frozenset({"tasks", "container", "group"}),
        )
        self._pool = Pool(settings, context)

    async def run(self) -> None:
        await self._pool.run(self.check)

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
        return answers

    def _accept(self, submission: Submission) -> SubmitAnswer:
        # The settings may have shrunk since it was admitted.
        if why := self.admit(submission.resources):
            return Refused(why)
        self._pool.add(submission)
        return Accepted({"version": 1})

    # Looking

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        # Or every start and reload would enter a moment's outage in its jobs' histories.
        with anyio.move_on_after(_ADOPTION_SECONDS):
            await self._pool.has_looked.wait()
        if self._pool.ledger_trouble is not None:
            raise DriverError(self._pool.ledger_trouble)
        return Listing({each.job: self._observe(each) for each in attempts}, max_array=_MAX_ARRAY)

    def _observe(self, attempt: Tracked) -> Observation:
        key, claim = (attempt.job, attempt.token), attempt.claim
        if present := self._pool.find(key):
            return present
        if not self._pool.ready:
            return Unknown("the runners of an earlier daemon have not been looked for yet")
        if attempt.exited:
            return Gone()
        # Where the state directory is shared, the daemon may have moved and left its jobs behind.
        if claim and claim.host not in (None, os.uname().nodename) and claim.boot_id != boot_id():
            return Gone(node_down=True)
        return Gone(_RUNNER_KILLED if key in self._pool.runner_killed else None)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        figures = {}

        async def ask(key: Key) -> None:
            if (status := await self._status(key)) and status.usage:
                figures[status.job] = status.usage

        async with anyio.create_task_group() as tasks:
            for each in attempts:
                tasks.start_soon(ask, (each.job, each.token))
        return figures

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        key = attempt.job, attempt.token
        status = await self._status(key)
        if (present := self._pool.find(key)) is None:
            raise DriverError(f"job {attempt.job} is neither queued nor running on this host")
        fields = {"state": str(present.phase)}
        if present.why:
            fields["why"] = present.why
        return fields | (status.details or {}) if status else fields

    async def _status(self, key: Key) -> News | None:
        link = self._pool.link_to(key) if self._phase(key) in _STARTED else None
        return await link.status(key) if link else None

    def _phase(self, key: Key) -> Phase | None:
        present = self._pool.find(key)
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
            case Verb.SUSPEND:
                return partial(self._request, "suspend")
            case Verb.RESUME:
                return partial(self._request, "resume")
            case Verb.SIGNAL if action.signal == "URG":
                return self._nudge
            case Verb.SIGNAL:
                if action.signal not in SIGNALS:
                    raise DriverError(f"there is no signal named {action.signal}")
                return partial(self._request, "signal", number=SIGNALS[action.signal])
            case Verb.MODIFY:
                changed = {name for name, value in asdict(action.resources).items() if value}
                if action.native or changed != {"time_limit"}:
                    raise self.cannot("modify anything but a running job's time limit")
                return partial(self._request, "limit", seconds=action.resources.time_limit)
            case Verb.START:
                host = os.uname().nodename
                if others := set(action.nodes) - {host, host.partition(".")[0], "localhost"}:
                    raise DriverError(f"a local job runs on {host}, not on {min(others)}")
                return self._start
        raise self.cannot(action.verb)

    def _request(self, kind: str, key: Key, **fields: object) -> None:
        self._require(key, *_STARTED)
        if (link := self._pool.link_to(key)) is None:
            raise _Refusal("its runner is exiting, or is from another version of jobd")
        link.request(kind, key, **fields)

    def _nudge(self, key: Key) -> None:
        """One that has not begun will look anyway, and one that has ended need not."""
        if link := self._pool.link_to(key):
            link.request("look", key)

    def _start(self, key: Key) -> None:
        if self._phase(key) is Phase.RUNNING:
            return  # It found a free slot before the daemon heard of that.
        self._require(key, Phase.QUEUED)
        self._pool.hurry(key)

    def _require(self, key: Key, *phases: Phase) -> None:
        if (phase := self._phase(key)) not in phases:
            raise _Refusal(f"it is {phase}, not {phases[0]}" if phase else f"it is not {phases[0]}")
