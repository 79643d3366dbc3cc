"""One attempt, from its claim until no process of it is left. Part of a runner.

The runner is a subreaper with one job at a time, so the job is exactly the runner's descendants,
and it is gone exactly when the runner has no child.
"""

import errno
import fcntl
import math
import os
import signal
import time
from contextlib import suppress

from jobd.drivers.local import tree
from jobd.drivers.local.command import UNUSABLE, CannotStart, Command
from jobd.drivers.local.protocol import Order
from jobd.host import processes
from jobd.host.cgroups import Cgroup
from jobd.jobdirs import attrs, caches, markerfiles

Fields = dict[str, object]

_SAMPLE_INTERVAL = 0.5
_FIRST_KILL_PAUSE = 0.01
_LONGEST_KILL_PAUSE = 1.0
_MOUNT_FAULTS = (errno.ESTALE, errno.ENOTCONN)
_PASSING_FAULTS = (*_MOUNT_FAULTS, errno.ENOSPC, errno.EDQUOT)
_MOUNT_PAUSE = 1.0


class Confinement:
    """A runner's own cgroup. The runner lives in one child of it, and each attempt in another."""

    def __init__(self, parent: Cgroup, name: str, uid: int) -> None:
        self.top = parent.child(name)
        self.top.create()
        self.home = self.top.child("runner")
        self.home.create()
        self.home.enter()
        # Only now, since the runner may have begun in `parent`, which has to be empty for this.
        parent.offer_memory_control()
        self.top.offer_memory_control()
        self.top.delegate(uid)
        self.home.delegate(uid)


