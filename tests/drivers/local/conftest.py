import pytest

from tests.drivers.local.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.end_everything()
    assert not any(log.read_text() for log in rig.state_dir.glob("*/runners.log"))
