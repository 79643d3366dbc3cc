"""`jobs_dir` and `state_dir` on a stand-in for a network mount."""

import os
import signal
from pathlib import Path

import anyio
import pytest

from jobd.host.agents import AgentError, Agents
from jobd.jobdirs import logs, markerfiles
from tests.clusters.fixtures import SYSTEM
from tests.clusters.servers import SYSTEM_PATH
from tests.faults import kin
from tests.faults.host import refusal
from tests.faults.jobs import Witness, hear
from tests.harness import LOCAL, alive, until
from tests.promises.rig import Shims

DELETE_AT_ONCE = {"succeeded": "0s", "failed": "0s"}


def on_slurm(daemon, slurm, **settings):
    daemon.settings |= {"backends": {"slurm": slurm.backend | settings}, "cleanup": DELETE_AT_ONCE}
    return daemon.start()


def test_markers_that_come_late_and_unannounced(slurm, host, hosted):
    host.network_mount(hosted.settings["jobs_dir"], "-o", "negative_timeout=2")
    daemon = on_slurm(hosted, slurm, settle="3s")
    jobs = [Witness(daemon, code=code) for code in (0, 7, 0)]
    for job in jobs:
        daemon.reach(job.id, state="running")  # So the mount has seen that there is no exit.
    daemon.act(jobs[2].id, "cancel")
    for job in jobs[:2]:
        job.let_go()

    ends = [daemon.reach(job.id, workdir_state="removed") for job in jobs]
    assert [view["state"] for view in ends] == ["succeeded", "failed", "cancelled"]
    assert ends[1]["exit_code"] == 7
    assert all(job.unharmed and not job.workdir.exists() for job in jobs)


@pytest.mark.parametrize(("cache", "settle", "comes"), [(6, "60s", True), (600, "3s", False)])
def test_output_that_a_cache_hides_is_waited_for(slurm, host, hosted, cache, settle, comes):
    folder = hosted.root / "results"
    host.network_mount(folder, "-o", f"negative_timeout={cache}")
    daemon = on_slurm(hosted, slurm, settle=settle)
    assert not host.view(folder / "out").exists()  # On this mount, no listing undoes that.

    done = daemon.jobd("run", "--stdout", folder / "out", "echo", "hello", status=None)

    assert (done.returncode, done.stdout) == ((0, "hello\n") if comes else (125, ""))
    assert ("left 6 bytes" in done.stderr) is not comes


def test_an_invisible_lock_is_not_taken_for_a_free_one(slurm, host, hosted, tmp_path):
    host.network_mount(hosted.settings["jobs_dir"])
    shims = Shims(tmp_path / "bin", SYSTEM, SYSTEM_PATH)
    daemon = on_slurm(hosted, slurm, bin_dir=shims.folder)
    job = Witness(daemon).ready()
    daemon.reach(job.id, state="running")
    shims.stage("squeue", "lie")

    view = daemon.ended(job.id)  # Nothing here can show that Slurm is wrong.
    shims.more_calls("squeue", 2)
    shims.clear()
    assert "stays until `jobd remove`" in view["message"]
    assert daemon.show(job.id)["workdir_state"] == "kept"
    assert job.living
    job.finish()
    assert job.unharmed


def test_a_hang_stops_neither_control_nor_a_cancel_nor_a_restart(slurm, host, hosted):
    mount = host.network_mount(hosted.settings["jobs_dir"])
    daemon = on_slurm(hosted, slurm)
    ending, cancelled = Witness(daemon).ready(), Witness(daemon).ready()
    for job in (ending, cancelled):
        daemon.reach(job.id, state="running")

    with mount.hung():
        ending.finish()
        daemon.act(cancelled.id, "cancel")
        later = [daemon.submit("true", priority=n) for n in range(30)]
        until(lambda: not cancelled.living)
        assert daemon.metrics()["jobd_store_up"] == 1
        assert daemon.api("GET", "/v1/status")["backends"][0]["up"]
        agents = kin.children(daemon.process.pid, kin.AGENT)
        assert 0 < len(agents) < 15
        daemon.jobd("stop")
        assert daemon.process.wait(60) == 0
        daemon.start()
        assert daemon.show(cancelled.id)["state"] == "cancelling"
        assert cancelled.workdir.exists()

    states = [view["state"] for view in daemon.all_ended()]
    assert states == ["succeeded", "cancelled"] + ["succeeded"] * len(later)
    daemon.reach(cancelled.id, workdir_state="removed")
    assert ending.unharmed
    assert cancelled.unharmed
    until(lambda: not any(alive(each.pid) for each in agents))


