"""The logic that takes more than one request, and that a client and its jobs share."""

from collections.abc import Callable, Iterable
from typing import Protocol

import msgspec

from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.link import Link, deadline_in, time_left
from jobd.client.steps import Item, Steps, Stream
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Selector, Wait
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids
from jobd.wire.views import EventPage, EventView, JobPage, JobView, Results, WaitResult

_PAGE = 1000
_LONG_POLL_SECONDS = 20


class HasId(Protocol):
    @property
    def id(self) -> int: ...


# A selector, an id, text such as "3,10-19", a job or its view, or many ids, jobs or views.
Which = Selector | str | int | HasId | Iterable[int | HasId]


def selector(which: Which | None) -> Selector | None:
    """None for an empty collection, which must never be taken to mean every job."""
    if which is None:
        return Selector()
    if isinstance(which, Selector):
        return which
    if isinstance(which, str):
        return Selector(ids=which) if which else None
    jobs = which if isinstance(which, Iterable) else [which]
    ids = format_ids(job if isinstance(job, int) else job.id for job in jobs)
    return Selector(ids=ids) if ids else None


def query(select: Selector) -> Json:
    fields = msgspec.to_builtins(select)
    return paging.query_for(fields) | {"state": [*map(str, select.state)]}


def jobs(link: Link, select: Selector) -> Stream[JobView]:
    after = None
    for ids in paging.in_portions(select.ids):
        while True:
            asked = query(select) | {"ids": ids, "after": after, "limit": _PAGE}
            page = yield from link.get("/v1/jobs", JobPage, asked)
            for job in page.jobs:
                after = job.id
                yield Item(job)
            if page.next is None:
                break


def events(
    link: Link,
    route: str,
    asked: Json,
    after: int,
    follow: bool,
    wanted: Callable[[EventView], bool] = lambda event: True,
    finished: Callable[[], bool] = lambda: False,
) -> Stream[EventView]:
    """The cursor is the daemon's stored count, so asking again after a restart misses nothing."""
    deadline = deadline_in(None) if follow else None
    while True:
        wait = _LONG_POLL_SECONDS if follow and not finished() else None
        paged = asked | {"after": after, "limit": _PAGE, "wait": wait}
        page = yield from link.get(route, EventPage, paged, deadline)
        for event in filter(wanted, page.events):
            yield Item(event)
        if len(page.events) < _PAGE and (not follow or finished()):
            return
        after = page.next


def wait(link: Link, select: Selector, deadline: float) -> Steps[WaitResult]:
    # Learn the ids at once: after a restart, a filter by state would mean other jobs.
    progress = yield from _progress(link, select, 0, deadline)
    while not progress.done:
        if not (seconds := min(time_left(deadline), _LONG_POLL_SECONDS)):
            counts = (f"{n} {state}" for state, n in progress.counts.items() if state not in FINAL)
            raise TimeoutError(f"timed out with {', '.join(counts)}")
        progress = yield from _progress(link, Selector(ids=progress.ids), seconds, deadline)
    return progress


def cancel(link: Link, select: Selector, request: Cancel, deadline: float) -> Steps[WaitResult]:
    if select == Selector():
        raise JobdError(Code.INVALID, "say which jobs to cancel, by ids or by a filter")
    # By id, so that a repeated request means the same jobs.
    progress = yield from _progress(link, select, 0, deadline)
    if not progress.ids:
        return progress
    request.select = Selector(ids=progress.ids)
    answer = yield from link.post(
        "/v1/jobs/cancel", Results, request, repeatable=True, deadline=deadline
    )
    if refused := next((result.error for result in answer.results if result.error), None):
        raise JobdError(refused.code, refused.message)
    progress = yield from wait(link, request.select, deadline)
    if count := progress.counts.get(State.ABANDONED):
        message = f"{count} of the jobs {progress.ids} were abandoned, so they may still be running"
        raise JobdError(Code.WRONG_STATE, message)
    return progress


def _progress(link: Link, select: Selector, seconds: float, deadline: float) -> Steps[WaitResult]:
    request = Wait(select, seconds)
    return link.post("/v1/jobs/wait", WaitResult, request, repeatable=True, deadline=deadline)
