"""How long the rest of a submission will take, at the pace that it has had lately."""

from collections.abc import Mapping
from statistics import fmean

from jobd.state.queries import Filter
from jobd.state.searching import CURRENT_ATTEMPT
from jobd.state.sql import UNCONFIRMED, Reading
from jobd.wire.states import State
from jobd.wire.units import parse_progress

_TO_START = (State.WAITING, State.SUBMITTING, State.QUEUED)
_SAMPLE = 200  # So many successes give the usual length of a job.
_LATELY_SECONDS, _LATELY_JOB_LENGTHS = 300, 5
_NEARLY_DONE = 0.9  # For a job that is overdue, and reports no progress.


def seconds_left(
    where: Filter, span: list[int], counts: Mapping[State, int], now: float
) -> Reading[float | None]:
    """None if there is nothing to go by. Jobs that wait for a person are left out."""
    to_start = sum(counts.get(state, 0) for state in _TO_START)
    if not to_start and State.RUNNING not in counts:
        return None
    started = f"""FROM jobs CROSS JOIN attempts ON {CURRENT_ATTEMPT}
                  WHERE jobs.id BETWEEN ? AND ? AND {where.condition} AND started_at NOT NULL"""
    given = (*span, *where.parameters)
    query = f"""SELECT started_at, json_extract(attrs, '$.progress') {started}
                AND {UNCONFIRMED} AND state = 'running'"""
    running = [(max(now - at, 0.001), _share(progress)) for at, progress in (yield query, given)]
    usual = None
    if State.SUCCEEDED in counts:
        query = f"""SELECT avg(took) FROM (SELECT max(jobs.ended_at - started_at, 0.001) AS took
                    {started} AND state = 'succeeded' ORDER BY jobs.id DESC LIMIT {_SAMPLE})"""
        [(usual,)] = yield query, given
    elif lengths := [age / share for age, share in running if share]:
        usual = fmean(lengths)
    if usual is None:
        return None
    window = max(_LATELY_SECONDS, _LATELY_JOB_LENGTHS * usual)
    # A job counts for the part of it that lies inside the window. One that failed early has done
    # only some of a job's work, or a burst of quick failures would promise an early end.
    query = f"""SELECT max(?1 - started_at), total(
                    max(jobs.ended_at - max(started_at, ?1 - ?2), 0.001)
                    / max(jobs.ended_at - started_at, 0.001, (state = 'failed') * ?3))
                {started} AND state IN ('succeeded', 'failed') AND jobs.ended_at > ?1 - ?2"""
    [(oldest, ended)] = yield query, (now, window, usual, *given)
    shares = [(age, share or min(age / usual, _NEARLY_DONE)) for age, share in running]
    return _at_that_pace(to_start, shares, ended, oldest or 0, window)


def _share(progress: str | None) -> float:
    return (parse_progress(progress or "") or 0) / 100


def _at_that_pace(
    to_start: int, running: list[tuple[float, float]], ended: float, oldest: float, window: float
) -> float | None:
    """`running` has each job's age, and the share of it that is done. Work is counted in jobs."""
    slowest = max((age * (1 - share) / share for age, share in running), default=0.0)
    if not to_start:
        return slowest
    work = ended + sum(share * min(1, window / age) for age, share in running)
    if work <= 0:
        return None
    took = min(window, max([oldest, *(age for age, _ in running)]))
    return max(slowest, (to_start + sum(1 - share for _, share in running)) * took / work)
