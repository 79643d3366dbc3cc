"""The simulated node. It really runs the scripts in the queue, so that the real frame runs."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobd.conformance.queue import Entry, Queue, Stage
from jobd.conformance.standin import StandIn


@dataclass
class _Run:
    process: subprocess.Popen[bytes]
    kill_at: float | None = None  # Set once it has been told to stop.

    def send(self, name: str) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.Signals[f"SIG{name}"])


class Node:
    def __init__(self, folder: Path, stand_in: type[StandIn]) -> None:
        self._folder = folder
        self._stand_in = stand_in
        self._runs: dict[tuple[int, int | None], _Run] = {}

    def step(self, queue: Queue) -> None:
        """Brings the processes into line with the queue, and the queue with them."""
        for entry in queue.live:
            if entry.script is None:
                continue
            if run := self._runs.get((entry.id, entry.slot)):
                if (status := run.process.poll()) is not None:
                    self._finish(entry, status)
                elif not queue.deaf:
                    self._signal(entry, run)
            elif entry.stage is Stage.QUEUED and not queue.paused:
                self._start(entry, entry.script, queue)

    def close(self) -> None:
        """A frame that is told to stop ends its command first, wherever that has gone."""
        for run in self._runs.values():
            run.send(self._stand_in.stop_signal)
            run.send("CONT")
        for run in self._runs.values():
            try:
                run.process.wait(self._stand_in.kill_wait)
            except subprocess.TimeoutExpired:
                run.send("KILL")
                run.process.wait()

    def _start(self, entry: Entry, script: str, queue: Queue) -> None:
        entry.stage, entry.started_at = Stage.RUNNING, time.time()
        entry.node, *entry.later_nodes = queue.placement
        path = self._folder / f"script.{entry.id}.{entry.slot}"
        path.write_text(script)
        first_line = script.partition("\n")[0]
        interpreter = shlex.split(first_line[2:]) if first_line.startswith("#!") else ["/bin/sh"]
        env = {"PATH": os.defpath} | entry.env | self._stand_in(queue).variables(entry)
        with open(self._folder / "output", "ab") as output:
            process = subprocess.Popen(
                [*interpreter, path, *entry.arguments], env=env, cwd=entry.cwd,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        self._runs[entry.id, entry.slot] = _Run(process)

    def _signal(self, entry: Entry, run: _Run) -> None:
        while entry.signals:
            run.send(entry.signals.pop(0))
        if run.kill_at is None and entry.stage is Stage.LEAVING:
            run.kill_at = time.monotonic() + self._stand_in.kill_wait
            run.send(self._stand_in.stop_signal)
            run.send("CONT")
        elif run.kill_at is not None and time.monotonic() > run.kill_at:
            run.send("KILL")

    def _finish(self, entry: Entry, status: int) -> None:
        del self._runs[entry.id, entry.slot]
        if entry.evicted and not entry.cancelled:
            entry.stage, entry.evicted, entry.requeues = Stage.QUEUED, False, entry.requeues + 1
            entry.node, entry.started_at, entry.submitted_at = None, None, time.time()
        else:
            entry.stage, entry.ended_at = Stage.ENDED, time.time()
            entry.exit_code, entry.signal = (status, None) if status >= 0 else (None, -status)
