"""Whether cost follows the work done, and one client's work leaves the others alone."""

import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks.rig import Daemon, daemon, medians, report, seconds, until
from benchmarks.scale import add_history, restart_time

_REWRITER = """page=$(printf %4000s x | tr ' ' x)
for turn in $(seq {}); do
    for key in $(seq 15); do echo "k$key=$turn$page"; done >"$JOBD_ATTRS.new"
    mv "$JOBD_ATTRS.new" "$JOBD_ATTRS"; sleep 0.03
done"""


def _submit(running: Daemon, **spec: object) -> str:
    return str(running.api("/v1/batches", {"jobs": [{"command": ["true"], **spec}]})["ids"][0])


def _cpu(running: Daemon, work: Callable[[], object]) -> float:
    before = running.cpu_seconds()
    work()
    return running.cpu_seconds() - before


def _settle(running: Daemon) -> None:
    """Waits for work that goes on after the answer, such as placing a huge array's jobs."""
    until(lambda: running.idle_share(0.2) < 0.1)


def _retry_under_an_array(count: int) -> float:
    with daemon() as running:
        running.api("/v1/backends/b/drain", {})
        first = _submit(running, array=f"1-{count}")
        _submit(running, array=f"1-{count}", after=first)
        running.api("/v1/jobs/1/cancel", {})
        until(lambda: running.count("failed") == count)
        return seconds(partial(running.api, "/v1/jobs/1/retry", {}))


def dependencies(scale: int) -> None:
    small, large = (_retry_under_an_array(count * scale) for count in (1000, 10_000))
    work = (
        f"Array after array, then a retry of one job: {1000 * scale:,} and {10_000 * scale:,} jobs"
    )
    report(work, f"{small:.2f} and {large:.2f} s", "linear", large < 15 * small)

    with daemon() as running:
        running.api("/v1/backends/b/drain", {})
        array = _submit(running, array=f"1-{100_000 * scale - 100}")
        _submit(running)  # So that no job below is next to the array, and so part of its range.
        _submit(running, after=array)
        _settle(running)
        before = running.megabytes()
        for _ in range(48):
            _submit(running, after=f"{array},{_submit(running)}")
        each = (running.megabytes() - before) / 48
    work = f"Each job that runs after an array of {100_000 * scale:,} and one other"
    report(work, f"{each:.2f} MB", "under 1 MB", each < 1)


def listeners(scale: int) -> None:
    def twenty_jobs(running: Daemon) -> float:
        return _cpu(running, lambda: [running.jobd("run", "true") for _ in range(20)])

    count = 500 * scale
    limits = f"limits = {{ max_connections = {2 * count}, max_connections_per_user = {2 * count} }}"
    with daemon() as alone, daemon(settings=limits) as heard, ExitStack() as stack:
        for number in range(count):
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(heard.socket)
            wanted = (f"label=sweep={number}", f"ids={10**6 + number}-{2 * 10**6}")[number % 2]
            link.sendall(
                f"GET /v1/events?wait=300&{wanted} HTTP/1.1\r\nHost: jobd\r\n\r\n".encode()
            )
        _settle(heard)
        times = medians(3, alone=partial(twenty_jobs, alone), heard=partial(twenty_jobs, heard))
    ratio = times["heard"] / times["alone"]
    measured = f"{times['heard']:.2f} s of CPU; {ratio:.2f} times that with none"
    report(f"Twenty jobs, with {count:,} idle listeners", measured, "2 times", ratio <= 2)


def _longest_wait(running: Daemon, spare: range, work: Callable[[], object]) -> tuple[float, float]:
    """Another client shows and cancels spare jobs meanwhile. Also returns the daemon's CPU time."""
    done, waits = threading.Event(), [0.0]

    def probe() -> None:
        for job in spare:
            waits.append(seconds(partial(running.api, f"/v1/jobs/{job}")))
            waits.append(seconds(partial(running.api, f"/v1/jobs/{job}/cancel", {})))
            if done.wait(0.1):
                return

    prober = threading.Thread(target=probe)
    prober.start()
    cpu = _cpu(running, work)
    done.set()
    prober.join()
    return max(waits), cpu


def bulk_work(scale: int) -> None:
    count = 100_000 * scale

    def query_labels() -> None:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n: running.api(f"/v1/jobs?label=nobody={n}"), range(6)))

    def submit() -> None:
        _submit(running, array=f"1-{count}", labels={"sweep": "huge"})
        time.sleep(scale / 2)  # Its jobs take their places after the answer.

    cancel = {"select": {"labels": {"sweep": "huge"}}}
    with daemon(settings="limits.max_waiting = 2_000_000") as running:
        running.api("/v1/backends/b/drain", {})
        _submit(running, array="1-3000")
        for first, name, work in (
            (1, f"Submitting {count:,} jobs", submit),
            (1001, "Six label queries over them", query_labels),
            (2001, "Cancelling them", partial(running.exchange, "/v1/jobs/cancel", cancel)),
        ):
            wait, cpu = _longest_wait(running, range(first, first + 1000), work)
            measured = f"{cpu:.1f} s of CPU; another client waited at most {wait:.2f} s"
            report(name, measured, "1 s", wait < 1)

    with daemon() as running:
        running.jobd("run", "true")
        bare = restart_time(running)
        running.stop()
        add_history(running, count)
        running.start()
        ratio = restart_time(running) / bare
    report(
        f"A restart, with {count:,} finished jobs",
        f"{ratio:.2f} times one with none",
        "1.5 times",
        ratio < 1.5,
    )


def attributes(scale: int) -> None:
    with daemon() as running:
        running.jobd("run", "--", "sh", "-c", _REWRITER.format(100 * scale))
        running.stop()
        size = (running.folder / "jobd.db").stat().st_size / 2**20
    work = f"The database, after a job has rewritten 60 KB of attributes {100 * scale:,} times"
    report(work, f"{size:.1f} MB", "2 MB", size < 2)
