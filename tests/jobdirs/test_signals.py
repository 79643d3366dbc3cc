"""Whom the frame signals and whom it spares, and what it makes of warnings."""

import os
import signal
from pathlib import Path

import pytest

from jobd.jobdirs import frame
from jobd.jobdirs.records import Cause, Stopped
from tests.jobdirs.support import NAPPING, WAITING, alive, pause_frame, wait_until

pytestmark = pytest.mark.usefixtures("_each_shell")

SPOOL = "SGE_JOB_SPOOL_DIR=/spool/7.1"
# For each process: what it is started with, and whether it is another job's.
LEFT_BEHIND = {
    "submitted": ("SLURM_JOB_ID=70 setsid", True),
    "elsewhere": ("PBS_JOBID='9[1].server' setsid", True),
    "plugins": ("MQ_ID=3 setsid", True),
    "grouped": ("SLURM_JOB_ID=70", False),
    "given": ("setsid", False),
    "frames": ("SLURM_JOB_ID=7 setsid", False),
    "remote": (f"{SPOOL}/1.node setsid", False),
    "bare": ("env -u SLURM_JOB_ID -u LSB_JOBID setsid", False),
}


@pytest.mark.parametrize("frame_is_killed", [False, True])
def test_only_another_jobs_processes_are_spared(frames, frame_is_killed):
    starts = [
        f"{how} sh -c 'echo $$ > {name}; exec sleep 600' &"
        for name, (how, _) in LEFT_BEHIND.items()
    ]
    attempt = frames.attempt(
        "sh", "-c", f"{' '.join(starts)} echo $$ > command; exec sleep 600",
        shared={"LSB_JOBID": "an [enclosing] job's"}, env={"SLURM_JOB_ID": "8"},
        settings={"id_variable": "MQ_ID"},
    )  # fmt: skip
    process = attempt.start(SLURM_JOB_ID="7", **dict([SPOOL.split("=")]))
    pids = {name: attempt.pid(name) for name in LEFT_BEHIND}

    command = attempt.pid("command")
    os.kill(process.pid if frame_is_killed else command, signal.SIGKILL)
    wait_until(lambda: attempt.look().exit)

    spared = {name: of_another for name, (_, of_another) in LEFT_BEHIND.items()}
    assert {name: alive(pid) for name, pid in pids.items()} == spared


def test_a_helper_with_neither_the_group_nor_the_token_is_ended(frames):
    helper = "env -i sh -c 'echo $$ > helper; exec sleep 600'"
    script = f"set -m; {helper} & until [ -s helper ]; do sleep 0.01; done"
    attempt = frames.attempt("bash", "-c", script, settings={"kill_grace": 600})
    assert attempt.run() == 0
    assert not alive(attempt.pid("helper"))


def test_a_busy_job_that_was_submitted_does_not_hold_this_one_up(frames):
    busy = "echo $$ > other; while :; do env true; done"
    script = 'SLURM_JOB_ID=70 setsid sh -c "$0" & until [ -s other ]; do sleep 0.01; done'
    attempt = frames.attempt("sh", "-c", script, busy)
    assert attempt.run(SLURM_JOB_ID="7") == 0
    assert alive(attempt.pid("other"))


@pytest.mark.parametrize("forward", [True, False])
def test_a_signal_between_the_fork_and_the_exec_is_not_dropped(frames, tmp_path, forward):
    attempt = frames.attempt("sleep", "600", settings={"forward_signals": forward})
    # The child waits here, where it would deal with a signal as the frame does.
    os.mkfifo(gate := tmp_path / "gate")
    entry = Path(frame.entry(frames.layout, attempt.token))
    held = f"trap : USR1; echo $pid > child; read -r _ <'{gate}'\n    unset $hidden"
    text = entry.read_text().replace("unset $hidden", held, 1)
    entry.write_text(text.replace("        tries=$((", "        echo $$ > waiting; tries=$((", 1))
    process = attempt.start()
    attempt.pid("child")

    process.send_signal(signal.SIGUSR1)
    attempt.pid("waiting")
    gate.write_text("\n")

    assert process.wait(30) == 128 + signal.SIGUSR1


