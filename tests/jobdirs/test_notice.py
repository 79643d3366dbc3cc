"""The frame's part in preemption: notice, eviction, and passing progress on."""

import os
import signal
from pathlib import Path
from shlex import quote

import pytest

from jobd.jobdirs.records import Stopped
from tests.jobdirs.support import alive, wait_until

pytestmark = pytest.mark.usefixtures("_each_shell")

GATE = "echo $$ >command; until [ -e open ]; do sleep 0.01; done"
# The top process notes each notice while its child works on.
WORKER = """
trap 'echo $$ >>heard' TERM USR1
sh -c 'echo $$ >child; until [ -e open ]; do sleep 0.01; done; echo finished' &
until wait; do :; done
"""


def start(frames, script, ready="command", **changes):
    attempt = frames.attempt("sh", "-c", script, **changes)
    attempt.start()
    attempt.pid(ready)
    return attempt


def vacate(attempt):
    attempt.look(vacate=True)
    attempt.process.send_signal(signal.SIGURG)


def open_gate(attempt):
    (attempt.workdir / "open").touch()


def ending(attempt):
    attempt.process.wait(30)
    ended = attempt.look().exit
    return ended.code, ended.signal, ended.stopped, ended.noticed


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_notice_goes_once_and_to_the_top_process_alone(frames, name):
    attempt = start(frames, WORKER, "child", notice_signal=name)
    vacate(attempt)
    top = attempt.pid("heard")
    vacate(attempt)
    open_gate(attempt)
    assert ending(attempt) == (0, None, None, True)
    assert attempt.stdout.read_text() == "finished\n"
    assert (attempt.workdir / "heard").read_text() == f"{top}\n"


def test_the_frame_finds_the_marker_without_being_told(frames):
    attempt = start(frames, GATE, settings={"poll_interval": 0.05})
    attempt.look(vacate=True)
    assert ending(attempt) == (None, signal.SIGTERM, None, True)


def test_a_job_that_wants_no_signal_keeps_its_own_result(frames):
    attempt = start(frames, GATE, notice_signal=None)
    vacate(attempt)
    open_gate(attempt)
    assert ending(attempt) == (0, None, None, False)


def test_a_command_that_had_exited_was_not_noticed(frames):
    attempt = start(frames, GATE)
    attempt.process.send_signal(signal.SIGSTOP)
    open_gate(attempt)
    wait_until(lambda: not alive(attempt.pid("command")))
    vacate(attempt)
    attempt.process.send_signal(signal.SIGCONT)
    assert ending(attempt) == (0, None, None, False)


def test_notice_before_the_start_runs_nothing(frames):
    attempt = frames.attempt("touch", "ran", notice_signal=None)
    attempt.look(vacate=True)
    attempt.start()
    assert ending(attempt) == (None, None, None, True)
    assert os.listdir(attempt.workdir) == []


def test_an_evicted_job_gets_notice_and_time_to_finish(frames):
    attempt = start(frames, WORKER, "child", eviction_grace=600, settings={"kill_grace": 0})
    attempt.process.terminate()
    attempt.pid("heard")
    assert (attempt.dir / ".VACATE").exists()
    open_gate(attempt)
    assert ending(attempt) == (0, None, Stopped.SIGNAL, True)
    assert attempt.stdout.read_text() == "finished\n"


def test_an_evicted_job_that_wants_no_signal_can_see_the_marker(frames):
    script = 'echo $$ >command; until [ -e "$DIR/.VACATE" ]; do sleep 0.01; done; exit 75'
    attempt = frames.attempt("sh", "-c", script, notice_signal=None, eviction_grace=600)
    attempt.start(DIR=str(attempt.dir))
    attempt.pid("command")
    attempt.process.terminate()
    assert ending(attempt) == (75, None, Stopped.SIGNAL, False)


def test_an_evicted_job_that_stays_is_ended_after_its_grace(frames):
    attempt = start(frames, f"trap '' TERM; {GATE}", eviction_grace=0.1)
    attempt.process.terminate()
    assert ending(attempt) == (None, signal.SIGKILL, Stopped.SIGNAL, True)


def test_a_cancel_cuts_the_grace_short(frames):
    attempt = start(frames, WORKER, "child", notice_signal="USR1", eviction_grace=600)
    attempt.process.terminate()
    attempt.pid("heard")
    attempt.look(cancel=True)
    assert ending(attempt)[2:] == (Stopped.CANCEL, True)


def test_a_cancel_is_no_eviction(frames):
    attempt = start(frames, GATE, eviction_grace=600)
    attempt.look(cancel=True)
    attempt.process.terminate()
    assert ending(attempt) == (None, signal.SIGTERM, Stopped.CANCEL, False)
    assert not (attempt.dir / ".VACATE").exists()


def test_progress_is_passed_on_as_a_number_by_a_command_that_fails_or_hangs(frames, tmp_path):
    log = tmp_path / "log"
    log.touch()
    command = f'echo "$progress" >>{quote(str(log))}; [ "$progress" = 100 ] || exit 1; sleep 600'
    attempt = start(frames, GATE, settings={"progress_command": command})
    attrs = Path(frames.layout.attrs(attempt.launch.job))

    attrs.write_text("Progress = 08.5%\r\nprogress=101\nprogress=$(id)\nmy_progress=3", "utf-16")
    wait_until(lambda: log.read_text() == "8.5\n")
    attrs.write_text("progress=9\nprogress=100")
    wait_until(lambda: log.read_text() == "8.5\n100\n")

    open_gate(attempt)
    assert ending(attempt) == (0, None, None, False)
    wait_until(lambda: not frames.running())
