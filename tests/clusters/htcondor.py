"""A private HTCondor pool of one machine, on loopback.

HTCondor runs no jobs as root, and no other user can enter pytest's directories. So its daemons and
commands run in user namespaces, where root, with all its files, appears as an ordinary account.
"""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pytest

from tests.clusters.servers import (
    SYSTEM_PATH,
    Server,
    free_port,
    public_directory,
    require,
    wait_until,
)
from tests.clusters.systems import System
from tests.harness import alive

RELEASE = Path("/opt/jobd-htcondor/usr")  # Where .ci/install/htcondor.sh puts it.
OWNER = "daemon"  # What root is called in the pool. Every Debian has this account.
MACHINE = "localhost"
CPUS = 32

SYSTEM = System(
    "htcondor", "condor_submit", "condor_q", "condor_rm",
    (
        "condor_history", "condor_status", "condor_version", "condor_hold", "condor_release",
        "condor_suspend", "condor_continue", "condor_qedit", "condor_drain", "condor_userprio",
        "condor_config_val",
    ),
    unfinished=("condor_q", "-allusers", "-af", "ClusterId"), whole_node={"cpus": CPUS},
)  # fmt: skip

_AS_OWNER = ("unshare", f"--map-user={OWNER}", f"--map-group={OWNER}")
_DAEMONS = ("collector", "startd", "schedd", "negotiator")
# It would wait 20 seconds for a frozen schedd, whatever it is told.
_IMPATIENT = {"condor_q": ("timeout", "--foreground", "4")}

_ALONE = {
    "CONDOR_HOST": "127.0.0.1",
    "NETWORK_INTERFACE": "127.0.0.1",
    "NETWORK_HOSTNAME": MACHINE,
    "BIND_ALL_INTERFACES": False,
    "ENABLE_IPV6": False,
    "USE_SHARED_PORT": False,
    "UID_DOMAIN": MACHINE,
    "FILESYSTEM_DOMAIN": MACHINE,
    "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
    "ALLOW_READ": "*",
    **{
        f"ALLOW_{level}": f"{OWNER}@* condor@*"
        for level in ("WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")
    },
    # By default it would mail, tune the kernel, make cgroups and mounts, and probe the machine.
    **dict.fromkeys(("MAIL", "SENDMAIL"), "/bin/true"),
    **dict.fromkeys(("ENABLE_KERNEL_TUNING", "ENABLE_URL_TRANSFERS", "RUNBENCHMARKS"), False),
    **dict.fromkeys(("BASE_CGROUP", "MOUNT_UNDER_SCRATCH", "STARTD_DETECT_GPUS"), ""),
    **dict.fromkeys(("DOCKER", "SINGULARITY", "JAVA", "FILETRANSFER_PLUGINS", "PREEN"), ""),
    "DISCARD_SESSION_KEYRING_ON_STARTUP": False,
}
_QUICK = {
    "CONDOR_FSYNC": False,
    "COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE": False,
    "NEGOTIATOR_INTERVAL": 1,
    "NEGOTIATOR_MIN_INTERVAL": 0,
    "NEGOTIATOR_CYCLE_DELAY": 0,
    "SCHEDD_INTERVAL": 1,
    "SCHEDD_MIN_INTERVAL": 0,
    "PERIODIC_EXPR_INTERVAL": 1,
    "PERIODIC_EXPR_TIMESLICE": 0.5,
    "UPDATE_INTERVAL": 1,
    "POLLING_INTERVAL": 1,
    "STARTER_INITIAL_UPDATE_INTERVAL": 1,
    "STARTER_UPDATE_INTERVAL": 1,
    "SHADOW_QUEUE_UPDATE_INTERVAL": 1,
    "JOB_IS_FINISHED_COUNT": 1000,
}


