"""Slots, order, and handing brief jobs ahead."""

import os
import signal
import sys

import pytest

from jobd.drivers.contract import Finished, Gone, Phase, Present, Unknown
from jobd.jobdirs.markerfiles import STARTED
from tests.drivers.local.rig import GATE, alive, until

pytestmark = pytest.mark.anyio


def finished_jobs(rig):
    return [report.job for report in rig.reports if isinstance(report, Finished)]


async def test_jobs_wait_for_a_slot_and_start_by_priority(rig):
    async with rig.daemon(cpus=1):
        first = await rig.submit(GATE)
        await first.started()
        low, high, later = [await rig.submit("true", priority=level) for level in (0, 5, 5)]
        assert await high.observe() == Present(Phase.QUEUED, why="waiting for CPUs")
        first.open_gate()
        await low.finished()
    assert finished_jobs(rig) == [first.id, high.id, later.id, low.id]


async def test_each_job_sees_its_own_gpus(rig):
    show = 'echo "${CUDA_VISIBLE_DEVICES-unset}"; '
    async with rig.daemon(cpus=4, gpus=[3, "GPU-b"]):
        jobs = [await rig.submit(show + GATE, gpus=count) for count in (1, 1, 1, 0)]
        for job in (jobs[0], jobs[1], jobs[3]):
            await job.pid()
        assert (await jobs[2].observe()).why == "waiting for GPUs"
        jobs[1].open_gate()
        await jobs[2].pid()
    assert [job.out.read_text() for job in jobs] == ["3\n", "GPU-b\n", "GPU-b\n", "\n"]


async def test_cancelling_a_queued_job_frees_what_it_had_reserved(rig):
    async with rig.daemon():
        await rig.submit(GATE)
        big, small = await rig.submit("true", cpus=2), await rig.submit("true")
        assert (await small.observe()).phase is Phase.QUEUED
        await big.cancel()
        assert await big.observe() == Gone()
        await small.finished()
    assert big.marker(STARTED) is None


async def test_winding_down_drops_the_queue_and_leaves_what_runs(rig):
    async with rig.daemon(cpus=1) as driver:
        running, queued = await rig.submit(GATE), await rig.submit("true")
        await running.started()
        driver.wind_down()
        late = await rig.submit("true")
        assert [await queued.observe(), await late.observe()] == [Gone(), Gone()]
        running.open_gate()
        assert (await running.exit()).code == 0


async def test_nothing_is_known_before_earlier_runners_are_looked_for(rig):
    rig.make_driver()
    queued, other = await rig.submit("true"), rig.prepare("true")
    assert (await queued.observe()).phase is Phase.QUEUED
    assert isinstance(await other.observe(), Unknown)


async def test_many_brief_jobs_each_run_once_on_a_few_runners(rig, tmp_path):
    jobs = [rig.prepare(f"echo $JOBD_TOKEN $PPID >>{tmp_path}/runs") for _ in range(200)]
    async with rig.daemon():
        await rig.send(*jobs)
        await until(lambda: len(finished_jobs(rig)) == len(jobs))
    runs = [line.split() for line in (tmp_path / "runs").read_text().splitlines()]
    assert sorted(token for token, _ in runs) == sorted(f"{job.id}-{job.token}" for job in jobs)
    assert len({runner for _, runner in runs}) == 2


async def test_a_job_handed_ahead_does_not_wait_behind_a_long_one(rig):
    brief = [rig.prepare(["true"]) for _ in range(20)]
    long = rig.prepare(GATE)
    behind = [rig.prepare(["true"]) for _ in range(20)]
    async with rig.daemon():
        await rig.send(*brief, long, *behind)
        await until(lambda: len(finished_jobs(rig)) == 40)
    assert not long.report(Finished)


async def test_a_job_handed_ahead_can_be_cancelled(rig):
    async with rig.daemon(cpus=1):
        while (await (await rig.submit(["true"])).exit()).usage.wall_seconds > 0.015:
            pass
        [runner] = rig.entries()
        os.kill(runner.pid, signal.SIGSTOP)
        first, cancelled, last = [await rig.submit(["true"]) for _ in range(3)]
        await cancelled.cancel()
        assert (await cancelled.observe()).phase is Phase.QUEUED  # The runner still has it.
        os.kill(runner.pid, signal.SIGCONT)
        assert await cancelled.gone() == Gone()
        await last.finished()
    assert finished_jobs(rig)[-2:] == [first.id, last.id]
    assert cancelled.marker(STARTED) is None


async def test_an_order_for_a_runner_that_has_just_died_goes_to_another(rig):
    async with rig.daemon(cpus=1):
        await (await rig.submit("true")).finished()
        [runner] = rig.entries()
        os.kill(runner.pid, signal.SIGKILL)
        assert (await (await rig.submit("exit 4")).exit()).code == 4
        await until(lambda: runner not in rig.entries())


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false"])
async def test_jobs_wait_and_say_why_while_no_runner_can_start(rig, monkeypatch, python):
    async with rig.daemon():
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", python)
            job = await rig.submit("true")
            while (await job.observe()).phase is not Phase.QUEUED:
                await until(lambda seen=len(rig.reports): len(rig.reports) > seen)  # noqa: B008
            assert "cannot start a runner" in (await job.observe()).why
        assert (await job.exit()).code == 0


async def test_an_idle_runner_leaves_with_the_daemon(rig):
    async with rig.daemon():
        await (await rig.submit("true")).finished()
        [runner] = rig.entries()
    await until(lambda: not alive(runner.pid))
    async with rig.daemon():
        await until(lambda: not rig.entries())
    assert not alive(runner.pid)
