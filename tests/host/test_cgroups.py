import os
import signal
import subprocess
from pathlib import Path

import pytest

from jobd.host.cgroups import Cgroup
from tests.host.scratch_cgroup import cgroup  # noqa: F401


def test_a_group_lists_and_kills_what_is_below_it(cgroup):  # noqa: F811
    if not os.path.exists(f"{cgroup.path}/cgroup.kill"):
        pytest.skip("this kernel has no cgroup.kill")
    inner = cgroup.child("inner")
    inner.create()
    with subprocess.Popen(["sleep", "100"], preexec_fn=inner.enter) as process:
        assert cgroup.pids() == [process.pid]
        inner.remove()
        assert os.path.isdir(inner.path)
        cgroup.kill()
        assert process.wait() == -signal.SIGKILL
    cgroup.remove()
    assert not os.path.exists(cgroup.path)


def test_only_a_group_below_the_root_is_usable(tmp_path):
    group = Cgroup(str(tmp_path))
    assert "not a cgroup2 directory" in group.why_unusable()
    (tmp_path / "cgroup.controllers").touch()
    assert "root cgroup" in group.why_unusable()
    (tmp_path / "cgroup.events").touch()
    assert group.why_unusable() is None


def test_memory_files_are_written_and_read(tmp_path: Path):
    group = Cgroup(str(tmp_path))
    with pytest.raises(FileNotFoundError):
        group.limit_memory(4096)
    assert not group.ran_out_of_memory()

    for name in ("memory.max", "memory.oom.group", "memory.swap.max"):
        (tmp_path / name).touch()
    group.limit_memory(4096)
    assert (tmp_path / "memory.max").read_text() == "4096"
    (tmp_path / "memory.events").write_text("max 7\noom 1\noom_kill 0\n")
    assert not group.ran_out_of_memory()
    (tmp_path / "memory.events").write_text("max 7\noom 1\noom_kill 2\n")
    assert group.ran_out_of_memory()
