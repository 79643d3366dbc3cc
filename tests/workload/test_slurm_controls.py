"""Controls on a real Slurm, among crashes, crowds, and changes made behind jobd's back."""

import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clusters.fixtures import SYSTEM
from tests.harness import ApiError, until
from tests.promises.rig import Gated, Shims

LATER = {"native": ["--begin=now+1hour"]}


@pytest.fixture
def shims(slurm, tmp_path):
    return Shims(tmp_path / "shims", SYSTEM, slurm.env["PATH"])


@pytest.fixture
def daemon(slurm, shims, make_daemon):
    backend = slurm.backend | {"bin_dir": shims.folder, "blocked_limit": "1s"}
    yield make_daemon(backends={"cluster": backend}).start()
    shims.clear()


def queued(daemon, count):
    jobs = daemon.submit("true", array=f"1-{count}", **LATER)
    return [daemon.reach(job, native_state="PENDING")["id"] for job in jobs]


def test_a_hold_and_its_audit_entry_outlive_a_crash_in_the_middle(daemon, shims):
    [job] = queued(daemon, 1)
    shims.stage("scontrol", "after")
    with daemon.spawn("hold", "--system", "--in-queue", job) as client:
        shims.reached("scontrol", "after")
        client.kill()
        daemon.kill()
    shims.clear()
    daemon.start()

    daemon.reach(job, state="blocked", holds=["system"])
    shims.more_calls("squeue", 3)  # That is longer than `blocked_limit`.
    assert daemon.show(job)["state"] == "blocked"
    [entry] = [each["management"] for each in daemon.api("GET", "/v1/audit")["events"]]
    assert (entry["operation"], "stopped before" in entry["reply_text"]) == ("system-hold", True)


def test_a_hold_outlives_a_failed_commit_and_its_client_is_told_so(daemon, shims):
    [job] = queued(daemon, 1)
    pid, size = daemon.process.pid, resource.RLIMIT_FSIZE
    shims.stage("scontrol", "before")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(daemon.act, job, "hold", in_queue=True)
        shims.reached("scontrol", "before")
        limits = resource.prlimit(pid, size)
        resource.prlimit(pid, size, (4096, limits[1]))
        try:
            with pytest.raises(ApiError, match="not stored"):
                daemon.submit("true")
            with pytest.raises(ApiError, match="the request is stored"):
                answer.result()
        finally:
            resource.prlimit(pid, size, limits)
            shims.clear()

    daemon.reach(job, state="blocked", holds=["user"])


def test_twenty_clients_take_few_commands(daemon, shims):
    daemon.settings["backends"]["cluster"]["poll_interval"] = "1m"  # Answers last so long.
    daemon.write_config()
    daemon.api("POST", "/v1/reload")
    jobs = queued(daemon, 20)
    before = shims.calls("scontrol")
    shims.stage("scontrol", "before")
    with ThreadPoolExecutor(20) as pool:
        views = pool.map(lambda job: daemon.act(job, "hold", in_queue=True), jobs)
        until(lambda: len(daemon.sql("SELECT id FROM jobs WHERE wishes NOT NULL")) == 20)
        shims.clear()
        assert [view["holds"] for view in views] == [["user"]] * 20
    assert shims.calls("scontrol") - before <= 3

    for job in jobs:
        daemon.reach(job, state="blocked")
    before = shims.calls("scontrol")
    shown = [daemon.api("GET", f"/v1/jobs/{job}/native")["fields"] for job in jobs]
    assert {fields["Reason"] for fields in shown} == {"JobHeldUser"}
    assert shims.calls("scontrol") - before == 2


def test_crossing_changes_leave_jobd_and_slurm_agreed(daemon, slurm):
    [job] = queued(daemon, 1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: daemon.act(job, "modify", priority=-n), range(1, 9)))
    assert int(slurm.run("squeue", "-h", "-o", "%y")) == -daemon.show(job)["priority"]


@pytest.mark.parametrize("how", ["scontrol", "native", "modify"])
def test_a_longer_limit_is_followed_however_it_was_set(daemon, slurm, shims, how):
    job, witness = Gated(daemon, time_limit="5s"), Gated(daemon, time_limit="5s")
    native_id = until(lambda: daemon.show(job.id)["native_id"])
    if how == "scontrol":
        slurm.run("scontrol", "update", f"JobId={native_id}", "TimeLimit=60")
    elif how == "native":
        until(lambda: daemon.show(job.id)["state"] != "submitting")
        daemon.act(job.id, "modify", native={"TimeLimit": "60"})
    else:
        daemon.act(job.id, "modify", time_limit="1h")  # It is just starting.

    assert daemon.ended(witness.id)["reason"] == "time-limit"
    view = daemon.reach(job.id, state="running")
    assert view["resources"]["time_limit_seconds"] == 3600
    job.let_go()
    assert daemon.ended(job.id)["state"] == "succeeded"


def test_a_job_that_was_suspended_while_the_daemon_was_away_keeps_its_time(daemon, slurm):
    job, clock = Gated(daemon, time_limit="8s"), Gated(daemon)
    native_ids = [daemon.reach(j.id, native_state="RUNNING")["native_id"] for j in (job, clock)]
    daemon.reach(job.id, state="running")
    daemon.kill()
    slurm.run("scontrol", "suspend", native_ids[0])
    until(lambda: slurm.run("squeue", "-h", "-j", native_ids[1], "-o", "%M") >= "0:10")

    daemon.start().reach(job.id, state="suspended")
    daemon.act(job.id, "resume")
    daemon.reach(job.id, state="running")
    job.let_go()
    assert daemon.ended(job.id)["state"] == "succeeded"
