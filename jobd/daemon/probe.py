"""`jobd check --probe`: a real job on each backend, under a daemon that exists only for that.

It has its own state directory, and so its own tokens. No other daemon takes its jobs for strays.
"""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jobd.client.connection import Connection, Json
from jobd.client.launch import LaunchError, last_words
from jobd.client.temporary import serving
from jobd.config import Config
from jobd.daemon.findings import Finding
from jobd.host.processes import boot_id
from jobd.jobdirs import markers, stamp
from jobd.jobdirs.layout import STAMP, Layout
from jobd.jobdirs.records import Inspection, Markers
from jobd.wire.errors import JobdError
from jobd.wire.states import Reason, State
from jobd.wire.units import format_duration

# It writes a file that this host reads, and waits for one that this host writes. Listing the
# folder makes an NFS client forget that it found the name missing.
_SCRIPT = """
echo "token=${JOBD_TOKEN#*-}" >"$JOBD_ATTRS"
until ls >/dev/null && [ -e go ]; do sleep 1; done
"""
_JOB = {"name": "probe", "command": ["sh", "-c", _SCRIPT], "time_limit": "5m"}
_BRISK = {"poll_interval": "2s"}
_CANCEL_SECONDS = 30.0


class _Probe:
    """One backend's job."""

    def __init__(self, backend: str, daemon: Connection, jobs_dir: Path) -> None:
        self.backend = backend
        self._daemon = daemon
        self._jobs_dir = jobs_dir
        self._job: Json = {}
        self._refusal: str | None = None
        self._seen: Markers | None = None  # While it was running.

    def submit(self) -> None:
        try:
            self._job = self._daemon.post("/v1/jobs", _JOB | {"backend": self.backend})
        except JobdError as error:
            self._refusal = error.message

    def advance(self) -> bool:
        """Whether there is nothing more to wait for."""
        if self._refusal is not None:
            return True
        job = self._job = self._daemon.get(f"/v1/jobs/{self._job['id']}")
        if self._seen is None and job["state"] == State.RUNNING and "token" in job["attrs"]:
            root = self._jobs_dir
            layout = Layout(str(root), (root / STAMP).read_text(), os.geteuid())
            look = Inspection(job["id"], job["attrs"]["token"], probe_lock=True)
            if isinstance(seen := markers.inspect(layout, [look])[0], Markers):
                self._seen = seen
                Path(job["workdir"], "go").touch()
        return bool(job["state"] in (State.SUCCEEDED, State.FAILED, State.CANCELLED))

    def findings(self, shared_locks: bool, timeout: float) -> Iterator[Finding]:
        job, subject = self._job, f"job on {self.backend}"
        if self._refusal is not None:
            yield Finding(subject, False, self._refusal)
        elif job["state"] == State.SUCCEEDED and self._seen is not None:
            yield Finding(subject, True, f"it ran on {job['host']}")
            yield from _judge(self.backend, self._seen, shared_locks)
        elif job["ended_at"] is None:
            why = f": {job['message']}" if job["message"] else ""
            words = f"it was still {job['state']} after {format_duration(timeout)}{why}"
            yield Finding(subject, False, words, timed_out=True)
        else:
            yield Finding(subject, False, job["message"] or "it ended too early")
            if job["reason"] == Reason.LOST and job["started_at"] is None:
                words = "not shared, it seems: the job ended and had written nothing there"
                yield Finding(f"jobs_dir on {self.backend}", False, words)


def _judge(backend: str, seen: Markers, shared_locks: bool) -> Iterator[Finding]:
    """What a running job's markers show, for one that went on to succeed."""
    folder, locks, claim = f"jobs_dir on {backend}", f"locks on {backend}", seen.claim
    # By the kernel and not by name, since containers on one machine share its files and locks.
    if claim is None or claim.boot_id in (None, boot_id()):
        words = "not tested across hosts, since the job ran on this one"
        yield Finding(folder, True, words)
        yield Finding(locks, True, words)
        return
    node = claim.node or claim.host
    yield Finding(folder, True, f"shared with {node}, in both directions")
    if seen.lock_held:
        advice = "" if shared_locks else "; if every node mounts it alike, set shared_locks = true"
        yield Finding(locks, True, f"they cross from {node} to this host{advice}")
    else:
        fault = "cannot be taken on" if seen.lockless else "do not cross to this host from"
        advice = "set shared_locks = false" if shared_locks else "leave shared_locks off"
        yield Finding(locks, not shared_locks, f"they {fault} {node}; {advice}")


def probe(
    config: Config, parent: str, shared_locks: Mapping[str, bool], timeout: float
) -> list[Finding]:
    """`shared_locks` has that setting for each backend to probe. Its files go under `parent`."""
    findings: list[Finding] = []
    all_gone = True
    with _interruptible(), tempfile.TemporaryDirectory(prefix="jobd-probe-") as folder:
        log, jobs_dir = Path(folder, "daemon.log"), Path(parent, Path(folder).name + "-jobs")
        # No hooks, listeners or other users: those belong to the site's own daemon.
        settings = {
            "jobs_dir": jobs_dir,
            "plugin_dirs": config.plugin_dirs,
            "backends": {name: config.backends[name] | _BRISK for name in shared_locks},
        }
        try:
            with log.open("wb") as output, serving(Path(folder), settings, output) as daemon:
                try:
                    all_gone = False
                    findings += _run(daemon, jobs_dir, shared_locks, timeout)
                finally:
                    all_gone = _cancel_all(daemon)
        except LaunchError:
            findings.append(Finding("probe", False, last_words(str(log), 0)))
        except (JobdError, OSError, stamp.Unusable) as error:
            findings.append(Finding("probe", False, str(error)))
        finally:
            if all_gone:
                shutil.rmtree(jobs_dir, ignore_errors=True)
    if jobs_dir.exists():
        words = f"{jobs_dir} is left; remove it once the batch system has no job from it"
        findings.append(Finding("probe", False, words))
    return findings


def _run(
    daemon: Connection, jobs_dir: Path, shared_locks: Mapping[str, bool], timeout: float
) -> list[Finding]:
    deadline = time.monotonic() + timeout
    waiting = probes = [_Probe(name, daemon, jobs_dir) for name in shared_locks]
    for each in probes:
        each.submit()
    while (waiting := [p for p in waiting if not p.advance()]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [found for p in probes for found in p.findings(shared_locks[p.backend], timeout)]


def _cancel_all(daemon: Connection) -> bool:
    """Whether every job is confirmed gone."""
    everything = {"select": {"name": _JOB["name"]}}
    with suppress(JobdError):
        daemon.post("/v1/jobs/cancel", everything)
        daemon.post("/v1/jobs/wait", everything | {"timeout_seconds": _CANCEL_SECONDS})
        jobs: Sequence[Json] = daemon.get("/v1/jobs")["jobs"]
        return all(job["ended_at"] is not None for job in jobs)
    return False


@contextmanager
def _interruptible() -> Iterator[None]:
    """So that these signals, like Ctrl-C, leave time to cancel the jobs."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
