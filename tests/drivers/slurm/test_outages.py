"""A real Slurm with a part that is down, frozen or slow."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Ending, Gone, Health, Phase, Present, Unknown
from tests.clusters.slurm import Slurm
from tests.drivers.bench import open_bench, started

pytestmark = pytest.mark.anyio

FOREVER = "echo ready; exec sleep 1000"


async def test_a_stopped_controller_proves_nothing(bench, slurm):
    [job] = await bench.submit(FOREVER)
    await bench.printed(job, "ready")
    slurm.stop_controller()
    with pytest.raises(DriverError, match="Unable to contact slurm controller"):
        await bench.see(job)
    with pytest.raises(DriverError, match="Unable to contact slurm controller"):
        await bench.cancel(job)
    [answer] = await bench.driver.submit([await bench.submission("true")])
    assert isinstance(answer, Unknown)

    slurm.start_controller()
    assert (await bench.see(job))[0].phase is Phase.RUNNING


async def test_a_submit_that_timed_out_is_found_after_the_thaw(bench, slurm):
    bench.configure(command_timeout="5s", env=slurm.patient_env())
    submission = await bench.submission("true", native=("--hold",))
    slurm.freeze()
    assert await bench.driver.submit([submission]) == [Unknown("sbatch gave no answer within 5s")]
    with pytest.raises(DriverError, match="squeue gave no answer"):
        await bench.see()

    slurm.thaw()
    bench.configure()
    [attempt] = bench.unsure(submission)
    assert (await bench.until(attempt, Present)).phase is Phase.BLOCKED


async def test_a_job_on_a_silent_node_is_leaving_and_then_in_doubt():
    # With ReturnToService=2, Slurm takes a frozen slurmd's open port for an answer.
    with Slurm(settings={"ReturnToService": "1"}) as slurm:
        async with open_bench(slurm.backend) as bench:
            [job] = await bench.submit(FOREVER)
            await bench.printed(job, "ready")
            slurm.freeze("slurmd")
            await bench.cancel(job)
            assert (await bench.see(job))[0].phase is Phase.LEAVING

            slurm.run("scontrol", "update", "NodeName=localhost", "State=DOWN", "Reason=silent")
            end = await bench.until(started(job), Gone)
            assert end.nodes == ("localhost",)
            node = (await bench.driver.node_health([job])).find("localhost")
            assert node.health is Health.DOWN
            assert node.booted_at < end.started_at
            assert not bench.has_marker(job, ".EXITED")

            slurm.reset()
            assert (await bench.driver.node_health([job])).find("localhost").health is Health.UP


async def test_a_listing_asks_nothing_of_nodes_and_a_failed_survey_proves_nothing(bench):
    [job] = await bench.submit("true")
    await bench.until(job, Gone)
    bench.wrap("sinfo", "scontrol", shell='case "$*" in *config) ;; *) exit 1 ;; esac')
    bench.use_wrappers()
    assert isinstance((await bench.see(started(job)))[0], Gone)
    assert bench.calls() == ["scontrol"]  # For the configuration.
    with pytest.raises(DriverError, match="scontrol exited 1"):
        await bench.driver.node_health([started(job)])


@pytest.fixture
async def accounted(slurm_with_accounting):
    async with open_bench(slurm_with_accounting.backend) as bench:
        bench.wrap("sacct")
        bench.use_wrappers()
        yield bench


async def recorded(bench, slurm, attempt):
    """Waits until the database has the end of the job and of its step."""

    def has_record(seen):
        ends = slurm.run("sacct", "-n", "-P", "-j", attempt.native_id, "-o", "End").split()
        return isinstance(seen, Gone) and len(ends) == 2 and "Unknown" not in ends

    await bench.until(attempt, has_record)
    bench.use_wrappers()
    bench.calls()


async def test_accounting_gives_usage_and_the_ends_of_purged_jobs(accounted, slurm_with_accounting):
    bench = accounted
    rename = "scontrol update JobId=$SLURM_JOB_ID Name=mine Comment=mine"
    work = f"{rename}; timeout 1.5 sh -c 'while :; do :; done'; exit 4"
    _, job = await bench.submit("true", work, environment=slurm_with_accounting.env)
    await recorded(bench, slurm_with_accounting, job)
    [end] = await bench.see(job)
    assert end.outcome.usage.cpu_seconds > 0
    assert end.outcome.usage.max_rss_bytes > 100_000
    assert await bench.see(job) == [end]
    assert bench.calls() == ["sacct"]
    assert await bench.driver.usage([started(job, exited=True)]) == {job.job: end.outcome.usage}

    bench.wrap("squeue", shell="exit 0")
    bench.use_wrappers()
    [purged] = await bench.see(job)
    assert (purged.outcome.ending, purged.outcome.exit_code) == (Ending.FAILED, 4)
    assert purged.nodes == ("localhost",)
    assert await bench.see(replace(job, token=f"{job.token}x")) == [Gone(native_id=job.native_id)]


async def test_a_frozen_database_is_waited_for_once(accounted, slurm_with_accounting):
    bench = accounted
    slurm_with_accounting.freeze("slurmdbd")
    for _ in range(2):
        [job] = await bench.submit("true")
        assert (await bench.until(job, Gone)).outcome.ending is Ending.COMPLETED
    assert bench.calls() == ["sacct"]
