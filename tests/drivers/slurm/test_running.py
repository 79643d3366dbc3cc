"""Jobs on a real Slurm, from submission to their end."""

import os

import pytest

from jobd.drivers.contract import Ending, Gone, Lasting, Phase, Present, Refused
from tests.clusters.slurm import Slurm
from tests.drivers.bench import NOBODY, open_bench, started

pytestmark = pytest.mark.anyio

HELD = ("--hold",)


async def test_check_names_the_version(bench, slurm):
    version = slurm.run("sinfo", "--version").split()[1]
    assert await bench.driver.check() == f"Slurm {version}, without accounting"


async def test_the_variable_that_locates_slurm_is_passed_on(bench, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    bench.configure(env={})
    assert (await bench.driver.check()).startswith("Slurm")


async def test_a_job_in_a_hidden_partition_is_seen(bench, slurm):
    [job] = await bench.submit("true", native=HELD, uid=NOBODY)
    slurm.run("scontrol", "update", "PartitionName=batch", "Hidden=YES")
    try:
        bench.wrap("squeue")  # Slurm hides nothing from root, so it is asked as the owner.
        wrapper = bench.root / "bin/squeue"
        as_owner = f"exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "
        wrapper.write_text(wrapper.read_text().replace("exec ", as_owner))
        bench.use_wrappers()
        assert isinstance((await bench.see(job))[0], Present)
    finally:
        slurm.run("scontrol", "update", "PartitionName=batch", "Hidden=NO")


async def test_a_lone_job_runs_as_its_owner(bench):
    [job] = await bench.submit("id -u; exit 3", uid=NOBODY)
    end = await bench.until(job, Gone)
    assert (end.outcome.ending, end.outcome.exit_code) == (Ending.FAILED, 3)
    assert (end.native_id, end.native_state) == (job.native_id, "FAILED")
    assert bench.output(job) == f"{NOBODY}\n"


async def test_resources_reach_slurm_and_beat_a_scripts_own(bench, slurm):
    [job] = await bench.submit(
        "true", cpus=2, memory=(100 << 20) + 1, time_limit=61, queue="batch",
        native=("-H", "--mail-type END --mail-user 'a \"b\" #c'"),
        directives=("--mem-per-cpu=1G", "--time=99", "--nice=7"),
    )  # fmt: skip
    shown = slurm.run("scontrol", "show", "job", job.native_id)
    for expected in (
        f"Comment=jobd-{job.token}", "Requeue=0", "CPUs/Task=2", "MinMemoryNode=101M", "Nice=7",
        "TimeLimit=00:02:00", 'MailUser=a "b" #c',
    ):  # fmt: skip
        assert expected in shown


async def test_packing_is_invisible(bench):
    show = "env | grep -E '^(JOBD_)?SLURM_ARRAY' | sort"
    mixed = await bench.submit(show, show, indices=[None, 70])
    plain = await bench.submit(show, show)
    [lone] = await bench.submit(show, indices=[5])
    for job in (*mixed, *plain, lone):
        assert (await bench.until(job, Gone)).outcome.ending is Ending.COMPLETED

    assert [bench.output(job) for job in (mixed[0], *plain)] == ["", "", ""]
    for job, index in ((mixed[1], 70), (lone, 5)):
        expected = f"SLURM_ARRAY_JOB_ID={job.handle['id']}\nSLURM_ARRAY_TASK_ID={index}\n"
        assert bench.output(job) == expected


async def test_srun_sees_the_jobs_variables_and_none_of_an_enclosing_job(bench, slurm):
    caller = {
        "PATH": slurm.env["PATH"],
        "MINE": "a b",
        "SLURM_JOB_ID": "77777",
        "SLURM_NTASKS": "9",
        "SRUN_EXPORT_ENV": "NONE",
    }
    shell = """srun sh -c 'echo "$MINE $SLURM_JOB_ID"'; [ "$SLURM_SUBMIT_DIR" = "$PWD" ]"""
    [job] = await bench.submit(shell, environment=caller)
    assert (await bench.until(job, Gone)).outcome.ending is Ending.COMPLETED
    assert bench.output(job) == f"a b {job.native_id}\n"


async def test_the_daemons_variables_neither_filter_nor_change_defaults(bench, monkeypatch):
    for name in ("SQUEUE_NAMES", "SBATCH_PARTITION", "SCANCEL_NAME"):
        monkeypatch.setenv(name, "nosuch")
    [job] = await bench.submit("true", native=HELD)
    assert isinstance((await bench.see(job))[0], Present)
    await bench.cancel(job)
    assert (await bench.until(job, Gone)).outcome.ending is Ending.CANCELLED


async def test_parked_jobs_say_why(bench, slurm):
    [held] = await bench.submit("true", native=HELD, uid=NOBODY)
    [huge] = await bench.submit("true", queue=slurm.hopeless()["queue"], time_limit=3600)
    [later] = await bench.submit("true", native=("--begin=now+1hour",))
    await bench.until(huge, lambda seen: seen.phase is Phase.BLOCKED)
    await bench.until(later, lambda seen: seen.why)
    assert [(seen.phase, seen.why) for seen in await bench.see(held, huge, later)] == [
        (Phase.BLOCKED, "it is held, and its owner can release it (Slurm: JobHeldUser)"),
        (
            Phase.BLOCKED,
            "its time limit is longer than its partition allows (Slurm: PartitionTimeLimit)",
        ),
        (Phase.QUEUED, "its start time has not come (Slurm: BeginTime)"),
    ]


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"queue": "nosuch"}, "invalid partition specified: nosuch"),
        ({"native": ("--nosuch",)}, "unrecognized option '--nosuch'"),
        ({"native": ("--time=soon",)}, "Invalid --time specification"),
        ({"memory": 1 << 50}, "Memory specification can not be satisfied"),
        ({"gpus": 1}, "Invalid generic resource"),
    ],
)
async def test_a_bad_request_is_refused_in_slurms_words(bench, resources, words):
    [answer] = await bench.driver.submit([await bench.submission("true", **resources)])
    assert isinstance(answer, Refused), answer
    assert answer.lasting is Lasting.FOR_GOOD
    assert words in answer.message


