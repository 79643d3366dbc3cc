"""An attempt's next deadline: its time limit, its grace, its stall limit or a long block. Pure."""

import math
from enum import Enum, auto

from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.trail import Trail
from jobd.wire.states import State
from jobd.wire.terms import Resources


class Alarm(Enum):
    NOTICE_OF_LIMIT = auto()
    TIME_LIMIT = auto()
    GRACE_OVER = auto()
    STALL = auto()
    BLOCKED = auto()


def next_alarm(trail: Trail, info: BackendInfo) -> tuple[float, Alarm] | None:
    """With its time on the steady clock."""
    job, policy, notice = trail.job, trail.job.policy, trail.attempt.notice
    if job.stop is not None or trail.markers.exit is not None:
        return None
    # A wish may be about to hold the job or extend its limit, so those alarms wait for it.
    if job.state is State.BLOCKED and not (job.holds or job.wishes):
        when = trail.unblocked_at + info.settings.blocked_limit
        return (when, Alarm.BLOCKED) if when < math.inf else None
    if (running_since := trail.clock.running_since) is None:
        return None
    if job.state is State.VACATING and notice is not None:
        return trail.clock.noticed_at + notice.grace, Alarm.GRACE_OVER
    if job.state is not State.RUNNING:
        return None
    alarms = []
    if policy.stall_limit is not None:
        alarms.append((trail.attrs_at + policy.stall_limit, Alarm.STALL))
    if (limit := job.granted.time_limit) is not None and not job.wishes:
        end = running_since + limit - trail.attempt.ran_before
        if policy.preemptible:
            alarms.append((end - notice_of_limit(limit, policy.grace), Alarm.NOTICE_OF_LIMIT))
        elif not (info.traits.enforces_limits or _is_left_to_the_system(job.granted, limit, info)):
            # Batch systems round limits up and enforce them late. A runner needs no help.
            alarms.append((end, Alarm.TIME_LIMIT))
    return min(alarms, key=lambda alarm: alarm[0], default=None)


def _is_left_to_the_system(granted: Resources, limit: float, info: BackendInfo) -> bool:
    can = info.capabilities
    return granted.scripted and can.announces_time_limits and limit % can.time_limit_unit == 0


def notice_of_limit(limit: float, grace: float) -> float:
    """Never so early that an attempt would have no time to work."""
    return grace if grace < limit else limit / 2
