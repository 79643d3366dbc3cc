"""What the author of a driver writes: one batch system's commands, over the simulated queue."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, NamedTuple

from jobd.conformance.queue import Entry, Queue


class Call:
    """One run of a command."""

    def __init__(self, command: str, arguments: list[str], env: dict[str, str]) -> None:
        self.command = command
        self.arguments = arguments
        self.env = env

    @cached_property
    def stdin(self) -> str:
        return sys.stdin.read()

    def option(self, *names: str) -> str | None:
        """The last value given as `NAME VALUE` or as `NAME=VALUE`, under any of these names."""
        value = None
        for word, following in zip(self.arguments, [*self.arguments[1:], None], strict=False):
            name, equals, rest = word.partition("=")
            if name in names:
                value = rest if equals else following
        return value


class Reply(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    status: int = 0


class Feature(Enum):
    """What a stand-in can stage, beyond what all must. Each brings cases of its own."""

    SEVERAL_NODES = auto()  # It shows all of `Entry.nodes`.
    DOWN_NODES = auto()  # It lists `Queue.nodes`, and which of them answer.
    RENAMING = auto()  # `StandIn.rename` changes all that an owner can.
    GARBLED_LISTING = auto()  # It has `StandIn.garbled`.
    FULL_QUEUE = auto()  # It has `StandIn.full`.


class StandIn(ABC):
    """Each command is a method of that name, from a `Call` to a `Reply`. A dash is an underscore.

    It runs in a new process each time, with the queue locked, so its module should import little.
    """

    submit_command: ClassVar[str]
    list_command: ClassVar[str]
    cancel_command: ClassVar[str]
    other_commands: ClassVar[tuple[str, ...]] = ()

    stop_signal: ClassVar[str] = "TERM"  # What a cancelled script gets first.
    kill_wait: ClassVar[float] = 10  # Seconds from that to KILL.

    features: ClassVar[Collection[Feature]] = ()
    sleeps_when_full: ClassVar[bool] = False  # The submit command prints `full`, and then hangs.

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    @abstractmethod
    def variables(self, entry: Entry) -> dict[str, str]:
        """What the system tells a script as it starts: its id, its slot and its node."""

    @abstractmethod
    def outage(self, call: Call) -> Reply | None:
        """The answer while the server is down. None for a command that needs no server."""

    def allowed(self, name: str) -> str:
        """As much of a hostile name as the real system would let a user give to a job."""
        return name

    def rename(self, entry: Entry) -> None:
        """Takes jobd's name out of every place where the job's owner could."""
        entry.name = entry.comment = "renamed"

    def garbled(self, call: Call) -> Reply:
        """A listing that succeeds, with its rows in a form that the driver cannot read."""
        raise NotImplementedError

    def full(self, call: Call) -> Reply:
        """What the submit command says while the queue takes no more jobs."""
        raise NotImplementedError

    @classmethod
    def commands(cls) -> tuple[str, ...]:
        return cls.submit_command, cls.list_command, cls.cancel_command, *cls.other_commands

    def answer(self, call: Call) -> Reply:
        reply: Reply = getattr(self, call.command.replace("-", "_"))(call)
        return reply
