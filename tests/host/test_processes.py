import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from jobd.host import processes
from tests.harness import until


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(argv, start_new_session=True, **options) as child:
        try:
            yield child
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def test_a_hostile_name_does_not_shift_the_fields(tmp_path):
    program = tmp_path / "a) Z 1 1 (\n"
    program.symlink_to(shutil.which("sh"))
    with running(program, "-c", "read line", stdin=subprocess.PIPE) as child:
        found = processes.find(child.pid)
        assert (found.parent, found.session, found.alive) == (os.getpid(), child.pid, True)


def test_a_zombie_is_not_alive_and_a_reaped_process_is_not_found():
    with running("true") as child:
        until(lambda: not processes.find(child.pid).alive)
        child.wait()
        assert processes.find(child.pid) is None


def test_a_process_lives_while_any_thread_does():
    code = (
        "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[100]).start();"
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    with (
        running(sys.executable, "-c", code) as child,
        open(f"/proc/{child.pid}/stat", "rb") as stat,
    ):
        until(lambda: b") Z " in os.pread(stat.fileno(), 100, 0))
        assert processes.find(child.pid).alive


@pytest.mark.parametrize("python_has_pidfds", [True, False])
def test_a_reused_pid_is_neither_found_nor_signalled(python_has_pidfds, monkeypatch):
    if not python_has_pidfds:
        monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    with running("sleep", "100") as child:
        real = processes.find(child.pid)
        assert processes.find_again(child.pid, real.start - 1) is None
        assert processes.find_again(child.pid, real.start).pid == child.pid

        processes.send(real._replace(start=real.start - 1), signal.SIGKILL)
        processes.send(real, signal.SIGTERM)
        assert child.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("kernel_lists_children", [True, False])
def test_descendants_are_found_at_any_depth(kernel_lists_children, monkeypatch):
    if not kernel_lists_children:
        monkeypatch.setattr(os.path, "exists", lambda path: False)
    script = "(sleep 100 & echo $!; wait) & wait"
    with running("sh", "-c", script, stdout=subprocess.PIPE) as child:
        deepest = int(child.stdout.readline())
        middle, last = processes.descendants([child.pid])
        assert (middle.parent, last.parent, last.pid) == (child.pid, middle.pid, deepest)


def test_owner_environment_and_open_files(tmp_path):
    with (
        open(tmp_path / "out", "w") as out,
        running("/bin/sleep", "100", env={"A": "b c"}, stdout=out) as child,
    ):
        until(lambda: b"A=b c" in processes.environment(child.pid))
        assert processes.owner(child.pid) == os.getuid()
        assert out.name in processes.open_files(child.pid)
