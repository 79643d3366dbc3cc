import pytest

from tests.drivers.bench import open_bench


@pytest.fixture
async def bench(htcondor):
    async with open_bench(htcondor.backend) as bench:
        yield bench
