"""A cancel and a daemon crash, in the states that real Slurm has a part in."""

from pathlib import Path

import pytest

from tests.harness import stopped, until
from tests.promises.rig import Gated, Stubborn

pytestmark = pytest.mark.parametrize("crash", ["before", "after"])


@pytest.fixture
def daemon(slurm, make_daemon):
    return make_daemon(backends={"cluster": slurm.backend}).start()


def cancel_with_a_crash(daemon, job, state, crash):
    """Returns the job as soon as the daemon calls it cancelled."""
    daemon.reach(job, state=state)
    if crash == "after":
        assert daemon.act(job, "cancel")["state"] == "cancelling"
    daemon.kill()
    daemon.start()
    if crash == "before":
        assert daemon.show(job)["state"] == state
        daemon.act(job, "cancel")
    return daemon.reach(job, state="cancelled", reason="requested")


def assert_nothing_is_left(daemon, slurm, view):
    assert slurm.run("squeue", "-h") == ""
    daemon.reach(view["id"], workdir_state="removed")
    assert not Path(view["workdir"]).exists()
    assert daemon.states(view["id"]).count("submitting") == 1


def test_a_blocked_job_leaves_the_queue_and_never_runs(daemon, slurm, crash):
    job = Gated(daemon, **slurm.hopeless())

    view = cancel_with_a_crash(daemon, job.id, "blocked", crash)

    assert_nothing_is_left(daemon, slurm, view)
    assert daemon.states(job.id)[-3:] == ["blocked", "cancelling", "cancelled"]
    assert job.runs == []


def test_a_suspended_job_dies_before_its_directory_goes(daemon, slurm, crash):
    job = Stubborn(daemon)
    daemon.act(job.id, "suspend")
    until(lambda: stopped(job.pids[0]))

    view = cancel_with_a_crash(daemon, job.id, "suspended", crash)

    assert not job.living
    assert_nothing_is_left(daemon, slurm, view)
    assert not job.lost_its_directory


def test_a_vacating_job_loses_its_grace_and_does_not_run_again(daemon, slurm, crash):
    job = Stubborn(daemon)
    daemon.act(job.id, "vacate", grace="1h")
    until(lambda: list(daemon.root.glob("jobs/**/.VACATE")))

    view = cancel_with_a_crash(daemon, job.id, "vacating", crash)

    assert not job.living
    assert_nothing_is_left(daemon, slurm, view)
    assert not job.lost_its_directory
