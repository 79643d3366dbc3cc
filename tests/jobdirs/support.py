"""Running real frames, and looking at real processes."""

import itertools
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from jobd.jobdirs import frame
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.layout import STREAMS, Layout
from jobd.jobdirs.markers import inspect
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Inspection, Launch, Markers

SETTINGS = FrameSettings(kill_grace=0.2, poll_interval=600, slot_variable="SLOT")
PATH = "/usr/bin:/bin"
WAITING = "echo $$ > command; while :; do sleep 600 & wait; done"
# A child that has only just been forked can swallow a signal, so these children end by themselves.
NAPPING = "echo $$ > command; while :; do sleep 0.05; done"


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def carrying(variable: str) -> list[int]:
    """The live processes that have this NAME=VALUE in their environment."""
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable.encode() in environ.read_bytes().split(b"\0"):
                found.append(int(environ.parent.name))
    return found


def launch(layout: Layout, job: int, *argv: str, **changes) -> Launch:
    stdout, stderr = (layout.log(job, 1, stream) for stream in STREAMS)
    plain = Launch(
        job=job, attempt=1, index=None, argv=argv, cwd=layout.workdir(job), stdout=stdout,
        stderr=stderr, truncate=False, environment="shared", env={},
    )  # fmt: skip
    return replace(plain, **changes)


def environment_of(attempt):
    entries = attempt.stdout.read_bytes().decode().split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def pause_frame(attempt, line):
    """Makes the frame stop itself after that line of its text, and starts it."""
    entry = Path(frame.entry(attempt.frames.layout, attempt.token))
    before, after = entry.read_text().split(f"{line}\n")
    entry.write_text(f"{before}{line}\nkill -STOP $$\n{after}")
    process = attempt.start()
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    return process


class Attempt:
    def __init__(self, frames: "Frames", token: str, launch: Launch) -> None:
        self.frames, self.token, self.launch = frames, token, launch
        self.dir = Path(frames.layout.job_dir(launch.job, token))
        self.workdir = Path(frames.layout.workdir(launch.job))
        self.stdout, self.stderr = Path(launch.stdout), Path(launch.stderr)

    def start(self, **env: str) -> subprocess.Popen:
        self.process = subprocess.Popen(
            [frame.entry(self.frames.layout, self.token)],
            env={"PATH": PATH, "TEST_RUN": self.frames.run, **env},
            stdin=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        self.frames.processes.append(self.process)
        return self.process

    def run(self, **env: str) -> int:
        return self.start(**env).wait(30)

    def look(self, **steps: bool) -> Markers:
        [markers] = inspect(self.frames.layout, [Inspection(self.launch.job, self.token, **steps)])
        assert isinstance(markers, Markers), markers
        return markers

    def pid(self, name: str) -> int:
        """Waits for the job to write a process id into that file."""
        file = self.workdir / name
        wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
        return int(file.read_text())


class Frames:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.shell = "/bin/sh"
        self.run = os.urandom(6).hex()  # Tokens are looked for across the whole machine.
        self.processes: list[subprocess.Popen] = []
        self._jobs = itertools.count(1)

    def submit(self, launches, shared=None, **settings) -> list[Attempt]:
        token = f"{self.run}{launches[0].job}"
        prepare(self.layout, token, [Preparation(each.job) for each in launches], {})
        environments = {"shared": shared or {}}
        frame.write(self.layout, token, launches, environments, replace(SETTINGS, **settings))
        entry = Path(frame.entry(self.layout, token))
        entry.write_text(entry.read_text().replace("#!/bin/sh", f"#!{self.shell}", 1))
        return [Attempt(self, token, each) for each in launches]

    def attempt(self, *argv: str, shared=None, settings=None, **changes) -> Attempt:
        launches = [launch(self.layout, next(self._jobs), *argv, **changes)]
        return self.submit(launches, shared, **settings or {})[0]

    def script(self, text: str, **settings) -> Attempt:
        return self.attempt("sh", "-c", text, settings=settings)

    def running(self) -> list[int]:
        """Frames, their helpers, and jobs."""
        return carrying(f"TEST_RUN={self.run}")

    def close(self) -> None:
        for pid in self.running():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes:
            process.wait()
