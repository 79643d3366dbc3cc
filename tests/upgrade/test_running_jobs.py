"""The last release's daemon leaves jobs in every state, and today's takes them over."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobd.state.schema import migrations
from tests.clusters.fixtures import SYSTEM
from tests.clusters.generations import MACHINE
from tests.clusters.slurm import Slurm
from tests.harness import JOBD, LOCAL, alive, until
from tests.promises.rig import Shims
from tests.upgrade.release import FORMAT

# It notes its run, and exits with the code that it is given in a file.
_WAITS = """
echo "$JOBD_ID $JOBD_ATTEMPT $$" >>"$NOTES/runs"
echo "attempt $JOBD_ATTEMPT"
code=$NOTES/$JOBD_ID.$JOBD_ATTEMPT
until [ -s "$code" ] || [ -e "$NOTES/over" ]; do
    [ -d "$JOBD_WORKDIR" ] || echo "$JOBD_ID" >>"$NOTES/lost"
    sleep 0.3
done
exit "$(cat "$code")"
"""
_PATIENT = {"kill_grace": "10m"}  # So a job that ignores its cancel outlives the upgrade.
_LATER = ["--begin=now+1day"]


class Jobs:
    """Submits jobs that wait to be told how to end, and knows which attempts really ran."""

    def __init__(self, daemon):
        self._daemon, self._notes = daemon, daemon.root / "notes"
        self._notes.mkdir()
        (self._notes / "runs").touch()

    def submit(self, first=":", **spec):
        return self._daemon.submit(first + _WAITS, env={"NOTES": str(self._notes)}, **spec)

    def let_end(self, job, code=0, attempt=1):
        (self._notes / f"{job}.{attempt}").write_text(f"{code}\n")

    def close(self):
        (self._notes / "over").touch()

    def attempts(self, job):
        return [attempt for attempt, _ in self._runs(job)]

    def alive(self, job):
        return any(alive(pid) for _, pid in self._runs(job))

    @property
    def any_lost_its_directory(self):
        return (self._notes / "lost").exists()

    def _runs(self, job):
        lines = (map(int, line.split()) for line in (self._notes / "runs").read_text().splitlines())
        return [(attempt, pid) for of, attempt, pid in lines if of == job]


@pytest.fixture
def daemon(make_daemon, released):
    """The last release's, not yet started."""
    daemon = make_daemon(backends={"here": LOCAL | _PATIENT | {"cpus": 16}})
    daemon.program = released
    return daemon


@pytest.fixture
def jobs(daemon):
    with closing(Jobs(daemon)) as jobs:
        yield jobs


@pytest.fixture
def old_slurm():
    """The last release cannot read the listings of a later one."""
    with Slurm(generation=MACHINE, settings={"KillWait": "600"}) as cluster:
        yield cluster


def fill(daemon, jobs):
    """Returns the ids of jobs that have come to rest, each in another state."""
    made = SimpleNamespace(
        done=jobs.submit(labels={"a": "b"}, key="once"),
        failed=jobs.submit(),
        running=jobs.submit(),
        ends_meanwhile=jobs.submit(retries=1, retry_delay="0s"),
        unwanted=jobs.submit(),
        cancelling=jobs.submit("trap '' TERM"),
        backing_off=jobs.submit(retries=1, retry_delay="1h"),
        retried=jobs.submit(retries=1, retry_delay="0s"),
        held=jobs.submit(hold=True),
        array=jobs.submit(array="1-3%2"),
    )
    made.dependent = jobs.submit(after=made.running)
    jobs.let_end(made.done)
    for job in (made.failed, made.backing_off, made.retried):
        jobs.let_end(job, 3)
    for job in (made.running, made.ends_meanwhile, made.unwanted, made.cancelling, *made.array[:2]):
        daemon.reach(job, state="running")
        until(lambda job=job: jobs.alive(job))
    daemon.reach(made.done, state="succeeded")
    daemon.reach(made.failed, state="failed")
    daemon.reach(made.backing_off, reason="back-off")
    daemon.reach(made.retried, state="running", attempt=2)
    daemon.act(made.cancelling, "cancel")  # Last, since Slurm starts nothing on its node meanwhile.
    return made


def upgrade(daemon, jobs, made, how):
    """Checks that today's daemon shows all that the last one did."""
    assert daemon.sql("PRAGMA user_version") == [(FORMAT,)]
    before = daemon.jobs()
    histories = {job["id"]: daemon.history(job["id"]) for job in before}
    getattr(daemon, how)()
    stored = daemon.sql("SELECT * FROM attempts")
    jobs.let_end(made.ends_meanwhile, 5)
    until(lambda: not jobs.alive(made.ends_meanwhile))

    daemon.program = JOBD
    daemon.start()
    assert daemon.sql("PRAGMA user_version") == [(len(migrations()),)]
    with closing(sqlite3.connect(daemon.root / f"state/jobd.db.format-{FORMAT}")) as saved:
        assert saved.execute("SELECT * FROM attempts").fetchall() == stored
    for old in before:
        assert daemon.history(old["id"])[: len(histories[old["id"]])] == histories[old["id"]]
        if old["id"] in (made.done, made.failed, made.backing_off, made.held, made.dependent):
            new = daemon.show(old["id"])
            new["resources"] = {name: new["resources"][name] for name in old["resources"]}
            assert old.items() <= new.items()
    assert daemon.show(made.done)["nodes"] == [daemon.show(made.done)["host"]]
    assert jobs.submit(labels={"a": "b"}, key="once") == made.done


