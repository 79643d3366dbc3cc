import pytest

from tests.harness import LOCAL
from tests.lookalikes.shell import Shell


@pytest.fixture
def shell(daemon):
    return Shell.of(daemon)


@pytest.fixture
def daemon_on(make_daemon, request):
    """Starts a daemon whose default backend is of that kind. Workers run on Slurm."""

    def start(kind, **settings):
        if kind == "local":
            backends = {"here": LOCAL}
        elif kind == "workers":
            size = {"cpus": 2, "memory": "2G", "time_limit": "2h"}
            packed = {"driver": "workers", "on": "cluster", "worker": size, "idle": "5s"}
            backends = {"packed": packed, "cluster": request.getfixturevalue("slurm").backend}
        else:
            backends = {"cluster": request.getfixturevalue(kind).backend}
        default = next(iter(backends))
        backends[default] = backends[default] | settings
        return make_daemon(backends=backends, default_backend=default).start()

    return start
