"""A full worker, with more jobs in its queue, while it or its node fails. Names are cached."""

import json

import pytest

from tests.harness import FINAL, until
from tests.site import plan

SLURM = {
    "SlurmdTimeout": 10,
    "KillWait": 2,
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "CANCEL",
    "PartitionName": [
        "batch Nodes=ALL Default=YES MaxTime=INFINITE PriorityTier=1",
        "urgent Nodes=ALL MaxTime=INFINITE PriorityTier=2",
    ],
}
ELSEWHERE = "NodeName=node2,node3"
WORKER, RUNNER, FRAME = "utf8 - {", "local.activation", "/frame"
soak = pytest.mark.soak
daemon_present_or_away = pytest.mark.parametrize("away", [False, True], ids=["present", "away"])


class Scene:
    """Three jobs fill the one worker, on node1, and two more wait in it."""

    def __init__(self, site, away):
        self.site, self.node, self._away = site, site.node1, away
        packed = {"driver": "workers", "on": "cluster", "worker": {"cpus": 6}, "idle": "5s"}
        self.daemon = daemon = site.daemon(
            backends={"packed": packed | {"max_workers": 3}, "cluster": site.backend},
            cleanup={"succeeded": "0s", "failed": "0s"},  # So that every end is a deletion.
        ).start()
        site.slurm("scontrol", "update", ELSEWHERE, "State=DRAIN", "Reason=later")
        self.plain = daemon.submit(command=["witness", "--deaf"], cpus=2)
        self.retried = daemon.submit(command=["witness", "--deaf"], cpus=2, retries=1)
        self.preemptible = daemon.submit(command=["witness"], cpus=2, preemptible=True)
        self.running = [self.plain, self.retried, self.preemptible]
        for job in self.running:
            assert site.witness(job).started() == ["node1"]
            daemon.reach(job, state="running")
        [worker] = {daemon.show(job)["worker"] for job in self.running}
        self.worker = daemon.show(worker)
        self.waiting = [daemon.submit(command=["witness", "0"], cpus=2) for _ in range(2)]
        for job in self.waiting:
            daemon.reach(job, state="queued")

    def workers(self):
        return json.loads(
            self.daemon.jobd("list", "--all", "--json", "--label", "jobd.worker=packed").stdout
        )

    def pids(self, *patterns):
        rows = self.node.run("ps", "-ww", "-u", "ann", "-o", "pid=,args=").stdout.splitlines()
        return [row.split()[0] for row in rows if any(each in row for each in patterns)]

    def suffer(self, fault):
        if self._away:
            self.daemon.kill()
        fault()
        self.site.slurm("scontrol", "update", ELSEWHERE, "State=RESUME")
        if self._away:
            self.daemon.start()

    def signal(self, name, pids):
        assert pids
        self.suffer(lambda: self.node.sh(f"kill -{name} {' '.join(pids)}"))

    def restart(self):
        self.daemon.kill()
        self.daemon.start()

    def see_the_waiting_run(self):
        """They have no retries to spend."""
        for job in self.waiting:
            assert self.daemon.ended(job)["state"] == "succeeded"
            assert len(self.site.witness(job).noted("start")) == 1
        self.restart()

    def see_the_running_in_doubt(self):
        self.see_the_waiting_run()
        for job in self.running:
            view = self.daemon.reach(job, reason="backend-down")
            assert f"its worker, job {self.worker['id']}," in view["message"]
            assert (view["attempt"], view["state"] in FINAL) == (1, False)
            assert self.site.path(view["workdir"]).exists()

    def see_them_cut_off(self):
        view = self.daemon.ended(self.plain)
        assert self.site.witness(self.plain).alive == []
        assert view["state"] == "failed"
        assert f"its worker, job {self.worker['id']}, ended" in view["message"]
        self.restart()
        for job in (self.retried, self.preemptible):
            self.site.witness(job).started(attempt=2)
        self.see_the_waiting_run()
        self.settle(("failed", 1), ("succeeded", 2), ("succeeded", 2))

    def see_them_finish(self):
        self.settle(*[("succeeded", 1)] * 3)

    def settle(self, *ends):
        """Each is the state of one of the three, and how many times it has run."""
        for job in self.running:
            self.site.witness(job).let_go()
        for job, (state, runs) in zip(self.running, ends, strict=True):
            view, witness = self.daemon.ended(job), self.site.witness(job)
            attempts = [attempt for attempt, _ in witness.noted("start")]
            assert (view["state"], attempts) == (state, [*range(1, runs + 1)]), view
        until(lambda: all(each["state"] in FINAL for each in self.workers()), what=self.workers)
        assert self.site.slurm("squeue", "--noheader") == ""
        for job in (*self.running, *self.waiting):
            witness = self.site.witness(job)
            assert (witness.unharmed, witness.alive) == (True, []), witness

    def see_nothing_left_in_tmp(self):
        assert list(self.node.path("/tmp").glob("jobd-*")) == []


