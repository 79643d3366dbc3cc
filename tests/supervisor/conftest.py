import pytest

from tests.supervisor.rig import Rig


@pytest.fixture
def rig():
    rig = Rig("one", "two")
    yield rig
    rig.database.close()
