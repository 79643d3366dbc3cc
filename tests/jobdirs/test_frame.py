import fcntl
import os
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobd.host.processes import boot_id
from jobd.jobdirs import caches, logs
from jobd.jobdirs.markerfiles import read_fields
from jobd.jobdirs.records import Maker, Stopped
from tests.jobdirs.support import (
    PATH,
    WAITING,
    alive,
    environment_of,
    launch,
    pause_frame,
    wait_until,
)

# Each process writes its id only once it is as stubborn as it will get.
RESISTING = """
trap '' TERM
setsid sh -c 'echo $$ > detached; exec sleep 600' &
env -i TEST_RUN=$TEST_RUN sh -c 'echo $$ > disguised; exec sleep 600' &
echo $$ > command
"""

pytestmark = pytest.mark.usefixtures("_each_shell")


def resisters(attempt):
    return [attempt.pid(name) for name in ("command", "detached", "disguised")]


def test_a_command_runs_and_leaves_its_markers_and_nothing_else(frames):
    attempt = frames.script("pwd; umask; cat; echo oops >&2; exit 3", node_variable="NODE")

    assert attempt.run(NODE="n7") == 3

    assert attempt.stdout.read_text() == f"{attempt.workdir}\n0022\n"
    assert attempt.stderr.read_text() == "oops\n"
    markers = attempt.look()
    claim, ended = markers.claim, markers.exit
    assert (claim.maker, claim.host, claim.node) == (Maker.FRAME, os.uname().nodename, "n7")
    assert claim.boot_id == boot_id()
    assert claim.at == pytest.approx(time.time(), abs=60)
    assert (ended.code, ended.signal, ended.stopped, ended.error) == (3, None, None, None)
    assert 0 <= ended.usage.wall_seconds < 30
    assert 0 <= ended.usage.cpu_seconds < 30
    wait_until(lambda: not frames.running())
    assert attempt.look(probe_lock=True).lock_held is False
    assert sorted(os.listdir(attempt.dir)) == [".EXITED", ".LOCK", ".STARTED"]
    assert [p for p in Path(frames.layout.home).rglob("*") if p.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    ("script", "frame_code", "code", "number"),
    [("exit 99", 1, 99, None), ("exit 100", 1, 100, None), ("exit 255", 255, 255, None),
     ("kill -KILL $$", 137, None, 9)],
)  # fmt: skip
def test_exit_statuses(frames, script, frame_code, code, number):
    attempt = frames.script(script)
    assert attempt.run() == frame_code
    ended = attempt.look().exit
    assert (ended.code, ended.signal, ended.stopped) == (code, number, None)


def test_the_exit_comes_with_what_a_caching_host_needs(frames):
    attempt = frames.script("echo hello")
    attrs = Path(frames.layout.attrs(attempt.launch.job))
    attrs.write_text("last=words\n")
    attempt.run()
    attrs.unlink()

    fields = read_fields(str(attempt.dir), ".EXITED")
    assert (fields["stdout_bytes"], fields["stderr_bytes"]) == ("6", "0")
    assert "proc rw" in fields["mounts"].split("\n")
    assert attempt.look().attrs == {"last": "words"}
    assert attempt.look().exit.cache_time == caches.cache_time(caches.own_mounts())


def test_only_one_of_many_copies_runs_the_command(frames):
    attempt = frames.script("echo ran; exit 5")
    copies = [attempt.start() for _ in range(6)]
    assert sorted(copy.wait(30) for copy in copies) == [0, 0, 0, 0, 0, 5]
    assert attempt.stdout.read_text() == "ran\n"


def test_a_void_attempt_never_runs(frames):
    attempt = frames.script("true")
    attempt.look(take_claim=True)
    assert attempt.run() == 0
    assert os.listdir(attempt.dir) == [".STARTED"]
    assert not attempt.stdout.exists()


