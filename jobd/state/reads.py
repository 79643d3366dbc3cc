"""What the supervisor reads from the store."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import decode

from jobd.state.job import (
    After,
    Description,
    Flush,
    Job,
    Need,
    Notification,
    Retention,
    Setting,
    Span,
    Submission,
)
from jobd.state.rows import JOB_COLUMNS, jobs_in, shared, submission_in
from jobd.state.sql import EACH, JOBS_IN_SPANS, REVEALED, UNCONFIRMED, Reading, Row, to_json
from jobd.state.writes import Key
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.terms import Policy, WorkerName
from jobd.wire.units import parse_ids
from jobd.wire.views import Restraints

T = TypeVar("T")

_PAGE = 5000
_UNTIDY = "SELECT id FROM jobs WHERE untidy AND NOT keep AND workdir_state = 'kept' LIMIT ?"
_RESTARTS = (Reason.VACATED, Reason.PREEMPTED, Reason.NODE_FAILURE)
MANAGEMENT_CURSOR = "*management"  # All management hooks share one, since they run in order.


class Identity(NamedTuple):
    instance: str
    jobs_dir: str | None


class SpanFacts(Struct):
    """How the jobs of one span stand."""

    stored: int = 0  # The records of the others have expired.
    live: int = 0
    unmet: dict[int, State] = {}  # Those that have ended in a way that does not count.
    failures: set[int] = set()  # Only where one is needed.
    last_ends: dict[str, float] = {}  # By backend, of the jobs that were ever sent.

    def note_end(self, need: Need, job: int, state: State) -> None:
        # An abandoned job may still run, so nothing may start after it.
        if state is State.ABANDONED or (need is Need.SUCCESS and state is not State.SUCCEEDED):
            self.unmet[job] = state
        elif need is Need.FAILURE and state is State.FAILED:
            self.failures.add(job)


class WorkerEnd(NamedTuple):
    """A worker's attempt is confirmed gone."""

    message: str | None
    unproven: bool
    reason: Reason | None = None


class Snapshot(Struct):
    """All that a supervisor starts from."""

    jobs: list[Job]  # Those that are not at rest.
    with_files: list[Submission]
    counts: Counter[tuple[str, State]]
    next_job: int
    restraints: dict[str, Restraints]
    favored: set[str]
    flushes: dict[str, Flush]
    cache_times: dict[str, float]
    spans: dict[Span, SpanFacts]  # All that the live jobs run after.
    notifications: dict[str, str]  # The ids that each waits for, by its name.
    workers: dict[str, WorkerEnd | None]  # Those that live attempts were given to.
    hidden: range  # The ids of a huge submission that was cut short.


class Recipe(Struct, gc=False):
    description: Description
    policy: Policy
    array_id: int | None = None
    array_index: int | None = None
    attrs: dict[str, str] = {}
    owner: int = -1  # Who submitted it.
    restarts: int = 0  # How many of its last attempts were cut short with work still to do.


class Content(Struct):
    """What it takes to launch some jobs."""

    jobs: dict[int, Recipe]
    blobs: dict[str, bytes]


class Cutoffs(NamedTuple):
    workdirs: Mapping[Retention, float]
    records: float
    events: float


class RemovalFacts(NamedTuple):
    """What is committed of a job whose directory is about to be deleted."""

    job: int
    uid: int
    state: State
    workdir_state: WorkdirState | None
    identity: str | None
    purge: bool
    untidy: bool
    attempts: list[tuple[int, str]]  # The number and the token of each.
    unconfirmed_attempts: int
    used_by: int | None  # A job that names the directory, and is not confirmed gone.


def identity() -> Reading[Identity]:
    [row] = yield "SELECT instance, jobs_dir FROM identity", ()
    return Identity(*row)


