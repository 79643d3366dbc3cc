"""Clients and the daemon are not upgraded at the same moment."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import JOBD
from tests.lookalikes.shell import Shell

PROGRAM = Path(__file__).with_name("client_program.py")


@pytest.mark.parametrize("older", ["client", "daemon"])
def test_commands_and_programs_work_across_versions(make_daemon, released, released_python, older):
    daemon = make_daemon()
    daemon.program = released if older == "daemon" else JOBD
    daemon.start()
    daemon.program = released if older == "client" else JOBD

    assert daemon.jobd("run", "sh", "-c", "echo hello; exit 4", status=4).stdout == "hello\n"
    job = daemon.jobd("submit", "--scratch", "--name", "long", "sleep", 600).stdout.strip()
    host = daemon.reach(job, state="running")["host"]
    for line, word in {
        f"list --host {host}": "long",
        f"show --attempts {job}": host,
        f"history {job}": "running",
        "logs 1": "hello",
        "node list": host,
        "backend list": "here",
        "status": "here",
        "usage": "USER",
    }.items():
        assert word in daemon.jobd(*line.split()).stdout
    daemon.jobd("cancel", job)
    assert json.loads(daemon.jobd("show", "--json", job).stdout)["state"] == "cancelled"

    python = released_python if older == "client" else sys.executable
    subprocess.run([python, "-P", PROGRAM], env=daemon.env, cwd=daemon.root, check=True)


def test_the_look_alikes_ask_for_a_restart_of_the_released_daemon(make_daemon, released):
    daemon = make_daemon()
    daemon.program = released
    daemon.start().submit("true", hold=True)
    daemon.program = JOBD
    for line in ("sbatch --wrap true", "squeue", "squeue -j 9", "sacct", "scancel 1_2 9"):
        said = Shell.of(daemon).run(*line.split(), status=1).stderr
        assert said.endswith("the daemon is older than this client; restart it\n"), line
