"""Measures jobd and its peers in one run, and prints a table."""

import argparse

import pytest

from benchmarks import clusters, costs, local, mounts, page, remote, scale, transfers, workers
from benchmarks.rig import report

PARTS = {
    "short-jobs": local.short_jobs,
    "one-at-a-time": local.one_at_a_time,
    "many-clients": local.many_clients,
    "local-latency": local.latency,
    "commands": local.commands,
    "slurm-submission": clusters.slurm_submission,
    "other-submission": clusters.other_submission,
    "pbs-submission": clusters.pbs_submission,
    "slurm-latency": clusters.latency,
    "slurm-tracking": clusters.tracking,
    "network-mount": mounts.short_jobs,
    "workers": workers.everything,
    "remote-jobs": remote.small_jobs,
    "transfers": transfers.rates,
    "many-jobs": scale.many_jobs,
    "sweep": scale.sweep,
    "status-page": page.status_page,
    "dependencies": costs.dependencies,
    "listeners": costs.listeners,
    "bulk-work": costs.bulk_work,
    "attributes": costs.attributes,
}

parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (the default), or plot")
parser.add_argument("--scale", type=int, default=1, help="this many times the usual sizes")
arguments = parser.parse_args()
known = PARTS | {"plot": scale.plot}
if unknown := set(arguments.parts) - known.keys():
    parser.error(f"there is no part {unknown.pop()}")
print("| Work | Measured | Target | |\n|---|---|---|---|")
for name in arguments.parts or PARTS:
    try:
        known[name](arguments.scale)
    except pytest.skip.Exception as why:
        report(name, f"not measured: {why}")
