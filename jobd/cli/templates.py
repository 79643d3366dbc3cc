"""Text with a row's placeholders in it: read once, and then filled in for each row."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from jobd.cli.command import did_you_mean
from jobd.cli.sheets import column_name
from jobd.wire.placeholders import ALL, NUMBERS, VARIABLE, pieces, spelled

_PARTS = ("name", "stem", "parent")
# Other braces, such as those of `a{3}`, `{a,b}` and `{print $1}`, are no placeholders.
_WORD = r"[^\W\d][\w-]*(?:\.[\w-]+)*"
_WHOLE_NUMBER = re.compile("-?(0|[1-9][0-9]*)")

# A row's number from 1, and its cells.
Fill = Callable[[int, Sequence[str]], str]


class Slot(NamedTuple):
    """One placeholder. Without `fill`, it is for the daemon or the node."""

    word: str
    fill: Fill | None = None
    is_path: bool = False  # So it may not be empty.
    is_number: bool = False


Parts = list[tuple[str, Slot | None]]  # Literal text, each piece with the placeholder after it.


def columns_named(text: str) -> Iterator[str]:
    """Those that the text may ask for, as far as one can tell before the header is known."""
    for _, word in _placeholders(text, r"[^\W\d][\w .()/%-]*(?<! )"):
        if word and not re.fullmatch(ALL, word):
            yield column_name(re.sub(rf"^row\.|\.({'|'.join(_PARTS)})$", "", word))


def _placeholders(text: str, words: str) -> Iterator[tuple[str, str | None]]:
    held = ""
    for literal, word in pieces(text, words):
        if word and literal.endswith("$"):  # It is the shell's.
            held += f"{literal}{{{word}}}"
        else:
            yield held + literal, word
            held = ""


class Columns:
    """Reads text against one header. Its methods raise ValueError."""

    def __init__(self, names: Sequence[str]) -> None:
        self.positions = {name: at for at, name in enumerate(names) if name}
        self.used: set[str] = set()  # The placeholders, as they were written.
        self.read: set[str] = set()  # The columns that they stand for.
        spellings = "|".join(re.escape(name).replace("_", r"[\s_-]+") for name in self.positions)
        self._words = rf"{VARIABLE}|{_WORD}|(?:row\.)?(?i:{spellings})(?:\.\w+)?"

    def listed(self) -> str:
        names = (f"row.{n}" if re.fullmatch(NUMBERS, n) else n for n in self.positions)
        return ", ".join(f"{{{name}}}" for name in names)

    def parse(self, text: str, is_path: bool = False) -> Parts:
        found = list(_placeholders(text, self._words))
        parts: Parts = []
        for at, (literal, word) in enumerate(found):
            slot = self._slot(word) if word else None
            if slot and (is_path or literal.endswith("/") or found[at + 1][0].startswith("/")):
                slot = slot._replace(is_path=True)
            parts.append((literal, slot))
        return parts

    def _slot(self, word: str) -> Slot:
        self.used.add(word)
        if word == "index":
            return Slot(word, lambda number, _: str(number))
        if re.fullmatch(ALL, word):
            return Slot(word)
        for name in (word, word.removeprefix("row.")):
            if (at := self.positions.get(column_name(name))) is not None:
                self.read.add(column_name(name))
                return Slot(word, _cell(at))
            name, _, part = name.rpartition(".")
            if part in _PARTS and (at := self.positions.get(column_name(name))) is not None:
                return Slot(word, _part_of_cell(at, part), is_path=True)
        hint = did_you_mean(word, self.positions).removesuffix("?")
        raise ValueError(
            f"there is no column for {{{word}}}{(hint and hint + '?') or '.'} The file gives"
            f" {self.listed()}; write {{{{{word}}}}} for the text itself"
        )


def _cell(at: int) -> Fill:
    return lambda _, cells: cells[at]


def _part_of_cell(at: int, part: str) -> Fill:
    return lambda _, cells: cells[at].strip() and str(getattr(PurePosixPath(cells[at]), part))


def with_environment(parts: Parts, variables: Mapping[str, str]) -> Parts:
    """For text that the node does not fill in, `{env:NAME}` is what the job is submitted with."""

    def known(slot: Slot) -> Slot:
        if not re.fullmatch(VARIABLE, slot.word):
            return slot
        if (value := variables.get(slot.word.removeprefix("env:"))) is None:
            raise ValueError(
                f"{{{slot.word}}} is not set here; --shell can read a variable where the job runs"
            )
        return slot._replace(fill=lambda *_: value)

    return [(literal, slot and known(slot)) for literal, slot in parts]


def filler(parts: Parts, later: str | None, is_pattern: bool = False) -> Fill:
    """`later` are the words that the daemon or the node will look for in the result."""
    for _, slot in parts:
        if slot and not slot.fill and not later:
            raise ValueError(f"{{{slot.word}}} is not known until the job is stored; use {{index}}")

    def fill(number: int, cells: Sequence[str]) -> str:
        text, done = "", []
        for literal, slot in parts:
            text += literal
            if slot is None:
                break
            if slot.fill is None:
                done.append((text, slot.word))
                text = ""
                continue
            value = slot.fill(number, cells)
            if slot.is_path and not value.strip():
                raise ValueError(f"{{{slot.word}}} is empty, and it is used in a path")
            if slot.is_number and not _WHOLE_NUMBER.fullmatch(value):
                raise ValueError(
                    f"{{{slot.word}}} is used in arithmetic, but {value!r} is not a whole number"
                    " without leading zeros"
                )
            text += glob.escape(value) if is_pattern and glob.has_magic(value) else value
        return spelled([*done, (text, None)], later) if later and (done or "{" in text) else text

    return fill
