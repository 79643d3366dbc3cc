"""A pool's end of one runner: starting it or finding it again, and talking to it."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

from jobd.drivers.local import activation, protocol
from jobd.drivers.local.ledger import Entry, Record
from jobd.drivers.local.loop import Loop
from jobd.drivers.local.protocol import WORKER_TOKEN, Key, Lines, News, Order
from jobd.host import processes
from jobd.wire.places import socket_address

_LOG = "runners.log"
_RUNNER_SOCKET = "JOBD_RUNNER_SOCKET"  # Set by the service's unit.
_PASSED_ON = ("LD_LIBRARY_PATH", WORKER_TOKEN)  # Some builds of Python need the first to start.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.5


def _connect(path: str) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with socket_address(path) as address:
        if code := channel.connect_ex(address):
            channel.close()
            raise ConnectionError(f"cannot connect to {path}: {os.strerror(code)}")
    return channel


class Link:
    def __init__(
        self, entry: Entry, found_alive: bool, channel: socket.socket | None, loop: Loop
    ) -> None:
        self.entry = self._first_entry = entry  # They differ if sg has forked.
        self.found_alive = found_alive
        self._channel = channel
        self._loop = loop
        self._lines = Lines()
        self._unsent = bytearray()
        self._congested = False
        self._base_env: dict[str, str] | None = None

    @classmethod
    def spawn(
        cls, folder: str, uid: int, gid: int | None, cgroup: str | None, loop: Loop
    ) -> "Link":
        """Starts a runner that shares no session, output or environment with the daemon."""
        if path := os.environ.get(_RUNNER_SOCKET):
            link = cls(Entry(folder, 0, 0, uid), False, _connect(path), loop)
            setup = {"version": protocol.VERSION, "folder": folder, "uid": uid, "cgroup": cgroup}
            link._say(setup | {"group": "" if gid is None else str(gid)})
            return link
        ours, theirs = socket.socketpair()
        appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with theirs, ours:
            pid = os.posix_spawn(
                sys.executable,
                activation.command(folder, uid, cgroup or "", gid),
                {name: os.environ[name] for name in _PASSED_ON if name in os.environ},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, f"{folder}/{_LOG}", appending, 0o600),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsigmask=(),
            )
            theirs.close()  # Frees a descriptor, so that the next step cannot lack one.
            process = processes.find(pid)
            entry = Entry(folder, pid, process.start if process else 0, uid)
            channel = socket.socket(fileno=ours.detach())
        channel.setblocking(False)
        return cls(entry, True, channel, loop)

    @classmethod
    def adopt(cls, entry: Entry, record: Record | None, loop: Loop) -> "Link":
        """An earlier daemon's runner, which may be dead or beyond talking to."""
        found, channel = processes.find_again(entry.pid, entry.start) is not None, None
        if found and record is not None and record.version == protocol.VERSION:
            with suppress(ConnectionError):
                channel = _connect(entry.socket)
        return cls(entry, found, channel, loop)

    @property
    def log(self) -> str:
        """Where the runner's own errors go."""
        if os.environ.get(_RUNNER_SOCKET):
            return "`journalctl -t jobd-runner`"
        return f"{self.entry.folder}/{_LOG}"

    # Talking

    def order(self, order: Order, base_env: dict[str, str]) -> None:
        """Goes out with the next `flush`."""
        if base_env is not self._base_env and base_env != self._base_env:
            order["base_env"] = base_env
        self._base_env = base_env
        self._say(order)

    def recall(self) -> None:
        self._say({"kind": "recall"})
        self.flush()

    @property
    def connected(self) -> bool:
        return self._channel is not None

    def request(self, message: Mapping[str, object], key: Key) -> None:
        self._say({**message, "job": key[0], "token": key[1]})
        self.flush()

    def cancel(self, key: Key) -> None:
        if self.connected:
            self.request({"kind": "cancel"}, key)
        else:
            self.terminate()

    def terminate(self) -> None:
        with suppress(OSError):  # Out of descriptors. A cancel is sent again while the job lives.
            if runner := processes.find_again(self.entry.pid, self.entry.start):
                # A runner of any version takes this as an order to end its job.
                processes.send(runner, signal.SIGTERM)

    def flush(self) -> None:
        if self._unsent and not self._congested:
            self._write()
            if self._unsent:
                self._congested = True
                self._loop.spawn(self._drain)

    def _say(self, message: object) -> None:
        self._unsent += self._loop.encode(message) + b"\n"

    def _write(self) -> None:
        try:
            sent = self._channel.send(self._unsent) if self._channel else len(self._unsent)
        except BlockingIOError:
            return
        except ConnectionError:
            sent = len(self._unsent)  # `receive` will see that the runner has gone.
        del self._unsent[:sent]

    async def _drain(self) -> None:
        while self._unsent and self._channel is not None:
            await self._loop.ready(self._channel, to_write=True)
            self._write()
        self._congested = False

    # Listening

    async def receive(self, on_news: Callable[[list[News]], None]) -> None:
        """Passes on what the runner says, until it hangs up."""
        while self._channel is not None:
            await self._loop.ready(self._channel, to_write=False)
            try:
                data = self._channel.recv(65536) if self._channel else b""
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            try:
                news = [self._loop.decode(line) for line in self._lines.feed(data)]
            except ValueError:
                data = b""  # It will retire, and the markers will say how its job ended.
            if not data:
                self.close()
                return
            if news and news[0]["kind"] == "hello":
                self._identify(news.pop(0))
            if news:
                on_news(news)

    def _identify(self, hello: News) -> None:
        """A runner that the service manager or sg started has no pid here until it says hello."""
        self.entry = self.entry._replace(pid=hello["pid"], start=hello["start"])
        self.found_alive = True

    async def wait_for_exit(self) -> None:
        """By looking, since Linux before 5.3 cannot wait for another's child.

        That costs little: a runner hangs up as it exits, unless it is of another version.
        """
        pause = _FIRST_PAUSE
        while not all(map(_has_exited, {self.entry, self._first_entry})):
            await self._loop.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        """Lets go of the runner, which sees its job to the end."""
        if self._channel is not None:
            self._loop.close(self._channel)
            self._channel = None


def _has_exited(entry: Entry) -> bool:
    try:
        runner = processes.find_again(entry.pid, entry.start)
    except OSError:
        return False  # Out of descriptors, which says nothing of the runner.
    if runner and not runner.alive and runner.parent == os.getpid():
        os.waitpid(runner.pid, os.WNOHANG)
    return not (runner and runner.alive)
