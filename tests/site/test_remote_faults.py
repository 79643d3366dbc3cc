"""The link from the desk fails in each phase of a job's life, and all settles by itself."""

import hashlib
import os
import signal
from contextlib import contextmanager, suppress

import pytest

from jobd.host import processes
from tests.harness import FINAL, until
from tests.site import plan
from tests.site.desk import Desk

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]

LARGE = 96 << 20
# While its gate is there, a batch command does its work and then holds back the answer.
GATED = """#!/bin/sh
answer=$(PATH=${PATH#*:} "${0##*/}" "$@") status=$?
gate=/mnt/gate-${0##*/}
[ ! -e "$gate" ] || : >"$gate.reached"
while [ -e "$gate" ]; do sleep 0.1; done
echo "$answer"
exit $status
"""


class Scene:
    def __init__(self, site, fault, killed):
        self.site, self._fault, self._killed = site, fault, killed
        hosts = ("login2", "login") if fault == "crashed" else ("login",)
        self.desk = Desk(
            site, hosts, {"setup": "PATH=$HOME/gated:$PATH"}, cleanup={"succeeded": "0s"}
        )
        site.login.run(
            "sh", "-ec", "mkdir gated; cd gated; cat >sbatch; chmod +x sbatch; cp sbatch scancel",
            user="bob", input=GATED,
        )  # fmt: skip
        self.daemon = self.desk.daemon.start()
        self.daemon.jobd("run", "true")

    def restart(self):
        if self._killed:
            self.daemon.kill()
            self.daemon.start()

    @contextmanager
    def outage(self):
        """A crashed login host stays off, and the other is out of reach until the end."""
        site = self.site
        rule = f"pref 1 to {plan.address('login', 'campus')} prohibit"
        site.desk.cut() if self._fault == "hung" else site.desk.sh(f"ip rule add {rule}")
        if self._fault == "cut":
            self._hang_up()
        elif self._fault == "crashed":
            site.login2.crash()
        self.restart()
        self.desk.await_outage()
        yield
        self.restart()
        site.desk.heal() if self._fault == "hung" else site.desk.sh(f"ip rule del {rule}")

    def _hang_up(self):
        """Kills the sessions of the site's sshd, and leaves what they have started."""
        sshd = self.site.login.services["sshd"].pid
        for process in processes.descendants({sshd}):
            with suppress(OSError), open(f"/proc/{process.pid}/cmdline", "rb") as words:
                if words.read().startswith(b"sshd: bob"):
                    os.kill(process.pid, signal.SIGKILL)

    @contextmanager
    def gate(self, command):
        gate = self.site.directory / "notes" / f"gate-{command}"
        gate.touch()
        yield gate.with_suffix(".reached").exists
        gate.unlink()

    def traffic(self):
        """The bytes that the desk has sent and received."""
        lines = self.site.desk.sh("cat /proc/net/dev").splitlines()
        [counts] = (line.split() for line in lines if "campus" in line)
        return int(counts[1]) + int(counts[9])

    def await_traffic(self, size):
        before = self.traffic()
        until(lambda: self.traffic() > before + size)

    def sweep(self, work="witness 0"):
        self.desk.sh("seq 4 >rows; for n in $(seq 4); do echo in $n >$n.in; done")
        first, last = self.desk.submit(
            "--each", "rows", "--input", "{line}.in", "--creates", "{line}.out",
            "--shell", f"{work}; cp {{line}}.in {{line}}.out",
        ).split("-")  # fmt: skip
        return range(int(first), int(last) + 1)

    def require_results(self, jobs):
        self.settle(jobs, "succeeded")
        for row in range(1, 5):
            assert self.desk.path(f"{row}.out").read_text() == f"in {row}\n"

    def settle(self, jobs, state):
        until(lambda: self.desk.status()["up"], 180)
        self.restart()
        views = {view["id"]: view for view in self.daemon.all_ended(240)}
        for job in jobs:
            assert views[job]["state"] == state, self.daemon.history(job)
            self.daemon.reach(job, workdir_state="removed")
            assert not self.site.path(views[job]["workdir"]).exists()
            witness = self.site.witness(job)
            assert len(witness.noted("start")) == 1
            assert witness.unharmed
            assert not witness.alive

    def require_untouched(self, job):
        view = self.daemon.show(job)
        assert view["state"] not in FINAL
        assert self.site.path(view["workdir"]).is_dir()


