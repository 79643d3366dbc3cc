"""What jobs leave in their working directories, and in their place."""

import os
import signal
import sys

import pytest

from jobd.host import processes
from tests.clusters.servers import require
from tests.faults import kin
from tests.faults.jobs import Witness, hear
from tests.harness import alive, until

FILES = int(os.environ.get("JOBD_TEST_FILES", "20000"))


@pytest.fixture
def precious(tmp_path):
    """A file that no clean-up may touch."""
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data/precious").write_text("years of work")
    yield file
    assert file.read_text() == "years of work"


def cancelled(daemon, script):
    job = Witness(daemon, f'cd "$JOBD_WORKDIR" && {script} || exit').ready()
    daemon.act(job.id, "cancel")
    return job


def test_links_out_are_not_followed(daemon, precious):
    links = f"ln -s {precious.parent} folder && ln -s {precious} file && ln {precious} hard"
    job = cancelled(daemon, f"{links} && ln -s .. up && ln -s loop loop && mkfifo pipe")
    daemon.reach(job.id, workdir_state="removed")
    assert list(job.workdir.parent.iterdir()) == []


def test_a_mount_inside_is_left_until_it_has_gone(host, hosted, precious):
    job = cancelled(hosted.start(), f"mkdir -p a/b && mount --bind {precious.parent} a/b")
    hear(hosted, job.id, "a/b: it is a mount point")
    view = hosted.show(job.id)
    assert (view["state"], view["workdir_state"]) == ("cancelled", "removing")

    host.run("umount", job.workdir / "a/b")
    hosted.reach(job.id, workdir_state="removed")


def test_unreadable_folders_go(make_daemon):
    daemon = make_daemon()
    if os.geteuid() == 0:  # Without these, root meets permissions as any owner does.
        require("unprivileged daemon", "setpriv")
        rights = "-dac_override,-dac_read_search"
        daemon.launcher = ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"]
    script = "mkdir -p a/b/c && touch a/b/c/d && chmod 0 a/b/c a/b && chmod 500 a . && ! ls a/b"
    job = cancelled(daemon.start(), script)
    daemon.reach(job.id, workdir_state="removed")
    assert not job.workdir.exists()


def test_a_link_in_its_place_is_left_alone(daemon, precious):
    swap = f'mv "$JOBD_WORKDIR" "$NOTES/moved" && ln -s {precious.parent} "$JOBD_WORKDIR"'
    job = cancelled(daemon, swap)
    hear(daemon, job.id, "it is not the directory that jobd made")
    assert job.workdir.is_symlink()

    job.workdir.unlink()
    daemon.reach(job.id, workdir_state="removed")


def test_a_directory_whose_making_was_cut_short_is_not_forgotten(host, hosted):
    (hosted.root / "first").write_text("data")
    mount = host.network_mount(hosted.root / "slow")
    (hosted.root / "slow/input").touch()
    daemon = hosted.start()
    with mount.hung():
        inputs = [str(hosted.root / name) for name in ("first", "slow/input")]
        [job] = daemon.api("POST", "/v1/jobs", [{"command": ["true"], "inputs": inputs}])
        until(lambda: os.path.exists(f"{job['workdir']}.staging"))
        daemon.act(job["id"], "cancel")
        for agent in kin.children(daemon.process.pid, kin.AGENT):
            processes.send(agent, signal.SIGKILL)
        daemon.reach(job["id"], workdir_state="removed")
    assert not os.path.exists(job["workdir"])
    assert not os.path.exists(f"{job['workdir']}.staging")


def test_a_killed_daemon_leaves_no_agent_to_finish_a_removal_late(daemon):
    """By then the name could be that of a retried job's new directory."""
    job = daemon.ended(daemon.submit("touch result; exit 1"))
    agents = kin.children(daemon.process.pid, kin.AGENT)
    assert agents
    try:
        for agent in agents:
            processes.send(agent, signal.SIGSTOP)
        daemon.act(job["id"], "remove")
        daemon.kill()
        until(lambda: not any(alive(agent.pid) for agent in agents), 20)
    finally:
        for agent in agents:
            processes.send(agent, signal.SIGKILL)
    daemon.start().reach(job["id"], workdir_state="removed")


@pytest.mark.timeout(180 + FILES // 1000)
def test_very_many_files_hold_up_no_other_job_and_go_despite_a_crash(daemon):
    make = f"import os\nfor n in range({FILES}): os.mknod(str(n))"
    job, patience = daemon.submit(command=[sys.executable, "-c", make]), 60 + FILES // 2000
    until(lambda: daemon.show(job)["state"] == "succeeded", patience)
    workdir = daemon.show(job)["workdir"]
    with os.scandir(workdir) as entries:
        first = next(entries).path

    daemon.act(job, "remove")
    until(lambda: not os.path.exists(first))
    daemon.kill()
    other = cancelled(daemon.start(), "true")
    daemon.reach(other.id, workdir_state="removed")
    until(lambda: daemon.show(job)["workdir_state"] == "removed", patience)
    assert not os.path.exists(workdir)
