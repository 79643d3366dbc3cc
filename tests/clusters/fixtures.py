"""Real clusters. Each test process starts its own, once, and resets it after every test."""

from collections.abc import Iterator

import pytest

from tests.clusters.slurm import CPUS, Slurm
from tests.clusters.systems import System

SYSTEM = System(
    "slurm", "sbatch", "squeue", "scancel", ("sinfo", "scontrol", "sacct", "sstat"),
    unfinished=("squeue", "--noheader"), whole_node={"cpus": CPUS},
)  # fmt: skip


@pytest.fixture(scope="session")
def _slurm() -> Iterator[Slurm]:
    with Slurm() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _slurm_with_accounting() -> Iterator[Slurm]:
    with Slurm(accounting=True) as cluster:
        yield cluster


@pytest.fixture
def slurm(_slurm: Slurm) -> Iterator[Slurm]:
    yield _slurm
    _slurm.reset()


@pytest.fixture
def slurm_with_accounting(_slurm_with_accounting: Slurm) -> Iterator[Slurm]:
    yield _slurm_with_accounting
    _slurm_with_accounting.reset()