async def test_a_node_that_cannot_see_the_frame_is_explained(bench, slurm):
    [job] = await bench.submit("true", native=HELD)
    os.rename(bench.layout(job.uid).submission(job.token), bench.root / "elsewhere")
    slurm.run("scontrol", "release", job.native_id)
    assert "jobs_dir may not be shared" in (await bench.until(job, Gone)).outcome.message


async def test_the_frame_ends_a_stubborn_job_before_slurm_kills_it(bench):
    bench.configure(kill_grace="1h", epilogue=f"touch {bench.root}/epilogue")
    [job] = await bench.submit("trap '' TERM; echo ready; while :; do sleep 1; done")
    await bench.printed(job, "ready")
    await bench.cancel(job)
    end = await bench.until(started(job), Gone)
    assert (end.outcome.ending, end.node_down) == (Ending.CANCELLED, False)
    assert bench.has_marker(job, ".EXITED")
    assert (bench.root / "epilogue").exists()


async def test_a_warning_for_the_script_alone_reaches_the_command(bench, slurm):
    shell = "trap 'echo warned; exit' USR1; echo ready; while :; do sleep 0.1; done"
    [job] = await bench.submit(shell, native=("--signal=B:USR1@60",))
    await bench.printed(job, "ready")
    slurm.run("scancel", "--batch", "--signal=USR1", job.native_id)
    await bench.until(job, Gone)
    assert bench.output(job) == "ready\nwarned\n"


async def test_the_sites_array_limit_is_read_once():
    with Slurm(settings={"SchedulerParameters": "max_array_tasks=40"}) as slurm:
        async with open_bench(slurm.backend) as bench:
            bench.wrap("scontrol", "squeue", "sinfo", "sacct")
            bench.use_wrappers()
            assert (await bench.driver.observe([])).max_array == 40
            jobs = await bench.submit(*["true"] * 39, native=HELD)
            assert (await bench.driver.observe(jobs)).max_array == 40
            assert bench.calls() == ["squeue", "scontrol", "squeue"]
