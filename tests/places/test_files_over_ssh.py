"""Files of a real daemon, whose Slurm is behind a real sshd."""

import filecmp
import os
from glob import glob

import pytest

from tests.harness import until


@pytest.mark.soak
def test_a_shared_input_and_a_result_survive_cuts(sshd, make_remote_daemon, tmp_path):
    (home := tmp_path / "home").mkdir()
    (large := home / "large").write_bytes(os.urandom(1 << 20) * 150)
    daemon = make_remote_daemon().start()

    def submit(*words):
        return daemon.jobd("submit", *words, cwd=home).stdout.strip()

    missing = submit("--input", "large", "--creates", "never", "--", "true")
    work = "cp large copy$JOBD_INDEX"
    jobs = submit("--array", "1-2", "--input", "large", "--creates", "copy{index}", "--shell", work)
    until(lambda: glob(f"{sshd.home}/jobd-jobs/*/inputs/*/*/*/large", include_hidden=True), 120)
    sshd.cut()
    until(lambda: len(os.listdir(home)) > 1, 120)
    sshd.cut()
    daemon.jobd("wait", jobs)
    assert daemon.ended(int(missing))["reason"] == "missing-output"
    assert sorted(os.listdir(home)) == ["copy1", "copy2", "large"]
    assert all(filecmp.cmp(large, home / name, shallow=False) for name in ("copy1", "copy2"))
    assert len(list(sshd.home.glob("jobd-jobs/*/inputs/*/*/*"))) == 1
