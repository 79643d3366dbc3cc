"""Names of hosts: reading a batch system's list of them, and telling when two are the same."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_HOSTS = 50_000
_NAME = r"[\w.:-]"
_PATTERN = re.compile(rf"(?:{_NAME}|\[[0-9,-]+\])+", re.ASCII)
_LONGEST_NAME = 255


def expand_hosts(text: str) -> tuple[str, ...]:
    """From names between spaces or commas, with ranges as in `rack[1-2]n[01-04,07]`.

    Raises ValueError for anything else, or for more than `MOST_HOSTS`.
    """
    if _PATTERN.sub("", text).replace(",", "").strip():
        raise ValueError(f"{text[:80]!r} is not a list of hosts")
    hosts: list[str] = []
    for pattern in _PATTERN.findall(text):
        names = [""]
        for fixed, ranges in re.findall(r"([^[]+)|\[(.*?)\]", pattern):
            room = (MOST_HOSTS - len(hosts)) // len(names)
            endings = [fixed] if fixed else _numbers(ranges, room)
            names = [name + ending for name in names for ending in endings]
            if len(names[0]) > _LONGEST_NAME:
                raise ValueError(f"{names[0][:80]!r} is too long for the name of a host")
        hosts += names
        if len(hosts) > MOST_HOSTS:
            raise ValueError(f"it lists more than {MOST_HOSTS:,} hosts")
    return tuple(dict.fromkeys(hosts))


def _numbers(ranges: str, most: int) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        found = re.fullmatch("([0-9]{1,18})(?:-([0-9]{1,18}))?", span)
        if not found or not (run := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise ValueError(f"{span[:80]!r} is not a range of hosts")
        if len(numbers) + len(run) > most:
            raise ValueError(f"it lists more than {MOST_HOSTS:,} hosts")
        numbers += [str(number).zfill(len(found[1])) for number in run]
    return numbers


class Hosts(Generic[T]):
    """Values by host, found whether or not a name is given with its domain.

    So `n1` may be `n1.east` or `n1.west`, but neither of those is ever the other.
    """

    def __init__(self, named: Iterable[tuple[str, T]] = ()) -> None:
        self._by_first_label: defaultdict[str, list[tuple[str, T]]] = defaultdict(list)
        for name, value in named:
            self.add(name, value)

    def add(self, name: str, value: T) -> None:
        name = name.lower().rstrip(".")
        self._by_first_label[name.partition(".")[0]].append((name, value))

    def find(self, name: str) -> list[T]:
        """Those of exactly that name. Failing that, all that it could be a spelling of."""
        name = name.lower().rstrip(".")
        alike = self._by_first_label.get(name.partition(".")[0], ())
        return [value for other, value in alike if other == name] or [
            value
            for other, value in alike
            if other.startswith(f"{name}.") or name.startswith(f"{other}.")
        ]


def merged_hosts(known: tuple[str, ...], more: tuple[str, ...]) -> tuple[str, ...]:
    """`known`, and then the other hosts. A name gives way to a spelling with more of its domain."""
    if not (known and more) or known == more:
        return more or known
    names, places = list(known), Hosts((name, place) for place, name in enumerate(known))
    for name in more:
        # Checked again, since `n1` stands for no other once it has become `n1.east`.
        if alike := [place for place in places.find(name) if same_host(names[place], name)]:
            names[alike[0]] = max(names[alike[0]], name, key=len)
        else:
            names.append(name)
    return tuple(names)


def same_host(one: str, other: str) -> bool:
    return bool(Hosts([(one, True)]).find(other))
