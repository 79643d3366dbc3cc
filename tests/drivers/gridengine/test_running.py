"""Submitting and observing on a real Grid Engine."""

import shutil

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import (
    Action,
    Ending,
    Gone,
    Health,
    Lasting,
    Phase,
    Present,
    Stray,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.gridengine.marks import Marks
from jobd.jobdirs.markerfiles import STARTED, read_fields
from jobd.jobdirs.records import ArrayFacts
from tests.clusters.gridengine import MAX_ARRAY, SLOTS, GridEngine
from tests.drivers.bench import NOBODY, eventually, open_bench, started

pytestmark = pytest.mark.anyio

HELD = ("-h",)


async def test_check_and_the_sites_array_limit(bench):
    assert await bench.driver.check() == "Grid Engine (SGE 8.1.9)"
    assert (await bench.driver.observe([])).max_array == MAX_ARRAY


async def test_a_job_runs_as_its_owner_and_reports_usage_live_and_late(bench):
    gate = bench.root / "gate"
    [job] = await bench.submit(f"id -u; until [ -e {gate} ]; do :; done; exit 3", uid=NOBODY)

    async def has_used_the_cpu():
        usage = (await bench.driver.usage([job])).get(job.job)
        return usage and usage.cpu_seconds and usage.wall_seconds

    await eventually(has_used_the_cpu)
    gate.touch()
    end = await bench.until(job, lambda seen: isinstance(seen, Gone) and seen.outcome)
    assert (end.outcome.ending, end.outcome.exit_code) == (Ending.FAILED, 3)
    assert bench.output(job) == f"{NOBODY}\n"
    late = await bench.driver.usage([started(job, exited=True)])
    assert late == {job.job: end.outcome.usage}
    assert 1 << 19 < end.outcome.usage.max_rss_bytes < 1 << 27


async def test_a_job_sees_its_own_array_and_not_the_native_one(bench):
    show = "echo $JOB_ID $SGE_TASK_ID $SGE_TASK_FIRST $SGE_TASK_LAST $SGE_TASK_STEPSIZE"
    submission = await bench.submission(show, show, indices=[30, 50])
    array = ArrayFacts(first_job=1, count=5, lowest=10, highest=90, step=20)
    launches = [replace(each, array=array) for each in submission.launches]
    jobs = await bench.send(replace(submission, launches=launches))
    for job, index in zip(jobs, (30, 50), strict=True):
        await bench.until(job, Gone)
        assert bench.output(job) == f"{job.handle['id']} {index} 10 90 20\n"


async def test_an_array_keeps_its_numbers_when_a_job_has_just_left_it(bench):
    submission = await bench.submission(*["echo $SGE_TASK_ID"] * 3, indices=[2, 4, 8])
    jobs = await bench.send(replace(submission, slots=[1, 3, 7]))
    for job, index in zip(jobs, (2, 4, 8), strict=True):
        assert job.native_id == f"{job.handle['id']}.{index}"
        await bench.until(replace(job, slot=index - 1), Gone)
        assert bench.output(job) == f"{index}\n"


async def test_resources_reach_grid_engine(bench):
    [job] = await bench.submit(
        "true", cpus=2, memory=1 << 30, gpus=1, time_limit=61, queue="all.q", account="acct",
        native=("-h -ac 'note=a b'",), directives=("-l h_rt=9", "-soft -l arch=x -hard"),
    )  # fmt: skip
    fields = await bench.driver.details(job)
    assert set(fields["hard resource_list"].split(",")) == {"h_rt=61", "h_vmem=512M", "gpu=1"}
    assert (fields["soft resource_list"], fields["hard_queue_list"]) == ("arch=x", "all.q")
    assert (fields["parallel environment"], fields["account"]) == ("smp range: 2", "acct")
    assert "note=a b" in fields["context"]


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"cpus": SLOTS + 1}, "no suitable queues"),
        ({"queue": "nosuch"}, "unknown queue"),
        ({"native": ("-nosuch",)}, "-nosuch"),
        ({"native": ("-l h_rt=soon",)}, "not a time value"),
    ],
)
async def test_a_bad_request_is_refused_in_grid_engines_words(bench, resources, words):
    [answer] = await bench.driver.submit([await bench.submission("true", **resources)])
    assert answer.lasting is Lasting.FOR_GOOD, answer
    assert words in answer.message


async def test_a_cap_on_one_users_jobs_is_a_refusal_for_now(bench, gridengine):
    await bench.submit("true", native=HELD)
    with gridengine.configured(max_u_jobs=1):
        [answer] = await bench.driver.submit([await bench.submission("true")])
    assert (answer.lasting, answer.capped) == (Lasting.FOR_NOW, True)


