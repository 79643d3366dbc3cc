"""On the tests' site of several hosts, with jobd's default settings."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.rig import report, seconds
from tests.site.bed import Site

_RUNS = 8


def short_jobs(scale: int) -> None:
    for cache in (0, 30):
        with Site(cache=cache) as site:
            _measure(site.daemon(backends={"b": {"driver": "slurm"}}).start(), cache, _RUNS * scale)


def _measure(daemon: Any, cache: int, runs: int) -> None:
    outputs: list[str] = []

    def run(*argv: str) -> float:
        return seconds(lambda: outputs.append(daemon.jobd("run", "--", *argv).stdout))

    times = [run("hostname") for _ in range(runs)]
    measured = f"{statistics.median(times):.1f} s; at most {max(times):.1f} s"
    report(f"`jobd run hostname`, with {cache} s of caching", measured)

    with ThreadPoolExecutor(runs) as pool:
        times = list(pool.map(lambda _: run("echo", "hello"), range(runs)))
    whole = outputs.count("hello\n")
    measured = f"{whole} printed it; at most {max(times):.1f} s"
    report(f"{runs} of `jobd run echo hello` side by side", measured, "all", whole == runs)
