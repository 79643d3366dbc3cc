import pytest

from tests.harness import LOCAL


@pytest.fixture
def make_packed(make_daemon):
    """Starts a daemon whose default backend has workers, by default on the local one."""

    def make(parent=LOCAL | {"cpus": 64}, worker=None, settings=None, **table):
        packed = {"driver": "workers", "on": "parent", "worker": worker or {"cpus": 2}, **table}
        backends = {"packed": packed, "parent": parent}
        return make_daemon(backends=backends, **settings or {}).start()

    return make
