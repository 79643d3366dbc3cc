"""Running another program under a deadline. This blocks, so the daemon calls it in an agent."""

import ctypes
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from msgspec import Struct

from jobd.host import users
from jobd.wire.units import format_duration, format_size

MAX_OUTPUT = 256 << 20
_READ_SIZE = 1 << 16
_MAX_WORDS = 600
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class Completed(Struct, frozen=True, tag=True):
    """The program ran to its end, and this is all that it printed."""

    program: str
    status: int  # Below zero for death by that signal.
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """Its own words on what went wrong, as one line that names it."""
        words = _one_line(self.stderr) or _one_line(self.stdout)
        if words.startswith(f"{self.program}:"):
            return words
        how = f"died of signal {-self.status}" if self.status < 0 else f"exited {self.status}"
        return f"{self.program} {how}: {words}".removesuffix(": ")


class Failure(Struct, frozen=True, tag=True):
    message: str
    started: bool  # If so, it may have done its work all the same.


class _Flood(Exception):
    pass


def run(
    argv: list[str],
    env: dict[str, str],
    timeout: float,
    stdin: str = "",
    max_output: int = MAX_OUTPUT,
    give_up_on: str | None = None,
    identity: tuple[int, int] | None = None,
    umask: int | None = None,
) -> Completed | Failure:
    """Runs it in `/`, with only `env`, whose PATH is also where it is looked for.

    It is killed as soon as it prints words that match `give_up_on`, and then counts as completed.
    `identity` is a uid and a gid to run it with. Only root can name another user.
    """
    program = os.path.basename(argv[0])

    def in_the_child() -> None:
        if identity and os.geteuid() == 0:
            users.become(*identity)
        die_with_parent()  # A change of user would undo this.

    try:
        if identity and users.needs_sg(identity[1]):
            argv = users.through_sg(identity[1], argv, env)
        process = subprocess.Popen(
            argv, env=env, cwd="/", bufsize=0, start_new_session=True, preexec_fn=in_the_child,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            umask=-1 if umask is None else umask,
        )  # fmt: skip
    except (OSError, ValueError, KeyError, subprocess.SubprocessError) as error:
        return Failure(_why_not_started(argv[0], env, error), started=False)

    deadline = time.monotonic() + timeout
    stdout, stderr = bytearray(), bytearray()
    with process:
        try:
            for printed in _exchange(process, stdin.encode(), stdout, stderr, deadline):
                if len(stdout) + len(stderr) > max_output:
                    raise _Flood
                if give_up_on and re.search(give_up_on, _decode(printed[-2 * _READ_SIZE :])):
                    return Completed(program, -signal.SIGKILL, _decode(stdout), _decode(stderr))
            status = process.wait(max(0, deadline - time.monotonic()))
            return Completed(program, status, _decode(stdout), _decode(stderr))
        except subprocess.TimeoutExpired:
            problem = f"gave no answer within {format_duration(timeout)}"
        except _Flood:
            problem = f"printed more than {format_size(max_output)}"
        finally:
            # The whole group, since sites often wrap their batch commands in scripts.
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    last_words = _one_line(_decode(stderr))
    return Failure(f"{program} {problem}: {last_words}".removesuffix(": "), started=True)


def _exchange(
    process: subprocess.Popen[bytes],
    unsent: bytes,
    stdout: bytearray,
    stderr: bytearray,
    deadline: float,
) -> Iterator[bytearray]:
    """As `Popen.communicate`, but yields `stdout` or `stderr` each time that it has grown."""
    feed, out, err = map(_not_blocking, (process.stdin, process.stdout, process.stderr))
    with selectors.DefaultSelector() as selector:
        selector.register(feed, selectors.EVENT_WRITE)
        selector.register(out, selectors.EVENT_READ, stdout)
        selector.register(err, selectors.EVENT_READ, stderr)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(process.args, 0)
            for key, _ in selector.select(min(left, 3600)):
                if key.fileobj is feed:
                    try:
                        unsent = unsent[os.write(key.fd, unsent) :]
                    except BrokenPipeError:
                        unsent = b""
                    if not unsent:
                        selector.unregister(feed)
                        feed.close()
                elif data := os.read(key.fd, _READ_SIZE):
                    key.data.extend(data)
                    yield key.data
                else:
                    selector.unregister(key.fileobj)


def _not_blocking(pipe: IO[bytes] | None) -> IO[bytes]:
    assert pipe is not None
    os.set_blocking(pipe.fileno(), False)
    return pipe


def die_with_parent() -> None:
    """Once the agent has been killed, nobody else would enforce the deadline."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _why_not_started(program: str, env: dict[str, str], error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and os.sep not in program:
        return f"{program} was not found in {env.get('PATH', os.defpath)}"
    return f"cannot run {program}: {error.strerror if isinstance(error, OSError) else error}"


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace")


def _one_line(text: str) -> str:
    """The end of it, which is where programs conclude, without repeated lines."""
    lines = (" ".join(line.split()) for line in text[-10 * _MAX_WORDS :].splitlines())
    joined = "; ".join(dict.fromkeys(filter(None, lines)))
    return joined if len(joined) <= _MAX_WORDS else f"...{joined[-_MAX_WORDS:]}"
