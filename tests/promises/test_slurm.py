"""What is particular to Slurm, seen through a real daemon."""

import sys
from pathlib import Path

import pytest

from tests.clusters.slurm import Slurm
from tests.harness import alive, until
from tests.promises.rig import Gated


@pytest.fixture
def on_slurm(slurm, make_daemon):
    return make_daemon(backends={"cluster": slurm.backend}).start()


def test_a_refused_submission_fails_with_slurms_words(on_slurm, slurm):
    job = on_slurm.submit("true", queue="nosuch")
    assert "nvalid partition" in on_slurm.jobd("wait", job, status=1).stderr
    view = on_slurm.show(job)
    assert (view["state"], view["reason"], view["started_at"]) == ("failed", "rejected", None)
    assert slurm.run("squeue", "-h") == ""


def test_a_hopeless_request_shows_as_blocked(on_slurm, slurm):
    view = on_slurm.reach(on_slurm.submit("true", **slurm.hopeless()), state="blocked")
    assert "PartitionTimeLimit" in view["message"]


def test_a_cancel_from_outside_deletes_nothing(on_slurm, slurm):
    running, pending = Gated(on_slurm), on_slurm.submit("true", **slurm.hopeless())
    for job, state in ((running.id, "running"), (pending, "blocked")):
        slurm.run("scancel", on_slurm.reach(job, state=state)["native_id"])
        view = on_slurm.ended(job)
        assert (view["state"], view["reason"]) == ("cancelled", "external")
        assert Path(view["workdir"]).is_dir()


def test_alike_jobs_are_packed_within_the_sites_limit(make_daemon):
    with Slurm(settings={"MaxArraySize": "10"}) as cluster:
        daemon = make_daemon(backends={"cluster": cluster.backend}).start()
        specs = [{"command": ["sh", "-c", f"echo {n} $SLURM_ARRAY_TASK_ID"]} for n in range(25)]
        daemon.api("POST", "/v1/jobs", specs)
        jobs = daemon.all_ended()

        assert [daemon.logs(job["id"]) for job in jobs] == [f"{n}\n" for n in range(25)]
        assert len({job["native_id"].split("_")[0] for job in jobs}) == 3
        until(lambda: not list(daemon.root.glob("jobs/*/submissions/*")))


# No index is its job's place in a Slurm array, at first or when one is sent again alone.
SWEEP = """#!/bin/bash
#SBATCH --array=3-7:2
#SBATCH -o %A_%a
echo "attempt $JOBD_ATTEMPT of task $SLURM_ARRAY_TASK_ID"
(( SLURM_ARRAY_TASK_ID != 5 || JOBD_ATTEMPT == 2 ))
"""


def test_an_array_script_sees_its_own_index_on_every_attempt(on_slurm):
    (on_slurm.root / "sweep.sh").write_text(SWEEP)
    on_slurm.jobd("submit", "--retries", 1, "--retry-delay", "0s", "--script", "sweep.sh")

    jobs = on_slurm.all_ended()
    assert [(job["index"], job["state"], job["attempt"]) for job in jobs] == (
        [(3, "succeeded", 1), (5, "succeeded", 2), (7, "succeeded", 1)]
    )
    first, again = (job["native_id"].split("_")[0] for job in jobs[:2])
    assert {path.name: path.read_text() for path in on_slurm.root.glob("[0-9]*_*")} == {
        f"{first}_3": "attempt 1 of task 3\n",
        f"{first}_5": "attempt 1 of task 5\n",
        f"{first}_7": "attempt 1 of task 7\n",
        f"{again}_5": "attempt 2 of task 5\n",
    }


def test_usage_comes_from_accounting_where_there_is_some(slurm_with_accounting, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm_with_accounting.backend}).start()
    work = "import time; held = bytes(1) * (64 << 20); held += bytes(1); time.sleep(2.5)"
    job = daemon.submit(command=[sys.executable, "-c", work])
    assert daemon.ended(job)["state"] == "succeeded"
    until(lambda: (daemon.show(job)["usage"]["max_rss_bytes"] or 0) > 60 << 20)


def test_a_job_that_a_crashed_controller_forgot_is_sent_again_and_runs_once(make_daemon):
    with Slurm() as cluster:
        daemon = make_daemon(backends={"cluster": cluster.backend}).start()
        cluster.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
        job = Gated(daemon)
        job.let_go()
        until(lambda: daemon.show(job.id)["native_id"])
        cluster.kill_controller()
        for saved in (cluster.directory / "state").glob("job_state*"):
            saved.unlink()
        cluster.start_controller()
        cluster.run("scontrol", "update", "PartitionName=batch", "State=UP")

        assert daemon.ended(job.id)["state"] == "succeeded"
        assert len(job.runs) == 1
        assert daemon.states(job.id).count("submitting") == 2


def test_a_job_on_a_node_declared_down_is_not_gone_while_it_runs(make_daemon):
    # With ReturnToService=2, Slurm takes a frozen slurmd's open port for an answer.
    with Slurm(settings={"ReturnToService": "1"}) as slurm:
        daemon = make_daemon(backends={"cluster": slurm.backend}).start()
        job = Gated(daemon)
        daemon.reach(job.id, state="running")
        slurm.freeze("slurmd")
        slurm.run("scontrol", "update", "NodeName=localhost", "State=DOWN", "Reason=test")

        view = daemon.reach(job.id, reason="node-down")
        assert (view["state"], view["native_state"]) == ("finishing", "NODE_FAIL")
        assert alive(job.runs[0])

        slurm.reset()
        job.finish()
        assert daemon.ended(job.id)["reason"] == "node-failure"


def test_a_missing_sbatch_is_named(make_daemon, tmp_path):
    daemon = make_daemon(backends={"cluster": {"driver": "slurm", "bin_dir": tmp_path}}).start()
    found = daemon.jobd("check", "--config", daemon.config, status=1)
    assert str(tmp_path) in found.stdout + found.stderr
    job = daemon.submit("true")
    until(lambda: str(tmp_path) in (daemon.show(job)["message"] or ""))
    view = daemon.show(job)
    assert (view["state"], view["reason"]) == ("waiting", "backend-down")
    assert str(tmp_path) in view["message"]
