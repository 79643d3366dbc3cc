"""Which failures are alike, for `jobd failures` and the status page."""

import re
from collections.abc import Iterable

from jobd.client.connection import Json
from jobd.wire.units import format_ids

_ALIKE = ("reason", "exit_code", "signal")


def likeness(failure: Json) -> tuple[object, ...]:
    """What the failures in a group share."""
    # One fault gives each row of a sweep its own line, as with `out/S1` and `out/S2`.
    line = re.sub("[0-9]+", "0", failure["last_line"] or "")
    return (*(failure[name] for name in _ALIKE), line, failure["unreadable"] is None)


def grouped(failures: Iterable[Json]) -> list[Json]:
    """The largest group comes first."""
    alike: dict[tuple[object, ...], list[Json]] = {}
    for failure in failures:
        alike.setdefault(likeness(failure), []).append(failure)
    return [*map(_group, sorted(alike.values(), key=len, reverse=True))]


def _group(jobs: list[Json]) -> Json:
    """Its `message`, `last_line` and `unreadable` are those of its first job."""
    first = {name: value for name, value in jobs[0].items() if name != "id"}
    ids, lines = format_ids(job["id"] for job in jobs), {job["last_line"] for job in jobs}
    return {"count": len(jobs), "ids": ids, **first, "lines_differ": len(lines) > 1}
