import os

import pytest

from jobd.wire import places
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
def user(tmp_path):
    """Someone with an empty home and no JOBD_SOCKET."""
    if os.path.exists(os.path.dirname(places.SYSTEM_SOCKET)):
        pytest.skip("commands would go to this machine's own jobd")
    user = Daemon(tmp_path / "home")
    del user.env["JOBD_SOCKET"]
    user.env |= {"XDG_STATE_HOME": f"{user.root}/state", "XDG_CONFIG_HOME": f"{user.root}/config"}
    yield user
    user.jobd("stop", status=None)


@pytest.fixture
def refusing_ssh(tmp_path, monkeypatch):
    """Returns a PATH, which is also this process's, whose ssh lets nobody in anywhere."""
    (ssh := tmp_path / "refusing/ssh").parent.mkdir()
    ssh.write_text("#!/bin/sh\necho 'Permission denied (publickey).' >&2; exit 255\n")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", path := f"{ssh.parent}:{os.environ['PATH']}")
    return path


@pytest.fixture
def tag(request):
    """A label that only this test's jobs have."""
    return {"test": request.node.name}
