"""A private Slurm of one node, on loopback."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self

from tests.clusters.generations import CHOSEN, MACHINE_PATH, Generation
from tests.clusters.servers import (
    Server,
    free_port,
    is_listening,
    public_directory,
    require,
    wait_until,
)

CPUS = 64
KILL_WAIT = 5
_JOB_SUBMIT = """
function slurm_job_submit(job, partitions, uid) %s return slurm.SUCCESS end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"""


def require_slurm(accounting: bool = False, generation: Generation = CHOSEN) -> None:
    own = ("slurmctld", "slurmd", *["slurmdbd"] * accounting)
    database = ("mariadbd", "mariadb-install-db") if accounting else ()
    require("Slurm", *map(generation.daemon, own), "munged", "unshare", *database)


class Slurm:
    """A context manager. `settings` are laid over the lines of slurm.conf.

    `job_submit` is the body of a site's Lua plugin, which has the request in `job`.
    """

    directory: Path
    env: dict[str, str]  # What a client needs.

    def __init__(
        self,
        accounting: bool = False,
        settings: dict[str, str] | None = None,
        generation: Generation = CHOSEN,
        job_submit: str | None = None,
    ) -> None:
        self.generation = generation
        self._job_submit = job_submit
        self._accounting = accounting
        self._settings = settings or {}
        self._servers: dict[str, Server] = {}
        self._ports: dict[str, int] = {}
        self._has_short_partition = False

    def __enter__(self) -> Self:
        require_slurm(self._accounting, self.generation)
        with ExitStack() as stack:
            self.directory = stack.enter_context(public_directory("slurm-"))
            self.env = {
                "SLURM_CONF": str(self.directory / "slurm.conf"),
                "PATH": self.generation.before(MACHINE_PATH),
            }
            for daemon in ("slurmdbd", "slurmctld", "slurmd"):
                self._ports[daemon] = stack.enter_context(free_port())
            self._configure()
            for name, argv in self._commands().items():
                env = self.env | {"MYSQL_UNIX_PORT": f"{self.directory}/mariadbd.sock"}
                self._servers[name] = Server(argv, env, self.directory / f"{name}.log")
                stack.callback(self._servers[name].close)
            self.reset()
            self._teardown = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._teardown.close()

    @property
    def backend(self) -> dict[str, Any]:
        """A `[backends.NAME]` table for this cluster, with short waits."""
        return {
            "driver": "slurm",
            "env": dict(self.env),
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

    def patient_env(self) -> dict[str, str]:
        """For clients that must not take a busy machine for an outage."""
        usual = Path(self.env["SLURM_CONF"])
        patient = usual.with_name("patient.conf")
        patient.write_text(re.sub("(?m)^MessageTimeout=.*", "MessageTimeout=60", usual.read_text()))
        return self.env | {"SLURM_CONF": str(patient)}

    def cap_queue(self, jobs: int) -> None:
        """Limits root's queued jobs. It needs accounting, with limits enforced."""
        limit = f"MaxSubmitJobs={jobs}"
        self.run("sacctmgr", "-i", "modify", "user", "root", "set", limit)
        wait_until(lambda: limit in self.run("scontrol", "show", "assoc_mgr"), limit)

    def hopeless(self) -> dict[str, str]:
        """Spec fields that every generation accepts and never runs. 24.11 refuses too many CPUs."""
        if not self._has_short_partition:
            self.run("scontrol", "create", "PartitionName=short", "Nodes=localhost", "MaxTime=1")
            self._has_short_partition = True
        return {"queue": "short", "time_limit": "1h"}

    def sibling(self, name: str) -> "Slurm":
        """Another cluster with this one's accounting and key, as a federation needs."""
        shared = self._accounting_settings() | {"AuthInfo": f"socket={self.directory}/munged.sock"}
        return Slurm(settings=self._settings | shared | {"ClusterName": name})

    @contextmanager
    def dynamic_node(self, name: str) -> Iterator[Server]:
        """A node that joins by itself, as those of a cloud do. It needs `MaxNodeCount`."""
        with free_port() as port:
            own = f"Port={port} CPUs=1 Feature={name} NodeAddr=127.0.0.1"
            argv = _on_loopback(*self.generation.slurmd, "-Z", "-N", name, "--conf", own)
            with closing(Server(argv, self.env, self.directory / f"{name}.log")) as server:
                server.start(lambda: "idle" in self._attempt("sinfo", "-h", "-n", name).stdout)
                yield server

    def stop_controller(self) -> None:
        self._servers["slurmctld"].stop(signal.SIGTERM)

    def kill_controller(self) -> None:
        """It loses the last few seconds of jobs, and will give out their ids again."""
        self._servers["slurmctld"].stop(signal.SIGKILL)

    def start_controller(self) -> None:
        self._start("slurmctld")

    def freeze(self, daemon: str = "slurmctld") -> None:
        self._servers[daemon].signal(signal.SIGSTOP)

    def thaw(self, daemon: str = "slurmctld") -> None:
        self._servers[daemon].signal(signal.SIGCONT)

    def reset(self) -> None:
        """Returns with every daemon answering, the queue empty and the node idle."""
        for daemon in self._servers:
            self._start(daemon)
        wait_until(self._clear, "Slurm to become idle")
        if self._has_short_partition:  # Unless a restart has dropped it already.
            self._attempt("scontrol", "delete", "PartitionName=short")
            self._has_short_partition = False

    def _clear(self) -> bool:
        if jobs := set(self._attempt("squeue", "--all", "-h", "-o", "%F").stdout.split()):
            self._attempt("scancel", *jobs)
            return False
        self.resume_node()
        return self._attempt("sinfo", "--all", "-h", "-o", "%T").stdout.strip() == "idle"

    def resume_node(self) -> str:
        """Does what an administrator would. Returns why it was out of service, if it was."""
        asked = "sinfo", "--all", "-h", "--states=down,drain", "-o", "%E"
        if why := self._attempt(*asked).stdout.strip():
            self._attempt("scontrol", "update", "NodeName=localhost", "State=RESUME")
        return why

    def _start(self, daemon: str) -> None:
        def ready() -> bool:
            if daemon not in self._ports:
                return (self.directory / f"{daemon}.sock").exists()
            # A client that finds the port closed would wait a whole second before its next try.
            return is_listening(self._ports[daemon]) and (
                daemon != "slurmctld" or self._attempt("scontrol", "ping").returncode == 0
            )

        self._servers[daemon].start(ready)

    def _attempt(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv, env=self.env, cwd="/", stdin=subprocess.DEVNULL,
            capture_output=True, text=True, errors="replace", timeout=120,
        )  # fmt: skip

    def _commands(self) -> dict[str, list[str]]:
        """The daemons, in the order that they start."""
        here, program = self.directory, self.generation.daemon
        commands = {
            "munged": [
                "munged", "--foreground", "--force", f"--key-file={here}/munge.key",
                f"--socket={here}/munged.sock", f"--pid-file={here}/munged.pid",
                f"--seed-file={here}/munge.seed",
            ]
        }  # fmt: skip
        if self._accounting:
            commands["mariadbd"] = [
                "mariadbd", *self._database_options(), "--skip-networking",
                f"--socket={here}/mariadbd.sock",
            ]  # fmt: skip
            commands["slurmdbd"] = _on_loopback(program("slurmdbd"), "-D")
        commands["slurmctld"] = _on_loopback(program("slurmctld"), "-D")
        commands["slurmd"] = _on_loopback(*self.generation.slurmd, "-N", "localhost")
        return commands

    def _database_options(self) -> list[str]:
        return [
            "--no-defaults", "--user=root", f"--datadir={self.directory}/database",
            "--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M", "--debug-no-sync",
        ]  # fmt: skip

    def _configure(self) -> None:
        here = self.directory
        for folder in ("state", "spool"):
            (here / folder).mkdir()
        (here / "munge.key").touch(0o600)
        (here / "munge.key").write_bytes(os.urandom(128))
        if self.generation.prefix:  # Later ones would ask systemd for a cgroup.
            (here / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        common = {"SlurmUser": "root", "AuthInfo": f"socket={here}/munged.sock"}
        common |= self.generation.settings
        settings = common | {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": self._ports["slurmctld"],
            "SlurmdPort": self._ports["slurmd"],
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "StateSaveLocation": here / "state",
            "SlurmdSpoolDir": here / "spool",
            "SlurmctldPidFile": here / "slurmctld.pid",
            "SlurmdPidFile": here / "slurmd.pid",
            "SlurmdLogFile": here / "steps.log",
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": 1,
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",  # The node claims more than the machine has.
            "ReturnToService": 2,
            "MessageTimeout": 3,
            "KillWait": KILL_WAIT,
            "NodeName": f"localhost NodeAddr=127.0.0.1 CPUs={CPUS} RealMemory={CPUS * 1024}",
            "PartitionName": "batch Nodes=localhost Default=YES MaxTime=INFINITE",
        }
        if self._accounting:
            self._configure_accounting(common)
            settings |= self._accounting_settings()
        if self._job_submit:
            (here / "job_submit.lua").write_text(_JOB_SUBMIT % self._job_submit)
            settings["JobSubmitPlugins"] = "lua"
        _write_settings(here / "slurm.conf", settings | self._settings, 0o644)

    def _accounting_settings(self) -> dict[str, Any]:
        return {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePort": self._ports["slurmdbd"],
            "AccountingStoragePass": self.directory / "munged.sock",
        }

    def _configure_accounting(self, common: dict[str, str]) -> None:
        self.run("mariadb-install-db", *self._database_options(), "--skip-test-db")
        settings = common | {
            "DbdHost": "localhost",
            "DbdAddr": "127.0.0.1",
            "DbdPort": self._ports["slurmdbd"],
            "CommunicationParameters": "NoInAddrAny",
            "PidFile": self.directory / "slurmdbd.pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "localhost",
            "StorageUser": "root",
        }
        _write_settings(self.directory / "slurmdbd.conf", settings, 0o600)


def _on_loopback(*argv: str) -> list[str]:
    """Slurm binds the address of the host's name, so where that is public it gets another name."""
    if socket.gethostbyname(socket.gethostname()) == "127.0.0.1":
        return list(argv)
    return ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh", *argv]


def _write_settings(path: Path, settings: dict[str, Any], mode: int) -> None:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    path.chmod(mode)
