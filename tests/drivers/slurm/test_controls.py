"""Controlling jobs on a real Slurm."""

import anyio
import pytest

from jobd.drivers.contract import (
    Action,
    DriverError,
    Gone,
    PartlyRefused,
    Phase,
    Unsupported,
    Verb,
)
from jobd.drivers.slurm.controls import SIGNALS
from jobd.wire.terms import Resources
from tests.clusters.slurm import CPUS
from tests.drivers.bench import NOBODY
from tests.harness import stopped, until

pytestmark = pytest.mark.anyio

HELD = ("--hold",)
LATER = ("--begin=now+1hour",)
IDLE = "echo ready $$; while :; do sleep 0.1; done"


async def ask(bench, verb, *jobs, **values):
    """What was refused, by job."""
    try:
        await bench.driver.control(Action(verb, **values), jobs)
    except PartlyRefused as refusal:
        return refusal.by_job
    return {}


async def fields(bench, job, *names):
    shown = await bench.driver.details(job)
    return [shown[name] for name in names]


async def holds(bench, *jobs):
    reasons = [(await bench.driver.details(job))["Reason"] for job in jobs]
    return [reason.removeprefix("JobHeld") if "Held" in reason else None for reason in reasons]


async def running(bench, shell=IDLE, **options):
    [job] = await bench.submit(shell, **options)
    await bench.printed(job, "ready")
    return job


async def test_an_owners_hold_and_an_administrators_are_different(bench):
    jobs = a, b, c = await bench.submit("true", "true", "true", native=LATER, uid=NOBODY)
    assert not await ask(bench, Verb.SYSTEM_HOLD, a)
    assert not await ask(bench, Verb.HOLD, a, b)
    assert await holds(bench, *jobs) == ["Admin", "User", None]

    assert await ask(bench, Verb.RELEASE, a, b, c) == {a.job: "it is held by an administrator"}
    assert await holds(bench, *jobs) == ["Admin", None, None]
    assert not await ask(bench, Verb.SYSTEM_RELEASE, a)
    assert await holds(bench, a) == [None]


async def test_many_jobs_take_one_command(bench, slurm):
    jobs = [job for n in (100, 50, 1, 1) for job in await bench.submit(*["true"] * n, native=LATER)]
    bench.wrap("squeue", "scontrol")
    bench.use_wrappers()
    assert not await ask(bench, Verb.HOLD, *jobs[1:])
    assert bench.calls() == ["squeue", "scontrol"]
    assert slurm.run("squeue", "-h", "-r", "-o", "%r").count("JobHeldUser") == 151


async def test_suspension_stops_the_command_and_refusals_name_their_jobs(bench):
    job = await running(bench, uid=NOBODY)
    waiting = await bench.submit(*["true"] * 60, native=HELD)
    pid = int(bench.output(job).split()[1])

    # So many scattered tasks that Slurm cuts its list of them short.
    refused = await ask(bench, Verb.SUSPEND, job, *waiting[::2])
    assert refused == {each.job: "Slurm: Job is pending execution" for each in waiting[::2]}
    until(lambda: stopped(pid))
    assert (await bench.see(job))[0].phase is Phase.SUSPENDED
    assert "not running" in (await ask(bench, Verb.SIGNAL, job, signal="USR1"))[job.job]

    for _ in range(2):
        assert not await ask(bench, Verb.RESUME, job)
    assert (await bench.see(job))[0].phase is Phase.RUNNING
    assert "only be suspended" in (await ask(bench, Verb.HOLD, job))[job.job]


@pytest.mark.parametrize("epilogue", ["", "true"])
async def test_each_signal_reaches_the_command_once(bench, epilogue):
    bench.configure(epilogue=epilogue)
    traps = "".join(f"trap 'echo {name}' {name}; " for name in SIGNALS)
    job = await running(bench, f"exec 2>/dev/null; {traps}{IDLE}", uid=NOBODY)
    names = sorted(SIGNALS, key="TERM".__eq__)  # That one also ends the job.
    for name in names:
        assert not await ask(bench, Verb.SIGNAL, job, signal=name)
        await bench.printed(job, name)
    await bench.until(job, Gone)
    assert bench.output(job).split()[2:] == names
    assert await ask(bench, Verb.SIGNAL, job, signal="HUP") == {
        job.job: "the batch system no longer has the job"
    }


@pytest.mark.parametrize("epilogue", ["", "true"])
async def test_urg_makes_the_frame_look_at_its_markers(bench, epilogue):
    bench.configure(epilogue=epilogue, poll_interval="1h")
    job = await running(bench)
    [waiting] = await bench.submit("true", native=HELD)
    await anyio.Path(bench.layout(job.uid).job_dir(job.job, job.token), ".CANCEL").touch()
    assert not await ask(bench, Verb.SIGNAL, job, waiting, signal="URG")
    await bench.until(job, Gone)
    assert bench.has_marker(job, ".EXITED")


