"""Handles on single jobs."""

from typing import Literal

from msgspec.structs import replace

from jobd.client import following
from jobd.client.connection import LOG_SECONDS, target
from jobd.client.link import Link, deadline_in
from jobd.client.steps import Awaiting, Blocking, Steps, Stream, call, stream
from jobd.wire.spec import OPERATIONS, Cancel, Operation, Selector
from jobd.wire.states import FINAL
from jobd.wire.views import AttemptView, EventView, JobView, NativeView

OPERATION_NAMES = {kind: name for name, kind in OPERATIONS.items()}


class BaseJob:
    """It holds only the id, so every answer is the daemon's latest."""

    def __init__(self, link: Link, number: int) -> None:
        self.id = number
        self._link = link
        self._route = f"/v1/jobs/{number:d}"
        self._select = Selector(ids=str(number))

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
        """The job as it is now."""
        return self._link.get(self._route, JobView)

    @call
    def wait(self, timeout: float | None = None) -> Steps[JobView]:
        """The job once it is final, however it ended. Goes on through daemon restarts."""
        deadline = deadline_in(timeout)
        yield from following.wait(self._link, self._select, deadline)
        return (yield from self._link.get(self._route, JobView, deadline=deadline))

    @call
    def cancel(
        self, *, keep: bool = False, message: str | None = None, timeout: float | None = None
    ) -> Steps[JobView]:
        """Returns when the job is confirmed gone. One that had already ended keeps its result."""
        deadline, request = deadline_in(timeout), Cancel(keep=keep, message=message)
        yield from following.cancel(self._link, self._select, request, deadline)
        return (yield from self._link.get(self._route, JobView, deadline=deadline))

    @call
    def apply(self, operation: Operation) -> Steps[JobView]:
        """Asks for a change, such as `Hold()`, and returns once the request is stored."""
        route = f"{self._route}/{OPERATION_NAMES[type(operation)]}"
        body, repeatable = replace(operation, select=None), isinstance(operation, Cancel)
        return self._link.post(route, JobView, body, repeatable=repeatable)

    @call
    def logs(
        self,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        attempt: int | None = None,
        offset: int = 0,
    ) -> Steps[bytes]:
        """Its output so far, from that byte on."""
        data = bytearray()
        while True:
            query = {"stream": stream, "attempt": attempt, "offset": offset + len(data)}
            route = target(f"{self._route}/logs", query)
            chunk = yield from self._link.exchange("GET", route, reply_seconds=LOG_SECONDS)
            if not chunk:
                return bytes(data)
            data += chunk

    @call
    def attempts(self) -> Steps[list[AttemptView]]:
        """Each attempt that ran."""
        return self._link.get(f"{self._route}/attempts", list[AttemptView])

    @call
    def native(self) -> Steps[NativeView]:
        """What the batch system says of it."""
        return self._link.get(f"{self._route}/native", NativeView)

    @stream
    def history(self) -> Stream[EventView]:
        """Its events so far, of every kind."""
        return following.events(self._link, f"{self._route}/events", {}, 0, follow=False)

    @stream
    def changes(self) -> Stream[EventView]:
        """Each change of its state, from its submission until it is final."""
        # Its events may have expired, and then none would say that it has ended.
        state = (yield from BaseJob.show(self)).state

        def wanted(event: EventView) -> bool:
            nonlocal state
            state = event.state or state
            return event.kind == "state"

        route = f"{self._route}/events"
        yield from following.events(self._link, route, {}, 0, True, wanted, lambda: state in FINAL)


class Job(BaseJob, Blocking):
    """One job, from `Client.submit` or `Client.job`."""


class AsyncJob(BaseJob, Awaiting):
    """One job, from `AsyncClient.submit` or `AsyncClient.job`."""