def snapshot() -> Reading[Snapshot]:
    rows = yield "SELECT * FROM submissions WHERE has_files", ()
    submissions = {row["token"]: submission_in(row) for row in rows}
    with_files = list(submissions.values())
    live: list[Job] = []
    unfinished = f"{UNCONFIRMED} AND ended_at IS NULL AND {REVEALED}"
    for condition in (unfinished, "workdir_state = 'removing'"):
        after = 0
        # In pages, since rows take several times the memory of the jobs made from them.
        query = (
            f"SELECT {JOB_COLUMNS} FROM jobs WHERE {condition} AND id > ? ORDER BY id LIMIT {_PAGE}"
        )
        while rows := (yield query, (after,)):
            live += yield from jobs_in(rows, submissions)
            after = live[-1].id
    counts = Counter((job.backend, job.state) for job in live if job.ended_at is None)
    for backend, state, count in (yield "SELECT * FROM tallies", ()):
        counts[backend, State(state)] = count
    rows = yield "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", ()
    [(first, last)] = yield "SELECT hidden_first, hidden_last FROM identity", ()
    afters = {job.after for job in live if job.after and job.ended_at is None}
    return Snapshot(
        jobs=live,
        with_files=with_files,
        counts=counts,
        next_job=max(rows[0][0] if rows else 0, last) + 1,
        restraints=(yield from settings(Setting.RESTRAINTS, Restraints)),
        favored={*(yield from settings(Setting.FAVORED, bool))},
        flushes=(yield from settings(Setting.FLUSH, Flush)),
        cache_times=(yield from settings(Setting.CACHE_TIME, float)),
        spans=(yield from span_facts({span for after in afters for span in after.spans()})),
        notifications=dict(map(tuple, (yield "SELECT name, jobs FROM notifications", ()))),
        workers=(
            yield from _workers({each.worker for each in submissions.values() if each.worker})
        ),
        hidden=range(first, last + 1),
    )


def _workers(names: Collection[str]) -> Reading[dict[str, WorkerEnd | None]]:
    """A record expires only after a confirmed end."""
    found: dict[str, WorkerEnd | None] = dict.fromkeys(names, WorkerEnd(None, True))
    query = f"""SELECT job || '-' || attempts.token, confirmed_at, attempts.message, unproven,
                       attempts.reason
                FROM attempts JOIN jobs ON id = job WHERE job IN {EACH}"""
    ids = [WorkerName.of(name).job for name in names]
    for name, confirmed_at, message, unproven, reason in (yield query, (to_json(ids),)):
        if name in found:
            end = WorkerEnd(message, bool(unproven), reason and Reason(reason))
            found[name] = end if confirmed_at else None
    return found


def span_facts(spans: Collection[Span]) -> Reading[dict[Span, SpanFacts]]:
    """SQLite does the counting, so that a range of any length comes back as a few numbers."""
    asked = sorted(spans)
    found = [SpanFacts() for _ in asked]
    query = f"""SELECT span.key, backend, count(*), count(*) - count(ended_at),
                       max(state != 'succeeded' AND ended_at NOT NULL),
                       max(CASE WHEN token NOT NULL OR number > 1 THEN ended_at END)
                FROM {JOBS_IN_SPANS} GROUP BY 1, 2"""
    unsuccessful = set()
    for place, backend, stored, live, any_unsuccessful, last_end in (
        yield query, (to_json(asked),)
    ):
        found[place].stored += stored
        found[place].live += live
        if last_end is not None:
            found[place].last_ends[backend] = last_end
        if any_unsuccessful:
            unsuccessful.add(place)
    if places := sorted(unsuccessful):
        query = f"""SELECT span.key, jobs.id, state FROM {JOBS_IN_SPANS}
                    WHERE state = 'abandoned'
                        OR state IN ('failed', 'cancelled') AND json_extract(span.value, '$[2]')"""
        for place, job, state in (yield query, (to_json([asked[each] for each in places]),)):
            found[places[place]].note_end(asked[places[place]].need, job, State(state))
    return dict(zip(asked, found, strict=True))


def failed_for_others(above: int, owner: int | None) -> Reading[dict[After, list[int]]]:
    """The jobs that failed since one that they run after did, by what they run after."""
    query = """SELECT after, json_group_array(id) FROM jobs
               WHERE reason = 'dependency' AND state = 'failed' AND id > ?
                   AND owner = coalesce(?, owner) GROUP BY after"""
    rows = yield query, (above, owner)
    return {shared(after, After): sorted(decode(ids)) for after, ids in rows}


def users_of_vanishing_directories() -> Reading[dict[int, list[range]]]:
    """For each job whose directory is being removed, the jobs that name a path in it."""
    query = """SELECT workdir_of, first_job, last_job FROM uses
               WHERE workdir_of IN (SELECT id FROM jobs WHERE workdir_state = 'removing')"""
    found: dict[int, list[range]] = {}
    for directory, first, last in (yield query, ()):
        found.setdefault(directory, []).append(range(first, last + 1))
    return found


def settings(kind: Setting, of: type[T]) -> Reading[dict[str, T]]:
    rows = yield "SELECT name, value FROM settings WHERE kind = ?", (kind,)
    return {name: decode(value, type=of) for name, value in rows}


