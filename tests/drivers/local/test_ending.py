"""Cancels, limits, and the whole tree."""

import fcntl
import os
import signal
import sys

import pytest

from jobd.drivers.contract import Phase
from jobd.jobdirs.markerfiles import EXITED, LOCK
from jobd.jobdirs.records import Stopped
from tests.drivers.local.rig import GATE, STUBBORN_CHILD, alive, until

pytestmark = pytest.mark.anyio

# A double fork into a new session, with no token.
ESCAPE = '(setsid env -i PATH="$PATH" sh -c "$CHILD" &); '
WITH_CHILD = {"env": {"CHILD": STUBBORN_CHILD}}


async def test_a_cancel_ends_a_stubborn_job_and_its_escaped_child(rig):
    async with rig.daemon():
        job = await rig.submit(f"trap '' TERM; {ESCAPE}{GATE}", launch=WITH_CHILD)
        pids = await job.pid(), await job.pid("child")
        await job.cancel()
        await job.cancel()
        ended = await job.exit()
        assert not any(map(alive, pids))
    assert (ended.stopped, ended.signal) == (Stopped.CANCEL, signal.SIGKILL)


async def test_a_job_that_exits_is_present_until_its_children_are_gone(rig):
    async with rig.daemon(kill_grace="1h"):
        job = await rig.submit(ESCAPE + GATE, launch=WITH_CHILD)
        main, child = await job.pid(), await job.pid("child")
        job.open_gate()
        await until(lambda: not alive(main))
        await job.cancel()
        assert (await job.observe()).phase is Phase.RUNNING
        assert job.marker(EXITED) is None
        with (job.dir / LOCK).open() as lock:
            with pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

            os.kill(child, signal.SIGKILL)
            ended = await job.exit()
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert (ended.code, ended.stopped) == (0, None)


async def test_a_stopped_job_is_woken_to_save_its_work(rig):
    async with rig.daemon(kill_grace="1h"):
        job = await rig.submit(f"trap 'sleep 0.05 && touch saved; exit 0' TERM; {GATE}")
        os.kill(await job.pid(), signal.SIGSTOP)
        await job.cancel()
        ended = await job.exit()
    assert (ended.code, ended.stopped) == (0, Stopped.CANCEL)
    assert (job.cwd / "saved").exists()


async def test_a_cancel_must_match_the_token(rig):
    async with rig.daemon():
        job = await rig.submit(GATE)
        await job.started()
        await job.cancel(token="another")
        job.open_gate()
        assert ((await job.exit()).code, (await job.exit()).stopped) == (0, None)


async def test_a_job_that_signals_its_group_or_parent_spares_the_runner(rig):
    async with rig.daemon():
        job = await rig.submit("kill -USR1 $PPID; kill -KILL 0")
        assert (await job.exit()).signal == signal.SIGKILL


async def test_a_runner_that_is_told_to_end_ends_its_job_first(rig):
    async with rig.daemon():
        job = await rig.submit(GATE)
        os.kill(await job.runner(), signal.SIGTERM)
        assert (await job.exit()).stopped is Stopped.SIGNAL


async def test_the_time_limit(rig):
    async with rig.daemon():
        job = await rig.submit(["sleep", "100"], time_limit=0.1)
        patient = await rig.submit(["sleep", "0.05"], time_limit=3e9)
        ended = await job.exit()
        assert (await patient.exit()).code == 0
    assert (ended.stopped, ended.signal) == (Stopped.TIME_LIMIT, signal.SIGTERM)
    assert ended.usage.wall_seconds >= 0.1


async def test_memory_is_summed_over_the_tree_but_shared_pages_count_once(rig):
    fill, fork = "data = b'x' * 40 * 2**20", "os.fork(); os.fork()"
    python = [sys.executable, "-IS", "-c"]
    async with rig.daemon(kill_grace="1h"):
        greedy, sharing = [
            await rig.submit([*python, f"import os, time; {code}"], memory=100 * 2**20)
            for code in (f"{fork}; {fill}; time.sleep(100)", f"{fill}; {fork}; time.sleep(1.2)")
        ]
        assert (await greedy.exit()).stopped is Stopped.OUT_OF_MEMORY
        assert (await sharing.exit()).stopped is None
