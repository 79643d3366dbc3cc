"""Ending what is left of an attempt whose runner was killed.

Its processes have lost their common parent, so they must be recognised. Only the owner's are
signalled: nothing that a job does may make the daemon act with more rights than the job has.
"""

import os
import signal
import time
from functools import partial

from jobd.drivers.local.ledger import Entry, Record
from jobd.drivers.local.loop import Loop
from jobd.drivers.local.protocol import WORKER_TOKEN
from jobd.host import processes
from jobd.host.cgroups import Cgroup
from jobd.host.processes import Process
from jobd.jobdirs.markerfiles import ID_VARIABLES, LOCK

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5
_ID_PREFIXES = tuple(f"{name}=".encode() for name in ID_VARIABLES)


class Leftovers:
    def __init__(self, runner: Entry, record: Record, just_died: bool) -> None:
        self._runner = runner
        self._name = f"{record.job}-{record.token}"
        self._tokens = {f"{name}={self._name}".encode() for name in ("JOBD_TOKEN", WORKER_TOKEN)}
        self._native_ids = {each.encode() for each in record.native_ids}
        self._cgroup = Cgroup(record.cgroup) if record.cgroup else None
        # The command began in the runner's session. Long after, the number may be another's.
        self._sessions = {runner.pid} if just_died else set()
        self._known: set[tuple[int, int]] = set()

    async def end(self, kill_grace: float, loop: Loop) -> None:
        """Returns once none is left, however long that takes."""
        kill_at: float | None = None
        pause, empty_looks = _FIRST_PAUSE, 0
        # One look can miss a process in the middle of a fork or an exec.
        while empty_looks < 2:
            signals: tuple[int, ...] = ()
            if kill_at is None:
                signals = signal.SIGTERM, signal.SIGCONT
            elif time.monotonic() >= kill_at:
                signals = (signal.SIGKILL,)
            # Reading about a process can hang with it, on a dead mount.
            if await loop.in_thread(partial(self._signal, signals)):
                kill_at = kill_at or time.monotonic() + kill_grace
                pause, empty_looks = min(1.5 * pause, _LONGEST_PAUSE), 0
            else:
                pause, empty_looks = _FIRST_PAUSE, empty_looks + 1
            await loop.sleep(pause)

    def _signal(self, signals: tuple[int, ...]) -> bool:
        """Says whether any was found."""
        found = self._in_cgroup(self._cgroup) if self._cgroup else self._recognised()
        for process in found:
            if processes.owner(process.pid) == self._runner.uid:
                processes.send(process, *signals)
        return bool(found)

    def _in_cgroup(self, cgroup: Cgroup) -> list[Process]:
        return [process for pid in cgroup.pids() if (process := processes.find(pid))]

    def _recognised(self) -> list[Process]:
        # An older process, such as a login shell, is none of the job's whatever it carries.
        candidates = [
            process
            for process in processes.everything()
            if process.alive and process.start >= self._runner.start and process.pid != os.getpid()
        ]
        found = {process for process in candidates if self._is_marked(process)}
        sessions = (self._sessions | {process.session for process in found}) - {os.getsid(0)}
        found |= {process for process in candidates if process.session in sessions}
        below = processes.descendants(process.pid for process in found)
        living = {process.pid: process for process in (*found, *below) if process.alive}
        # Remembered, since the ties by which they were found die with their relatives.
        self._known = {(process.pid, process.start) for process in living.values()}
        self._sessions = sessions & {process.session for process in living.values()}
        return list(living.values())

    def _is_marked(self, process: Process) -> bool:
        if (process.pid, process.start) in self._known:
            return True
        if processes.owner(process.pid) != self._runner.uid:
            return False
        environment = processes.environment(process.pid)
        # A batch job that it has submitted inherits the token, but gets an id of its own.
        ids = {entry for entry in environment if entry.startswith(_ID_PREFIXES)}
        if not self._tokens.isdisjoint(environment) and ids <= self._native_ids:
            return True
        lock = f"/{self._name}/{LOCK}"
        return any(path.endswith(lock) for path in processes.open_files(process.pid))