def test_the_claim_waits_for_a_probe_of_the_lock(frames):
    attempt = frames.script("true")
    with open(attempt.dir / ".LOCK", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = attempt.start()
        waiter = f":{os.fstat(lock.fileno()).st_ino} "
        locks = Path("/proc/locks")
        wait_until(lambda: any("->" in x and waiter in x for x in locks.read_text().splitlines()))
        assert attempt.look().claim is None
    assert process.wait(30) == 0
    assert attempt.look().exit.code == 0


def test_a_missing_job_directory_is_not_made_again(frames):
    attempt = frames.script("true")
    attempt.dir.rmdir()
    assert attempt.run() == 1
    assert not attempt.dir.exists()
    assert not attempt.stdout.exists()


def test_a_cancel_before_the_start_runs_nothing(frames):
    attempt = frames.script("touch ran")
    attempt.look(cancel=True)
    attempt.run()
    assert attempt.look().exit.stopped is Stopped.CANCEL
    assert os.listdir(attempt.workdir) == []


def test_a_cancel_ends_every_process_that_resists(frames):
    attempt = frames.script(RESISTING + "wait", poll_interval=0.05)
    process = attempt.start()
    pids = resisters(attempt)
    assert attempt.look(probe_lock=True, cancel=True).lock_held

    wait_until(lambda: attempt.look().exit)

    assert not any(map(alive, pids))
    ended = attempt.look().exit
    assert (ended.stopped, ended.signal) == (Stopped.CANCEL, signal.SIGKILL)
    assert process.wait(30) == 137


@pytest.mark.parametrize(("name", "code"), [("TERM", 0), ("USR2", 127)])
def test_a_job_that_saves_its_work_on_a_stop_is_still_recorded_as_stopped(frames, name, code):
    script = f"trap 'sleep 0.15 && echo saved; exit {code}' TERM; {WAITING}"
    attempt = frames.script(script, kill_grace=600, stop_signals=(name,))
    process = attempt.start()
    wait_until(lambda: any(_is_job_sleep(pid) for pid in frames.running()))

    process.send_signal(signal.Signals[f"SIG{name}"])

    assert process.wait(30) == code
    assert attempt.stdout.read_text() == "saved\n"
    ended = attempt.look().exit
    assert (ended.code, ended.stopped) == (code, Stopped.SIGNAL)


def _is_job_sleep(pid):
    try:
        environ = Path(f"/proc/{pid}/environ").read_bytes()
        return b"JOBD_TOKEN=" in environ and Path(f"/proc/{pid}/comm").read_text() == "sleep\n"
    except OSError:
        return False


def test_a_warning_is_passed_on_and_is_not_the_end(frames):
    attempt = frames.script(f"trap 'exit 7' USR1; {WAITING}", forward_signals=True)
    process = attempt.start()
    attempt.pid("command")
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 7
    assert attempt.look().exit.stopped is None


def test_a_warning_just_after_the_fork_is_passed_on(frames):
    attempt = frames.script(f"trap 'exit 7' USR1; {WAITING}", forward_signals=True)
    process = pause_frame(attempt, 'become_command "$@" &')
    attempt.pid("command")
    process.send_signal(signal.SIGUSR1)
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 7


def test_the_output_of_an_earlier_run_is_not_taken_for_this_one(frames, tmp_path):
    (tmp_path / "out").write_text("an earlier run\n")
    script = "echo new; exec sleep 600"
    attempt = frames.attempt("sh", "-c", script, stdout=str(tmp_path / "out"), truncate=True)
    process = pause_frame(attempt, "open_outputs() {")
    read = partial(logs.read_live, str(attempt.stdout), 0, 100, str(attempt.dir))
    assert attempt.look().claim
    assert read() == b""
    process.send_signal(signal.SIGCONT)
    wait_until(read)
    assert read() == b"new\n"


def test_a_stop_that_reaches_the_command_first_is_recorded(frames):
    attempt = frames.script("trap 'exit 0' TERM; kill $$")
    process = pause_frame(attempt, "await_stop_signal() {")
    process.terminate()
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 0
    assert attempt.look().exit.stopped is Stopped.SIGNAL


def test_a_cancel_during_the_sweep_does_not_change_a_normal_exit(frames):
    leftover = "trap 'echo $$ > swept' TERM; echo $$ > leftover; while :; do sleep 0.05; done"
    attempt = frames.attempt(
        "sh", "-c", 'setsid sh -c "$0" & until [ -s leftover ]; do sleep 0.01; done', leftover,
        settings={"kill_grace": 600},
    )  # fmt: skip
    process = attempt.start()
    pid = attempt.pid("swept")

    markers = attempt.look(cancel=True, probe_lock=True)
    assert (markers.exit, markers.lock_held) == (None, True)
    process.terminate()
    os.kill(pid, signal.SIGKILL)

    assert process.wait(30) == 0
    assert attempt.look().exit.stopped is None


@pytest.mark.parametrize("stopped", [Stopped.SIGNAL, Stopped.CANCEL])
def test_the_watchdog_finishes_for_a_frame_that_was_killed(frames, stopped):
    attempt = frames.script(RESISTING + "wait")
    process = attempt.start()
    pids = resisters(attempt)
    attempt.look(cancel=stopped is Stopped.CANCEL)

    process.kill()
    wait_until(lambda: attempt.look().exit)

    assert not any(map(alive, pids))
    assert attempt.look().exit.stopped is stopped
    wait_until(lambda: not frames.running())


def test_the_command_is_a_child_of_the_frame_with_default_signals(frames):
    attempt = frames.attempt("grep", "-E", "^(PPid|SigIgn|SigBlk)", "/proc/self/status")
    attempt.run()
    status = dict(line.split(":\t") for line in attempt.stdout.read_text().splitlines())
    assert int(status["PPid"]) == attempt.process.pid
    assert (int(status["SigIgn"], 16) | int(status["SigBlk"], 16)) & 0x7FFFFFFF == 0


def test_a_frame_that_inherits_its_own_token_does_not_sweep_itself(frames):
    attempt = frames.script("exit 4")
    assert attempt.run(JOBD_TOKEN=attempt.dir.name) == 4


def test_an_attempt_with_a_longer_token_is_left_alone(frames):
    attempt = frames.script(
        "JOBD_TOKEN=${JOBD_TOKEN}x setsid sh -c 'echo $$ > other; exec sleep 600' &"
        "until [ -s other ]; do sleep 0.01; done"
    )
    assert attempt.run() == 0
    assert alive(attempt.pid("other"))


def test_it_carries_on_without_flock_and_setsid(frames, tmp_path):
    for tool in ["date", "env", "grep", "ln", "mkfifo", "mv", "rm", "sleep", "tr", "uname"]:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    attempt = frames.attempt(
        "sh", "-c", "trap '' TERM; sleep 600 & echo $! > child; wait",
        shared={"PATH": PATH}, settings={"poll_interval": 0.05},
    )  # fmt: skip
    process = attempt.start(PATH=str(tmp_path))
    child = attempt.pid("child")

    assert attempt.look(cancel=True).lockless
    assert process.wait(30) == 137

    assert not alive(child)
    assert attempt.look().exit.stopped is Stopped.CANCEL


@pytest.mark.parametrize(
    ("program", "changes", "code", "words"),
    [
        ("no\nsuch", {}, 127, "the program no\nsuch was not found"),
        ("/etc/passwd", {}, 126, "the program /etc/passwd is not executable"),
        ("true", {"env": {"PATH": "/nowhere"}}, 127, "the program true was not found"),
        ("true", {"cwd": "/no/where"}, 127, "the directory /no/where does not exist"),
        ("true", {"cwd": "/etc/passwd"}, 126, "cannot enter the directory /etc/passwd"),
        ("true", {"stdout": "/no/out"}, 126, "cannot open the output file /no/out: "),
    ],
)
def test_a_command_that_cannot_start_says_why(frames, program, changes, code, words):
    attempt = frames.attempt(program, **changes)
    assert attempt.run() == code
    ended = attempt.look().exit
    assert ended.code == code
    assert ended.error.startswith(words)
    assert words.replace("\n", "?") in attempt.stderr.read_text()


def test_an_unopenable_stderr_is_named_in_the_marker(frames):
    attempt = frames.attempt("true", stderr="/no/err")
    assert attempt.run() == 126
    assert "/no/err" in attempt.look().exit.error


@pytest.mark.parametrize(("truncate", "kept"), [(True, ""), (False, "old\n")])
def test_both_streams_can_share_a_file_that_the_node_names(frames, tmp_path, truncate, kept):
    pattern = f"{tmp_path}/{{env:NATIVE}}_{{env:INDEX}}.out"
    file = tmp_path / "4 2\n_7.out"
    file.write_text("old\n")
    attempt = frames.attempt(
        "sh", "-c", "echo 1; echo 2 >&2; echo 3",
        stdout=pattern, stderr=pattern, truncate=truncate, env={"INDEX": "7"},
    )  # fmt: skip
    attempt.run(NATIVE="4 2\n", INDEX="0")
    assert file.read_text() == f"{kept}1\n2\n3\n"
    assert attempt.look().claim.stdout == str(file)


def test_the_layers_of_the_environment(frames):
    attempt = frames.attempt(
        "env", "-0",
        shared={"B": "shared", "C": "shared", "H": "shared", "BASH_FUNC_module%%": "() { :\n}"},
        env={"C": "own", "I": "own"},
        settings={"unset": ("H", "I")},
    )  # fmt: skip
    attempt.run(A="node", B="node", C="node", H="node", I="node")
    seen = environment_of(attempt)
    assert [seen.get(name) for name in "ABCHI"] == ["node", "shared", "own", None, "own"]
    assert seen["BASH_FUNC_module%%"] == "() { :\n}"
    assert seen["JOBD_TOKEN"] == attempt.dir.name


@pytest.mark.parametrize("name", ["a=b", "-x", "-a=b"])
def test_odd_program_names(frames, tmp_path, name):
    (tmp_path / name).symlink_to(shutil.which("printenv"))
    attempt = frames.attempt(name, "odd%%", shared={"PATH": str(tmp_path), "odd%%": "kept"})
    assert attempt.run() == 0
    assert attempt.stdout.read_text() == "kept\n"


def test_each_slot_of_an_array_finds_its_own_launch(frames):
    launches = [launch(frames.layout, job, "echo", str(job), "x" * 2000) for job in range(1, 41)]
    attempts = frames.submit(launches, first_slot=1)
    files = Path(frames.layout.submission(attempts[0].token)).glob("launches.*")
    second = sorted(int(file.suffix[1:]) for file in files)[1]

    for slot in (0, second - 1, second, 39):
        assert attempts[slot].run(SLOT=str(slot + 1)) == 0
        assert attempts[slot].stdout.read_text().split()[0] == str(slot + 1)
    assert attempts[0].run(SLOT="41") == 1
    assert sum(attempt.look().claim is not None for attempt in attempts) == 4


TEXT = st.text(
    st.sampled_from(" \t\n\r'\"\\$`%*?[]{}()!#;&|<>~=-\x01\x7fé日")
    | st.characters(codec="utf-8", min_codepoint=1),
    max_size=12,
)


@settings(
    max_examples=12, derandomize=True, deadline=None, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
@given(arguments=st.lists(TEXT, max_size=8), name=TEXT, value=TEXT)
def test_any_text_arrives_unchanged(frames, tmp_path, arguments, name, value):
    name = "v" + name.replace("=", "").replace("/", "")
    (cwd := tmp_path / name).mkdir(exist_ok=True)
    common = {"cwd": str(cwd), "stdout": f"{cwd}/{name}", "truncate": True}

    attempt = frames.attempt("printf", r"%s\0", "first", *arguments, **common)
    assert attempt.run() == 0
    assert attempt.stdout.read_bytes().decode().split("\0") == ["first", *arguments, ""]

    attempt = frames.attempt("env", "-0", shared={name: value}, env={f"{name}2": value}, **common)
    assert attempt.run() == 0
    seen = environment_of(attempt)
    assert (seen[name], seen[f"{name}2"], seen["PWD"]) == (value, value, str(cwd))


def test_the_frames_tools_do_not_inherit_the_jobs_output(frames):
    # On a network mount each of them would wait at its exit until that output had been sent.
    attempt = frames.script(WAITING)
    running = attempt.start()
    attempt.pid("command")
    wait_until(lambda: not {"3", "4"} & set(os.listdir(f"/proc/{running.pid}/fd")))
