"""A fixture for tests that need a real cgroup."""

import os
from pathlib import Path

import pytest

from jobd.host.cgroups import Cgroup
from tests.harness import until


@pytest.fixture
def cgroup():
    """A new child of this process's own cgroup."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    mount = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    if mount is None:
        pytest.skip("cgroup2 is not mounted")
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].splitlines()[0]
    group = Cgroup(os.path.normpath(f"{mount}{own}/jobd-test-{os.urandom(6).hex()}"))
    try:
        group.create()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    yield group
    group.kill()
    until(lambda: not group.pids())
    group.remove()