async def test_a_renamed_job_is_still_followed(bench, gridengine):
    [running] = await bench.submit("echo ready; sleep 600")
    await bench.printed(running, "ready")
    submission = await bench.submission("true", "true", native=HELD)
    one, other = await bench.send(submission)
    for job in (running, one):
        gridengine.run("qalter", "-N", "a&<b>", "-dc", "jobd", job.handle["id"])
    assert (await bench.until(running, lambda seen: seen.nodes)).phase is Phase.RUNNING
    unsure = await bench.see(*bench.unsure(submission))
    assert [seen.native_id for seen in unsure] == [one.native_id, other.native_id]

    await bench.driver.control(Action(Verb.PRIORITY, priority=-1), [one, other])
    await bench.cancel(running, one)
    for job in (running, one):
        await bench.until(job, Gone)
    assert (await bench.see(other))[0].phase is Phase.BLOCKED


async def test_a_job_that_was_piped_to_qsub_is_known_by_its_name_or_its_context(bench, gridengine):
    """That is how jobd used to send them."""
    token = (await bench.submission("true")).token
    qsub = f"echo true | qsub -terse -h -N jobd-{token} -ac jobd=jobd-{token}"
    native_id = gridengine.run("sh", "-c", qsub).strip()
    job = Tracked(1, token, 0, 0, {"version": 1, "id": native_id, "array": False}, native_id)
    for change, kind in (
        (("-p", "0"), Present),
        (("-N", "other", "-dc", "jobd"), Unknown),
        (("-ac", f"jobd=jobd-{token}"), Present),
    ):
        gridengine.run("qalter", *change, native_id)
        assert isinstance((await bench.see(job))[0], kind)
    await bench.cancel(job)
    assert isinstance((await bench.see(job))[0], Gone)


async def test_a_default_filter_cannot_make_a_job_look_gone(bench, gridengine):
    [job] = await bench.submit("true", native=HELD)
    defaults = gridengine.directory / "default/common/sge_qstat"
    defaults.write_text("-l arch=nosuch\n")
    try:
        bench.configure()
        unheard = started(replace(job, handle=None, native_id=None))
        sights = [*await bench.see(unheard), *await bench.see(job)]
    finally:
        defaults.unlink()
    for seen in sights:
        assert isinstance(seen, Unknown)
        assert "sge_qstat" in seen.why


async def test_a_copy_is_a_stray_and_another_users_is_not(bench, gridengine):
    submission = await bench.submission("true", native=HELD)
    [job], [copy] = await bench.send(submission), await bench.send(submission)
    await bench.submit("true", native=HELD, uid=NOBODY)
    gridengine.run("qdel", "-u", "nobody")  # Its jobs are still listed from now on.
    name = f"jobd-{job.token}"
    gridengine.run("runuser", "-u", "nobody", "--", "qsub", "-h", "-b", "y", "-N", name, "true")
    bench.driver._marks = Marks()  # The copy's answer was never heard.
    listing = await bench.driver.observe([job])
    assert listing.strays == [Stray(job.token, 0, copy.native_id)]
    assert isinstance(listing.observations[job.job], Present)


async def test_a_parallel_job_names_its_hosts_in_the_listing_and_the_claim(bench, gridengine):
    """qstat repeats it for each slot, and could cut the host off a long name of a queue."""
    name, settings = "a-queue-whose-name-is-over-thirty-letters.q", bench.root / "queue"
    settings.write_text(gridengine.run("qconf", "-sq", "all.q").replace("all.q", name))
    gridengine.run("qconf", "-Aq", str(settings))
    try:
        [job] = await bench.submit("echo ready; sleep 600", cpus=3, queue=name)
        await bench.printed(job, "ready")
        listing = await bench.driver.observe([job])
        assert (listing.observations[job.job].nodes, listing.strays) == (("localhost",), [])
        claim = read_fields(bench.layout(job.uid).job_dir(job.job, job.token), STARTED)
        assert claim["nodes"] == "localhost"
    finally:
        gridengine.reset()
        gridengine.run("qconf", "-dq", name)


async def test_only_a_job_that_never_started_is_said_to_lack_its_frame(bench, gridengine):
    [lost], [own] = await bench.submit("true", native=HELD), await bench.submit("exit 127")
    shutil.rmtree(bench.layout(lost.uid).submission(lost.token))
    gridengine.run("qrls", lost.native_id)
    for job, words in (lost, "could not find the frame"), (started(own), "Grid Engine: exit 127"):
        end = await bench.until(job, lambda seen: isinstance(seen, Gone) and seen.outcome)
        assert words in end.outcome.message


async def test_a_job_forced_off_a_silent_node_is_gone_with_a_doubt():
    with GridEngine() as gridengine:  # Its own, since the job is left running.
        async with open_bench(gridengine.backend) as bench:
            [job] = await bench.submit("echo ready; sleep 600")
            await bench.printed(job, "ready")
            gridengine.stop_controller()
            gridengine.start("qmaster")  # It has yet to hear from the node.
            assert (await bench.driver.usage([job]))[job.job].wall_seconds > 0
            gridengine.run("qdel", "-f", job.native_id)
            await bench.until(started(job), Gone)
            assert (await bench.driver.node_health([job])).find("localhost").health is Health.DOWN