def cancel(daemon, jobs, made):
    """A new cancel takes effect, and the old one is not confirmed while its job lives."""
    daemon.jobd("cancel", made.unwanted)
    assert not jobs.alive(made.unwanted)
    assert daemon.show(made.cancelling)["state"] == "cancelling"
    assert jobs.alive(made.cancelling)
    jobs.let_end(made.cancelling)
    for job in (made.unwanted, made.cancelling):
        view = daemon.reach(job, state="cancelled", workdir_state="removed")
        assert (jobs.attempts(job), Path(view["workdir"]).exists()) == ([1], False)


def finish(daemon, jobs, made):
    """Each job ends as it really did, having run each attempt once."""
    states = [daemon.show(job)["state"] for job in (made.running, made.dependent, made.array[2])]
    assert states == ["running", "waiting", "waiting"]
    daemon.jobd("release", made.held)
    daemon.jobd("start", made.backing_off)
    daemon.jobd("retry", made.failed)
    once = (made.running, made.dependent, made.held, *made.array)
    twice = (made.failed, made.ends_meanwhile, made.backing_off, made.retried)
    for attempts, group in (([1], once), ([1, 2], twice)):
        for job in group:
            jobs.let_end(job, attempt=attempts[-1])

    for attempts, group in (([1], (made.done, *once)), ([1, 2], twice)):
        for job in group:
            assert (daemon.ended(job)["state"], jobs.attempts(job)) == ("succeeded", attempts)
            assert daemon.logs(job) == f"attempt {attempts[-1]}\n"
    attempts = daemon.api("GET", f"/v1/jobs/{made.ends_meanwhile}/attempts")
    assert [each["exit_code"] for each in attempts] == [5, 0]
    daemon.jobd("remove", made.done, made.running)
    assert not any(Path(daemon.show(job)["workdir"]).exists() for job in (made.done, made.running))
    assert not jobs.any_lost_its_directory


def test_local_jobs_go_on_under_their_old_runners(daemon, jobs):
    daemon.start()
    frozen = jobs.submit()
    made = fill(daemon, jobs)
    daemon.jobd("suspend", daemon.reach(frozen, state="running")["id"])

    upgrade(daemon, jobs, made, "stop")

    # Only a runner that has been reached again can carry out these.
    assert daemon.show(frozen)["state"] == "suspended"
    daemon.jobd("resume", frozen)
    daemon.jobd("signal", "USR1", frozen)
    assert (daemon.ended(frozen)["reason"], jobs.attempts(frozen)) == ("signal", [1])
    cancel(daemon, jobs, made)
    finish(daemon, jobs, made)


def test_slurm_jobs_go_on_in_their_old_frames(old_slurm, daemon, jobs, tmp_path):
    shims = Shims(tmp_path / "bin", SYSTEM, old_slurm.env["PATH"])
    backend = old_slurm.backend | _PATIENT | {"bin_dir": shims.folder, "command_timeout": "2m"}
    daemon.settings["backends"] = {"cluster": backend}
    daemon.start()
    queued, *tasks = jobs.submit(native=_LATER), *jobs.submit(array="1-2", native=_LATER)
    made = fill(daemon, jobs)
    ids = {job: daemon.reach(job, state="queued")["native_id"] for job in (queued, *tasks)}
    shims.stage("sbatch", "after")
    unanswered = jobs.submit()  # Slurm has it, but the old daemon will never hear so.
    shims.reached("sbatch", "after")

    upgrade(daemon, jobs, made, "kill")

    shims.clear()
    for job in (ids[queued], daemon.show(made.running)["native_id"]):
        old_slurm.run("scontrol", "update", f"JobId={job}", "JobName=other", "Comment=other")
    cancel(daemon, jobs, made)
    daemon.jobd("cancel", tasks[0])
    for job in (queued, tasks[1]):
        old_slurm.run("scontrol", "update", f"JobId={ids[job]}", "StartTime=now")
    for job in (queued, tasks[1], unanswered):
        jobs.let_end(job)
    for job in (queued, tasks[1], unanswered):
        assert (daemon.ended(job)["state"], jobs.attempts(job)) == ("succeeded", [1])
    assert {job: daemon.show(job)["native_id"] for job in ids} == ids
    finish(daemon, jobs, made)
    assert (daemon.show(tasks[0])["state"], jobs.attempts(tasks[0])) == ("cancelled", [])
    assert old_slurm.run("squeue", "--noheader") == ""


def test_the_way_back_is_the_saved_copy(daemon, jobs, released):
    state = daemon.start().settings["state_dir"]
    job = daemon.reach(jobs.submit(), state="running")["id"]

    # A second daemon must not change the format under the first.
    daemon.program = JOBD
    assert daemon.jobd("serve", "--config", daemon.config, status=None).returncode != 0
    assert daemon.sql("PRAGMA user_version") == [(FORMAT,)]
    daemon.stop()
    daemon.start().stop()

    daemon.program = released
    refusal = daemon.jobd("serve", "--config", daemon.config, status=None)
    assert (refusal.returncode != 0, "from a newer jobd" in refusal.stderr) == (True, True)
    for part in ("db", "db-wal", "db-shm"):
        (state / f"jobd.{part}").unlink(missing_ok=True)
    shutil.copy(state / f"jobd.db.format-{FORMAT}", state / "jobd.db")
    jobs.let_end(job)
    assert (daemon.start().ended(job)["state"], jobs.attempts(job)) == ("succeeded", [1])
