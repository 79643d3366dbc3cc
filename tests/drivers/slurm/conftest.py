import pytest

from tests.drivers.bench import open_bench


@pytest.fixture
async def bench(slurm):
    async with open_bench(slurm.backend) as bench:
        yield bench
