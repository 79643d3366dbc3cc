"""The far end of a link. It forks agents, and carries their bytes over one channel.

Once it serves it touches no file, so a hung mount cannot stop it. Its agents die with it.
"""

import json
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from jobd.host import agent
from jobd.host.commands import die_with_parent
from jobd.jobdirs import stamp

HEADER = struct.Struct("!BII")  # The kind, the agent's number, and the size of what follows.
CHUNK = 1 << 16
PING_SECONDS = 2.0
_SILENCE_SECONDS = 60.0
_MOST_UNSENT = 1 << 18


class Kind(IntEnum):
    PING = 0
    START = 1
    DATA = 2
    END = 3  # From the daemon it is an order, and from the hub it is news.


class _Agent(NamedTuple):
    pid: int
    line: socket.socket
    unsent: bytearray


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    trouble = ""
    try:
        if order := json.loads(requests.readline()):
            take_over(*order)
    except (stamp.Unusable, OSError) as error:
        trouble = str(error)
    agent.send(replies, json.dumps(trouble).encode() + b"\n")
    if not trouble:
        with suppress(ConnectionError):
            _Hub(requests.fileno(), replies.fileno()).run()


def take_over(root: str, instance: str, is_first: bool, fence: str) -> None:
    """Makes this link's name the only one in its folder, which stops all earlier links' agents."""
    (stamp.create if is_first else stamp.verify)(root, instance)
    folder, own = os.path.split(fence)
    for path in (os.path.dirname(folder), folder, fence):
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
    for name in set(os.listdir(folder)) - {own}:
        with suppress(FileNotFoundError):
            os.rmdir(f"{folder}/{name}")


class _Hub:
    def __init__(self, requests: int, replies: int) -> None:
        self._requests, self._replies = requests, replies
        self._received, self._unsent = bytearray(), bytearray()
        self._agents: dict[int, _Agent] = {}

    def run(self) -> None:
        """Returns when the daemon hangs up or falls silent."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.set_blocking(self._replies, False)
        heard_at = pinged_at = time.monotonic()
        while (now := time.monotonic()) - heard_at < _SILENCE_SECONDS:
            if now - pinged_at >= PING_SECONDS:
                pinged_at = now
                self._say(Kind.PING, 0)
            ready = self._wait()
            if self._requests in ready:
                if not (data := os.read(self._requests, CHUNK)):
                    return
                heard_at = time.monotonic()
                self._received += data
                self._obey()
            for number, each in list(self._agents.items()):
                self._carry(number, each, ready.get(each.line.fileno(), 0))
            if self._unsent:
                with suppress(BlockingIOError):
                    del self._unsent[: os.write(self._replies, self._unsent)]

    def _wait(self) -> dict[int, int]:
        poll = select.poll()
        poll.register(self._requests, select.POLLIN)
        if self._unsent:
            poll.register(self._replies, select.POLLOUT)
        reading = select.POLLIN if len(self._unsent) < _MOST_UNSENT else 0
        for each in self._agents.values():
            poll.register(each.line, reading | (select.POLLOUT if each.unsent else 0))
        return dict(poll.poll(PING_SECONDS * 500))

    def _say(self, kind: Kind, number: int, data: bytes = b"") -> None:
        self._unsent += HEADER.pack(kind, number, len(data)) + data

    def _obey(self) -> None:
        while len(self._received) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self._received)
            if len(self._received) < (end := HEADER.size + size):
                return
            if kind == Kind.START:
                self._start(number)
            elif kind == Kind.DATA and number in self._agents:
                self._agents[number].unsent.extend(self._received[HEADER.size : end])
            elif kind == Kind.END and number in self._agents:
                with suppress(ProcessLookupError):
                    os.kill(self._agents[number].pid, signal.SIGKILL)
            del self._received[:end]

    def _carry(self, number: int, each: _Agent, events: int) -> None:
        try:
            if events & ~select.POLLOUT:
                if not (data := each.line.recv(CHUNK)):
                    raise ConnectionResetError
                self._say(Kind.DATA, number, data)
            if each.unsent:
                del each.unsent[: each.line.send(each.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._agents.pop(number).line.close()
            self._say(Kind.END, number)

    def _start(self, number: int) -> None:
        try:
            ours, theirs = socket.socketpair()
            pid = os.fork()
        except OSError:  # Login hosts limit each user's processes.
            self._say(Kind.END, number)
            return
        if pid:
            theirs.close()
            ours.setblocking(False)
            self._agents[number] = _Agent(pid, ours, bytearray())
            return
        try:
            die_with_parent()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for line in (ours, *(each.line for each in self._agents.values())):
                line.close()
            # One that hangs must not keep the session open, since a login may have only two.
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in (1, 2, self._requests, self._replies):
                os.dup2(nowhere, descriptor)
            agent.serve(theirs.makefile("rb"), theirs.makefile("wb"))
        finally:
            os._exit(0)
