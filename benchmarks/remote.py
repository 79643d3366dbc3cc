"""Jobs sent over SSH from the site's desk, each with a small file each way, beside DPDispatcher."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import on_the_desk
from benchmarks.rig import report, seconds, until
from tests.site import plan
from tests.site.bed import Site
from tests.site.desk import Desk

_JOBS = 200
_SSH = f"Host relay\nHostName 127.0.0.1\nPort {on_the_desk.PORT}\nHostKeyAlias login\n"


class _Run(NamedTuple):
    seconds: float
    logins: int
    round_trips: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s; logins: {self.logins}; round trips: {self.round_trips:,}"


class _Bench:
    def __init__(self, site: Site) -> None:
        self._site, self._desk, self._runs = site, Desk(site), 0
        self._desk.path(".ssh/config").write_text(_SSH)
        self._desk.path("tool.py").write_text(Path(on_the_desk.__file__).read_text())
        self._tool = plan.PYTHON, "/home/ann/tool.py"
        self._dots = site.desk.folder / "round-trips"
        with self._dots.open("w") as dots:
            site.desk.spawn(*self._tool, "relay", user="ann", stdout=dots)
        until(self._dots.read_text)
        self._desk.far_sh("mkdir dpdispatcher")
        workers = {"driver": "workers", "on": "hpc", "worker": {"cpus": plan.CPUS}}
        self._desk.daemon.settings["backends"] = {
            "hpc": {"driver": "slurm", "ssh": "bob@relay"},
            "packed": workers | {"max_workers": len(plan.NODES)},
        }

    def measure(self, work: Callable[[str, int], float], count: int) -> _Run:
        self._runs += 1
        folder, desk = f"run{self._runs}", self._desk
        desk.sh(f"mkdir {folder}; cd {folder}; for n in $(seq {count}); do echo $n >$n.in; done")
        logins, trips = desk.logins(), self._dots.stat().st_size
        taken = work(f"/home/ann/{folder}", count)
        run = _Run(taken, desk.logins() - logins, self._dots.stat().st_size - trips)
        for n in range(1, count + 1):
            if desk.path(f"{folder}/{n}.out").read_text() != f"{n}\n":
                raise RuntimeError(f"result {n} is wrong")
        self._site.slurm("scancel", "--user=bob")
        until(lambda: not self._site.slurm("squeue", "-h"), 0.5)
        return run

    def dpdispatcher(self, interval: int, folder: str, count: int) -> float:
        words = *self._tool, "dpdispatcher", count, interval
        done = self._site.desk.run(*words, user="ann", cwd=folder, timeout=None)
        return float(done.stdout.split()[-1])

    def jobd(self, backend: str, folder: str, count: int) -> float:
        """The clock runs from before the daemon starts, so it covers the login and the workers."""
        daemon = self._desk.daemon

        def work() -> None:
            daemon.start()
            ids = self._desk.submit(
                "--backend", backend, "--array", f"1-{count}", "--input", "{index}.in",
                "--creates", "{index}.out", "--shell", "cp $JOBD_INDEX.in $JOBD_INDEX.out",
                cwd=folder,
            )  # fmt: skip
            daemon.jobd("wait", ids, timeout=None)

        taken = seconds(work)
        daemon.jobd("cancel", "--yes", "--label", "jobd.worker=packed", status=None)
        daemon.stop()
        return taken


def small_jobs(scale: int) -> None:
    count = _JOBS * scale
    with Site() as site:
        bench = _Bench(site)
        peer = {
            interval: bench.measure(partial(bench.dpdispatcher, interval), count)
            for interval in (30, 1)
        }
        report(f"DPDispatcher, {count:,} jobs, with its defaults", str(peer[30]))
        report("... asking every second", str(peer[1]))
        best = min(run.seconds for run in peer.values())
        for backend, how, goal in (("hpc", "directly", 2), ("packed", "through workers", 10)):
            run = bench.measure(partial(bench.jobd, backend), count)
            times = best / run.seconds
            report(f"jobd, {how}", str(run), "one login", run.logins <= 1)
            report("... beside the faster", f"{times:.1f} times", f"{goal} times", times >= goal)
            fewer = bench.measure(partial(bench.jobd, backend), count // 10)
            report(f"... with {count // 10:,} jobs", str(fewer))
