"""qsub's options: reading them as qsub does, and laying one source's over another's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, by_name, clock_seconds, sole, words_in_lines

# Options that would break supervision, each with the end of a sentence that says why.
RESERVED = by_name(
    ("t tc", "jobd makes arrays itself; use its --array"),
    ("N", "jobd names the job itself; use --name"),
    ("o e", "jobd opens the output itself; use --stdout and --stderr"),
    ("i", "jobd opens the input itself; redirect it in the command"),
    ("cwd wd", "jobd changes directory itself; use --cwd"),
    ("v V", "jobd sets the environment itself; use --env"),
    ("S b shell C", "jobd starts the command itself"),
    ("r ckpt c", "an attempt must never run twice"),
    ("sync now", "jobd needs the job's id at once"),
    ("hold_jid_ad", "jobd may send an array in parts; use --after-any"),
    ("@", "jobd cannot check the options in a file"),
    ("verify help", "nothing would be submitted; use --dry-run"),
)
_CONTEXT = ("ac", "dc", "sc")
_CUMULATIVE = (*_CONTEXT, "jsv", "hold_jid", "hold_jid_ad", "m", "M", "v", "V", "o", "e", "i", "S")
# What the master refuses in a job's name. Some of it makes qsub say that it heard no answer.
UNFIT_IN_NAMES = r"[^!-~]|[/:@\\*?]|^(?=[0-9]|(?i:none|all|template)$)"


class Option(NamedTuple):
    name: str  # Without its dash.
    value: str = ""
    soft: bool = False  # A preference, where the usual request is a demand.

    def __str__(self) -> str:
        """As it stands in a `#$` line."""
        quoted = self.name in (*_CONTEXT, "M", "hold_jid") and " " in self.value
        text = f'-{self.name} "{self.value}"' if quoted else f"-{self.name} {self.value}".rstrip()
        return f"-soft {text} -hard" if self.soft else text

    @property
    def resource(self) -> str | None:
        return self.value.partition("=")[0] if self.name == "l" else None

    @property
    def yes(self) -> bool:
        return self.value.lower() in ("y", "yes")


CLEAR = Option("clear")


def parse(lines: Iterable[str]) -> list[Option]:
    """From lines that are quoted as for a shell. Raises ValueError. qsub judges unknown options."""
    return from_groups(_grouped(words_in_lines(lines)))


def from_groups(groups: Iterable[list[str]]) -> list[Option]:
    """Each is a name and its values. `-l` gives an option for each resource."""
    options: list[Option] = []
    soft = False
    for name, *values in groups:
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


def permitted(options: list[Option], in_script: bool = False) -> list[Option]:
    for option in options:
        name, value, _ = option
        # A script may requeue itself, and then gets a new attempt.
        why = None if in_script and name == "r" else RESERVED.get(name)
        if re.search(r"""["'#]|(^|\s)-[A-Za-z@]""", value):
            why = f"qsub would misread {value!r}"
        elif name == "w" and value in ("v", "p"):
            why = RESERVED["verify"]
        elif name in ("j", "r") and value.lower() not in ("y", "yes", "n", "no"):
            why = f"it takes y or n, and not {value!r}"
        if why:
            raise ValueError(f"qsub's -{name} cannot be used: {why}")
    return options


def unbeaten(earlier: list[Option], later: list[Option]) -> list[Option]:
    def key(option: Option) -> object:
        return option.name, option.resource, option.soft

    beaten = {key(option) for option in later if option.name not in _CUMULATIVE}
    return [option for option in earlier if key(option) not in beaten]


def overridden(earlier: list[Option], later: list[Option]) -> list[Option]:
    return unbeaten(earlier, later) + later


def cleared(options: list[Option]) -> list[Option]:
    """`-clear` undoes all that came before it."""
    return options[len(options) - options[::-1].index(CLEAR) :] if CLEAR in options else options


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    asked = cleared(overridden(parse(script), parse(native)))
    demands = [option for option in asked if not option.soft]
    return booked(
        sole(option.value for option in demands if option.name == "q"),
        sole(option.value for option in demands if option.name == "A"),
        time_limit(demands, "h_rt"),
    )


def time_limit(options: Iterable[Option], resource: str) -> int | None:
    """From `S` or `H:M:S`, where an empty part is 0. A lone `010` would be octal."""
    request = sole(each.value for each in options if each.resource == resource and not each.soft)
    found = re.fullmatch(f"{resource}=([1-9][0-9]*|[0-9]*:[0-9]*:[0-9]*)", request or "")
    return clock_seconds(":".join(part or "0" for part in found[1].split(":"))) if found else None


def last(options: Iterable[Option], name: str) -> Option | None:
    return {option.name: option for option in options}.get(name)


def is_on(options: Iterable[Option], name: str) -> bool:
    return (last(options, name) or Option(name)).yes


def asks_for_mail(options: Iterable[Option]) -> bool:
    return "n" not in (last(options, "m") or Option("m", "n")).value
