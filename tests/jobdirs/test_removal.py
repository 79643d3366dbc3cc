import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from jobd.host.agents import Agents
from jobd.jobdirs import stamp
from jobd.jobdirs.layout import STREAMS, Layout
from jobd.jobdirs.markerfiles import take_claim
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.removal import Removal, discard_submissions, remove


@pytest.fixture
def removal(layout) -> Removal:
    [ready] = prepare(layout, "t", [Preparation(1)], {})
    return Removal(1, ready.identity)


@pytest.fixture
def workdir(layout, removal) -> Path:
    return Path(layout.workdir(1))


@pytest.fixture
def precious(tmp_path):
    folder = tmp_path / "precious"
    folder.mkdir()
    (folder / "thesis").touch()
    yield folder
    assert os.listdir(folder) == ["thesis"]


def test_only_the_working_directory_goes(layout, removal, workdir, precious):
    (workdir / "a/b").mkdir(parents=True)
    (workdir / "a/b/file").touch()
    (workdir / "a/out").symlink_to(precious)
    os.mkfifo(os.fsencode(workdir) + b"/\xff")
    (log := Path(layout.log(1, 1, STREAMS[0]))).touch()

    assert remove(layout, [removal, removal]) == [None, None]

    assert not workdir.exists()
    assert log.exists()
    assert os.path.isdir(layout.job_dir(1, "t"))


def test_a_purge_leaves_nothing_of_the_job(frames, layout):
    attempt = frames.script("echo result > file")
    attempt.run()
    Path(layout.attrs(1)).touch()
    os.mkdir(layout.staging(1))
    [ready] = prepare(layout, attempt.token, [Preparation(1)], {})

    assert remove(layout, [Removal(1, ready.identity, True, ((1, attempt.token),))]) == [None]
    discard_submissions(layout, [attempt.token, "never-written"])

    left = {str(path.relative_to(layout.home)) for path in Path(layout.home).rglob("*")}
    assert left == {"attrs", "jobs", "jobs/0", "logs", "logs/0", "work", "work/0", "submissions"}


@pytest.mark.parametrize("how", ["purge", "tidy"])
def test_no_claim_can_be_won_at_any_moment_of_a_removal(layout, monkeypatch, how):
    [ready] = prepare(layout, "t", [Preparation(1)], {})
    job_dir = layout.job_dir(1, "t")
    assert take_claim(job_dir, {"maker": "daemon"})
    won = []

    def late_copy():
        with suppress(FileNotFoundError):
            won.append(take_claim(job_dir, {"maker": "runner"}))

    monkeypatch.setattr("jobd.jobdirs.removal.progress", late_copy)
    assert remove(layout, [Removal(1, ready.identity, attempts=((1, "t"),), **{how: True})]) == [
        None
    ]
    assert (any(won), os.listdir(layout.shard(1))) == (False, [])


def test_without_an_identity_no_working_directory_is_touched(layout, workdir):
    assert remove(layout, [Removal(1, None, purge=True)]) == [None]
    assert workdir.exists()


@pytest.mark.parametrize("link", [True, False])
def test_a_replacement_is_not_removed(layout, removal, workdir, precious, link):
    moved = workdir.rename(workdir.with_name("moved"))
    if link:
        workdir.symlink_to(moved)
    else:
        shutil.copytree(precious, workdir)
    [trouble] = remove(layout, [removal])
    assert "not the directory that jobd made" in trouble.message
    assert workdir.exists()


def test_a_recycled_inode_is_told_by_its_birth_time(layout, removal, workdir):
    inode, _, birth = removal.identity.partition(":")
    if not birth:
        pytest.skip("this file system has no birth times")
    assert remove(layout, [Removal(1, f"{inode}:1.0")]) != [None]
    assert workdir.exists()


def test_a_link_above_the_working_directory_is_not_followed(layout, removal, workdir, tmp_path):
    workdir.parent.symlink_to(workdir.parent.rename(tmp_path / "elsewhere"))
    assert remove(layout, [removal]) != [None]
    assert workdir.exists()


def test_nothing_is_removed_without_the_stamp(layout, removal, workdir):
    os.unlink(f"{layout.root}/.jobd")
    with pytest.raises(stamp.Unusable):
        remove(layout, [removal])
    assert workdir.exists()


def test_a_tree_deeper_than_any_path_or_stack(layout, removal, workdir):
    folder = os.open(workdir, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deeper", dir_fd=folder)
        parent, folder = folder, os.open("deeper", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.close(folder)
    assert remove(layout, [removal]) == [None]
    assert not workdir.exists()


def test_a_bind_mount_is_not_crossed(layout, removal, workdir, precious):
    unshare = ["unshare", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this user cannot make a mount namespace")
    (workdir / "a/mounted").mkdir(parents=True)
    (workdir / "a/file").touch()
    mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    program = (
        "from jobd.jobdirs.layout import Layout; from jobd.jobdirs.removal import *;"
        f"print(remove({layout!r}, [{removal!r}]))"
    )
    paths = [precious, workdir / "a/mounted"]
    command = [*unshare, "sh", "-c", mount, "sh", *paths, sys.executable, "-c", program]

    assert "a/mounted: it is a mount point" in subprocess.check_output(command, text=True)

    assert os.listdir(workdir / "a") == ["mounted"]
    assert remove(layout, [removal]) == [None]


@pytest.mark.anyio
async def test_an_ordinary_user_can_remove_what_the_job_locked_and_reports_what_is_anothers():
    # Root ignores permissions, so it hands the work to someone who does not.
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
    agents = Agents(["jobd.jobdirs.prepare", "jobd.jobdirs.removal"])
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o1777)
        stamp.create(root, "s")
        layout = Layout(root, "s", user)
        try:
            [ready] = await agents.call(user, 30, prepare, layout, "t", [Preparation(1)], {})
            workdir = Path(layout.workdir(1))
            (workdir / "a/b/c").mkdir(parents=True)
            for folder, mode in [("a/b", 0o500), ("a", 0), (".", 0)]:
                os.chown(workdir / folder, user, -1)
                os.chmod(workdir / folder, mode)
            removals = [Removal(1, ready.identity)]
            if user != os.geteuid():
                (workdir / "roots").mkdir()
                (workdir / "roots/file").touch()
                [trouble] = await agents.call(user, 30, remove, layout, removals)
                assert "roots" in trouble.message
                (workdir / "roots/file").unlink()
            answers = await agents.call(user, 30, remove, layout, removals)
        finally:
            await agents.aclose()
        assert answers == [None]
        assert os.listdir(workdir.parent) == []
