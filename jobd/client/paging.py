"""Reading the daemon's paged answers as plain sequences. `select` is a selector, as JSON."""

from collections.abc import Iterator

from jobd.client.connection import LOG_SECONDS, Connection, Json, target
from jobd.wire.units import parse_ids

_PAGE = 1000
_SPANS_PER_QUERY = 500  # A request line has a limit, and a list of ids has none.
_LONG_POLL_SECONDS = 30


def jobs(connection: Connection, select: Json, page_size: int = _PAGE) -> Iterator[Json]:
    """The matching jobs, by rising id."""
    after = None
    for ids in in_portions(select.get("ids")):
        while True:
            query = query_for(select) | {"ids": ids, "after": after, "limit": page_size}
            page = connection.get("/v1/jobs", query)
            for job in page["jobs"]:
                after = job["id"]
                yield job
            if page["next"] is None:
                break


def events(
    connection: Connection,
    select: Json,
    after: int | None,
    follow: bool = False,
    route: str = "/v1/events",
) -> Iterator[Json]:
    """The events after that number, or all that are stored. With `follow` it never ends."""
    query = query_for(select) | {"wait": _LONG_POLL_SECONDS if follow else None}
    return _event_pages(connection, route, query, after)


def history(connection: Connection, job: int, after: int | None = None) -> Iterator[Json]:
    return _event_pages(connection, f"/v1/jobs/{job}/events", {}, after)


def log_chunk(
    connection: Connection, job: int, stream: str, attempt: int | None, offset: int
) -> bytes:
    """The next part of a job's output, which is empty at the end."""
    query = {"stream": stream, "attempt": attempt, "offset": offset}
    return connection.exchange("GET", target(f"/v1/jobs/{job}/logs", query), b"", LOG_SECONDS)


def _event_pages(
    connection: Connection, route: str, query: Json, after: int | None
) -> Iterator[Json]:
    while True:
        page = connection.get(route, query | {"after": after, "limit": _PAGE})
        yield from page["events"]
        if page["next"] == after and not query.get("wait"):
            return
        after = page["next"]


def query_for(select: Json) -> Json:
    labels = [f"{key}={value}" for key, value in select.get("labels", {}).items()]
    return select | {"labels": None, "label": labels}


def in_portions(ids: str | None) -> Iterator[str | None]:
    if ids is None:
        yield None
        return
    spans = sorted(ids.split(","), key=lambda span: parse_ids(span)[0].start)
    for start in range(0, len(spans), _SPANS_PER_QUERY):
        yield ",".join(spans[start : start + _SPANS_PER_QUERY])
