import pytest

pytest_plugins = ["tests.clusters.fixtures"]


@pytest.fixture
def anyio_backend():
    return "trio"
