"""Workers on each real batch system."""

import os
import signal
import sys
from pathlib import Path

import pytest

from jobd.host import processes
from tests.harness import FINAL, alive, until
from tests.workers import insiders

SYSTEMS = ("slurm", "gridengine", "htcondor")
EVICT = {"slurm": ("scancel",), "gridengine": ("qdel",), "htcondor": ("condor_vacate_job",)}
# It ignores SIGTERM, and has neither the worker's token nor its lock.
HIDES = """exec env -i {python} -c 'import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.closerange(3, 100)
open("hidden", "w").close()
time.sleep(200)'"""


@pytest.fixture
def cluster(request, system):
    return request.getfixturevalue(system)


@pytest.fixture
def daemon(cluster, make_packed):
    return make_packed(cluster.backend, idle="2s", max_workers=1)


@pytest.mark.parametrize("system", [pytest.param("slurm", marks=pytest.mark.soak), *SYSTEMS[1:]])
def test_ordinary_jobs_share_one_worker(daemon):
    long = insiders.start(daemon)
    array = daemon.submit('echo "$JOBD_INDEX"; echo half=yes >"$JOBD_ATTRS"', array="1-10")
    retried = daemon.submit('[ "$JOBD_ATTEMPT" = 2 ]', retries=1, retry_delay="0s")
    failing = daemon.submit("exit 3", after=[array[0]])
    limited = daemon.submit("sleep 200", time_limit="0.2s")

    for index, job in enumerate(array, start=1):
        assert daemon.ended(job)["attrs"] == {"half": "yes"}
        assert daemon.logs(job) == f"{index}\n"
    assert daemon.ended(retried)["state"] == "succeeded"
    assert daemon.ended(failing)["exit_code"] == 3
    assert daemon.ended(limited)["reason"] == "time-limit"
    daemon.jobd("cancel", long.job)
    assert not alive(long.pid)
    [worker] = {view["worker"] for view in daemon.jobs()}
    assert daemon.ended(worker)["state"] == "succeeded"
    assert not long.scratch.exists()


@pytest.mark.soak
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_preemptible_job_has_notice_and_grace_when_its_worker_is_evicted(system, cluster, daemon):
    # Slurm sends SIGTERM to every process. Saving takes longer than `kill_grace`.
    save = 'ls "$JOBD_DIR/.VACATE" && sleep 1.3 && touch "$ROOT/saved"; exit 75'
    traps = f"trap '' TERM; trap '{save}' USR1"
    saver = insiders.start(daemon, traps, preemptible=True, notice_signal="USR1")
    other = insiders.start(daemon, "trap 'exit 0' TERM")
    worker = insiders.worker_of(daemon, other.job)

    cluster.run(*EVICT[system], worker["native_id"])

    assert f"its worker, job {worker['id']}, ended" in daemon.ended(other.job)["message"]
    daemon.reach(saver.job, state="running", attempt=2)
    assert (daemon.root / "saved").exists()
    assert not saver.scratch.exists()
    insiders.let_go(daemon)
    assert daemon.ended(saver.job)["state"] == "succeeded"


@pytest.mark.soak
@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("victims", ["python", "python and frame", "frozen runner"])
def test_the_proof_of_a_workers_end_covers_its_jobs(daemon, victims):
    hidden = insiders.start(daemon, then=HIDES.format(python=sys.executable))
    # It was submitted from another batch job, and answers SIGTERM as if it had succeeded.
    polite = insiders.start(daemon, "trap 'exit 0' TERM", env={"SLURM_JOB_ID": "987654"})
    until(Path(daemon.show(hidden.job)["workdir"], "hidden").exists)

    frame = processes.find(hidden.python).parent
    if victims == "frozen runner":
        os.kill(hidden.runner, signal.SIGSTOP)
    for pid in (frame, hidden.python) if "frame" in victims else (hidden.python,):
        os.kill(pid, signal.SIGKILL)

    for each in (hidden, polite):
        assert daemon.ended(each.job)["state"] == "failed"
        assert not alive(each.pid)
    assert insiders.worker_of(daemon, hidden.job)["state"] in FINAL
