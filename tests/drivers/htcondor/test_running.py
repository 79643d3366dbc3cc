"""Jobs on a real pool, from submission to their end."""

import os
import shutil

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import (
    DriverError,
    Ending,
    Gone,
    Health,
    Lasting,
    PartlyRefused,
    Phase,
    Present,
    Refused,
    Stray,
    Unknown,
)
from jobd.jobdirs import stamp
from jobd.jobdirs.layout import Layout
from tests.clusters.htcondor import CPUS, MACHINE, HTCondor
from tests.drivers.bench import eventually, open_bench, started

pytestmark = pytest.mark.anyio

HELD = ("hold = true",)
ENDLESS = "echo up; exec sleep 600"


async def test_check_names_the_version(bench, htcondor):
    assert await bench.driver.check() == f"HTCondor {htcondor.run('condor_version').split()[1]}"


async def test_packed_jobs_end_each_in_its_own_way_and_cannot_tell(bench):
    caller = {"_CONDOR_SLOT": "outer", "MINE": "mine"}
    show = "echo $MINE ${_CONDOR_SLOT#slot*_} $(env | grep ^JOBD_CONDOR)"
    good, bad = await bench.submit(show, "exit 3", environment=caller)
    assert good.handle == bad.handle

    end = await bench.until(bad, Gone)
    assert (end.outcome.ending, end.outcome.exit_code) == (Ending.FAILED, 3)
    assert (end.native_id, end.native_state) == (bad.native_id, "Completed")
    assert (await bench.until(good, Gone)).outcome.ending is Ending.COMPLETED
    mine, slot = bench.output(good).split()
    assert (mine, slot.isdigit()) == ("mine", True)


async def test_no_part_of_jobs_dir_is_taken_for_a_macro(bench):
    root = str(bench.root / "$(Cluster) $$(nope) $ENV(HOME) `id` %s \\n '\"\\")
    stamp.create(root, "stamp")
    bench.layout = lambda uid: Layout(root, "stamp", uid)
    [job] = await bench.submit("echo ran")
    assert (await bench.until(job, Gone)).outcome.ending is Ending.COMPLETED
    assert bench.output(job) == "ran\n"


async def test_resources_and_the_sites_directives_reach_the_job(bench):
    bench.configure(directives=["request_cpus = 9", "requirements = Memory > 1", "+Site = 1"])
    [job] = await bench.submit(
        "true", cpus=2, memory=100 << 20, gpus=1, time_limit=61, account="physics",
        native=(*HELD, "requirements = Disk > 2", '+Note = "a b"'),
    )  # fmt: skip
    details = await bench.driver.details(job)
    expected = {
        "RequestCpus": "2", "RequestMemory": "100", "RequestGPUs": "1", "JobdTimeLimit": "120",
        "AcctGroup": "physics", "Site": "1", "Note": "a b", "JobdName": f"jobd-{job.token}",
    }  # fmt: skip
    assert {name: details[name] for name in expected} == expected
    assert "NumJobStarts == 0 && (Memory > 1) && (Disk > 2)" in details["Requirements"]
    assert "Environment" not in details

    await bench.cancel(job)
    await bench.until(job, Gone)
    assert "condor_rm" in (await bench.driver.details(job))["RemoveReason"]


async def test_a_sites_template_prologue_and_epilogue_outlast_a_cancel(bench):
    template, notes = bench.root / "site.j2", bench.root / "notes"
    template.write_text(
        "#!/bin/sh\n#CONDOR +Packed = {{ count }}\n#CONDOR executable = /bin/false\n"
        '{% include "run.j2" %}'
    )
    epilogue = f"echo $jobd_status >{notes}"
    bench.configure(template=str(template), prologue="export SITE=here", epilogue=epilogue)
    [job] = await bench.submit("echo $SITE; exec sleep 600")
    await bench.printed(job, "here")
    assert (await bench.driver.details(job))["Packed"] == "1"

    await bench.cancel(job)
    assert (await bench.until(job, Gone)).outcome.ending is Ending.CANCELLED
    assert bench.has_marker(job, ".EXITED")
    assert notes.read_text() == "143\n"


