"""What clients ask of the store."""

import grp
import pwd
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from jobd.state.sql import EACH, UNCONFIRMED, Reading, Row, to_json
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Selector
from jobd.wire.states import CONFIRMED_GONE, State
from jobd.wire.units import parse_duration, parse_ids

_DESCRIBED = "(SELECT {} FROM descriptions WHERE digest = jobs.description)"
_MANY_SPANS = 100


class Filter(NamedTuple):
    """A condition on the table `jobs`."""

    condition: str
    parameters: tuple[object, ...]
    must_exist: tuple[int, ...] = ()


def filter_for(selector: Selector, now: float) -> Filter:
    """Raises ValueError for a field that cannot be understood."""
    conditions: list[str] = []
    parameters: list[object] = []

    def add(condition: str, *values: object) -> None:
        conditions.append(condition)
        parameters.extend(values)

    spans = parse_ids(selector.ids) if selector.ids is not None else []
    if len(spans) > _MANY_SPANS:  # SQLite limits the depth of an expression.
        bounds = "json_extract(value, '$[0]') AND json_extract(value, '$[1]')"
        add(
            f"jobs.id IN (SELECT j.id FROM json_each(?) JOIN jobs AS j ON j.id BETWEEN {bounds})",
            to_json([(span[0], span[-1]) for span in spans]),
        )
    elif spans:
        either = " OR ".join(["jobs.id BETWEEN ? AND ?"] * len(spans))
        add(f"({either})", *(end for span in spans for end in (span[0], span[-1])))
    if selector.state:
        add(f"jobs.state IN {EACH}", to_json(selector.state))
        if CONFIRMED_GONE.isdisjoint(selector.state):
            add(UNCONFIRMED)
    if selector.user is not None:
        add("jobs.uid = ?", _number_of(selector.user, "user", pwd.getpwnam))
    if selector.group is not None:
        add("jobs.gid = ?", _number_of(selector.group, "group", grp.getgrnam))
    if selector.backend is not None:
        add("jobs.backend = ?", selector.backend)
    if selector.queue is not None:
        add("json_extract(jobs.resources, '$.queue') = ?", selector.queue)
    if selector.host is not None:
        add("EXISTS (SELECT * FROM attempts WHERE job = jobs.id AND host = ?)", selector.host)
    if selector.name is not None:
        name = "json_extract(body, '$.name')"
        add(_DESCRIBED.format(f"{name} = ? OR {name} GLOB ?"), selector.name, selector.name)
    for key, value in selector.labels.items():
        pair = "EXISTS (SELECT * FROM json_each(body, '$.labels') WHERE key = ? AND value = ?)"
        add(_DESCRIBED.format(pair), key, value)
    if selector.since is not None:
        add("jobs.submitted_at >= ?", _moment(selector.since, now))
    if selector.until is not None:
        add("jobs.submitted_at <= ?", _moment(selector.until, now))
    lone = tuple(span[0] for span in spans if len(span) == 1)
    return Filter(" AND ".join(conditions) or "true", tuple(parameters), lone)


def _number_of(name: str, kind: str, look_up: Callable[[str], tuple[object, ...]]) -> object:
    try:
        return int(name) if name.isdecimal() and len(name) <= 10 else look_up(name)[2]
    except KeyError:
        raise ValueError(f"there is no {kind} {name!r}") from None


def _moment(text: str, now: float) -> float:
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        pass
    try:
        return now - parse_duration(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time: write it like 2026-03-01, 2026-03-01T09:00:00Z or 2h"
        ) from None


def _check_existence(where: Filter) -> Reading[None]:
    if where.must_exist:
        query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM jobs) LIMIT 1"
        if missing := (yield query, (to_json(where.must_exist),)):
            raise JobdError(Code.NOT_FOUND, f"there is no job {missing[0][0]}")


def states(where: Filter) -> Reading[dict[int, State]]:
    """The state of each job that matches, by rising id."""
    yield from _check_existence(where)
    rows = yield f"SELECT id, state FROM jobs WHERE {where.condition} ORDER BY id", where.parameters
    return {job: State(state) for job, state in rows}


def job_rows(where: Filter, after: int, limit: int) -> Reading[list[Row]]:
    """Jobs with their descriptions and current attempts."""
    query = f"""
        SELECT jobs.*, body, native_id, native_state, host, exit_code, signal, cpu_seconds,
               wall_seconds, max_rss_bytes, stdout, stderr, started_at, attempts.ended_at AS left_at
        FROM jobs CROSS JOIN descriptions ON digest = description
        LEFT JOIN attempts ON job = id AND attempts.token = jobs.token
        WHERE {where.condition} AND id > ? ORDER BY id LIMIT ?"""
    rows = yield query, (*where.parameters, after, limit)
    if not set(where.must_exist) <= {row["id"] for row in rows}:
        yield from _check_existence(where)
    return rows


def event_rows(where: Filter, after: int, limit: int) -> Reading[tuple[list[Row], int]]:
    """Events after a cursor, and the cursor to go on from."""
    yield from _check_existence(where)
    last = yield from last_event()
    chosen = f"AND job IN (SELECT id FROM jobs WHERE {where.condition})" if where.parameters else ""
    query = f"SELECT * FROM events WHERE seq > ? AND seq <= ? {chosen} ORDER BY seq LIMIT ?"
    rows = yield query, (after, last, *where.parameters, limit)
    return rows, rows[-1]["seq"] if len(rows) == limit else max(after, last)


def last_event() -> Reading[int]:
    rows = yield "SELECT seq FROM sqlite_sequence WHERE name = 'events'", ()
    return int(rows[0][0]) if rows else 0


def launch_of(job: int, number: int | None) -> Reading[Row]:
    """Where one attempt's output went: the current one's, unless a number is given."""
    query = """
        SELECT uid, array_index, body, jobs.number AS latest, stdout, stderr
        FROM jobs JOIN descriptions ON digest = description
        LEFT JOIN attempts ON job = id AND claimed_by = 'job'
            AND attempts.number = coalesce(?, jobs.number)
        WHERE id = ?"""
    rows = yield query, (number, job)
    if not rows:
        raise JobdError(Code.NOT_FOUND, f"there is no job {job}")
    return rows[0]
