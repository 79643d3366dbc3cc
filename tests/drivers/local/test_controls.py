"""Notice, suspension, signals, changes, and questions."""

import os
import signal
import sys

import pytest

from jobd.drivers.contract import (
    Action,
    Changed,
    DriverError,
    PartlyRefused,
    Phase,
    Unsupported,
    Verb,
)
from jobd.jobdirs.markerfiles import EXITED, VACATE
from jobd.jobdirs.records import Stopped
from jobd.wire.terms import Resources
from tests.drivers.local.rig import GATE, STUBBORN_CHILD, until
from tests.harness import stopped

pytestmark = pytest.mark.anyio

# The top process notes each signal while its child works on.
WORKER = f"""
trap 'echo heard; pid heard' TERM USR1 URG
sh -c '{GATE.replace("pid main", "echo $$ >new; mv new child.pid")}; echo finished' &
until wait; do :; done
"""


async def vacate(job):
    (job.dir / VACATE).touch()
    await job.control(Verb.SIGNAL, signal="URG")


async def details(job):
    """The runner answers in order, so this also waits until it has acted on earlier requests."""
    return await job.rig.driver.details(job.tracked())


def changes(rig):
    return sum(isinstance(report, Changed) for report in rig.reports)


@pytest.mark.parametrize(("name", "heard"), [("TERM", True), ("USR1", True), (None, False)])
async def test_notice_goes_once_and_to_the_top_process_alone(rig, name, heard):
    async with rig.daemon():
        job = await rig.submit(WORKER, launch={"notice_signal": name})
        await job.pid("child")
        await vacate(job)
        if heard:
            await job.pid("heard")
        await vacate(job)
        await details(job)
        job.open_gate()
        ended = await job.exit()
    assert (ended.code, ended.stopped, ended.noticed) == (0, None, heard)
    assert job.out.read_text() == "heard\n" * heard + "finished\n"
    assert job.marker(EXITED).get("noticed") == ("True" if heard else None)


async def test_a_nudge_with_no_marker_does_nothing(rig):
    async with rig.daemon():
        job = await rig.submit(WORKER)
        await job.pid("child")
        await job.control(Verb.SIGNAL, signal="URG")
        await details(job)
        job.open_gate()
        assert not (await job.exit()).noticed
    assert job.out.read_text() == "finished\n"


async def test_notice_before_the_start_runs_nothing(rig):
    async with rig.daemon(cpus=1):
        first, job = await rig.submit(GATE), await rig.submit("touch ran")
        await vacate(job)
        first.open_gate()
        ended = await job.exit()
    assert (ended.code, ended.signal, ended.noticed) == (None, None, True)
    assert os.listdir(job.cwd) == []


async def test_the_whole_tree_is_suspended_and_stays_so_across_a_restart(rig):
    script = f'(setsid env -i PATH="$PATH" sh -c "$CHILD" &); {GATE}'
    async with rig.daemon():
        job = await rig.submit(script, launch={"env": {"CHILD": STUBBORN_CHILD}})
        await job.pid()
        child, before = await job.pid("child"), changes(rig)
        await job.control(Verb.SUSPEND)
        await job.control(Verb.SUSPEND)
        await until(lambda: changes(rig) > before and stopped(child))
        assert (await job.observe()).phase is Phase.SUSPENDED
    job.open_gate()
    async with rig.daemon():
        assert (await job.observe()).phase is Phase.SUSPENDED
        assert (await details(job))["state"] == "suspended"
        await job.control(Verb.RESUME)
        assert (await job.exit()).code == 0


async def test_a_suspended_job_can_be_cancelled_and_its_runner_used_again(rig):
    async with rig.daemon(cpus=1, kill_grace="1h"):
        job = await rig.submit(f"trap 'exit 3' TERM; {GATE}")
        await job.pid()
        await job.control(Verb.SUSPEND)
        assert (await details(job))["state"] == "suspended"
        await job.cancel()
        ended = await job.exit()
        assert (ended.code, ended.stopped) == (3, Stopped.CANCEL)
        assert (await (await rig.submit(GATE)).observe()).phase is Phase.RUNNING


async def test_the_time_limit_does_not_run_during_a_suspension(rig):
    async with rig.daemon():
        job = await rig.submit(["sleep", "100"])
        await job.control(Verb.SUSPEND)  # It arrives along with the order.
        while (seconds := float((await details(job))["suspended_seconds"])) < 0.3:
            pass
        [usage] = (await rig.driver.usage([job.tracked()])).values()
        await job.control(Verb.MODIFY, resources=Resources(time_limit=usage.wall_seconds))
        assert (await details(job))["state"] == "suspended"
        await job.control(Verb.RESUME)
        ended = await job.exit()
    assert ended.stopped is Stopped.TIME_LIMIT
    assert ended.usage.wall_seconds >= usage.wall_seconds + seconds - 0.001


