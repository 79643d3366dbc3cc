"""`Client` and `AsyncClient`, which differ only in how they wait."""

import inspect
import os
import uuid
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Generic, TypeVar

from msgspec.structs import replace

from jobd.client import batches, discovery, given, paging, sharing, typed
from jobd.client.connection import Unreachable
from jobd.client.job import AsyncJob, BaseJob, Job
from jobd.client.launch import LaunchError, launch
from jobd.client.listener import Listener, log
from jobd.client.methods import Awaiting, Blocking, call, stream
from jobd.client.operating import Operating
from jobd.client.overviews import Overviews
from jobd.client.steps import Steps, Stream
from jobd.client.surroundings import back_to_caller
from jobd.client.typed import TypedLink, Which, selector
from jobd.wire import places
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Operation, Spec
from jobd.wire.units import parse_ids
from jobd.wire.views import (
    EventView,
    JobView,
    Plan,
    Receipt,
    Result,
    UsageRow,
    WaitResult,
)

J = TypeVar("J", bound=BaseJob)


class BaseClient(Operating, Overviews, Generic[J]):
    _job_type: type[J]

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        start: bool = True,
        patience: given.Seconds = 60.0,
    ) -> None:
        """Without `socket`, it finds a daemon as the command line does.

        With `start`, a submission starts the user's own daemon if there is none, and any request
        about jobs starts it again if it has died. A request rides out an outage of `patience`
        seconds; waiting and following ride out any.
        """
        address = discovery.find() if socket is None else discovery.named(os.fspath(socket))
        if not address.socket.startswith(places.SSH):
            address.socket = os.path.abspath(address.socket)
        self._link = TypedLink(address, given.seconds(patience))
        self._link.start_daemon = _start_daemon if start else None
        self._link.on_notice = partial(log.warning, "%s")

    def job(self, number: int, /) -> J:
        """Returns a handle on an existing job. This asks the daemon nothing."""
        return self._job_type(self._link, number)

    @call
    def submit(self, spec: Spec) -> Steps[J]:
        """Returns once the job is stored. A lost reply never makes a second job."""
        many = spec.array is not None
        if spec.script is not None and not many:  # A script's directives may ask for an array.
            many = (yield from BaseClient.plan(self, [replace(spec, resume=False)]))[0].count > 1
        if many:
            raise JobdError(Code.INVALID, "this spec is an array of jobs, so use submit_many")
        return self.job((yield from self._submit([spec]))[0])

    @call
    def submit_many(self, specs: Iterable[Spec]) -> Steps[list[J]]:
        """Stores every spec or none, and returns the jobs in order, with arrays spread out."""
        return [*map(self.job, (yield from self._submit(list(specs))))]

    @call
    def plan(self, specs: Iterable[Spec]) -> Steps[list[Plan]]:
        """Returns what would be submitted, and stores nothing."""
        link, placed = self._link, (yield from self._placed(list(specs)))
        batch = {"jobs": [replace(spec, dry_run=True) for spec in placed], "defaults": {}}
        body = (yield from sharing.with_uploads(link, batch))["jobs"]
        plans = link.post("/v1/jobs", list[Plan], body, repeatable=True, starts_daemon=True)
        return (yield from plans)

    def _placed(self, specs: list[Spec]) -> Steps[list[Spec]]:
        """Returns them with as much of this process's directory as means something to the jobs."""
        specs = [*map(given.spec, specs)]
        if (yield from sharing.of(self._link)) != discovery.Sharing.NONE:
            for at, spec in enumerate(specs):
                specs[at] = yield from back_to_caller(self._link, spec)
        return specs

    def _submit(self, specs: list[Spec]) -> Steps[list[int]]:
        if not specs:
            return []
        if any(spec.dry_run for spec in specs):
            raise JobdError(Code.INVALID, "a dry run makes no job, so use plan")
        unique, specs = uuid.uuid4().hex, (yield from self._placed(specs))
        # With `resume`, a repeat finds the first request's jobs by what they do.
        keyed = [
            replace(spec, key=f"{unique}/{item}") if spec.key is None and not spec.resume else spec
            for item, spec in enumerate(specs)
        ]
        receipt = yield from self._send(keyed)
        for notice in receipt.notices:
            log.warning("%s", notice)
        return [number for ids in receipt.ids for span in parse_ids(ids) for number in span]

    def _send(self, specs: list[Spec]) -> Steps[Receipt]:
        defaults = self._link.address.surroundings()
        # An environment is most of a spec's size, so what is common is sent once.
        sent_once: dict[str, None] = {}
        for name in ("base_env", "submit_dir"):
            common = getattr(specs[0], name)
            if common is not None and all(getattr(spec, name) == common for spec in specs):
                defaults[name], sent_once[name] = common, None
        batch = {"jobs": [replace(spec, **sent_once) for spec in specs], "defaults": defaults}
        return batches.send(self._link, Receipt, batch, log.warning, repeatable=True)

    @stream
    def jobs(self, which: Which | None = None) -> Stream[JobView]:
        """Yields the matching jobs, by rising id."""
        if (select := selector(which)) is not None:
            yield from paging.jobs(self._link, select)

    @call
    def wait(self, which: Which, timeout: given.Seconds | None = None) -> Steps[WaitResult]:
        """Returns when all the jobs are final, however they ended, and outlasts any restart."""
        return typed.wait(self._link.persisting(given.seconds(timeout)), selector(which))

    @call
    def cancel(
        self,
        which: Which,
        *,
        keep: bool = False,
        message: str | None = None,
        timeout: given.Seconds | None = None,
    ) -> Steps[WaitResult]:
        """Returns when all the jobs are confirmed gone."""
        request = Cancel(keep=keep, message=message)
        return typed.cancel(self._link.persisting(given.seconds(timeout)), selector(which), request)

    @call
    def apply(self, which: Which, operation: Operation) -> Steps[list[Result]]:
        """Asks for a change, such as `Hold()`. A job that refuses has an `error` in its result."""
        if (select := selector(which)) is None:
            return []
        return (yield from typed.apply(self._link, select, operation))

    @call
    def usage(self, which: Which | None = None, *, by: str = "user") -> Steps[list[UsageRow]]:
        """Sums what the jobs used, by `user`, `account`, `backend` or `label:KEY`."""
        if (select := selector(which)) is None:
            return []
        query = paging.query_for(select) | {"by": by}
        return (yield from self._link.get("/v1/usage", list[UsageRow], query))

    @stream
    def events(
        self, which: Which | None = None, *, after: int = 0, follow: bool = False
    ) -> Stream[EventView]:
        """Yields the events of every kind after that number. With `follow` it never ends."""
        if (select := selector(which)) is not None:
            yield from paging.events(self._link, "/v1/events", select, after, follow)

    @stream
    def changes(self, which: Which | None = None, *, after: int = 0) -> Stream[EventView]:
        """Yields each change of state after that event, with no gap or repeat. It never ends."""
        if (select := selector(which)) is not None:
            yield from paging.events(
                self._link, "/v1/events", select, after, True, lambda event: event.kind == "state"
            )


class Client(BaseClient[Job], Blocking):
    """Talks to a daemon. Threads may share one, and it needs no closing."""

    _job_type = Job

    def listen(
        self, function: Callable[[EventView], object], which: Which | None = None, *, after: int = 0
    ) -> Listener:
        """Gives each of `changes` to the function, in order, on a thread of its own."""
        return Listener(BaseClient.changes(self, which, after=after), function)


class AsyncClient(BaseClient[AsyncJob], Awaiting):
    """`Client` for asyncio and trio. Tasks may share one, and it needs no closing."""

    _job_type = AsyncJob

    async def listen(
        self,
        function: Callable[[EventView], Awaitable[object] | None],
        which: Which | None = None,
        *,
        after: int = 0,
    ) -> None:
        """Gives each of `changes` to the function, in order, until this task is cancelled."""
        async for event in self.changes(which, after=after):
            if inspect.isawaitable(result := function(event)):
                await result


def _start_daemon(address: discovery.Address, state_dir: str) -> None:
    try:
        pid = launch(address, state_dir)
    except LaunchError as error:
        raise Unreachable(str(error)) from None
    if pid is not None:
        log.warning("started a jobd daemon for you (pid %d); `jobd stop` stops it", pid)