class HTCondor:
    """A context manager. `settings` are laid over the pool's configuration."""

    directory: Path
    env: dict[str, str]  # What a client needs.

    def __init__(self, settings: dict[str, Any] | None = None) -> None:
        self._settings = settings or {}
        self._frozen: dict[str, int] = {}

    def __enter__(self) -> Self:
        require("HTCondor", f"{RELEASE}/sbin/condor_master", "unshare")
        with ExitStack() as stack:
            self.directory = stack.enter_context(public_directory("htcondor-"))
            self.env = {"CONDOR_CONFIG": str(self.directory / "condor_config")}
            self._configure(stack.enter_context(free_port()))
            argv = [*_AS_OWNER, f"{RELEASE}/sbin/condor_master", "-f"]
            master = Server(argv, self._client_env(), self.directory / "master.log")
            stack.callback(master.close)
            master.start(self._answers)
            self.reset()
            self._teardown = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._teardown.close()

    @property
    def backend(self) -> dict[str, Any]:
        """A `[backends.NAME]` table for this pool, with short waits."""
        return {
            "driver": "htcondor",
            "bin_dir": str(self.directory / "bin"),
            "env": dict(self.env),
            "owners": {"root": OWNER},
            "poll_interval": "1s",
            "min_poll_interval": "100ms",
            "command_timeout": "15s",
            "kill_grace": "1s",
            "settle": "1s",
        }

    def run(self, *argv: str, stdin: str = "") -> str:
        """The output of a client command, which must succeed."""
        done = self._attempt(*argv, stdin=stdin)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(argv)} exited {done.returncode}: {done.stderr}")
        return done.stdout

    def stop_controller(self) -> None:
        """A fast shutdown, since a graceful one would evict the jobs."""
        pid = self._pid("schedd")
        self.run("condor_off", "-fast", "-daemon", "schedd")
        wait_until(lambda: not alive(pid), "the schedd to stop")

    def start_controller(self) -> None:
        if not self._answers():
            self.run("condor_on", "-daemon", "schedd")
            wait_until(self._answers, "the schedd to answer")

    def freeze(self, daemon: str = "schedd") -> None:
        self._frozen[daemon] = self._pid(daemon)
        os.kill(self._frozen[daemon], signal.SIGSTOP)

    def thaw(self, daemon: str = "schedd") -> None:
        if pid := self._frozen.pop(daemon, None):
            os.kill(pid, signal.SIGCONT)

    def reset(self) -> None:
        """Returns with every daemon answering, the queue empty and the machine taking jobs."""
        for daemon in _DAEMONS:
            self.thaw(daemon)
        self.start_controller()
        wait_until(self._clear, "HTCondor to become idle")

    def _clear(self) -> bool:
        if self._attempt(*SYSTEM.unfinished).stdout:
            self._attempt("condor_rm", "-all")
            return False
        states = self._attempt("condor_status", "-af", "State").stdout.split()
        if "Drained" in states:
            self._attempt("condor_drain", "-cancel", f"slot1@{MACHINE}")
            return False
        return bool(states)

    def _answers(self) -> bool:
        return self._attempt(*SYSTEM.unfinished).returncode == 0

    def _pid(self, daemon: str) -> int:
        return int((self.directory / f"{daemon}.pid").read_text())

    def _client_env(self) -> dict[str, str]:
        return {"PATH": f"{self.directory}/bin:{SYSTEM_PATH}", **self.env}

    def _attempt(self, *argv: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv, env=self._client_env(), cwd="/", input=stdin,
            capture_output=True, text=True, errors="replace", timeout=120,
        )  # fmt: skip

    def _configure(self, port: int) -> None:
        here = self.directory
        for folder in ("bin", "log", "spool", "execute", "lock"):
            (here / folder).mkdir()
        for program in RELEASE.glob("*bin/condor_*"):
            argv = [*_IMPATIENT.get(program.name, ()), *_AS_OWNER, str(program)]
            wrapper = here / "bin" / program.name
            wrapper.write_text(f'#!/bin/sh\nexec {" ".join(argv)} "$@"\n')
            wrapper.chmod(0o755)
        settings = {
            "RELEASE_DIR": RELEASE,
            "LIBEXEC": RELEASE / "libexec/condor",
            "LOCAL_DIR": here,
            **dict.fromkeys(("ETC", "RUN", "LOCK", "LOCAL_DISK_LOCK_DIR"), here / "lock"),
            "DAEMON_LIST": " ".join(("master", *_DAEMONS)).upper(),
            **{f"{name.upper()}_ARGS": f"-pidfile {here}/{name}.pid" for name in _DAEMONS},
            "COLLECTOR_HOST": f"127.0.0.1:{port}",
            "NUM_CPUS": CPUS,  # The machine claims more than it has.
            "MEMORY": CPUS * 1024,
        }
        lines = (settings | _ALONE | _QUICK | self._settings).items()
        (here / "condor_config").write_text("".join(f"{key} = {value}\n" for key, value in lines))


@pytest.fixture(scope="session")
def _htcondor() -> Iterator[HTCondor]:
    with HTCondor() as pool:
        yield pool


@pytest.fixture
def htcondor(_htcondor: HTCondor) -> Iterator[HTCondor]:
    yield _htcondor
    _htcondor.reset()
