"""`wait`, `cancel`, `keep`, `remove` and `abandon`."""

import json
import os
import signal
from pathlib import Path

from tests.cli.support import Terminal, gated, label, ready
from tests.harness import LOCAL, until


def test_wait_says_which_jobs_failed_and_why(shared):
    good, bad = shared.submit("true"), shared.submit("exit 3", name="bad")
    assert shared.jobd("wait", good).stderr == ""
    done = shared.jobd("wait", "--json", good, bad, status=1)
    assert f"job {bad} (bad) failed" in done.stderr
    assert [job["exit_code"] for job in json.loads(done.stdout)] == [0, 3]


def test_wait_does_not_call_missing_jobs_a_success(shared):
    assert "999999" in shared.jobd("wait", 999999, status=1).stderr
    assert "no jobs in 999990-999999" in shared.jobd("wait", "999990-999999", status=1).stderr
    assert "no jobs match" in shared.jobd("wait", "--name", "nobody").stderr


def test_wait_times_out_and_on_a_terminal_shows_progress(shared, tmp_path):
    job = ready(shared, gated(tmp_path / "go"), name="[red]slow")
    until(lambda: "is running" in shared.jobd("wait", job, "--timeout", "50ms", status=124).stderr)

    interrupted, patient = Terminal(shared, "wait", job), Terminal(shared, "wait", job)
    interrupted.expect("0/1")
    interrupted.process.send_signal(signal.SIGINT)
    assert interrupted.finish() == 130
    assert "Traceback" not in interrupted.text

    patient.expect(f"job {job} ([red]slow) is running")
    (tmp_path / "go").touch()
    assert patient.finish() == 0


def test_cancel_confirms_and_says_what_had_already_ended(shared, tmp_path):
    ended, live = shared.submit("true"), ready(shared, gated(tmp_path / "never"))
    shared.ended(ended)
    done = shared.jobd("cancel", ended, "--keep", live, "--message", "wrong input")
    assert done.stdout.splitlines() == [
        f"job {ended}: had already ended (succeeded)",
        f"job {live}: cancelled, and confirmed gone",
    ]
    job = shared.show(live)
    assert (job["state"], job["workdir_state"]) == ("cancelled", "kept")
    assert "wrong input" in job["message"]


def test_cancel_by_filter_or_range_needs_a_yes(shared, tag, tmp_path):
    job = ready(shared, gated(tmp_path / "never"), labels=tag)
    assert "--yes" in shared.jobd("cancel", label(tag), status=2).stderr
    assert "--yes" in shared.jobd("cancel", f"{job}-{job + 1}", status=2).stderr
    assert f"would cancel job {job}" in shared.jobd("cancel", "--dry-run", label(tag)).stdout
    declined = Terminal(shared, "cancel", label(tag))
    declined.type("\n")
    assert declined.finish() == 1
    assert shared.show(job)["state"] == "running"

    asked = Terminal(shared, "cancel", label(tag))
    asked.expect(f"Cancel job {job} (1 running)? [y/N]")
    latecomer = ready(shared, gated(tmp_path / "never"), labels=tag)
    asked.type("y\n")
    assert asked.finish() == 0
    assert [shared.show(each)["state"] for each in (job, latecomer)] == ["cancelled", "running"]

    results = json.loads(shared.jobd("cancel", "--yes", "--json", label(tag)).stdout)
    assert [result["state"] for result in results] == ["cancelled", "cancelled"]


def test_an_unconfirmed_cancel_is_never_a_success(unstarted, tmp_path):
    unstarted.settings["backends"] = {"here": LOCAL | {"kill_grace": "1h"}}
    daemon = unstarted.start()
    job = ready(daemon, gated(tmp_path / "go", before="trap '' TERM"))
    try:
        assert "cancel it first" in daemon.jobd("abandon", job, status=1).stderr
        assert "cancel requested" in daemon.jobd("cancel", "--no-wait", job).stdout
        briefly = ("cancel", job, "--timeout", "50ms")
        until(lambda: "is cancelling" in daemon.jobd(*briefly, status=124).stderr)

        waiting = Terminal(daemon, "cancel", job)
        waiting.expect("is cancelling")
        daemon.jobd("abandon", job)
        assert waiting.finish() == 1
        assert "may still be running" in waiting.text
        for command in ("cancel", "wait", "remove"):
            assert "abandoned" in daemon.jobd(command, job, status=1).stderr
        assert "abandoned" in daemon.jobd("list").stdout
        assert "cancelling -> abandoned): ok" in daemon.jobd("events", "--management").stdout
    finally:
        (tmp_path / "go").touch()


def test_cancel_asks_only_about_the_jobs_that_it_would_end(daemon):
    daemon.ended(daemon.submit("true"))
    assert "had already ended" in daemon.jobd("cancel", "1-2").stdout
    daemon.submit("true", hold=True)
    assert "would cancel job 2 (1 held)" in daemon.jobd("cancel", "1-2", status=2).stderr


def test_keep_can_be_undone(shared):
    job = shared.submit("true")
    shared.jobd("keep", job)
    assert shared.show(job)["keep"]
    shared.jobd("keep", "--off", job)
    assert not shared.show(job)["keep"]


def test_remove_returns_when_the_files_have_gone_and_spares_a_live_job(shared, tmp_path):
    live = ready(shared, gated(tmp_path / "go"))
    ended = shared.ended(shared.submit("echo output; touch result"))
    done = shared.jobd("remove", ended["id"], live, status=1)
    assert done.stdout == f"job {ended['id']}: removed\n"
    assert f"job {live} is running" in done.stderr
    assert not os.path.exists(ended["workdir"])
    assert not os.path.exists(ended["stdout"])
    (tmp_path / "go").touch()


def test_remove_says_why_a_directory_stays(shared, tmp_path):
    job = shared.ended(shared.submit("true"))
    ready(shared, gated(tmp_path / "go"), cwd=job["workdir"])
    for _ in range(2):
        assert "not removed" in shared.jobd("remove", job["id"], status=1).stderr
    assert Path(job["workdir"]).is_dir()
    (tmp_path / "go").touch()


def test_ids_that_a_filter_leaves_out_are_named(shared):
    first, second = shared.submit("exit 1", name="first"), shared.submit("exit 1")
    shared.jobd("wait", first, second, status=1)
    said = shared.jobd("retry", first, "--backend", "cluster", status=1).stderr
    assert f"the filter on backend leaves out job {first}" in said
    assert "`--to cluster`" in said
    assert f"leaves out job {first}" in shared.jobd("wait", first, "--name=x").stderr
    assert "no jobs match" in shared.jobd("retry", first, "--state", "cancelled").stderr
    done = shared.jobd("keep", first, second, "--name", "first")
    assert f"the filter on name leaves out job {second}" in done.stderr


def test_retry_takes_the_script_and_environment_as_they_are_now_only_if_asked(shared, tmp_path):
    (script := tmp_path / "job.sh").write_text('#!/bin/sh\necho "old $A $B"; exit 1\n')
    job = shared.jobd("submit", "--script", script, env=shared.env | {"A": "1"}).stdout.strip()
    shared.ended(job)
    script.write_text('#!/bin/sh\necho "new $A $B"; exit 1\n')

    def retried(*options):
        said = shared.jobd("retry", job, *options, env=shared.env | {"A": "2"}).stderr
        shared.ended(job)
        return "--refresh" in said, shared.logs(job)

    assert retried() == (True, "old 1 \n")
    assert retried("--refresh", "--env", "B=3", "--to", "here") == (False, "new 2 3\n")
    assert "hear" in shared.jobd("retry", job, "--to", "hear", status=1).stderr
