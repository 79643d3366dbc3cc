import pytest

from tests.harness import Daemon
from tests.jobdirs.conftest import frames, layout  # noqa: F401


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    yield daemon.start()
    daemon.close()
