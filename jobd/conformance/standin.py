"""What the author of a driver writes: one batch system's commands, over the simulated queue."""

import sys
from abc import ABC, abstractmethod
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

    @classmethod
    def commands(cls) -> tuple[str, ...]:
        return cls.submit_command, cls.list_command, cls.cancel_command, *cls.other_commands

    def answer(self, call: Call) -> Reply:
        reply: Reply = getattr(self, call.command.replace("-", "_"))(call)
        return reply
