"""The daemon or a runner dies."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from jobd.drivers.contract import DriverError, Gone, Phase
from jobd.drivers.local import ledger, protocol
from jobd.host import processes
from jobd.jobdirs.markerfiles import EXITED, STARTED
from jobd.jobdirs.records import Claim, Maker, Stopped
from tests.drivers.local.rig import GATE, STUBBORN_CHILD, alive, until

pytestmark = pytest.mark.anyio


async def test_an_adopted_job_keeps_its_slot_and_gpu_and_reports_its_end(rig):
    async with rig.daemon(gpus=2):
        old = await rig.submit(f"{GATE}; exit 5", gpus=1)
        await old.pid()
    rig.reports.clear()
    async with rig.daemon(gpus=2):
        assert (await old.observe()).phase is Phase.RUNNING
        await old.started()
        beside = await rig.submit("echo $CUDA_VISIBLE_DEVICES", gpus=1)
        await beside.finished()
        big = await rig.submit("true", cpus=2)
        assert (await big.observe()).phase is Phase.QUEUED
        old.open_gate()
        assert (await old.exit()).code == 5
        await big.finished()
    assert beside.out.read_text() == "1\n"


async def test_an_adopted_job_can_be_cancelled_from_a_long_path(rig):
    rig.state_dir /= "long" * 40
    async with rig.daemon():
        job = await rig.submit(GATE)
        await job.pid()
    async with rig.daemon():
        pass
    async with rig.daemon():
        await job.cancel()
        assert (await job.exit()).stopped is Stopped.CANCEL


async def test_a_runner_of_another_version_is_followed_and_cancelled_unheard(rig, monkeypatch):
    async with rig.daemon():
        job = await rig.submit(GATE)
        await job.pid()
    monkeypatch.setattr(protocol, "VERSION", protocol.VERSION + 1)
    async with rig.daemon():
        assert (await job.observe()).phase is Phase.RUNNING
        await job.cancel()
        assert await job.gone() == Gone()
    assert job.marker(EXITED)["stopped"] == "signal"


async def test_results_and_limits_hold_while_the_daemon_is_away(rig):
    async with rig.daemon():
        exits = await rig.submit(f"{GATE}; exit 5")
        overruns = await rig.submit(GATE, time_limit=0.5)
        await exits.pid()
        await overruns.started()
    exits.open_gate()
    await until(lambda: exits.marker(EXITED) and overruns.marker(EXITED))
    async with rig.daemon():
        assert [await exits.gone(), await overruns.gone()] == [Gone(), Gone()]
    assert exits.marker(EXITED)["code"] == "5"
    assert overruns.marker(EXITED)["stopped"] == "time-limit"


async def test_an_order_from_a_daemon_that_has_died_is_not_started(rig):
    async with rig.daemon():
        await (await rig.submit("true")).finished()
        [runner] = rig.entries()
        os.kill(runner.pid, signal.SIGSTOP)
        job = await rig.submit("true")
    async with rig.daemon():
        assert await job.observe() == Gone()
        os.kill(runner.pid, signal.SIGCONT)
        await until(lambda: not rig.entries())
    assert job.marker(STARTED) is None


@pytest.mark.parametrize("daemon_is_away", [False, True])
@pytest.mark.parametrize(
    "escape",
    [
        'setsid bash -c "$CLOSE_LOCK; exec sh -c \\"\\$CHILD\\""',
        'setsid env -i PATH="$PATH" sh -c "$CHILD"',
        'bash -c "$CLOSE_LOCK; exec env -i PATH=$PATH sh -c \\"\\$CHILD\\""',
    ],
    ids=["by-token", "by-lock", "by-session"],
)
async def test_a_killed_runners_leftovers_are_ended(rig, daemon_is_away, escape):
    close = 'for fd in {3..20}; do eval "exec $fd>&-"; done'
    env = {"CHILD": STUBBORN_CHILD, "CLOSE_LOCK": close}
    async with rig.daemon():
        job = await rig.submit(f"({escape} &); {GATE}", launch={"env": env})
        bystander = await rig.submit(GATE)
        pids, runner = (await job.pid(), await job.pid("child")), await job.runner()
        spared = await bystander.pid()
        if not daemon_is_away:
            os.kill(runner, signal.SIGKILL)
            gone = await job.gone()
    if daemon_is_away:
        os.kill(runner, signal.SIGKILL)
        os.waitpid(runner, 0)  # noqa: ASYNC222
        async with rig.daemon():
            assert (await job.observe()).phase in (Phase.RUNNING, Phase.LEAVING)
            gone = await job.gone()
    assert not any(map(alive, pids))
    assert gone.outcome.message == "its runner was killed"
    assert alive(spared)


async def test_leftovers_keep_their_slot(rig):
    async with rig.daemon(cpus=1, kill_grace="1h"):
        job = await rig.submit(f'sh -c "$C" & {GATE}', launch={"env": {"C": STUBBORN_CHILD}})
        main, child, waiting = await job.pid(), await job.pid("child"), await rig.submit("true")
        os.kill(await job.runner(), signal.SIGKILL)
        await until(lambda: not alive(main))
        assert (await job.observe()).phase is Phase.LEAVING
        assert (await waiting.observe()).phase is Phase.QUEUED
        os.kill(child, signal.SIGKILL)
        await waiting.finished()


def forge_entry(rig, job, pid, start):
    entry = ledger.Entry(ledger.open_folder(str(rig.state_dir)), pid, start, os.geteuid())
    order = {"job": job.id, "token": job.token, "cpus": 1, "memory": 0, "devices": ()}
    ledger.Pen(entry, None).write(order | {"env": {}, "base_env": {}})
    return entry


@pytest.fixture
def stranger():
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as process:
        yield processes.find(process.pid)
        process.kill()


async def test_a_process_that_got_a_dead_runners_pid_is_left_alone(rig, stranger):
    job = rig.prepare("true")
    forge_entry(rig, job, stranger.pid, stranger.start - 1)
    async with rig.daemon():
        await job.cancel()
        await job.gone()
    assert alive(stranger.pid)


async def test_an_earlier_boots_runners_are_forgotten_but_not_another_hosts(rig):
    ours, theirs = rig.state_dir / f"old@{os.uname().nodename}", rig.state_dir / "old@elsewhere"
    for folder in (ours, theirs):
        folder.mkdir(parents=True)
        (folder / "7-7-0.runner").write_bytes(b"\0" * 50)
    job = rig.prepare("true")
    async with rig.daemon():
        here = Claim(Maker.RUNNER, host=os.uname().nodename, boot_id="old")
        assert await job.observe(claim=here) == Gone()
        there = Claim(Maker.RUNNER, host="elsewhere", boot_id="old")
        assert await job.observe(claim=there) == Gone(node_down=True)
    assert (ours.exists(), theirs.exists()) == (False, True)


async def test_a_damaged_ledger_stops_everything_until_it_is_mended(rig, stranger):
    path = Path(forge_entry(rig, rig.prepare("true"), stranger.pid, stranger.start - 1).path)
    path.write_text('{"job": ')  # noqa: ASYNC240
    async with rig.daemon():
        job = await rig.submit("true")
        with pytest.raises(DriverError, match=f"{path.name} is damaged"):
            await job.observe()
        assert rig.entries() == [
            ledger.Entry(str(path.parent), stranger.pid, stranger.start - 1, job.uid)
        ]
        path.unlink()  # noqa: ASYNC240
        await job.finished()