async def test_a_time_limit_can_be_raised(rig):
    async with rig.daemon():
        job = await rig.submit(GATE, time_limit=600)
        await job.control(Verb.MODIFY, resources=Resources(time_limit=7200.0))
        assert (await details(job))["time_limit_seconds"] == "7200.0"


async def test_a_signal_reaches_the_commands_group(rig):
    async with rig.daemon():
        job = await rig.submit(WORKER)
        await job.pid("child")
        await job.control(Verb.SIGNAL, signal="USR1")
        ended = await job.exit()
    assert (ended.code, ended.stopped, ended.noticed) == (0, None, False)
    assert job.out.read_text() == "heard\n"


async def test_a_job_can_be_started_beyond_the_capacity(rig):
    show = "echo $CUDA_VISIBLE_DEVICES; "
    async with rig.daemon(cpus=1, gpus=1) as driver:
        first, waiting, urgent = [await rig.submit(show + GATE, gpus=1) for _ in range(3)]
        await urgent.control(Verb.START, nodes=[os.uname().nodename])
        await urgent.pid()
        await first.pid()
        await first.control(Verb.START)  # The daemon may not have heard that it runs.
        [node] = await driver.nodes()
        assert (node.name, node.cpus, node.cpus_used) == (os.uname().nodename, 1, 2)
        assert urgent.out.read_text() == "0\n"

        first.open_gate()
        await first.finished()
        assert (await waiting.observe()).why == "waiting for GPUs"
        urgent.open_gate()
        await waiting.pid()


async def test_a_job_that_was_handed_ahead_can_be_started(rig):
    async with rig.daemon(cpus=1):
        while (await (await rig.submit(["true"])).exit()).usage.wall_seconds > 0.015:
            pass
        [runner] = rig.entries()
        os.kill(runner.pid, signal.SIGSTOP)
        await rig.submit(GATE)
        urgent = await rig.submit("exit 4")
        await urgent.control(Verb.START)
        os.kill(runner.pid, signal.SIGCONT)
        assert (await urgent.exit()).code == 4


async def test_attempts_in_the_wrong_state_are_refused_one_by_one(rig):
    async with rig.daemon(cpus=1) as driver:
        running, queued, absent = await rig.submit(GATE), await rig.submit(GATE), rig.prepare("")
        everyone = [job.tracked() for job in (queued, absent, running)]
        with pytest.raises(PartlyRefused) as refusal:
            await driver.control(Action(Verb.SUSPEND), everyone)
        assert refusal.value.by_job == {
            queued.id: "it is queued, not running",
            absent.id: "it is not running",
        }
        assert (await details(running))["state"] == "suspended"
        with pytest.raises(PartlyRefused, match="it is suspended, not queued"):
            await running.control(Verb.START)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (Action(Verb.HOLD), Unsupported, "cannot hold"),
        (Action(Verb.MODIFY, resources=Resources(cpus=2, time_limit=1)), Unsupported, "anything"),
        (Action(Verb.MODIFY, native={"a": "b"}), Unsupported, "anything"),
        (Action(Verb.SIGNAL, signal="NOPE"), DriverError, "no signal named NOPE"),
        (Action(Verb.START, nodes=["elsewhere"]), DriverError, "not on elsewhere"),
    ],
)
async def test_what_cannot_be_done_changes_nothing(rig, action, error, words):
    driver = rig.make_driver()
    job = await rig.submit("true")
    with pytest.raises(error, match=words):
        await driver.control(action, [job.tracked()])
    assert (await job.observe()).phase is Phase.QUEUED


async def test_live_usage_and_details_cover_the_tree(rig):
    work = "import time\nwhile time.process_time() < 0.1: pass"
    env = {"PYTHON": sys.executable, "WORK": work}
    async with rig.daemon(cpus=1) as driver:
        job = await rig.submit(f'"$PYTHON" -ISc "$WORK"; {GATE}', launch={"env": env})
        queued, pid = await rig.submit("true"), await job.pid()
        usage = await driver.usage([job.tracked(), queued.tracked()])
        assert list(usage) == [job.id]
        assert 0.08 <= usage[job.id].cpu_seconds <= usage[job.id].wall_seconds + 0.05
        assert usage[job.id].max_rss_bytes > 0
        assert (await details(job)).items() >= {"state": "running", "pid": str(pid)}.items()
        assert await details(queued) == {"state": "queued", "why": "waiting for CPUs"}
        assert await driver.queues() == []


async def test_a_job_that_is_left_waiting_brings_on_a_listing(rig):
    async with rig.daemon(cpus=1):
        await (await rig.submit(GATE)).started()
        before = changes(rig)
        await rig.submit("true")
        assert changes(rig) == before
        await until(lambda: changes(rig) > before)
