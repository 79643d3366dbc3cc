"""The user's own daemon comes back after its death, and only then."""

import json
import os
import signal
import subprocess
import sys

import pytest

from jobd.client import discovery, last_run
from jobd.wire import places
from tests.cli.support import gated, pid_of
from tests.harness import alive, until


def end(user, number):
    os.kill(pid := pid_of(user), number)
    until(lambda: not alive(pid))


def python(user, text):
    command = [sys.executable, "-c", f"import asyncio, jobd\n{text}"]
    done = subprocess.run(command, env=user.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_a_daemon_that_died_comes_back_as_it_was_until_it_is_stopped(user):
    (user.root / "other.toml").write_text('[backends.mine]\ndriver = "local"\n')
    first = user.env | {"SGE_CELL": "first"}
    user.jobd("serve", "--detach", "--config", "other.toml", env=first)
    again = user.jobd("serve", "--detach")
    assert again.stdout + again.stderr == ""
    user.jobd("submit", "sh", "-c", gated(user.root / "go", after="echo done"))
    logs = user.spawn("logs", "-f", 1)
    assert logs.stdout.readline() == "ready\n"

    end(user, signal.SIGKILL)
    (user.root / "go").touch()
    assert logs.communicate(timeout=120)[0] == "done\n"

    end(user, signal.SIGTERM)
    assert "it has died" in user.jobd("status", status=3).stderr
    user.jobd("__complete", "cancel", "", status=None)
    for command in (["list"], ["cancel", 1], ["submit", "true"]):
        user.jobd(*command, env=user.env | {"JOBD_TOKEN": "a job's"}, status=3)
    racers = [user.spawn(*words) for words in (["list"], ["show", 1], ["cancel", 1], ["wait", 1])]
    errors = "".join(racer.communicate(timeout=120)[1] for racer in racers)
    assert [racer.returncode for racer in racers] == [0] * 4, errors
    assert errors.count("your daemon had died; started") == 1
    assert "mine" in user.jobd("backend", "list").stdout
    with open(f"/proc/{pid_of(user)}/environ") as environ:
        assert "SGE_CELL=first" in environ.read().split("\0")

    wait = user.spawn("events", "-f")
    wait.stdout.readline()
    user.jobd("stop")
    assert "still trying" in wait.stderr.readline()
    user.jobd("list", status=3)
    wait.kill()
    assert "started" not in wait.communicate()[1]


def test_python_clients_revive_it_and_hear_of_an_edited_configuration(user):
    user.jobd("run", "true")
    end(user, signal.SIGKILL)
    assert python(user, "print(len(list(jobd.Client().jobs())))").stdout == "1\n"
    end(user, signal.SIGKILL)
    python(user, "asyncio.run(jobd.AsyncClient().wait(1))")

    (config := user.root / "config/jobd/config.toml").parent.mkdir(parents=True)
    config.write_text('[backends.local]\ndriver = "local"\n')
    assert f"{config} has been created" in user.jobd("submit", "true").stderr
    user.jobd("reload")
    until(lambda: user.jobd("status", status=None).returncode == 0)
    config.touch()
    assert "jobd reload" not in user.jobd("status").stdout
    config.write_text("jobs_dri = 1\n")
    user.jobd("reload", status=2)
    assert f"{config} has changed" in user.jobd("status").stdout
    done = python(
        user, "c = jobd.Client(); c.submit(jobd.Spec(command=['true'])); print(c.status())"
    )
    assert "`jobd reload` applies" in done.stderr
    assert "`jobd reload` applies" in done.stdout
    user.jobd("wait", "1-3")

    end(user, signal.SIGKILL)
    for command in (["list"], ["serve", "--detach"]):
        assert "jobs_dri" in user.jobd(*command, status=2).stderr
    config.unlink()
    python(user, "try: jobd.Client(patience=0).status()\nexcept jobd.JobdError: pass")
    user.jobd("stop", status=3)
    user.jobd("list", status=3)


@pytest.mark.parametrize(
    ("variables", "number"), [({}, signal.SIGINT), ({"NOTIFY_SOCKET": "manager"}, signal.SIGKILL)]
)
def test_ctrl_c_is_a_stop_and_a_service_is_left_to_its_manager(user, variables, number):
    with user.spawn("serve", env=user.env | variables) as daemon:
        until(lambda: "listening" in daemon.stderr.readline() or daemon.poll() is not None)
        daemon.send_signal(number)
    user.jobd("list", status=3)


def test_a_dead_daemon_hides_the_service_and_is_revived_on_its_own_host_alone(
    tmp_path, monkeypatch
):
    for name in ("JOBD_SOCKET", "JOBD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(places, "SYSTEM_SOCKET", str(tmp_path / "service.sock"))
    (state := tmp_path / "jobd").mkdir()
    assert not discovery.find().may_start(unasked=False)

    last_run.write(str(state), str(state / "jobd.sock"), None)
    own = discovery.find()
    assert own.may_start(unasked=True)

    (state / "last-run.json").write_text(json.dumps(own.last_run() | {
        "host": "login2", "socket": own.socket,
    }))  # fmt: skip
    assert not own.may_start(unasked=True)
    assert "died on the host login2" in own.advice()
