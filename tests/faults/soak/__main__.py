import argparse
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial

from tests.clusters.gridengine import GridEngine
from tests.clusters.slurm import Slurm
from tests.faults.soak import judge
from tests.faults.soak.run import Soak

CLUSTERS = {"slurm": Slurm, "gridengine": GridEngine}
JOBS = {"local": 20_000, "workers": 5000, "slurm": 500, "gridengine": 500}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.faults.soak",
        description="Runs jobs under faults, and checks the promises. The clusters need root.",
    )
    for name, default in JOBS.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="jobs (%(default)s)")
    parser.add_argument("--kills", type=int, default=200, help="of the daemon (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="for the choice of jobs and faults")
    options = vars(parser.parse_args())
    counts = {name: options[name] for name in JOBS if options[name]}
    root, began, say = (
        tempfile.mkdtemp(prefix="soak-"),
        time.monotonic(),
        partial(print, flush=True),
    )
    say(f"working in {root}, which stays if anything goes wrong")
    with ExitStack() as stack:
        clusters = {n: stack.enter_context(kind()) for n, kind in CLUSTERS.items() if n in counts}
        soak = Soak(root, counts, clusters, options["kills"], options["seed"], say=say)
        wrong = soak.run()
    say(f"\n{sum(counts.values())} jobs, {soak.runs} runs, {time.monotonic() - began:.0f} s")
    for fault, count in sorted(soak.faults.items()):
        say(f"{count:7} {fault}")
    for outcome, count in sorted(soak.outcomes.items()):
        say(f"{count:7} {' '.join(outcome)}")
    for number, each in enumerate(judge.quarters(soak.samples), start=1):
        figures = (f"{value:.4g} {name}" for name, value in each._asdict().items())
        say(f"the last daemon's quarter {number}: {', '.join(figures)}")
    say("\n".join(wrong) or "no promise was broken")
    if not wrong:
        shutil.rmtree(root)
    return bool(wrong)


sys.exit(main())
