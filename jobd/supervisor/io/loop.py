"""The one loop: gather inputs, step, commit, and only then reply and act."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import anyio
from anyio.abc import TaskGroup, TaskStatus

from jobd.metrics import Metrics
from jobd.state import reads, writes
from jobd.state.store import Store, StoreError
from jobd.supervisor.common import messages
from jobd.supervisor.common.messages import Effect, News, Now
from jobd.supervisor.common.requests import Add, Manage, Request
from jobd.supervisor.common.site import Site
from jobd.supervisor.core import Core, Found, Input, Misconfigured
from jobd.supervisor.following.polling import NOT_ASKED
from jobd.supervisor.io import journal
from jobd.supervisor.io.effects import Effects
from jobd.supervisor.wishes.backend import Backend
from jobd.wire.errors import Code, JobdError

R = TypeVar("R", bound=Request)
log = logging.getLogger(__name__)

# A commit costs the same for one row as for a hundred, so news that nobody awaits gathers.
_GATHER = 0.02
_BUSY, _GATHER_WHEN_BUSY = 32, 0.05
_URGENT = (
    Request, messages.Copied, messages.Prepared, messages.Observed, messages.Inspected,
    messages.Controlled, messages.MailFetched,
)  # fmt: skip
_RETRY_STORE = 1.0
_SETTLE_DOWN = 3.0


def now() -> Now:
    return Now(time.time(), anyio.current_time())


def _not_stored(why: str | None) -> JobdError:
    return JobdError(Code.UNAVAILABLE, f"not stored: {why}")


class Inbox:
    def __init__(self) -> None:
        self._items: list[Input] = []
        self._urgent = False
        self._bell = anyio.Event()

    def post(self, item: Input) -> None:
        urgent = isinstance(item, _URGENT)
        if urgent or not self._items:
            self._bell.set()
        self._urgent |= urgent
        self._items.append(item)

    def drain(self) -> list[Input]:
        items, self._items, self._urgent = self._items, [], False
        return items

    def requests(self) -> list[Request]:
        return [item for item in self._items if isinstance(item, Request)]

    def drop_news(self) -> None:
        self._items = [*self.requests()]

    async def gather(self, deadline: float, not_before: float) -> list[Input]:
        """Waits for an input or the deadline, and then, unless one is urgent, for `not_before`."""
        await self._wait(lambda: bool(self._items), deadline)
        await self._wait(lambda: self._urgent, not_before)
        return self.drain()

    async def _wait(self, enough: Callable[[], bool], deadline: float) -> None:
        with anyio.CancelScope(deadline=deadline):
            while not enough():
                self._bell = anyio.Event()
                await self._bell.wait()


class _Reload(NamedTuple):
    site: Site
    switch: Callable[[], Awaitable[None]]
    refusal: list[Exception]
    done: anyio.Event


class Supervisor:
    def __init__(self, site: Site, store: Store, inbox: Inbox, metrics: Metrics) -> None:
        self._site = site
        self._store = store
        self._inbox = inbox
        self._metrics = metrics
        self._waiting: dict[Request, anyio.Event] = {}
        self._committed = anyio.Event()
        self._reload: _Reload | None = None
        self.core: Core
        self._failure: str | None = None

    @property
    def store_trouble(self) -> str | None:
        """Why changes cannot be stored."""
        return self._store.damage or self._failure

    async def ask(self, request: R) -> R:
        """Returns once its changes are on disk and its wishes settled. Raises if it was refused."""
        if self.store_trouble is not None:
            raise _not_stored(self.store_trouble)
        answered = self._waiting[request] = anyio.Event()
        self._inbox.post(request)
        await answered.wait()
        if request.refusal is not None:
            raise request.refusal
        return request

    def next_commit(self) -> anyio.Event:
        """Set when the next step has ended, and whatever it wrote is on disk."""
        return self._committed

    async def first_listings(self) -> None:
        """Waits until it is known of every backend whether it is up."""
        await self._while(lambda: self._any(lambda each: each.tracker.polling.trouble == NOT_ASKED))

    async def wind_down(self) -> None:
        """Sends nothing more, and waits until whatever a reboot would lose is back in the store."""
        self._set_dispatching(False)
        await anyio.sleep(_GATHER)
        with anyio.move_on_after(_SETTLE_DOWN), suppress(JobdError):
            await self._while(lambda: self.core.busy or self._any(lambda b: b.has_a_local_queue))
            await self.ask(Manage())  # Answered after the last commit.

    async def reload(self, site: Site, switch: Callable[[], Awaitable[None]]) -> None:
        """Starts afresh from the store, as after a crash. Raises Misconfigured and changes nothing.

        `switch` is called between the last of the old effects and the first of the new.
        """
        self._set_dispatching(False)
        try:
            with anyio.move_on_after(_SETTLE_DOWN):
                await self._while(lambda: self.core.busy)
            reload = self._reload = _Reload(site, switch, [], anyio.Event())
            await self.ask(Manage())
            await reload.done.wait()
        finally:
            self._reload = None
            self._set_dispatching(True)
            self._inbox.post(messages.Touched(set()))  # For a step, in which sending goes on.
        if reload.refusal:
            raise reload.refusal[0]

    def _set_dispatching(self, allowed: bool) -> None:
        for backend in self.core.backends.values():
            backend.dispatcher.open = allowed

    def _any(self, holds: Callable[[Backend], bool]) -> bool:
        return any(map(holds, self.core.backends.values()))

    async def _while(self, holds: Callable[[], bool]) -> None:
        while holds():
            await self._committed.wait()

    async def run(
        self, effects: Effects, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        self.core = await self._load(self._site)
        task_status.started()
        try:
            await self._run(effects)
        finally:
            # A request that cannot be cancelled would otherwise keep a dead daemon from exiting.
            self._failure = "the daemon is stopping"
            for request in list(self._waiting):
                request.refusal = JobdError(
                    Code.UNAVAILABLE, "the daemon stopped before it answered"
                )
                self._waiting.pop(request).set()

    async def _run(self, effects: Effects) -> None:
        while True:
            async with anyio.create_task_group() as tasks:
                outcome = await self._serve(tasks, effects)
                tasks.cancel_scope.cancel()
            if isinstance(outcome, StoreError):
                await self._recover(outcome)
            else:
                reload, core = outcome
                await self._take_over(reload, core)

    async def _take_over(self, reload: _Reload, core: Core) -> None:
        try:
            await reload.switch()
        except StoreError as error:
            reload.refusal.append(error)
            await self._recover(error)
        else:
            self._inbox.drop_news()
            self._dismiss(self._waiting.keys() - self._inbox.requests(), "the daemon was reloaded")
            self._site, self.core = reload.site, core
        reload.done.set()

    async def _load(self, site: Site) -> Core:
        return Core(site, await self._store.read_ahead(reads.snapshot()), now())

    async def _serve(
        self, tasks: TaskGroup, performer: Effects
    ) -> StoreError | tuple[_Reload, Core]:
        inputs: list[Input] = []
        committed_at = -math.inf
        while True:
            try:
                effects, wrote = await self._step(inputs)
            except StoreError as error:
                return error
            if wrote:
                committed_at = anyio.current_time()
            for effect in effects:
                if isinstance(effect, messages.Measure):
                    self._metrics.record(effect.metric, effect.value, effect.labels)
                elif isinstance(effect, messages.Logged):
                    journal.log_events(effect.events)
                elif isinstance(effect, messages.Answer):
                    self._waiting.pop(effect.request).set()
                else:
                    tasks.start_soon(self._perform, performer, effect)
            if (reload := self._reload) is not None:
                self._reload = None
                try:
                    return reload, await self._load(reload.site)
                except (Misconfigured, StoreError) as refusal:
                    reload.refusal.append(refusal)
                    reload.done.set()
            deadline = self.core.books.timers.earliest()
            pause = _GATHER if len(inputs) < _BUSY else _GATHER_WHEN_BUSY
            inputs = await self._inbox.gather(deadline, committed_at + pause)

    async def _step(self, inputs: list[Input]) -> tuple[list[Effect], bool]:
        reading = self.core.to_read(inputs)
        found = await self._store.read_ahead(reading) if reading else Found()
        changes, effects = self.core.step(inputs, found, now())
        if changes:
            began = anyio.current_time()
            await self._store.commit(changes)
            self._metrics.record("commit_seconds", anyio.current_time() - began)
        for item in inputs:
            if isinstance(item, Request):
                item.committed = True
        self._committed.set()
        self._committed = anyio.Event()
        return effects, bool(changes)

    async def _perform(self, effects: Effects, effect: Effect) -> None:
        result: News | None = await effects.perform(effect)
        if result is not None:
            self._inbox.post(result)

    def _dismiss(self, requests: Iterable[Request], why: str) -> None:
        """For those that a step has begun on, and that its core will now never answer."""
        for request in list(requests):
            if not request.open_wishes:  # Its results already say that those are stored.
                request.refusal = _not_stored(why)
            self._waiting.pop(request).set()

    async def _recover(self, error: StoreError) -> None:
        """A failed commit leaves memory ahead of the store, so it is treated as a crash."""
        log.error("%s", error)
        self._failure = str(error)
        for request in list(self._waiting):
            request.refusal = _not_stored(self.store_trouble)
            if request.committed and not isinstance(request, Add):  # Then it waits for its wishes.
                outlook = "the request is stored, and is carried out once that is mended"
                request.refusal = JobdError(Code.UNAVAILABLE, f"{self.store_trouble}; {outlook}")
            self._waiting.pop(request).set()
        while self.store_trouble is not None:
            self._metrics.record("commit_failures")
            await anyio.sleep(_RETRY_STORE)
            self._inbox.drain()
            try:
                await self._store.commit([writes.probe()])
                self.core, self._failure = await self._load(self._site), None
            except StoreError as again:
                self._failure = str(again)
        log.info("the database works again")
