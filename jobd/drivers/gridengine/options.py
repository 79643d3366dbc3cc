"""qsub's options: reading them as qsub does, and laying one source's over another's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, by_name, clock_seconds, sole, split_options

# Options that would break supervision, each with the end of a sentence that says why.
RESERVED = by_name(
    ("t tc", "jobd makes arrays itself; use its --array"),
    ("N dc sc", "jobd finds its jobs by their name and context"),
    ("o e", "jobd opens the output itself; use --stdout and --stderr"),
    ("i", "a job's input is empty; redirect it in the command"),
    ("cwd wd", "jobd changes directory itself; use --cwd"),
    ("v V", "jobd sets the environment itself; use --env"),
    ("S b shell C", "jobd starts the command itself"),
    ("r ckpt c", "an attempt must never run twice"),
    ("sync now", "jobd needs the job's id at once"),
    ("hold_jid_ad", "Grid Engine sees jobd's array indices, and not the job's"),
    ("@", "jobd cannot check the options in a file"),
    ("verify help", "nothing would be submitted"),
)
_CUMULATIVE = ("ac", "jsv", "hold_jid")


class Option(NamedTuple):
    name: str  # Without its dash.
    value: str = ""
    soft: bool = False  # A preference, where the usual request is a demand.

    def __str__(self) -> str:
        """As it stands in a `#$` line."""
        quoted = self.name == "ac" and " " in self.value
        text = f'-ac "{self.value}"' if quoted else f"-{self.name} {self.value}".rstrip()
        return f"-soft {text} -hard" if self.soft else text

    @property
    def resource(self) -> str | None:
        return self.value.partition("=")[0] if self.name == "l" else None

    @property
    def yes(self) -> bool:
        return self.value.lower() in ("y", "yes")


def parse(lines: Iterable[str], comments: bool = False) -> list[Option]:
    """Raises ValueError. `-l` gives an option for each resource. qsub judges unknown options."""
    options: list[Option] = []
    soft = False
    for name, *values in _grouped(word for line in lines for word in split_options(line, comments)):
        if name in ("soft", "hard"):
            soft = name == "soft"
        elif name == "l":
            if not (resources := re.findall(r"[^,\s]+", " ".join(values))):
                raise ValueError("-l needs a value")
            options += (Option(name, each, soft) for each in resources)
        else:
            options.append(Option(name, " ".join(values), soft and name == "q"))
    return options


def _grouped(words: Iterable[str]) -> Iterator[list[str]]:
    """Each option's name, with the words that follow it."""
    group: list[str] = []
    for word in words:
        if re.fullmatch(r"-([A-Za-z]\w*|@)", word):
            if group:
                yield group
            group = [word[1:]]
        elif group:
            group.append(word)
        else:
            raise ValueError(f"{word!r} is not a qsub option")
    if group:
        yield group


def permitted(options: list[Option]) -> list[Option]:
    for option in options:
        name, value, _ = option
        why = RESERVED.get(name)
        if re.search(r"""["'#]|(^|\s)-[A-Za-z@]""", value):
            why = f"qsub would misread {value!r}"
        elif name == "w" and value in ("v", "p"):
            why = RESERVED["verify"]
        elif name == "hold_jid" and not re.fullmatch("[0-9,]+", value):
            why = "Grid Engine sees jobd's names, and not the jobs'; give their ids"
        if why:
            raise ValueError(f"qsub's -{name} cannot be used: {why}")
    return options


def overridden(earlier: list[Option], later: list[Option]) -> list[Option]:
    def key(option: Option) -> object:
        return option.name, option.resource, option.soft

    beaten = {key(option) for option in later if option.name not in _CUMULATIVE}
    return [option for option in earlier if key(option) not in beaten] + later


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    demands = [option for option in overridden(parse(script), parse(native)) if not option.soft]
    while Option("clear") in demands:  # It undoes all that came before it.
        del demands[0]
    return booked(
        sole(option.value for option in demands if option.name == "q"),
        sole(option.value for option in demands if option.name == "A"),
        _seconds(sole(option.value for option in demands if option.resource == "h_rt") or ""),
    )


def _seconds(request: str) -> int | None:
    """From `h_rt=S` or `h_rt=H:M:S`, where an empty part is 0. A lone `010` would be octal."""
    found = re.fullmatch("h_rt=([1-9][0-9]*|[0-9]*:[0-9]*:[0-9]*)", request)
    return clock_seconds(":".join(part or "0" for part in found[1].split(":"))) if found else None


def last(options: Iterable[Option], name: str) -> Option | None:
    return {option.name: option for option in options}.get(name)
