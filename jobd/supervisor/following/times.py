"""When an attempt began and ended, by the daemon's clock. Pure.

Markers have the times of a node's clock, which can be wrong. Those are used only where they fit
what the daemon knows, while the length of a run is right by any clock.
"""

from jobd.jobdirs.records import Claim, Markers

_ROUNDING = 1.0  # Some nodes write whole seconds, and files' times lag the clock a little.


def start(claim: Claim, sent: float, now: float) -> float:
    """Failing all else, it is when the claim was seen."""
    if claim.at is None or claim.at < sent - _ROUNDING:
        return now
    return min(max(claim.at, sent), now)


def span(markers: Markers, sent: float, started: float, now: float) -> tuple[float, float]:
    """Its start and its end, once it has an exit marker. `started` is from `start`."""
    claim, exited = markers.claim, markers.exit
    length = exited.usage.wall_seconds if exited else None
    if claim and exited and claim.at is not None and exited.at is not None:
        # This includes the frame's own work, unless the node's clock was set back meanwhile.
        length = max(length or 0, exited.at - claim.at)
    if length is None:
        return min(started, now), now
    ended = min(started + length, now)
    return min(max(ended - length, sent), ended), ended
