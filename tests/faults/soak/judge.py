"""Holding what jobd says against what the jobs wrote down."""

import os
from collections import defaultdict
from statistics import median
from typing import NamedTuple


class Sample(NamedTuple):
    megabytes: float
    descriptors: int
    threads: int


# Runners, clients and the store's threads come and go.
_LEEWAY = Sample(megabytes=6, descriptors=12, threads=3)


def stories(records):
    """For each job, its lines in order, as (what, attempt)."""
    told = defaultdict(list)
    for line in records.splitlines():
        what, job, attempt = line.split()
        told[int(job)].append((what, int(attempt)))
    return told


def broken_promises(orders, views, told):
    for job in sorted(orders.keys() ^ views.keys()):
        yield f"job {job} was " + ("lost" if job in orders else "never acknowledged")
    for job in sorted(orders.keys() & views.keys()):
        for fault in _faults(orders[job], views[job], told[job]):
            yield f"job {job} {fault}"


def _faults(order, view, story):
    own = [attempt for what, attempt in story if what != "final"]
    starts = [attempt for what, attempt in story if what == "start"]
    kinds = [what for what, _ in story]
    if "lost" in kinds:
        yield "lost its directory while it ran"
    if len(starts) > len(set(starts)) or len(starts) > 1 + order.retries:
        yield "ran twice"
    if own != sorted(own):
        yield "had two attempts at once"
    if kinds.count("final") != 1:
        yield f"ended {kinds.count('final')} times"
    elif kinds[-1] != "final":
        yield f"still ran when it was called {view['state']}"
    if view["state"] == "succeeded" and (order.code or ("end", view["attempt"]) not in story):
        yield "is said to have succeeded, and did not"
    if view["reason"] == "requested" and not order.cancelled:
        yield "was cancelled, and nobody asked"
    if order.keep and starts and not os.path.exists(view["workdir"]):
        yield "was to keep its directory"
    if view["workdir_state"] == "removed" and os.path.exists(view["workdir"]):
        yield "still has the directory that was removed"


def is_casualty(order, view):
    """Whether it ended in another way than it would have with no faults."""
    planned = view["exit_code"] == order.code and view["reason"] in (None, "exit")
    return not planned and view["reason"] != "requested"


def quarters(samples):
    """The median of each figure, in each quarter of the samples."""
    size = len(samples) // 4
    parts = (samples[n * size : (n + 1) * size] for n in range(4 if size else 0))
    return [Sample(*map(median, zip(*part, strict=True))) for part in parts]


def leaks(samples):
    """The first quarter is left out, since caches fill in it."""
    if parts := quarters(samples):
        for name, early, late, leeway in zip(Sample._fields, *parts[1::2], _LEEWAY, strict=True):
            if late > early + leeway:
                yield f"the daemon's {name} grew from {early:g} to {late:g}"
