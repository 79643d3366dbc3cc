"""`jobd check --probe`: a real job on each backend, under a daemon that exists only for that.

It has its own state directory, and so its own tokens. No other daemon takes its jobs for strays.
"""

import filecmp
import os
import shutil
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

import anyio

from jobd.client.connection import Connection, Json
from jobd.client.launch import LaunchError, last_words
from jobd.client.temporary import serving
from jobd.config import BackendSettings, Config
from jobd.daemon import judging
from jobd.daemon.exchange import Exchange
from jobd.daemon.findings import Finding
from jobd.daemon.visiting import Visitor
from jobd.host.agents import AgentError
from jobd.host.processes import boot_id
from jobd.jobdirs import markers, stamp
from jobd.jobdirs.layout import STAMP, Layout
from jobd.jobdirs.records import Inspection, Markers
from jobd.wire.errors import JobdError
from jobd.wire.states import Reason, State
from jobd.wire.text import plain_key
from jobd.wire.units import format_duration

_BRISK = {"poll_interval": "2s"}
_CANCEL_SECONDS = 30.0
_ALL = "1-1000000"  # A filter would leave workers out.


class Target(NamedTuple):
    """A backend to probe."""

    settings: BackendSettings
    nodes: int | None  # None asks for no number, and reports nothing about nodes.
    time_limit: str | None
    is_remote: bool = False


class _Probe(ABC):
    """One backend's job."""

    def __init__(self, backend: str, target: Target, daemon: Connection) -> None:
        self._backend = backend
        self._settings, self._nodes, self._time_limit, _ = target
        self._daemon = daemon
        self._job: Json = {}
        self._refusal: str | None = None
        self._awaited = ""
        self._has_been_seen = True

    @abstractmethod
    def _spec(self) -> Json: ...

    @abstractmethod
    def _about_files(self) -> Iterator[Finding]: ...

    def _while_running(self) -> str:
        """Does this end's part, and says what it is still waiting for."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Ends this end's part."""

    def submit(self) -> None:
        spec = self._spec() | {"name": "probe", "backend": self._backend}
        spec |= {"nodes": self._nodes, "time_limit": self._time_limit}
        try:
            self._job = self._daemon.post("/v1/jobs", spec)
        except JobdError as error:
            self._refusal = error.message

    def advance(self) -> bool:
        """Whether there is nothing more to wait for."""
        if self._refusal is not None:
            return True
        job = self._job = self._daemon.get(f"/v1/jobs/{self._job['id']}")
        self._awaited = self._while_running() if job["state"] == State.RUNNING else ""
        return bool(job["state"] in (State.SUCCEEDED, State.FAILED, State.CANCELLED))

    def findings(self, timeout: float) -> Iterator[Finding]:
        job, subject = self._job, f"job on {self._backend}"
        if self._refusal is not None:
            yield Finding(subject, False, self._refusal)
            return
        if job["state"] == State.SUCCEEDED and self._has_been_seen:
            yield Finding(subject, True, f"it ran on {job['host']}")
        elif job["ended_at"] is None:
            why = f": {why}" if (why := self._awaited or job["message"]) else ""
            words = f"it was still {job['state']} after {format_duration(timeout)}{why}"
            yield Finding(subject, False, words, timed_out=True)
        else:
            yield Finding(subject, False, job["message"] or "it ended too early")
            if job["reason"] == Reason.LOST and job["started_at"] is None:
                words = "not shared, it seems: the job ended and had written nothing there"
                yield Finding(f"jobs_dir on {self._backend}", False, words)
        # Also for a job that failed, since too short a `settle` may be why.
        yield from self._about_files()
        if job["state"] == State.SUCCEEDED and self._nodes is not None:
            yield from self._about_nodes(self._nodes)

    def _about_nodes(self, wanted: int) -> Iterator[Finding]:
        backend, names = self._backend, self._job["nodes"]
        yield judging.node_names(backend, wanted, names)
        try:
            listed = cast(list[Json], self._daemon.get(f"/v1/backends/{backend}/nodes"))
            yield judging.node_states(backend, names, {n["name"]: n["state"] for n in listed})
        except JobdError as error:
            yield judging.node_states(backend, names, error.message)


class _SharedProbe(_Probe):
    """Its job shares `jobs_dir` with this host, and the two try each other through it."""

    def __init__(self, backend: str, target: Target, daemon: Connection, jobs_dir: Path) -> None:
        super().__init__(backend, target, daemon)
        self._jobs_dir = jobs_dir
        self._exchange = Exchange(jobs_dir / f"exchange-{backend}")
        self._seen: Markers | None = None  # While it was running.
        self._has_been_seen = False

    def close(self) -> None:
        self._exchange.close()

    def _spec(self) -> Json:
        bin_dir = getattr(self._settings, "bin_dir", None) or ""
        return {"command": self._exchange.command(self._nodes or 1, bin_dir)}

    def _while_running(self) -> str:
        if self._seen is None:
            self._exchange.join()
            # Only then is it certain that the job has taken its lock.
            if self._exchange.lags("host") is None or not (seen := self._inspect()):
                return "this host had not yet seen the changes that it makes in jobs_dir"
            self._seen, self._has_been_seen = seen, True
            self._exchange.release()
        return ""

    def _inspect(self) -> Markers | None:
        """The markers of the attempt that has claimed the job."""
        root, job = self._jobs_dir, self._job["id"]
        layout = Layout(str(root), (root / STAMP).read_text(), os.geteuid())
        names = (name.partition("-") for name in os.listdir(layout.shard(job)))
        looks = [Inspection(job, token, probe_lock=True) for n, _, token in names if n == str(job)]
        for seen in markers.inspect(layout, looks):
            if isinstance(seen, Markers) and seen.claim and seen.claim.host:
                return seen
        return None

    def _about_files(self) -> Iterator[Finding]:
        if (seen := self._seen) is None:
            return
        claim, node = seen.claim, None
        # By the kernel and not by name, since containers on one machine share its files and locks.
        if claim is not None and claim.boot_id not in (None, boot_id()):
            node = claim.node or claim.host
        here, there = self._exchange.lags("host"), self._exchange.lags("node")
        if here is not None and there is not None:
            yield from judging.sharing(self._backend, node, seen, self._settings.shared_locks)
            yield judging.caching(self._backend, node, here, there, self._settings)

    def _about_nodes(self, wanted: int) -> Iterator[Finding]:
        yield from super()._about_nodes(wanted)
        if wanted > 1:
            yield judging.other_nodes(self._backend, wanted, self._exchange.other_nodes())