@pytest.fixture
def scene(make_site, away):
    return Scene(make_site(cache=3, slurm=SLURM), away)


@pytest.mark.parametrize("away", [pytest.param(False, marks=soak), True], ids=["present", "away"])
def test_its_python_is_killed(scene):
    scene.signal("KILL", scene.pids(WORKER))
    scene.see_them_cut_off()


@soak
@daemon_present_or_away
def test_it_is_killed_with_its_frame_and_runners(scene):
    scene.signal("KILL", scene.pids(WORKER, RUNNER, FRAME))
    scene.see_them_cut_off()


@soak
@daemon_present_or_away
def test_its_runners_are_killed(scene):
    scene.signal("KILL", scene.pids(RUNNER))
    assert "its runner was killed" in scene.daemon.ended(scene.plain)["message"]
    assert scene.site.witness(scene.plain).alive == []
    scene.site.witness(scene.retried).started(attempt=2)
    scene.see_the_waiting_run()
    scene.settle(("failed", 1), ("succeeded", 2), ("failed", 1))
    scene.see_nothing_left_in_tmp()


@soak
@daemon_present_or_away
def test_it_is_frozen(scene):
    scene.signal("STOP", pids := scene.pids(WORKER, RUNNER))
    scene.see_the_running_in_doubt()
    scene.node.sh(f"kill -CONT {' '.join(pids)}")
    scene.see_them_finish()
    scene.see_nothing_left_in_tmp()


@soak
@pytest.mark.parametrize("away", [False])
def test_a_cancel_waits_for_a_frozen_worker(scene):
    scene.signal("STOP", pids := scene.pids(WORKER, RUNNER))
    scene.daemon.jobd("cancel", "--no-wait", scene.plain)
    scene.see_the_waiting_run()
    assert scene.daemon.show(scene.plain)["state"] == "cancelling"
    assert scene.site.witness(scene.plain).alive == [(1, "node1")]
    scene.node.sh(f"kill -CONT {' '.join(pids)}")
    scene.daemon.ended(scene.plain)
    scene.settle(("cancelled", 1), ("succeeded", 1), ("succeeded", 1))


@soak
@daemon_present_or_away
@pytest.mark.parametrize(
    "command",
    [
        "scancel {}",
        "scontrol update JobId={} EndTime=now+1",
        f"sbatch -p urgent -w node1 -c {plan.CPUS} -o /dev/null --wrap true",
    ],
    ids=["cancelled", "at its limit", "preempted"],
)
def test_slurm_ends_it(scene, command):
    scene.suffer(lambda: scene.site.slurm(*command.format(scene.worker["native_id"]).split()))
    scene.see_them_cut_off()
    scene.see_nothing_left_in_tmp()


@soak
@daemon_present_or_away
def test_its_node_is_cut_from_the_file_system(scene):
    scene.suffer(lambda: scene.node.cut("fs"))
    scene.see_the_running_in_doubt()
    scene.node.heal()
    scene.see_them_finish()


@soak
@daemon_present_or_away
@pytest.mark.parametrize("networks", [("slurm",), ("slurm", "fs")], ids=["slurm", "both"])
def test_its_node_is_written_off_and_returns(scene, networks):
    scene.suffer(lambda: scene.node.cut(*networks))
    scene.daemon.reach(scene.worker["id"], reason="node-down")
    scene.see_the_waiting_run()
    scene.daemon.reach(scene.worker["id"], reason="node-down")
    for job in scene.running:
        assert scene.site.witness(job).alive == [(1, "node1")]
        assert scene.daemon.show(job)["state"] == "running"
    scene.node.heal()
    scene.see_them_cut_off()


@soak
@daemon_present_or_away
@pytest.mark.parametrize("sequel", ["reboots", "is called dead"])
def test_its_node_crashes(make_site, away, sequel):
    scene = Scene(make_site(cache=3, lease=3600, slurm=SLURM), away)
    scene.suffer(scene.node.crash)
    scene.see_the_running_in_doubt()
    scene.daemon.reach(scene.worker["id"], reason="node-down")
    if sequel == "reboots":
        scene.node.boot()
    else:
        scene.daemon.jobd("node", "dead", "node1")
    scene.see_them_cut_off()


@soak
def test_notice_reaches_a_job_although_its_node_remembers_no_marker(make_site):
    site = make_site(cache=120)
    packed = {"driver": "workers", "on": "cluster"}
    backends = {"packed": packed, "cluster": site.backend}
    daemon = site.daemon(backends=backends, cache_time="0s").start()  # Or the rerun would wait.
    job = daemon.submit(command=["witness"], preemptible=True, grace="1h")
    site.witness(job).started()
    daemon.reach(job, state="running")

    daemon.jobd("vacate", job)

    site.witness(job).started(attempt=2)
    assert site.witness(job).unharmed