class Execution:
    def __init__(self, order: Order, confinement: Confinement | None) -> None:
        self.order = order
        self.began = time.monotonic()
        self.claim: Fields = {
            "maker": "runner",
            "host": os.uname().nodename,
            "boot_id": processes.boot_id(),
            "at": time.time(),
        }
        self._confinement = confinement
        self._cgroup: Cgroup | None = None
        self._lock: int | None = None
        self._claimed = False
        self._pid = 0
        self._running = False  # The command itself, whatever its children do.
        self._exit: Fields = {}
        self._wall_seconds: float | None = None
        self._cpu_seconds = 0.0
        self._max_rss = 0
        self._time_limit = order["time_limit"] or math.inf
        self._suspended_at: float | None = None
        self._seconds_suspended = 0.0
        self._heeded_vacate = False
        self._sample_at = self._kill_at = self._grace_ends_at = math.inf
        self._kill_pause = _FIRST_KILL_PAUSE

    def begin(self) -> bool:
        """False if someone else has the claim, or `jobs_dir` cannot take one just now."""
        command = Command(self.order)
        if (command.stdout, command.stderr) != (self.order["stdout"], self.order["stderr"]):
            self.claim |= {"stdout": command.stdout, "stderr": command.stderr}
        try:
            self._claimed = self._take_claim()
            if not self._claimed:
                self._unlock()
                return False
            if self._told_to_vacate():
                self._exit["noticed"] = True
            else:
                self._make_tmpdir()
                self._spawn(command)
        except CannotStart as refusal:
            self.refuse(refusal)
        return True

    def refuse(self, refusal: CannotStart) -> None:
        self._exit = {"code": refusal.code, "error": str(refusal)}

    @property
    def is_in_worker(self) -> bool:
        return self.order.get("in_worker", False)

    @property
    def suspended(self) -> bool:
        return self._suspended_at is not None

    @property
    def due(self) -> float:
        """When `advance` is next needed, unless a child ends first."""
        return min(self._time_limit_at, self._sample_at, self._kill_at, self._grace_ends_at)

    def advance(self) -> bool:
        """Does what is due. False once no process is left."""
        if not self._reap():
            return False
        now = time.monotonic()
        if not self._running or now >= self._grace_ends_at:
            self._terminate()
        elif now >= self._time_limit_at:
            self.stop("time-limit")
        elif now >= self._sample_at:
            self._sample_memory()
        if now >= self._kill_at:
            self._kill()
        return True

    def stop(self, why: str) -> None:
        if self._command_runs():  # One that has already exited keeps its own result.
            self._exit.setdefault("stopped", why)
            self._terminate()

    def evict(self, with_grace: bool = True) -> None:
        """The runner has been told to end."""
        if not self.is_in_worker:
            self.stop("signal")
        elif self._running and not with_grace:
            self._exit.setdefault("stopped", "signal")
            self._terminate()
        elif self._running and "stopped" not in self._exit:
            # A worker's processes are signalled together, so an exit just now is no result.
            self._exit["stopped"] = "signal"
            grace = self.order["eviction_grace"] or 0
            self._grace_ends_at = time.monotonic() + grace
            if grace:
                self.resume()
                with suppress(OSError), open(f"{self.order['dir']}/{markerfiles.VACATE}", "a"):
                    self.heed_vacate()

    def finish(self) -> Fields:
        """Writes the exit marker, and returns the fields of a `finished` message."""
        if self._cgroup is not None:
            if self.order["memory"] and self._cgroup.ran_out_of_memory():
                self._exit.setdefault("stopped", "out-of-memory")
            self._cgroup.remove()
        if "tmpdir" in self.order:
            with suppress(OSError):
                os.rmdir(self.order["tmpdir"])
        usage: Fields = {}
        if self._wall_seconds is not None:
            usage = _usage(self._cpu_seconds, self._wall_seconds, self._max_rss)
        self._exit["at"] = time.time()
        fields: Fields = {"claim": self.claim, "exit": self._exit | {"usage": usage}}
        if self._claimed:
            fields["failed"] = self._note(markerfiles.FAILED)
            fields["killed"] = self._note(markerfiles.KILLED)
            # With a full disk or no directory, the message still carries the result.
            with suppress(OSError):
                markerfiles.write_exit(self.order["dir"], self._exit | usage)
            with suppress(OSError):
                fields["attrs"] = attrs.read(self.order["attrs"]).values
        self._unlock()
        return fields

    # Requests

    def heed_vacate(self) -> None:
        """Acts once. The top process alone gets the signal, so that its child can finish."""
        with suppress(OSError):  # This host may remember that it was missing at the start.
            caches.refresh(f"{self.order['dir']}/{markerfiles.VACATE}")
        if self._heeded_vacate or self._ending or not self._told_to_vacate():
            return
        self._heeded_vacate = True
        if (number := self.order["notice_signal"]) and self._command_runs():
            with suppress(PermissionError):
                os.kill(self._pid, number)
                self._exit["noticed"] = True

    def signal_group(self, number: int) -> None:
        if self._command_runs():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def suspend(self) -> None:
        if not (self.suspended or self._ending):
            self._suspended_at = time.monotonic()
            tree.freeze()

    def resume(self) -> None:
        if self._suspended_at is not None:
            self._seconds_suspended += time.monotonic() - self._suspended_at
            self._suspended_at = None
            tree.thaw()

    def limit_time(self, seconds: float) -> None:
        """Counted from the start, not from now."""
        self._time_limit = seconds

    def status(self) -> Fields:
        """The fields of a `status` message."""
        members, now = tree.members(), time.monotonic()
        cpu_seconds = self._cpu_seconds + sum(map(tree.cpu_seconds, members))
        self._max_rss = max([self._max_rss, *(process.rss for process in members)])
        suspended = self._seconds_suspended + now - (self._suspended_at or now)
        details = {
            "pid": self._pid,
            "runner_pid": os.getpid(),
            "processes": sum(process.alive for process in members),
            "cpus": self.order["cpus"],
            "memory_bytes": self.order["memory"] or None,
            "gpus": ",".join(self.order["devices"]) or None,
            "cgroup": self._cgroup and self._cgroup.path,
            "time_limit_seconds": None if self._time_limit == math.inf else self._time_limit,
            "suspended_seconds": round(suspended, 3),
        }
        return {
            "usage": _usage(cpu_seconds, now - self.began, self._max_rss),
            "details": {key: str(value) for key, value in details.items() if value is not None},
        }

    # Starting

    def _take_claim(self) -> bool:
        folder = self.order["dir"]
        lock = f"{folder}/{markerfiles.LOCK}"
        try:
            # Making files is most of a brief job's cost, so the lock is also the claim's draft.
            try:
                markerfiles.write_new(lock, self.claim)
            except FileExistsError:
                self._hold(lock)
                return markerfiles.take_claim(folder, self.claim)
            self._hold(lock)
            return markerfiles.claim_with(lock, folder)
        except OSError as error:
            # That is no fault of the job's. The daemon voids it when it can, and sends it again.
            unmounted = error.errno == errno.ENOENT and not os.path.isdir(os.path.dirname(folder))
            if unmounted or error.errno in _PASSING_FAULTS:
                return False
            message = f"cannot use the job directory {folder}: {error.strerror}"
            raise CannotStart(UNUSABLE, message) from None

    def _hold(self, lock: str) -> None:
        """This comes first, so that a claim beside a free lock means that we have left."""
        self._lock = os.open(lock, os.O_RDONLY | os.O_NONBLOCK)
        os.set_inheritable(self._lock, True)
        with suppress(OSError):  # Some mounts have no locks, and the ledger knows better.
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def _make_tmpdir(self) -> None:
        if folder := self.order.get("tmpdir"):
            try:
                os.makedirs(folder, mode=0o700, exist_ok=True)
            except OSError as error:
                raise CannotStart(UNUSABLE, f"cannot make {folder}: {error.strerror}") from None

    def _spawn(self, command: Command) -> None:
        confinement, memory = self._confinement, self.order["memory"]
        self._pid = self._spawn_inside(confinement, command) if confinement else command.spawn()
        self._running = True
        if memory and not (self._cgroup and self._limit_memory(self._cgroup)):
            self._sample_at = self.began + _SAMPLE_INTERVAL

    def _spawn_inside(self, confinement: Confinement, command: Command) -> int:
        """posix_spawn cannot choose a cgroup, so the runner steps in and out again."""
        self._cgroup = confinement.top.child(f"{self.order['job']}-{self.order['token']}")
        try:
            self._cgroup.create()
            self._cgroup.enter()
        except OSError as error:
            message = f"cannot use the cgroup {self._cgroup.path}: {error.strerror}"
            raise CannotStart(UNUSABLE, message) from None
        try:
            return command.spawn()
        finally:
            confinement.home.enter()

    def _limit_memory(self, cgroup: Cgroup) -> bool:
        """Comes after the runner has stepped out, or a small limit could kill the runner too."""
        try:
            cgroup.limit_memory(self.order["memory"])
        except OSError:
            return False  # The controller is not there.
        return True

    # Watching and ending

    @property
    def _ending(self) -> bool:
        return self._kill_at != math.inf

    @property
    def _time_limit_at(self) -> float:
        if self.suspended or self._ending:
            return math.inf
        return self.began + self._seconds_suspended + self._time_limit

    def _told_to_vacate(self) -> bool:
        return os.access(f"{self.order['dir']}/{markerfiles.VACATE}", os.F_OK)

    def _command_runs(self) -> bool:
        """While it does, its pid cannot be another's."""
        self._reap()
        return self._running

    def _reap(self) -> bool:
        """Says whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            self._max_rss = max(self._max_rss, usage.ru_maxrss * 1024)
            if self._running and pid == self._pid:
                self._running = False
                self._wall_seconds = time.monotonic() - self.began
                code = os.waitstatus_to_exitcode(status)
                self._exit |= {"code": code} if code >= 0 else {"signal": -code}

    def _sample_memory(self) -> None:
        found, limit = tree.members(), self.order["memory"]
        self._sample_at = time.monotonic() + _SAMPLE_INTERVAL
        # The cheap sum counts a shared page many times, so it can only acquit.
        if sum(process.rss for process in found) > limit < sum(map(processes.memory_share, found)):
            self.stop("out-of-memory")
            self._kill()  # With a grace period it could go on to exhaust the machine.

    def _terminate(self) -> None:
        """Only once, which spares what a job starts in order to save its work."""
        if not self._ending:
            self._sample_at = self._grace_ends_at = math.inf
            self._suspended_at = None
            self._kill_at = time.monotonic() + self.order["kill_grace"]
            tree.terminate(self._pid)

    def _kill(self) -> None:
        if self._cgroup is not None:
            self._cgroup.kill()
        tree.send(signal.SIGKILL)
        # Again soon for those born meanwhile, and ever less often for those that cannot die.
        self._kill_at = time.monotonic() + self._kill_pause
        self._kill_pause = min(2 * self._kill_pause, _LONGEST_KILL_PAUSE)

    def _note(self, name: str) -> str | None:
        """Sits out a broken mount as it would a hung one, or a good result would be spoiled."""
        while True:
            try:
                return markerfiles.read_note(self.order["dir"], name)
            except OSError as error:
                if error.errno not in _MOUNT_FAULTS:
                    return f"cannot read {name}: {error.strerror}"  # It may be there: failure wins.
            time.sleep(_MOUNT_PAUSE)

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)


def _usage(cpu_seconds: float, wall_seconds: float, max_rss: int) -> Fields:
    return {
        "cpu_seconds": round(cpu_seconds, 6),
        "wall_seconds": round(wall_seconds, 6),
        "max_rss_bytes": max_rss,
    }
