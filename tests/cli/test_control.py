"""Submitting with policies, and controlling jobs."""

import json
import os
import shlex
import signal

import pytest

from jobd.cli import main
from jobd.wire.spec import SURROUNDINGS, Spec
from tests.cli.support import answered, gated, label, ready
from tests.harness import asked, until


def results(done):
    found = json.loads(done.stdout)
    return [(r["id"], r["state"], r["error"] and r["error"]["code"]) for r in found]


def test_every_field_of_a_spec_has_an_option():
    names = {o.name for group in main.load("submit").options.values() for o in group}
    spelled_otherwise = {"command", "script_encoding", "labels", "inputs"}
    for_programs = {"templated", "max_running_key", "sbatch"}
    assert set(Spec.__struct_fields__) - names == {*spelled_otherwise, *for_programs, *SURROUNDINGS}


def test_policies_reach_the_daemon_and_show(shared):
    first, second = shared.submit("true", array="1-2", hold=True)
    options = f"""--hold --after {first} --after {second} --after-any {first}-{second} --retries 3
        --retry-on exit,lost --retry-on signal --retry-delay 2m --retry-memory 1.5 --retry-time 2
        --retry-elsewhere --preemptible --notice-signal none --grace 5s --stall-limit 1h
        --for-user ada"""
    job = json.loads(shared.jobd("submit", "--json", *options.split(), "true").stdout)
    assert (job["state"], job["user"]) == ("held", "ada")
    assert (job["after"], job["after_any"]) == (f"{first},{second}", f"{first}-{second}")
    assert job["policy"] == {
        "retries": 3, "retry_on": ["exit", "lost", "signal"], "retry_delay_seconds": 120,
        "retry_memory": 1.5, "retry_time": 2, "retry_elsewhere": True, "preemptible": True,
        "notice_signal": None, "grace_seconds": 5, "stall_limit_seconds": 3600,
    }  # fmt: skip
    shown = " ".join(shared.jobd("show", job["id"]).stdout.split())
    for line in ("waits for user-hold", "retries 0 of 3 used", "notice signal none", "grace 5s"):
        assert line in shown


@pytest.mark.parametrize("output", ["", "--stdout one.log", "--stdout {attempt}.log"])
def test_run_shows_each_attempt_once(shared, tmp_path, output):
    line = f"run --retries 3 --retry-delay 0s {output} sh -c 'echo try $JOBD_ATTEMPT; exit 3'"
    done = shared.jobd(*shlex.split(line), status=3, cwd=tmp_path)
    assert done.stdout == "try 1\ntry 2\ntry 3\ntry 4\n"
    assert done.stderr.count("goes on after attempt") == 3


def test_a_follower_that_falls_behind_misses_no_attempt(shared, tmp_path):
    shell = gated(tmp_path / "go", after="echo end $JOBD_ATTEMPT; exit 1")
    job = ready(shared, shell, retries=2, retry_delay="0s")
    with shared.spawn("logs", "-f", job) as follower:
        assert follower.stdout.readline() == "ready\n"
        os.kill(follower.pid, signal.SIGSTOP)
        try:
            (tmp_path / "go").touch()
            shared.ended(job)
        finally:
            os.kill(follower.pid, signal.SIGCONT)
        assert follower.stdout.read() == "end 1\nready\nend 2\nready\nend 3\n"
    assert "attempts" not in json.loads(shared.jobd("show", "--json", job).stdout)
    attempts = json.loads(shared.jobd("show", "--json", "--attempts", job).stdout)["attempts"]
    assert [each["attempt"] for each in attempts] == [1, 2, 3]
    assert shared.jobd("show", job).stdout.count("exit: it exited with code 1") == 3


def test_hold_reports_each_job_and_the_two_holds_are_separate(daemon, tmp_path):
    running = ready(daemon, gated(tmp_path / "go"), cpus=8)
    waiting = daemon.submit("true")
    done = daemon.jobd("hold", "--json", running, waiting, status=1)
    assert results(done) == [(running, "running", "wrong-state"), (waiting, "held", None)]
    assert daemon.jobd("hold", "--system", waiting).stdout == f"job {waiting}: held\n"
    assert "still held by an administrator" in daemon.jobd("release", waiting).stderr
    assert "with --system" in daemon.jobd("release", waiting, status=1).stderr
    assert daemon.jobd("release", "--system", waiting).stderr == ""
    (tmp_path / "go").touch()
    daemon.reach(waiting, state="succeeded")


