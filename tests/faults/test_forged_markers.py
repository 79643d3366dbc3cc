"""Whatever a job does to its markers, it runs once, and keeps its directory while it lives."""

import pytest

from tests.clusters.fixtures import SYSTEM
from tests.clusters.servers import SYSTEM_PATH
from tests.faults.jobs import Witness
from tests.harness import FINAL, LOCAL, until
from tests.promises.rig import Shims

DELETE_AT_ONCE = {"succeeded": "0s", "failed": "0s"}
MISCHIEF = {
    "its own exit": r"printf 'jobd-marker 1\ncode=0\nend\n' >.EXITED",
    "the daemon's claim": r"printf 'jobd-marker 1\nmaker=daemon\nend\n' >.STARTED",
    "no claim": "rm .STARTED",
    "no lock": "rm .LOCK",
    "a folder for a lock": "rm .LOCK && mkdir .LOCK",
    "a link for a lock": "ln -sf /dev/null .LOCK",
    "huge": "truncate -s 100G .STARTED .EXITED .FAILED",
    "binary": "for name in .STARTED .EXITED .KILLED; do head -c 999 /bin/sh >$name; done",
    "pipes": "rm .STARTED .LOCK && mkfifo .STARTED .LOCK .EXITED .FAILED",
    "folders": "rm .STARTED && mkdir .STARTED .EXITED",
    "no directory": 'rm -r "$JOBD_DIR"',
    "a file for a directory": 'rm -r "$JOBD_DIR" && : >"$JOBD_DIR"',
    "a link for a directory": 'rm -r "$JOBD_DIR" && ln -s "$NOTES" "$JOBD_DIR"',
}


def misbehaving(daemon, kind):
    return Witness(daemon, f'(cd "$JOBD_DIR" && {MISCHIEF[kind]}) || exit', code=7)


@pytest.fixture
def shims(tmp_path, slurm):
    return Shims(tmp_path / "bin", SYSTEM, SYSTEM_PATH)


@pytest.fixture
def on_slurm(shims, slurm, make_daemon):
    backend = slurm.backend | {"bin_dir": shims.folder}
    yield make_daemon(backends={"slurm": backend}, cleanup=DELETE_AT_ONCE).start()
    shims.clear()


def see_out(daemon, jobs):
    """They are left alone while they run, and none is then taken for a success."""
    for kind, job in jobs.items():
        assert (job.living, daemon.show(job.id)["ended_at"]) == (True, None), kind
        job.let_go()
    for kind, job in jobs.items():
        view = daemon.ended(job.id)
        assert (view["state"], view["attempt"], job.unharmed) == ("failed", 1, True), kind


def test_on_slurm_before_the_daemon_has_seen_the_true_claim(on_slurm, slurm, shims):
    slurm.freeze("slurmd")
    jobs = {kind: misbehaving(on_slurm, kind) for kind in MISCHIEF}
    until(lambda: all(view["native_id"] for view in on_slurm.jobs()))
    on_slurm.kill()
    slurm.thaw("slurmd")
    for job in jobs.values():
        job.ready()

    on_slurm.start()
    shims.more_calls("squeue", 3)
    see_out(on_slurm, jobs)


def test_on_a_local_backend_with_a_daemon_that_comes_and_goes(make_daemon):
    backend = LOCAL | {"cpus": len(MISCHIEF), "poll_interval": "100ms"}
    daemon = make_daemon(backends={"here": backend}, cleanup=DELETE_AT_ONCE).start()
    for away_at_the_end in (False, True):
        jobs = {kind: misbehaving(daemon, kind) for kind in MISCHIEF}
        for job in jobs.values():
            job.ready()
        daemon.kill()
        if not away_at_the_end:
            see_out(daemon.start(), jobs)
    for job in jobs.values():
        job.finish()

    daemon.start()
    for kind, job in jobs.items():
        assert (daemon.ended(job.id)["state"], job.unharmed) == ("failed", True), kind


def test_a_job_that_hid_its_start_is_not_sent_again_after_a_hold(on_slurm, slurm):
    slurm.freeze("slurmd")
    job = misbehaving(on_slurm, "no claim")
    until(lambda: on_slurm.show(job.id)["native_id"])
    on_slurm.kill()
    slurm.thaw("slurmd")
    job.ready()

    on_slurm.start().act(job.id, "hold")
    until(lambda: on_slurm.show(job.id)["state"] in ("held", *FINAL))
    assert (on_slurm.show(job.id)["state"], job.unharmed) == ("cancelled", True)


def test_a_lock_that_was_removed_is_not_taken_for_a_free_one(on_slurm, shims):
    kinds = [kind for kind in MISCHIEF if "lock" in kind or "directory" in kind]
    jobs = {kind: misbehaving(on_slurm, kind) for kind in (*kinds, "its own exit")}
    for job in jobs.values():
        job.ready()
    shims.stage("squeue", "lie")

    for kind in kinds:
        assert "stays until `jobd remove`" in on_slurm.ended(jobs[kind].id)["message"], kind
    on_slurm.reach(jobs["its own exit"].id, reason="lock-held")
    for kind, job in jobs.items():
        assert job.living, kind
        job.finish()
        assert job.unharmed, kind
