"""A runner: a process that runs one user's jobs, one at a time, and outlives the daemon.

It uses the standard library alone, and imports everything before it becomes that user, who may
not be able to read the installation.
"""

import json
import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any

from jobd.drivers.local.command import UNUSABLE, CannotStart
from jobd.drivers.local.execution import Confinement, Execution
from jobd.drivers.local.ledger import Entry, Pen
from jobd.drivers.local.protocol import BRIEF, WORKER_LOCK, WORKER_TOKEN, Lines, Order
from jobd.host import processes
from jobd.host.cgroups import Cgroup
from jobd.host.users import become
from jobd.wire.places import socket_address

_IDLE_SECONDS = 10.0
_LONGEST_WAIT = 86400.0  # poll() takes no more than 24 days.
_STOP_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT})
# Some programs send these to their parent, to say that they are ready. XCPU can come while the
# runner has a job's limits.
_IGNORED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)


class Runner:
    def __init__(self, daemon: socket.socket) -> None:
        self._daemon: socket.socket | None = None
        self._lines = Lines()
        self._poller = select.poll()
        self._signals = _catch_signals()
        self._poller.register(self._signals, select.POLLIN)
        self._listener = socket.socket(socket.AF_UNIX)
        self._confinement: Confinement | None = None
        self._orders = deque[Order]()
        self._base_env: dict[str, str] = {}
        self._current: Execution | None = None
        # They wait here, since one can arrive along with the order that it is about.
        self._requests = deque[dict[str, Any]]()
        self._unsent: list[str] = []
        self._announced = False
        self._suspended = False  # As the ledger has it.
        self._retiring = False  # It takes no more orders.
        self._connect(daemon)

    def serve(self, folder: str, uid: int, cgroup: str, gid: int | None) -> None:
        try:
            pen = self._settle_in(folder, uid, cgroup, gid)
        except (OSError, KeyError) as error:
            # The job fails with the cause. Sent back, it would only meet the same fault again.
            if self._await_order():
                order = self._orders.popleft()
                execution = Execution(order, None)
                execution.refuse(CannotStart(UNUSABLE, f"cannot set up its runner: {error}"))
                self._tell("finished", order, **execution.finish())
            return
        while self._await_order():
            order = self._orders[0]
            # Write, then look: if the daemon was still there after the write, its successor will
            # find the attempt in the ledger. So no job starts that no daemon knows about.
            pen.write(order)
            self._listen(until=0)
            if self._retiring or not self._orders or self._orders[0] is not order:
                pen.clear()
                continue
            execution = Execution(self._orders.popleft(), self._confinement)
            result = self._see_through(execution, pen) if execution.begin() else None
            pen.clear()
            self._tell("finished" if result else "lost", order, **(result or {}))

    def _settle_in(self, folder: str, uid: int, cgroup: str, gid: int | None) -> Pen:
        myself = processes.find(os.getpid())
        if myself is None:
            raise OSError("/proc is not mounted")
        entry = Entry(folder, myself.pid, myself.start, uid)
        if cgroup:
            self._confinement = Confinement(Cgroup(cgroup), entry.name, uid)
        pen = Pen(entry, self._confinement.top.path if self._confinement else None)
        with socket_address(entry.socket) as address:
            self._listener.bind(address)
        self._listener.listen()
        self._poller.register(self._listener, select.POLLIN)
        processes.become_subreaper()
        become(uid, gid)
        return pen

    def _await_order(self) -> bool:
        """False when it is time to exit. The daemon takes back any order that arrives too late."""
        idle_until = time.monotonic() + _IDLE_SECONDS
        while not (self._orders or self._retiring) and time.monotonic() < idle_until:
            self._listen(idle_until)
        return bool(self._orders) and not self._retiring

    def _see_through(self, execution: Execution, pen: Pen) -> dict[str, object]:
        self._current, self._announced, self._suspended = execution, False, False
        order, announce_at = execution.order, execution.began + BRIEF
        while execution.advance():
            self._note_suspension(execution, pen)  # Being ended wakes a job.
            while self._requests:
                self._grant(execution, self._requests.popleft())
                self._note_suspension(execution, pen)
            if not self._announced and time.monotonic() >= announce_at:
                self._announced = True
                self._tell("started", order, claim=execution.claim)
                # A later daemon may have read the ledger just before it changed.
                self._tell("suspension", order, suspended=self._suspended)
            if self._announced:
                self._return_orders()
            self._listen(execution.due if self._announced else min(execution.due, announce_at))
        self._current = None
        return execution.finish()

    def _note_suspension(self, execution: Execution, pen: Pen) -> None:
        if execution.suspended != self._suspended:
            self._suspended = execution.suspended
            pen.write(execution.order, suspended=self._suspended)
            self._tell("suspension", execution.order, suspended=self._suspended)

    def _grant(self, execution: Execution, request: dict[str, Any]) -> None:
        order = execution.order
        if (request.get("job"), request.get("token")) != (order["job"], order["token"]):
            return
        match request["kind"]:
            case "look":
                execution.heed_vacate()
            case "suspend":
                execution.suspend()
            case "resume":
                execution.resume()
            case "signal":
                execution.signal_group(request["number"])
            case "limit":
                execution.limit_time(request["seconds"])
            case "status":
                self._tell("status", order, **execution.status())

    def _listen(self, until: float) -> None:
        """Waits for one round of messages and signals, and acts on them."""
        seconds = min(max(0, until - time.monotonic()), _LONGEST_WAIT)
        ready = dict(self._poller.poll(seconds * 1000))
        if self._signals in ready and not _STOP_SIGNALS.isdisjoint(os.read(self._signals, 4096)):
            self._retiring = True
            if self._current is not None:
                self._current.evict()
        if self._daemon is not None and self._daemon.fileno() in ready:
            self._receive(self._daemon)
        if self._listener.fileno() in ready:
            # A later daemon may be another version, so it gets this job and no other.
            self._hang_up()
            self._connect(self._listener.accept()[0])
            self._announced = False

    def _receive(self, daemon: socket.socket) -> None:
        """Reads all that there is, since a cancel or the daemon's death may come last."""
        while True:
            try:
                data = daemon.recv(65536, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            if not data:
                self._hang_up()
                return
            for line in self._lines.feed(data):
                self._obey(line)

    def _obey(self, line: bytes) -> None:
        message = json.loads(line.decode())
        match message["kind"]:
            case "run":
                self._base_env = message.setdefault("base_env", self._base_env)
                self._orders.append(message)
            case "recall":
                self._return_orders()
            case "cancel":
                self._return_orders()
                current, named = self._current, (message["job"], message["token"])
                if current and (current.order["job"], current.order["token"]) == named:
                    current.stop("cancel")
            case _:
                self._requests.append(message)

    def _return_orders(self) -> None:
        while self._orders:
            self._tell("returned", self._orders.popleft())

    def _tell(self, kind: str, about: Order, **fields: object) -> None:
        message = {"kind": kind, "job": about["job"], "token": about["token"], **fields}
        self._unsent.append(json.dumps(message) + "\n")
        # Waking the daemon costs more than a brief job's message, so with work in hand they gather.
        if kind == "finished" and len(self._orders) > len(self._unsent):
            return
        text, self._unsent = "".join(self._unsent), []
        if self._daemon is not None:
            with suppress(ConnectionError):  # The next read will show that it has gone.
                self._daemon.sendall(text.encode())

    def _connect(self, daemon: socket.socket) -> None:
        self._daemon, self._lines = daemon, Lines()
        self._poller.register(daemon, select.POLLIN)

    def _hang_up(self) -> None:
        self._retiring = True
        self._orders.clear()
        # A worker has no successor, and the batch system may have killed its frame with it.
        if self._current is not None and self._current.is_in_worker:
            self._current.evict(with_grace=False)
        if self._daemon is not None:
            self._poller.unregister(self._daemon)
            self._daemon.close()
            self._daemon = None


def _catch_signals() -> int:
    """Returns a pipe that gets the number of each signal that arrives."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOP_SIGNALS, *_IGNORED_SIGNALS):
        signal.signal(number, lambda *_: None)
    return reading


def main(folder: str, uid: int, cgroup: str, gid: int | None) -> None:
    """Standard input is the socket to the daemon."""
    for name in os.listdir("/proc/self/fd"):  # What the daemon had itself inherited.
        if int(name) > 2 and not (int(name) == WORKER_LOCK and WORKER_TOKEN in os.environ):
            with suppress(OSError):
                os.close(int(name))
    daemon = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.chdir("/")
    os.umask(0o022)
    Runner(daemon).serve(folder, uid, cgroup, gid)