class _RemoteProbe(_Probe):
    """Its job is sent a file, and sends it back."""

    def __init__(self, backend: str, target: Target, daemon: Connection, jobs_dir: Path) -> None:
        super().__init__(backend, target, daemon)
        self._folder = jobs_dir / f"exchange-{backend}"
        self._folder.mkdir()
        (self._folder / "sent").write_bytes(os.urandom(1024))

    def _spec(self) -> Json:
        return {
            "command": ["cp", "sent", "returned"],
            "inputs": [str(self._folder / "sent")],
            "creates": ["returned"],
            "collect_to": str(self._folder),
        }

    def _about_files(self) -> Iterator[Finding]:
        if self._job["state"] == State.SUCCEEDED:
            ok = filecmp.cmp(self._folder / "sent", self._folder / "returned", shallow=False)
            words = f"a file went there, and came back {'whole' if ok else 'changed'}"
            yield Finding(f"files on {self._backend}", ok, words)


def probe(
    config: Config, parent: str, targets: Mapping[str, Target], timeout: float, visitor: Visitor
) -> list[Finding]:
    """Its files go under `parent`."""
    findings: list[Finding] = []
    all_gone = True
    with _interruptible(), tempfile.TemporaryDirectory(prefix="jobd-probe-") as folder:
        log, jobs_dir = Path(folder, "daemon.log"), Path(parent, Path(folder).name + "-jobs")
        far = {
            n: f"{root}/{jobs_dir.name}-{n}" for n, root in visitor.roots.items() if n in targets
        }
        tables = {name: config.backends[name] | _BRISK for name in targets}
        for name, root in far.items():
            tables[name] = {k: v for k, v in tables[name].items() if plain_key(k) != "jobs_dir"}
            tables[name]["jobs_dir"] = root
        visitor.lend(f"{folder}/state")
        # No hooks, listeners or other users: those belong to the site's own daemon.
        settings = {
            "jobs_dir": jobs_dir,
            "plugin_dirs": config.plugin_dirs,
            "backends": tables,
        }
        try:
            with log.open("wb") as output, serving(Path(folder), settings, output) as daemon:
                try:
                    all_gone = False
                    findings += _run(daemon, jobs_dir, targets, timeout)
                finally:
                    all_gone = _cancel_all(daemon)
        except LaunchError:
            findings.append(Finding("probe", False, last_words(str(log), 0)))
        except (JobdError, OSError, stamp.Unusable) as error:
            findings.append(Finding("probe", False, str(error)))
        finally:
            if all_gone:
                shutil.rmtree(jobs_dir, ignore_errors=True)
                for name in list(far):
                    with suppress(AgentError):
                        anyio.run(visitor.remove, name, far[name], backend="trio")
                        del far[name]
    for left in [str(jobs_dir)] * jobs_dir.exists() + [f"{far[name]} on {name}" for name in far]:
        words = f"{left} is left; remove it once the batch system has no job from it"
        findings.append(Finding("probe", False, words))
    return findings


def _run(
    daemon: Connection, jobs_dir: Path, targets: Mapping[str, Target], timeout: float
) -> list[Finding]:
    deadline = time.monotonic() + timeout
    waiting = probes = [
        (_RemoteProbe if each.is_remote else _SharedProbe)(name, each, daemon, jobs_dir)
        for name, each in targets.items()
    ]
    with ExitStack() as stack:
        for each in probes:
            stack.enter_context(closing(each))
            each.submit()
        while (waiting := [p for p in waiting if not p.advance()]) and time.monotonic() < deadline:
            time.sleep(0.1)
    return [found for each in probes for found in each.findings(timeout)]


def _cancel_all(daemon: Connection) -> bool:
    """Whether every job is confirmed gone."""
    everything = {"select": {"ids": _ALL}}
    with suppress(JobdError):
        # The second time takes any worker that was being made for a job during the first.
        daemon.post("/v1/jobs/cancel", everything)
        daemon.post("/v1/jobs/cancel", everything)
        daemon.post("/v1/jobs/wait", everything | {"timeout_seconds": _CANCEL_SECONDS})
        jobs: Sequence[Json] = daemon.get(f"/v1/jobs?ids={_ALL}")["jobs"]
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
