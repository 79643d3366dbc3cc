"""Reading the daemon's paged answers as plain streams. `select` is a selector, as JSON."""

from binascii import a2b_base64
from collections.abc import Callable

from jobd.client.connection import Json, target
from jobd.client.link import LONG_POLL_SECONDS, Link, field
from jobd.client.steps import Any, Steps, Stream
from jobd.wire.units import parse_ids

_PAGE_SIZE = 1000
_SPANS_PER_QUERY = 500  # A request line has a limit, and a list of ids has none.
_OUTPUT_REPLY_SECONDS = 600  # The daemon may wait out a mount's cache before it answers.
# The daemon cannot always tell a file that is broken for good from a mount that will come back.
_UNREADABLE_SECONDS = 60


def jobs(link: Link, select: Json, page_size: int = _PAGE_SIZE) -> Stream[Any]:
    """Yields the matching jobs, by rising id."""
    return _paged(link, "/v1/jobs", "jobs", select | {"limit": page_size}, link.job_page)


def items(
    link: Link, route: str, name: str, select: Json, kind: type = dict, **options: object
) -> Stream[Any]:
    """Yields the entries of each page's list `name`. The daemon may have to read jobs' files."""
    return _paged(link, route, name, select | options, kind, _OUTPUT_REPLY_SECONDS)


def pages(link: Link, route: str, name: str, select: Json) -> Stream[Json]:
    """As `items`, but yields whole pages, as plain JSON."""
    return _paged(link, route, name, select, dict, _OUTPUT_REPLY_SECONDS, whole=True)


def _paged(
    link: Link,
    route: str,
    name: str,
    select: Json,
    kind: type,
    seconds: float | None = None,
    whole: bool = False,
) -> Stream[Any]:
    after = None
    for ids in _split_ids(select.get("ids")):
        while True:
            query = query_for(select) | {"ids": ids, "after": after}
            page: object = yield from link.get(
                route, kind, query, reply_seconds=seconds, if_lacking=f"lacks {route}"
            )
            entries, following = field(page, name), field(page, "next")
            for each in [page] if whole else entries:
                yield (each,)
            after = following or (field(entries[-1], "id") if entries else after)
            if following is None:
                break


def data_of(part: Json) -> bytes:
    """The bytes in a `LogPart`."""
    return a2b_base64(part["data"])


def events(
    link: Link,
    route: str,
    select: Json,
    after: int = 0,
    follow: bool = False,
    wanted: Callable[[Any], bool] | None = None,
    finished: Callable[[], bool] = lambda: False,
) -> Stream[Any]:
    """Yields the events after that number. With `follow` it waits for more until `finished`.

    The cursor is the daemon's stored count, so asking again after a restart misses nothing.
    """
    link = link.persisting() if follow else link
    while True:
        wait = LONG_POLL_SECONDS if follow and not finished() else None
        query = query_for(select) | {"after": after, "limit": _PAGE_SIZE, "wait": wait}
        page: object = yield from link.get(route, link.event_page, query)
        for event in filter(wanted, field(page, "events")):
            yield (event,)
        if len(field(page, "events")) < _PAGE_SIZE and (not follow or finished()):
            return
        after = field(page, "next")


def output_chunk(
    link: Link, job: int, stream: str, attempt: int | None, offset: int
) -> Steps[bytes]:
    """Returns the next part of a job's output, which is empty at the end."""
    query = {"stream": stream, "attempt": attempt, "offset": offset}
    route = target(f"/v1/jobs/{job}/logs", query)
    return link.exchange(
        "GET", route, reply_seconds=_OUTPUT_REPLY_SECONDS, refusal_seconds=_UNREADABLE_SECONDS
    )


def query_for(select: Json) -> Json:
    labels = [f"{key}={value}" for key, value in select.get("labels", {}).items()]
    return select | {"labels": None, "label": labels}


def _split_ids(ids: str | None) -> list[str | None]:
    if ids is None:
        return [None]
    spans = sorted(ids.split(","), key=lambda span: parse_ids(span)[0].start)
    starts = range(0, len(spans), _SPANS_PER_QUERY)
    return [",".join(spans[start : start + _SPANS_PER_QUERY]) for start in starts]
