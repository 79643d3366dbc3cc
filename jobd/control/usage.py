"""The route that sums up usage. A worker's time is its jobs', so it is never added to theirs."""

import math
import time

from msgspec.structs import asdict, replace

from jobd.control.calls import Call, UsageQuery
from jobd.control.service import Service
from jobd.state import queries, usage
from jobd.wire.spec import WORKER_LABEL
from jobd.wire.views import UsageRow

# With any other, the jobs are only some of those that their workers ran.
_COVERING = ("by", "since", "until", "user", "backend")


async def get_usage(service: Service, call: Call) -> list[UsageRow]:
    query, now = call.query(UsageQuery), time.time()
    service.filter(query, call.caller)  # Refuses a time that makes no sense.
    period = (
        queries.moment_in(query.since, now) if query.since else -math.inf,
        queries.moment_in(query.until, now) if query.until else math.inf,
    )
    where = service.filter(replace(query, since=None, until=None), call.caller)
    if query.ids and not query.ids.isdecimal() and WORKER_LABEL not in query.labels:
        where = where._replace(condition=f"{where.condition} AND {queries.NO_WORKER}")
    found = await service.store.read(usage.of_jobs(where, query.by, period), where.few_jobs)
    rows = {row[0]: UsageRow(*row) for row in found}
    is_partial = any(value for name, value in asdict(query).items() if name not in _COVERING)
    if not (is_partial or query.by.startswith("label:")):
        reading = usage.of_workers(query.by, period, now, where.owner, query.user, query.backend)
        for key, workers, seconds in await service.store.read(reading, quick=False):
            row = rows.setdefault(key, UsageRow(key, 0, 0, 0, None, 0, 0, 0, 0, None, None))
            row.workers, row.worker_cpu_seconds = workers, seconds
    return sorted(rows.values(), key=lambda row: (row.key is not None, row.key))
