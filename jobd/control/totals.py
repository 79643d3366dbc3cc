"""The routes that count the caller's jobs: by state, by cause of failure, and over time."""

import math
import time
from collections import Counter

from jobd.control import health
from jobd.control.calls import ActivityQuery, Call, SearchQuery
from jobd.control.service import Service
from jobd.control.viewer import moment
from jobd.state import activity, summaries
from jobd.wire.states import Reason, State
from jobd.wire.units import format_ids
from jobd.wire.views import Activity, CauseView, Counts

_MOST_IDS = 1000  # They fit one page of `/v1/failures`.
_STEPS = 120


async def get_counts(service: Service, call: Call) -> Counts:
    where = service.search(call.query(SearchQuery), call.caller)
    if where.parameters:
        found = await service.store.read(summaries.counts(where), where.few_jobs)
    else:  # Memory has the counts of all jobs, so none need be read.
        found = sum(map(Counter, health.jobs_by_backend(service).values()), Counter())
    return Counts({state: found[state] for state in State if state in found}, where.owner is None)


async def get_causes(service: Service, call: Call) -> list[CauseView]:
    where = service.search(call.query(SearchQuery), call.caller)
    return [
        CauseView(
            cause=row["cause"],
            reason=row["reason"] and Reason(row["reason"]),
            message=row["message"],
            exit_code=row["exit_code"],
            signal=row["signal"],
            count=len(ids),
            replaced=row["replaced"],
            ids=format_ids(ids[-_MOST_IDS:]),
            last_at=moment(row["last_at"]),
        )
        for row, ids in await service.store.read(summaries.causes(where), where.few_jobs)
    ]


async def get_activity(service: Service, call: Call) -> Activity:
    query, now = call.query(ActivityQuery), time.time()
    where, step = service.search(query, call.caller), query.seconds / _STEPS
    # At whole steps, so that the past looks the same in every answer.
    first = (math.floor(now / step) + 1 - _STEPS) * step
    reading = activity.running_and_waiting(where, first, step, _STEPS + 1)
    # Even for one job, it goes through all the events of the period.
    running, waiting = await service.store.read(reading, quick=False)
    return Activity(moment(first), step, running, waiting)
