"""A cancel is done when the job is dead, and only then does its directory go."""

import fcntl
import json
import os
import signal
import time
from pathlib import Path

from tests.harness import LOCAL, alive, until
from tests.promises.rig import Gated, Stubborn


def test_cancel_returns_only_when_every_process_is_dead(anywhere):
    job = Stubborn(anywhere)

    cancel = anywhere.spawn("cancel", job.id)
    while True:
        returned, present = cancel.poll() is not None, job.workdir.exists()
        if not job.living:
            break
        assert not returned
        assert present
        time.sleep(0.005)
    assert cancel.wait(60) == 0, cancel.stderr.read()

    view = anywhere.reach(job.id, workdir_state="removed")
    assert not job.workdir.exists()
    assert not job.lost_its_directory
    assert (view["state"], view["reason"]) == ("cancelled", "requested")
    assert anywhere.jobd("logs", job.id).stdout == "started\n"
    assert anywhere.states(job.id)[-3:] == ["running", "cancelling", "cancelled"]
    metrics = anywhere.metrics()
    assert metrics["jobd_cancel_confirmation_seconds_count"] == 1
    assert metrics["jobd_workdirs_removed_total"] == 1


def test_a_job_that_answers_the_cancel_with_exit_0_is_still_cancelled(anywhere):
    job = anywhere.submit("trap 'exit 0' TERM USR2; touch ready; while :; do sleep 0.05; done")
    until((Path(anywhere.show(job)["workdir"]) / "ready").exists)
    anywhere.jobd("cancel", job)
    assert anywhere.show(job)["state"] == "cancelled"


def test_cancel_before_submission_sends_nothing(anywhere):
    ran = anywhere.root / "ran"
    first = anywhere.submit(f"echo 1 >>{ran}; sleep 600")
    second = anywhere.submit(f"echo 2 >>{ran}", after_any=[first])
    anywhere.reach(first, state="running")
    until(ran.exists)
    assert anywhere.show(second)["reason"] == "dependency"

    anywhere.jobd("cancel", second)
    anywhere.jobd("cancel", first)
    assert anywhere.states(second) == ["waiting", "cancelling", "cancelled"]
    assert "2" not in ran.read_text()


def test_cancel_just_after_submission(anywhere):
    pids = anywhere.root / "pids"
    pids.touch()
    jobs = []
    for _ in range(8):
        jobs.append(anywhere.submit(f"echo $$ >>{pids}; exec sleep 600"))
        anywhere.act(jobs[-1], "cancel")
    anywhere.jobd("cancel", *jobs)

    assert not any(map(alive, pids.read_text().split()))
    for job in jobs:
        view = anywhere.reach(job, state="cancelled", workdir_state="removed")
        assert not Path(view["workdir"]).exists()


def test_cancel_while_the_submit_command_is_in_flight(rig):
    daemon, submit = rig.daemon, rig.system.submit
    rig.shims.stage(submit, "before")
    job = Gated(daemon)
    rig.shims.reached(submit, "before")

    assert daemon.act(job.id, "cancel")["state"] == "cancelling"
    rig.shims.more_calls(rig.system.listing, 2)
    assert daemon.show(job.id)["state"] == "cancelling"

    rig.shims.clear()
    daemon.reach(job.id, state="cancelled", workdir_state="removed")
    assert job.runs == []


def test_cancel_after_the_batch_system_took_the_job_but_before_it_said_so(rig):
    daemon, submit = rig.daemon, rig.system.submit
    rig.shims.stage(submit, "after")
    job = Gated(daemon)
    until(lambda: job.runs)

    daemon.act(job.id, "cancel")
    rig.shims.clear()
    daemon.reach(job.id, state="cancelled")
    assert not alive(job.runs[0])


def test_cancel_of_a_job_in_the_local_queue(make_daemon):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    ahead, behind = Gated(daemon), Gated(daemon)
    daemon.reach(behind.id, state="queued")

    daemon.jobd("cancel", behind.id)
    ahead.finish()
    assert daemon.ended(ahead.id)["state"] == "succeeded"
    daemon.reach(behind.id, state="cancelled", workdir_state="removed")
    assert behind.runs == []


def test_a_job_that_exited_before_the_cancel_keeps_its_result_and_directory(rig):
    daemon, listing = rig.daemon, rig.system.listing
    job = Gated(daemon, code=0)
    daemon.reach(job.id, state="running")
    rig.shims.stage(listing, "before")
    rig.shims.reached(listing, "before")
    job.finish()
    daemon.reach(job.id, state="finishing")

    assert daemon.act(job.id, "cancel")["state"] == "cancelling"
    rig.shims.clear()
    view = daemon.ended(job.id)
    assert (view["state"], view["exit_code"], view["workdir_state"]) == ("succeeded", 0, "kept")


def test_a_cancel_that_races_the_exit_ends_one_true_way_or_the_other(anywhere):
    gate = anywhere.root / "gate"
    script = f"until [ -e {gate} ]; do sleep 0.01; done; sleep 0.0$JOBD_INDEX; echo done"
    jobs = anywhere.submit(script, array="0-7")
    for job in jobs:
        anywhere.reach(job, state="running")
    gate.touch()
    until(lambda: anywhere.logs(jobs[2]))
    anywhere.jobd("cancel", "--yes", f"{jobs[0]}-{jobs[-1]}")

    for job in jobs:
        view = anywhere.show(job)
        if view["state"] == "succeeded":
            assert (anywhere.logs(job), view["exit_code"]) == ("done\n", 0)
            assert Path(view["workdir"]).is_dir()
        else:
            assert view["state"] == "cancelled"
            anywhere.reach(job, workdir_state="removed")


def test_a_time_limit_ends_the_whole_job_and_keeps_its_directory(anywhere):
    job = Stubborn(anywhere, time_limit="3s")
    view = anywhere.ended(job.id)
    assert (view["state"], view["reason"]) == ("failed", "time-limit")
    assert not job.living
    assert job.workdir.exists()


def test_a_held_lock_outweighs_the_batch_system_until_the_job_is_abandoned(rig):
    daemon = rig.daemon
    job = Gated(daemon)
    daemon.reach(job.id, state="running")
    [lock] = Path(daemon.settings["jobs_dir"]).glob("*/jobs/*/*/.LOCK")
    with lock.open() as escapee:
        fcntl.flock(escapee, fcntl.LOCK_SH)
        assert daemon.jobd("cancel", job.id, "--timeout", "1s", status=124)
        view = daemon.reach(job.id, state="cancelling", reason="lock-held")
        assert daemon.metrics()['jobd_oldest_unconfirmed_seconds{backend="cluster"}'] > 0

        daemon.jobd("abandon", job.id)
    assert json.loads(daemon.jobd("show", "--json", job.id).stdout)["state"] == "abandoned"
    for command in ("wait", "cancel", "remove"):
        daemon.jobd(command, job.id, status=1)
    assert Path(view["workdir"]).is_dir()


def test_a_job_killed_from_outside_fails_and_keeps_its_directory(anywhere):
    job = Gated(anywhere)
    os.kill(until(lambda: job.runs)[0], signal.SIGKILL)
    view = anywhere.ended(job.id)
    assert (view["state"], view["reason"], view["signal"]) == ("failed", "signal", 9)
    assert view["workdir_state"] == "kept"
