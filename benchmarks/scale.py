"""Very many jobs in one daemon."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from benchmarks.local import array_rate
from benchmarks.rig import Daemon, daemon, medians, report, seconds

_PLOT = "docs/performance.svg"


def _take_in(running: Daemon, count: int) -> float:
    """Different commands, with the caller's environment, that wait behind a drain."""
    running.api("/v1/backends/b/drain", {})
    specs = running.specs_file(min(count, 100_000))
    return seconds(
        lambda: [running.jobd("submit", "--from", specs) for _ in range(0, count, 100_000)]
    )


def restart_time(running: Daemon) -> float:
    running.stop(kill=True)
    return seconds(running.start)


def add_history(running: Daemon, count: int) -> None:
    """Copies job 1, which really ran, with its attempt and events: running them takes too long."""
    with closing(sqlite3.connect(running.folder / "jobd.db")) as database, database:
        [(last,)] = database.execute("SELECT max(id) FROM jobs")
        for table, key, fresh in (
            ("jobs", "id", ""),
            ("attempts", "job", ""),
            ("events", "job", "seq"),
        ):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join({key: "n", fresh: "NULL"}.get(name, f"t.{name}") for name in names)
            database.execute(
                f"""WITH RECURSIVE ids(n) AS (SELECT ? UNION ALL SELECT n + 1 FROM ids WHERE n < ?)
                    INSERT INTO {table} SELECT {values} FROM ids CROSS JOIN {table} AS t
                    WHERE t.{key} = 1""",
                (last + 1, last + count),
            )
        database.execute("UPDATE tallies SET jobs = jobs + ? WHERE state = 'succeeded'", (count,))


def _requests(running: Daemon) -> dict[str, Callable[[], object]]:
    waiting = iter(range(60, 1000))
    return {
        "`show`": partial(running.api, "/v1/jobs/50"),
        "a page of `list`": partial(running.api, "/v1/jobs?state=waiting&state=running&limit=50"),
        "`cancel`": lambda: running.api(f"/v1/jobs/{next(waiting)}/cancel", {}),
        "a scrape": running.scrape,
    }


def _longest_stall(running: Daemon, requests: dict[str, Callable[[], object]]) -> float:
    """The slowest answer to a health check, which needs the loop and nothing else."""
    done, waits = threading.Event(), [0.0]

    def probe() -> None:
        while not done.wait(0.005):
            waits.append(seconds(partial(running.api, "/healthz")))

    prober = threading.Thread(target=probe)
    prober.start()
    for request in [*requests.values()] * 200:
        request()
    done.set()
    prober.join()
    return max(waits)


def many_jobs(scale: int) -> None:
    live, finished = 100_000 * scale, 1_000_000 * scale
    with daemon() as full, daemon() as empty:
        for each in (full, empty):
            each.jobd("wait", each.jobd("submit", "true"))
        _take_in(empty, 200)
        rate = live / _take_in(full, live)
        time.sleep(5)  # Until it has let go of the request.
        size, peak = full.megabytes(), full.megabytes(peak=True)
        idle, restart = full.idle_share(), restart_time(full)
        report(f"{live:,} live jobs: taken in", f"{rate:,.0f} a second", "10,000", rate >= 10_000)
        memory = f"{size:.0f} MB; {peak:.0f} MB while taking them in"
        report("... memory", memory, f"{250 * scale} MB", peak < 250 * scale)
        report(
            "... serving after `kill -9`", f"{restart:.1f} s", f"{5 * scale} s", restart < 5 * scale
        )
        report("... when nothing changes", f"{idle:.2%} of a core", "2%", idle < 0.02)

        full.stop()
        add_history(full, finished)
        report(f"... and {finished:,} finished: start", f"{seconds(full.start):.1f} s")
        ours, theirs = _requests(full), _requests(empty)
        for name in ours:
            times = medians(
                61, full=partial(seconds, ours[name]), empty=partial(seconds, theirs[name])
            )
            ratio = times["full"] / times["empty"]
            measured = f"{times['full'] * 1000:.1f} ms; {ratio:.2f} times a small daemon's"
            report(f"... {name}", measured, "2 times", ratio <= 2)
        stall = _longest_stall(full, ours)
        report("... longest stall meanwhile", f"{stall * 1000:.0f} ms", "100 ms", stall < 0.1)


def sweep(scale: int) -> None:
    rows = 100_000 * scale
    with daemon() as running:
        running.api("/v1/backends/b/drain", {})
        sheet = running.folder / "samples.csv"
        cells = "".join(f"S{n},data/{n}.txt,0.{n}\n" for n in range(rows))
        sheet.write_text(f"sample,path,rate\n{cells}")
        command = ["--", "./fit", "{path}", "--rate", "{rate}"]
        results = ["--resume", "--creates", f"{running.folder}/out/{{sample}}.json"]
        for work, options in (
            (f"A sheet of {rows:,} rows: stored", []),
            ("... with `--resume` and `--creates`", results),
            ("... and again, with all of them live", results),
        ):
            took = seconds(partial(running.jobd, "submit", f"--each={sheet}", *options, *command))
            report(work, f"{took:.1f} s", f"{10 * scale} s", took < 10 * scale)


def plot(scale: int) -> None:
    import matplotlib.pyplot as pyplot

    costs: dict[str, dict[int, float]] = {}
    for count in (1000, 10_000, 100_000, 1_000_000):
        with daemon() as running:
            bare, before = restart_time(running), running.megabytes()
            taken = _take_in(running, count)
            restart = max(restart_time(running) - bare, 0)
            added = max(running.megabytes() - before, 0) * 2**20
        for name, value in (
            ("take in", taken * 1e6),
            ("restart", restart * 1e6),
            ("memory", added),
        ):
            costs.setdefault(name, {})[count] = value / count
    costs["run"] = {count: 1e6 / array_rate(count) for count in (1000, 10_000, 30_000)}
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, (times, memory) = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for name, points in costs.items():
        (memory if name == "memory" else times).plot(
            [*points], [*points.values()], "o-", label=name
        )
        unit = "bytes" if name == "memory" else "µs"
        report(
            f"For each job: {name}",
            "; ".join(f"{v:.0f} {unit} at {n:,}" for n, v in points.items()),
        )
    times.set(xscale="log", yscale="log", xlabel="jobs", ylabel="microseconds for each job")
    memory.set(xscale="log", xlabel="live jobs", ylabel="bytes for each job", ylim=0)
    times.legend()
    figure.savefig(_PLOT, metadata={"Date": None, "Creator": None})
