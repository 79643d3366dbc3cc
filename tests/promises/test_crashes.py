"""No acknowledged job is lost and none runs twice, wherever the daemon dies."""

import random
from collections import Counter

import pytest

from tests.harness import until
from tests.promises.rig import Gated, Stubborn


def test_killed_after_the_batch_system_took_the_job(rig):
    daemon, submit = rig.daemon, rig.system.submit
    rig.shims.stage(submit, "after")
    job = Gated(daemon)
    rig.shims.reached(submit, "after")
    daemon.kill()
    rig.shims.clear()

    daemon.start()
    daemon.reach(job.id, state="running")
    job.finish()
    view = daemon.ended(job.id)
    assert (view["state"], len(job.runs), rig.shims.calls(submit)) == ("succeeded", 1, 1)
    assert view["native_id"]


def test_killed_with_a_submit_command_that_lands_after_the_job_was_sent_again(rig):
    daemon, submit = rig.daemon, rig.system.submit
    rig.shims.stage(submit, "wrapped")
    rig.shims.stage(submit, "before")
    job = Gated(daemon)
    rig.shims.reached(submit, "before")
    daemon.kill()

    daemon.start()
    until(lambda: rig.shims.calls(submit) == 2)
    rig.shims.clear()
    until(lambda: rig.shims.calls(submit, "returns") == 2)
    daemon.reach(job.id, state="running")
    job.finish()
    view = daemon.ended(job.id)
    until(lambda: not rig.cluster.run(*rig.system.unfinished).strip())
    assert (view["state"], view["attempt"], len(job.runs)) == ("succeeded", 1, 1)


def test_a_submit_command_that_fails_after_the_job_was_taken(rig):
    rig.shims.stage(rig.system.submit, "mute")
    job = Gated(rig.daemon)
    job.let_go()
    assert rig.daemon.ended(job.id)["state"] == "succeeded"
    assert (len(job.runs), rig.shims.calls(rig.system.submit)) == (1, 1)


@pytest.mark.parametrize("leave", ["kill", "stop"])
def test_jobs_outlive_the_daemon(anywhere, leave):
    ending, running, stubborn = Gated(anywhere, code=42), Gated(anywhere), Stubborn(anywhere)
    for job in (ending, running):
        anywhere.reach(job.id, state="running")
    getattr(anywhere, leave)()
    ending.finish()

    anywhere.start()
    view = anywhere.ended(ending.id)
    assert (view["state"], view["reason"], view["exit_code"]) == ("failed", "exit", 42)
    assert len(stubborn.living) == 2
    anywhere.jobd("cancel", stubborn.id)
    assert not stubborn.living
    assert anywhere.show(running.id)["state"] == "running"
    running.finish()
    assert anywhere.ended(running.id)["state"] == "succeeded"
    assert len(running.runs) == 1


def test_a_cancel_survives_a_crash(anywhere):
    job = Stubborn(anywhere)
    anywhere.act(job.id, "cancel")
    anywhere.kill()

    anywhere.start()
    anywhere.reach(job.id, state="cancelled")
    assert not job.living
    anywhere.reach(job.id, workdir_state="removed")
    assert not job.lost_its_directory


def test_each_job_runs_once_through_repeated_kills_under_load(anywhere):
    chance, runs = random.Random(1), anywhere.root / "runs"
    script = f"echo $JOBD_ID >>{runs}; sleep 0.0$JOBD_INDEX; exit $((JOBD_ID % 3))"
    acknowledged = []
    for _ in range(10):
        for _ in range(2):
            acknowledged += anywhere.submit(script, array=f"1-{chance.randint(1, 5)}")
        # Each time a different number of steps into the work, which may be all of it.
        goal = anywhere.api("GET", "/v1/status")["last_event"] + chance.randint(0, 12)
        until(
            lambda goal=goal, last=acknowledged[-1]: (
                anywhere.api("GET", "/v1/status")["last_event"] >= goal
                or anywhere.show(last)["ended_at"]
            )
        )
        anywhere.kill()
        anywhere.start()

    ended = {job["id"]: job["exit_code"] for job in anywhere.all_ended()}
    assert ended == {job: job % 3 for job in acknowledged}
    assert Counter(map(int, runs.read_text().split())) == Counter(acknowledged)
