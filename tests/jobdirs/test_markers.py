import errno
import fcntl
import math
import os
import shutil
from pathlib import Path

import pytest

from jobd.host.agents import Agents
from jobd.jobdirs import caches, logs, stamp
from jobd.jobdirs.markerfiles import take_claim, write_exit
from jobd.jobdirs.markers import inspect
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Claim, Exit, Inspection, Maker, Markers, Ready, Stopped, Trouble
from jobd.wire.views import Usage

GOOD_EXIT = b"jobd-marker 1\ncode=0\nend\n"


@pytest.fixture
def job_dir(layout) -> Path:
    prepare(layout, "t", [Preparation(1)], {})
    return Path(layout.job_dir(1, "t"))


def look(layout, **steps):
    return inspect(layout, [Inspection(1, "t", **steps)])[0]


def test_what_a_runner_writes_is_read_back(layout, job_dir):
    assert look(layout) == Markers()
    assert take_claim(str(job_dir), {"maker": Maker.RUNNER, "host": "h", "node": None, "at": 1.5})
    assert not take_claim(str(job_dir), {"maker": Maker.RUNNER, "host": "late"})
    error = "two\nend\ncode=0\n lines"
    fields = {"signal": 9, "stopped": Stopped.TIME_LIMIT, "error": error, "max_rss_bytes": 7}
    write_exit(str(job_dir), fields)
    (job_dir / ".FAILED").write_text("no licence\n")
    (job_dir / ".KILLED").touch()

    assert look(layout) == Markers(
        claim=Claim(Maker.RUNNER, host="h", at=1.5),
        exit=Exit(None, 9, Stopped.TIME_LIMIT, error, Usage(max_rss_bytes=7), cache_time=None),
        failed="no licence",
        killed="",
    )
    assert sorted(os.listdir(job_dir)) == [".EXITED", ".FAILED", ".KILLED", ".STARTED"]


def test_the_folder_is_listed_before_its_markers_are_read(layout, job_dir, monkeypatch):
    def as_on_nfs(
        folder, scandir=os.scandir
    ):  # Only a listing brings another host's file to light.
        (job_dir / ".EXITED").write_bytes(GOOD_EXIT)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", as_on_nfs)
    assert look(layout).exit == Exit(0, cache_time=None)


@pytest.mark.parametrize("marker", [".STARTED", ".EXITED", ".FAILED"])
def test_a_marker_that_cannot_be_read_is_not_taken_for_absent(layout, job_dir, monkeypatch, marker):
    def failing(path, *args, real=os.open, **options):
        if str(path).endswith(marker):
            raise OSError(errno.EIO, os.strerror(errno.EIO), path)
        return real(path, *args, **options)

    (job_dir / marker).touch()
    monkeypatch.setattr(os, "open", failing)
    assert "Input/output error" in look(layout).message


def test_an_exit_is_not_seen_without_a_note_that_a_cache_hides(layout, job_dir, monkeypatch):
    def stale(path, *args, real=os.open, **options):
        return real(str(path).replace(".FAILED", "missing"), *args, **options)

    write_exit(str(job_dir), {"code": 0})
    (job_dir / ".FAILED").touch()
    monkeypatch.setattr(os, "open", stale)
    assert look(layout).exit is None


def test_the_daemon_voids_an_attempt_only_if_it_is_first(layout, job_dir):
    for _ in range(2):
        assert look(layout, take_claim=True).claim == Claim(Maker.DAEMON)
    (job_dir / ".STARTED").unlink()
    take_claim(str(job_dir), {"maker": "frame", "host": "h\nmaker=daemon"})
    assert look(layout, take_claim=True).claim.maker is Maker.FRAME


def test_an_attempt_that_ran_and_lost_its_claim_is_not_void(layout, job_dir):
    write_exit(str(job_dir), {"code": 0})
    assert look(layout, take_claim=True).claim == Claim(Maker.FRAME)


def test_no_part_of_an_exit_marker_is_an_exit(layout, job_dir):
    whole = Exit(code=0, cache_time=None)
    for length in range(len(GOOD_EXIT) + 1):
        (job_dir / ".EXITED").write_bytes(GOOD_EXIT[:length])
        assert look(layout).exit == (whole if length == len(GOOD_EXIT) else None)


@pytest.mark.parametrize(
    "body",
    [b"code=zero", b"code=256", b"code=null", b"at=1", b"code=1\ncode=0", b"code=0\n\0\xff",
     b"stopped=why", pytest.param(b"code=0\nx=" + b"x" * 100_000, id="huge")],
)  # fmt: skip
def test_a_damaged_exit_marker_is_not_an_exit(layout, job_dir, body):
    (job_dir / ".EXITED").write_bytes(b"jobd-marker 1\n" + body + b"\nend\n")
    assert look(layout).exit is None


def test_a_bad_figure_does_not_spoil_an_exit(layout, job_dir):
    write_exit(str(job_dir), {"code": 2, "at": 1e300, "cpu_seconds": "nan", "max_rss_bytes": "x"})
    assert look(layout).exit == Exit(code=2, cache_time=None)


