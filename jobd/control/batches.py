"""The route that sums up submissions."""

import time
from collections import defaultdict
from itertools import takewhile

from jobd.control.calls import BatchesQuery, Call
from jobd.control.service import Service
from jobd.state import forecast, summaries
from jobd.wire.states import State
from jobd.wire.units import format_ids
from jobd.wire.views import BatchPage, BatchView


async def get_batches(service: Service, call: Call) -> BatchPage:
    query = call.query(BatchesQuery)
    where, read = service.search(query, call.caller), service.store.read
    among = summaries.in_batches_that_are_over(where) if query.over else where
    page = query.after, query.limit, query.before
    spans = await read(summaries.batch_spans(among, query.live, *page), False)
    counts: defaultdict[int, dict[State, int]] = defaultdict(dict)
    ends: dict[int, list[int]] = {}
    for batch, state, count, first, last in await read(summaries.batch_counts(where, spans), False):
        counts[batch][State(state)] = count
        low, high = ends.get(batch, (first, last))
        ends[batch] = [min(low, first), max(high, last)]
    with_gaps = [[a, z] for batch, (a, z) in ends.items() if sum(counts[batch].values()) <= z - a]
    members = await read(summaries.batch_members(where, with_gaps), not with_gaps)
    outermost = sorted({job for pair in ends.values() for job in pair})
    jobs = {view.id: view for view in await service.viewer.jobs(outermost)}
    views = []
    for batch, (first, last) in sorted(ends.items(), reverse=query.before is not None):
        if first in jobs and last in jobs:  # A record may have expired meanwhile.
            whole = f"{first}-{last}" if first < last else str(first)
            ids = format_ids(members[batch]) if batch in members else whole
            name = _common_name(jobs[first].name, jobs[last].name)
            views.append(BatchView(batch, ids, name, counts[batch], jobs[first]))
            if query.forecast:
                reading = forecast.seconds_left(where, [first, last], counts[batch], time.time())
                views[-1].seconds_left = await read(reading, False)
    return BatchPage(views, spans[-1][0] if len(spans) == query.limit else None)


def _common_name(first: str, last: str) -> str:
    if first == last:
        return first
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    stem = "".join(letter for letter, _ in shared).rstrip("0123456789")
    return f"{stem}*" if stem else f"{first}, ..."
