"""The routes that look at jobs, and wait for them."""

import math
import time
from collections import Counter
from itertools import islice

import anyio
from msgspec.structs import replace

from jobd.control import natives
from jobd.control.calls import Call, EventsQuery, JobsQuery, LogsQuery, PageQuery, UsageQuery
from jobd.control.http import Response
from jobd.control.listeners import Listener
from jobd.control.service import Service
from jobd.control.viewer import description_from, event_view
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.jobdirs import logs
from jobd.jobdirs.records import Trouble
from jobd.state import queries
from jobd.state.queries import Filter
from jobd.state.sql import Row
from jobd.supervisor.sending.launches import paths
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Selector, Wait
from jobd.wire.states import FINAL, State, WorkdirState
from jobd.wire.units import format_ids
from jobd.wire.views import (
    AttemptView,
    EventPage,
    JobPage,
    JobView,
    NativeView,
    UsageRow,
    WaitResult,
)

_LOG_CHUNK = 1024 * 1024
_LOG_PAUSE = 0.25
_SHOWN = 20


def _named(service: Service, call: Call) -> Filter:
    return service.filter(Selector(ids=str(call.job)), call.caller)


async def get_jobs(service: Service, call: Call) -> JobPage:
    query = call.query(JobsQuery)
    views = await service.viewer.page(service.filter(query, call.caller), query.after, query.limit)
    return JobPage(views, views[-1].id if len(views) == query.limit else None)


async def get_job(service: Service, call: Call) -> JobView:
    return (await service.viewer.page(_named(service, call), 0, 1))[0]


async def get_attempts(service: Service, call: Call) -> list[AttemptView]:
    return await service.viewer.attempts(_named(service, call))


async def get_native(service: Service, call: Call) -> NativeView:
    view = await get_job(service, call)
    trail = service.backend(view.backend).tracker.trails.get(view.id)
    if trail is None:
        raise JobdError(Code.WRONG_STATE, f"job {view.id} is {view.state}, so no backend has it")
    return await natives.view(service, trail)


async def get_usage(service: Service, call: Call) -> list[UsageRow]:
    query = call.query(UsageQuery)
    service.filter(query, call.caller)  # Refuses a time that makes no sense.
    period = (
        queries.moment_in(query.since, time.time()) if query.since else -math.inf,
        queries.moment_in(query.until, time.time()) if query.until else math.inf,
    )
    where = service.filter(replace(query, since=None, until=None), call.caller)
    rows = await service.store.read(queries.usage_rows(where, query.by, period), where.few_jobs)
    return [UsageRow(*row) for row in rows]


async def get_events(service: Service, call: Call) -> EventPage:
    query = call.query(EventsQuery)
    where = service.filter(query, call.caller)
    return await _events(service, where, query, Listener(query, where.owner))


async def get_audit(service: Service, call: Call) -> EventPage:
    return await _events(service, None, call.query(PageQuery), Listener(None, None))


async def _events(
    service: Service, where: Filter | None, query: EventsQuery | PageQuery, listener: Listener
) -> EventPage:
    after, deadline = query.after, anyio.current_time() + query.wait
    # From the log's start, a filter may have to be tried on every event.
    quick = where is None or where.few_jobs or after > 0
    while True:
        with service.listeners.listening(listener):
            reading = queries.event_rows(where, after, query.limit)
            rows, after = await service.store.read(reading, quick)
            if rows or anyio.current_time() >= deadline:
                return EventPage([*map(event_view, rows)], after)
            with anyio.CancelScope(deadline=deadline):
                await listener.woken.wait()
        quick = True


async def get_logs(service: Service, call: Call) -> Response:
    query, job = call.query(LogsQuery), call.job or 0
    row = await service.store.read(queries.launch_of(_named(service, call), query.attempt))
    attempt = query.attempt or row["latest"]
    if attempt > row["latest"]:
        raise JobdError(Code.NOT_FOUND, f"job {job} has had no attempt {attempt}")
    data = b""
    # Until it has started, a file of that name holds another run's output, or is not there. To
    # look for it would make this host remember it as missing.
    if row["token"] is not None:
        data = await _read_output(service, row, job, attempt, query)
    return Response(data, content_type="application/octet-stream")


