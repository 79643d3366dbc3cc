"""Holds, priorities, signals and restraints, and the promises in each state that they lead to."""

import pytest

from tests.harness import ApiError, asked, stopped, until
from tests.promises.rig import Gated, Stubborn
from tests.workload.jobs import FOREVER, attempts, on_slots, publishing, running


def backend(daemon, operation, **options):
    return daemon.api("POST", f"/v1/backends/here/{operation}", options)


def test_user_and_system_holds_are_separate(daemon):
    job = daemon.submit("true", hold=True)
    assert daemon.act(job, "system-hold")["holds"] == ["user", "system"]
    view = daemon.act(job, "release")
    assert (view["state"], view["reason"]) == ("held", "system-hold")
    with pytest.raises(ApiError, match="administrator's hold"):
        daemon.act(job, "release")
    daemon.act(job, "system-release")
    assert daemon.ended(job)["state"] == "succeeded"


def test_a_hold_takes_a_queued_job_back(make_daemon):
    daemon = on_slots(make_daemon, 1)
    ahead, behind = Gated(daemon), Gated(daemon)
    daemon.reach(behind.id, state="queued")
    daemon.act(behind.id, "hold")
    daemon.reach(behind.id, state="held")
    ahead.finish()
    daemon.ended(daemon.submit("true"))
    assert behind.runs == []

    daemon.act(behind.id, "release")
    behind.finish()
    assert daemon.ended(behind.id)["attempt"] == 1


def test_priority_and_favor_reorder_jobs_wherever_they_wait(make_daemon):
    daemon = on_slots(make_daemon, 1)
    order, blocker = daemon.root / "order", running(daemon)
    jobs = daemon.submit(f"echo $JOBD_INDEX >>{order}", array="0-5")
    jobs.append(daemon.submit(f"echo vip >>{order}", for_user="vip"))
    daemon.reach(jobs[0], state="queued")

    daemon.act(jobs[0], "modify", adjust_priority=-1)
    daemon.act(jobs[4], "modify", priority=3)
    assert daemon.act(jobs[4], "modify", adjust_priority=2)["priority"] == 5
    daemon.act(jobs[3], "favor", off=False)
    daemon.act(jobs[5], "favor")
    daemon.act(jobs[5], "favor", off=True)
    daemon.act(jobs[6], "modify", priority=1)
    daemon.api("POST", "/v1/users/vip/favor")
    backend(daemon, "drain")
    until(lambda: len(daemon.jobs("state=waiting")) == 7)
    daemon.kill()
    daemon.start()
    backend(daemon, "resume")
    until(lambda: len(daemon.jobs("state=queued")) == 6)

    daemon.jobd("cancel", blocker)
    daemon.all_ended()
    assert order.read_text().split()[:5] == ["vip", "3", "4", "1", "2"]


def test_start_goes_past_every_limit(make_daemon):
    daemon = on_slots(make_daemon, 1, {"max_active": 1})
    running(daemon)
    job = daemon.submit("true")
    assert daemon.show(job)["reason"] == "capacity"
    with pytest.raises(ApiError, match="elsewhere"):
        daemon.act(job, "start", nodes=["elsewhere"])
    daemon.act(job, "start")
    assert daemon.ended(job)["state"] == "succeeded"


def test_suspend_freezes_every_process_until_resume(daemon):
    job = Stubborn(daemon)
    daemon.act(job.id, "suspend")
    daemon.reach(job.id, state="suspended")
    until(lambda: all(map(stopped, job.pids)))
    daemon.act(job.id, "resume")
    daemon.reach(job.id, state="running")
    assert not any(map(stopped, job.pids))


def test_a_signal_reaches_the_job_and_a_cancels_message_stays(daemon):
    script = (
        f"""trap 'echo got=usr1 >"$JOBD_ATTRS"' USR1; echo got=none >"$JOBD_ATTRS"; {FOREVER}"""
    )
    job = daemon.reach(daemon.submit(script), attrs={"got": "none"})["id"]
    daemon.act(job, "signal", signal="usr1")
    daemon.reach(job, attrs={"got": "usr1"})
    daemon.jobd("cancel", job, "--message", "wrong input")
    assert daemon.show(job)["message"] == "wrong input"


def test_modify_changes_what_a_job_gets(make_daemon):
    daemon = on_slots(make_daemon, 2)
    job, wide = running(daemon, time_limit="1h"), daemon.submit("true", cpus=2)
    daemon.reach(wide, state="queued")
    with pytest.raises(ApiError, match="9 CPUs"):
        daemon.act(wide, "modify", cpus=9)
    daemon.act(wide, "modify", cpus=1, account="physics")
    assert asked(daemon.ended(wide)) == {"cpus": 1, "account": "physics"}

    assert asked(daemon.act(job, "modify", add_time="30m")) == {"time_limit_seconds": 5400}
    with pytest.raises(ApiError):
        daemon.act(job, "modify", cpus=2)
    assert asked(daemon.act(job, "modify", time_limit="1s")) == {"time_limit_seconds": 1}
    assert daemon.ended(job)["reason"] == "time-limit"


def test_a_bulk_command_reports_each_job(daemon):
    held, live = daemon.submit("true", hold=True), running(daemon)
    results = daemon.api("POST", "/v1/jobs/release", {"select": {"ids": f"{held},{live}"}})
    codes = [result["error"] and result["error"]["code"] for result in results["results"]]
    assert codes == [None, "wrong-state"]


