"""What has to be known of the system that workers run on. As it stands, it suits any other."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from jobd.drivers.base import Driver
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.units import parse_size


class Unfit(Exception):
    """A worker cannot do as this directive says, and without it the job could go wrong."""


class Demands(NamedTuple):
    resources: Resources  # What the spec asks, and where that is silent, the script.
    ignored: Sequence[str] = ()


class Standing(NamedTuple):
    """What a job is told about itself."""

    launch: Launch
    resources: Resources
    user: str
    id: str
    array_id: str  # Its own, unless it is in an array.


class System:
    # These are true of every job on the worker's node, and known only there.
    of_the_node: ClassVar[tuple[str, ...]] = ()
    honoured: ClassVar[Collection[str]] = ()  # Directives that jobd carries out itself.
    # These say when, where or as whom the job may run, or what it needs there.
    binding: ClassVar[Collection[str]] = ()

    def __init__(self, parent: Driver) -> None:
        self.parent = parent

    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        """From `asked.directives`. Raises Unfit, or ValueError for one that makes no sense.

        `workers_have` has the native options that every worker is submitted with.
        """
        if asked.directives:
            raise Unfit(asked.directives[0])
        return Demands(asked)

    def if_ignored(self, name: str, directive: object, is_met: bool) -> list[str]:
        """The directive, if a job can do without it and will have to. Raises Unfit."""
        if is_met or name in self.honoured:
            return []
        if name in self.binding:
            raise Unfit(str(directive))
        return [str(directive)]

    def variables(self, job: Standing) -> dict[str, str]:
        """In place of those that the system would set for a job of its own."""
        return {}

    def name_in_a_folder(self, stream: str, is_array: bool) -> str | None:
        """For the stream `o` or `e`, if the system lets a script name only the file's folder."""
        return None


def sized(asked: Resources, cpus: int, memory: int, gpus: int) -> Resources:
    """With a script's amounts, where the spec is silent. Zero means that the script is too."""
    cpus, memory, gpus = asked.cpus or cpus, asked.memory or memory, asked.gpus or gpus
    return replace(asked, cpus=cpus or None, memory=memory or None, gpus=gpus)


def count(directive: object, text: str | None) -> int:
    if not re.fullmatch("[0-9]{1,6}", text or ""):
        raise ValueError(f"{directive} needs a whole number")
    return int(text or 0)


def size(directive: object, text: str | None, unit: str) -> int:
    """`unit` is that of a bare number."""
    text = (text or "").strip()
    try:
        return parse_size(text + unit if text[-1:].isdigit() else text)
    except ValueError:
        raise ValueError(f"{directive} needs a size, such as 4G") from None


def settings_in(text: str, separators: str) -> Iterator[tuple[str, str]]:
    """From the like of `a=1:b=2`."""
    for part in filter(str.strip, re.split(f"[{separators}]", text)):
        name, _, value = part.partition("=")
        yield name.strip(), value.strip()
