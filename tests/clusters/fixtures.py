"""Real clusters. Each test process starts its own, once, and resets it after every test."""

import subprocess
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

from tests.clusters.generations import CHOSEN, GENERATIONS, NEWEST, Generation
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


@pytest.fixture(params=[name for name in GENERATIONS if name != CHOSEN.name])
def other_slurm(request: pytest.FixtureRequest) -> Iterator[Slurm]:
    """A new Slurm of each generation that the rest of this run does not use."""
    with slurm_of(GENERATIONS[request.param]) as cluster:
        yield cluster


@contextmanager
def slurm_of(generation: Generation, settings: dict[str, str] | None = None) -> Iterator[Slurm]:
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(Slurm(generation=generation, settings=settings))
            cluster.run("srun", "--immediate=30", "true")
        except (OSError, RuntimeError, subprocess.TimeoutExpired, pytest.fail.Exception) as trouble:
            if generation is not NEWEST:
                raise
            # It comes from a release that moves, and so far nothing of jobd's has run.
            warnings.warn(f"THE NEWEST SLURM WAS NOT TESTED: {trouble}", stacklevel=1)
            pytest.skip(f"the newest Slurm does not run here: {trouble}")
        yield cluster
