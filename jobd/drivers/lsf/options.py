"""Reading bsub's options, and telling which would break supervision."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, by_name, clock_seconds, sole, words_in_lines

# Options that would break supervision, each with the end of a sentence that says why.
RESERVED = by_name(
    ("J", "jobd gives the job its name; use --name and --array"),
    ("Jd", "jobd finds its jobs by their description; use --label"),
    ("o oo e eo outdir", "jobd opens the output itself; use --stdout and --stderr"),
    ("i is", "jobd opens the input itself; redirect it in the command"),
    ("cwd", "jobd changes directory itself; use --cwd"),
    ("env", "jobd sets the environment itself; use --env"),
    ("f", "a late copy of the job would overwrite the files; use --input"),
    ("r Q k mig", "an attempt must never run twice; use --retries"),
    ("Ep", "it could still be running when the job's directory is removed; use --after"),
    ("clusters", "jobd could not follow the job; add a backend there"),
    ("K", "jobd needs the job's id at once; use `jobd run`"),
    ("I Ip Is IS ISp ISs IX XF tty", "jobs are not interactive"),
    ("Zs pack json yaml jsdl jsdl_strict", "it would replace the job's command"),
    ("h V", "nothing would be submitted"),
)

_FLAGS = {
    "ar", "B", "H", "h", "hl", "I", "Ip", "Is", "IS", "ISp", "ISs", "IX", "K", "N", "Ne", "r",
    "rn", "ti", "tty", "ul", "V", "x", "XF", "Zs",
}  # fmt: skip
_NUMERIC = {"b", "C", "c", "D", "F", "M", "n", "p", "S", "T", "t", "v", "W"}
_VALUED = (_NUMERIC | RESERVED.keys() | {
    "a", "alloc_flags", "app", "cn_cu", "cn_mem", "core_isolation", "csm", "data", "datagrp", "E",
    "eptl", "ext", "extsched", "freq", "G", "g", "gpu", "hostfile", "jobaff", "jsm", "L", "ln_mem",
    "ln_slots", "Lp", "m", "network", "nnodes", "notify", "P", "ptl", "q", "R", "rcacct", "rnc",
    "s", "sla", "smt", "sp", "stage", "step_cgroup", "U", "u", "w", "wa", "We", "wt",
}) - _FLAGS  # fmt: skip


class Option(NamedTuple):
    name: str
    value: str | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return (f"-{self.name}",) if self.value is None else (f"-{self.name}", self.value)

    def __str__(self) -> str:
        """As it stands in a `#BSUB` line."""
        if self.value is None or re.fullmatch(r"[\w.,:/@+=-]+", self.value):
            return " ".join(self.words)
        quote = "'" if '"' in self.value else '"'
        return f"-{self.name} {quote}{self.value}{quote}"


def parse(lines: Iterable[str]) -> list[Option]:
    return from_words(words_in_lines(lines))


def from_words(words: list[str]) -> list[Option]:
    """Raises ValueError. Names have several letters, so an unknown one could hide any other."""
    words = words[::-1]
    options = []
    while words:
        word = words.pop()
        name = word[1:] if word.startswith("-") else ""
        if name in _FLAGS:
            options.append(Option(name))
        elif name in _VALUED:
            if not words:
                raise ValueError(f"{word} needs a value")
            options.append(Option(name, words.pop()))
        elif name[:1] in _VALUED and (name[0] not in _NUMERIC or name[1].isdigit()):
            options.append(Option(name[0], name[1:]))  # As in -M4000.
        else:
            raise ValueError(f"{word!r} is not a bsub option that jobd knows")
    return options


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    earlier, later = parse(script), parse(native)

    def value(name: str) -> str | None:
        source = later if any(option.name == name for option in later) else earlier
        return sole(option.value for option in source if option.name == name)

    return booked(value("q"), value("P"), clock_seconds(value("W"), (3600, 60)))


def permitted(options: list[Option]) -> list[Option]:
    for name, value in options:
        if name in RESERVED:
            raise ValueError(f"bsub's -{name} cannot be used: {RESERVED[name]}")
        if value and ("\\" in value or ("'" in value and '"' in value)):
            raise ValueError(f"the value of -{name} holds a backslash, or both kinds of quote")
    return options
