import os
import signal
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.site")

from tests.clusters.generations import CHOSEN  # noqa: E402
from tests.clusters.systems import modules  # noqa: E402
from tests.harness import Daemon  # noqa: E402

pytest_plugins = modules()

# Daemons and command lines inherit this, and one generation's commands cannot talk to another.
os.environ["PATH"] = CHOSEN.before(os.environ["PATH"])

# A run in the background ignores this, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise under nohup. A handler keeps this process alive, and children do not inherit it.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_report_header():
    return f"slurm: {CHOSEN.name}"


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def make_daemon(tmp_path):
    """Makes daemons that are not started yet, and closes them after the test."""
    with ExitStack() as stack:

        def make(root=tmp_path, **settings):
            daemon = Daemon(root, **settings)
            stack.callback(daemon.close)
            return daemon

        yield make


@pytest.fixture
def daemon(make_daemon):
    """A running daemon with one local backend, `here`."""
    return make_daemon().start()
