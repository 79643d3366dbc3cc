"""The site's file, on one host. tests/site/test_service_host.py has several."""

import json
import os
import subprocess
import sys

import pytest

from jobd.client import discovery, site
from jobd.client.api import Client
from jobd.client.connection import Unreachable
from jobd.futures.executor import Executor
from jobd.wire import places
from jobd.wire.errors import JobdError
from jobd.wire.spec import Spec
from tests.harness import Daemon

FORBIDDING = "service_host = login1.example\nprivate_daemons = no\n"


@pytest.fixture
def rules(tmp_path, monkeypatch):
    """The site's file, for a new user in this process."""
    for name in ("JOBD_SOCKET", site.VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(places, "SYSTEM_SOCKET", str(tmp_path / "run/jobd.sock"))
    monkeypatch.setattr(places, "SITE_FILE", str(tmp_path / "site.conf"))
    return tmp_path / "site.conf"


@pytest.mark.parametrize(
    "data",
    [
        FORBIDDING.encode("utf-16"),
        b"\xef\xbb\xbf# Ours\r\n\r\n Service-Host\t= 'login1.example.' # x\r\nPRIVATE_DAEMONS=Off",
        "service_host\xa0= \u201clogin1.example\u201d\rprivate_daemons = false\r".encode(),
    ],
)
def test_it_is_read_as_people_save_it(rules, data):
    rules.write_bytes(data)
    assert (site.read().service_host, site.read().private_daemons) == ("login1.example", False)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"[site]", "not of the form name = value"),
        (b"service_hots = a", "no setting 'service_hots'"),
        (b"service_host = a, b", "one host's name"),
        (b"service_host =", "one host's name"),
        (b"private-daemons = no", "already set on line 1"),
        (b"# caf\xe9", "not valid UTF-8"),
    ],
)
def test_a_bad_line_is_named(rules, line, complaint):
    rules.write_bytes(b"private_daemons = yes\r\n\r\n" + line)
    with pytest.raises(JobdError, match=f"site.conf, line 3.*{complaint}"):
        Client()


def test_a_file_that_cannot_be_read_is_not_taken_for_none(rules):
    rules.symlink_to("unmounted/site.conf")
    with pytest.raises(JobdError, match=f"cannot read {rules}"):
        discovery.find()


@pytest.mark.parametrize(
    ("here", "named", "same"),
    [
        ("login1", "Login1.example", True),
        ("login1.example", "login1", True),
        ("login1.east", "login1.west", False),
        ("login10", "login1", False),
    ],
)
def test_a_host_is_known_with_or_without_its_domain(rules, monkeypatch, here, named, same):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", here, "", "", "")))
    rules.write_text(f"service_host = {named}")
    assert ("ask an administrator" if same else named) in discovery.find().advice()


def test_only_a_ban_turns_a_user_from_a_daemon_on_another_host(rules, tmp_path, refusing_ssh):
    """Its socket is not seen from here, as when it is in that host's /tmp."""
    (tmp_path / "run").mkdir()
    (tmp_path / "state/jobd").mkdir(parents=True)
    (tmp_path / "state/jobd/daemon.lock").write_text('{"host": "login2", "pid": 1}')
    with pytest.raises(Unreachable, match=f"host login2.*JOBD_SOCKET={places.SYSTEM_SOCKET}"):
        Client(patience=0).status()
    rules.write_text(FORBIDDING)
    assert discovery.find().socket == places.SYSTEM_SOCKET


def test_python_starts_no_daemon_beside_a_named_service(rules, tmp_path):
    older_than_the_rule = Client()
    rules.write_text("service_host = login1.example")
    with pytest.raises(Unreachable, match=r"service is on the host login1\.example"):
        Executor(client=Client(patience=0)).submit(print).result()
    rules.write_text(FORBIDDING)
    with pytest.raises(Unreachable, match="forbids private daemons"):
        older_than_the_rule.submit(Spec(command=("true",)))
    assert not (tmp_path / "state/jobd/daemon.lock").exists()


def test_a_ban_stops_serve_but_not_a_probe(tmp_path):
    user, rules = Daemon(tmp_path), tmp_path / "site.conf"
    user.env[site.VARIABLE] = str(rules)
    user.write_config()
    rules.write_text(FORBIDDING)
    for command in (["serve", "--config", user.config], ["install-service", "--user"]):
        assert "service on the host login1.example" in user.jobd(*command, status=2).stderr
    found = json.loads(user.jobd("check", "--probe", "--json", "--config", user.config).stdout)
    messages = {finding["subject"]: finding["message"] for finding in found}
    assert "it ran on" in messages["job on here"]
    assert "private daemons are forbidden" in messages["site"]

    rules.write_text("\nprivate_daemons = maybe")
    del user.env["JOBD_SOCKET"]
    for command in (["serve"], ["check"], ["list"], ["submit", "true"]):
        assert f"{rules}, line 2: private_daemons must" in user.jobd(*command, status=2).stderr


def test_a_bad_file_does_not_abort_a_workflow(rules, tmp_path):
    rules.write_text("nonsense")
    code = "from jobd.workflows.snakemake import status; raise SystemExit(status())"
    env = {"HOME": str(tmp_path), site.VARIABLE: str(rules)}
    done = subprocess.run(
        [sys.executable, "-c", code, "1"], env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "running\n")
    assert "line 1" in done.stderr
