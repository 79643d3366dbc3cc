"""A `jobs_dir` that cannot be used shows in `status` and the metrics, until it can again."""

import os
import re

from tests.faults import kin
from tests.harness import LOCAL, until
from tests.service.conftest import open_daemon, people  # noqa: F401
from tests.service.support import seen_by

LONG_CACHES = ("-o", "attr_timeout=600,entry_timeout=600,kernel_cache")


def problems(daemon):
    status = daemon.api("GET", "/v1/status")
    assert status["healthy"] == (not status["problems"])
    return status["problems"]


def complains(daemon, words):
    said = lambda: "\n".join(problems(daemon))  # noqa: E731
    until(lambda: re.search(words, said()), what=lambda: f"{words!r} in {said()!r}")


def recovers(daemon):
    until(lambda: not problems(daemon), what=lambda: f"the end of {problems(daemon)}")
    assert gauges(daemon) == (1, 0)


def gauges(daemon):
    metrics = daemon.metrics()
    return metrics["jobd_jobs_dir_up"], metrics["jobd_user_folders_failing"]


def test_a_hang_shows_with_no_job_and_work_does_not_pile_up_behind_it(host, hosted):
    mount = host.network_mount(hosted.settings["jobs_dir"], *LONG_CACHES)
    # Each backend's file work goes on apart from the others', as each user's would.
    hosted.settings["backends"] = {f"here{number}": LOCAL for number in range(10)}
    daemon = hosted.start()
    assert gauges(daemon) == (1, 0)

    with mount.hung():
        complains(daemon, r"^jobs_dir has been unusable for \d+s: .* does not answer. Check")
        assert gauges(daemon) == (0, 0)
        assert "unhealthy" in daemon.jobd("status", status=1).stdout
        assert daemon.request("GET", "/healthz")[0] == 200

        jobs = [daemon.submit("true", backend=name) for name in hosted.settings["backends"]]
        until(lambda: "does not answer" in (daemon.show(jobs[-1])["message"] or ""))
        assert len(kin.children(daemon.process.pid, kin.AGENT)) <= 8 + 1
    recovers(daemon)
    assert {job["state"] for job in daemon.all_ended()} == {"succeeded"}


def test_each_failure_is_named_with_no_job_to_meet_it(host, hosted):
    jobs_dir = hosted.settings["jobs_dir"]
    mount = host.network_mount(jobs_dir, *LONG_CACHES)
    daemon = hosted.start()

    mount.end_server()
    complains(daemon, "not connected. Check its mount")
    mount.unmount()
    complains(daemon, "may not be mounted")
    assert gauges(daemon) == (0, 0)
    mount.mount()
    host.run("mount", "-o", "remount,bind,ro", jobs_dir)
    complains(daemon, "read-only")
    host.run("mount", "-o", "remount,bind,rw", jobs_dir)
    recovers(daemon)


def test_a_full_disk_is_not_blamed_on_a_user(host, hosted):
    disk = host.small_disk(hosted.settings["jobs_dir"])
    daemon = hosted.start()
    with disk.full():
        job = daemon.submit("true")
        complains(daemon, "^jobs_dir has been unusable .* is full")
    recovers(daemon)
    assert daemon.ended(job)["state"] == "succeeded"


def test_a_hang_in_one_folder_is_named_as_that(host, hosted):
    daemon = hosted.start()
    home = hosted.settings["jobs_dir"] / str(os.geteuid())
    mount = host.network_mount(home)
    with mount.hung():
        job = daemon.submit("true")
        complains(daemon, f"^root's own folder in jobs_dir .*: {home} does not answer")
        assert gauges(daemon) == (1, 1)
    recovers(daemon)
    assert daemon.ended(job)["state"] == "succeeded"


def test_a_broken_folder_concerns_its_owner_and_administrators(open_daemon, people):  # noqa: F811
    daemon = open_daemon.start()
    ann, bob = seen_by(people.ann, daemon), seen_by(people.bob, daemon)
    home = daemon.settings["jobs_dir"] / str(ann.uid)
    home.mkdir()
    job = ann.submit("true")
    for each in (ann, daemon):
        complains(each, f"^{ann.name}'s own folder .* is not a directory owned by .*; move it away")
    assert problems(bob) == []
    assert gauges(daemon) == (1, 1)

    ann.act(job, "cancel")  # So that no work of a job's is what finds it mended.
    home.rmdir()
    recovers(daemon)
