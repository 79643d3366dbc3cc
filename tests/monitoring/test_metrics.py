"""Each metric moves when what it measures happens."""

import os
import re
import resource
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from jobd.metrics import Metrics
from tests.clusters.servers import free_port
from tests.harness import LOCAL, ApiError, until
from tests.plugins.support import EXAMPLES, ROOT, WAITS, miniq, variant


def shows(daemon, series, wanted=lambda value: value > 0):
    until(
        lambda: wanted(daemon.metrics().get(f"jobd_{series}", 0)),
        what=lambda: f"{series}, which is {daemon.metrics().get(f'jobd_{series}')}",
    )


def test_jobs_move_the_metrics_and_add_no_series(daemon):
    before = daemon.metrics()
    daemon.ended(daemon.submit("true"))
    daemon.ended(daemon.submit("exit 1"))
    job = daemon.submit(WAITS, name="mine", labels={"project": "x"})
    shows(daemon, 'jobs{backend="here",state="running"}')
    daemon.reach(job, state="running")
    daemon.act(job, "cancel")
    for series in (
        'endings_total{backend="here",reason="none",state="succeeded"}',
        'endings_total{backend="here",reason="exit",state="failed"}',
        'endings_total{backend="here",reason="requested",state="cancelled"}',
        'jobs{backend="here",state="cancelled"}',
        "cancel_confirmation_seconds_count",
        "workdirs_removed_total",
    ):
        assert before[f"jobd_{series}"] == 0
        shows(daemon, series, lambda value: value == 1)
    shows(daemon, 'queue_wait_seconds_count{backend="here"}', lambda value: value == 3)
    for name in ("commit_seconds_sum", "loop_lag_seconds_sum"):
        shows(daemon, name, lambda value, name=name: value > before[f"jobd_{name}"])
    daemon.jobd("backend", "drain", "here")
    shows(daemon, 'backend_drained{backend="here"}')
    assert daemon.metrics().keys() == before.keys()


def test_a_batch_system_moves_them_through_a_plugin(make_daemon, tmp_path):
    variant(tmp_path, "parking", top='PHASES["RUN"] = plugin.Phase.BLOCKED')
    table = miniq(tmp_path, driver="parking", prologue="exec sleep 600")  # No job ever starts.
    daemon = make_daemon(plugin_dirs=[tmp_path], backends={"mini": table}).start()
    job = daemon.submit("true")
    shows(daemon, 'jobs{backend="mini",state="blocked"}')
    shows(daemon, 'batch_command_seconds_sum{backend="mini",command="mqsub"}')
    errors = 'batch_command_errors_total{backend="mini",command="mqstat"}'
    assert daemon.metrics()[f"jobd_{errors}"] == 0

    (tmp_path / "spool").rename(tmp_path / "away")
    shows(daemon, errors)
    shows(daemon, 'backend_up{backend="mini"}', lambda up: not up)
    daemon.act(job, "cancel")
    shows(daemon, 'unconfirmed_jobs{backend="mini"}')
    shows(daemon, 'oldest_unconfirmed_seconds{backend="mini"}')
    shows(daemon, 'backend_listing_age_seconds{backend="mini"}', lambda age: age > 1)

    (tmp_path / "away").rename(tmp_path / "spool")
    shows(daemon, 'backend_up{backend="mini"}')
    shows(daemon, 'backend_listing_age_seconds{backend="mini"}', lambda age: age < 1)
    shows(daemon, 'unconfirmed_jobs{backend="mini"}', lambda count: not count)


def test_a_crashing_hook_shows_and_holds_up_the_clean_up(make_daemon, tmp_path):
    (tmp_path / "crash.py").write_text("def hook(event):\n    import os; os._exit(1)\n")
    daemon = make_daemon(hooks=[{"event": "pre_cleanup", "path": tmp_path / "crash.py"}]).start()
    job = daemon.submit(WAITS)
    daemon.reach(job, state="running")
    daemon.act(job, "cancel")
    shows(daemon, 'hook_runs_total{event="pre_cleanup",result="error"}')
    shows(daemon, 'hook_seconds_sum{event="pre_cleanup"}')
    shows(daemon, "workdir_removal_failures_total")
    shows(daemon, "workdirs_removing")


def test_a_database_that_cannot_be_written_shows(daemon):
    pid, size = daemon.process.pid, resource.RLIMIT_FSIZE
    limits = resource.prlimit(pid, size)
    resource.prlimit(pid, size, (4096, limits[1]))
    try:
        with pytest.raises(ApiError, match="not stored"):
            daemon.submit("true")
        shows(daemon, "store_up", lambda up: not up)
        shows(daemon, "commit_failures_total")
    finally:
        resource.prlimit(pid, size, limits)
    shows(daemon, "store_up")


def test_the_manual_lists_every_metric_with_its_type_and_labels(make_daemon, tmp_path):
    packed = {"driver": "workers", "on": "here"}
    backends = {"here": LOCAL, "mini": miniq(tmp_path), "packed": packed}
    daemon = make_daemon(plugin_dirs=[EXAMPLES], backends=backends).start()
    shows(daemon, 'backend_up{backend="mini"}')
    served = {}
    for family in text_string_to_metric_families(daemon.request("GET", "/metrics")[1].decode()):
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        name = family.name + "_total" * (family.type == "counter")
        if name.startswith("jobd_"):
            served[name] = family.type, labels
    manual = (ROOT / "docs/monitoring.md").read_text()
    rows = re.findall(r"^\| `(jobd_\w+)` \| (\w+) \|(.*?)\|", manual, re.MULTILINE)
    assert served == {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


def tcp_sockets(daemon):
    inodes = set()
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            inodes.update(re.findall(r"socket:\[(\d+)\]", os.readlink(link)))
    tables = Path("/proc/net").glob("tcp*")
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return [row[1] for row in rows if row[9] in inodes]


def test_the_listener_is_off_by_default_and_read_only(daemon):
    assert tcp_sockets(daemon) == []
    daemon.stop()
    with free_port() as port:
        daemon.settings["metrics"] = {"listen": f":{port}"}
        daemon.start()
        assert tcp_sockets(daemon) == [f"0100007F:{port:04X}"]

        def status(method, path, body=None):
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(method, path, body)
                return connection.getresponse().status

        assert status("GET", "/metrics") == status("GET", "/healthz") == 200
        assert status("POST", "/metrics") == 405
        assert status("GET", "/v1/jobs") == status("POST", "/v1/stop") == 404
        assert status("POST", "/v1/jobs", '{"command": ["true"]}') == 404
        assert daemon.jobs() == []


def test_the_global_registry_is_left_alone():
    Metrics()
    assert [each.name for each in REGISTRY.collect() if each.name.startswith("jobd")] == []
