"""What every test cluster is made of: servers, ports, a directory, and waiting."""

import os
import random
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import pytest

from tests.clusters.generations import CHOSEN, MACHINE_PATH

T = TypeVar("T")

# Where the machine's programs are, with those of the Slurm that this run uses in front.
SYSTEM_PATH = CHOSEN.before(MACHINE_PATH)


def require(system: str, *programs: str) -> None:
    """Skips the test unless that cluster can be started here. In CI, a skip would hide a fault."""
    missing = [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]
    if not missing and os.geteuid() == 0:
        return
    problem = f"a test {system} needs {', '.join(missing) or 'root'}"
    if os.environ.get("CI"):
        pytest.fail(problem)
    pytest.skip(problem)


def need(program: str, path: str | None = None) -> str:
    """Where a program is. Without it the test is skipped, but in CI a skip would hide a fault."""
    if not (found := shutil.which(program, path=path)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {program}")
    return found


def wait_until(condition: Callable[[], T], what: str, timeout: float = 60) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what}")
        time.sleep(0.05)
    return value


@contextmanager
def public_directory(prefix: str) -> Iterator[Path]:
    """Unlike pytest's own, it is open to other users, and short enough to hold sockets."""
    path = Path(tempfile.mkdtemp(prefix=prefix, dir="/tmp"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path)


@contextmanager
def free_port() -> Iterator[int]:
    """A loopback port that no other test takes, even while its server is stopped."""
    while True:
        # Below the range that the kernel gives to outgoing connections.
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0jobd-test-port-{port}")
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A daemon that stays in the foreground. Closing it also ends whatever it has started."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        self._argv = argv
        self._env = env
        self._log = log
        self._keepers = ExitStack()
        self._pidfd: int | None = None

    @property
    def running(self) -> bool:
        return self._pidfd is not None and not select.select([self._pidfd], [], [], 0)[0]

    def start(self, ready: Callable[[], object]) -> None:
        """Starts or thaws it as needed, and returns once `ready` holds."""
        if self.running:
            self.signal(signal.SIGCONT)
        else:
            self._spawn()
        with suppress(TimeoutError):
            wait_until(lambda: not self.running or ready(), self._argv[0])
            if self.running:
                return
        raise RuntimeError(f"{self._argv[0]} did not start:\n{self._log.read_text()[-4000:]}")

    def signal(self, number: int) -> None:
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    def stop(self, number: int) -> None:
        """Ends the daemon alone, with that signal."""
        self.signal(number)
        self.signal(signal.SIGCONT)
        wait_until(lambda: not self.running, f"{self._argv[0]} to stop")

    def close(self) -> None:
        self._pidfd = None
        self._keepers.close()

    def _spawn(self) -> None:
        command = [sys.executable, "-IS", str(Path(__file__).with_name("keeper.py")), *self._argv]
        with self._log.open("ab") as log:
            keeper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                env=self._env, cwd="/", start_new_session=True,
            )  # fmt: skip
        self._keepers.enter_context(keeper)
        with suppress(ValueError, ProcessLookupError):  # It died at once, which `start` reports.
            self._pidfd = os.pidfd_open(int(keeper.stdout.readline()))
            self._keepers.callback(os.close, self._pidfd)
