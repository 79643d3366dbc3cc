"""What clients ask of the store."""

import grp
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.json import decode

from jobd.state.sql import EACH, JOBS_IN_SPANS, REVEALED, UNCONFIRMED, Reading, Row, to_json
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import WORKER_LABEL, Selector
from jobd.wire.states import CONFIRMED_GONE, State
from jobd.wire.units import merged, parse_duration, parse_ids

DESCRIBED = "(SELECT {} FROM descriptions WHERE digest = jobs.description)"
_ATTEMPTED = "EXISTS (SELECT * FROM attempts AS a WHERE a.job = jobs.id AND a.{})"
# With or without its domain. The dots keep `n1` from matching `n10`.
_RAN_ON = """EXISTS (SELECT * FROM json_each(a.nodes), (SELECT lower(?) || '.' AS asked)
    WHERE instr(lower(value) || '.', asked) = 1 OR instr(asked, lower(value) || '.') = 1)"""
NO_WORKER = "jobs.serves IS NULL"
_MANY_SPANS = 100
_FEW_JOBS = 10_000
_PAGE = 20_000
_STATES = {state.value: state for state in State}


class Filter(NamedTuple):
    """A condition on the table `jobs`."""

    condition: str
    parameters: tuple[object, ...]
    must_exist: tuple[int, ...] = ()
    owner: int | None = None
    few_jobs: bool = True  # Whether it names few ids, so that a query with it is quick.


EVERYONES = Filter("true", ())


def among(ids: Sequence[int]) -> Filter:
    return Filter(f"jobs.id IN {EACH}", (to_json(list(ids)),), few_jobs=len(ids) <= _FEW_JOBS)


def filter_for(selector: Selector, now: float, owner: int | None = None) -> Filter:
    """With `owner`, only that one's jobs. Raises ValueError for a field that makes no sense."""
    conditions = [REVEALED]
    parameters: list[object] = []

    def add(condition: str, *values: object) -> None:
        conditions.append(condition)
        parameters.extend(values)

    named = parse_ids(selector.ids) if selector.ids is not None else []
    spans = merged(named)  # Or each overlap would be one more pass over its jobs.
    if len(spans) > _MANY_SPANS:  # SQLite limits the depth of an expression.
        bounds = to_json([(span[0], span[-1]) for span in spans])
        add(f"jobs.id IN (SELECT jobs.id FROM {JOBS_IN_SPANS})", bounds)
    elif spans:
        either = " OR ".join(["jobs.id BETWEEN ? AND ?"] * len(spans))
        add(f"({either})", *(end for span in spans for end in (span[0], span[-1])))
    elif WORKER_LABEL not in selector.labels:
        add(NO_WORKER)
    if selector.state:
        add(f"jobs.state IN {EACH}", to_json(selector.state))
        if CONFIRMED_GONE.isdisjoint(selector.state):
            add(UNCONFIRMED)
    for condition, wanted in (
        ("jobs.owner = ?", owner),
        ("jobs.user = ?", selector.user),
        ("jobs.gid = ?", selector.group and _gid(selector.group)),
        ("jobs.backend = ?", selector.backend),
        ("json_extract(jobs.resources, '$.queue') = ?", selector.queue),
        ("json_extract(jobs.resources, '$.account') = ?", selector.account),
        (_ATTEMPTED.format(f"token = jobs.token AND {_RAN_ON}"), selector.host),
        (_ATTEMPTED.format("native_id = ?"), selector.native_id),
    ):
        if wanted is not None:
            add(condition, wanted)
    if selector.name is not None:
        name = "json_extract(body, '$.name')"
        add(DESCRIBED.format(f"{name} = ? OR {name} GLOB ?"), selector.name, selector.name)
    for key, value in selector.labels.items():
        pair = "EXISTS (SELECT * FROM json_each(body, '$.labels') WHERE key = ? AND value = ?)"
        add(DESCRIBED.format(pair), key, value)
    if selector.since is not None:
        add("jobs.submitted_at >= ?", moment_in(selector.since, now))
    if selector.until is not None:
        add("jobs.submitted_at <= ?", moment_in(selector.until, now))
    lone = tuple(span[0] for span in named if len(span) == 1)
    few = 0 < sum(map(len, spans)) <= _FEW_JOBS
    return Filter(" AND ".join(conditions), tuple(parameters), lone, owner, few)


def _gid(name: str) -> int:
    try:
        return int(name) if name.isdecimal() and len(name) <= 10 else grp.getgrnam(name).gr_gid
    except KeyError:
        raise ValueError(f"there is no group {name!r}") from None


def moment_in(text: str, now: float) -> float:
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


def check_access(where: Filter) -> Reading[None]:
    """Raises if a job that was named alone is missing, or is someone else's."""
    if where.must_exist:
        query = f"""SELECT value, owner FROM json_each(?)
                    LEFT JOIN jobs ON jobs.id = value AND {REVEALED}
                    WHERE owner IS NULL OR owner != coalesce(?, owner) LIMIT 1"""
        for job, owner in (yield query, (to_json(where.must_exist), where.owner)):
            if owner is None:
                raise JobdError(Code.NOT_FOUND, f"there is no job {job}")
            raise JobdError(Code.FORBIDDEN, f"job {job} belongs to another user")


def states(where: Filter) -> Reading[dict[int, State]]:
    """The state of each job that matches, by rising id."""
    yield from check_access(where)
    found: dict[int, State] = {}
    # In pages, since Python can do nothing else while it turns one answer into objects.
    query = f"""SELECT json_group_array(id), json_group_array(state) FROM
                (SELECT id, state FROM jobs WHERE id > ? AND {where.condition}
                 ORDER BY id LIMIT {_PAGE})"""
    while True:
        [(ids, words)] = yield query, (next(reversed(found), 0), *where.parameters)
        found.update(zip(page := decode(ids), map(_STATES.__getitem__, decode(words)), strict=True))
        if len(page) < _PAGE:
            return found


