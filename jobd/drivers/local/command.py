"""Starting a job's command, or saying why it cannot start. Part of a runner."""

import errno
import fcntl
import os
import resource
import signal
from contextlib import suppress
from functools import lru_cache

from jobd.drivers.local.protocol import Order
from jobd.wire.placeholders import with_variables
from jobd.wire.surroundings import LIMITS

NOT_FOUND = 127
UNUSABLE = 126

_RESETTABLE = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class CannotStart(Exception):
    """The message is a sentence for the job's owner, and the code is what a shell would give."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Command:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._env = order["base_env"] | order["env"]
        self.stdout = self._expand(order["stdout"])
        self.stderr = self._expand(order["stderr"])

    def spawn(self) -> int:
        """Starts it in a process group of its own, and returns its pid."""
        if cores := self._order.get("cores"):
            with suppress(OSError):  # The batch system may have taken one away since.
                os.sched_setaffinity(0, cores)
        usual = os.umask(self._order.get("umask", 0o022))
        try:
            return self._spawn()
        finally:
            os.umask(usual)

    def _spawn(self) -> int:
        stderr = self._open_output(self.stderr)
        try:
            stdout = self._open_output(self.stdout)
            try:
                # posix_spawn cannot change directory for the child alone.
                self._enter_cwd()
                return self._execute(self._find_program(), stdout, stderr)
            finally:
                os.close(stdout)
                os.chdir("/")
        except CannotStart as refusal:
            with suppress(OSError):
                # `jobd run` passes this file to a terminal.
                words = "".join(c if c.isprintable() else "?" for c in str(refusal))
                os.write(stderr, f"jobd: {words}\n".encode())
            raise
        finally:
            os.close(stderr)

    def _expand(self, path: str) -> str:
        return with_variables(path, lambda name: self._env.get(name, "")) if "{" in path else path

    def _open_output(self, path: str) -> int:
        # Without O_NONBLOCK, a FIFO that nobody reads would hold the runner for good.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
        try:
            # Making the job's own directory would hide that the real one has gone.
            if self._order.get("makes_folders") and os.path.isdir(self._order["cwd"]):
                with suppress(FileExistsError):  # Opening will say that it is not a directory.
                    os.makedirs(os.path.dirname(path))
            file = os.open(path, flags | (os.O_TRUNC if self._order["truncate"] else 0), 0o666)
        except OSError as error:
            why = "nothing is reading from it" if error.errno == errno.ENXIO else error.strerror
            raise CannotStart(UNUSABLE, f"cannot open the output file {path}: {why}") from None
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        return file

    def _enter_cwd(self) -> None:
        cwd = self._order["cwd"]
        try:
            os.chdir(cwd)
        except FileNotFoundError:
            raise CannotStart(NOT_FOUND, f"the directory {cwd} does not exist") from None
        except OSError as error:
            message = f"cannot enter the directory {cwd}: {error.strerror}"
            raise CannotStart(UNUSABLE, message) from None

    def _find_program(self) -> str:
        """By the job's PATH. posix_spawnp would use the runner's."""
        name = self._order["argv"][0]
        if "/" in name:
            return name
        unusable = None
        for folder in self._env.get("PATH", os.defpath).split(":"):
            path = f"{folder or '.'}/{name}"
            if os.path.isfile(path):
                if os.access(path, os.X_OK):
                    return path
                unusable = unusable or path
        if unusable is None:
            raise CannotStart(NOT_FOUND, f"the program {name} was not found")
        return unusable

    def _execute(self, program: str, stdout: int, stderr: int) -> int:
        def spawn(path: str, argv: tuple[str, ...]) -> int:
            outputs = [(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)]
            # posix_spawn cannot set a child's limits, so the runner takes them on for a moment.
            changes = _changes(tuple(self._order.get("limits", {}).items()))
            try:
                for number, wanted, _, hard in changes:
                    resource.setrlimit(number, (wanted, hard))
                return os.posix_spawn(
                    path, argv, self._env, file_actions=outputs, setpgroup=0, setsigdef=_RESETTABLE
                )
            finally:
                for number, _, usual, hard in changes:
                    resource.setrlimit(number, (usual, hard))

        argv = self._order["argv"]
        try:
            try:
                return spawn(program, argv)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                return spawn("/bin/sh", ("/bin/sh", program, *argv[1:]))  # As execvp does.
        except FileNotFoundError:
            missing = "the interpreter of " if os.path.exists(program) else ""
            raise CannotStart(NOT_FOUND, f"{missing}the program {program} was not found") from None
        except PermissionError:
            raise CannotStart(UNUSABLE, f"the program {program} is not executable") from None
        except (OSError, ValueError, MemoryError) as error:
            why = error.strerror if isinstance(error, OSError) else str(error) or "out of memory"
            raise CannotStart(UNUSABLE, f"cannot start the program {program}: {why}") from None


@lru_cache(maxsize=64)
def _changes(limits: tuple[tuple[str, int], ...]) -> list[tuple[int, int, int, int]]:
    """Each soft limit that is not the runner's: its number, wanted, usual and hard values."""
    changes = []
    for name, wanted in limits:
        soft, hard = resource.getrlimit(LIMITS[name])
        if hard != resource.RLIM_INFINITY and not 0 <= wanted <= hard:
            wanted = hard
        if wanted != soft:
            changes.append((LIMITS[name], wanted, soft, hard))
    return changes
