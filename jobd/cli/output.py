"""Everything that is printed goes through here, so that users' text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence

from jobd.client.connection import Json
from jobd.wire.units import format_ids

# Rich needs about a millisecond for a row. Nobody reads a longer table without a pager anyway.
_MAX_STYLED_ROWS = 500


def printable(text: str) -> str:
    """Spells out whatever could act on a terminal or break a line."""
    return text if text.isprintable() else "".join(map(_spelled_out, text))


def _spelled_out(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # How Python holds a byte that is not UTF-8.
        return f"\\x{ord(character) & 0xFF:02x}"
    return character if character.isprintable() else repr(character)[1:-1]


def say(message: str) -> None:
    """Tells the person, on stderr, where it does not mix with data."""
    sys.stderr.write(f"jobd: {printable(message)}\n")


def print_line(text: str) -> None:
    print(printable(text), flush=True)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def print_json_array(items: Iterable[Json]) -> None:
    """An item to a line, each as it comes, so that a million need not be held in memory."""
    before = "["
    for item in items:
        print(before, json.dumps(item), sep="\n", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Styled and fitted on a terminal; elsewhere aligned and whole. None shows as a dash."""
    headings, cells = as_cells(headings), [as_cells(row) for row in rows]
    if sys.stdout.isatty() and len(cells) <= _MAX_STYLED_ROWS:
        from jobd.cli import terminal

        terminal.print_table(headings, cells)
    else:
        _print_aligned([list(headings), *cells])


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Names and their values, leaving out those that are None."""
    cells = [[printable(name), _cell(value)] for name, value in fields if value is not None]
    if sys.stdout.isatty():
        from jobd.cli import terminal

        terminal.print_fields(cells)
    else:
        _print_aligned(cells)


def as_cells(values: Iterable[object]) -> list[str]:
    return [_cell(value) for value in values]


def _cell(value: object) -> str:
    return "-" if value is None else printable(str(value))


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = (cell + " " * (widths[at] - _width(cell)) for at, cell in enumerate(cells))
        print("  ".join([*padded, last]) if last else "  ".join(padded).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))


def name_jobs(ids: Sequence[int]) -> str:
    """Such as "job 7" or "jobs 7-9,12"."""
    return f"job{'' if len(ids) == 1 else 's'} {format_ids(ids)}"


def why(item: Json) -> str:
    """The reason and message of a job or an event."""
    return ": ".join(filter(None, (item["reason"], item["message"])))


def pairs(items: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in items.items())


def full_name(job: Json) -> str:
    return str(job["name"]) if job["index"] is None else f"{job['name']}[{job['index']}]"


def describe(job: Json) -> str:
    """Such as "job 7 (render) failed (exit): it exited with code 1"."""
    verbs = {"failed": "failed", "succeeded": "succeeded", "cancelled": "was cancelled"}
    verb = verbs.get(job["state"], f"is {job['state']}")
    reason = f" ({job['reason']})" if job["reason"] else ""
    message = f": {job['message']}" if job["message"] else ""
    return f"job {job['id']} ({full_name(job)}) {verb}{reason}{message}"


def tally(counts: dict[str, int]) -> str:
    """Such as "3 running, 12 queued"."""
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def local_time(stamp: str | None) -> str | None:
    from datetime import datetime

    return stamp and f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"
