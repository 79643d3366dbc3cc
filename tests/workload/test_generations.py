"""The main job on the generations of Slurm that the rest of the suite does not use."""

from pathlib import Path

import pytest

from tests.harness import until
from tests.promises.rig import Gated, Stubborn


@pytest.fixture
def daemon(other_slurm, make_daemon):
    return make_daemon(backends={"cluster": other_slurm.backend}).start()


def test_jobs_are_submitted_and_end_as_they_did(daemon, other_slurm):
    daemon.jobd("check", "--config", daemon.config)
    good, bad = daemon.submit("srun echo hello", env=other_slurm.env), daemon.submit("exit 3")
    refused = daemon.submit("true", queue="nosuch")
    running, blocked = Gated(daemon), daemon.submit("true", **other_slurm.hopeless())
    for job, state in ((running.id, "running"), (blocked, "blocked")):
        other_slurm.run("scancel", daemon.reach(job, state=state)["native_id"])

    endings = {job["id"]: (job["state"], job["reason"]) for job in daemon.all_ended()}
    assert (endings[good][0], daemon.logs(good)) == ("succeeded", "hello\n")
    assert (endings[bad][0], daemon.show(bad)["exit_code"]) == ("failed", 3)
    assert endings[refused] == ("failed", "rejected")
    assert endings[running.id] == endings[blocked] == ("cancelled", "external")


def test_an_array_is_one_submission_and_each_task_has_its_own_ending(daemon):
    tasks = daemon.submit("echo $JOBD_INDEX; [ $JOBD_INDEX != 5 ]", array="3-7:2")

    jobs = daemon.all_ended()
    assert [job["state"] for job in jobs] == ["succeeded", "failed", "succeeded"]
    assert [daemon.logs(task) for task in tasks] == ["3\n", "5\n", "7\n"]
    assert len({job["native_id"].split("_")[0] for job in jobs}) == 1


def test_a_cancel_ends_running_and_waiting_jobs_before_it_deletes(daemon, other_slurm):
    running = Stubborn(daemon)
    waiting = daemon.submit("true", array="1-2", **other_slurm.hopeless())
    for task in waiting:
        daemon.reach(task, state="blocked")

    daemon.jobd("cancel", "--yes", running.id, *waiting)
    assert [job["state"] for job in daemon.all_ended()] == ["cancelled"] * 3
    until(lambda: not Path(running.workdir).exists())
    assert (running.living, running.lost_its_directory) == ([], False)
    assert other_slurm.run("squeue", "--noheader") == ""
