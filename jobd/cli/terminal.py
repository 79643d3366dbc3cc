"""Tables and progress for terminals: the only module that imports Rich."""

import time
from collections.abc import Sequence

from rich.console import Console, Group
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
    "down": "red",
    "unhealthy": "red",
}
_JOBS_SHOWN = 5


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _styled(heading: str, cell: str) -> Text:
    return Text(cell, style=_COLOURS.get(cell, "") if heading.lower() == "state" else "")


def print_table(headings: Sequence[str], rows: list[list[str]]) -> None:
    """The last column takes the room that is left, and wraps in it."""
    console = _console()
    widest = max(20, console.width // 4)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True)
    table.add_column(headings[-1], overflow="fold")
    for *cells, last in rows:
        shown = [*(_shortened(cell, widest) for cell in cells), last]
        table.add_row(*map(_styled, headings, shown))
    console.print(table)


def _shortened(text: str, length: int) -> str:
    """Cut in the middle, since it is the end that tells render[7] from render[8]."""
    tail = length // 2
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def print_fields(rows: list[list[str]]) -> None:
    """Long values are left for the terminal to wrap, so that a path can be copied whole."""
    console, width = _console(), max(len(name) for name, _ in rows) + 2
    for name, value in rows:
        line = Text.assemble((name.ljust(width), "bold"), _styled(name, value))
        console.print(line, soft_wrap=True)


class WaitDisplay:
    """A bar on stderr, and under it what is being waited for. It leaves nothing behind."""

    def __init__(self) -> None:
        self._began = time.monotonic()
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
        self._live.update(Group(bar, *lines))
        self._live.start(refresh=True)

    def close(self) -> None:
        self._live.stop()
