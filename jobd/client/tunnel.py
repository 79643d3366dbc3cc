"""One SSH login, which carries all of a process's connections to a daemon on another host."""

import atexit
import itertools
import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

from jobd.client.connection import REPLY_SECONDS, Json, Unreachable
from jobd.client.refusals import Refusals, pause_after
from jobd.client.switchboard import GREETING, Switchboard, in_background
from jobd.wire.errors import Code, JobdError
from jobd.wire.login import is_refusal

_FORM = r"ssh://((?:\w[^/\s]*@)?\w[\w.-]*)(?::([0-9]{1,5}))?(/.*)?"
_OPTIONS = (
    "RemoteCommand=none", "ClearAllForwardings=yes", "ConnectTimeout=20", "ServerAliveInterval=10",
)  # fmt: skip
_NO_JOBD = 127
_PAUSE, _LONGEST_PAUSE = 1.0, 20.0

_tunnels: dict[tuple[int, str], "Tunnel"] = {}
is_relay = False  # This process carries another host's requests, which must not go round a circle.


def to(address: str) -> "Tunnel":
    """A forked child gets its own, since its parent's threads have not come with it."""
    key = os.getpid(), address
    return _tunnels.get(key) or _tunnels.setdefault(key, Tunnel(address))


class Tunnel:
    """It logs in when first needed, and again after the link is lost."""

    def __init__(self, address: str) -> None:
        if not (found := re.fullmatch(_FORM, address)):
            raise JobdError(Code.INVALID, f"{address!r} is not of the form ssh://[USER@]HOST")
        self.host, self._port, path = found.groups()
        self._path = None if path == "/" else path
        self.absence: Json = {}  # What the far end said when it last found no daemon.
        self._login: _Login | None = None
        self._failures = 0
        self._turn = threading.Lock()

    def connect(self, timeout: float) -> socket.socket:
        """Returns a connection to the daemon. Raises JobdError, with nothing sent to it."""
        ours, theirs = socket.socketpair()
        try:
            self.ask("open", timeout, theirs)
        except BaseException:
            ours.close()
            raise
        return ours

    def ask(
        self,
        what: str,
        timeout: float = REPLY_SECONDS,
        plug: socket.socket | None = None,
        **details: object,
    ) -> Json:
        """Puts a question to `relay.py`. It takes over the `plug`, whatever happens."""
        question = {"what": what, "socket": self._path, "is_relayed": is_relay, **details}
        try:
            login = self._logged_in(timeout)
        except BaseException:
            self.absence = {}
            if plug:
                plug.close()
            raise
        answer = login.ask(question, timeout, plug)
        if plug:
            self.absence = answer.get("absence", {})
        if "error" not in answer:
            return answer
        code, message = Code(answer["code"]), f"on {self.host}, {answer['error']}"
        raise Unreachable(message) if code is Code.UNREACHABLE else JobdError(code, message)

    def _logged_in(self, timeout: float) -> "_Login":
        with self._turn:
            login = self._login
            if login is None or (login.ended_at and time.monotonic() >= self._next_try(login)):
                refusals = Refusals(f"{self.host}-{self._port}" if self._port else self.host)
                refusals.insist_on_pause()
                self._failures = 0 if login is None or login.worked else self._failures + 1
                login = self._login = _Login(self.host, self._command(), refusals)
        if not login.settled.wait(timeout):
            raise Unreachable(f"the login to {self.host} is taking too long")
        if login.ended_at:
            raise Unreachable(login.failure)
        return login

    def _next_try(self, last: "_Login") -> float:
        if last.worked:
            return last.began_at + _PAUSE
        if last.was_refused:
            return last.ended_at + pause_after(self._failures + 1)
        return last.ended_at + min(_PAUSE * 2.0 ** min(self._failures, 10), _LONGEST_PAUSE)

    def _command(self) -> list[str]:
        if not (ssh := shutil.which("ssh")):
            raise Unreachable(f"cannot log in to {self.host}: there is no ssh on your PATH")
        # A host that shares the daemon's socket file most likely shares this installation too.
        own = os.path.dirname(sys.executable)
        first = f"{own}:" if self._path and re.fullmatch(r"[\w./+-]+", own) else ""
        # In single quotes and on one line, this means the same to any login shell.
        there = (
            f'PATH="{first}$PATH:$HOME/.local/bin"; command -v jobd >/dev/null || exit {_NO_JOBD};'
            " exec jobd __relay"
        )
        options = [word for option in _OPTIONS for word in ("-o", option)]
        # With nobody to ask, ssh would send empty passwords, and each counts as a failure.
        options += [] if _has_terminal() else ["-o", "BatchMode=yes"]
        options += ["-p", self._port] if self._port else []
        # ssh needs the terminal for its prompts, but must outlive a Ctrl-C that cancels a job.
        deaf = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]
        return [*deaf, ssh, "-T", *options, self.host, f"exec /bin/sh -c '{there}'"]