async def test_refusals(bench):
    [answer] = await bench.driver.submit([await bench.submission("true", native=("rank = a &&",))])
    assert answer == Refused(answer.message, Lasting.FOR_GOOD)
    assert "Parse error" in answer.message

    bench.configure(owners={"root": "nobody"})
    [answer] = await bench.driver.submit([await bench.submission("true")])
    assert answer == Refused(answer.message, Lasting.FOR_GOOD)
    assert "check `owners`" in answer.message


async def test_a_pool_with_a_cap_a_requirement_and_a_transform():
    settings = {
        "MAX_JOBS_PER_OWNER": 1,
        "SUBMIT_REQUIREMENT_NAMES": "Good",
        "SUBMIT_REQUIREMENT_Good": "Bad =!= true",
        "SUBMIT_REQUIREMENT_Good_REASON": '"Mind MAX_JOBS_PER_OWNER, and try again"',
        "JOB_TRANSFORM_NAMES": "Rename",
        "JOB_TRANSFORM_Rename": '[set_JobdName = "site"; set_JobBatchName = "site"]',
    }
    with HTCondor(settings) as pool:
        async with open_bench(pool.backend) as bench:
            bad = await bench.submission("true", native=("+Bad = true",))
            [answer] = await bench.driver.submit([bad])
            assert answer == Refused(answer.message, Lasting.FOR_GOOD)

            submission = await bench.submission("true", native=HELD)
            [job] = await bench.send(submission)
            [answer] = await bench.driver.submit([await bench.submission("true")])
            assert answer == Refused(answer.message, Lasting.FOR_NOW, capped=True)

            assert (await bench.driver.details(job))["JobdName"] == "site"
            assert isinstance((await bench.see(*bench.unsure(submission)))[0], Present)
            await bench.cancel(job)
            assert (await bench.until(job, Gone)).outcome.ending is Ending.CANCELLED


async def test_a_job_with_no_mark_left_is_in_doubt_and_gets_no_control(bench, htcondor):
    [job] = await bench.submit("true", native=HELD)
    arguments = htcondor.run("condor_q", job.native_id, "-af:r", "Arguments").strip()
    edits = (f'{name}="other"' for name in ("JobdName", "Arguments"))
    htcondor.run("condor_qedit", job.native_id, *edits, f'JobBatchName="jobd-{job.token}"')
    assert isinstance((await bench.see(job))[0], Unknown)
    with pytest.raises(PartlyRefused, match="cannot tell whose it is"):
        await bench.cancel(job)

    # This is where jobd used to save the script.
    arguments = arguments.replace(f"/jobd-{job.token}", "/description")
    htcondor.run("condor_qedit", job.native_id, f"Arguments={arguments}")
    assert (await bench.see(job))[0].phase is Phase.BLOCKED
    await bench.cancel(job)
    await bench.until(job, Gone)


async def test_a_machine_that_cannot_see_jobs_dir(bench, htcondor):
    [job] = await bench.submit("true", native=HELD)
    shutil.rmtree(bench.layout(job.uid).submission(job.token))
    htcondor.run("condor_release", job.native_id)
    assert "may not be shared" in (await bench.until(job, Gone)).outcome.message


async def test_waiting_jobs_say_why(bench):
    [held] = await bench.submit("true", native=HELD)
    [huge] = await bench.submit("true", cpus=CPUS + 1)
    [seen] = await bench.see(held)
    assert (seen.phase, seen.native_state) == (Phase.BLOCKED, "Held")
    assert "submitted on hold" in seen.why
    seen = await bench.until(huge, lambda seen: seen.why)
    assert seen.phase is Phase.QUEUED
    assert "no match found" in seen.why


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (("condor_vacate_job",), Ending.PREEMPTED),
        (("condor_hold",), Ending.CANCELLED),
        (("condor_rm",), Ending.CANCELLED),
        (("condor_qedit", "-forward", "JobdTimeLimit=0"), Ending.TIME_LIMIT),
    ],
    ids=["evicted", "held", "removed", "out-of-time"],
)
async def test_a_job_that_htcondor_ends_is_not_run_again(bench, htcondor, command, ending):
    [job] = await bench.submit(ENDLESS)
    await bench.printed(job, "up")
    htcondor.run(command[0], job.native_id, *command[1:])

    assert (await bench.until(started(job, exited=True), Gone)).outcome.ending is ending
    assert bench.has_marker(job, ".EXITED")
    assert (await bench.driver.details(job))["NumJobMatches"] == "1"