async def _read_output(
    service: Service, row: Row, job: int, attempt: int, query: LogsQuery
) -> bytes:
    """Just after an attempt's end, it waits for any output that this host does not see yet."""
    uid, layout = row["uid"], service.layout(row["uid"])
    planned = paths(layout, job, attempt, row["array_index"], description_from(row["body"]))
    path = row[query.stream] or getattr(planned, query.stream)
    part, job_dir = (path, query.offset, _LOG_CHUNK), layout.job_dir(job, row["token"])
    removed = row["workdir_state"] != WorkdirState.KEPT and path.startswith(f"{planned.workdir}/")
    patience = 0 if removed else _time_to_settle(service, row)
    deadline = anyio.current_time() + patience

    async def read() -> bytes | Trouble | logs.Short:
        call = service.agents.call
        if row["confirmed_at"] is None:
            return await call(uid, FILE_DEADLINE, logs.read_live, *part, job_dir)
        if patience:
            return await call(uid, FILE_DEADLINE, logs.read_ended, *part, job_dir, query.stream)
        return await call(uid, FILE_DEADLINE, logs.read, *part)

    while True:
        overdue = anyio.current_time() >= deadline
        try:
            async with service.log_readers:
                found = await read()
        except AgentError as error:
            raise JobdError(Code.UNAVAILABLE, f"cannot read {path}: {error}") from None
        if isinstance(found, bytes):
            return found
        if isinstance(found, Trouble):
            raise JobdError(Code.REFUSED, found.message)
        if overdue:
            message = (
                f"job {job} left {found.written} bytes in {path}, but this host sees {found.seen}; "
                "unless the file has been changed since, raise `settle` above the mount's cache "
                f"time, and try `jobd logs {job}` again"
            )
            raise JobdError(Code.CONFLICT, message)
        await anyio.sleep(_LOG_PAUSE)


def _time_to_settle(service: Service, attempt: Row) -> float:
    """For how long this host's view of what an ended attempt wrote may still be an old one."""
    driver = service.drivers.get(attempt["backend"])
    if driver is None or attempt["confirmed_at"] is None:
        return 0
    age: float = max(0.0, time.time() - attempt["confirmed_at"])
    return max(0.0, driver.settings.settle - age)


async def wait(service: Service, call: Call) -> WaitResult:
    request = call.body(Wait)
    deadline = anyio.current_time() + request.timeout_seconds
    states = await service.states(service.filter(request.select, call.caller))
    ids = format_ids(states)
    while anyio.current_time() < deadline and (pending := _unfinished(states)):
        with anyio.CancelScope(deadline=deadline):
            await _until_final_in_memory(service, pending)
        # Memory can be a commit ahead, so the answer always comes from the store.
        committed = service.supervisor.next_commit()
        now = await service.states(queries.among(pending))
        if vanished := [job for job in pending if job not in now]:
            raise JobdError(Code.NOT_FOUND, f"the record of job {vanished[0]} has expired")
        states |= now
        if _unfinished(states):
            with anyio.CancelScope(deadline=deadline):
                await committed.wait()
    pending = _unfinished(states)
    unhappy = (job for job, state in states.items() if state is not State.SUCCEEDED)
    views = await service.viewer.jobs(pending[:_SHOWN] or list(islice(unhappy, _SHOWN)))
    return WaitResult(not pending, ids, Counter(states.values()), views)


def _unfinished(states: dict[int, State]) -> list[int]:
    return [job for job, state in states.items() if state not in FINAL]


async def _until_final_in_memory(service: Service, jobs: list[int]) -> None:
    supervisor = service.supervisor
    for number in jobs:
        while (job := supervisor.core.books.jobs.get(number)) and job.state not in FINAL:
            await supervisor.next_commit().wait()
