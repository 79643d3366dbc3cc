import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.containers.conftest import image  # noqa: F401
from tests.manual.terminal import PIPES, SHELL, Terminal
from tests.site.conftest import make_site, pytest_runtest_makereport, site  # noqa: F401


@pytest.fixture
def reader(tmp_path):
    """A new user at home, whose daemon starts by itself. `~/bin` is for stand-ins."""
    path = f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"HOME": str(tmp_path), "PATH": path}
    shell = subprocess.Popen(SHELL, env=env, cwd=tmp_path, text=True, **PIPES)
    yield Terminal(shell)
    shell.kill()
    shell.wait()
    # A test that failed may have left jobs, or a command that waits for them.
    for words in ("cancel --yes --timeout 30s --since 1d", "stop"):
        subprocess.run(["jobd", *words.split()], env=env, capture_output=True)
    shell.stdin.close()
    shell.stdout.close()


@pytest.fixture
def reader_on_slurm(slurm, reader):
    reader.type(f"export SLURM_CONF={slurm.env['SLURM_CONF']}")
    return reader
