"""Silence is not an ending, and neither is a listing that a live process contradicts."""

import os
import signal
from pathlib import Path

import pytest

from jobd.host import processes
from tests.harness import until
from tests.promises.rig import Gated, Stubborn

UP = 'jobd_backend_up{backend="cluster"}'


@pytest.fixture(params=["stopped", "frozen"])
def outage(request, rig):
    """Begins the outage, and returns what ends it."""
    cluster = rig.cluster
    down, up = {
        "stopped": (cluster.stop_controller, cluster.start_controller),
        "frozen": (cluster.freeze, cluster.thaw),
    }[request.param]

    def begin():
        down()
        until(lambda: rig.daemon.metrics()[UP] == 0)
        return up

    yield begin
    up()


def test_nothing_ends_while_the_queue_cannot_be_read(rig, outage):
    daemon = rig.daemon
    ending, running, cancelled = Gated(daemon, code=7), Gated(daemon), Stubborn(daemon)
    for job in (ending, running):
        daemon.reach(job.id, state="running")
    recover = outage()

    ending.finish()
    daemon.reach(ending.id, state="finishing")
    daemon.act(cancelled.id, "cancel")
    late = Gated(daemon)
    late.let_go()
    until(lambda: not cancelled.living)  # `.CANCEL` reaches it without the batch system.
    rig.shims.more_calls(rig.system.listing, 2)

    views = [daemon.show(job.id) for job in (ending, running, cancelled, late)]
    assert [view["state"] for view in views] == ["finishing", "running", "cancelling", "waiting"]
    assert {view["reason"] for view in views} == {"backend-down"}
    assert cancelled.workdir.exists()
    assert "cluster" in daemon.jobd("status", status=1).stdout

    recover()
    assert daemon.ended(ending.id)["exit_code"] == 7
    daemon.reach(cancelled.id, state="cancelled", workdir_state="removed")
    assert daemon.ended(late.id)["state"] == "succeeded"
    assert daemon.show(running.id)["state"] == "running"
    running.finish()
    assert daemon.ended(running.id)["state"] == "succeeded"
    assert not cancelled.lost_its_directory
    assert len(running.runs) == len(late.runs) == len(ending.runs) == 1


def test_a_false_empty_listing_does_not_end_a_running_job(rig):
    daemon, listing = rig.daemon, rig.system.listing
    job = Gated(daemon, code=3)
    daemon.reach(job.id, state="running")

    rig.shims.stage(listing, "lie", rig.system.empty_listing)
    daemon.reach(job.id, reason="lock-held")
    rig.shims.more_calls(listing, 8)  # Far longer than `settle`.
    view = daemon.show(job.id)
    assert view["state"] == "running"
    assert Path(view["workdir"]).is_dir()

    rig.shims.clear()
    daemon.reach(job.id, state="running", reason=None)
    job.finish()
    assert daemon.ended(job.id)["exit_code"] == 3
    assert len(job.runs) == 1


def test_a_false_empty_listing_does_not_confirm_a_cancel(rig):
    daemon, listing = rig.daemon, rig.system.listing
    job = Stubborn(daemon)
    rig.shims.stage(listing, "lie", rig.system.empty_listing)
    rig.shims.stage(rig.system.cancel, "lie")

    frame = processes.find(job.pids[0]).parent
    os.kill(frame, signal.SIGSTOP)  # Or it could end the job before the daemon has looked.
    try:
        daemon.act(job.id, "cancel")
        daemon.reach(job.id, state="cancelling", reason="lock-held")
    finally:
        os.kill(frame, signal.SIGCONT)

    def dead():
        state, present = daemon.show(job.id)["state"], job.workdir.exists()
        assert not job.living or (state, present) == ("cancelling", True)
        return not job.living

    until(dead)
    rig.shims.clear()
    daemon.reach(job.id, state="cancelled", workdir_state="removed")
    assert not job.lost_its_directory


def test_a_job_sent_during_a_false_empty_listing_runs_once(rig):
    daemon = rig.daemon
    rig.shims.stage(rig.system.listing, "lie", rig.system.empty_listing)
    job = Gated(daemon)
    daemon.reach(job.id, state="running", reason="lock-held")
    rig.shims.clear()
    job.finish()
    assert daemon.ended(job.id)["state"] == "succeeded"
    assert len(job.runs) == 1


def test_the_load_does_not_grow_with_jobs_or_clients(rig):
    daemon, shims = rig.daemon, rig.shims
    jobs = daemon.submit("sleep 600", array="1-1000", **rig.system.whole_node)
    daemon.reach(jobs[0], state="running")
    daemon.reach(jobs[-1], state="queued")
    assert shims.calls(rig.system.submit) == 1

    # Listings are frequent just after a start, until a quarter of its age reaches the interval.
    started = daemon.api("GET", "/v1/status")["uptime_seconds"]
    until(lambda: daemon.api("GET", "/v1/status")["uptime_seconds"] > started + 4)
    shims.more_calls(rig.system.listing, 1)
    calls, listings = shims.calls(), shims.calls(rig.system.listing)
    uptime = daemon.api("GET", "/v1/status")["uptime_seconds"]
    for job in jobs[:100]:
        daemon.show(job)
    shims.more_calls(rig.system.listing, 2)
    listed = shims.calls(rig.system.listing) - listings
    assert shims.calls() - calls <= listed + 1
    assert listed <= daemon.api("GET", "/v1/status")["uptime_seconds"] - uptime + 1

    daemon.jobd("cancel", "--yes", f"{jobs[0]}-{jobs[-1]}")
    assert shims.calls(rig.system.cancel) <= 5
    assert {job["state"] for job in daemon.jobs()} == {"cancelled"}
