import os
import signal

import pytest

from tests.cli.support import gated, label
from tests.harness import LOCAL, until


def only_job(daemon, tag):
    [job] = [job for job in daemon.jobs() if job["labels"] == tag]
    return job


def test_both_outputs_and_the_exit_code_come_through(shared):
    done = shared.jobd("run", "sh", "-c", "seq 400000; echo oops >&2; exit 7", status=7)
    assert done.stdout.split() == [str(number) for number in range(1, 400001)]
    assert done.stderr == "oops\n"


def test_a_closed_stdout_is_no_trouble(shared):
    done = shared.jobd(
        "run", "sh", "-c", "echo lost; echo kept >&2", preexec_fn=lambda: os.close(1)
    )
    assert done.stderr == "kept\n"


def test_a_signal_is_added_to_128(shared):
    assert "failed" in shared.jobd("run", "sh", "-c", "kill -KILL $$", status=137).stderr


def test_a_job_that_was_ended_is_no_success_even_if_it_exits_0(shared):
    shell = "trap 'exit 0' TERM; while :; do sleep 0.02; done"
    done = shared.jobd("run", "--time-limit", "300ms", "sh", "-c", shell, status=None)
    assert done.returncode != 0
    assert "time-limit" in done.stderr


def test_a_missing_program_and_a_refusal_are_named(shared):
    missing = shared.jobd("run", "no-such-program", status=None)
    assert missing.returncode != 0
    assert "no-such-program" in missing.stderr
    assert "no backend can run" in shared.jobd("run", "--cpus", 999, "true", status=125).stderr


def test_streams_that_share_a_file_are_shown_once(shared, tmp_path):
    options = ["--stdout", "both", "--stderr", "both"]
    done = shared.jobd("run", *options, "sh", "-c", "echo 1; echo 2 >&2", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("1\n2\n", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_cancels_waits_and_keeps(unstarted, tag, tmp_path, number):
    unstarted.settings["backends"] = {"here": LOCAL | {"kill_grace": "1m"}}
    daemon = unstarted.start()
    shell = gated(tmp_path / "never", before="trap 'echo goodbye; exit' TERM")
    run = daemon.spawn("run", label(tag), "sh", "-c", shell)
    assert run.stdout.readline() == "ready\n"
    run.send_signal(number)
    assert (run.communicate()[0], run.returncode) == ("goodbye\n", 128 + number)
    job = only_job(daemon, tag)
    assert (job["state"], job["keep"], job["workdir_state"]) == ("cancelled", True, "kept")


def test_the_job_ends_when_its_reader_leaves(shared, tag):
    with shared.spawn("run", label(tag), "sh", "-c", "while echo y; do sleep 0.01; done") as run:
        assert run.stdout.readline() == "y\n"
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == ("", 141)
    assert only_job(shared, tag)["state"] == "cancelled"


def test_a_second_interruption_stops_the_waiting(unstarted, tmp_path):
    unstarted.settings["backends"] = {"here": LOCAL | {"kill_grace": "1h"}}
    run = unstarted.start().spawn("run", "sh", "-c", gated(tmp_path / "go", "trap '' TERM"))
    assert run.stdout.readline() == "ready\n"
    run.send_signal(signal.SIGINT)
    assert "cancelling job 1" in run.stderr.readline()
    until(lambda: run.send_signal(signal.SIGINT) or run.poll() is not None)
    (tmp_path / "go").touch()
    assert "job 1 may still be running" in run.communicate()[1]
