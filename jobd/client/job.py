"""Handles on single jobs."""

import os
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from jobd.client import fetching, given, paging, typed
from jobd.client.link import Link
from jobd.client.methods import Awaiting, Blocking, call, stream
from jobd.client.steps import Steps, Stream
from jobd.wire.errors import Code, JobdError
from jobd.wire.listings import Listing
from jobd.wire.spec import Cancel, Operation
from jobd.wire.states import FINAL
from jobd.wire.views import AttemptView, EventView, JobView, NativeView


class BaseJob:
    """A handle holds only the job's id, so every answer is the daemon's latest."""

    def __init__(self, link: Link, number: int) -> None:
        self.id = number
        self._link = link
        self._route = f"/v1/jobs/{number:d}"
        self._select = {"ids": str(number)}

    def __repr__(self) -> str:
        return f"<jobd.{type(self).__name__} {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseJob) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str, int]:
        return self._link.address.socket, self.id

    @call
    def show(self) -> Steps[JobView]:
        """Returns the job as it is now."""
        return self._link.get(self._route, JobView)

    @call
    def wait(self, timeout: given.Seconds | None = None) -> Steps[JobView]:
        """Returns the job once it is final, however it ended, and outlasts any restart."""
        link = self._link.persisting(given.seconds(timeout))
        yield from typed.wait(link, self._select)
        return (yield from link.get(self._route, JobView))

    @call
    def cancel(
        self,
        *,
        keep: bool = False,
        message: str | None = None,
        timeout: given.Seconds | None = None,
    ) -> Steps[JobView]:
        """Returns when the job is confirmed gone. One that had already ended keeps its result."""
        link = self._link.persisting(given.seconds(timeout))
        yield from typed.cancel(link, self._select, Cancel(keep=keep, message=message))
        return (yield from link.get(self._route, JobView))

    @call
    def apply(self, operation: Operation) -> Steps[JobView]:
        """Asks for a change, such as `Hold()`, and returns once the request is stored."""
        route = f"{self._route}/{typed.OPERATION_NAMES[type(operation)]}"
        body, repeatable = given.options(operation), isinstance(operation, Cancel)
        return self._link.post(route, JobView, body, repeatable=repeatable)

    @call
    def logs(
        self,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        attempt: int | None = None,
        offset: int = 0,
    ) -> Steps[bytes]:
        """Returns the job's output so far, from that byte on."""
        data = bytearray()
        read_from = partial(paging.output_chunk, self._link, self.id, stream, attempt)
        while chunk := (yield from read_from(offset + len(data))):
            data += chunk
        return bytes(data)

    @call
    def fetch(
        self, *paths: str | os.PathLike[str], to: str | os.PathLike[str] = "."
    ) -> Steps[list[Path]]:
        """Copies files from its directory, by default its results, and returns where they are.

        If some cannot be copied, it raises JobdError after copying the others.
        """
        folder = Path(to).absolute()
        listing = yield from fetching.list_files(self._link, self.id, paths, Listing)
        done = yield from fetching.copy(
            self._link, self.id, msgspec.to_builtins(listing), str(folder)
        )
        if done.troubles:
            more = f" (and {len(done.troubles) - 1:,} more)" if done.troubles[1:] else ""
            raise JobdError(Code.REFUSED, done.troubles[0] + more)
        return [folder / path for path in done.whole]

    @call
    def attempts(self) -> Steps[list[AttemptView]]:
        """Returns each attempt that ran."""
        return self._link.get(f"{self._route}/attempts", list[AttemptView])

    @call
    def native(self) -> Steps[NativeView]:
        """Returns what the batch system says of the job."""
        return self._link.get(f"{self._route}/native", NativeView)

    @stream
    def history(self) -> Stream[EventView]:
        """Yields the job's events so far, of every kind."""
        return paging.events(self._link, f"{self._route}/events", {})

    @stream
    def changes(self) -> Stream[EventView]:
        """Yields each change of the job's state, from its submission until it is final."""
        # The job's events may have expired, and then none would say that it has ended.
        state = (yield from BaseJob.show(self)).state

        def wanted(event: EventView) -> bool:
            nonlocal state
            state = event.state or state
            return event.kind == "state"

        route = f"{self._route}/events"
        yield from paging.events(self._link, route, {}, 0, True, wanted, lambda: state in FINAL)


class Job(BaseJob, Blocking):
    """One job, from `Client.submit` or `Client.job`."""


class AsyncJob(BaseJob, Awaiting):
    """One job, from `AsyncClient.submit` or `AsyncClient.job`."""
