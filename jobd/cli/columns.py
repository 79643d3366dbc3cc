"""The columns of `jobd list`. Each has a value to sort by, and a way to show it."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, NamedTuple

from jobd.cli.command import did_you_mean
from jobd.cli.output import full_name, local_time, pairs, why
from jobd.client.command_lines import command_words
from jobd.client.connection import Json
from jobd.wire.states import State
from jobd.wire.units import format_duration, format_size, parse_progress

_BAR_WIDTH = 10


class Column(NamedTuple):
    heading: str
    value: Callable[[Json], Any]  # It returns None where the value is not known.
    text: Callable[[Any], object] = str
    only_if_used: bool = False

    def cell(self, job: Json) -> object:
        value = self.value(job)
        return None if value is None else self.text(value)


Order = Sequence[tuple[Column, bool]]  # The flag says whether the highest value comes first.


def _run_time(job: Json) -> int | None:
    if not job["started_at"]:
        return None
    end = datetime.fromisoformat(job["ended_at"]) if job["ended_at"] else datetime.now(UTC)
    return max(0, round((end - datetime.fromisoformat(job["started_at"])).total_seconds()))


def _field(*path: str) -> Callable[[Json], Any]:
    return lambda job: (job[path[0]] if len(path) > 1 else job).get(path[-1])


def _moment(key: str) -> Callable[[Json], float | None]:
    return lambda job: job[key] and datetime.fromisoformat(job[key]).timestamp()


def _as_time(seconds: float) -> str | None:
    return local_time(datetime.fromtimestamp(seconds, UTC).isoformat())


def progress(job: Json) -> float | None:
    return parse_progress(job["attrs"].get("progress", ""))


def bar(percent: float) -> str:
    done, rest = "━─" if "utf" in sys.stdout.encoding.lower() else "#."
    filled = math.floor(percent * _BAR_WIDTH / 100)
    return f"{(done * filled).ljust(_BAR_WIDTH, rest)} {math.floor(percent):>3}%"


def _other_attrs(job: Json) -> str | None:
    apart = None if progress(job) is None else "progress"
    return pairs({key: value for key, value in job["attrs"].items() if key != apart}) or None


_STATES = list(State)
_PLAIN = (
    "id", "index", "user", "backend", "host", "native_id", "native_state", "priority", "attempt",
    "exit_code", "signal", "cwd", "workdir",
)  # fmt: skip
_KINDS: dict[str, tuple[Callable[[Json], Any], Callable[[Any], object]]] = {
    **{key: (_field(key), str) for key in _PLAIN},
    "name": (
        lambda job: (job["name"], -1 if job["index"] is None else job["index"], full_name(job)),
        lambda value: value[-1],
    ),
    "state": (lambda job: _STATES.index(job["state"]), _STATES.__getitem__),
    "reason": (why, str),
    "time": (_run_time, format_duration),
    "progress": (progress, lambda percent: f"{math.floor(percent)}%"),
    "attrs": (_other_attrs, str),
    "labels": (lambda job: pairs(job["labels"]) or None, str),
    "command": (lambda job: " ".join(command_words(job)) or None, str),
    **{
        key: (_field("resources", key), str)
        for key in ("queue", "account", "cpus", "gpus", "nodes", "tasks")
    },
    "memory": (_field("resources", "memory_bytes"), format_size),
    "time_limit": (_field("resources", "time_limit_seconds"), format_duration),
    "cpu_time": (_field("usage", "cpu_seconds"), format_duration),
    "max_rss": (_field("usage", "max_rss_bytes"), format_size),
    **{key: (_moment(f"{key}_at"), _as_time) for key in ("submitted", "started", "ended")},
}
NAMES = tuple(_KINDS)


def column(name: str) -> Column:
    kind, _, key = name.strip().partition(":")
    kind = kind.lower().replace("-", "_")
    if kind in ("label", "attr") and key:
        return Column(
            key.upper(), lambda job: _naturally(job[f"{kind}s"].get(key)), lambda v: v[-1]
        )
    if kind not in _KINDS or key:
        known = f"; there are {', '.join(NAMES)}, label:KEY and attr:KEY"
        raise ValueError(f"there is no column {name!r}{did_you_mean(name, NAMES) or known}")
    return Column(kind.upper(), *_KINDS[kind])


def _naturally(text: str | None) -> tuple[float, str] | None:
    """Sorts numbers by their size, and puts other text after them."""
    if text is None:
        return None
    try:
        return (math.inf if math.isnan(number := float(text)) else number), text
    except ValueError:
        return math.inf, text


DEFAULT = [
    column(name)._replace(only_if_used=name in ("progress", "attrs"))
    for name in ("id", "name", "state", "backend", "time", "progress", "attrs", "reason")
]


def read_columns(text: str) -> list[Column]:
    return [column(name) for name in text.split(",")]


def read_order(text: str) -> Order:
    return [(column(name.removeprefix("-")), name.startswith("-")) for name in text.split(",")]


def in_order(jobs: Iterable[Json], order: Order, keep: Callable[[Json], Any]) -> Iterable[Any]:
    """Sorts what `keep` takes of each job, as whole jobs are large. Unknown values come last."""
    if not order:
        return map(keep, jobs)
    rows = [(*(each.value(job) for each, _ in order), keep(job)) for job in jobs]
    for at, (_, falling) in reversed(list(enumerate(order))):
        known = sorted((r for r in rows if r[at] is not None), key=itemgetter(at), reverse=falling)
        rows = known + [row for row in rows if row[at] is None]
    return (row[-1] for row in rows)


def tabulate(
    jobs: Iterable[Json], columns: Sequence[Column], order: Order
) -> tuple[list[str], list[list[object]]]:
    """Returns the headings and the rows."""
    rows = list(in_order(jobs, order, lambda job: [each.cell(job) for each in columns]))
    return without_unused(columns, rows)


def without_unused(
    columns: Sequence[Column], rows: list[list[object]]
) -> tuple[list[str], list[list[object]]]:
    shown = [
        at
        for at, each in enumerate(columns)
        if not each.only_if_used or any(row[at] is not None for row in rows)
    ]
    return [columns[at].heading for at in shown], [[row[at] for at in shown] for row in rows]
