"""A real daemon and its commands, with Slurm behind a real sshd."""

import json
import sys

import pytest

from tests.harness import LOCAL, until
from tests.places.sshd import USER

# jobd, but it gets no further with a link once it has stamped the far jobs_dir.
PAUSED_AFTER_STAMPING = """
import sys, anyio
from jobd.cli.main import main
from jobd.places.remote import Remote
take_over = Remote._take_over
async def and_pause(self, channel, root, fence):
    await take_over(self, channel, root, fence)
    if fence:
        await anyio.sleep_forever()
Remote._take_over = and_pause
sys.exit(main())
"""


def link(daemon):
    return next(each["link"] for each in daemon.api("GET", "/v1/backends") if each["link"])


def check(daemon, *options, status=0):
    done = daemon.jobd("check", "--config", daemon.config, "--json", *options, status=status)
    return {each["subject"]: each["message"] for each in json.loads(done.stdout)}


@pytest.mark.soak
def test_one_login_serves_through_a_reload_a_check_and_a_restart(sshd, make_remote_daemon):
    daemon = make_remote_daemon(jobs_dir="~/my jobs").start()
    until(lambda: link(daemon)["host"])
    assert "slurm via far" in daemon.jobd("backend", "list").stdout
    [fence] = (fences := sshd.home / "my jobs/.links/hpc").iterdir()

    daemon.jobd("reload")
    found = check(daemon)
    assert found["ssh to hpc"].startswith(f"{USER} on ")
    assert found["jobs_dir on hpc"] == f"{sshd.home}/my jobs"
    assert (link(daemon)["host"], list(fences.iterdir())) == ("far", [fence])

    daemon.kill()
    daemon.start()
    job = daemon.submit("id -un")
    assert daemon.ended(job)["state"] == "succeeded"
    assert (daemon.logs(job), sshd.logins, fence.exists()) == (f"{USER}\n", 1, False)


def test_a_check_knows_a_stamp_that_a_new_daemon_has_only_just_made(sshd, make_remote_daemon):
    daemon = make_remote_daemon(jobs_dir="~/jobs")
    daemon.program = [sys.executable, "-c", PAUSED_AFTER_STAMPING]
    daemon.start()
    until((sshd.home / "jobs/.jobd").exists)
    assert check(daemon)["jobs_dir on hpc"] == f"{sshd.home}/jobs"


def test_an_expired_login_is_an_outage_of_one_backend_until_jobd_login(sshd, make_remote_daemon):
    daemon = make_remote_daemon({"here": LOCAL}, ssh=["far", f"{USER}@far"]).start()
    until(lambda: link(daemon)["host"])
    key = sshd.authorized_keys.read_text()
    sshd.authorized_keys.write_text("")
    sshd.cut()
    until(lambda: "run `jobd login hpc`" in (link(daemon)["message"] or ""))

    daemon.kill()
    daemon.start()
    daemon.api("POST", "/v1/backends/hpc/login", {})
    assert "run `jobd login hpc`" in daemon.jobd("status", status=1).stdout
    assert daemon.ended(daemon.submit("true", backend="here"))["state"] == "succeeded"
    assert until(lambda: sshd.refusals) == 1

    assert "there is hpc" in daemon.jobd("login", "here", status=2).stderr
    assert "could not log in to far" in daemon.jobd("login", "hpc", status=1).stderr
    sshd.authorized_keys.write_text(key)
    assert daemon.jobd("login", "hpc").stdout == "backend hpc: connected to far\n"
    assert sshd.logins == 2


@pytest.mark.soak
def test_a_probe_sends_a_file_there_and_back_and_leaves_nothing(sshd, make_remote_daemon):
    daemon = make_remote_daemon()
    daemon.write_config()
    found = check(daemon, "--probe")
    assert found["files on hpc"] == "a file went there, and came back whole"
    assert ([each.name for each in sshd.home.iterdir()], sshd.logins) == ([".cache"], 1)
    until(lambda: not sshd.processes(f"sshd: {USER}"))
    assert not daemon.settings["state_dir"].exists()


def test_it_is_refused_where_jobs_run_as_their_callers(make_daemon):
    daemon = make_daemon(
        backends={"hpc": {"driver": "slurm", "ssh": "far"}},
        access={"users": ["*"], "run_as": "caller"},
    )
    daemon.write_config()
    refusal = daemon.jobd("serve", "--config", daemon.config, status=2).stderr
    assert "this daemon runs jobs as their callers" in refusal
