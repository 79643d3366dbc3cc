"""How many jobs were running and waiting at past moments, worked out from their records."""

from collections.abc import Iterable
from itertools import accumulate

from jobd.state.queries import Filter, check_access
from jobd.state.sql import Reading, Row

# Each gives periods. One that is not over has no `until`.
_UNFINISHED = """SELECT submitted_at AS since, ended_at AS until FROM jobs
                 WHERE coalesce(ended_at, ?1) >= ?1 AND {}"""
# A start is by its node's clock, which may be behind the daemon's. From its exit until that is
# confirmed, a job neither runs nor waits.
_STARTED = """SELECT max(started_at, submitted_at) AS since, attempts.ended_at AS exit,
                     coalesce(confirmed_at, jobs.ended_at) AS until
              FROM jobs CROSS JOIN attempts ON attempts.job = jobs.id
              WHERE coalesce(jobs.ended_at, ?1) >= ?1 AND started_at NOT NULL AND {}"""
# Between an end and `jobd retry` a job was not waiting, which only its history still shows.
_BEFORE_A_RETRY = """SELECT ending.at AS since, retry.at AS until
    FROM events AS retry CROSS JOIN events AS ending ON ending.seq =
        (SELECT max(seq) FROM events WHERE job = retry.job AND seq < retry.seq AND kind = 'state')
    WHERE retry.seq > coalesce((SELECT seq FROM events WHERE at < ?1 ORDER BY seq DESC LIMIT 1), 0)
      AND retry.kind = 'state' AND retry.state = 'waiting' AND retry.message NOT NULL
      AND ending.state IN ('succeeded', 'failed', 'cancelled')
      AND EXISTS (SELECT * FROM jobs WHERE id = retry.job AND {})"""
# The number of the first moment that is after that time.
_MOMENT = "max(0, CAST(({} - ?1) / ?2 + 1 AS INTEGER))"


def running_and_waiting(
    where: Filter, first: float, step: float, moments: int
) -> Reading[tuple[list[int], list[int]]]:
    """The counts at `first`, and at each `step` after it."""
    yield from check_access(where)

    def counted(periods: str, *times: str) -> tuple[str, tuple[object, ...]]:
        columns = ", ".join(map(_MOMENT.format, ("since", "until", *times)))
        query = f"""SELECT count(*), {columns} FROM ({periods.format(where.condition)})
                    GROUP BY {columns}"""
        return query, (first, step, *where.parameters)

    live = _open_at_each((yield counted(_UNFINISHED)), moments)
    ended = _open_at_each((yield counted(_BEFORE_A_RETRY)), moments)
    rows = yield counted(_STARTED, "coalesce(min(exit, until), exit, until)")
    started = _open_at_each((row[:3] for row in rows), moments)
    running = _open_at_each(((count, since, left) for count, since, _, left in rows), moments)
    return running, [max(0, a - b - c) for a, b, c in zip(live, ended, started, strict=True)]


def _open_at_each(periods: Iterable[Row], moments: int) -> list[int]:
    changes = [0] * (moments + 1)
    for count, since, until in periods:
        end = moments if until is None else min(until, moments)
        # Whatever is not over counts now, even if it began by a clock that is ahead.
        start = min(since, moments - 1 if until is None else end)
        changes[start] += count
        changes[end] -= count
    return list(accumulate(changes[:moments]))
