"""A real daemon whose kernel answers as RHEL 8's Linux 4.18 does."""

import os
import signal
import sys
from pathlib import Path

from jobd.host import processes
from tests.harness import alive, until
from tests.host import old_kernel

# It says its runner's pid, and that of a child that has left its session and ignores SIGTERM.
STUBBORN = """setsid sh -c "trap '' TERM; echo $PPID \\$\\$; exec sleep 600" & wait"""


def stubborn(daemon):
    job = daemon.submit(STUBBORN)
    daemon.reach(job, state="running")
    return job, *map(int, until(lambda: daemon.logs(job).split()))


def test_the_promises_hold_without_newer_system_calls(make_daemon):
    daemon = make_daemon()
    daemon.launcher = old_kernel.LAUNCHER
    daemon.start()
    proof = daemon.submit(command=[sys.executable, "-c", "import os; os.pidfd_open(os.getpid())"])
    assert daemon.ended(proof)["exit_code"] == 1
    assert "Function not implemented" in daemon.logs(proof, "stderr")

    (cancelled, _, child), orphaned, adopted = (stubborn(daemon) for _ in range(3))

    def lose_runner(job, runner, child):
        os.kill(runner, signal.SIGKILL)
        assert (daemon.ended(job)["reason"], alive(child)) == ("lost", False)

    lose_runner(*orphaned)
    assert processes.find(orphaned[1]) is None  # Not even a zombie.
    daemon.kill()
    daemon.start()
    lose_runner(*adopted)

    workdir = Path(daemon.reach(cancelled, state="running")["workdir"])
    daemon.act(cancelled, "cancel")
    assert (daemon.ended(cancelled)["state"], alive(child)) == ("cancelled", False)
    until(lambda: not workdir.exists())
