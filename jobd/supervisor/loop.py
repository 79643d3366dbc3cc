"""The one loop: gather inputs, step, commit, and only then reply and act."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

import anyio
from anyio.abc import TaskStatus

from jobd.metrics import Metrics
from jobd.state import reads, writes
from jobd.state.store import Store, StoreError
from jobd.supervisor import messages
from jobd.supervisor.core import Core, Found, Input
from jobd.supervisor.effects import Effects
from jobd.supervisor.messages import Effect, News, Now
from jobd.supervisor.polling import NOT_ASKED
from jobd.supervisor.requests import Add, Caller, Change, Request
from jobd.supervisor.site import Site
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Operation

R = TypeVar("R", Add, Change)
log = logging.getLogger(__name__)

# A commit costs the same for one row as for a hundred, so news that nobody awaits gathers.
_GATHER = 0.02
_URGENT = (Add, Change, messages.Prepared, messages.Observed, messages.Inspected)
_RETRY_STORE = 1.0


def now() -> Now:
    return Now(time.time(), anyio.current_time())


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


class Supervisor:
    def __init__(
        self, site: Site, store: Store, effects: Effects, inbox: Inbox, metrics: Metrics
    ) -> None:
        self._site = site
        self._store = store
        self._effects = effects
        self._inbox = inbox
        self._metrics = metrics
        self._waiting: dict[Request, anyio.Event] = {}
        self._committed = anyio.Event()
        self.core: Core
        self.store_trouble: str | None = None

    async def ask(self, request: R) -> R:
        """Returns once the request's changes are on disk."""
        if self.store_trouble is not None:
            raise self._not_stored()
        answered = self._waiting[request] = anyio.Event()
        self._inbox.post(request)
        await answered.wait()
        return request

    def next_commit(self) -> anyio.Event:
        """Set when the next step has ended, and whatever it wrote is on disk."""
        return self._committed

    async def first_listings(self) -> None:
        """Waits until it is known of every backend whether it is up."""
        backends = self.core.backends.values()
        while any(each.tracker.polling.trouble == NOT_ASKED for each in backends):
            await self._committed.wait()

    async def wind_down(self) -> None:
        """Sends nothing more, and waits until whatever a reboot would lose is back in the store."""
        if self.store_trouble is not None:
            return
        for backend in self.core.backends.values():
            backend.dispatcher.open = False
        await anyio.sleep(_GATHER)  # Also lets the reply to a stop request out.
        while any(backend.has_work_in_hand() for backend in self.core.backends.values()):
            await self._committed.wait()
        await self.ask(Change(Caller(0, 0), Operation(), []))  # Answered after the last commit.

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        await self._load()
        task_status.started()
        while True:
            # A failed commit leaves memory ahead of the store. It is then treated as a crash:
            # effects under way are dropped, and everything is loaded again.
            self.store_trouble = await self._run_until_store_fails()
            log.error("%s", self.store_trouble)
            await self._recover()

    async def _load(self) -> None:
        self.core = Core(self._site, await self._store.read_ahead(reads.snapshot()), now())

    def _not_stored(self) -> JobdError:
        return JobdError(Code.UNAVAILABLE, f"not stored: {self.store_trouble}")

    async def _recover(self) -> None:
        while True:
            self._inbox.drain()
            for request in list(self._waiting):
                request.answer = self._not_stored()
                self._waiting.pop(request).set()
            await anyio.sleep(_RETRY_STORE)
            try:
                await self._store.commit([writes.probe()])
                await self._load()
            except StoreError as error:
                self.store_trouble = str(error)
            else:
                self.store_trouble = None
                log.info("the database works again")
                return

    async def _run_until_store_fails(self) -> str:
        async with anyio.create_task_group() as tasks:
            inputs: list[Input] = []
            committed_at = -math.inf
            while True:
                try:
                    effects, wrote = await self._step(inputs)
                except StoreError as error:
                    tasks.cancel_scope.cancel()
                    trouble = str(error)
                    break
                if wrote:
                    committed_at = anyio.current_time()
                for effect in effects:
                    if isinstance(effect, messages.Measure):
                        self._metrics.record(effect.metric, effect.value, effect.labels)
                    else:
                        tasks.start_soon(self._perform, effect)
                deadline = self.core.books.timers.earliest()
                inputs = await self._inbox.gather(deadline, committed_at + _GATHER)
        return trouble

    async def _step(self, inputs: list[Input]) -> tuple[list[Effect], bool]:
        needs = self.core.needs(inputs)
        found = await self._store.read_ahead(needs) if needs else Found()
        changes, effects = self.core.step(inputs, found, now())
        if changes:
            await self._store.commit(changes)
        self._committed.set()
        self._committed = anyio.Event()
        for item in inputs:
            if isinstance(item, Add | Change):
                self._waiting.pop(item).set()
        return effects, bool(changes)

    async def _perform(self, effect: Effect) -> None:
        result: News | None = await self._effects.perform(effect)
        if result is not None:
            self._inbox.post(result)
