"""The statements that store a change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from jobd.state.job import BLOB_FIELDS, Attempt, Job, Notification, Setting, Submission
from jobd.state.sql import EACH, Write, to_json
from jobd.wire.states import Reason, State


class EventRow(NamedTuple):
    at: float
    job: int | None
    attempt: int | None
    kind: str
    state: State | None
    reason: Reason | None
    message: str | None
    data: str | None = None


_NAMED_EVENT = "SELECT " + ", ".join(f"? AS {name}" for name in EventRow._fields)
_MANY_EVENTS = 100


class Key(NamedTuple):
    owner: int
    key: str
    fingerprint: str
    first_job: int
    last_job: int
    fields: str | None = None


class Arrival(NamedTuple):
    """New jobs with ids in a row, alike but for their array indices."""

    first: Job
    indices: Sequence[int | None]
    owner: int
    gid: int
    description: str
    batch: int | None = None
    deed: int | None = None


class _Addition(Write):
    """Part of storing a request's new jobs. It reads and replaces nothing of another request's."""


def merged(writes: Iterable[Write]) -> list[Write]:
    """Requests that come together share their statements, since each is a call between threads."""
    result: list[Write] = []
    for are_additions, run in groupby(writes, lambda write: isinstance(write, _Addition)):
        if are_additions:
            alike = defaultdict[str, list[Sequence[object]]](list)
            for statement, rows in run:
                alike[statement] += rows
            result += [Write(statement, rows) for statement, rows in alike.items() if rows]
        else:
            result += run
    return result


def blobs(by_digest: Mapping[str, bytes]) -> Write:
    return _Addition("INSERT OR IGNORE INTO blobs VALUES (?, ?)", by_digest.items())


def descriptions(by_digest: Mapping[str, str]) -> Write:
    return _Addition("INSERT OR IGNORE INTO descriptions VALUES (?, ?)", by_digest.items())


def arrivals(new: Iterable[Arrival]) -> Write:
    # One statement makes a whole array, many times faster than a row at a time.
    return _Addition(
        f"""INSERT INTO jobs (id, array_index, array_id, uid, owner, gid, user, backend,
                              description, application, throttle, after, submitted_at, resources,
                              policy, priority, trusted, holds, keep, state, files, batch, deed,
                              serves, place)
            SELECT ? + key, value, {_marks(23)} FROM json_each(?)""",
        [
            (job.id, job.array_id, job.uid, owner, gid, job.user,
             job.backend, description, job.application, to_json(job.throttle), to_json(job.after),
             job.submitted_at, to_json(job.resources), to_json(job.policy), job.priority,
             job.trusted, job.holds, job.keep, job.state, job.files, batch, deed,
             job.serves, job.place, to_json([*indices]))
            for job, indices, owner, gid, description, batch, deed in new
        ],
    )  # fmt: skip


def arrival_events(first_job: int, last_job: int) -> Write:
    return _Addition(
        """INSERT INTO events (at, job, attempt, kind, state)
           SELECT submitted_at, id, 1, 'state', state FROM jobs WHERE id BETWEEN ? AND ?""",
        [(first_job, last_job)],
    )


def hide(ids: range) -> Write:
    return Write(
        """UPDATE identity SET hidden_first = ?, hidden_last = ?, hidden_events =
               coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'events'), 0)""",
        [(ids[0], ids[-1])],
    )


def reveal() -> Write:
    return Write(
        "UPDATE identity SET hidden_first = 0, hidden_last = -1, hidden_events = NULL", [()]
    )


def delete_hidden(ids: range) -> list[Write]:
    return [
        Write(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", [(ids[0], ids[-1])])
        for table, column in (("jobs", "id"), ("events", "job"))
    ]


def delete_what_names_hidden_jobs() -> list[Write]:
    hidden = "EXISTS (SELECT * FROM identity WHERE first_job BETWEEN hidden_first AND hidden_last)"
    return [Write(f"DELETE FROM {table} WHERE {hidden}", [()]) for table in ("keys", "uses")]


def keys(new: Iterable[Key]) -> Write:
    return _Addition("INSERT INTO keys VALUES (?, ?, ?, ?, ?, ?)", new)


def uses(new: Iterable[tuple[int, int, int]]) -> Write:
    return _Addition("INSERT OR IGNORE INTO uses VALUES (?, ?, ?)", new)


def revision(job: Job, description: str, deed: int | None) -> Write:
    return Write(
        """UPDATE jobs SET backend = ?, application = ?, files = ?, description = ?, deed = ?,
                           place = ?
           WHERE id = ?""",
        [(job.backend, job.application, job.files, description, deed, job.place, job.id)],
    )


def baselines(staged: Sequence[tuple[Job, str | None, list[str], list[str]]]) -> list[Write]:
    """Each job comes with its `inputs`, `before` and `copies`."""
    return [
        Write("INSERT OR IGNORE INTO baselines (job) VALUES (?)", [(e[0].id,) for e in staged]),
        Write(
            "UPDATE baselines SET inputs = ?, copies = ? WHERE job = ?",
            [(inputs, to_json(copies), job.id) for job, inputs, _, copies in staged if inputs],
        ),
        # What an earlier attempt has made still counts, so only one that never ran is replaced.
        Write(
            """UPDATE baselines SET before = ?1, attempt = ?2, renew = 0
               WHERE job = ?3 AND coalesce(attempt, ?2) = ?2""",
            [(to_json(before), job.number, job.id) for job, _, before, _ in staged],
        ),
    ]


def results_made(job: int, paths: list[bytes]) -> Write:
    return Write("UPDATE baselines SET made = ? WHERE job = ?", [(to_json(paths), job)])


def start_afresh(job: int, renew: bool) -> Write:
    update = "UPDATE baselines SET attempt = NULL, made = NULL, renew = ? WHERE job = ?"
    return Write(update, [(renew, job)])


def forget_attempts(jobs: Iterable[Job], token: str) -> Write:
    """For those that were never sent, and have moved to another submission."""
    rows = [(job.id, token) for job in jobs]
    return Write("DELETE FROM attempts WHERE job = ? AND token = ?", rows)


def notification(name: str, uid: int, jobs: str, command: Notification) -> Write:
    row = name, uid, jobs, to_json(command)
    return Write("INSERT INTO notifications VALUES (?, ?, ?, ?)", [row])


def forget_notification(name: str) -> Write:
    return Write("DELETE FROM notifications WHERE name = ?", [(name,)])


def jobs(changed: Iterable[Job]) -> list[Write]:
    """Jobs that have changed alike share a statement, which is much faster than one for each."""
    alike = defaultdict[tuple[object, ...], list[int]](list)
    for job in changed:
        alike[
            job.state, job.reason, job.message, job.number,
            job.attempt.submission.token if job.attempt else None, job.setbacks, job.stop, job.keep,
            job.workdir_identity, job.workdir_state, job.retention, job.purge, job.ended_at,
            job.untidy,
        ].append(job.id)  # fmt: skip
    update = """UPDATE jobs SET state = ?, reason = ?, message = ?, number = ?, token = ?,
                    setbacks = ?, stop = ?, keep = ?, workdir_identity = ?, workdir_state = ?,
                    retention = ?, purge = ?, ended_at = ?, untidy = ?"""
    rows = [((*row[:6], to_json(row[6]), *row[7:]), ids) for row, ids in alike.items()]
    made = (
        Write(f"{update} WHERE id = ?", [(*row, *ids) for row, ids in rows if len(ids) == 1]),
        Write(
            f"{update} WHERE id IN {EACH}", [(*row, to_json(ids)) for row, ids in rows if ids[1:]]
        ),
    )
    return [write for write in made if write.rows]


def terms(changed: Iterable[Job]) -> Write:
    return Write(
        """UPDATE jobs SET resources = ?, policy = ?, priority = ?, trusted = ?, favored = ?,
                           holds = ?, attrs = ?, retries_used = ?, not_before = ?, unproven = ?,
                           wishes = ?, attrs_logged = ?
           WHERE id = ?""",
        [
            (to_json(job.resources), to_json(job.policy), job.priority, job.trusted, job.favored,
             job.holds, to_json(job.attrs), job.retries_used, job.not_before, job.unproven,
             to_json(job.wishes or None), job.attrs_logged, job.id)
            for job in changed
        ],
    )  # fmt: skip


def tallies(changed: Mapping[tuple[str, State], int]) -> Write:
    rows = [(backend, state, count) for (backend, state), count in changed.items()]
    return Write("INSERT OR REPLACE INTO tallies VALUES (?, ?, ?)", rows)


def attempts(changed: Iterable[Attempt]) -> Write:
    return Write(
        f"INSERT OR REPLACE INTO attempts VALUES ({_marks(34)})",
        [
            (a.job, a.submission.token, a.number, a.slot, a.claimed_by, a.has_copy, a.withdrawn,
             to_json(a.notice), to_json(a.attrs_due or None), a.native_id, a.native_state, a.host,
             to_json(a.nodes or None), to_json(a.dead_nodes or None), a.listed_start,
             a.outcome, a.exit_code, a.signal, a.usage.cpu_seconds,
             a.usage.wall_seconds, a.usage.max_rss_bytes, to_json(a.usage.reports or None),
             a.stdout, a.stderr, a.started_at, a.ended_at, a.running_since, a.ran_before,
             a.confirmed_at, a.reason, a.message, to_json(a.granted), a.sent_limit, a.sweep_mark)
            for a in changed
        ],
    )  # fmt: skip


def submissions(changed: Iterable[Submission]) -> Write:
    return Write(
        f"INSERT OR REPLACE INTO submissions VALUES ({_marks(13)})",
        [
            (s.token, s.backend, s.driver, s.uid, to_json(s.resources), s.cpu_factor, s.boot_id,
             s.created_at, s.sent, to_json(s.handle), s.has_files, s.worker, s.place)
            for s in changed
        ],
    )  # fmt: skip


def events(new: Sequence[EventRow]) -> Write:
    """A large commit often has the same one or two events for every job. SQLite repeats them."""
    insert = f"INSERT INTO events ({', '.join(EventRow._fields)})"
    period = 2 if len(new) > 1 and new[0].job == new[1].job else 1
    if len(new) < _MANY_EVENTS or not _repeats(new, period):
        return Write(f"{insert} VALUES ({_marks(8)})", new)
    pattern = " UNION ALL ".join([_NAMED_EVENT] * period)
    jobs = to_json([row.job for row in new[::period]])
    return Write(
        f"""{insert} SELECT at, value, attempt, kind, state, reason, message, data
            FROM json_each(?) CROSS JOIN ({pattern})""",
        [(jobs, *chain.from_iterable(new[:period]))],
    )


def _repeats(rows: Sequence[EventRow], period: int) -> bool:
    jobs = [row.job for row in rows[::period]]
    return all(
        [row.job for row in rows[place::period]] == jobs
        and len({(row[0], row[2:]) for row in rows[place::period]}) == 1
        for place in range(period)
    )


def forget_attrs_events(job: int) -> Write:
    return Write("DELETE FROM events WHERE job = ? AND kind = 'attrs'", [(job,)])


def setting(kind: Setting, name: str, value: object) -> Write:
    """None removes it."""
    if value is None:
        return Write("DELETE FROM settings WHERE kind = ? AND name = ?", [(kind, name)])
    return Write("INSERT OR REPLACE INTO settings VALUES (?, ?, ?)", [(kind, name, to_json(value))])


def expire_events(through: int) -> list[Write]:
    return [
        Write("DELETE FROM events WHERE seq <= ?", [(through,)]),
        Write("UPDATE identity SET expired_through = max(expired_through, ?)", [(through,)]),
    ]


def expire_records(ids: Sequence[int]) -> list[Write]:
    """Their events stay until their own time, so that no cursor expires with them."""
    chosen = [(to_json(ids),)]
    return [
        Write(f"DELETE FROM {table} WHERE {column} IN {EACH}", chosen)
        for table, column in (
            ("jobs", "id"),
            ("attempts", "job"),
            ("baselines", "job"),
            ("uses", "workdir_of"),
        )
    ]


def collect_garbage() -> list[Write]:
    """Drops whatever only expired records referred to. It reads whole tables."""
    digests = " UNION ".join(
        f"SELECT coalesce(json_extract(body, '$.{name}'), '') FROM descriptions"
        for name in BLOB_FIELDS
    )
    unused = "NOT EXISTS (SELECT * FROM jobs WHERE id BETWEEN first_job AND last_job)"
    statements = (
        "DELETE FROM descriptions WHERE digest NOT IN (SELECT description FROM jobs)",
        f"DELETE FROM blobs WHERE digest NOT IN ({digests})",
        "DELETE FROM submissions WHERE NOT has_files AND token NOT IN (SELECT token FROM attempts)",
        f"DELETE FROM keys WHERE {unused}",
        f"DELETE FROM uses WHERE {unused}",
    )
    return [Write(statement, [()]) for statement in statements]


def jobs_dir(path: str) -> Write:
    return Write("UPDATE identity SET jobs_dir = ?", [(path,)])


def probe() -> Write:
    """Changes nothing that matters, but has to reach the disk."""
    return Write("UPDATE identity SET probes = probes + 1", [()])


def _marks(count: int) -> str:
    return ", ".join("?" * count)
