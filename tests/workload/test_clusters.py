"""Eviction, controls and retries elsewhere, through a real daemon on real clusters."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.clusters.htcondor import HTCondor
from tests.clusters.servers import free_port, public_directory
from tests.clusters.slurm import CPUS, Slurm, _on_loopback
from tests.harness import ApiError, stopped, until
from tests.promises.rig import Gated

# It saves for as long as the test likes. Its next attempt prints what it was left, and where.
SAVING = """
if [ "$JOBD_ATTEMPT" = 2 ]; then cat saved "$JOBD_ATTRS"; exit; fi
save() {
    [ -e "$JOBD_DIR/.VACATE" ] && touch noticed
    until [ -e go ]; do sleep 0.05; done
    echo work >saved; echo frame=5 >"$JOBD_ATTRS"; exit "$CODE"
}
trap save USR1
echo $$ >pid
echo "progress=$PROGRESS" >"$JOBD_ATTRS"
while :; do sleep 0.05; done
"""


def start_saving(daemon, code=75, progress=10, script=SAVING, **spec):
    env = {"CODE": str(code), "PROGRESS": str(progress)}
    options = {"preemptible": True, "notice_signal": "USR1", "grace": "5m", **spec}
    job = daemon.submit(script, env=env, **options)
    return daemon.reach(job, state="running", attrs={"progress": str(progress)})


def assert_makes_way(daemon, view, reason="preempted"):
    job, workdir = view["id"], Path(view["workdir"])
    until((workdir / "noticed").exists, what=lambda: f"notice for {daemon.history(job)}")
    (workdir / "go").touch()
    ended = daemon.ended(job)
    assert (ended["state"], ended["attempt"], ended["retries_used"]) == ("succeeded", 2, 0)
    assert {"work", "frame=5"} <= set(daemon.logs(job).split())
    assert daemon.api("GET", f"/v1/jobs/{job}/attempts")[0]["reason"] == reason


def assert_fails_as_preempted(daemon, job):
    view = daemon.ended(job)
    assert (view["state"], view["reason"], view["attempt"]) == ("failed", "signal", 1)
    assert view["message"].startswith("the batch system preempted it")


@pytest.fixture
def on(make_daemon):
    # With no kill_grace, any time that a job has to leave is its own grace.
    return lambda cluster: make_daemon(
        backends={"c": cluster.backend | {"kill_grace": "0s"}}
    ).start()


# HTCondor


@pytest.mark.parametrize("code", [75, 0])
def test_htcondor_evicts_a_preemptible_job(htcondor, on, code):
    daemon = on(htcondor)
    view = start_saving(daemon, code)
    assert int(htcondor.run("condor_q", view["native_id"], "-af", "JobMaxVacateTime")) > 300
    htcondor.run("condor_vacate_job", view["native_id"])
    assert_makes_way(daemon, view)


def test_htcondor_evicts_a_job_that_is_not_preemptible(htcondor, on):
    daemon = on(htcondor)
    view = start_saving(daemon, preemptible=False)
    htcondor.run("condor_vacate_job", view["native_id"])
    assert_fails_as_preempted(daemon, view["id"])
    assert not Path(view["workdir"], "noticed").exists()


RENDER_FARM = {
    "NUM_CPUS": 2,
    "NUM_SLOTS_TYPE_1": 2,
    "SLOT_TYPE_1": "cpus=1",
    "SLOT_TYPE_1_PARTITIONABLE": False,
    "RANK": "TARGET.Urgency ?: 0",
    "STARTD_JOB_ATTRS": "ChirpProgress",
    "PREEMPTION_RANK": "100 - (MY.ChirpProgress ?: 0)",
    "CLAIM_WORKLIFE": 0,
}


@pytest.fixture(scope="module")
def farm():
    with HTCondor(RENDER_FARM) as pool:
        yield pool


@pytest.mark.parametrize("order", [(10, 85), (85, 10)])
def test_the_pools_own_rank_picks_the_less_advanced_job(farm, on, order):
    daemon = on(farm)
    views = {progress: start_saving(daemon, progress=progress) for progress in order}
    published = lambda: farm.run("condor_status", "-af", "ChirpProgress").split()  # noqa: E731
    until(lambda: sorted(published()) == ["10", "85"], what=published)

    urgent = daemon.submit("true", native=["+Urgency = 10"])

    assert_makes_way(daemon, views[10])
    assert daemon.ended(urgent)["state"] == "succeeded"
    assert not Path(views[85]["workdir"], "noticed").exists()
    assert daemon.states(views[85]["id"]).count("running") == 1
    daemon.jobd("cancel", views[85]["id"])
    until(lambda: farm.run("condor_status", "-af", "State").split() == ["Unclaimed"] * 2)


def test_a_retry_waits_for_another_machine_that_htcondor_has(htcondor, on):
    ad = 'MyType = "Machine"\nName = "slot1@other"\nMachine = "other"\nState = "Unclaimed"\n'
    address = 'MyAddress = "<127.0.0.1:0>"\n'  # No job can match it, so none is sent there.
    htcondor.run(
        "condor_advertise", "UPDATE_STARTD_AD", stdin=f"{ad}{address}Requirements = false\n"
    )
    try:
        until(lambda: "other" in htcondor.run("condor_status", "-af", "Machine"))
        daemon = on(htcondor)
        job = daemon.submit('[ "$JOBD_ATTEMPT" = 2 ]', retries=1, retry_elsewhere=True)
        view = daemon.reach(job, attempt=2, state="queued", reason="batch-system")
        assert "no match found" in view["message"]
        htcondor.run("condor_qedit", view["native_id"], "QDate", "1")
        assert daemon.ended(job)["state"] == "succeeded"
    finally:
        query = f'MyType = "Query"\nTargetType = "Machine"\nName = "slot1@other"\n{address}'
        htcondor.run("condor_advertise", "INVALIDATE_STARTD_ADS", stdin=query)
        until(lambda: "other" not in htcondor.run("condor_status", "-af", "Machine"))


# Slurm


@pytest.fixture(scope="module")
def preempting():
    settings = {
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "CANCEL",
        "SlurmctldParameters": "preempt_send_user_signal",
    }
    with Slurm(settings=settings) as slurm:
        slurm.run("scontrol", "create", "PartitionName=urgent", "Nodes=localhost", "PriorityTier=9")
        yield slurm


@pytest.mark.parametrize(
    ("mode", "grace", "code"),
    [("CANCEL", 0, 75), ("REQUEUE", 0, 0), ("CANCEL", 600, 75), ("CANCEL", 600, 0)],
)
def test_slurm_preempts_a_preemptible_job(preempting, on, mode, grace, code):
    settings = (f"PreemptMode={mode}", f"GraceTime={grace}")
    preempting.run("scontrol", "update", "PartitionName=batch", *settings)
    daemon = on(preempting)
    # Once any GraceTime is over, Slurm's own TERM reaches every process, and races the notice.
    script = f"trap '' TERM; {SAVING}"
    view = start_saving(daemon, code, cpus=CPUS, script=script)
    Path(view["workdir"], "go").touch()  # KillWait would not wait for a slow test.
    urgent = daemon.submit("true", queue="urgent")
    assert_makes_way(daemon, view)
    assert daemon.ended(urgent)["state"] == "succeeded"


def test_slurm_preempts_a_job_that_is_not_preemptible(preempting, on):
    preempting.run("scontrol", "update", "PartitionName=batch", "PreemptMode=CANCEL", "GraceTime=0")
    daemon = on(preempting)
    view = start_saving(daemon, preemptible=False, cpus=CPUS)
    daemon.submit("true", queue="urgent")
    assert_fails_as_preempted(daemon, view["id"])


def test_vacate_on_slurm(slurm, make_daemon):
    # The frame would not look for `.VACATE` by itself, so the daemon has to wake it.
    daemon = make_daemon(backends={"c": slurm.backend | {"poll_interval": "1h"}}).start()
    view = start_saving(daemon)
    daemon.act(view["id"], "vacate")
    assert_makes_way(daemon, view, "vacated")


def field(slurm, view, name):
    return slurm.run("squeue", "-h", "-j", view["native_id"], "-O", name).strip()


def test_a_backend_that_is_suspended_just_after_a_resume_freezes_again(slurm, on):
    daemon = on(slurm)
    view = start_saving(daemon)
    [backend] = daemon.api("GET", "/v1/backends")
    route = f"/v1/backends/{backend['name']}"
    daemon.api("POST", f"{route}/suspend", {})
    daemon.reach(view["id"], state="suspended")
    daemon.api("POST", f"{route}/resume", {})
    daemon.api("POST", f"{route}/suspend", {})
    assert field(slurm, view, "State") == "SUSPENDED"


def test_native_settings_of_modifications_that_meet_are_passed_on_once(
    slurm, make_daemon, tmp_path
):
    # scontrol reads the limit and then sets it, so those that overlap would add only once.
    (one_at_a_time := tmp_path / "scontrol").write_text(
        f'#!/bin/sh\nexec flock "$0" {shutil.which("scontrol")} "$@"\n'
    )
    one_at_a_time.chmod(0o755)
    env = slurm.backend["env"] | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    daemon = make_daemon(backends={"c": slurm.backend | {"env": env}}).start()
    job = daemon.submit("true", time_limit="1h", native=["--begin=now+1hour"])
    view = daemon.reach(job, state="queued")
    change = {"native": {"TimeLimit": "+10"}, "adjust_priority": -1}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: daemon.act(job, "modify", **change), range(3)))
    assert (field(slurm, view, "TimeLimit"), daemon.show(job)["priority"]) == ("1:30:00", -3)


def test_suspend_resume_signal_and_modify_on_slurm(slurm, on):
    daemon = on(slurm)
    view = start_saving(daemon, code=3, time_limit="1h")
    job, pid = view["id"], int(Path(view["workdir"], "pid").read_text())
    daemon.act(job, "suspend")
    until(lambda: stopped(pid))
    assert daemon.reach(job, state="suspended")["native_state"] == "SUSPENDED"
    daemon.act(job, "resume")
    until(lambda: not stopped(pid))
    assert daemon.reach(job, state="running")["native_state"] == "RUNNING"

    daemon.act(job, "modify", time_limit="30m")
    assert field(slurm, view, "TimeLimit") == "30:00"
    assert daemon.show(job)["resources"]["time_limit_seconds"] == 1800
    with pytest.raises(ApiError, match="cannot send"):
        daemon.act(job, "signal", signal="WINCH")

    Path(view["workdir"], "go").touch()
    daemon.act(job, "signal", signal="USR1")
    ended = daemon.ended(job)
    assert (ended["reason"], ended["exit_code"], ended["attempt"]) == ("exit", 3, 1)


def test_modify_and_start_a_job_that_waits_in_slurm(slurm, on):
    daemon = on(slurm)
    job = daemon.submit("echo $SLURM_CPUS_PER_TASK", native=["--begin=now+1day"])
    daemon.reach(job, state="queued")
    daemon.act(job, "modify", cpus=3)
    until(lambda: slurm.run("squeue", "-h", "-O", "NumCPUs").split() == ["3"])
    daemon.reach(job, state="queued", reason="batch-system")
    with pytest.raises(ApiError, match="no node 'nosuch'"):
        daemon.act(job, "start", nodes=["nosuch"])
    daemon.act(job, "start", nodes=["localhost"])
    assert daemon.ended(job)["state"] == "succeeded"
    assert daemon.logs(job) == "3\n"


@pytest.mark.parametrize(
    ("kind", "name", "key", "drained"),
    [("nodes", "localhost", "state", "drained"), ("queues", "batch", "starting", False)],
)
def test_drain_and_resume_in_slurm(slurm, on, kind, name, key, drained):
    daemon, route = on(slurm), f"/v1/backends/c/{kind}"
    running = Gated(daemon)
    daemon.reach(running.id, state="running")
    assert daemon.api("GET", "/v1/backends/c/nodes")[0]["jobs"] == [running.id]
    daemon.api("POST", f"{route}/drain", {"names": [name], "reason": "a test"})
    try:
        until(lambda: daemon.api("GET", route)[0][key] == drained)
        job = daemon.submit("true")
        daemon.reach(job, state="queued", reason="batch-system")
    finally:
        daemon.api("POST", f"{route}/resume", {"names": [name]})
    assert daemon.ended(job)["state"] == "succeeded"
    assert daemon.show(running.id)["state"] == "running"


class TwoNodes(Slurm):
    def __init__(self, port, settings):
        super().__init__(settings=settings)
        self._ports["other"] = port  # Slurm gives up on a job that it sends to a closed port.

    def _commands(self):
        other = _on_loopback(*self.generation.slurmd, "-N", "other")
        return super()._commands() | {"other": other}


@pytest.fixture
def two_nodes():
    node = "NodeAddr=127.0.0.1"
    # A job's socket is in the spool, and pytest's own folders can be too deep for one.
    with free_port() as port, public_directory("spools-") as folder:
        settings = {
            "SlurmdSpoolDir": folder / "spool-%n",
            "SlurmdPidFile": folder / "%n.pid",
            # If localhost came first, Slurm would take every name for it.
            "NodeName": f"other {node} Port={port}\nNodeName=localhost {node}",
            "PartitionName": "batch Nodes=ALL Default=YES",
            "MessageTimeout": 30,
        }
        with TwoNodes(port, settings) as slurm:
            yield slurm


def test_a_retry_avoids_slurms_nodes_while_there_is_another(two_nodes, on):
    daemon = on(two_nodes)
    job = daemon.submit(
        '[ "$JOBD_ATTEMPT" = 3 ]', retries=2, retry_elsewhere=True, retry_delay="0s"
    )
    assert daemon.ended(job)["state"] == "succeeded", daemon.history(job)
    hosts = [each["host"] for each in daemon.api("GET", f"/v1/jobs/{job}/attempts")]
    assert sorted(hosts[:2]) == ["localhost", "other"]


@pytest.mark.parametrize("system", ["slurm", "gridengine", "htcondor"])
def test_a_retry_elsewhere_still_runs_where_there_is_one_node(request, system):
    cluster = request.getfixturevalue(system)
    daemon = request.getfixturevalue("on")(cluster)
    spec = {"retries": 1, "retry_elsewhere": True, "retry_delay": "0s"}
    view = daemon.ended(daemon.submit('[ "$JOBD_ATTEMPT" = 2 ]', **spec))
    assert (view["state"], view["resources"]["avoid_nodes"]) == ("succeeded", [view["host"]])
