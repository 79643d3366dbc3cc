"""Finding, starting and stopping a daemon, and doing without one for a while."""

import fcntl
import json
import os
import re
import signal
import stat
from pathlib import Path

import pytest

from jobd.client import discovery
from jobd.wire import places
from tests.cli.support import gated, pid_of, ready
from tests.harness import alive, until


def configure(user, text):
    (user.root / "config/jobd").mkdir(parents=True)
    (user.root / "config/jobd/config.toml").write_text(text)


def test_run_starts_a_detached_daemon_and_stop_ends_it(user):
    assert "`jobd serve` starts one" in user.jobd("list", status=3).stderr
    done = user.jobd("run", "echo", "hello", env=user.env | {"JOBD_TOKEN": "an enclosing job's"})
    assert done.stdout == "hello\n"
    pid = pid_of(user)
    assert f"started a daemon for you (pid {pid}" in done.stderr
    assert (os.getsid(pid), os.readlink(f"/proc/{pid}/cwd")) == (pid, "/")
    environment = Path(f"/proc/{pid}/environ").read_bytes()
    assert re.findall(rb"JOBD_\w*", environment) == [b"JOBD_SITE_FILE"]
    assert stat.S_IMODE((user.root / "state/jobd").stat().st_mode) == 0o700
    assert "listening" in (user.root / "state/jobd/daemon.log").read_text()

    user.jobd("stop")
    assert not alive(pid)
    user.jobd("wait", 1, "--timeout", "100ms", status=3)


def test_racing_submits_share_one_daemon_where_the_configuration_says(user):
    configure(user, f'state_dir = "{"deep/" * 30}state"\n')
    racers = [user.spawn("submit", "true") for _ in range(4)]
    outputs, errors = zip(*(racer.communicate() for racer in racers), strict=True)
    assert sorted(outputs) == ["1\n", "2\n", "3\n", "4\n"]
    assert "".join(errors).count("started a daemon") == 1
    assert (user.root / "config/jobd" / ("deep/" * 30) / "state/jobd.sock").is_socket()
    user.jobd("wait", "1-4")


@pytest.mark.parametrize("line", ['State-Dir = "elsewhere"', '"SOCKET" = "elsewhere.sock"'])
def test_commands_read_the_configuration_as_the_daemon_does(user, line):
    configure(user, f"\ufeff{line}\r\n")
    assert user.jobd("run", "echo", "found").stdout == "found\n"


def test_a_bad_configuration_is_passed_on(user):
    configure(user, 'jobs_dri = "x"\n')
    for command in (["submit", "true"], ["serve"], ["check"]):
        assert "did you mean 'jobs_dir'?" in user.jobd(*command, status=2).stderr


def test_a_new_jobs_dir_is_explained_until_the_old_one_is_moved_there(user):
    user.jobd("run", "true")
    user.jobd("stop")
    configure(user, 'jobs_dir = "~/jobd-jobs"\n')
    old = user.root / "state/jobd/jobs"
    found = user.jobd("check", status=1).stdout
    assert f"it was {old}, which has to be moved" in found
    assert f"{user.root}/config/jobd/config.toml" in found
    assert f"it was {old}, which has to be moved" in user.jobd("submit", "true", status=2).stderr

    old.rename(user.root / "jobd-jobs")
    user.jobd("check")
    user.jobd("run", "true")


def test_a_stopped_service_does_not_make_users_start_their_own(tmp_path, monkeypatch):
    monkeypatch.delenv("JOBD_SOCKET", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(places, "SYSTEM_SOCKET", str(tmp_path / "run/jobd.sock"))
    assert discovery.find().state_dir
    (tmp_path / "run").mkdir()
    assert (discovery.find().socket, discovery.find().state_dir) == (places.SYSTEM_SOCKET, None)


def test_a_daemon_on_another_host_is_named(user, refusing_ssh):
    user.env["PATH"] = refusing_ssh
    (user.root / "state/jobd").mkdir(parents=True)
    with (user.root / "state/jobd/daemon.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(json.dumps({"host": "login2", "pid": 1}), file=lock, flush=True)
        for command in (["submit", "true"], ["list"]):
            assert "login2" in user.jobd(*command, status=3).stderr


def test_status_and_check_describe_the_backends(shared):
    until(lambda: shared.api("GET", "/v1/status")["healthy"])
    assert re.search(r"^here +local +up", shared.jobd("status").stdout, re.MULTILINE)
    findings = json.loads(shared.jobd("check", "--json", "--config", shared.config).stdout)
    assert {"backend here": True}.items() <= {f["subject"]: f["ok"] for f in findings}.items()
    assert "already running" in shared.jobd("serve", "--config", shared.config, status=1).stderr


def test_status_and_check_exit_1_when_a_backend_is_down(unstarted, tmp_path):
    (tmp_path / "bin").mkdir()
    unstarted.settings["backends"] = {"cluster": {"driver": "slurm", "bin_dir": tmp_path / "bin"}}
    daemon = unstarted.start()
    assert "failed" in daemon.jobd("check", "--config", daemon.config, status=1).stdout
    until(lambda: not daemon.api("GET", "/v1/status")["healthy"], timeout=10)
    assert "backend cluster" in daemon.jobd("status", status=1).stdout


def test_waiting_and_following_go_on_through_a_restart(unstarted, tmp_path):
    daemon = unstarted.start()
    job = ready(daemon, gated(tmp_path / "go", after="echo done"))
    logs, events = daemon.spawn("logs", "-f", job), daemon.spawn("events", "-f", "--json")
    assert logs.stdout.readline() == "ready\n"
    seen = [json.loads(events.stdout.readline())]

    daemon.kill()
    daemon.jobd("wait", job, "--timeout", "100ms", status=124)
    daemon.jobd("cancel", job, status=3)
    wait = daemon.spawn("wait", job)
    assert "still trying" in wait.stderr.readline()
    (tmp_path / "go").touch()
    daemon.start()

    assert (wait.communicate(), wait.returncode) == (("", ""), 0)
    assert logs.communicate()[0] == "done\n"
    while seen[-1]["state"] != "succeeded":
        seen.append(json.loads(events.stdout.readline()))
    assert seen == daemon.history(job)
    events.send_signal(signal.SIGINT)
    assert "Traceback" not in events.communicate()[1]
