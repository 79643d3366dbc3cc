import pytest

from tests.clusters.servers import SYSTEM_PATH
from tests.clusters.systems import systems
from tests.promises.rig import Rig, Shims

SYSTEMS = systems()


def _on_cluster(request, system, tmp_path):
    # The cluster comes first, so that it is still there when the daemon is closed.
    cluster = request.getfixturevalue(system.name)
    make_daemon = request.getfixturevalue("make_daemon")
    shims = Shims(tmp_path / "bin", system, cluster.backend.get("bin_dir", SYSTEM_PATH))
    request.addfinalizer(shims.clear)
    daemon = make_daemon(backends={"cluster": cluster.backend | {"bin_dir": shims.folder}})
    return Rig(daemon.start(), system, cluster, shims)


@pytest.fixture(params=SYSTEMS, ids=lambda system: system.name)
def rig(request, tmp_path):
    """A daemon on each real batch system in turn."""
    return _on_cluster(request, request.param, tmp_path)


@pytest.fixture(params=[None, *SYSTEMS], ids=lambda system: system.name if system else "local")
def anywhere(request, tmp_path):
    """A daemon on the local backend, and then on each real batch system."""
    if request.param is None:
        return request.getfixturevalue("daemon")
    return _on_cluster(request, request.param, tmp_path).daemon
