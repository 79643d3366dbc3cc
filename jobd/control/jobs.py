"""The routes that look at jobs, and wait for them."""

from collections import Counter
from itertools import islice

import anyio

from jobd.control import natives
from jobd.control.calls import BrowseQuery, Call, EventsQuery, PageQuery
from jobd.control.listeners import Listener
from jobd.control.service import Service
from jobd.control.viewer import event_view
from jobd.state import queries
from jobd.state.queries import Filter
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Selector, Wait
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids
from jobd.wire.views import (
    AttemptView,
    EventPage,
    JobPage,
    JobView,
    NativeView,
    WaitResult,
)

_SHOWN = 20


def _named(service: Service, call: Call) -> Filter:
    return service.filter(Selector(ids=str(call.job)), call.caller)


async def get_jobs(service: Service, call: Call) -> JobPage:
    query = call.query(BrowseQuery)
    where = service.search(query, call.caller)
    views = await service.viewer.page(where, query.after, query.limit, query.before)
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
