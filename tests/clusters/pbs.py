"""The PBS that is on PATH, if any. It may be somebody's, so tests touch only their own jobs.

Its jobs have to run on this host. Tests that stop the server, freeze it or change its settings
run only with JOBD_TEST_PBS_DISPOSABLE=1, as root on the server's host.
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from tests.clusters.servers import wait_until
from tests.clusters.systems import System
from tests.harness import alive

PROJECT = f"jobd-test-{os.urandom(4).hex()}"  # Marks the jobs of this process.

SYSTEM = System(
    "pbs", "qsub", "qstat", "qdel",
    ("pbsnodes", "qhold", "qrls", "qsig", "qalter", "qmove", "qrun", "qstop", "qstart"),
    unfinished=("qselect", "-P", PROJECT), whole_node={"cpus": 1, "native": ["-l place=excl"]},
    unknown_id="qstat: Unknown Job Id %s\n",
)  # fmt: skip


class Pbs:
    def __init__(self) -> None:
        self._bin_dir = _bin_dir()
        self._undo = ExitStack()
        self._stopped = False
        self._frozen: int | None = None

    @property
    def backend(self) -> dict[str, Any]:
        """A `[backends.NAME]` table for this server, with short waits."""
        locating = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT")
        return {
            "driver": "pbs",
            "bin_dir": str(self._bin_dir),
            "env": {name: os.environ[name] for name in locating if name in os.environ},
            "directives": [f"-P {PROJECT}"],
            "poll_interval": "1s",
            "min_poll_interval": "100ms",
            "command_timeout": "15s",
            "kill_grace": "1s",
            "settle": "1s",
        }

    def run(self, *argv: str) -> str:
        """The output of a client command, which must succeed."""
        done = self._attempt(*argv)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(argv)} exited {done.returncode}: {done.stderr}")
        return done.stdout

    def _attempt(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._bin_dir / program, *arguments], cwd="/", stdin=subprocess.DEVNULL,
            capture_output=True, text=True, errors="replace", timeout=120,
        )  # fmt: skip

    def setting(self, name: str) -> str | None:
        found = re.search(f"^ +{name} = (.*)$", self.run("qstat", "-B", "-f"), re.MULTILINE)
        return found[1] if found else None

    # Only for a disposable server

    def require_disposable(self) -> None:
        if os.environ.get("JOBD_TEST_PBS_DISPOSABLE") != "1":
            pytest.skip("this would disturb the server; see JOBD_TEST_PBS_DISPOSABLE")

    def afterwards(self, *argv: str) -> None:
        """Runs that command when the test is over, to undo a change to the server."""
        self.require_disposable()
        self._undo.callback(self.run, *argv)

    def configure(self, name: str, value: object) -> None:
        old = self.setting(name)
        self.afterwards("qmgr", "-c", f"set server {name}={old}" if old else f"unset server {name}")
        self.run("qmgr", "-c", f"set server {name}={value}")

    def stop_controller(self) -> None:
        pid, self._stopped = self._pid(), True
        self.run("qterm", "-t", "quick")
        wait_until(lambda: not alive(pid), "the PBS server to stop")

    def start_controller(self) -> None:
        if self._stopped:
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run([self._path("PBS_EXEC") / "sbin/pbs_server"], check=True, **quiet)
            wait_until(lambda: self._attempt("qstat", "-B").returncode == 0, "the PBS server")
            self._stopped = False

    def freeze(self) -> None:
        self._frozen = self._pid()
        os.kill(self._frozen, signal.SIGSTOP)

    def thaw(self) -> None:
        if self._frozen:
            os.kill(self._frozen, signal.SIGCONT)
            self._frozen = None

    def _pid(self) -> int:
        self.require_disposable()
        return int((self._path("PBS_HOME") / "server_priv/server.lock").read_text())

    def _path(self, name: str) -> Path:
        conf = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text()
        return Path(re.findall(f"^{name}=(.*)$", conf, re.MULTILINE)[-1])

    def reset(self) -> None:
        """Returns with the server as it was, and none of this process's jobs in it."""
        self.thaw()
        self.start_controller()
        self._undo.close()
        wait_until(self._clear, "the tests' jobs to leave PBS")

    def _clear(self) -> bool:
        if jobs := self.run(*SYSTEM.unfinished).split():
            self._attempt("qdel", *jobs)
        return not jobs


@cache
def _bin_dir() -> Path:
    # Grid Engine and Torque have a qstat too.
    for folder in os.get_exec_path():
        if qstat := shutil.which("qstat", path=folder):
            done = subprocess.run([qstat, "--version"], capture_output=True, timeout=60)
            if done.stdout.startswith(b"pbs_version"):
                return Path(folder)
    pytest.skip("no PBS is on PATH")


@pytest.fixture
def pbs() -> Iterator[Pbs]:
    cluster = Pbs()
    # One test at a time, since they share the server and some fill a node.
    with Path(tempfile.gettempdir(), f"jobd-test-pbs-{os.geteuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cluster
        cluster.reset()
