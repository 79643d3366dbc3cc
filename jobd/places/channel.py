"""One session of a login: a Python at the far end, with its standard input and output."""

import re
import shlex
from contextlib import suppress
from subprocess import PIPE
from typing import NoReturn, Self, TypeVar

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from jobd.host.agents import AgentError
from jobd.places.settings import RemoteSettings
from jobd.places.ssh import Login, NoSession
from jobd.places.words import last_words
from jobd.wire import login

T = TypeVar("T")

_GREETING = b"\njobd is listening\n"
_MAX_LINE = 4 << 20
_KEPT = 4096  # Of what start-up files print.
_LOST = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, OSError)

# The link is set aside on 7 and 8, where start-up files neither read nor write it.
_LOG_IN = """\
case ${{SHELL##*/}} in bash|zsh|ksh|dash|sh) shell=$SHELL;; *) shell=/bin/sh;; esac
exec "$shell" -l -c {script} "$shell" 7<&0 8>&1 </dev/null >&2
"""
# A csh cannot run `setup`, so it only lends its variables.
_START = """\
if [ "${{SHELL##*/}}" != "${{0##*/}}" ]; then
    eval "$(echo "exec /bin/sh -c 'echo; echo jobd-variables; export -p'" |
        "$SHELL" -l | sed '1,/^jobd-variables$/d')"
fi
eval {setup} || {{ echo "setup failed with status $?"; exit 1; }}
for jobd_python in {pythons}; do
    "$jobd_python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
        exec "$jobd_python" -P -X utf8 -c {first} <&7 >&8 7<&- 8>&-
done
echo {lack}
exit 1
"""
# It reads with no buffer, which would take some of what follows the text.
_FIRST = f"""\
import os, sys
os.write(1, {_GREETING!r})
size, text = int(sys.stdin.buffer.raw.readline()), b""
while len(text) < size:
    text += os.read(0, size - len(text)) or sys.exit(1)
exec(text)
"""
_PYTHONS = " ".join(["python3", *(f"python3.{minor}" for minor in range(11, 20)), "python"])


def command(via: Login, folder: str, settings: RemoteSettings) -> list[str]:
    """Starts a session, and never a login."""
    ssh = [*login.through(via.socket, "-T"), _far_command(settings)]
    return ["/bin/sh", "-c", 'cd "$0" && exec "$@"', folder, *ssh]


def _far_command(settings: RemoteSettings) -> str:
    """Every shell reads it alike, since the script is escaped and cut into short words."""
    pythons, lack = _PYTHONS, "there is no Python 3.11 or newer on PATH"
    if (python := settings.python) is not None:
        pythons = f'"$HOME"{shlex.quote(python[1:])}' if python[:2] == "~/" else shlex.quote(python)
        lack = f"{python} is missing, or is older than Python 3.11"
    start = _START.format(
        setup=shlex.quote(settings.setup or ":"),
        pythons=pythons,
        first=shlex.quote(_FIRST),
        lack=shlex.quote(f"{lack}; load one with `setup`, or name one with `python`"),
    )
    script = _LOG_IN.format(script=shlex.quote(start)).encode()
    words = (
        re.sub(rb"[^ -~]|['!\\]", lambda found: b"\\0%03o" % found[0][0], script[at : at + 150])
        for at in range(0, len(script), 150)
    )
    quoted = " ".join(f"'{word.decode()}'" for word in words)
    return f"""exec /bin/sh -c 'eval "$(printf %b "$@")"' sh {quoted}"""


class Channel:
    """Once it is lost, every use raises AgentError."""

    def __init__(self, process: Process, host: str) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        assert process.stderr is not None
        self._process = process
        self.host = host
        self.heard_at = anyio.current_time()
        self._requests, self._complaints = process.stdin, process.stderr
        self._replies = BufferedByteReceiveStream(process.stdout)
        self._printed = b""

    @classmethod
    async def start(cls, argv: list[str], host: str) -> Self:
        try:
            process = await anyio.open_process(
                argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd="/", start_new_session=True
            )
        except OSError as error:
            raise AgentError(f"cannot run ssh: {error}") from None
        return cls(process, host)

    async def greeted(self) -> None:
        """Skips whatever start-up files print. The far end then runs the text that it is sent."""
        seen = b""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._hear_complaints)
            with suppress(*_LOST):
                while _GREETING not in seen:
                    seen = seen[-_KEPT:] + await self._replies.receive()
                tasks.cancel_scope.cancel()
            tasks.cancel_scope.deadline = anyio.current_time() + 1
        printed, self._printed = self._printed, b""
        if _GREETING in seen:
            return
        NoSession.raise_if_in(printed, self.host)
        words = last_words(printed or seen) or "the session ended without a word"
        raise AgentError(f"cannot start Python on {self.host}: {words}")

    async def send(self, data: bytes) -> None:
        try:
            await self._requests.send(data)
        except _LOST:
            await self._lost()

    async def receive_exactly(self, size: int) -> bytes:
        try:
            data = await self._replies.receive_exactly(size)
        except _LOST:
            await self._lost()
        self.heard_at = anyio.current_time()
        return data

    async def ask(self, question: bytes, kind: type[T]) -> T:
        """For the first exchanges, whose answers are lines of JSON."""
        await self.send(question)
        try:
            return msgspec.json.decode(
                await self._replies.receive_until(b"\n", _MAX_LINE), type=kind
            )
        except _LOST:
            await self._lost()
        except (anyio.DelimiterNotFound, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise AgentError(f"{self.host} sent what jobd cannot read: {error}") from None

    async def aclose(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        with anyio.CancelScope(shield=True):
            await self._process.aclose()

    async def _hear_complaints(self) -> None:
        with suppress(*_LOST, anyio.BusyResourceError):
            async for data in self._complaints:
                self._printed = (self._printed + data)[-_KEPT:]

    async def _lost(self) -> NoReturn:
        with anyio.move_on_after(0.2):
            await self._hear_complaints()
        words = f"the link to {self.host} was lost: {last_words(self._printed)}"
        raise AgentError(words.removesuffix(": ")) from None
