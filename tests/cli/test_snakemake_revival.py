"""A workflow that only asks for its jobs' states still brings a dead daemon back."""

import os
import signal

from tests.cli.support import pid_of
from tests.harness import alive, until
from tests.workflows.test_snakemake import run


def test_status_revives_a_daemon_that_died_but_not_one_that_was_stopped(user):
    user.jobd("run", "true")
    os.kill(pid := pid_of(user), signal.SIGKILL)
    until(lambda: not alive(pid))
    assert [run(user, "status", 1) for _ in range(2)] == ["running", "success"]
    user.jobd("stop")
    assert [run(user, "status", 1) for _ in range(2)] == ["running", "running"]
