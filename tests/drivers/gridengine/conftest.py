import pytest

from tests.drivers.bench import open_bench


@pytest.fixture
async def bench(gridengine):
    async with open_bench(gridengine.backend | {"gpu_resource": "gpu"}) as bench:
        yield bench
