"""Whether a failed job gets another attempt, and on what terms."""

import math

from msgspec.structs import replace

from jobd.state.job import Job
from jobd.supervisor.common.timers import back_off
from jobd.wire.states import Reason
from jobd.wire.terms import Resources

LONGEST_DELAY = 3600.0
MENDABLE = (
    Reason.EXIT,
    Reason.SIGNAL,
    Reason.TIME_LIMIT,
    Reason.OUT_OF_MEMORY,
    Reason.NODE_FAILURE,
    Reason.STALLED,
    Reason.LOST,
    Reason.MISSING_OUTPUT,
)
_MOST_AVOIDED = 8
_MOST = 2**60


def is_due(job: Job, reason: Reason | None) -> bool:
    return job.retries_used < job.policy.retries and reason in (job.policy.retry_on or MENDABLE)


def delay(job: Job) -> float:
    return back_off(job.retries_used + 1, job.policy.retry_delay, LONGEST_DELAY)


def resources_after(job: Job, reason: Reason | None) -> Resources:
    policy, asked = job.policy, job.resources
    if reason is Reason.OUT_OF_MEMORY and asked.memory:
        asked = replace(asked, memory=min(math.ceil(asked.memory * policy.retry_memory), _MOST))
    if reason is Reason.TIME_LIMIT and asked.time_limit:
        asked = replace(asked, time_limit=min(asked.time_limit * policy.retry_time, _MOST))
    host = job.attempt.host if job.attempt else None
    if policy.retry_elsewhere and host and host not in asked.avoid_nodes:
        asked = replace(asked, avoid_nodes=(*asked.avoid_nodes, host)[-_MOST_AVOIDED:])
    return asked