def test_hold_says_so_if_a_job_started_first(unstarted):
    stored = {"results": [{"id": 7, "state": "queued", "error": None}]}
    started = {"ids": "7", "counts": {"running": 1}}
    done = answered(unstarted, ["hold", 7, "--json"], stored, started, started)
    assert (done.returncode, results(done)) == (1, [(7, "running", "wrong-state")])
    assert "job 7 started before its hold took effect" in done.stderr

    done = answered(unstarted, ["hold", 7, "--timeout", "0s"], stored)
    assert (done.returncode, done.stdout) == (124, "")
    assert "the request stands" in done.stderr
    assert answered(unstarted, ["hold", 7, "--no-wait"], stored).stdout == "job 7: hold requested\n"


def test_suspend_resume_signal_and_vacate(shared, tmp_path):
    job = ready(shared, gated(tmp_path / "go", before="trap 'echo got it' USR1"))
    assert "would suspend" in shared.jobd("suspend", "--dry-run", job).stdout
    assert results(shared.jobd("suspend", "--json", job)) == [(job, "suspended", None)]
    assert shared.show(job)["state"] == "suspended"
    assert shared.jobd("resume", job).stdout == f"job {job}: resumed\n"
    assert shared.show(job)["state"] == "running"

    for count, words in enumerate((["usr1", job], [job, "-s", int(signal.SIGUSR1)]), 1):
        assert shared.jobd("signal", *words).stdout == f"job {job}: sent SIGUSR1\n"
        until(lambda count=count: shared.logs(job).count("got it") == count)
    native = json.loads(shared.jobd("show", "--json", "--native", job).stdout)["native"]
    assert native["fields"]["pid"] in shared.jobd("show", "--native", job).stdout

    shared.jobd("vacate", "--grace", "1s", job)
    shared.reach(job, state="running", attempt=2)
    (tmp_path / "go").touch()


def test_retry_names_the_dependents_that_it_reopened(shared):
    first = shared.submit("test $JOBD_ATTEMPT = 2")
    second = shared.submit("true", after=first)
    shared.reach(second, state="failed")
    assert "would be reopened" in shared.jobd("retry", "--dry-run", first).stdout
    retried, reopened = shared.jobd("retry", first, "--cpus", 2).stdout.splitlines()
    assert retried == f"job {first}: will run again"
    assert reopened.startswith(f"job {second}: reopened")
    assert asked(shared.reach(second, state="succeeded")) == {}
    assert asked(shared.show(first)) == {"cpus": 2}


def test_modify_changes_only_the_chosen_jobs(shared, tag):
    job, other = (
        shared.submit("true", hold=True, time_limit="1h", account=account, labels=tag)
        for account in ("old", "other")
    )
    changes = "--account new --add-time 30m --adjust-priority -4 --preemptible --attr a=b=c"
    words = ["modify", label(tag), "--from-account", "old", *changes.split()]
    assert "would move to account new, and modify job" in shared.jobd(*words, status=2).stderr
    shared.jobd(*words, "--yes")
    view = shared.show(job)
    assert asked(view) == {"time_limit_seconds": 5400, "account": "new"}
    assert (view["priority"], view["policy"]["preemptible"]) == (-4, True)
    assert view["attrs"] == {"a": "b=c"}
    assert asked(shared.show(other)) == {"time_limit_seconds": 3600, "account": "other"}
    shared.jobd("modify", job, "--no-preemptible", "--priority", 0, "--attr", "a=")
    view = shared.show(job)
    assert (view["priority"], view["policy"]["preemptible"], view["attrs"]) == (0, False, {})
    assert "say what is to be changed" in shared.jobd("modify", job, status=2).stderr


def test_favor_takes_jobs_or_a_user(daemon):
    job = daemon.submit("true", hold=True, for_user="ada l/b")
    assert "would favor user" in daemon.jobd("favor", "--user", "ada l/b", "--dry-run").stdout
    assert daemon.jobd("events", "--management").stdout == ""
    daemon.jobd("favor", "--user", "ada l/b")
    assert "user favor ada l/b" in daemon.jobd("events", "--management").stdout
    assert not daemon.show(job)["favored"]
    daemon.jobd("favor", "--user", "ada l/b", "--state", "held")
    assert daemon.show(job)["favored"]
    assert "no longer favored" in daemon.jobd("favor", "--off", job).stdout
    assert not daemon.show(job)["favored"]
