"""Tables and progress for terminals: the only module that imports Rich."""

import time
from collections import deque
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console, Group, OverflowMethod
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from jobd.cli.output import describe, printable, tally
from jobd.client.connection import Json
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_duration

_COLOURS: dict[str, str] = {
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.FAILED: "red",
    State.BLOCKED: "red",
    State.ABANDONED: "bold red",
    State.HELD: "yellow",
    State.SUSPENDED: "yellow",
    State.VACATING: "yellow",
    State.FINISHING: "yellow",
    State.CANCELLING: "yellow",
    State.CANCELLED: "magenta",
    "ok": "green",
    "up": "green",
    "healthy": "green",
    "enabled": "green",
    "drained": "yellow",
    "disabled": "yellow",
    "down": "red",
    "unhealthy": "red",
}
_JOBS_SHOWN = 5


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _styled(heading: str, cell: str) -> Text:
    if heading == "PROGRESS":
        return Text(cell, style="green" if "%" in cell else "")
    return Text(cell, style=_COLOURS.get(cell, "") if heading.lower() == "state" else "")


def print_table(headings: Sequence[str], rows: list[list[str]]) -> None:
    console = _console()
    console.print(_table(headings, rows, console.width, wrap=True), crop=False)


def _table(headings: Sequence[str], rows: list[list[str]], room: int, wrap: bool) -> Table:
    """The last column takes the room that is left, and wraps in it or is cut."""
    widths = _widths(headings, rows, room - 2 * (len(headings) - 1))
    # A table of many columns is made wider than the screen, or Rich would drop some of them.
    width = sum(widths) + 2 * (len(widths) - 1)
    table = Table(box=None, pad_edge=False, header_style="bold", width=width)
    for heading, each in zip(headings[:-1], widths, strict=False):
        table.add_column(Text(heading), width=each, no_wrap=True)
    overflow: OverflowMethod = "fold" if wrap else "ellipsis"
    table.add_column(Text(headings[-1]), width=widths[-1], no_wrap=not wrap, overflow=overflow)
    for *cells, last in rows:
        table.add_row(*map(_styled, headings, [*map(_shortened, cells, widths), last]))
    return table


def _widths(headings: Sequence[str], rows: list[list[str]], room: int) -> list[int]:
    """Narrows the widest columns until the last has a useful share. Times and ids stay whole."""
    *whole, last = (max(map(cell_len, column)) for column in zip(headings, *rows, strict=True))
    least = [10 if heading in ("NAME", "ATTRS") else 20 for heading in headings]
    for most in range(max(room, 1), 0, -1):
        widths = [min(width, max(most, floor)) for width, floor in zip(whole, least, strict=False)]
        if sum(widths) + min(last, room // 4) <= room:
            break
    return [*widths, min(last, max(room - sum(widths), 10))]


def _shortened(text: str, length: int) -> str:
    """Cuts a name in the middle, since it is the end that tells render[7] from render[8]."""
    tail = length // 2
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def print_fields(rows: list[list[str]]) -> None:
    """Long values are left for the terminal to wrap, so that a path can be copied whole."""
    console, width = _console(), max(len(name) for name, _ in rows) + 2
    for name, value in rows:
        line = Text.assemble((name.ljust(width), "bold"), _styled(name, value))
        console.print(line, soft_wrap=True)


class Screen:
    """The whole terminal, for a table that is redrawn. What was there comes back afterwards."""

    _OTHER_LINES = 4

    def __init__(self) -> None:
        self._live = Live(
            console=_console(), screen=True, auto_refresh=False, redirect_stdout=False
        )

    def room(self) -> int:
        """Returns how many rows fit."""
        return max(1, self._live.console.height - self._OTHER_LINES)

    def show(
        self,
        counts: dict[str, int],
        headings: list[str],
        rows: list[list[str]],
        trouble: str | None,
    ) -> None:
        total = sum(counts.values())
        top = Text.assemble((f"{total:,} job{'s' * (total != 1)}", "bold"))
        for state in (state for state in State if state in counts):
            top.append(f"  {counts[state]:,} {state}", style=_COLOURS.get(state, ""))
        more = f"and {total - len(rows):,} more; " * (total > len(rows))
        second, bottom = Text(printable(trouble or ""), "bold red"), Text("", "dim")
        bottom.append(f"{more}Ctrl-C to leave")
        for line in (top, second, bottom):
            line.no_wrap, line.overflow = True, "ellipsis"
        table = _table(headings, rows, self._live.console.width, wrap=False)
        self._live.update(Group(top, second, table, bottom))
        self._live.start()
        self._live.refresh()

    def close(self) -> None:
        self._live.stop()


class Pace:
    """How fast jobs end. Only the latest changes count, so that a slow start is forgotten."""

    def __init__(self) -> None:
        self._changes: deque[tuple[float, int]] = deque(maxlen=200)

    def describe(self, now: float, final: int, total: int) -> str:
        """Such as "12/min, about 5m left"; or nothing, until a job has been seen to end."""
        if self._changes and final < self._changes[-1][1]:  # Some have been retried.
            self._changes.clear()
        if not self._changes or final > self._changes[-1][1]:
            self._changes.append((now, final))
        then, before = self._changes[0]
        if final == before:
            return ""
        rate = (final - before) / (now - then)
        unit, seconds = ("s", 1) if rate >= 1 else ("min", 60) if rate >= 1 / 60 else ("h", 3600)
        left = (total - final) / rate
        rounded = max(1, round(left)) if left < 600 else 60 * round(left / 60)
        return f"{round(rate * seconds, 1):,g}/{unit}, about {format_duration(rounded)} left"


class WaitDisplay:
    """A bar on stderr, and under it what is being waited for. It leaves nothing behind."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._pace = Pace()
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(console=_console(stderr=True), transient=True, redirect_stdout=False)

    def show(self, progress: Json) -> None:
        counts = progress["counts"]
        total = sum(counts.values())
        final = sum(count for state, count in counts.items() if state in FINAL)
        elapsed = format_duration(int(time.monotonic() - self._began))
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            self._spinner,
            ProgressBar(total, final, width=24, complete_style="green"),
            Text.assemble(f"{final:,}/{total:,}  {tally(counts)}  ", (elapsed, "dim")),
        )
        jobs = progress["jobs"][:_JOBS_SHOWN]
        lines = [Text(f"  {printable(describe(job))}") for job in jobs]
        if more := total - final - len(jobs):
            lines.append(Text(f"  and {more:,} more", style="dim"))
        if pace := self._pace.describe(time.monotonic(), final, total):
            lines.insert(0, Text(f"  {pace}", style="bold"))
        self._live.update(Group(bar, *lines))
        self._live.start(refresh=True)

    def close(self) -> None:
        self._live.stop()
