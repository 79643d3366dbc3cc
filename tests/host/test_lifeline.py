"""A child's group dies once its lifeline is cut, whoever it runs as and whatever it is doing."""

import signal
import subprocess

import pytest

from jobd.host.lifeline import Lifeline
from tests.clusters.servers import require
from tests.harness import alive, until


def tied(shell, **options):
    line = Lifeline()
    child = subprocess.Popen(
        ["sh", "-c", shell], cwd="/", start_new_session=True, pass_fds=[line.for_the_child],
        **options,
    )  # fmt: skip
    line.tie_to(child.pid)
    return line, child


@pytest.mark.parametrize("user", [None, "nobody"])
def test_a_stopped_child_dies(user):
    if user:
        require("of other users")
    line, child = tied("exec sleep 600", user=user)
    child.send_signal(signal.SIGSTOP)
    line.cut()
    assert child.wait(30) == -signal.SIGKILL
    line.cut()


def test_what_a_dead_child_left_behind_dies():
    # bash, since other shells may be unable to name a descriptor above 9.
    leave = "for fd in {3..255}; do exec {fd}<&-; done; sleep 600 >/dev/null & echo $!"
    line, child = tied(f"exec bash -c '{leave}'", stdout=subprocess.PIPE)
    left = int(child.communicate()[0])
    assert alive(left)
    line.cut()
    until(lambda: not alive(left))