async def test_usage_while_it_runs_and_after_its_end(bench):
    [job] = await bench.submit(ENDLESS)

    async def sampled():
        usage = (await bench.driver.usage([job])).get(job.job)
        return usage and usage.max_rss_bytes and usage.wall_seconds

    await eventually(sampled)
    await bench.cancel(job)
    final = (await bench.until(job, Gone)).outcome.usage
    assert final.max_rss_bytes > 100_000
    assert await bench.driver.usage([started(job, exited=True)]) == {job.job: final}


async def test_a_job_is_found_by_its_token_and_a_second_copy_is_a_stray(bench, htcondor):
    submission = await bench.submission("true", native=HELD)
    [job], [copy] = await bench.send(submission), await bench.send(submission)
    htcondor.run("condor_qedit", job.native_id, 'JobdName="renamed"')
    assert isinstance((await bench.see(*bench.unsure(submission)))[0], Present)
    assert (await bench.driver.observe([job])).strays == [Stray(job.token, 0, copy.native_id)]

    await bench.cancel(replace(copy, job=0, handle=None))
    await bench.until(copy, Gone)
    assert isinstance((await bench.see(job))[0], Present)


async def test_history_is_asked_once_about_jobs_that_have_just_ended(bench, htcondor):
    calls, folder = bench.root / "calls", bench.root / "bin"
    for name in ("condor_q", "condor_history"):
        real = f"{htcondor.backend['bin_dir']}/{name}"
        (folder / name).write_text(f'#!/bin/sh\necho {name} >>{calls}\nexec {real} "$@"\n')
        (folder / name).chmod(0o755)
    jobs = await bench.submit(*["true"] * 20, native=HELD) + await bench.submit("true", native=HELD)
    bench.configure(bin_dir=str(folder))
    await bench.see(*jobs)
    assert bench.calls() == ["condor_q"]

    htcondor.reset()
    for expected in (["condor_q", "condor_q", "condor_history"], ["condor_q", "condor_q"]):
        assert {seen.outcome.ending for seen in await bench.see(*jobs)} == {Ending.CANCELLED}
        assert bench.calls() == expected

    # With neither history nor collector, only a job that left no exit marker is in doubt.
    os.remove(folder / "condor_history")
    bench.configure(bin_dir=str(folder))
    plain, unproven = await bench.see(jobs[0], started(jobs[1], node=None))
    assert plain == Gone(native_id=jobs[0].native_id)
    assert unproven.node_down
    with pytest.raises(DriverError, match="condor_status"):
        await bench.driver.node_health([replace(jobs[1], nodes=(MACHINE,))])


async def test_a_job_that_is_forced_out_is_in_doubt_until_its_machine_lets_go(bench, htcondor):
    [job] = await bench.submit(ENDLESS)

    async def advertised():
        return job.native_id in htcondor.run("condor_status", "-af", "JobId").split()

    async def has_let_go(machine=MACHINE):
        survey = await bench.driver.node_health([replace(job, nodes=(machine,))])
        return survey.find(machine).health is Health.UP

    await eventually(advertised)
    htcondor.freeze("startd")
    await bench.cancel(job)
    htcondor.run("condor_rm", "-forcex", job.native_id)
    await bench.until(job, Gone)
    assert not await has_let_go()

    htcondor.thaw("startd")
    htcondor.run("condor_vacate", "-fast")  # Or it waits out the whole time to vacate.
    await eventually(has_let_go)
    [unplaced] = await bench.see(started(job, node=None))
    assert (unplaced.nodes, unplaced.node_down) == ((MACHINE,), False)
    assert not await has_let_go("vanished")
