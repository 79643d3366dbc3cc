"""What the supervisor reads from the store."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import decode

from jobd.state.job import (
    Attempt,
    ClaimedBy,
    Description,
    Job,
    Retention,
    Stop,
    Submission,
    Throttle,
)
from jobd.state.sql import EACH, UNCONFIRMED, Reading, Row, to_json
from jobd.state.writes import Key
from jobd.wire.spec import Resources
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.views import Usage

_PAGE = 5000


class Identity(NamedTuple):
    instance: str
    jobs_dir: str | None


class Snapshot(Struct):
    """All that a supervisor starts from."""

    jobs: list[Job]  # Those that are not at rest.
    with_files: list[Submission]
    counts: Counter[tuple[str, State]]
    next_job: int


class Content(Struct):
    """What it takes to launch some jobs."""

    jobs: dict[int, tuple[int | None, Description]]  # With the array index.
    blobs: dict[str, bytes]


class Removable(NamedTuple):
    job: int
    uid: int
    identity: str | None
    purge: bool
    attempts: list[tuple[int, str]]


def identity() -> Reading[Identity]:
    [row] = yield "SELECT instance, jobs_dir FROM identity", ()
    return Identity(*row)


def snapshot() -> Reading[Snapshot]:
    rows = yield "SELECT * FROM submissions WHERE has_files", ()
    submissions = {row["token"]: _submission(row) for row in rows}
    with_files = list(submissions.values())
    live: list[Job] = []
    for condition in (f"{UNCONFIRMED} AND ended_at IS NULL", "workdir_state = 'removing'"):
        after = 0
        # In pages, since rows take several times the memory of the jobs made from them.
        query = f"SELECT * FROM jobs WHERE {condition} AND id > ? ORDER BY id LIMIT {_PAGE}"
        while rows := (yield query, (after,)):
            live += yield from _jobs(rows, submissions)
            after = live[-1].id
    rows = yield "SELECT backend, state, count(*) FROM jobs GROUP BY 1, 2", ()
    counts = Counter({(backend, State(state)): count for backend, state, count in rows})
    rows = yield "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", ()
    return Snapshot(live, with_files, counts, rows[0][0] + 1 if rows else 1)


def jobs(ids: Collection[int]) -> Reading[list[Job]]:
    rows = yield f"SELECT * FROM jobs WHERE id IN {EACH}", (to_json(list(ids)),)
    return (yield from _jobs(rows, {}))


def keys(uid: int, names: Collection[str]) -> Reading[list[Key]]:
    rows = yield f"SELECT * FROM keys WHERE uid = ? AND key IN {EACH}", (uid, to_json(list(names)))
    return [Key(*row) for row in rows]


def content(ids: Collection[int]) -> Reading[Content]:
    query = f"""SELECT id, array_index, body FROM jobs JOIN descriptions ON digest = description
                WHERE id IN {EACH}"""
    rows = yield query, (to_json(list(ids)),)
    decoded = {body: decode(body, type=Description) for body in {row["body"] for row in rows}}
    digests = {name for d in decoded.values() for name in (d.script, d.base_env, d.env) if name}
    blobs = yield f"SELECT digest, data FROM blobs WHERE digest IN {EACH}", (to_json(digests),)
    return Content(
        {job: (index, decoded[body]) for job, index, body in rows},
        {digest: data for digest, data in blobs},  # noqa: C416
    )


def expired(cutoffs: Mapping[Retention, float], limit: int) -> Reading[list[int]]:
    """Jobs whose working directories have been kept for long enough."""
    found: list[int] = []
    query = """SELECT id FROM jobs
               WHERE retention = ? AND ended_at <= ? AND workdir_state = 'kept' AND NOT keep
               LIMIT ?"""
    for retention, cutoff in cutoffs.items():
        rows = yield query, (retention, cutoff, limit)
        found += [row[0] for row in rows]
    return found


def removable(ids: Collection[int]) -> Reading[tuple[list[Removable], dict[int, str]]]:
    """The second check before a deletion, on what is committed: those allowed, and why not."""
    query = f"""
        SELECT id, uid, workdir_identity, purge,
            (SELECT json_group_array(json_array(number, token)) FROM attempts WHERE job = mine.id),
            workdir_state = 'removing' AND state IN ('succeeded', 'failed', 'cancelled')
                AND NOT EXISTS (
                    SELECT * FROM attempts WHERE job = mine.id AND confirmed_at IS NULL),
            (SELECT jobs.id FROM uses JOIN jobs ON jobs.id BETWEEN first_job AND last_job
             WHERE workdir_of = mine.id AND {UNCONFIRMED} LIMIT 1)
        FROM jobs AS mine WHERE id IN {EACH}"""
    allowed, refused = [], {}
    rows = yield query, (to_json(list(ids)),)
    for job, uid, workdir, purge, attempts, confirmed, user in rows:
        if not confirmed:
            refused[job] = "the store does not show every attempt as confirmed gone"
        elif user is not None:
            refused[job] = f"job {user} uses it, and is not confirmed gone"
        else:
            named = decode(attempts, type=list[tuple[int, str]])
            allowed.append(Removable(job, uid, workdir, bool(purge), named))
    return allowed, refused


def token_owners(tokens: Collection[str]) -> Reading[dict[str, int]]:
    rows = yield f"SELECT token, uid FROM submissions WHERE token IN {EACH}", (to_json(tokens),)
    return {token: uid for token, uid in rows}  # noqa: C416


@lru_cache(maxsize=4096)
def resources_from(text: str) -> Resources:
    """Cached, so that alike jobs share one object."""
    return decode(text, type=Resources)


def _jobs(rows: list[Row], submissions: dict[str, Submission]) -> Reading[list[Job]]:
    attempts = {}
    if ids := [row["id"] for row in rows if row["token"]]:
        query = f"""SELECT attempts.*, submissions.* FROM jobs
                    JOIN attempts ON job = id AND attempts.token = jobs.token
                    JOIN submissions ON submissions.token = jobs.token WHERE id IN {EACH}"""
        for row in (yield query, (to_json(ids),)):
            if row["token"] not in submissions:
                submissions[row["token"]] = _submission(row)
            attempts[row["job"]] = _attempt(row, submissions[row["token"]])
    return [_job(row, attempts.get(row["id"])) for row in rows]


def _job(row: Row, attempt: Attempt | None) -> Job:
    return Job(
        id=row["id"],
        uid=row["uid"],
        backend=intern(row["backend"]),
        resources=resources_from(row["resources"]),
        priority=row["priority"],
        throttle=row["throttle"] and decode(row["throttle"], type=Throttle),
        state=State(row["state"]),
        reason=row["reason"] and Reason(row["reason"]),
        message=row["message"],
        number=row["number"],
        attempt=attempt,
        setbacks=row["setbacks"],
        stop=row["stop"] and decode(row["stop"], type=Stop),
        keep=bool(row["keep"]),
        workdir_identity=row["workdir_identity"],
        workdir_state=row["workdir_state"] and WorkdirState(row["workdir_state"]),
        retention=row["retention"] and Retention(row["retention"]),
        purge=bool(row["purge"]),
        ended_at=row["ended_at"],
    )


def _attempt(row: Row, submission: Submission) -> Attempt:
    worked_out: dict[str, Any] = {
        "submission": submission,
        "claimed_by": row["claimed_by"] and ClaimedBy(row["claimed_by"]),
        "usage": Usage(row["cpu_seconds"], row["wall_seconds"], row["max_rss_bytes"]),
    }
    plain = {name: row[name] for name in Attempt.__struct_fields__ if name not in worked_out}
    return Attempt(**plain, **worked_out)


def _submission(row: Row) -> Submission:
    return Submission(
        token=row["token"],
        backend=row["backend"],
        driver=row["driver"],
        uid=row["uid"],
        boot_id=row["boot_id"],
        created_at=row["created_at"],
        sent=bool(row["sent"]),
        handle=row["handle"] and decode(row["handle"]),
        has_files=bool(row["has_files"]),
    )
