"""Telling jobd's jobs from others on a real Slurm, and cancelling only those asked about."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import Ending, Gone, Phase, Present, Stray, Tracked
from tests.drivers.bench import NOBODY

pytestmark = pytest.mark.anyio

HELD = ("--hold",)
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")


def other_job(slurm, name, *, prefix=()):
    options = ("--parsable", "--hold", "-o", "/dev/null", "-J", name, "--comment", name)
    return slurm.run(*prefix, "sbatch", *options, "--wrap", "true").strip()


def waiting(slurm):
    return set(slurm.run("squeue", "-h", "-r", "-t", "pending", "-o", "%i").split())


async def test_the_token_alone_finds_and_cancels_one_slot(bench, slurm):
    submission = await bench.submission("true", "true", "true", native=HELD)
    ids = [job.native_id for job in await bench.send(submission)]
    first, second, third = bench.unsure(submission)
    bench.configure()
    assert [seen.native_id for seen in await bench.see(first, second, third)] == ids

    await bench.cancel(second)
    assert waiting(slurm) == {ids[0], ids[2], ids[0].replace("_0", "_3")}  # The last is the spare.
    assert [type(seen) for seen in await bench.see(first, second, third)] == [
        Present,
        Gone,
        Present,
    ]


@pytest.mark.parametrize("how", ["{}", "{}_[0-2]"])
async def test_an_array_cancelled_from_outside_is_known_as_cancelled(bench, slurm, how):
    jobs = await bench.submit("true", "true", native=HELD)
    slurm.run("scancel", how.format(jobs[0].handle["id"]))
    assert [end.outcome.ending for end in await bench.see(*jobs)] == [Ending.CANCELLED] * 2


async def test_a_thousand_jobs_of_many_submissions_take_two_commands(bench, slurm):
    shapes = [400, 300, 281, *[1] * 20]
    jobs = [job for n in shapes for job in await bench.submit(*["true"] * n, native=HELD)]
    spared = jobs.pop(500)
    bench.wrap("squeue", "scancel", "scontrol")
    bench.use_wrappers()
    await bench.cancel(*jobs)
    assert bench.calls() == ["squeue", "scancel"]
    spares = {f"{job.handle['id']}_{job.handle['spare']}" for job in jobs if job.handle["array"]}
    assert waiting(slurm) == {spared.native_id, *spares}


async def test_a_spare_task_stays_until_each_job_of_its_pack_has_an_id_of_its_own(bench, slurm):
    first, second = await bench.submit("sleep 600", "sleep 600", native=HELD)
    spare = f"{first.handle['id']}_2"
    slurm.run("scontrol", "release", first.native_id)
    await bench.until(first, lambda seen: seen.phase is Phase.RUNNING)
    assert waiting(slurm) == {second.native_id, spare}

    slurm.run("scontrol", "release", second.native_id)
    await bench.until(second, lambda seen: seen.phase is Phase.RUNNING)
    assert waiting(slurm) == set()
    assert first.handle["id"] not in slurm.run("squeue", "-h", "-t", "running", "-o", "%A").split()


async def test_a_renamed_job_is_still_followed_and_cancelled(bench, slurm):
    [job] = await bench.submit("true", native=HELD)
    slurm.run("scontrol", "update", f"JobId={job.native_id}", "Name=mine", "Comment=mine too")
    assert isinstance((await bench.see(job))[0], Present)
    await bench.cancel(job)
    assert waiting(slurm) == set()


async def test_other_jobs_neither_stall_nor_end_ours_whatever_their_names(bench, slurm):
    [ours] = await bench.submit("true", native=HELD)
    [never_sent] = bench.unsure(await bench.submission("true"))
    [nobodys] = await bench.submit("true", native=HELD, uid=NOBODY)  # So that user is listed.
    row = f"\n{ours.native_id}|0|COMPLETED|None|0|jobd-{ours.token}|jobd-{ours.token}|x|\n"
    others = {
        other_job(slurm, row),
        other_job(slurm, row, prefix=AS_NOBODY),
        other_job(slurm, "\udcff|\n", prefix=AS_NOBODY),
        other_job(slurm, f"jobd-{ours.token}", prefix=AS_NOBODY),
        other_job(slurm, f"jobd-{never_sent.token}", prefix=AS_NOBODY),
    }

    listing = await bench.driver.observe([ours, never_sent, nobodys])
    assert listing.observations[ours.job].phase is Phase.BLOCKED
    assert listing.observations[never_sent.job] == Gone()
    assert listing.strays == []

    await bench.cancel(replace(ours, handle=None), never_sent, nobodys)
    assert waiting(slurm) == others


async def test_a_reused_id_is_not_ours(bench, slurm):
    theirs = other_job(slurm, "theirs")
    [lost] = bench.unsure(await bench.submission("true"))
    lost = replace(lost, handle={"version": 1, "id": theirs, "array": False}, native_id=theirs)
    assert await bench.see(lost) == [Gone(native_id=theirs)]
    await bench.cancel(lost)
    assert waiting(slurm) == {theirs}


async def test_a_second_copy_is_a_stray_and_is_cancelled_alone(bench, slurm):
    submission = await bench.submission("true", native=HELD)
    [first], [copy] = await bench.send(submission), await bench.send(submission)
    assert (await bench.driver.observe([first])).strays == [Stray(copy.token, 0, copy.native_id)]

    await bench.cancel(Tracked(0, copy.token, 0, copy.uid, native_id=copy.native_id))
    assert waiting(slurm) == {first.native_id}
    [seen] = await bench.see(*bench.unsure(submission))
    assert (type(seen), seen.native_id) == (Present, first.native_id)


async def test_root_seldom_asks_for_the_whole_clusters_table(bench):
    [job] = await bench.submit("true", native=HELD)
    [nobodys] = await bench.submit("true", native=HELD, uid=NOBODY)
    bench.wrap("squeue", shell=f'for last; do :; done; echo "$last" >>{bench.root}/calls')
    bench.use_wrappers(poll_interval="30s")
    await bench.see(job, nobodys)
    assert bench.calls()[1] == f"--user=0,{NOBODY}"

    assert [type(seen) for seen in await bench.see(job, nobodys)] == [Present] * 2
    assert bench.calls()[1::2] == [f"--user={NOBODY}", f"--jobs={job.native_id}"]


async def test_commands_do_not_grow_with_the_number_of_users(bench):
    [job] = await bench.submit("true", native=HELD, uid=NOBODY)
    others = [replace(job, job=100 + uid, uid=uid) for uid in range(1, 9)]
    bench.wrap("squeue", "scancel", shell=f'echo "$*" | grep -o .-user=1,.* >>{bench.root}/calls')
    bench.use_wrappers()
    await bench.see(job, *others)
    assert bench.calls()[1] == f"--user=1,2,3,4,5,6,7,8,{NOBODY}"

    await bench.cancel(job)
    assert bench.calls() == ["squeue", "scancel"]


async def test_a_renamed_job_is_not_gone_where_a_wrapper_copies_its_script(bench, slurm):
    copying = f"""for last; do :; done; cp "$last" {bench.root}/copy
        for word; do shift; [ "$word" = "$last" ] || set -- "$@" "$word"; done
        set -- "$@" {bench.root}/copy"""
    bench.wrap("sbatch", shell=copying)
    bench.use_wrappers()
    [job] = await bench.submit("true", native=HELD)
    slurm.run("scontrol", "update", f"JobId={job.native_id}", "Name=mine", "Comment=mine too")
    assert isinstance((await bench.see(job))[0], Present)
