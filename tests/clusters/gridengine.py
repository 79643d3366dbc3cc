"""A private Grid Engine of one node, on loopback."""

import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import pytest

from tests.clusters.servers import (
    SYSTEM_PATH,
    Server,
    free_port,
    is_listening,
    public_directory,
    require,
    wait_until,
)
from tests.clusters.systems import System

SLOTS = 64
NOTIFY = 3
MAX_ARRAY = 2000
# The programs themselves. Those on the PATH are shell wrappers that take ten times as long.
PROGRAMS = "/usr/lib/gridengine"
DEFAULTS = Path("/usr/share/gridengine")

SYSTEM = System(
    "gridengine", "qsub", "qstat", "qdel", ("qacct", "qalter", "qconf", "qhost", "qmod"),
    unfinished=("qstat", "-u", "*"), whole_node={"cpus": SLOTS},
    empty_listing="<job_info><queue_info/><job_info/></job_info>", lookup=("-j", "<unknown_jobs/>"),
)  # fmt: skip


class GridEngine:
    """A context manager."""

    directory: Path
    env: dict[str, str]  # What a client needs.

    def __init__(self, first_id: int = 1, **configuration: object) -> None:
        self._first_id = first_id
        self._configuration = configuration

    def __enter__(self) -> Self:
        require("Grid Engine", f"{PROGRAMS}/sge_qmaster", f"{PROGRAMS}/sge_execd", "qsub", "gcc")
        with ExitStack() as stack:
            self.directory = stack.enter_context(public_directory("gridengine-"))
            self._ports = {name: stack.enter_context(free_port()) for name in ("qmaster", "execd")}
            self.env = {"SGE_ROOT": str(self.directory), "SGE_CELL": "default"}
            self.env |= {f"SGE_{name.upper()}_PORT": str(n) for name, n in self._ports.items()}
            self._make_cell()
            # SGE_ND keeps them in the foreground.
            prefix = ["env", "SGE_ND=1", f"LD_PRELOAD={self._loopback_library()}"]
            self._servers: dict[str, Server] = {}
            for name in self._ports:
                log = self.directory / f"{name}.log"
                self._servers[name] = Server([*prefix, f"sge_{name}"], self._client_env(), log)
                stack.callback(self._servers[name].close)
            self.start("qmaster")
            self._make_queue()
            self.reset()
            self._teardown = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._teardown.close()

    @property
    def backend(self) -> dict[str, Any]:
        """A `[backends.NAME]` table for this cluster, with short waits."""
        return {
            "driver": "gridengine",
            "bin_dir": PROGRAMS,
            "env": dict(self.env),
            "poll_interval": "1s",
            "min_poll_interval": "100ms",
            "command_timeout": "5s",
            "kill_grace": "1s",
            "settle": "1s",
        }

    def run(self, *argv: str) -> str:
        """The output of a client command, which must succeed."""
        done = self._attempt(*argv)
        if done.returncode != 0:
            said = done.stdout + done.stderr
            raise RuntimeError(f"{' '.join(argv)} exited {done.returncode}: {said}")
        return done.stdout

    @contextmanager
    def configured(self, **values: object) -> Iterator[None]:
        """Changes the cluster's configuration for a while."""
        before = self.run("qconf", "-sconf")
        self.run("qconf", "-Mconf", self._edited("global", before, **values))
        try:
            yield
        finally:
            self.run("qconf", "-Mconf", self._edited("global", before))

    def stop_controller(self) -> None:
        # It tries to reconnect only every half minute, so it should not try too early.
        self.freeze("execd")
        self._servers["qmaster"].stop(signal.SIGKILL)

    def start_controller(self) -> None:
        for daemon in self._servers:
            self.start(daemon)

    def freeze(self, daemon: str = "qmaster") -> None:
        self._servers[daemon].signal(signal.SIGSTOP)

    def thaw(self, daemon: str = "qmaster") -> None:
        self._servers[daemon].signal(signal.SIGCONT)

    def reset(self) -> None:
        """Returns with both daemons answering, the queue empty and the node idle."""
        self.start_controller()
        self.run("qmod", "-e", "all.q")
        wait_until(self._clear, "Grid Engine to become idle")

    def _clear(self) -> bool:
        if self.run(*SYSTEM.unfinished):
            self._attempt("qdel", "-u", "*")
            return False
        return self._attempt("qselect", "-qs", "u").returncode != 0

    def start(self, daemon: str) -> None:
        port = self._ports[daemon]
        self._servers[daemon].start(
            lambda: is_listening(port) and self._attempt("qconf", "-sh").returncode == 0
        )
        # They trust whoever connects.
        if f" 00000000:{port:04X} " in Path("/proc/net/tcp").read_text():
            raise RuntimeError(f"sge_{daemon} listens on every interface")

    def _client_env(self) -> dict[str, str]:
        return {"PATH": f"{PROGRAMS}:{SYSTEM_PATH}", **self.env}

    def _attempt(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv, env=self._client_env(), cwd="/", stdin=subprocess.DEVNULL,
            capture_output=True, text=True, errors="replace", timeout=120,
        )  # fmt: skip

    def _loopback_library(self) -> str:
        library, source = self.directory / "loopback.so", Path(__file__).with_name("loopback.c")
        self.run("gcc", "-shared", "-fPIC", "-o", str(library), str(source))
        return str(library)

    def _make_cell(self) -> None:
        here = self.directory
        for folder in ("default/common", "database", "execd", "qmaster/job_scripts", "tmp"):
            (here / folder).mkdir(parents=True)
        for name in ("bin", "lib", "util", "utilbin"):
            (here / name).symlink_to(f"/var/lib/gridengine/{name}")
        (here / "qmaster/jobseqnum").write_text(f"{self._first_id - 1}\n")
        (here / "default/common/accounting").touch()
        (here / "default/common/act_qmaster").write_text("localhost\n")
        (here / "default/common/host_aliases").write_text(f"localhost {socket.gethostname()}\n")
        self._edited(
            "default/common/bootstrap", (DEFAULTS / "default-bootstrap").read_text(),
            admin_user="none", ignore_fqdn="true", spooling_params=here / "database",
            qmaster_spool_dir=here / "qmaster",
        )  # fmt: skip
        # A job's processes are known by a group id, which no other cluster here may give out.
        first_gid = self._ports["qmaster"] * 100
        configuration = self._edited(
            "global", (DEFAULTS / "default-configuration").read_text(),
            execd_spool_dir=here / "execd", mailer="/bin/true", administrator_mail="none",
            min_uid=0, min_gid=0, gid_range=f"{first_gid}-{first_gid + 99}", login_shells="none",
            load_report_time=1, max_aj_tasks=MAX_ARRAY,
            reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00",
        )  # fmt: skip
        self._edited("global", Path(configuration).read_text(), **self._configuration)
        self.run("spoolinit", "berkeleydb", "libspoolb", f"{here}/database", "init")
        self.run("spooldefaults", "configuration", configuration)
        self.run("spooldefaults", "complexes", f"{DEFAULTS}/util/resources/centry")
        self.run("spooldefaults", "usersets", f"{DEFAULTS}/util/resources/usersets")
        self.run("spooldefaults", "managers", "root")

    def _make_queue(self) -> None:
        self.run("qconf", "-as", "localhost")
        scheduler = self._edited(
            "scheduler", self.run("qconf", "-ssconf"), schedule_interval="0:0:1",
            flush_submit_sec=1, flush_finish_sec=1, job_load_adjustments="NONE",
        )  # fmt: skip
        self.run("qconf", "-Msconf", scheduler)
        complexes = self.run("qconf", "-sc") + "gpu gpu INT <= YES JOB 0 0\n"
        self.run("qconf", "-Mc", self._edited("complexes", complexes))
        self.run("qconf", "-Ap", self._edited("smp", _SMP))
        # The shell and how it starts are Debian's defaults, which ignore a script's first line.
        queue = self._edited(
            "queue", self.run("qconf", "-sq"), qname="all.q", hostlist="localhost", slots=SLOTS,
            load_thresholds="NONE", pe_list="smp", notify=NOTIFY, complex_values="gpu=2",
            tmpdir=self.directory / "tmp",  # Every cluster names its first job's folder alike.
        )  # fmt: skip
        self.run("qconf", "-Aq", queue)

    def _edited(self, name: str, text: str, **values: object) -> str:
        """Saves a file of settings, with these changed, and returns its path."""
        for key, value in values.items():
            text = re.sub(rf"^{key}\s.*", f"{key} {value}", text, flags=re.MULTILINE)
        (self.directory / name).write_text(text)
        return str(self.directory / name)


_SMP = """\
pe_name smp
slots 9999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves FALSE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


@pytest.fixture(scope="session")
def _gridengine() -> Iterator[GridEngine]:
    with GridEngine() as cluster:
        yield cluster


@pytest.fixture
def gridengine(_gridengine: GridEngine) -> Iterator[GridEngine]:
    yield _gridengine
    _gridengine.reset()
