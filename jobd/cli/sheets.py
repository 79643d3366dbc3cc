"""Reading the table or the list of `--each`, as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import islice

from jobd.cli.command import Failure
from jobd.cli.output import say
from jobd.cli.spec_files import label, read_text

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

LINE = "line"
_ROWS_SEARCHED = 50


def column_name(heading: str) -> str:
    """`Sample ID` as `sample_id`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read(path: str, wanted: Set[str]) -> tuple[list[str], Iterator[Row]]:
    """The columns' names, and the rows. The columns that are `wanted` help to find the header."""
    text = read_text(path)
    # A stream has no name to go by.
    is_stream = path == "-" or path.startswith("/dev/")
    if path.lower().endswith((".csv", ".tsv")) or (is_stream and wanted and LINE not in wanted):
        return _table(text, label(path), wanted)
    lines = enumerate(io.StringIO(text), 1)
    return [LINE], ((at, [line.removesuffix("\n")]) for at, line in lines if line.strip())


def _table(text: str, source: str, wanted: Set[str]) -> tuple[list[str], Iterator[Row]]:
    separators = "\t,;" if source.lower().endswith(".tsv") else ",;\t"
    guesses = {each: _header(text, each, wanted) for each in separators}
    separator = max(guesses, key=lambda each: guesses[each][0])
    start, headings = guesses[separator][1]
    # Spaces round cells are layout only in a file whose header is laid out in that way too.
    is_padded = any(heading != heading.strip() for heading in headings)
    rows = _rows(text, separator, source, is_padded)
    titles = 0
    for line, headings in rows:  # noqa: B007
        if line >= start:
            break
        titles += 1
    if titles:
        say(f"{source}: line {start} is the header, and what is above it is left out")
    names = [column_name(heading) for heading in headings]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise Failure(f"{source}, line {start}: the heading {name!r} is repeated")
    return names, _data(rows, headings, source)


def _rows(text: str, separator: str, source: str, is_padded: bool) -> Iterator[Row]:
    """Those that are not empty."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=is_padded, strict=True
    )
    while True:
        line = reader.line_num + 1
        # The yield stays outside: closed at exit, it would look for csv.Error when csv has gone.
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = "a quote is never closed" if "end of data" in str(error) else error
            raise Failure(f"{source}, line {line}: {cause}") from None
        if cells is None:
            return
        if "".join(cells).strip():
            yield line, [cell.strip() for cell in cells] if is_padded else cells


def _header(text: str, separator: str, wanted: Set[str]) -> tuple[tuple[int, int], Row]:
    """The row that is the header if this is the separator, after a score for that guess."""
    rows: list[Row] = []
    with suppress(Failure):  # If it is the separator, the real reading will say what is wrong.
        rows.extend(islice(_rows(text, separator, "", False), _ROWS_SEARCHED))
    if not rows:
        return (0, 0), (1, [])
    widest_title = 0
    for at, (line, cells) in enumerate(rows):
        found = len(wanted & {column_name(cell.strip(' "')) for cell in cells})
        if found and widest_title < max(_filled(cells), 2):
            return (found, _filled(cells)), (line, cells)
        is_set_apart = cells[0].startswith("#") or rows[min(at + 1, len(rows) - 1)][0] > line + 1
        widest_title = 0 if is_set_apart else max(widest_title, _filled(cells))
    [(usual, _)] = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)
    full = (row for row in rows if len(row[1]) >= usual and _filled(row[1]) >= min(usual, 2))
    header = next(full, rows[0])
    # Several cells just above it are no title, but the header of rows that are ragged.
    above = (row for row in rows if row[0] == header[0] - 1 and not row[1][0].startswith("#"))
    return (0, usual), next((row for row in above if _filled(row[1]) > 1), header)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _data(rows: Iterator[Row], headings: list[str], source: str) -> Iterator[Row]:
    width = max((at for at, name in enumerate(headings, 1) if name.strip()), default=0)
    for line, cells in rows:
        if len(cells) != len(headings) and (len(cells) < width or _filled(cells[width:])):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            raise Failure(f"{source}, line {line}: it has {count}, but the header has {width}")
        if width > 1 and cells == headings:
            say(f"{source}, line {line}: it repeats the header, and is left out")
        else:
            yield line, cells
