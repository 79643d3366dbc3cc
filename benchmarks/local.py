"""On this machine: short jobs beside the peers, one job at a time, and the command line."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from multiprocessing import Barrier, Process, synchronize
from pathlib import Path

import jobd
from benchmarks.rig import Daemon, daemon, medians, report, scratch, seconds, until

# The name, the share of the jobs that it gets, and how many times faster jobd is to be.
_PEERS = {
    "xargs": ("xargs", 1, 0.75),
    "tsp": ("task-spooler", 1, 1.2),
    "hyperqueue": ("HyperQueue", 1, 2),
    "parallel": ("GNU parallel", 0.25, None),
    "psij": ("PSI/J", 0.1, None),
    "pueue": ("pueue", 0.02, None),
}


def peer_command(name: str, count: int, folder: Path) -> list[str]:
    listens = name in ("hyperqueue", "parsl")
    apart = ["unshare", "--map-root-user", "--net", "--uts"] if listens else []
    return [*apart, sys.executable, "-m", "benchmarks.peers", name, str(count), str(folder)]


def peer_seconds(name: str, count: int, env: dict[str, str] | None = None) -> float:
    with scratch() as folder:
        command = peer_command(name, count, folder)
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        raise RuntimeError(f"{name} failed: {done.stderr[-2000:]}")
    return float(done.stdout.split()[-1])


def array_rate(count: int) -> float:
    with daemon() as running:
        run = partial(running.jobd, "submit", "--array", f"1-{count}", "/bin/true")
        return count / seconds(lambda: running.jobd("wait", run()))


def short_jobs(scale: int) -> None:
    count = 2000 * scale

    def rate(name: str) -> float:
        jobs = int(count * _PEERS[name][1])
        return jobs / peer_seconds(name, jobs)

    names = [n for n in _PEERS if n in ("hyperqueue", "psij") or shutil.which(n)]
    names = [n for n in names if scale == 1 or _PEERS[n][2]]
    peers = {name: partial(rate, name) for name in names}
    rates = medians(3 if scale == 1 else 1, jobd=partial(array_rate, count), **peers)
    report(f"{count:,} short local jobs", f"{rates['jobd']:.0f} a second")
    for name in names:
        title, _, goal = _PEERS[name]
        ratio = rates["jobd"] / rates[name]
        measured = f"{ratio:.2f} times its {rates[name]:.0f} a second"
        report(
            f"... beside {title}",
            measured,
            f"{goal} times" if goal else "",
            ratio >= goal if goal else None,
        )


def one_at_a_time(scale: int) -> None:
    with daemon() as running:
        client = jobd.Client(running.socket)
        for way, count, submit in (
            ("the command line", 200, lambda: running.jobd("submit", "/bin/true")),
            ("the Python client", 1000, lambda: client.submit(jobd.Spec(command=("/bin/true",)))),
        ):
            began = time.perf_counter()
            for _ in range(count):
                submit()
            running.jobd("wait", "1-100000")
            rate = count / (time.perf_counter() - began)
            report(f"One at a time, through {way}", f"{rate:.0f} a second")


def _submit_held(socket: str, count: int, together: synchronize.Barrier) -> None:
    client, spec = jobd.Client(socket), jobd.Spec(command=("/bin/true",), hold=True)
    client.submit(spec)
    together.wait()
    for _ in range(count):
        client.submit(spec)
    together.wait()


def held_rate(clients: int, count: int) -> float:
    """Each client is a process."""
    with daemon() as running:
        together = Barrier(clients + 1, timeout=60 * count / 800)
        share = running.socket, count // clients, together
        submitters = [Process(target=_submit_held, args=share) for _ in range(clients)]
        for each in submitters:
            each.start()
        together.wait()
        taken = seconds(together.wait)
        for each in submitters:
            each.join()
    return count / taken


def many_clients(scale: int) -> None:
    one, many = partial(held_rate, 1, 800 * scale), partial(held_rate, 16, 3200 * scale)
    rates = medians(3, one=one, many=many)
    ratio = rates["many"] / rates["one"]
    measured = f"{rates['many']:.0f} a second; {ratio:.1f} times one client's {rates['one']:.0f}"
    report("16 Python clients, submitting held jobs one at a time", measured, "3 times", ratio >= 3)


def delay_of_an_end(running: Daemon, rounds: int, run_for: float) -> float:
    """From a job's last instruction until the process `jobd wait` has exited."""
    stamp, delays = running.folder / "stamp", []
    for _ in range(rounds):
        job = running.jobd("submit", "sh", "-c", f"sleep {run_for}; date +%s.%N >{stamp}")
        running.jobd("wait", job)
        delays.append(time.time() - float(stamp.read_text()))
    return statistics.median(delays)


def _delay_of_an_attribute(running: Daemon, rounds: int) -> float:
    """The longest, from a job's write until the API shows it."""
    write = 'sleep 0.3; echo "at=$(date +%s.%N)" >"$JOBD_ATTRS"; sleep 60'

    def delay() -> float:
        job = running.jobd("submit", "sh", "-c", write)
        until(lambda: running.api(f"/v1/jobs/{job}")["attrs"])
        taken = time.time() - float(running.api(f"/v1/jobs/{job}")["attrs"]["at"])
        running.jobd("cancel", job)
        return taken

    return max(delay() for _ in range(rounds))


def latency(scale: int) -> None:
    with daemon() as running:
        delay = delay_of_an_end(running, 21, 0.3)
        report(
            "A local job's end, until `wait` returns",
            f"{delay * 1000:.0f} ms",
            "50 ms",
            delay < 0.05,
        )
        delay = _delay_of_an_attribute(running, 21)
        report("An attribute, until it shows", f"at most {delay * 1000:.0f} ms", "1 s", delay < 1)
        time.sleep(6)  # Until its runners and watcher have retired.
        idle = running.idle_share()
        report("An idle daemon", f"{idle:.2%} of a core", "1%", idle < 0.01)


def commands(scale: int) -> None:
    with daemon() as running:
        jobs = iter(range(1, 1000))
        running.jobd("submit", "--hold", "--array", "1-999", "true")
        folder = running.jobd("slurm-commands", "--in", str(running.folder))

        def look_alike(name: str, *words: str) -> float:
            argv = [f"{folder}/{name}", *words]
            return seconds(lambda: subprocess.check_output(argv, env=running.env))

        bare = [sys.executable, "-c", "pass"]
        times = medians(
            41,
            python=lambda: seconds(lambda: subprocess.check_output(bare)),
            **{
                "jobd submit": lambda: seconds(lambda: running.jobd("submit", "--hold", "true")),
                "jobd show --json": lambda: seconds(lambda: running.jobd("show", "--json", "1")),
                "jobd cancel --no-wait": lambda: seconds(
                    lambda: running.jobd("cancel", "--no-wait", str(next(jobs)))
                ),
                "sbatch": lambda: look_alike("sbatch", "--hold", "--wrap", "true"),
                "squeue": lambda: look_alike("squeue", "-j", "999"),
                "sacct": lambda: look_alike("sacct", "-j", "999"),
                "scancel": lambda: look_alike("scancel", str(next(jobs))),
            },
        )
    python = times.pop("python")
    for name, taken in times.items():
        measured = f"{taken / python:.1f} times `python -c pass`; {taken * 1000:.0f} ms"
        report(f"`{name}`", measured, "4 times", taken <= 4 * python)
