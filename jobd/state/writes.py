"""The statements that store a change."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jobd.state.job import Attempt, Job, Submission
from jobd.state.sql import Write, to_json
from jobd.wire.states import Reason, State


class EventRow(NamedTuple):
    at: float
    job: int
    attempt: int
    kind: str
    state: State
    reason: Reason | None
    message: str | None


class Key(NamedTuple):
    uid: int
    key: str
    fingerprint: str
    first_job: int
    last_job: int


class Arrival(NamedTuple):
    """New jobs with ids in a row, alike but for their array indices."""

    first: Job
    indices: Sequence[int | None]
    gid: int
    description: str
    at: float


def blobs(by_digest: Mapping[str, bytes]) -> Write:
    return Write("INSERT OR IGNORE INTO blobs VALUES (?, ?)", by_digest.items())


def descriptions(by_digest: Mapping[str, str]) -> Write:
    return Write("INSERT OR IGNORE INTO descriptions VALUES (?, ?)", by_digest.items())


def arrivals(new: Iterable[Arrival]) -> Write:
    # One statement makes a whole array, many times faster than a row at a time.
    return Write(
        """INSERT INTO jobs (id, array_index, uid, gid, backend, description, resources, throttle,
                             submitted_at, priority, keep)
           SELECT ? + key, value, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM json_each(?)""",
        [
            (job.id, job.uid, gid, job.backend, description, to_json(job.resources),
             to_json(job.throttle), at, job.priority, job.keep, to_json(indices))
            for job, indices, gid, description, at in new
        ],
    )  # fmt: skip


def arrival_events(first_job: int, last_job: int) -> Write:
    return Write(
        """INSERT INTO events (at, job, attempt, kind, state)
           SELECT submitted_at, id, 1, 'state', state FROM jobs WHERE id BETWEEN ? AND ?""",
        [(first_job, last_job)],
    )


def keys(new: Iterable[Key]) -> Write:
    return Write("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", new)


def uses(new: Iterable[tuple[int, int, int]]) -> Write:
    return Write("INSERT INTO uses (workdir_of, first_job, last_job) VALUES (?, ?, ?)", new)


def jobs(changed: Iterable[Job]) -> Write:
    return Write(
        """UPDATE jobs SET state = ?, reason = ?, message = ?, number = ?, token = ?, setbacks = ?,
                           stop = ?, keep = ?, workdir_identity = ?, workdir_state = ?,
                           retention = ?, purge = ?, ended_at = ?
           WHERE id = ?""",
        [
            (job.state, job.reason, job.message, job.number,
             job.attempt.submission.token if job.attempt else None, job.setbacks,
             to_json(job.stop), job.keep, job.workdir_identity, job.workdir_state,
             job.retention, job.purge, job.ended_at, job.id)
            for job in changed
        ],
    )  # fmt: skip


def attempts(changed: Iterable[Attempt]) -> Write:
    return Write(
        f"INSERT OR REPLACE INTO attempts VALUES ({', '.join('?' * 22)})",
        [
            (a.job, a.submission.token, a.number, a.slot, a.claimed_by, a.has_copy, a.native_id,
             a.native_state, a.host, a.outcome, a.exit_code, a.signal, a.usage.cpu_seconds,
             a.usage.wall_seconds, a.usage.max_rss_bytes, a.stdout, a.stderr, a.started_at,
             a.ended_at, a.running_since, a.ran_before, a.confirmed_at)
            for a in changed
        ],
    )  # fmt: skip


def submissions(changed: Iterable[Submission]) -> Write:
    return Write(
        "INSERT OR REPLACE INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (s.token, s.backend, s.driver, s.uid, s.boot_id, s.created_at, s.sent,
             to_json(s.handle), s.has_files)
            for s in changed
        ],
    )  # fmt: skip


def events(new: Iterable[EventRow]) -> Write:
    return Write(
        """INSERT INTO events (at, job, attempt, kind, state, reason, message)
           VALUES (?, ?, ?, ?, ?, ?, ?)""",
        new,
    )


def jobs_dir(path: str) -> Write:
    return Write("UPDATE identity SET jobs_dir = ?", [(path,)])


def probe() -> Write:
    """Changes nothing that matters, but has to reach the disk."""
    return Write("UPDATE identity SET probes = probes + 1", [()])
