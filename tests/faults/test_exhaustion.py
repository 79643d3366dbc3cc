"""Full disks, and inotify's limits used up."""

import shutil

import pytest

from tests.clusters.servers import require
from tests.faults.host import refusal
from tests.faults.jobs import Witness, hear
from tests.harness import LOCAL, ApiError, until


@pytest.fixture
def state_disk(host, hosted):
    disk = host.small_disk(hosted.root / "disk")
    hosted.settings["state_dir"] = hosted.root / "disk/state"
    yield disk
    # The harness checks the database at the end, from outside the host.
    if hosted.running:
        hosted.api("POST", "/v1/jobs/cancel", {"select": {"ids": "1-1000000"}})
        hosted.all_ended()
        hosted.stop()
    (hosted.root / "disk/state").mkdir()
    shutil.copy(host.view(hosted.root / "disk/state/jobd.db"), hosted.root / "disk/state")


def submit_until_refused(daemon):
    acknowledged = []
    while True:
        try:
            acknowledged.append(daemon.submit("true", hold=True))
        except ApiError as error:
            return acknowledged, error


def test_a_full_disk_under_the_database_loses_nothing(state_disk, hosted):
    daemon = hosted.start()
    ending, running = Witness(daemon, code=7).ready(), Witness(daemon).ready()

    with state_disk.full():
        held, error = submit_until_refused(daemon)
        assert (error.status, "disk is full" in error.message) == (503, True)
        ending.finish()
        assert daemon.metrics()["jobd_commit_failures_total"] > 0
        assert len(daemon.jobs()) == 2 + len(held)

    assert daemon.ended(ending.id)["exit_code"] == 7
    until(lambda: daemon.request("GET", "/healthz")[0] == 200)
    daemon.jobd("cancel", running.id)
    assert [view["id"] for view in daemon.jobs("state=held")] == held
    assert ending.unharmed
    assert running.unharmed


def test_a_daemon_stops_on_a_full_disk_and_says_why_it_cannot_start(state_disk, hosted):
    job = Witness(hosted.start()).ready()
    with state_disk.full():
        submit_until_refused(hosted)
        hosted.jobd("stop")
        assert hosted.process.wait(60) == 0
    hosted.start().stop()
    with state_disk.full():
        words = refusal(hosted, 1)
    assert "No space left" in words
    assert str(hosted.settings["state_dir"]) in words

    job.finish()
    assert hosted.start().ended(job.id)["state"] == "succeeded"


def test_a_full_jobs_dir_pauses_starts_and_fails_no_job(host, hosted):
    disk = host.small_disk(hosted.settings["jobs_dir"])
    hosted.settings["backends"] = {"here": LOCAL | {"cpus": 2}}
    daemon = hosted.start()
    ending, cancelled = Witness(daemon).ready(), Witness(daemon).ready()
    queued = daemon.reach(daemon.submit("true"), state="queued")["id"]

    with disk.full():
        ending.finish()
        assert daemon.ended(ending.id)["state"] == "succeeded"
        later = daemon.submit("true", array="1-20", priority=1)
        for job in (queued, later[0]):
            hear(daemon, job, "No space left")
        assert not host.view(daemon.show(later[0])["workdir"]).exists()
        daemon.jobd("cancel", cancelled.id)
        daemon.reach(cancelled.id, workdir_state="removed")

    ended = {view["id"]: view["state"] for view in daemon.all_ended()}
    assert {ended[job] for job in (queued, *later)} == {"succeeded"}


@pytest.mark.parametrize("limit", ["max_inotify_instances", "max_inotify_watches"])
def test_without_inotify_news_comes_by_scans(make_daemon, limit):
    require("user namespace", "unshare")
    daemon = make_daemon(backends={"here": LOCAL | {"poll_interval": "200ms"}})
    # These are the new namespace's own limits. The machine's stay as they are.
    script = f'echo 0 >/proc/sys/user/{limit} && exec "$@"'
    daemon.launcher = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]
    job = Witness(daemon.start(), 'sleep 0.1; echo step=1 >"$JOBD_ATTRS"')

    daemon.reach(job.id, attrs={"step": "1"})
    until(lambda: "news will come by scans" in daemon.log.read_text())
    job.finish()
    assert daemon.ended(job.id)["state"] == "succeeded"
    assert daemon.log.read_text().count("news will come by scans") == 1
