"""Against the PBS on PATH. See `tests.clusters.pbs` for what that has to be."""

import os
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import (
    Action,
    Ending,
    Gone,
    Health,
    Management,
    PartlyRefused,
    Phase,
    Present,
    Task,
    Verb,
)
from jobd.wire.terms import Resources
from tests.drivers.bench import eventually, open_bench, started
from tests.harness import until

pytestmark = pytest.mark.anyio
not_root = pytest.mark.skipif(os.geteuid() == 0, reason="PBS does not watch root's processes")
HELD = {"native": ("-h",)}


@pytest.fixture
async def bench(pbs):
    async with open_bench(pbs.backend, jobs_dir="jobs") as bench:
        yield bench


@pytest.fixture
def site(pbs, make_daemon):
    return make_daemon(backends={"cluster": pbs.backend}).start()


def in_phase(phase):
    return lambda seen: isinstance(seen, Present) and seen.phase is phase


async def test_it_is_told_from_torque(bench, pbs, make_daemon):
    assert (await bench.driver.check()).startswith("PBS 2")
    wrong = make_daemon(backends={"cluster": pbs.backend | {"driver": "torque", "directives": []}})
    wrong.write_config()
    done = wrong.jobd("check", "--config", wrong.config, status=None)
    assert done.returncode != 0
    assert 'set driver = "pbs"' in done.stdout + done.stderr


async def test_a_request_arrives_and_can_be_changed(bench):
    [job] = await bench.submit("true", cpus=2, memory=64 << 20, time_limit=90, **HELD)
    change = Resources(cpus=1, time_limit=120, account="physics")
    native = {"Resource_List.cput": "50"}
    await bench.driver.control(Action(Verb.MODIFY, resources=change, native=native), [job])
    await bench.driver.control(Action(Verb.PRIORITY, priority=7), [job])

    expected = {
        "Resource_List.select": "1:ncpus=1:mem=64mb",
        "Resource_List.walltime": "00:02:00",
        "Resource_List.cput": "00:00:50",
        "Account_Name": "physics",
        "Priority": "7",
        "Rerunable": "False",
    }
    details = await bench.driver.details(job)
    assert {name: details[name] for name in expected} == expected


async def test_refusals_and_impossible_requests_are_explained(bench):
    [answer] = await bench.driver.submit([await bench.submission("true", queue="no-such-queue")])
    assert (answer.message, answer.lasting) == ("qsub: Unknown queue", "for-good")
    [job] = await bench.submit("true", cpus=999_999)
    assert "ncpus" in (await bench.until(job, in_phase(Phase.BLOCKED))).why


async def test_a_renamed_array_is_found_by_token_and_released_as_a_whole(bench, pbs):
    submission = await bench.submission(*["echo ran; sleep 600"] * 3, **HELD)
    first, second, third = await bench.send(submission)
    pbs.run("qalter", "-N", "mine", first.handle["id"])
    assert all(map(in_phase(Phase.BLOCKED), await bench.see(*bench.unsure(submission))))
    assert [s.slot for s in (await bench.driver.observe([first, third])).strays] == [1]

    await bench.cancel(second)
    await bench.until(second, Gone)
    with pytest.raises(PartlyRefused, match="only all together"):
        await bench.driver.control(Action(Verb.RELEASE), [first])
    await bench.driver.control(Action(Verb.RELEASE), [first, third])
    for job in first, third:
        await bench.printed(job, "ran")
    assert all(map(in_phase(Phase.RUNNING), await bench.see(first, third)))
    assert bench.output(second) == ""


def test_packing_is_invisible(site):
    shell = 'echo "${PBS_ARRAY_INDEX-no} ${PBS_ARRAY_ID:+array} $PBS_O_WORKDIR"'
    spec = {"command": ["sh", "-c", shell], "cwd": str(site.root)}
    site.api("POST", "/v1/batches", {"jobs": [{}, {"array": "5-6"}, {}], "defaults": spec})
    jobs = site.all_ended()
    assert all("[" in job["native_id"] for job in jobs)
    assert [site.logs(job["id"]) for job in jobs] == [
        f"{seen} {site.root}\n" for seen in ("no ", "5 array", "6 array", "no ")
    ]


def test_an_existing_script_runs_unchanged(site):
    (site.root / "errors").mkdir()
    script = """#PBS -N sim -J 2-4:2 -l select=1:ncpus=1,walltime=5:00 -S /bin/bash -v A=b
#PBS -o out.^array_index^ -e errors
cd $PBS_O_WORKDIR
echo $PBS_JOBNAME $PBS_ARRAY_INDEX $A ${BASH_VERSION:+bash} $(wc -l <$PBS_NODEFILE)
echo oops >&2
"""
    for job in site.submit(script=script, cwd=str(site.root)):
        view = site.ended(job)
        assert (view["state"], view["name"]) == ("succeeded", "sim")
        assert (site.root / f"out.{view['index']}").read_text() == f"sim {view['index']} b bash 1\n"
        assert (site.root / f"errors/{view['native_id']}.ER").read_text() == "oops\n"