def jobs(ids: Sequence[int]) -> Reading[list[Job]]:
    found: list[Job] = []
    query = f"SELECT {JOB_COLUMNS} FROM jobs WHERE id IN {EACH}"
    for start in range(0, len(ids), _PAGE):
        found += yield from jobs_in((yield query, (to_json(ids[start : start + _PAGE]),)), {})
    return found


def keys(owner: int, names: Collection[str]) -> Reading[list[Key]]:
    query = f"SELECT * FROM keys WHERE owner = ? AND key IN {EACH}"
    return [Key(*row) for row in (yield query, (owner, to_json(list(names))))]


def content(ids: Collection[int]) -> Reading[Content]:
    query = f"""SELECT id, body, policy, array_id, array_index, attrs, owner
                FROM jobs JOIN descriptions ON digest = description WHERE id IN {EACH}"""
    rows = yield query, (to_json(list(ids)),)
    decoded = {body: decode(body, type=Description) for body in {row["body"] for row in rows}}
    digests = {digest for each in decoded.values() for digest in each.blobs}
    blobs = yield f"SELECT digest, data FROM blobs WHERE digest IN {EACH}", (to_json(digests),)
    recipes = {
        job: Recipe(decoded[body], shared(policy, Policy), array, index, decode(attrs or "{}"), uid)
        for job, body, policy, array, index, attrs, uid in rows
    }
    return Content(recipes, dict(map(tuple, blobs)))


def content_with_restarts(ids: Collection[int]) -> Reading[Content]:
    recipes = (found := (yield from content(ids))).jobs
    query = f"""SELECT job, reason FROM attempts WHERE job IN {EACH} AND claimed_by = 'job'
                ORDER BY job, number"""
    for job, reason in (yield query, (to_json(list(recipes)),)):
        recipes[job].restarts = recipes[job].restarts + 1 if reason in _RESTARTS else 0
    return found


def baselines(ids: Collection[int]) -> Reading[dict[int, Row]]:
    rows = yield f"SELECT * FROM baselines WHERE job IN {EACH}", (to_json(list(ids)),)
    return {row["job"]: row for row in rows}


def notification(name: str) -> Reading[tuple[int, Notification, dict[State, list[int]]]]:
    """As whom to run it, what to run, and its jobs by how they have ended."""
    [row] = yield "SELECT * FROM notifications WHERE name = ?", (name,)
    spans = to_json([(span[0], span[-1]) for span in parse_ids(row["jobs"])])
    query = f"SELECT state, json_group_array(jobs.id) FROM {JOBS_IN_SPANS} GROUP BY 1"
    ends = {State(state): decode(ids) for state, ids in (yield query, (spans,))}
    return row["uid"], decode(row["command"], type=Notification), ends


def expired(cutoffs: Cutoffs, limit: int) -> Reading[tuple[list[int], int]]:
    """Jobs whose directories or records have had their time, and the last such event."""
    found: list[int] = []
    query = """SELECT id FROM jobs
               WHERE retention = ? AND ended_at <= ? AND workdir_state = 'kept' AND NOT keep
               LIMIT ?"""
    for retention, cutoff in cutoffs.workdirs.items():
        found += [row[0] for row in (yield query, (retention, cutoff, limit))]
    found += [row[0] for row in (yield _UNTIDY, (limit,))]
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


def removal_facts(ids: Collection[int]) -> Reading[list[RemovalFacts]]:
    query = f"""
        SELECT id, uid, state, workdir_state, workdir_identity, purge, untidy,
            (SELECT json_group_array(json_array(number, token)) FROM attempts WHERE job = mine.id),
            (SELECT count(*) FROM attempts WHERE job = mine.id AND confirmed_at IS NULL),
            (SELECT jobs.id FROM uses JOIN jobs ON jobs.id BETWEEN first_job AND last_job
             WHERE workdir_of = mine.id AND jobs.uid = mine.uid AND {UNCONFIRMED} LIMIT 1)
        FROM jobs AS mine WHERE id IN {EACH}"""
    return [
        RemovalFacts(
            job, uid, State(state), workdir and WorkdirState(workdir), identity, bool(purge),
            bool(untidy), decode(attempts, type=list[tuple[int, str]]), *rest,
        )
        for job, uid, state, workdir, identity, purge, untidy, attempts, *rest
        in (yield query, (to_json(list(ids)),))
    ]  # fmt: skip


def token_owners(tokens: Collection[str]) -> Reading[dict[str, int]]:
    rows = yield f"SELECT token, uid FROM submissions WHERE token IN {EACH}", (to_json(tokens),)
    return dict(map(tuple, rows))
