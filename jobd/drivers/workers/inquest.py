"""What became of an attempt on which no runner has reported. Standard library only."""

from contextlib import suppress

from jobd.drivers.local.protocol import News, Order
from jobd.jobdirs import attrs, markerfiles

_STOPS = ("cancel", "time-limit", "out-of-memory", "signal")
_KILLED_RUNNER = {"stopped": "signal", "error": "its runner was killed"}


def hold(order: Order) -> News | None:
    """The report that is missing, or None if it never started. This blocks, and raises OSError.

    None of its processes may be left. No other worker was given it, so a runner's claim is ours.
    """
    folder = order["dir"]
    claim = markerfiles.read_fields(folder, markerfiles.STARTED)
    if claim is None or claim.get("maker") == "daemon":
        return None
    ended = markerfiles.read_fields(folder, markerfiles.EXITED) or _KILLED_RUNNER
    return {
        "job": order["job"],
        "token": order["token"],
        "claim": {"maker": "runner"}
        | {name: claim.get(name) for name in ("host", "boot_id", "stdout", "stderr")}
        | _numbers(claim, float, "at"),
        "exit": {
            **_numbers(ended, int, "code", "signal"),
            **_numbers(ended, float, "at"),
            "stopped": ended["stopped"] if ended.get("stopped") in _STOPS else None,
            "error": ended.get("error"),
            "noticed": "noticed" in ended,
            "usage": _numbers(ended, float, "cpu_seconds", "wall_seconds")
            | _numbers(ended, int, "max_rss_bytes"),
        },
        "failed": markerfiles.read_note(folder, markerfiles.FAILED),
        "killed": markerfiles.read_note(folder, markerfiles.KILLED),
        "attrs": attrs.read(order["attrs"]).values,
    }


def _numbers(fields: dict[str, str], kind: type[float], *names: str) -> dict[str, float]:
    """A job can write anything in a marker, and one bad value would spoil a whole letter."""
    found = {}
    for name in names:
        with suppress(KeyError, ValueError):
            if 0 <= (number := kind(fields[name])) < 2**53:
                found[name] = number
    return found
