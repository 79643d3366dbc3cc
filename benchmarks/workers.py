"""Jobs packed into workers on real Slurm, beside peers that get the same allocation."""

import json
import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.local import peer_command
from benchmarks.rig import SLOTS, Daemon, daemon, medians, report, scratch, seconds, until
from jobd.host import processes
from tests.clusters.slurm import Slurm
from tests.harness import toml
from tests.site import plan
from tests.site.bed import Site

_JOBS = 5000
# The name, and how many times as fast jobd is to be.
_PEERS = {"xargs": ("xargs", 0.5), "parsl": ("Parsl", 2), "hyperqueue": ("HyperQueue", 1)}
_WORKERS, _CPUS = 8, 8  # For the cold starts.
_QUIET_SECONDS = 10


def everything(scale: int) -> None:
    on_the_site(_JOBS * scale)
    with Slurm() as cluster:
        with _packed(cluster, _CPUS, _WORKERS) as running:
            _cold_start(running, "from a cold start", _JOBS * scale, 0.9)
        at_rest(cluster)
        inodes(cluster)
        idle(cluster)
        warm(cluster, _JOBS * scale)
        ten_times(cluster, _JOBS * scale)


def _table(cpus: int, most: int) -> dict[str, Any]:
    return {"driver": "workers", "on": "slurm", "worker": {"cpus": cpus}, "max_workers": most}


@contextmanager
def _packed(cluster: Slurm, cpus: int, most: int = 1) -> Iterator[Daemon]:
    parent = toml({"driver": "slurm", "env": cluster.env})
    with daemon(_table(cpus, most), f"backends.slurm = {parent}") as running:
        try:
            yield running
        finally:
            running.jobd("cancel", "--yes", "1-100000000")
            cluster.reset()


def _run(running: Any, count: int, *command: str) -> float:
    """From `jobd submit` until `jobd wait` has returned."""
    array = ("--array", f"1-{count}") if count > 1 else ()
    return seconds(lambda: running.jobd("wait", _said(running, "submit", *array, *command)))


def _said(running: Any, *words: str) -> str:
    done = running.jobd(*words)
    return done if isinstance(done, str) else done.stdout.strip()


def _warm_costs(cluster: Slurm, count: int) -> tuple[float, float]:
    """The time for each job, and the daemon's CPU time."""
    with _packed(cluster, SLOTS) as running:
        _run(running, 1, "/bin/true")
        before = running.cpu_seconds()
        return _run(running, count, "/bin/true") / count, (running.cpu_seconds() - before) / count


def _peer_rate(cluster: Slurm, name: str, count: int) -> float:
    with scratch() as folder:
        command = shlex.join(peer_command(name, count, folder))
        script = f"PATH={shlex.quote(os.environ['PATH'])} {command}; touch {folder}/done"
        where = f"--chdir={Path.cwd()}", f"--output={folder}/out", f"--error={folder}/err"
        cluster.run("sbatch", f"--cpus-per-task={SLOTS}", *where, "--wrap", script)
        until((folder / "done").exists, 0.2)
        cluster.reset()
        if not (printed := (folder / "out").read_text().split()):
            raise RuntimeError(f"{name} failed: {(folder / 'err').read_text()[-2000:]}")
        return count / float(printed[-1])


def warm(cluster: Slurm, count: int) -> None:
    peers = {name: partial(_peer_rate, cluster, name, count) for name in _PEERS}
    rates = medians(3, jobd=lambda: 1 / _warm_costs(cluster, count)[0], **peers)
    report(f"{count:,} short jobs in a warm worker", f"{rates['jobd']:.0f} a second")
    for name, (title, goal) in _PEERS.items():
        ratio = rates["jobd"] / rates[name]
        measured = f"{ratio:.2f} times its {rates[name]:.0f} a second"
        report(f"... beside {title}", measured, f"{goal} times", ratio >= goal)


def ten_times(cluster: Slurm, count: int) -> None:
    few, many = _warm_costs(cluster, count), _warm_costs(cluster, 10 * count)
    for cost, small, large in zip(("Time", "The daemon's CPU time"), few, many, strict=True):
        work = f"{cost} for each of {count:,} and of {10 * count:,} jobs"
        measured = f"{small * 1e6:.0f} and {large * 1e6:.0f} µs"
        report(work, measured, "within a tenth", large <= 1.1 * small)


