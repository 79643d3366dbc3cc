import pytest

from tests.harness import Daemon


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One daemon for all the tests that look only at their own jobs."""
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    yield daemon.start()
    daemon.close()


@pytest.fixture
def unstarted(make_daemon):
    """A socket of the test's own, on which it may start a daemon or stand in for one."""
    return make_daemon()


@pytest.fixture
def tag(request):
    """A label that only this test's jobs have."""
    return {"test": request.node.name}
