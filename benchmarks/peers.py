"""The peers, each running `/bin/true` with its own defaults: `peers NAME COUNT FOLDER`.

It prints the seconds from the first submission to the last end. Servers start before the clock.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta

from benchmarks.rig import SLOTS, seconds, until

_SET_FLAGS, _UP = 0x8914, 0x41


def _quietly(*argv: str, stdin: bytes = b"") -> None:
    subprocess.run(argv, input=stdin, stdout=subprocess.DEVNULL, check=True)


def xargs(count: int) -> float:
    return seconds(
        lambda: _quietly("xargs", f"-P{SLOTS}", "-n1", "/bin/true", stdin=b"x\n" * count)
    )


def parallel(count: int) -> float:
    command = ("parallel", "--will-cite", f"-j{SLOTS}", "/bin/true")
    return seconds(lambda: _quietly(*command, stdin=b"x\n" * count))


def _one_by_one(command: str, count: int, then: str) -> float:
    loop = f"i=0; while [ $i -lt {count} ]; do {command} || exit; i=$((i + 1)); done; {then}"
    return seconds(lambda: _quietly("sh", "-c", loop))


def tsp(count: int) -> float:
    os.environ.update(TS_SOCKET="socket", TMPDIR=os.getcwd())
    _quietly("tsp", "-S", str(SLOTS))
    try:
        return _one_by_one("tsp /bin/true", count, "tsp -w")
    finally:
        _quietly("tsp", "-K")


def pueue(count: int) -> float:
    os.environ.update(dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), os.getcwd()))
    with subprocess.Popen(["pueued"], stdout=subprocess.DEVNULL) as server:
        try:
            slots = ["pueue", "parallel", str(SLOTS)]
            until(lambda: subprocess.run(slots, capture_output=True).returncode == 0, 0.1)
            return _one_by_one("pueue add /bin/true", count, "pueue wait")
        finally:
            server.terminate()


def _bring_up_loopback() -> None:
    """Some peers listen on every interface, so they are run in a network namespace."""
    socket.sethostname("localhost")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def parsl(count: int) -> float:
    import parsl

    def command() -> str:
        return "/bin/true"

    true = parsl.bash_app(command)
    _bring_up_loopback()
    executor = parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=SLOTS)
    with parsl.load(parsl.Config(executors=[executor])):
        true().result()  # For its workers to connect.
        return seconds(lambda: [task.result() for task in [true() for _ in range(count)]])


def hyperqueue(count: int) -> float:
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    _bring_up_loopback()
    with LocalCluster(os.getcwd(), WorkerConfig(cores=SLOTS)) as cluster:
        client, job = cluster.client(), Job()
        for _ in range(count):
            job.program(["/bin/true"])
        time.sleep(1)  # For its worker to connect.
        return seconds(lambda: client.wait_for_jobs([client.submit(job)]))


def psij(count: int) -> float:
    import psij

    executor, running = psij.JobExecutor.get_instance("local"), list[psij.Job]()

    def run() -> None:
        for _ in range(count):  # It has no slots of its own.
            if len(running) == SLOTS:
                running.pop(0).wait()
            running.append(psij.Job(psij.JobSpec(executable="/bin/true")))
            executor.submit(running[-1])
        for job in running:
            job.wait()

    return seconds(run)


def psij_notices_an_end(count: int) -> float:
    """On Slurm, from a job's last instruction."""
    import psij

    executor, stamp = psij.JobExecutor.get_instance("slurm"), os.path.abspath("stamp")
    spec = psij.JobSpec(executable="/bin/sh", arguments=["-c", f"sleep 1; date +%s.%N >{stamp}"])
    delays = []
    for _ in range(count):
        executor.submit(job := psij.Job(spec))
        job.wait(timedelta(minutes=5))
        with open(stamp) as file:
            delays.append(time.time() - float(file.read()))
    return sorted(delays)[count // 2]


PEERS: dict[str, Callable[[int], float]] = {
    each.__name__: each
    for each in (xargs, tsp, hyperqueue, parsl, parallel, psij, pueue, psij_notices_an_end)
}

if __name__ == "__main__":
    name, jobs, folder = sys.argv[1:]
    os.chdir(folder)
    os.environ["HOME"] = folder
    print(PEERS[name](int(jobs)))
