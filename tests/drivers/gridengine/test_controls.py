"""Controls and listings on a real Grid Engine."""

import os

import pytest

from jobd.drivers.contract import (
    Action,
    DriverError,
    Gone,
    Management,
    PartlyRefused,
    Phase,
    Task,
    Verb,
)
from jobd.wire.terms import Resources
from tests.clusters.gridengine import SLOTS
from tests.drivers.bench import NOBODY, eventually
from tests.harness import stopped

pytestmark = pytest.mark.anyio

LATER = ("-a 209901010000",)


async def do(bench, verb, *attempts, **details):
    await bench.driver.control(Action(verb, **details), attempts)


async def states(bench, *attempts):
    return [seen.native_state for seen in await bench.see(*attempts)]


async def become(pids, frozen):
    async def probe():
        return all(stopped(pid) is frozen for pid in pids)

    await eventually(probe)


async def test_the_two_holds_are_separate_and_spare_other_tasks(bench):
    one, other = await bench.submit("true", "true", native=LATER, uid=NOBODY)
    for verb in (Verb.HOLD, Verb.SYSTEM_HOLD, Verb.RELEASE):
        await do(bench, verb, one)
        assert await states(bench, one, other) == ["hqw", "qw"]
    await do(bench, Verb.SYSTEM_RELEASE, one)
    assert await states(bench, one, other) == ["qw", "qw"]


async def test_suspend_and_cancel_reach_the_commands_group(bench):
    """Grid Engine signals every process of an ordinary user's job, and only the frame of root's."""
    shell = "trap 'echo term; exit' TERM; sleep 600 & echo $$ $! ready; wait"
    jobs = [(await bench.submit(shell, uid=uid))[0] for uid in (os.geteuid(), NOBODY)]
    pids = []
    for job in jobs:
        await bench.printed(job, "ready")
        pids += bench.output(job).split()[:2]

    for verb in (Verb.SUSPEND, Verb.RESUME, Verb.SUSPEND):
        await do(bench, verb, *jobs)
        await become(pids, frozen=verb is Verb.SUSPEND)
        await do(bench, verb, *jobs)  # A repeat is no error.
    assert {seen.phase for seen in await bench.see(*jobs)} == {Phase.SUSPENDED}

    await bench.cancel(*jobs)
    for job in jobs:
        await bench.until(job, Gone)
        assert bench.output(job).endswith("ready\nterm\n")
        assert bench.has_marker(job, ".EXITED")


async def test_a_job_that_could_not_start_says_why_and_is_released(bench, gridengine):
    [job] = await bench.submit("echo ran", native=("-h",))
    gridengine.run("qalter", "-wd", f"{bench.root}/later", "-h", "U", job.native_id)
    parked = await bench.until(job, lambda seen: seen.native_state == "Eqw")
    assert parked.phase is Phase.BLOCKED
    assert f"can't chdir to {bench.root}/later" in parked.why
    assert await bench.see(job) == [parked]

    (bench.root / "later").mkdir()
    await do(bench, Verb.RELEASE, job)
    await bench.printed(job, "ran")


async def test_priority_and_favour(bench, gridengine):
    [job] = await bench.submit("true", native=LATER, uid=NOBODY)
    await do(bench, Verb.PRIORITY, job, priority=-9)
    with pytest.raises(PartlyRefused, match="must be operator"):
        await do(bench, Verb.PRIORITY, job, priority=-3)
    assert (await bench.driver.details(job))["priority"] == "-9"
    for verb, tickets in ((Verb.FAVOR, 1000000), (Verb.UNFAVOR, 0)):
        await do(bench, verb, job)
        assert f"<JB_override_tickets>{tickets}<" in gridengine.run("qstat", "-xml", "-j", "*")


async def test_a_change_keeps_the_rest_of_the_request(bench):
    [job] = await bench.submit("true", native=LATER, memory=1 << 30, gpus=1, time_limit=60)
    changes = Resources(cpus=4, time_limit=90, account="other")
    await do(bench, Verb.MODIFY, job, resources=changes, native={"h_core": "1M"})
    fields = await bench.driver.details(job)
    resources = set(fields["hard resource_list"].split(","))
    assert resources == {"gpu=1", "h_core=1M", "h_rt=90", "h_vmem=256M"}
    assert (fields["parallel environment"], fields["account"]) == ("smp range: 4", "other")


async def test_a_change_of_cpus_keeps_the_tasks(bench):
    [job] = await bench.submit("true", native=LATER, tasks=3)
    assert (await bench.driver.details(job))["parallel environment"] == "smp range: 3"
    await do(bench, Verb.MODIFY, job, resources=Resources(cpus=2, tasks=3))
    assert (await bench.driver.details(job))["parallel environment"] == "smp range: 6"


async def test_what_would_do_nothing_or_too_much_is_refused(bench):
    one, other = await bench.submit("true", "true", native=LATER)
    [running] = await bench.submit("sleep 600")
    await bench.until(running, lambda seen: seen.phase is Phase.RUNNING)
    with pytest.raises(PartlyRefused) as refusal:
        await do(bench, Verb.MODIFY, one, running, resources=Resources(time_limit=5))
    assert "would change too" in refusal.value.by_job[one.job]
    assert "has started" in refusal.value.by_job[running.job]
    with pytest.raises(PartlyRefused, match="nothing to suspend"):
        await do(bench, Verb.SUSPEND, one)
    await do(bench, Verb.PRIORITY, one, other, priority=-1)
    assert (await bench.driver.details(other))["priority"] == "-1"


@pytest.mark.parametrize(
    ("drain", "resume", "name"),
    [
        (Task.DRAIN_NODE, Task.RESUME_NODE, "localhost"),
        (Task.DRAIN_QUEUE, Task.RESUME_QUEUE, "all.q"),
    ],
)
async def test_draining_shows_in_the_listings(bench, drain, resume, name):
    driver = bench.driver
    await driver.manage(Management(drain, [name]))
    [node], [queue] = await driver.nodes(), await driver.queues()
    assert (node.name, node.state, node.cpus) == ("localhost", "drained", os.cpu_count())
    assert (queue.name, queue.starting, queue.cpus) == ("all.q", False, SLOTS)
    [job] = await bench.submit("true")
    assert "no suitable queues" in (await driver.details(job))["verification"]

    await driver.manage(Management(resume, [name]))
    assert ((await driver.nodes())[0].state, (await driver.queues())[0].starting) == ("up", True)
    for names in ([], ["*"], ["nosuch"]):
        with pytest.raises(DriverError):
            await driver.manage(Management(drain, names))


@pytest.mark.parametrize(
    ("names", "words"),
    [([], "at least one"), (["*"], "not the name of one"), (["nosuch"], "nosuch")],
)
async def test_a_drain_of_no_queue_or_of_many_is_refused(bench, names, words):
    with pytest.raises(DriverError, match=words):
        await bench.driver.manage(Management(Task.DRAIN_QUEUE, names))
    assert [queue.starting for queue in await bench.driver.queues()] == [True]


async def test_a_user_is_favoured_before_their_first_job(bench, gridengine):
    for task, tickets in ((Task.FAVOR_USER, 1000000), (Task.UNFAVOR_USER, 0)):
        await bench.driver.manage(Management(task, ["daemon"]))
        assert f"oticket {tickets}\n" in gridengine.run("qconf", "-suser", "daemon")
