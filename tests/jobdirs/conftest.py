import os
import shutil
from pathlib import Path

import pytest

from jobd.jobdirs import stamp
from jobd.jobdirs.layout import Layout
from tests.jobdirs.support import Frames


@pytest.fixture
def layout(tmp_path: Path) -> Layout:
    root = str(tmp_path / "jobs 'é' \"$HOME\" 100%")
    stamp.create(root, "stamp-1")
    return Layout(root, "stamp-1", os.geteuid())


@pytest.fixture
def frames(layout: Layout):
    frames = Frames(layout)
    yield frames
    frames.close()


@pytest.fixture(params=["dash", "bash --posix", "busybox sh"])
def _each_shell(request, frames):
    name, _, option = request.param.partition(" ")
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    frames.shell = f"{program} {option}".strip()