@pytest.mark.parametrize("first", ["", "trap 'exit 0' TERM"])
def test_a_cancel_that_reaches_the_command_before_the_frame_is_a_cancel(slurm, host, hosted, first):
    mount = host.network_mount(hosted.settings["jobs_dir"])
    # The epilogue keeps the job in Slurm, as a slurmstepd would that has yet to signal the frame.
    daemon = on_slurm(hosted, slurm, epilogue="sleep 600")
    job = Witness(daemon, first).ready()
    daemon.reach(job.id, state="running")

    with mount.hung():  # So the frame is told nothing by `.CANCEL` either.
        os.kill(job.runs[0], signal.SIGTERM)
        until(lambda: list(hosted.settings["jobs_dir"].glob("*/jobs/*/*/.EXITED")))
        daemon.act(job.id, "cancel")
        daemon.reach(job.id, native_state="CANCELLED")

    assert daemon.ended(job.id)["state"] == "cancelled"


@pytest.mark.anyio
async def test_agents_that_cannot_be_killed_do_not_pile_up(host, tmp_path):
    mount = host.network_mount(tmp_path / "mount", "-o", "attr_timeout=600")
    (tmp_path / "mount/log").write_text("text")
    path, agents = host.view(tmp_path / "mount/log"), Agents([logs.__name__])
    path.parent.stat()

    def read(file, deadline):
        return agents.call(os.geteuid(), deadline, logs.read, str(file), 0, 10)

    def waits_in_the_kernel(pid):
        return Path(f"/proc/{pid}/wchan").read_text() == "request_wait_answer"

    async with anyio.create_task_group() as tasks:  # So that no deadline is spent on starting one.
        for _ in range(3):
            tasks.start_soon(read, __file__, 60)
    started = kin.children(os.getpid(), kin.AGENT)
    with mount.hung():
        # Whoever looks up the same name after it waits for it, beyond the reach of SIGKILL.
        first = await anyio.open_process(["stat", path])
        until(lambda: waits_in_the_kernel(first.pid))
        for words in ("no answer", "no answer", "cannot be killed", "cannot be killed"):
            with pytest.raises(AgentError, match=words):
                await read(path, 2)
        assert await agents.call(os.geteuid(), 60, markerfiles.read_note, "/", "absent") is None
    await first.aclose()
    until(lambda: sum(alive(each.pid) for each in started) == len(started) - 2)
    assert await read(path, 60) == b"text"
    await agents.aclose()


def test_an_unmount_is_not_the_end_of_any_job(slurm, host, hosted):
    jobs_dir = hosted.settings["jobs_dir"]
    mount = host.network_mount(jobs_dir)
    daemon = on_slurm(hosted, slurm)
    ending, running = Witness(daemon).ready(), Witness(daemon).ready()
    daemon.reach(ending.id, state="running")

    mount.unmount()
    ending.finish()
    later = daemon.submit("true")
    for job in (ending.id, running.id, later):
        hear(daemon, job, "may not be mounted")
    assert not any(view["ended_at"] for view in daemon.jobs())
    assert list(host.view(jobs_dir).iterdir()) == []

    mount.mount()
    running.finish()
    assert {view["state"] for view in daemon.all_ended()} == {"succeeded"}
    daemon.reach(ending.id, workdir_state="removed")
    assert ending.unharmed
    assert running.unharmed


def test_local_jobs_outlast_a_mount_that_breaks(host, hosted):
    mount = host.network_mount(hosted.settings["jobs_dir"])
    hosted.settings["backends"] = {"here": LOCAL | {"cpus": 2}}
    daemon = hosted.start()
    early, late, queued = Witness(daemon).ready(), Witness(daemon).ready(), Witness(daemon)
    daemon.reach(queued.id, state="queued")
    queued.let_go()

    mount.end_server()
    early.finish()
    cancelled = daemon.submit("true")
    hear(daemon, cancelled, "not connected")
    daemon.jobd("cancel", cancelled)
    mount.unmount()
    late.finish()
    daemon.reach(queued.id, reason="jobs-dir-unavailable")

    mount.mount()
    assert [view["state"] for view in daemon.all_ended()] == ["succeeded"] * 3 + ["cancelled"]
    assert queued.unharmed


def test_a_shared_state_dir_works_with_a_warning_for_one_host(make_host, host, hosted, make_daemon):
    state_dir, second_host = hosted.settings["state_dir"], make_host("login2")
    hosted.settings |= {"jobs_dir": state_dir / "jobs"}
    for each in (host, second_host):
        each.network_mount(state_dir)
    second = make_daemon(hosted.root / "second", state_dir=state_dir, jobs_dir=state_dir / "jobs")
    second.launcher = second_host.enter

    job = Witness(hosted.start()).ready()
    assert "SQLite is safest on a local disk" in hosted.log.read_text()
    assert "runs on login1" in refusal(second, 3)
    hosted.kill()
    assert "did not stop cleanly" in refusal(second, 3)

    hosted.start().jobd("cancel", job.id)
    hosted.reach(job.id, workdir_state="removed")
    hosted.stop()
    assert second.start().ended(second.submit("true"))["state"] == "succeeded"
    assert second.show(job.id)["state"] == "cancelled"
    assert job.unharmed
