import pytest

from tests.upgrade.release import build_wheel, install


@pytest.fixture(scope="session")
def released_wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def released_python(released_wheel, tmp_path_factory):
    """An interpreter whose jobd is the last release."""
    return install(released_wheel, tmp_path_factory.mktemp("released"))


@pytest.fixture
def released(released_python):
    """The last release's `jobd`, for a daemon's `program`."""
    return [released_python.with_name("jobd")]
