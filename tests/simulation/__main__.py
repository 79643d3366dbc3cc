"""Runs many seeds: `python -m tests.simulation FIRST LAST`."""

import argparse
import logging
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.world import World


def run(seed):
    try:
        world = World(seed).run()
    except Exception as error:
        return seed, repr(error), 0, Counter()
    return seed, None, len(world.acknowledged), world.clock.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    arguments = parser.parse_args()
    logging.disable()
    began, lives, failures, faults = time.monotonic(), 0, 0, Counter()
    with Pool() as pool:
        for seed, error, jobs, met in pool.imap(run, range(arguments.first, arguments.last + 1)):
            lives, faults, failures = lives + jobs, faults + met, failures + bool(error)
            if error:
                print(f"seed {seed}: {error}", flush=True)
    for name, times in faults.most_common():
        print(f"{times:10,} {name}")
    print(f"{lives:,} job lives in {time.monotonic() - began:.0f} s, {failures} seeds failed")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