@not_root
async def test_a_signal_arrives_once_and_does_not_end_the_job(bench):
    [job] = await bench.submit(
        "trap 'echo one' USR1; trap 'echo two' USR2; echo ready; while :; do sleep 1 & wait; done"
    )
    await bench.printed(job, "ready")
    for name, word in ("USR1", "one"), ("USR2", "two"):
        await bench.driver.control(Action(Verb.SIGNAL, signal=name), [job])
        await bench.printed(job, word)
    assert bench.output(job).split() == ["ready", "one", "two"]
    assert in_phase(Phase.RUNNING)(*await bench.see(job))


def test_a_deletion_from_outside_keeps_the_directory(site, pbs):
    job = site.submit("echo ready; exec sleep 600")
    until(lambda: site.logs(job))
    pbs.run("qdel", site.reach(job, native_state="R")["native_id"])
    view = site.ended(job)
    history = pbs.setting("job_history_enable") == "True"
    assert (view["state"], view["workdir_state"]) == ("cancelled" if history else "failed", "kept")


@not_root
async def test_the_commands_own_memory_is_measured(bench):
    hog = "import time; x = b'x' * 80_000_000; time.sleep(600)"
    [job] = await bench.submit(f'exec {sys.executable} -c "{hog}"')

    async def measured():
        usage = (await bench.driver.usage([job])).get(job.job)
        return usage and (usage.max_rss_bytes or 0) > 80_000_000

    assert await eventually(measured)


# These need a disposable server


async def test_a_managers_controls(bench, pbs):
    pbs.require_disposable()
    [job] = await bench.submit("echo $$; exec sleep 600", native=("-a 203701010000",))
    await bench.driver.control(Action(Verb.SYSTEM_HOLD), [job])
    assert "administrator" in (await bench.until(job, in_phase(Phase.BLOCKED))).why
    await bench.driver.control(Action(Verb.SYSTEM_RELEASE), [job])
    await bench.until(job, in_phase(Phase.QUEUED))

    [node, *_] = await bench.driver.nodes()
    await bench.driver.control(Action(Verb.START, nodes=[node.name]), [job])
    await bench.printed(job, "\n")
    stat = Path(f"/proc/{int(bench.output(job))}/stat")
    for verb, phase, letter in (
        (Verb.SUSPEND, Phase.SUSPENDED, "T"),
        (Verb.RESUME, Phase.RUNNING, "S"),
    ):
        await bench.driver.control(Action(verb), [job])
        await bench.until(job, in_phase(phase))
        until(lambda letter=letter: f") {letter} " in stat.read_text())
        await bench.driver.control(Action(verb), [job])  # A repeat is no error.


async def test_draining_nodes_and_queues(bench, pbs):
    driver = bench.driver
    [node, *_] = await driver.nodes()
    [queue] = [each for each in await driver.queues() if each.default]
    pbs.afterwards("pbsnodes", "-r", node.name)
    pbs.afterwards("qstart", queue.name)

    await driver.manage(Management(Task.DRAIN_NODE, [node.name], reason="new disk"))
    await driver.manage(Management(Task.DRAIN_QUEUE, [queue.name]))
    drained = replace(node, state="drained", native_state="offline", reason="new disk")
    assert drained in await driver.nodes()
    assert replace(queue, starting=False) in await driver.queues()

    await driver.manage(Management(Task.RESUME_NODE, [node.name]))
    await driver.manage(Management(Task.RESUME_QUEUE, [queue.name]))
    assert node in await driver.nodes()
    assert queue in await driver.queues()


@pytest.mark.parametrize("history", [True, False])
async def test_ends_with_and_without_history(bench, pbs, history):
    pbs.configure("job_history_enable", history)
    [lone], [packed, _] = await bench.submit("exit 3"), await bench.submit("exit 3", "sleep 600")
    [node, *_] = await bench.driver.nodes()
    for job in lone, packed:
        gone = await bench.until(started(job, node.name), Gone)
        assert not gone.node_down
        assert (await bench.driver.node_health([job])).find(node.name).health is Health.UP
        ending = gone.outcome and (gone.outcome.ending, gone.outcome.exit_code)
        assert ending == ((Ending.FAILED, 3) if history else None)


async def test_arrays_keep_within_the_sites_limit(bench, pbs):
    pbs.configure("max_array_size", 3)
    assert (await bench.driver.observe([])).max_array == 3
    assert len(await bench.submit(*["true"] * 3, **HELD)) == 3