@pytest.mark.parametrize("kind", ["fifo", "folder", "link", "text"])
def test_odd_files_are_a_frames_claim_and_no_exit(layout, job_dir, tmp_path, kind):
    good = tmp_path / "good"
    good.write_text("jobd-marker 1\nmaker=daemon\ncode=0\nend\n")
    make = {
        "fifo": os.mkfifo,
        "folder": os.mkdir,
        "link": lambda path: path.symlink_to(good),
        "text": lambda path: path.write_text("maker=daemon\ncode=0\n"),
    }[kind]
    make(job_dir / ".STARTED")
    make(job_dir / ".EXITED")
    assert look(layout, take_claim=True) == Markers(claim=Claim(Maker.FRAME))


def test_the_lock_is_probed_only_when_asked(layout, job_dir):
    assert look(layout, probe_lock=True).lock_held is False
    with open(job_dir / ".LOCK", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert look(layout, probe_lock=True).lock_held is True
        assert look(layout).lock_held is None
    assert look(layout, probe_lock=True).lock_held is False


def test_a_vanished_directory_is_neither_void_nor_made_again(layout, job_dir):
    job_dir.rmdir()
    assert look(layout, cancel=True, take_claim=True).claim == Claim(Maker.FRAME)
    assert not job_dir.exists()


@pytest.mark.anyio
async def test_answers_and_trouble_cross_from_an_agent(layout, tmp_path):
    agents = Agents()
    try:
        wanted = [Preparation(1), Preparation(2)]
        prepare(layout, "s", wanted, {})
        os.rmdir(layout.workdir(2))
        os.symlink(tmp_path, layout.workdir(2))
        prepared = await agents.call(layout.uid, 30, prepare, layout, "t", wanted, {})
        os.rmdir(layout.job_dir(2, "t"))
        os.symlink(tmp_path, layout.job_dir(2, "t"))
        os.symlink(layout.shard(3000), layout.shard(3000))
        asked = [Inspection(job, "t", cancel=True) for job in (2, 3000)]
        found = await agents.call(layout.uid, 30, inspect, layout, asked)
    finally:
        await agents.aclose()
    assert [type(answer) for answer in prepared + found] == [Ready, Trouble, Markers, Trouble]
    assert not (tmp_path / ".CANCEL").exists()


def test_an_unmounted_jobs_dir_is_not_taken_for_an_empty_one(layout):
    shutil.rmtree(layout.root)
    os.mkdir(layout.root)
    with pytest.raises(stamp.Unusable, match="may not be mounted"):
        look(layout)
    with pytest.raises(stamp.Unusable, match="may not be mounted"):
        prepare(layout, "t", [Preparation(1)], {})
    assert os.listdir(layout.root) == []


def test_a_jobs_dir_belongs_to_one_state_directory(layout):
    stamp.create(layout.root, layout.stamp)
    with pytest.raises(stamp.Unusable, match="another state directory"):
        stamp.create(layout.root, "stamp-2")


def test_a_link_in_place_of_the_owners_folder_is_refused(layout, tmp_path):
    os.symlink(tmp_path, layout.home)
    with pytest.raises(stamp.Unusable, match="not a directory owned by"):
        look(layout)


def test_logs_are_read_only_from_regular_files(tmp_path):
    path = tmp_path / "log"
    assert logs.read(str(path), 0, 10) == b""
    path.write_bytes(b"0123456789")
    assert logs.read(str(path), 2, 3) == b"234"
    assert logs.read(str(path), 99, 3) == b""
    os.mkfifo(tmp_path / "fifo")
    assert "not a regular file" in logs.read(str(tmp_path / "fifo"), 0, 10).message


def test_output_that_only_the_node_has_is_not_taken_for_none(job_dir, tmp_path):
    write_exit(str(job_dir), {"code": 0, "stdout_bytes": 6})
    path = str(tmp_path / "scratch/out")
    assert "wrote 6 bytes" in logs.read_ended(path, 0, 10, str(job_dir), "stdout").message
    assert logs.read_ended(path, 0, 10, str(job_dir), "stderr") == b""


@pytest.mark.parametrize(
    ("mounts", "seconds"),
    [
        (["ext4 rw", "lustre rw", "gpfs rw", "fuse.lxcfs rw", "fusectl rw", "fuse ro"], 0),
        (["xfs rw", "nfs4 rw,relatime,vers=4.2,hard,proto=tcp"], 60),
        (["nfs rw,vers=3,acregmin=3,acregmax=3,acdirmin=3,acdirmax=5,hard"], 5),
        (["nfs rw,vers=3,acregmax=3,hard"], 60),
        (["nfs4 rw,sync,acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,hard,noac"], 0),
        (["nfs4 rw", "fuse.sshfs rw"], math.inf),
    ],
)
def test_the_cache_time_follows_from_the_mounts(mounts, seconds):
    assert caches.cache_time(mounts) == seconds