def first_missing(spans: Sequence[range], owner: int | None) -> Reading[range | None]:
    """A range in which some job does not exist, or is not `owner`'s."""
    query = f"""SELECT span.key, count(*) FROM {JOBS_IN_SPANS}
                WHERE owner = coalesce(?, owner) AND {REVEALED} GROUP BY 1"""
    rows = yield query, (to_json([(span[0], span[-1]) for span in spans]), owner)
    counts = dict(map(tuple, rows))
    return next((span for n, span in enumerate(spans) if counts.get(n) != len(span)), None)


def paged(after: int, before: int | None) -> str:
    """The end of a query that gives a page of jobs: rising, or with `before`, falling."""
    if before is None:
        return f"jobs.id > {after:d} ORDER BY jobs.id LIMIT ?"
    return f"jobs.id > {after:d} AND jobs.id < {before:d} ORDER BY jobs.id DESC LIMIT ?"


def job_rows(
    where: Filter, after: int, limit: int, before: int | None = None
) -> Reading[list[Row]]:
    """Jobs with their descriptions and current attempts."""
    query = f"""
        SELECT jobs.*, body, granted, native_id, native_state, host, nodes, exit_code, signal,
               cpu_seconds, wall_seconds, max_rss_bytes, reports, cpu_factor, stdout, stderr,
               started_at, attempts.ended_at AS left_at, worker
        FROM jobs CROSS JOIN descriptions ON digest = description
        LEFT JOIN attempts ON job = id AND attempts.token = jobs.token
        LEFT JOIN submissions ON submissions.token = jobs.token
        WHERE {where.condition} AND {paged(after, before)}"""
    rows = yield query, (*where.parameters, limit)
    if not set(where.must_exist) <= {row["id"] for row in rows}:
        yield from check_access(where)
    return rows


def event_rows(
    where: Filter | None, after: int, limit: int, kind: str | None = None, strict: bool = True
) -> Reading[tuple[list[Row], int]]:
    """Events of some jobs, or with no filter of management, and the cursor to go on from."""
    # One job's history has no need to wait for a huge submission, whose events it cannot have.
    last = yield from last_event(
        even_hidden=where is not None and len(where.must_exist) == 1 and where.few_jobs
    )
    if where is None:
        chosen = "job IS NULL"
    elif len(where.must_exist) == 1:
        chosen = f"job IN (SELECT id FROM jobs WHERE {where.condition})"
    elif where.parameters or NO_WORKER in where.condition:
        chosen = f"EXISTS (SELECT * FROM jobs WHERE id = events.job AND {where.condition})"
    else:
        chosen = "+job IS NOT NULL"  # The sign keeps SQLite from choosing that index.
    if where is not None:
        yield from check_access(where)
    query = f"""SELECT * FROM events WHERE seq > ? AND seq <= ? AND kind = coalesce(?, kind)
                AND {chosen} ORDER BY seq LIMIT ?"""
    rows = yield query, (after, last, kind, *(where.parameters if where else ()), limit)
    [(expired,)] = yield "SELECT expired_through FROM identity", ()
    if strict and 0 < after < expired:
        raise JobdError(Code.EXPIRED, f"the events up to number {expired} have expired")
    return rows, rows[-1]["seq"] if len(rows) == limit else max(after, last)


def previous_states(seqs: list[int]) -> Reading[dict[int, str | None]]:
    query = f"""SELECT seq, (SELECT state FROM events WHERE job = later.job AND seq < later.seq
                             ORDER BY seq DESC LIMIT 1)
                FROM events AS later WHERE seq IN {EACH}"""
    return dict(map(tuple, (yield query, (to_json(seqs),))))


def last_event(even_hidden: bool = False) -> Reading[int]:
    """No cursor may pass the events of a huge submission until that has been revealed."""
    query = """SELECT (SELECT seq FROM sqlite_sequence WHERE name = 'events'), hidden_events
               FROM identity"""
    [(last, before_hidden)] = yield query, ()
    return int((last or 0) if even_hidden or before_hidden is None else before_hidden)


def subjects(after: int, most: int) -> Reading[tuple[list[Row] | None, int]]:
    """What the events after that one are about, unless they are too many; and a cursor."""
    cursor = yield from last_event()
    last = yield from last_event(even_hidden=True)
    if last - after > most:
        return None, cursor
    query = """SELECT DISTINCT job, owner, user, backend, jobs.state, json_extract(body, '$.name'),
                   json_extract(body, '$.labels'), json_extract(jobs.resources, '$.queue'),
                   json_extract(jobs.resources, '$.account')
               FROM events LEFT JOIN jobs ON id = job LEFT JOIN descriptions ON digest = description
               WHERE seq > ? AND seq <= ?"""
    return (yield query, (after, last)), cursor


def attempt_rows(where: Filter) -> Reading[list[Row]]:
    """The attempts that ran."""
    yield from check_access(where)
    query = f"""SELECT attempts.*, coalesce(granted, submissions.resources) AS resources,
                       cpu_factor, its.uid, array_index, body, worker, submissions.place
                FROM attempts JOIN submissions USING (token)
                JOIN jobs AS its ON its.id = job JOIN descriptions ON digest = its.description
                WHERE job IN (SELECT id FROM jobs WHERE {where.condition}) AND claimed_by = 'job'
                ORDER BY job, number"""
    return (yield query, where.parameters)
