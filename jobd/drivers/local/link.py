"""The daemon's end of one runner: starting it or finding it again, and talking to it."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec
from anyio.abc import TaskGroup

from jobd.drivers.local import activation, protocol
from jobd.drivers.local.ledger import Entry, Record
from jobd.drivers.local.protocol import Key, Lines, Order
from jobd.host import processes
from jobd.jobdirs.records import Claim, Exit
from jobd.wire.places import socket_address
from jobd.wire.views import Usage

_LOG = "runners.log"
_RUNNER_SOCKET = "JOBD_RUNNER_SOCKET"  # Set by the service's unit.
_PATIENCE = 5.0  # Seconds.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.5


class News(msgspec.Struct, gc=False):
    """Any message from a runner."""

    kind: str
    job: int = 0
    token: str = ""
    claim: Claim | None = None
    exit: Exit | None = None
    failed: str | None = None
    killed: str | None = None
    attrs: dict[str, str] | None = None
    suspended: bool = False
    usage: Usage | None = None
    details: dict[str, str] | None = None
    pid: int = 0
    start: int = 0


_decode = msgspec.json.Decoder(News).decode
_encode = msgspec.json.Encoder().encode


def _connect(path: str) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with socket_address(path) as address:
        if code := channel.connect_ex(address):
            channel.close()
            raise ConnectionError(f"cannot connect to {path}: {os.strerror(code)}")
    return channel


class Link:
    def __init__(
        self, entry: Entry, found_alive: bool, channel: socket.socket | None, tasks: TaskGroup
    ) -> None:
        self.entry = self._first_entry = entry  # They differ if sg has forked.
        self.found_alive = found_alive
        self._channel = channel
        self._tasks = tasks
        self._lines = Lines()
        self._unsent = bytearray()
        self._congested = False
        self._base_env: dict[str, str] | None = None
        self._heard = anyio.Event()
        self._status: News | None = None

    @classmethod
    def spawn(
        cls, folder: str, uid: int, gid: int | None, cgroup: str | None, tasks: TaskGroup
    ) -> "Link":
        """Starts a runner that shares no session, output or environment with the daemon."""
        if path := os.environ.get(_RUNNER_SOCKET):
            link = cls(Entry(folder, 0, 0, uid), False, _connect(path), tasks)
            setup = {"version": protocol.VERSION, "folder": folder, "uid": uid, "cgroup": cgroup}
            link._say(setup | {"group": "" if gid is None else str(gid)})
            return link
        ours, theirs = socket.socketpair()
        appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with theirs, ours:
            pid = os.posix_spawn(
                sys.executable,
                activation.command(folder, uid, cgroup or "", gid),
                # Some builds of Python cannot start without this.
                {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, f"{folder}/{_LOG}", appending, 0o600),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsid=True,
                setsigmask=(),
            )
            theirs.close()  # Frees a descriptor, so that the next step cannot lack one.
            process = processes.find(pid)
            entry = Entry(folder, pid, process.start if process else 0, uid)
            channel = socket.socket(fileno=ours.detach())
        channel.setblocking(False)
        return cls(entry, True, channel, tasks)

    @classmethod
    def adopt(cls, entry: Entry, record: Record | None, tasks: TaskGroup) -> "Link":
        """An earlier daemon's runner, which may be dead or beyond talking to."""
        found, channel = processes.find_again(entry.pid, entry.start) is not None, None
        if found and record is not None and record.version == protocol.VERSION:
            with suppress(ConnectionError):
                channel = _connect(entry.socket)
        return cls(entry, found, channel, tasks)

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

    def request(self, kind: str, key: Key, **fields: object) -> None:
        self._say({"kind": kind, "job": key[0], "token": key[1], **fields})
        self.flush()

    def cancel(self, key: Key) -> None:
        if self.connected:
            self.request("cancel", key)
            return
        with suppress(OSError):  # Out of descriptors. A cancel is sent again while the job lives.
            if runner := processes.find_again(self.entry.pid, self.entry.start):
                # A runner of any version takes this as an order to end its job.
                processes.send(runner, signal.SIGTERM)

    def flush(self) -> None:
        if self._unsent and not self._congested:
            self._write()
            if self._unsent:
                self._congested = True
                self._tasks.start_soon(self._drain)

    def _say(self, message: object) -> None:
        self._unsent += _encode(message) + b"\n"

    def _write(self) -> None:
        try:
            sent = self._channel.send(self._unsent) if self._channel else len(self._unsent)
        except BlockingIOError:
            return
        except ConnectionError:
            sent = len(self._unsent)  # `receive` will see that the runner has gone.
        del self._unsent[:sent]

    async def _drain(self) -> None:
        with suppress(anyio.ClosedResourceError):
            while self._unsent and self._channel is not None:
                await anyio.wait_writable(self._channel)
                self._write()
        self._congested = False

    # Listening

    async def status(self, key: Key) -> News | None:
        """Asks, and waits for the answer. If the attempt ends first, it is that news instead."""
        stale = self._status
        self.request("status", key)
        with anyio.move_on_after(_PATIENCE):
            while True:
                await self._heard.wait()
                if (news := self._status) and news is not stale and (news.job, news.token) == key:
                    return news
        return None

    async def receive(self, on_news: Callable[[list[News]], None]) -> None:
        """Passes on what the runner says, until it hangs up."""
        while self._channel is not None:
            await anyio.wait_readable(self._channel)
            try:
                data = self._channel.recv(65536)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            try:
                news = [_decode(line) for line in self._lines.feed(data)]
            except msgspec.DecodeError:
                data = b""  # It will retire, and the markers will say how its job ended.
            if not data:
                self.close()
                return
            if news and news[0].kind == "hello":
                self._identify(news.pop(0))
            if news:
                self._pass_on_status(news)
                on_news(news)

    def _identify(self, hello: News) -> None:
        """A runner that the service manager or sg started has no pid here until it says hello."""
        self.entry = self.entry._replace(pid=hello.pid, start=hello.start)
        self.found_alive = True

    def _pass_on_status(self, batch: list[News]) -> None:
        for news in batch:
            if news.kind in ("status", "finished"):
                self._status = news
                self._heard.set()
                self._heard = anyio.Event()

    async def wait_for_exit(self) -> None:
        """By looking, since Linux before 5.3 cannot wait for another's child.

        That costs little: a runner hangs up as it exits, unless it is of another version.
        """
        pause = _FIRST_PAUSE
        while not all(map(_has_exited, {self.entry, self._first_entry})):
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        """Lets go of the runner, which sees its job to the end."""
        if self._channel is not None:
            anyio.notify_closing(self._channel)
            self._channel.close()
            self._channel = None


def _has_exited(entry: Entry) -> bool:
    try:
        runner = processes.find_again(entry.pid, entry.start)
    except OSError:
        return False  # Out of descriptors, which says nothing of the runner.
    if runner and not runner.alive and runner.parent == os.getpid():
        os.waitpid(runner.pid, os.WNOHANG)
    return not (runner and runner.alive)
