"""Acting on jobs, machines and users of a real pool."""

from pathlib import Path

import pytest

from jobd.drivers.contract import (
    Action,
    DriverError,
    Ending,
    Gone,
    Management,
    PartlyRefused,
    Phase,
    Task,
    Unsupported,
    Verb,
)
from jobd.wire.terms import Resources
from tests.clusters.htcondor import CPUS, MACHINE, OWNER
from tests.drivers.bench import eventually
from tests.harness import until

pytestmark = pytest.mark.anyio


async def running(bench, shell="echo up; exec sleep 600", **resources):
    [job] = await bench.submit(shell, **resources)
    await bench.printed(job, "up")
    return job


async def test_hold_parks_a_waiting_job_and_spares_a_running_one(bench):
    ahead = await running(bench, cpus=CPUS)
    [behind] = await bench.submit("true")
    for _ in range(2):
        with pytest.raises(PartlyRefused) as refusal:
            await bench.driver.control(Action(Verb.HOLD), [ahead, behind])
        assert refusal.value.by_job == {ahead.job: "HTCondor cannot hold a job that is running"}
    assert [seen.phase for seen in await bench.see(ahead, behind)] == [Phase.RUNNING, Phase.BLOCKED]

    await bench.cancel(ahead)
    await bench.driver.control(Action(Verb.RELEASE), [behind])
    assert (await bench.until(behind, Gone)).outcome.ending is Ending.COMPLETED
    await bench.cancel(behind)
    with pytest.raises(PartlyRefused, match="no longer has"):
        await bench.driver.control(Action(Verb.RELEASE), [behind])


async def test_suspend_reaches_the_command_and_a_suspended_job_can_be_cancelled(bench):
    job = await running(bench, "echo $$ up; exec sleep 600")
    status = Path(f"/proc/{bench.output(job).split()[0]}/status")
    for verb, phase, state in (
        (Verb.SUSPEND, Phase.SUSPENDED, "(stopped)"),
        (Verb.RESUME, Phase.RUNNING, "(sleeping)"),
        (Verb.SUSPEND, Phase.SUSPENDED, "(stopped)"),
    ):
        await bench.driver.control(Action(verb), [job])
        until(lambda state=state: state in status.read_text())
        await bench.until(job, lambda seen, phase=phase: seen.phase is phase)
        await bench.driver.control(Action(verb), [job])  # A repeat is no error.

    await bench.cancel(job)
    assert (await bench.until(job, Gone)).outcome.ending is Ending.CANCELLED
    assert bench.has_marker(job, ".EXITED")


async def test_priority_and_modify(bench):
    changed, untouched = await bench.submit("true", "true", native=("hold = true",))
    wanted = Resources(cpus=3, memory=200 << 20, time_limit=90, account="physics")
    await bench.driver.control(Action(Verb.PRIORITY, priority=-7), [changed])
    modify = Action(Verb.MODIFY, resources=wanted, native={"Note": '"a b"'})
    await bench.driver.control(modify, [changed])

    expected = {
        "JobPrio": "-7", "RequestCpus": "3", "RequestMemory": "200", "JobdTimeLimit": "120",
        "AccountingGroup": f"physics.{OWNER}", "Note": "a b",
    }  # fmt: skip
    details = await bench.driver.details(changed)
    assert {name: details[name] for name in expected} == expected
    assert (await bench.driver.details(untouched))["JobPrio"] == "0"
    for action, why in (
        (Action(Verb.MODIFY, resources=Resources(queue="a")), "can change only"),
        (Action(Verb.MODIFY, native={"JobdName": "1"}), "supervision rests on it"),
        (Action(Verb.MODIFY, native={"Note": "a &&"}), "condor_qedit"),
        (Action(Verb.MODIFY), "nothing to change"),
    ):
        with pytest.raises(PartlyRefused, match=why):
            await bench.driver.control(action, [changed])


async def test_a_running_job_keeps_its_size_but_can_get_more_time(bench):
    job = await running(bench, time_limit=60)
    with pytest.raises(PartlyRefused, match="once it has started"):
        await bench.driver.control(Action(Verb.MODIFY, resources=Resources(cpus=2)), [job])
    await bench.driver.control(Action(Verb.MODIFY, resources=Resources(time_limit=600)), [job])
    assert (await bench.driver.details(job))["JobdTimeLimit"] == "600"


async def test_a_change_reaches_the_policy_of_a_running_job(bench):
    job = await running(bench, native=("periodic_hold = Enough =?= true",))
    await bench.driver.control(Action(Verb.MODIFY, native={"Enough": "true"}), [job])
    assert "PeriodicHold" in (await bench.until(job, Gone)).outcome.message


async def test_listing_draining_and_resuming_a_machine(bench):
    async def machine_with(**fields):
        async def probe():
            [node] = await bench.driver.nodes()
            return all(getattr(node, name) == value for name, value in fields.items()) and node

        return await eventually(probe)

    job = await running(bench, cpus=3)
    node = await machine_with(state="up", cpus_used=3)
    assert (node.name, node.cpus, node.memory_bytes) == (MACHINE, CPUS, CPUS << 30)

    await bench.driver.manage(Management(Task.DRAIN_NODE, [MACHINE], reason="new fans"))
    await machine_with(state="drained", reason="new fans")
    assert (await bench.until(job, Gone)).outcome.ending is Ending.PREEMPTED
    await bench.driver.manage(Management(Task.RESUME_NODE, [MACHINE]))
    await machine_with(state="up", cpus_used=0)

    for names, why in (([], "at least one"), (["elsewhere"], "no machine"), (["-all"], "may hold")):
        with pytest.raises(DriverError, match=why):
            await bench.driver.manage(Management(Task.DRAIN_NODE, names))
    with pytest.raises(Unsupported, match="has none"):
        await bench.driver.queues()


async def test_favoring_a_user(bench, htcondor):
    for task, factor in ((Task.FAVOR_USER, "1.0"), (Task.UNFAVOR_USER, "1000.0")):
        await bench.driver.manage(Management(task, ["root"]))
        factors = htcondor.run("condor_userprio", "-allusers", "-af", "Name", "PriorityFactor")
        assert f"{OWNER}@{MACHINE} {factor}" in factors.splitlines()