def idle(cluster: Slurm) -> None:
    with _packed(cluster, SLOTS) as running:
        _run(running, 1, "/bin/true")
        delays = []
        # Both sides look less often after a lull, and after the longest the runner has retired.
        for lull in (0.5, 1.1, 2.3, 3.2, 4.4, 5.7, 11):
            time.sleep(lull)
            delays.append(_run(running, 1, "/bin/true"))
    measured = f"{statistics.median(delays):.2f} s; at most {max(delays):.2f} s"
    report("One job sent to an idle worker", measured, "0.5 s", max(delays) <= 0.5)


def inodes(cluster: Slurm) -> None:
    def count() -> int:
        found = subprocess.check_output(["find", running.folder / "jobs", "-printf", "%i\n"])
        return len(set(found.split()))

    with _packed(cluster, SLOTS) as running:
        _run(running, 1, "/bin/true")
        time.sleep(_QUIET_SECONDS / 2)
        before = count()
        _run(running, 1000, "--cwd", str(running.folder), "/bin/true")
        time.sleep(_QUIET_SECONDS / 2)
        each = (count() - before) / 1000
    report("Left by a finished job", f"{each:.1f} inodes", "3", each <= 3)


def at_rest(cluster: Slurm) -> None:
    few, many, spread = (
        _file_operations(cluster, workers, jobs) for workers, jobs in ((1, 6), (1, 60), (4, 60))
    )
    work = "File operations a second at rest, with 6 and 60 jobs in a worker, and 60 in 4"
    measured = f"{few:.0f}, {many:.0f} and {spread:.0f}"
    report(work, measured, "no more for more jobs", many <= 1.2 * few)


def _file_operations(cluster: Slurm, workers: int, jobs: int) -> float:
    """In `jobs_dir`, by every process, while so many jobs run and ten times as many wait."""
    with _packed(cluster, jobs // workers, workers) as running:
        running.jobd("submit", "--array", f"1-{11 * jobs}", "sleep", "1000")
        until(lambda: running.count("running") == jobs, 0.2)
        time.sleep(_QUIET_SECONDS / 2)
        trace = running.folder / "trace"
        watch = "strace", "-qfy", "--trace=%file,%desc", f"--output={trace}"
        pids = (f"--attach={pid}" for pid in _processes_of(running))
        subprocess.run(["timeout", str(_QUIET_SECONDS), *watch, *pids], stderr=subprocess.DEVNULL)
        calls = trace.read_text().splitlines()
        return sum(f"{running.folder}/jobs" in call for call in calls) / _QUIET_SECONDS


def _processes_of(running: Daemon) -> set[int]:
    roots, mark = {running.process.pid}, f"={running.folder}/jobs/".encode()
    for process in processes.everything():
        with suppress(OSError):
            if any(mark in entry for entry in processes.environment(process.pid)):
                roots.add(process.pid)
    return roots | {process.pid for process in processes.descendants(roots)}


def _cold_start(running: Any, where: str, count: int, goal: float) -> None:
    """A slot is busy for one second of each job, out of all the time that the user waits."""
    slots, taken = _WORKERS * _CPUS, _run(running, count, "sleep", "1")
    busy = count / (slots * taken)
    work = f"{count:,} of `sleep 1` on {slots} slots, {where}"
    report(work, f"{busy:.1%} busy; {taken:.1f} s", f"{goal:.0%}", busy >= goal)
    used = len(json.loads(_said(running, "list", "--all", "--json", "--label", "jobd.worker=b")))
    report("... in batch jobs", str(used), "10", used <= 10)


def on_the_site(count: int) -> None:
    nodes = {"NodeName": f"{','.join(plan.NODES)} CPUs=24 RealMemory=8192"}
    with Site(cache=3, slurm=nodes) as site:
        backends = {"b": _table(_CPUS, _WORKERS), "slurm": {"driver": "slurm"}}
        running = site.daemon(backends=backends).start()
        running.jobd = partial(running.jobd, timeout=None)
        _cold_start(running, "on a shared file system with 3 s of caching", count, 0.8)