def _has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0):
        return True
    return False


class _Login:
    def __init__(self, host: str, command: list[str], refusals: Refusals) -> None:
        self.settled = threading.Event()  # It works, or has failed.
        self.worked = self.was_refused = False
        self.began_at, self.ended_at = time.monotonic(), 0.0
        self.failure = f"the link to {host} was lost"
        self._host, self._owner, self._refusals = host, os.getpid(), refusals
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Json | None]] = {}
        # A pipe would be held open by a master that ssh leaves behind.
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        self._ssh = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._complaints
        )
        assert self._ssh.stdin
        assert self._ssh.stdout
        self._output = self._ssh.stdout
        self._board = Switchboard(self._output, self._ssh.stdin)
        atexit.register(self._end)
        in_background(self._run)

    def ask(self, question: Json, timeout: float, plug: socket.socket | None) -> Json:
        number = next(self._numbers)
        answers = self._waiting[number] = queue.SimpleQueue()
        if plug:
            self._board.plug_in(number, plug)
        try:
            self._board.tell(number, question)
            answer = None if self.ended_at else answers.get(timeout=timeout)
        except queue.Empty:
            raise Unreachable(f"{self._host} does not answer") from None
        finally:
            del self._waiting[number]
            if plug:
                in_background(self._board.carry, number)
        if answer is None:
            raise Unreachable(self.failure)
        return answer

    def _run(self) -> None:
        self.worked = any(line.endswith(GREETING) for line in self._output)
        if self.worked:
            self._refusals.forget()
            self.settled.set()
            self._board.run(self._answered)
            self._end()
        else:
            self._explain(self._ssh.wait())
        self.ended_at = time.monotonic()
        self.settled.set()
        for number in list(self._waiting):
            self._answered(number, None)
        atexit.unregister(self._end)
        with suppress(OSError), self._complaints, self._ssh:
            pass  # This closes their files.

    def _answered(self, number: int, answer: Json | None) -> None:
        if answers := self._waiting.get(number):
            answers.put(answer)

    def _end(self) -> None:
        if os.getpid() == self._owner:
            self._ssh.terminate()

    def _explain(self, status: int) -> None:
        self._complaints.seek(0)
        said, host = self._complaints.read().decode(errors="replace"), self._host
        last = said.strip().rpartition("\n")[2] or f"ssh exited with status {status}"
        self.was_refused = status != 255 or is_refusal(said)
        if status == _NO_JOBD:
            self.failure = (
                f"jobd is not on the PATH that ssh gets on {host}; install it there, or link it"
                f" into ~/.local/bin, so that `ssh {host} jobd --version` works"
            )
        elif "'__relay'" in said:
            self.failure = f"the jobd on {host} is too old to be reached by ssh; upgrade it"
        elif status == 255:
            self.failure = f"cannot log in to {host}: {last}"
            if self.was_refused:
                self._refusals.note(self.failure)
        else:
            self.failure = f"jobd did not start on {host}: {last}"
