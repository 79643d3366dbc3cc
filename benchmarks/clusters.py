"""On private one-node clusters, with jobd's default settings."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.local import delay_of_an_end, peer_seconds
from benchmarks.rig import Daemon, daemon, medians, report, seconds, until
from tests.clusters.gridengine import PROGRAMS, GridEngine
from tests.clusters.htcondor import HTCondor
from tests.clusters.pbs import PROJECT, Pbs
from tests.clusters.slurm import Slurm

_COMMANDS = "jobd_batch_command_seconds_count"
_INSPECTIONS = "jobd_job_dir_inspections_total"
_LISTINGS = _COMMANDS + '{backend="b",command="squeue"'


@contextmanager
def _cluster(starts_jobs: bool, **settings: object) -> Iterator[tuple[Any, Daemon]]:
    with Slurm(settings={"MaxJobCount": "500000", "MessageTimeout": "10"}) as cluster:
        if not starts_jobs:  # Running them would measure the one node.
            cluster.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
        with daemon({"driver": "slurm", "env": cluster.env, **settings}) as running:
            yield cluster, running


def _queue(running: Daemon, count: int) -> float:
    specs = running.specs_file(count)

    def submit() -> None:
        running.jobd("submit", "--from", specs)
        until(lambda: running.count("queued") + running.count("blocked") == count)
        # Those counts are the daemon's memory, which is one commit ahead of the store.
        until(lambda: not running.api("/v1/jobs?state=submitting&limit=1")["jobs"])

    return seconds(submit)


def _cancel(running: Daemon) -> float:
    """The number of batch commands that it took."""
    before = running.metric(_COMMANDS)
    running.jobd("cancel", "--yes", "--state", "queued", "--state", "blocked")
    return running.metric(_COMMANDS) - before


def slurm_submission(scale: int) -> None:
    count = 1000 * scale
    with _cluster(False, max_active=count) as (cluster, running):
        one = 'sbatch -o /dev/null --wrap "true $n"'
        _submission("Slurm", cluster, running, count, one, "scancel --partition=batch", 10)


def other_submission(scale: int) -> None:
    count = 1000 * scale
    with GridEngine() as cluster, daemon(_usual(cluster.backend, count)) as running:
        cluster.run("qmod", "-d", "all.q")
        one, clear = f"{PROGRAMS}/qsub -b y -o /dev/null -j y true $n", "qdel -u '*'"
        _submission("Grid Engine", cluster, running, count, one, clear)
    with HTCondor({"START": False}) as pool, daemon(_usual(pool.backend, count)) as running:
        one = r"printf 'executable=/bin/true\narguments=%s\nqueue\n' $n | condor_submit"
        _submission("HTCondor", pool, running, count, one, "condor_rm -all")


def pbs_submission(scale: int) -> None:
    """On a disposable PBS that is on PATH."""
    count, cluster = 1000 * scale, Pbs()
    try:
        cluster.configure("scheduling", False)
        with daemon(_usual(cluster.backend, count)) as running:
            one = f"qsub -P {PROJECT} -o /dev/null -j oe -- /bin/true $n"
            _submission("PBS", cluster, running, count, one, f"qselect -P {PROJECT} | xargs qdel")
    finally:
        cluster.reset()


def _usual(backend: dict[str, Any], most: int) -> dict[str, Any]:
    """A test cluster's table, without its short intervals."""
    kept = backend.keys() & {"driver", "bin_dir", "env", "owners", "directives"}
    return {key: backend[key] for key in kept} | {"max_active": most}


def _submission(
    system: str, cluster: Any, running: Daemon, count: int, one: str, clear: str, goal: int = 0
) -> None:
    """Beside a shell loop that runs `one` for each `$n`. `clear` empties the queue."""
    commands = []

    def ours() -> float:
        taken = _queue(running, count)
        commands.append(_cancel(running))
        until(lambda: not running.metric("jobd_workdirs_removing"), 0.2)
        return taken

    def theirs() -> float:
        loop = f"for n in $(seq 1000); do {one} || exit; done"
        taken = seconds(lambda: [cluster.run("/bin/sh", "-c", loop) for _ in range(count // 1000)])
        cluster.run("/bin/sh", "-c", clear)
        return taken

    times = medians(3 if count == 1000 else 1, ours=ours, theirs=theirs)
    ratio, most = times["theirs"] / times["ours"], max(commands)
    measured = f"{times['ours']:.2f} s; {ratio:.1f} times a loop of submit commands"
    target = (f"{goal} times", ratio >= goal) if goal else ()
    report(f"{count:,} different commands into {system}'s queue", measured, *target)
    allowed = count // 100
    target = (f"{allowed}", most <= allowed) if goal else ()
    report("Cancelling them", f"{most:.0f} batch commands", *target)


def latency(scale: int) -> None:
    with _cluster(True) as (cluster, running):
        ours = delay_of_an_end(running, 9, 1.5)
        theirs = peer_seconds("psij_notices_an_end", 3, cluster.env)
    measured = f"{ours:.2f} s; PSI/J {theirs:.1f} s"
    report("A Slurm job's end, until `wait` returns", measured, "a tenth", ours <= theirs / 10)


def tracking(scale: int) -> None:
    count, interval, intervals, clients = 10_000 * scale, 5, 4, 50
    with _cluster(False, max_active=count, poll_interval=f"{interval}s") as (_, running):
        _queue(running, count)
        time.sleep(interval)
        end = time.monotonic() + interval * intervals
        listings, reads = running.metric(_LISTINGS), running.metric(_INSPECTIONS)

        def poll(job: int) -> None:
            while time.monotonic() < end:
                running.api(f"/v1/jobs/{job}")
                time.sleep(0.5)

        threads = [threading.Thread(target=poll, args=(job + 1,)) for job in range(clients)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        listings, reads = running.metric(_LISTINGS) - listings, running.metric(_INSPECTIONS) - reads
    measured = f"{listings:.0f} listings in {intervals} intervals; {reads:.0f} job directories read"
    met = listings <= intervals + 1 and not reads
    target = "one in each; none"
    report(f"{count:,} queued Slurm jobs and {clients} clients", measured, target, met)
