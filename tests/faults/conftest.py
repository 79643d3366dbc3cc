from contextlib import ExitStack, closing

import pytest

from tests.faults.host import Host


@pytest.fixture
def make_host():
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(Host(name)))


@pytest.fixture
def host(make_host):
    return make_host("login1")


@pytest.fixture
def hosted(host, make_daemon):
    """A daemon on `host`, not started yet. It is closed while its mounts are still there."""
    daemon = make_daemon()
    daemon.launcher = host.enter
    return daemon