async def test_a_signal_that_could_not_arrive_is_refused(bench):
    [job] = await bench.submit("true", native=HELD)
    with pytest.raises(Unsupported, match="cannot send KILL, only HUP"):
        await ask(bench, Verb.SIGNAL, job, signal="KILL")


async def test_priority_and_favor_order_the_queue(bench, slurm):
    a, b, c = [(await bench.submit("true", native=LATER, uid=NOBODY))[0] for _ in range(3)]
    # Without weights, the default plugin of 23.11 and later gives every job the lowest priority.
    for job in (a, b, c):
        slurm.run("scontrol", "update", f"JobId={job.native_id}", "SiteFactor=1000")

    def order():
        ids = slurm.run("squeue", "-h", "--sort=-Q", "-o", "%i").split()
        return [job for each in ids for job in (a, b, c) if job.native_id == each]

    assert not await ask(bench, Verb.PRIORITY, a, priority=-100)
    assert not await ask(bench, Verb.FAVOR, c)
    assert order() == [c, b, a]
    assert not await ask(bench, Verb.UNFAVOR, c)
    assert order() == [b, c, a]
    assert await ask(bench, Verb.PRIORITY, a, priority=5) == {
        a.job: "Slurm: Access/permission denied"
    }


async def test_a_change_of_priority_releases_no_hold(bench):
    jobs = await bench.submit("true", "true", native=HELD)
    await ask(bench, Verb.SYSTEM_HOLD, jobs[1])
    for verb in (Verb.PRIORITY, Verb.FAVOR, Verb.UNFAVOR):
        refused = await ask(bench, verb, *jobs, priority=-3)
        assert refused == {job.job: "it is held; release it first" for job in jobs}
        assert [await fields(bench, job, "Priority") for job in jobs] == [["0"], ["0"]]
    assert await holds(bench, *jobs) == ["User", "Admin"]


async def test_a_modified_job_runs_with_its_new_resources(bench):
    show = "echo ready $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE; sleep 600"
    options = {"cpus": 4, "time_limit": 600, "native": (*HELD, "--ntasks=3"), "uid": NOBODY}
    job, other = await bench.submit(show, show, **options)
    less = Resources(cpus=2, memory=100 << 20, time_limit=61, queue="batch")
    text = "a b comment=c"
    assert not await ask(bench, Verb.MODIFY, job, resources=less, native={"mailuser": text})
    assert await fields(bench, job, "MinMemoryNode", "TimeLimit") == ["100M", "00:02:00"]
    assert await fields(bench, job, "Comment") == [f"jobd-{job.token}"]
    assert await fields(bench, other, "CPUs/Task", "TimeLimit") == ["4", "00:10:00"]

    await ask(bench, Verb.RELEASE, job)
    await bench.printed(job, "ready")
    assert bench.output(job) == "ready 2 6\n"
    assert await ask(bench, Verb.MODIFY, job, resources=Resources(time_limit=3600)) == {
        job.job: "Slurm: Access/permission denied"
    }
    refused = await ask(bench, Verb.MODIFY, job, other, native={"TimeLimit": "soon"})
    assert refused == dict.fromkeys(
        [job.job, other.job], "scontrol: error: Invalid TimeLimit value"
    )


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"native": {"JobId": "1"}}, "not a setting"),
        ({"native": {"Requeue": "1"}}, "not a setting"),
        ({"native": {"Featurs": "x"}}, "did you mean 'features'"),
        ({"native": {"QOS": "a\nb"}}, "line break"),
        ({"resources": Resources(queue="a Name=b")}, "may hold only"),
        ({}, "nothing for Slurm to change"),
    ],
)
async def test_a_modification_cannot_undo_supervision(bench, values, words):
    [job] = await bench.submit("true", native=HELD)
    with pytest.raises(DriverError, match=words):
        await ask(bench, Verb.MODIFY, job, **values)


async def test_start_puts_a_job_ahead_of_its_time_and_of_the_queue(bench):
    await running(bench)
    [ahead] = await bench.submit("true", cpus=CPUS)
    [job] = await bench.submit(IDLE, native=LATER, uid=NOBODY)
    [held] = await bench.submit("true", native=HELD)
    with pytest.raises(DriverError, match="no node 'elsewhere'"):
        await ask(bench, Verb.START, job, nodes=["elsewhere"])

    refused = await ask(bench, Verb.START, job, held, nodes=["localhost"])
    assert refused == {held.job: "it is held; release it first"}
    await bench.printed(job, "ready")
    assert await fields(bench, job, "ReqNodeList") == ["localhost"]
    assert (await bench.see(ahead))[0].phase is Phase.QUEUED
