"""The routes that look at jobs, wait for them and change them."""

from collections import Counter
from itertools import islice

import anyio

from jobd.control.calls import Call, EventsQuery, JobsQuery, LogsQuery
from jobd.control.http import Response
from jobd.control.service import Service, description_from, moment
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.jobdirs import logs
from jobd.state import queries
from jobd.supervisor.launches import paths
from jobd.supervisor.requests import Change
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Operation, Selector, Wait
from jobd.wire.states import FINAL, Reason, State
from jobd.wire.units import format_ids
from jobd.wire.views import EventPage, EventView, JobPage, JobView, Progress, Result, Results

_LOG_CHUNK = 1024 * 1024
_JOBS_IN_A_STEP = 2000
_SHOWN = 20


async def get_jobs(service: Service, call: Call) -> JobPage:
    query = call.query(JobsQuery)
    views = await service.views(query, query.after, query.limit)
    return JobPage(views, views[-1].id if len(views) == query.limit else None)


async def get_job(service: Service, call: Call) -> JobView:
    return await service.view(call.job or 0)


async def get_events(service: Service, call: Call) -> EventPage:
    query = call.query(EventsQuery)
    where, after = service.filter(query), query.after
    deadline = anyio.current_time() + query.wait
    while True:
        committed = service.supervisor.next_commit()
        rows, after = await service.store.read(queries.event_rows(where, after, query.limit))
        if rows or anyio.current_time() >= deadline:
            break
        with anyio.CancelScope(deadline=deadline):
            await committed.wait()
    events = [
        EventView(seq, moment(at), job, attempt, kind, State(state), why and Reason(why), message)
        for seq, at, job, attempt, kind, state, why, message in rows
    ]
    return EventPage(events, after)


async def get_logs(service: Service, call: Call) -> Response:
    query, job = call.query(LogsQuery), call.job or 0
    row = await service.store.read(queries.launch_of(job, query.attempt))
    attempt, uid = query.attempt or row["latest"], row["uid"]
    if attempt > row["latest"]:
        raise JobdError(Code.NOT_FOUND, f"job {job} has had no attempt {attempt}")
    description = description_from(row["body"])
    planned = paths(service.layout(uid), job, attempt, row["array_index"], description)
    path = row[query.stream] or getattr(planned, query.stream)
    try:
        async with service.log_readers:
            data = await service.agents.call(
                uid, FILE_DEADLINE, logs.read, path, query.offset, _LOG_CHUNK
            )
    except AgentError as error:
        raise JobdError(Code.UNAVAILABLE, f"cannot read {path}: {error}") from None
    return Response(data, content_type="application/octet-stream")


async def wait(service: Service, call: Call) -> Progress:
    request = call.body(Wait)
    deadline = anyio.current_time() + request.timeout_seconds
    states = await service.store.read(queries.states(service.filter(request.select)))
    ids = format_ids(states)
    while anyio.current_time() < deadline and (pending := _unfinished(states)):
        with anyio.CancelScope(deadline=deadline):
            await _until_final_in_memory(service, pending)
        # Memory can be a commit ahead, so the answer always comes from the store.
        committed = service.supervisor.next_commit()
        where = service.filter(Selector(ids=format_ids(pending)))
        states |= await service.store.read(queries.states(where))
        if _unfinished(states):
            with anyio.CancelScope(deadline=deadline):
                await committed.wait()
    pending = _unfinished(states)
    unhappy = (job for job, state in states.items() if state is not State.SUCCEEDED)
    views = await service.views_of(pending[:_SHOWN] or list(islice(unhappy, _SHOWN)))
    return Progress(not pending, ids, Counter(states.values()), views)


def _unfinished(states: dict[int, State]) -> list[int]:
    return [job for job, state in states.items() if state not in FINAL]


async def _until_final_in_memory(service: Service, jobs: list[int]) -> None:
    supervisor = service.supervisor
    for number in jobs:
        while (job := supervisor.core.books.jobs.get(number)) and job.state not in FINAL:
            await supervisor.next_commit().wait()


async def change(kind: type[Operation], service: Service, call: Call) -> Results | JobView:
    operation = call.body(kind)
    if call.job is not None:
        [result] = await _apply(service, call, operation, Selector(ids=str(call.job)))
        if result.error is not None:
            raise JobdError(result.error.code, result.error.message)
        return await service.view(call.job)
    if operation.select is None or operation.select == Selector():
        raise JobdError(Code.INVALID, "select: say which jobs, by ids or by a filter")
    return Results(await _apply(service, call, operation, operation.select))


async def _apply(
    service: Service, call: Call, operation: Operation, selector: Selector
) -> list[Result]:
    states = await service.store.read(queries.states(service.filter(selector)))
    # Waiting jobs go first, or they would be sent into the room that the others leave.
    ids = sorted(states, key=lambda job: states[job] is not State.WAITING)
    results: list[Result] = []
    for start in range(0, len(ids), _JOBS_IN_A_STEP):
        request = Change(call.request.caller, operation, ids[start : start + _JOBS_IN_A_STEP])
        answer = (await service.supervisor.ask(request)).answer
        if isinstance(answer, JobdError):
            raise answer
        results += answer or []
    return sorted(results, key=lambda result: result.id)
