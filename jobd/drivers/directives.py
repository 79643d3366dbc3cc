"""Reading the values in directives, and checking what goes into jobd's own."""

import math
import re
import shlex
from collections.abc import Iterable, Sequence

from jobd.drivers.contract import Booking
from jobd.wire.directives import single_line
from jobd.wire.terms import Resources

_IDENTIFIER = re.compile(r"\w[\w.,@+:/-]*")
# The most that a spec may give.
_LONGEST_NAME = 1024
_LONGEST_LIMIT = 100 * 365 * 86400


def by_name(*groups: tuple[str, str]) -> dict[str, str]:
    """From groups of names between spaces, each with the text that they share."""
    return {name: text for names, text in groups for name in names.split()}


def identifier(what: str, value: str) -> str:
    """A queue's or an account's name, or a list of them, that needs no quotes in any system."""
    if not _IDENTIFIER.fullmatch(value):
        raise ValueError(f"the {what} {value!r} may hold only letters, digits and _.,@+:/-")
    return value


def gpu_type(name: str) -> str:
    """For systems in whose requests the other characters of an `identifier` have a meaning."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"the GPU type {name!r} may hold only letters, digits and _.-")
    return name


def booked(queue: str | None, account: str | None, seconds: int | None) -> Booking:
    """Less what a spec could not say, or what is not one queue. Those stay plain directives."""

    def name(text: str | None) -> str | None:
        return text if text and len(text) <= _LONGEST_NAME and _IDENTIFIER.fullmatch(text) else None

    return Booking(
        queue=None if re.search("[,@]", queue or "") else name(queue),
        account=name(account),
        time_limit=float(seconds) if seconds and seconds <= _LONGEST_LIMIT else None,
    )


def sole(values: Iterable[str | None]) -> str | None:
    """For an option whose repeats add up, or may: its value, unless they differ."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def clock_seconds(text: str | None, units: Sequence[int] = (3600, 60, 1)) -> int | None:
    """From `[[H:]M:]S`, or the like in other `units`. None for any other text."""
    parts = (text or "").split(":")
    if len(parts) > len(units) or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        return None
    return sum(int(part) * unit for part, unit in zip(parts, units[-len(parts) :], strict=True))


def mebibytes(size: float) -> int:
    return math.ceil(size / 2**20)


def avoided(resources: Resources) -> list[str]:
    """The nodes to keep away from, less odd names: a job can write anything in its claim."""
    return [name for name in resources.avoid_nodes if re.fullmatch(r"\w[\w.-]*", name, re.ASCII)]


def words_in_lines(lines: Iterable[str]) -> list[str]:
    """As a shell would read each line, except that `#` starts no comment."""
    words = []
    for line in lines:
        single_line("option", line)
        try:
            words += shlex.split(line)
        except ValueError as error:
            raise ValueError(f"cannot read {line!r}: {str(error).lower()}") from None
    return words