@pytest.fixture(
    params=[("cut", False), ("hung", False), ("crashed", False), ("cut", True), ("hung", True)],
    ids=lambda each: each[0] + "-killed" * each[1],
)
def scene(request, site):
    return Scene(site, *request.param)


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def test_during_a_submit(scene):
    with scene.gate("sbatch") as reached:
        jobs = scene.sweep()
        until(reached)
        with scene.outage():
            until(lambda: any(scene.site.witness(job).noted("end") for job in jobs))
    scene.require_results(jobs)


def test_during_a_transfer(scene):
    scene.desk.sh(f"head -c {LARGE} /dev/urandom >large")
    work = "witness 0; sha256sum large >sum"
    job = int(scene.desk.submit("--input", "large", "--creates", "sum", "--shell", work))
    scene.await_traffic(LARGE // 8)
    with scene.outage():
        assert scene.daemon.show(job)["state"] not in FINAL
    scene.settle([job], "succeeded")
    assert scene.desk.path("sum").read_text().split()[0] == digest(scene.desk.path("large"))


def test_while_jobs_run_and_finish(scene):
    jobs = scene.sweep("witness")
    for job in jobs:
        scene.site.witness(job).started()
    with scene.outage():
        for job in jobs:
            scene.site.witness(job).let_go()
        until(lambda: not scene.site.slurm("squeue", "-h"))
        for job in jobs:
            scene.require_untouched(job)
    scene.require_results(jobs)


def test_during_a_cancel(scene):
    told, untold = jobs = [int(scene.desk.submit("witness", "--deaf")) for _ in range(2)]
    for job in jobs:
        scene.site.witness(job).started()
        scene.daemon.reach(job, state="running")
    with scene.gate("scancel") as reached:
        scene.daemon.act(told, "cancel")
        until(lambda: reached() or scene.daemon.show(told)["state"] in FINAL)
        with scene.outage():
            scene.daemon.act(untold, "cancel")
            until(lambda: not scene.site.witness(told).alive)
            scene.restart()
            scene.require_untouched(untold)
            assert scene.site.witness(untold).alive
    scene.settle(jobs, "cancelled")


def test_during_a_collection(scene):
    work = f"head -c {LARGE} /dev/urandom >large; sha256sum large; witness"
    job = int(scene.desk.submit("--creates", "large", "--shell", work))
    scene.site.witness(job).started()
    scene.site.witness(job).let_go()
    scene.await_traffic(LARGE // 8)
    result = scene.desk.path("large")
    with scene.outage():
        if result.exists():
            assert result.stat().st_size == LARGE
        else:
            scene.require_untouched(job)
    scene.settle([job], "succeeded")
    assert digest(result) == scene.daemon.logs(job).split()[0]
    assert not [each for each in result.parent.iterdir() if each.name.startswith(".jobd")]


def test_during_a_deletion(scene):
    begun = int(scene.desk.submit("--keep", "--shell", "witness 0; seq 3000 | xargs mkdir"))
    asked = int(scene.desk.submit("--keep", "witness", "0"))
    first, second = (scene.site.path(scene.daemon.ended(job)["workdir"]) for job in (begun, asked))
    scene.daemon.act(begun, "remove")
    until(lambda: not first.exists() or len(os.listdir(first)) < 3000)
    with scene.outage():
        scene.daemon.act(asked, "remove")
        scene.restart()
        assert second.is_dir()
        assert scene.daemon.show(asked)["workdir_state"] == "removing"
    scene.settle([begun, asked], "succeeded")
