"""What the routes' handlers work with."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import anyio
from msgspec import Struct, field

from jobd.config import Config
from jobd.control.calls import SearchQuery
from jobd.control.hooking import HookHost
from jobd.control.listeners import Listeners
from jobd.control.recent import Recent
from jobd.control.viewer import Viewer
from jobd.drivers.base import Driver
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.metrics import Metrics
from jobd.places.place import Here, Place, Places
from jobd.state import queries, searching
from jobd.state.job import Caller
from jobd.state.queries import Filter
from jobd.state.store import Store
from jobd.supervisor.io.loop import Supervisor
from jobd.supervisor.wishes.backend import Backend
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.management import ManagementEvent
from jobd.wire.spec import Selector
from jobd.wire.states import State

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def unavailable(failure: str) -> Iterator[None]:
    """Tells the client of an agent's trouble, after those words, as something that may pass."""
    try:
        yield
    except AgentError as error:
        raise JobdError(Code.UNAVAILABLE, f"{failure}: {error}") from None


class Service(Struct, kw_only=True):
    config: Config
    store: Store
    supervisor: Supervisor
    viewer: Viewer
    hooks: HookHost
    listeners: Listeners
    drivers: Mapping[str, Driver]
    here: Here
    places: Places
    metrics: Metrics
    started: float  # On the steady clock.
    stop: Callable[[], None]
    # Returns what changed, for the audit trail.
    reload: Callable[[Caller], Awaitable[list[ManagementEvent]]]
    # Returns a sentence for those who can reload, if the configuration's file has changed.
    config_notices: Callable[[Caller], Awaitable[list[str]]]
    # By user. It is held from looking at a user's earlier jobs until more are live in their place.
    reruns: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    # By owner. It is held for any work on their uploads.
    uploading: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    recent: Recent = field(default_factory=Recent)
    # By the name of the place, so that one which hangs holds up no other.
    readers: defaultdict[str | None, anyio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: anyio.Semaphore(8))
    )
    large_submission: anyio.Lock = field(default_factory=anyio.Lock)
    rehearsing: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(2))
    settings_lock: anyio.Lock = field(default_factory=anyio.Lock)

    def filter(self, selector: Selector, caller: Caller) -> Filter:
        """The one place where callers are kept to their own jobs."""
        try:
            return queries.filter_for(selector, time.time(), None if caller.admin else caller.uid)
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None

    def search(self, query: SearchQuery, caller: Caller) -> Filter:
        where = self.filter(query, caller)
        try:
            if query.active_since is not None:
                where = searching.active(where, queries.moment_in(query.active_since, time.time()))
            return searching.narrowed(where, query.search, query.batch, query.cause)
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None

    async def states(self, where: Filter) -> dict[int, State]:
        return await self.store.read(queries.states(where), quick=where.few_jobs)

    async def ask(
        self,
        place: Place,
        uid: int,
        what: str,
        function: Callable[P, T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Has an agent read files for a client. `what` names them, in case it cannot."""
        with unavailable(f"cannot read {what}"):
            async with self.readers[place.name]:
                return await place.agents.call(uid, FILE_DEADLINE, function, *args, **kwargs)

    def backend(self, name: str) -> Backend:
        backends = self.supervisor.core.backends
        if name not in backends:
            hint = suggestion(name, backends)
            raise JobdError(Code.NOT_FOUND, f"there is no backend {name!r}{hint}")
        return backends[name]
