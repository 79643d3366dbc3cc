"""What the supervisor reads from the store."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from jobd.state.job import (
    After,
    Attempt,
    ClaimedBy,
    Description,
    Holds,
    Job,
    Notice,
    Retention,
    Setting,
    Stop,
    Submission,
    Throttle,
)
from jobd.state.sql import EACH, UNCONFIRMED, Reading, Row, to_json
from jobd.state.writes import Key
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import Restraints, Usage

T = TypeVar("T")

_PAGE = 5000
_JOB = "id, submitted_at, token, " + ", ".join(
    name for name in Job.__struct_fields__ if name not in ("id", "submitted_at", "attempt")
)
MANAGEMENT_CURSOR = "*management"  # All management hooks share one, since they run in order.


class Identity(NamedTuple):
    instance: str
    jobs_dir: str | None


class Snapshot(Struct):
    """All that a supervisor starts from."""

    jobs: list[Job]  # Those that are not at rest.
    with_files: list[Submission]
    counts: Counter[tuple[str, State]]
    next_job: int
    restraints: dict[str, Restraints]
    favored: set[str]


class Recipe(Struct, gc=False):
    description: Description
    policy: Policy
    array_id: int | None = None
    array_index: int | None = None
    attrs: dict[str, str] = {}


class Content(Struct):
    """What it takes to launch some jobs."""

    jobs: dict[int, Recipe]
    blobs: dict[str, bytes]


class Cutoffs(NamedTuple):
    workdirs: Mapping[Retention, float]
    records: float
    events: float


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
        query = f"SELECT {_JOB} FROM jobs WHERE {condition} AND id > ? ORDER BY id LIMIT {_PAGE}"
        while rows := (yield query, (after,)):
            live += yield from _jobs(rows, submissions)
            after = live[-1].id
    rows = yield "SELECT backend, state, count(*) FROM jobs GROUP BY 1, 2", ()
    counts = Counter({(backend, State(state)): count for backend, state, count in rows})
    rows = yield "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", ()
    restraints = yield from settings(Setting.RESTRAINTS, Restraints)
    favored = yield from settings(Setting.FAVORED, bool)
    return Snapshot(live, with_files, counts, rows[0][0] + 1 if rows else 1, restraints, {*favored})


def settings(kind: Setting, of: type[T]) -> Reading[dict[str, T]]:
    rows = yield "SELECT name, value FROM settings WHERE kind = ?", (kind,)
    return {name: decode(value, type=of) for name, value in rows}


def jobs(ids: Collection[int]) -> Reading[list[Job]]:
    rows = yield f"SELECT {_JOB} FROM jobs WHERE id IN {EACH}", (to_json(list(ids)),)
    return (yield from _jobs(rows, {}))


def keys(owner: int, names: Collection[str]) -> Reading[list[Key]]:
    query = f"SELECT * FROM keys WHERE owner = ? AND key IN {EACH}"
    return [Key(*row) for row in (yield query, (owner, to_json(list(names))))]


def content(ids: Collection[int]) -> Reading[Content]:
    query = f"""SELECT id, body, policy, array_id, array_index, attrs
                FROM jobs JOIN descriptions ON digest = description WHERE id IN {EACH}"""
    rows = yield query, (to_json(list(ids)),)
    decoded = {body: decode(body, type=Description) for body in {row["body"] for row in rows}}
    digests = {name for d in decoded.values() for name in (d.script, d.base_env, d.env) if name}
    blobs = yield f"SELECT digest, data FROM blobs WHERE digest IN {EACH}", (to_json(digests),)
    recipes = {
        job: Recipe(decoded[body], shared(policy, Policy), array, index, decode(attrs or "{}"))
        for job, body, policy, array, index, attrs in rows
    }
    return Content(recipes, dict(map(tuple, blobs)))


def expired(cutoffs: Cutoffs, limit: int) -> Reading[tuple[list[int], int]]:
    """Jobs whose directories or records have had their time, and the last such event."""
    found: list[int] = []
    query = """SELECT id FROM jobs
               WHERE retention = ? AND ended_at <= ? AND workdir_state = 'kept' AND NOT keep
               LIMIT ?"""
    for retention, cutoff in cutoffs.workdirs.items():
        found += [row[0] for row in (yield query, (retention, cutoff, limit))]
    # What a hook has yet to be told of stays. A cursor moves only past its own kind of event.
    cursors = yield from settings(Setting.CURSOR, int)
    told = min((at for name, at in cursors.items() if name != MANAGEMENT_CURSOR), default=None)
    query = """SELECT id FROM jobs WHERE workdir_state = 'removed' AND ended_at <= ? AND NOT EXISTS
               (SELECT * FROM events WHERE job = id AND kind = 'state' AND seq > ?) LIMIT ?"""
    found += [row[0] for row in (yield query, (cutoffs.records, told, limit))]
    query = """SELECT coalesce(max(seq), 0) FROM (SELECT seq, at FROM events ORDER BY seq LIMIT ?)
               WHERE at <= ?"""
    [(through,)] = yield query, (50 * limit, cutoffs.events)
    query = "SELECT coalesce(min(seq) - 1, ?1) FROM events WHERE seq <= ?1 AND seq > ? AND kind = ?"
    for name, cursor in cursors.items():
        kind = "management" if name == MANAGEMENT_CURSOR else "state"
        [(through,)] = yield query, (through, cursor, kind)
    return found, through


def removable(ids: Collection[int]) -> Reading[tuple[list[Removable], dict[int, str]]]:
    """The second check before a deletion, on what is committed: those allowed, and why not."""
    query = f"""
        SELECT id, uid, workdir_identity, purge,
            (SELECT json_group_array(json_array(number, token)) FROM attempts WHERE job = mine.id),
            workdir_state = 'removing' AND state IN ('succeeded', 'failed', 'cancelled')
                AND NOT EXISTS (
                    SELECT * FROM attempts WHERE job = mine.id AND confirmed_at IS NULL),
            (SELECT jobs.id FROM uses JOIN jobs ON jobs.id BETWEEN first_job AND last_job
             WHERE workdir_of = mine.id AND jobs.uid = mine.uid AND {UNCONFIRMED} LIMIT 1)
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
    return dict(map(tuple, rows))


