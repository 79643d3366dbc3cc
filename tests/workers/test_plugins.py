"""Workers beside a site's own drivers, and on them."""

import pytest

from tests.plugins.support import miniq, variant


def test_a_plugin_called_workers_keeps_its_name(make_daemon, tmp_path):
    variant(tmp_path, "workers")
    backends = {"site": miniq(tmp_path, driver="workers")}
    daemon = make_daemon(backends=backends, plugin_dirs=[tmp_path]).start()
    job = daemon.ended(daemon.submit("true"))
    assert (job["state"], job["worker"]) == ("succeeded", None)


@pytest.mark.soak
def test_workers_can_run_on_a_plugin(make_packed, tmp_path):
    variant(tmp_path, "ours")
    daemon = make_packed(miniq(tmp_path, driver="ours"), {"cpus": 1}, {"plugin_dirs": [tmp_path]})
    job = daemon.ended(daemon.submit("true"))
    assert (job["state"], daemon.show(job["worker"])["backend"]) == ("succeeded", "parent")