def test_a_signal_before_the_fork_is_kept_for_the_command(frames):
    attempt = frames.attempt("sleep", "600")
    process = pause_frame(attempt, "run_command() {")
    process.send_signal(signal.SIGUSR2)
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 128 + signal.SIGUSR2


@pytest.mark.parametrize("carrier", ["USR2", "PROF"])
def test_term_can_be_a_warning(frames, carrier):
    script = f"trap 'sleep 0.3; echo saved; exit 140' TERM; {WAITING}"
    attempt = frames.script(script, warning=(carrier, "TERM"), kill_grace=0.01)
    process = attempt.start()
    attempt.pid("command")
    process.send_signal(signal.Signals[f"SIG{carrier}"])
    assert process.wait(30) == 140
    ended = attempt.look().exit
    assert (ended.code, ended.signal, ended.stopped, ended.warned) == (140, None, None, True)
    assert attempt.stdout.read_text() == "saved\n"


@pytest.mark.parametrize(("due", "warned"), [(0.05, True), (600, False)])
def test_a_warning_that_bypasses_the_frame_is_told_by_the_time(frames, due, warned):
    attempt = frames.script("sleep 0.1; exit 1", warned_after=due)
    attempt.run()
    assert attempt.look().exit.warned is warned


@pytest.mark.parametrize(("code", "cause"), [(99, Cause.REQUEUE), (9, None)])
def test_a_code_can_ask_for_another_run(frames, code, cause):
    attempt = frames.script(f"exit {code}", rerun_codes=(99,))
    assert attempt.run() != 99
    ended = attempt.look().exit
    assert (ended.code, ended.cause) == (code, cause)


def test_a_cancel_wins_over_such_a_code(frames):
    attempt = frames.script(f"trap 'exit 99' TERM; {NAPPING}", rerun_codes=(99,), kill_grace=600)
    process = attempt.start()
    attempt.pid("command")
    attempt.look(cancel=True)
    wait_until(lambda: process.send_signal(signal.SIGURG) or process.poll() is not None)
    ended = attempt.look().exit
    assert (ended.code, ended.stopped, ended.cause) == (99, Stopped.CANCEL, None)


def test_a_system_can_end_jobs_with_its_own_signal(frames):
    script = f"trap 'sleep 0.1; echo saved; exit' USR2; {NAPPING}"
    attempt = frames.script(script, ends_with="USR2", kill_grace=600)
    process = attempt.start()
    attempt.pid("command")
    process.terminate()
    process.wait(30)
    assert attempt.stdout.read_text() == "saved\n"


def test_a_command_that_could_not_start_is_not_run_again(frames):
    attempt = frames.attempt("no-such-program", settings={"rerun_codes": (127,)})
    attempt.run()
    ended = attempt.look().exit
    assert (ended.code, ended.cause) == (127, None)


@pytest.mark.parametrize("news", ["vacate", "cancel", "TERM", "HUP"])
def test_a_signal_just_before_the_wait_is_not_slept_through(frames, news):
    attempt = frames.script(WAITING)
    process = pause_frame(attempt, "reap() {")
    command = attempt.pid("command")
    if news.islower():
        attempt.look(**{news: True})
    process.send_signal(signal.SIGURG if news.islower() else signal.Signals[f"SIG{news}"])
    # The frame stops itself before every wait. SIGCONT has no trap, so it cuts none short.
    wait_until(lambda: process.send_signal(signal.SIGCONT) or process.poll() is not None)
    ended = attempt.look().exit
    stopped = {"vacate": None, "cancel": Stopped.CANCEL}.get(news, Stopped.SIGNAL)
    assert (ended.stopped, ended.noticed, alive(command)) == (stopped, news == "vacate", False)
