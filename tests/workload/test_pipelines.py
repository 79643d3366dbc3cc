"""Retries, dependencies and throttles."""

import sys

import pytest

from tests.harness import LOCAL, ApiError, asked, until
from tests.promises.rig import Gated
from tests.workload.jobs import attempts, running


def test_retries_back_off_and_keep_each_attempts_output(daemon):
    job = daemon.submit("echo $JOBD_ATTEMPT; [ $JOBD_ATTEMPT = 3 ]", retries=5, retry_delay="0.2s")
    view = daemon.ended(job)
    assert (view["state"], view["attempt"], view["retries_used"]) == ("succeeded", 3, 2)
    assert [each["exit_code"] for each in attempts(daemon, job)] == [1, 1, 0]
    outputs = [daemon.request("GET", f"/v1/jobs/{job}/logs?attempt={n}")[1] for n in (1, 2, 3)]
    assert outputs == [b"1\n", b"2\n", b"3\n"]
    pauses = daemon.sql(
        """SELECT later.started_at - earlier.confirmed_at FROM attempts AS earlier
           JOIN attempts AS later ON later.number = earlier.number + 1 ORDER BY later.number"""
    )
    assert pauses[0][0] >= 0.2
    assert pauses[1][0] >= 0.4


def test_retries_run_out_and_go_only_to_the_reasons_named(daemon):
    every = daemon.submit("false", retries=2, retry_delay="0s")
    other = daemon.submit("false", retries=2, retry_on=["signal"])
    assert (daemon.ended(every)["attempt"], daemon.ended(other)["attempt"]) == (3, 1)
    with pytest.raises(ApiError, match="retry_on: rejected"):
        daemon.submit("false", retry_on=["rejected"])


def test_a_retry_can_have_more_time_or_memory(daemon):
    hog = """import os, time
held = b"x" * (80 << 20)
time.sleep(600 * (os.environ["JOBD_ATTEMPT"] == "1"))"""
    terms = {"retries": 1, "retry_delay": "0s", "retry_time": 100, "retry_memory": 10}
    slow = daemon.submit(
        "[ $JOBD_ATTEMPT = 2 ] || sleep 600; sleep 1.5",
        time_limit="0.5s",
        retry_elsewhere=True,
        **terms,
    )
    large = daemon.submit(command=[sys.executable, "-c", hog], memory="40M", **terms)

    for job, reason in ((slow, "time-limit"), (large, "out-of-memory")):
        assert daemon.ended(job)["state"] == "succeeded"
        assert attempts(daemon, job)[0]["reason"] == reason
    view = daemon.show(slow)
    assert asked(view) == {"time_limit_seconds": 50, "avoid_nodes": [view["host"]]}
    assert asked(daemon.show(large)) == {"memory_bytes": 400 << 20}


def test_a_cancel_wins_over_a_retry(daemon):
    pausing = daemon.submit("false", retries=1, retry_delay="1h")
    assert daemon.reach(pausing, attempt=2, state="waiting")["reason"] == "back-off"
    daemon.kill()
    daemon.start()
    assert daemon.show(pausing)["reason"] == "back-off"
    for job in (pausing, running(daemon, retries=5)):
        daemon.jobd("cancel", job)
        assert (daemon.show(job)["state"], len(attempts(daemon, job))) == ("cancelled", 1)


def test_dependencies_cross_backends_and_restarts(make_daemon):
    daemon = make_daemon(backends={"a": LOCAL, "b": LOCAL}).start()
    first, second = Gated(daemon, backend="a"), Gated(daemon, code=1, backend="a")
    last = daemon.submit("true", backend="b", after=first.id, after_any=[second.id])
    first.finish()
    daemon.ended(first.id)
    daemon.kill()
    daemon.start()

    view = daemon.show(last)
    assert (view["reason"], view["message"]) == ("dependency", f"it runs after {second.id}")
    second.finish()
    assert daemon.ended(last)["state"] == "succeeded"


def test_a_failure_is_passed_on_and_a_retry_reopens_the_dependents(daemon):
    fixed = daemon.root / "fixed"
    broken = daemon.submit(f"sleep 0.2; [ -e {fixed} ]")
    hopeless = daemon.submit("false")
    middle = daemon.submit("true", after=broken, array="1-2")
    last = daemon.submit("true", after=f"{middle[0]}-{middle[1]}")
    both = daemon.submit("true", after=[broken, hopeless])
    daemon.all_ended()
    late = daemon.submit("true", after=broken)
    for job in (*middle, last, both, late):
        view = daemon.show(job)
        assert (view["state"], view["reason"], view["started_at"]) == ("failed", "dependency", None)

    fixed.touch()
    reopened = daemon.api("POST", "/v1/jobs/retry", {"select": {"ids": str(broken)}, "cpus": 2})
    assert [each["id"] for each in reopened["results"]] == [broken, *middle, last, late]
    failed = [job["id"] for job in daemon.all_ended() if job["state"] != "succeeded"]
    assert failed == [hopeless, both]
    assert (asked(daemon.show(broken)), asked(daemon.show(last))) == ({"cpus": 2}, {})


def test_a_long_chain_fails_whole(daemon):
    first = daemon.submit("true", hold=True)
    for previous in range(first, first + 60):
        daemon.submit("true", after=previous)
    daemon.act(first, "cancel")
    assert {job["reason"] for job in daemon.jobs()[1:]} == {"dependency"}


def test_a_job_cannot_run_after_one_that_does_not_exist(daemon):
    job = daemon.submit("true")
    for missing in (99, f"{job}-{job + 1}"):
        with pytest.raises(ApiError, match="no job"):
            daemon.submit("true", after=missing)
    assert len(daemon.jobs()) == 1


def test_a_throttle_holds_even_when_an_arrays_jobs_come_to_differ(daemon):
    jobs = daemon.submit("sleep 600", array="1-4%2")
    until(lambda: len(daemon.jobs("state=running")) == 2)
    daemon.act(jobs[3], "modify", priority=1)
    assert [daemon.show(job)["reason"] for job in jobs[2:]] == ["throttled"] * 2

    daemon.jobd("cancel", jobs[0])
    daemon.reach(jobs[3], state="running")
    assert daemon.show(jobs[2])["reason"] == "throttled"


def test_a_cancelled_job_can_be_retried_in_a_new_directory(daemon):
    job = daemon.submit("ls; touch made; [ $JOBD_ATTEMPT = 2 ] || sleep 600")
    daemon.reach(job, state="running")
    daemon.act(job, "cancel")
    daemon.reach(job, workdir_state="removed")
    daemon.act(job, "retry")
    view = daemon.ended(job)
    assert (view["state"], view["workdir_state"], daemon.logs(job)) == ("succeeded", "kept", "")
