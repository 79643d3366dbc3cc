"""Runs many seeds: `python -m tests.simulation FIRST LAST`."""

import argparse
import logging
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulation.packed import PackedWorld
from tests.simulation.remote import RemoteWorld
from tests.simulation.world import World


def run(kind, often, seed):
    try:
        world = kind(seed, often).run()
    except Exception as error:
        return seed, repr(error), 0, Counter()
    return seed, None, len(world.acknowledged), world.clock.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--often", action="append", default=[], help="a fault to make common")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--workers", action="store_true", help="run the jobs in workers")
    kinds.add_argument("--remote", action="store_true", help="reach the cluster over a link")
    arguments = parser.parse_args()
    kind = PackedWorld if arguments.workers else RemoteWorld if arguments.remote else World
    one = partial(run, kind, tuple(arguments.often))
    logging.disable()
    began, lives, failures, faults = time.monotonic(), 0, 0, Counter()
    with Pool() as pool:
        seeds = range(arguments.first, arguments.last + 1)
        for seed, error, jobs, met in pool.imap(one, seeds):
            lives, faults, failures = lives + jobs, faults + met, failures + bool(error)
            if error:
                print(f"seed {seed}: {error}", flush=True)
    for name, times in faults.most_common():
        print(f"{times:10,} {name}")
    print(f"{lives:,} job lives in {time.monotonic() - began:.0f} s, {failures} seeds failed")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