_cached_decode: Any = lru_cache(maxsize=4096)(decode)


def shared(text: str, kind: type[T]) -> T:
    """Decodes a frozen value, so that alike jobs share one object."""
    value: T = _cached_decode(text, type=kind)
    return value


def names_in(column: str | None) -> tuple[str, ...]:
    return decode(column, type=tuple[str, ...]) if column else ()


def usage_in(row: Row) -> Usage:
    cpu = row["cpu_seconds"]
    standard = cpu and cpu * row["cpu_factor"]
    reports = decode(row["reports"] or "{}")
    return Usage(cpu, row["wall_seconds"], row["max_rss_bytes"], standard, reports)


def _jobs(rows: list[Row], submissions: dict[str, Submission]) -> Reading[list[Job]]:
    attempts = {}
    if ids := [row[0] for row in rows if row[2]]:
        query = f"""SELECT attempts.*, submissions.* FROM jobs
                    JOIN attempts ON job = id AND attempts.token = jobs.token
                    JOIN submissions ON submissions.token = jobs.token WHERE id IN {EACH}"""
        for row in (yield query, (to_json(ids),)):
            if row["token"] not in submissions:
                submissions[row["token"]] = _submission(row)
            attempts[row["job"]] = _attempt(row, submissions[row["token"]])
    made: list[Job] = []
    last = None
    for row in rows:
        # Most of a large backlog is like the job before it, and a copy costs a tenth as much.
        rest = row[2:]
        if rest == last and made[-1].attempt is None and made[-1].attrs is None:
            made.append(replace(made[-1], id=row[0], submitted_at=row[1]))
        else:
            made.append(_job(row, attempts.get(row[0])))
        last = rest
    return made


def _job(row: Row, attempt: Attempt | None) -> Job:
    return Job(
        id=row["id"],
        uid=row["uid"],
        backend=intern(row["backend"]),
        user=intern(row["user"]),
        submitted_at=row["submitted_at"],
        throttle=row["throttle"] and shared(row["throttle"], Throttle),
        after=row["after"] and shared(row["after"], After),
        application=row["application"],
        resources=shared(row["resources"], Resources),
        policy=shared(row["policy"], Policy),
        priority=row["priority"],
        trusted=bool(row["trusted"]),
        favored=bool(row["favored"]),
        holds=Holds(row["holds"]),
        attrs=row["attrs"] and decode(row["attrs"]),
        retries_used=row["retries_used"],
        not_before=row["not_before"],
        unproven=bool(row["unproven"]),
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
        "notice": row["notice"] and decode(row["notice"], type=Notice),
        "attrs_due": decode(row["attrs_due"] or "{}"),
        "nodes": names_in(row["nodes"]),
        "dead_nodes": names_in(row["dead_nodes"]),
        "reason": row["reason"] and Reason(row["reason"]),
        "usage": usage_in(row),
    }
    plain = {name: row[name] for name in Attempt.__struct_fields__ if name not in worked_out}
    return Attempt(**plain, **worked_out)


def _submission(row: Row) -> Submission:
    return Submission(
        token=row["token"],
        backend=row["backend"],
        driver=row["driver"],
        uid=row["uid"],
        resources=shared(row["resources"], Resources),
        cpu_factor=row["cpu_factor"],
        boot_id=row["boot_id"],
        created_at=row["created_at"],
        sent=bool(row["sent"]),
        handle=row["handle"] and decode(row["handle"]),
        has_files=bool(row["has_files"]),
    )