def test_a_drain_stops_starts_or_intake_and_survives_a_restart(make_daemon):
    daemon = on_slots(make_daemon, 1)
    ahead, queued = Gated(daemon), daemon.submit("true")
    daemon.reach(ahead.id, state="running")
    backend(daemon, "drain")
    daemon.reach(queued, state="waiting", reason="drained")
    taken = daemon.submit("true")
    backend(daemon, "drain", intake=True)
    daemon.kill()
    daemon.start()

    ahead.finish()
    daemon.ended(ahead.id)
    assert daemon.show(taken)["reason"] == "drained"
    with pytest.raises(ApiError, match="drained"):
        daemon.submit("true")
    backend(daemon, "resume")
    daemon.submit("true")
    assert {job["state"] for job in daemon.all_ended()} == {"succeeded"}


def test_a_drain_of_one_queue_spares_the_rest(daemon):
    backend(daemon, "drain", queues=["long"], intake=True, starts=True)
    assert daemon.ended(daemon.submit("true"))["state"] == "succeeded"
    with pytest.raises(ApiError, match="drained"):
        daemon.submit("true", queue="long")
    backend(daemon, "resume", queues=["long"])
    assert daemon.api("GET", "/v1/backends")[0]["restraints"]["intake"] == []


def test_flush_and_suspend_act_on_running_jobs_until_resume(daemon):
    flushed = publishing(daemon)
    assert [result["id"] for result in backend(daemon, "flush")["results"]] == [flushed]
    daemon.reach(flushed, attempt=2, reason="drained")
    backend(daemon, "resume")
    daemon.ended(flushed)

    frozen = running(daemon)
    backend(daemon, "suspend")
    new = daemon.submit("true")
    daemon.reach(frozen, state="suspended")
    daemon.kill()
    daemon.start()
    assert (daemon.show(frozen)["state"], daemon.show(new)["reason"]) == ("suspended", "drained")
    backend(daemon, "resume")
    daemon.reach(frozen, state="running")
    daemon.ended(new)


def _stubborn_after(operation, **options):
    def make(daemon):
        job = Stubborn(daemon)
        daemon.act(job.id, operation, **options)
        return job.id, job

    return make


IN_EACH_STATE = {
    "held": lambda daemon: (daemon.submit("true", hold=True), None),
    "waiting": lambda daemon: (daemon.submit("true", after=daemon.submit("true", hold=True)), None),
    "suspended": _stubborn_after("suspend"),
    "vacating": _stubborn_after("vacate", grace="1h"),
}


@pytest.mark.parametrize("state", IN_EACH_STATE)
@pytest.mark.parametrize("crash", ["before", "after"])
def test_a_cancel_and_a_crash_in_each_state(daemon, state, crash):
    job, stubborn = IN_EACH_STATE[state](daemon)
    daemon.reach(job, state=state)
    if crash == "after":
        daemon.act(job, "cancel")
    daemon.kill()
    daemon.start()
    if crash == "before":
        assert daemon.show(job)["state"] == state
        daemon.act(job, "cancel")

    daemon.reach(job, state="cancelled")
    assert not (stubborn and stubborn.living)
    daemon.reach(job, workdir_state="removed")
    assert not (stubborn and stubborn.lost_its_directory)
    assert len(attempts(daemon, job)) == bool(stubborn)


def test_a_notice_survives_a_crash(daemon):
    job = publishing(daemon, on_notice=":")
    daemon.act(job, "vacate", grace="2s")
    daemon.kill()
    daemon.start()
    assert daemon.ended(job)["attempt"] == 2


def test_usage_sums_what_was_used_against_what_was_asked(make_daemon):
    daemon = on_slots(make_daemon, 4, {"cpu_factor": 2})
    work = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done"
    daemon.submit(work, array="1-2", cpus=2, time_limit="1h", account="a", labels={"p": "x"})
    daemon.submit("false", retries=1, retry_delay="0s")
    jobs = daemon.all_ended()

    none, a = daemon.api("GET", "/v1/usage?by=account&since=1h")
    assert (none["key"], none["jobs"], none["attempts"]) == (None, 1, 2)
    assert (a["key"], a["requested_wall_seconds"]) == ("a", 7200)
    assert a["cpu_seconds"] == pytest.approx(sum(job["usage"]["cpu_seconds"] for job in jobs[:2]))
    assert a["standard_cpu_seconds"] == pytest.approx(2 * a["cpu_seconds"])
    assert a["requested_cpu_seconds"] == pytest.approx(2 * a["wall_seconds"])
    assert daemon.api("GET", "/v1/usage?by=label:p")[1] == a | {"key": "x"}
    assert daemon.api("GET", "/v1/usage?until=2001-01-01") == []


def test_nodes_show_their_jobs_and_a_job_its_native_fields(daemon):
    job = running(daemon)
    [node] = daemon.api("GET", "/v1/backends/here/nodes")
    assert (node["jobs"], node["cpus_used"]) == ([job], 1)
    native = daemon.api("GET", f"/v1/jobs/{job}/native")
    assert native["fields"]
    assert native["usage"]["wall_seconds"] > 0
    with pytest.raises(ApiError, match="501"):
        daemon.api("POST", "/v1/backends/here/nodes/drain", {"names": [node["name"]]})
    with pytest.raises(ApiError, match="400"):
        daemon.api("POST", "/v1/backends/here/native", {"operation": "drain"})
