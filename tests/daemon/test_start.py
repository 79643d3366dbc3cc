import os
import re
import resource
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from jobd import config, config_file
from jobd import daemon as serving
from jobd.daemon.settings import load
from jobd.drivers.local.driver import LocalDriver
from jobd.drivers.slurm.driver import SlurmDriver
from tests.harness import JOBD, LOCAL, ApiError, until

EXAMPLE = Path(__file__).parents[2] / "config.example.toml"


def test_the_example_configuration_loads_with_every_line_in_force(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)  # It is the system service's.
    uncommented = re.sub(r"(?m)^#(?=[\w\[])", "", EXAMPLE.read_text())
    whole = uncommented.replace("/opt/apps/blender", str(tmp_path))
    (tmp_path / "startJob").touch(0o755)
    assert load(str(EXAMPLE)).backends
    # A backend behind SSH rules out running jobs as their callers, so each is tried in turn.
    for text in (
        whole.replace('run_as = "caller"', 'run_as = "daemon"'),
        re.sub(r"(?s)\[backends\.hpc\].*?\n\n", "", whole),
    ):
        (tmp_path / "all.toml").write_text(text)
        assert load(str(tmp_path / "all.toml")).backends

    tables = tomllib.loads(uncommented)
    assert set(config.Config.__struct_fields__) == tables.keys()
    shown = {key for table in tables["backends"].values() for key in table}
    assert shown >= {
        *LocalDriver.Settings.__struct_fields__,
        *SlurmDriver.Settings.__struct_fields__,
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sockets = 'x'", "did you mean 'socket'"),
        ("[cleanup]\ncanceled = '1h'", "did you mean 'cancelled'"),
        ("[cleanup]\nfailed = 7", "cleanup.failed: '7' needs a unit"),
        ("[backends.a]\ncpus = 2", "[backends.a] needs a driver"),
        ("[backends.a]\ndriver = 'slrum'", "did you mean 'slurm'"),
        ("[backends.a]\ndriver = 'local'\ncpu = 2", "[backends.a] unknown key 'cpu'"),
        ("[backends.a]\ndriver = 'slurm'\npoll_interval = '0s'", "poll_interval"),
        (
            "[backends.a]\ndriver = 'local'\njobs_dir = 'x'",
            "line 4: [backends.a] jobs_dir: move",
        ),
        ("jobs_dir = '$HOME/jobs'", "for your home, write ~"),
        ("default_backend = 'locl'", "did you mean 'local'"),
        ("\n\nsocket = ", "at end of document"),
    ],
)
def test_a_bad_configuration_names_its_cause_and_makes_nothing(tmp_path, text, words):
    (tmp_path / "c.toml").write_text(f"state_dir = 'state'\n{text}")
    with pytest.raises(serving.StartError, match=re.escape(words)) as caught:
        serving.serve(str(tmp_path / "c.toml"))
    assert caught.value.status == 2
    assert "c.toml" in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_works(tmp_path, encoding):
    text = "jobs_dir = 'jöbs'\r\n\r\n[cleanup]\r\nfailed = '1 H 30 min'\r\nsucceeded = 'Never'\r\n"
    (tmp_path / "c.toml").write_bytes(text.encode(encoding))
    loaded = config_file.load(str(tmp_path / "c.toml"))
    assert (loaded.jobs_dir, loaded.cleanup.failed) == (f"{tmp_path}/jöbs", 5400)


def test_a_second_daemon_is_refused_and_disturbs_nothing(daemon, make_daemon):
    second = daemon.jobd("serve", "--config", daemon.config, status=1)
    assert f"already running (pid {daemon.process.pid})" in second.stderr

    other = make_daemon(daemon.root / "other", socket=daemon.socket)
    other.write_config()
    assert "another daemon" in other.jobd("serve", "--config", other.config, status=1).stderr
    assert daemon.ended(daemon.submit("true"))["state"] == "succeeded"


@pytest.mark.skipif(os.geteuid() != 0, reason="a second host name needs root")
def test_a_second_host_names_the_first(daemon):
    as_other_host = ["unshare", "--uts", "sh", "-c", 'hostname login2 && exec "$@"', "sh"]
    command = [*as_other_host, *JOBD, "serve", "--config", daemon.config]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3
    assert f"runs on {socket.gethostname()}" in done.stderr


def test_a_jobs_dir_of_another_daemon_is_refused(daemon, make_daemon):
    other = make_daemon(daemon.root / "other", jobs_dir=daemon.settings["jobs_dir"])
    other.write_config()
    assert "jobs_dir" in other.jobd("serve", "--config", other.config, status=2).stderr


def test_a_backend_that_has_jobs_cannot_be_dropped(daemon):
    job = daemon.submit("sleep 600")
    daemon.stop()
    daemon.settings["backends"] = {"other": LOCAL}
    daemon.write_config()
    assert f"job {job} is still" in daemon.jobd("serve", "--config", daemon.config, status=2).stderr
    daemon.settings["backends"] = {"here": LOCAL}


def test_a_stop_takes_back_the_local_queue_so_that_a_reboot_loses_nothing(make_daemon):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    first, second = daemon.submit("sleep 600", array="1-2")
    daemon.reach(first, state="running")
    daemon.reach(second, state="queued")
    daemon.jobd("stop")
    assert daemon.process.wait(30) == 0
    assert daemon.sql("SELECT state FROM jobs") == [("running",), ("waiting",)]
    assert not daemon.socket.exists()


def test_a_failed_commit_acknowledges_nothing_and_the_daemon_recovers(daemon):
    job = daemon.reach(daemon.submit("sleep 600"), state="running")["id"]
    unlimited = resource.RLIM_INFINITY
    wal = daemon.root / "state/jobd.db-wal"
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (wal.stat().st_size, unlimited))

    for attempt in (lambda: daemon.submit("true"), lambda: daemon.act(job, "cancel")):
        with pytest.raises(ApiError, match="503"):
            attempt()
    assert daemon.request("GET", "/healthz")[0] == 503
    assert [view["state"] for view in daemon.jobs()] == ["running"]

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    until(lambda: daemon.request("GET", "/healthz")[0] == 200)
    daemon.jobd("cancel", job)
    assert daemon.ended(daemon.submit("true"))["id"] == job + 1


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_is_refused_even_if_the_socket_is_open(daemon):
    assert daemon.socket.stat().st_mode & 0o777 == 0o600
    daemon.socket.chmod(0o666)
    daemon.root.chmod(0o755)
    curl = ["curl", "-sS", "--unix-socket", daemon.socket.name, "http://jobd/v1/jobs"]
    done = subprocess.run(curl, cwd=daemon.root, user=65534, capture_output=True, text=True)
    assert '"forbidden"' in done.stdout
