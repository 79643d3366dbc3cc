"""Nodes, partitions, live usage and preemption on a real Slurm."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Ending, Gone, Management, Task, Unsupported
from jobd.drivers.slurm import cluster
from jobd.jobdirs.records import ArrayFacts
from jobd.wire.views import Node, Queue
from tests.clusters.slurm import CPUS, Slurm
from tests.drivers.bench import NOBODY, eventually, open_bench, started

pytestmark = pytest.mark.anyio

PREEMPTING = {
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "CANCEL",
    "SlurmctldParameters": "preempt_send_user_signal",
}


async def test_a_node_is_drained_and_resumed(bench):
    reason = '"bad" disk State=DOWN "'
    await bench.driver.manage(Management(Task.DRAIN_NODE, ["localhost"], reason))
    assert await bench.driver.nodes() == [
        Node(
            name="localhost", state="drained", native_state="drained", reason=reason, cpus=CPUS,
            cpus_used=0, memory_bytes=CPUS << 30, queues=("batch",),
        )
    ]  # fmt: skip
    for _ in range(2):
        await bench.driver.manage(Management(Task.RESUME_NODE, ["localhost"]))
    [job] = await bench.submit("echo ready; sleep 600", cpus=3)
    await bench.printed(job, "ready")
    [node] = await bench.driver.nodes()
    assert (node.state, node.reason, node.cpus_used) == ("up", None, 3)


async def test_a_drained_partition_takes_jobs_and_starts_none(bench):
    await bench.driver.manage(Management(Task.DRAIN_QUEUE, ["batch"]))
    try:
        [job] = await bench.submit("true")
        await bench.until(job, lambda seen: "partition is down" in (seen.why or ""))
        assert await bench.driver.queues() == [
            Queue(
                name="batch", accepting=True, starting=False, native_state="down", default=True,
                cpus=CPUS, cpus_used=0,
            )
        ]  # fmt: skip
    finally:
        await bench.driver.manage(Management(Task.RESUME_QUEUE, ["batch"]))
    assert (await bench.until(job, Gone)).outcome.ending is Ending.COMPLETED


@pytest.mark.parametrize("names", [[], ["ALL"], ["localhost", "nosuch"], ["localhost,x"]])
async def test_only_nodes_that_are_named_and_exist_are_drained(bench, names):
    with pytest.raises(DriverError, match=r"at least one name|Slurm has no node"):
        await bench.driver.manage(Management(Task.DRAIN_NODE, names))
    assert [node.state for node in await bench.driver.nodes()] == ["up"]


async def test_what_slurm_lacks_is_said(bench):
    with pytest.raises(Unsupported, match="cannot favor-user"):
        await bench.driver.manage(Management(Task.FAVOR_USER, ["nobody"]))


async def test_running_jobs_have_usage_and_native_fields(bench):
    hog = "x=$(head -c 30000000 /dev/zero | tr '\\0' x); sleep 600; :"
    big, small = await bench.submit(hog, "sleep 600", uid=NOBODY, environment={"KEY": "secret"})
    [waiting] = await bench.submit("true", native=("--hold",))

    async def sampled():
        usage = await bench.driver.usage([big, small, waiting])
        peaks = [usage[job.job].max_rss_bytes or 0 for job in (big, small) if job.job in usage]
        return usage if len(peaks) == 2 and peaks[0] > 30e6 > peaks[1] > 0 else None

    usage = await eventually(sampled)
    assert set(usage) == {big.job, small.job}
    assert 0 <= usage[big.job].cpu_seconds <= usage[big.job].wall_seconds * 3 + 3

    for job in (big, small):
        details = await bench.driver.details(job)
        assert (details["ArrayTaskId"], details["JobState"]) == (str(job.slot), "RUNNING")
        assert details["Command"].endswith(f"/{job.token}/jobd-{job.token}")
        assert "secret" not in str(details)
    with pytest.raises(DriverError, match="no longer has the job"):
        await bench.driver.details(replace(big, token=big.token + "x"))


async def test_a_job_sees_the_facts_of_its_whole_array(bench):
    show = "for n in ID COUNT MIN MAX STEP; do printenv SLURM_ARRAY_TASK_$n; done"
    submission = await bench.submission(show, show, indices=[20, 30])
    facts = ArrayFacts(first_job=1, count=5, lowest=10, highest=50, step=10)
    launches = [replace(each, array=facts) for each in submission.launches]
    _, job = await bench.send(replace(submission, launches=launches))
    await bench.until(job, Gone)
    assert bench.output(job).split() == ["30", "5", "10", "50", "10"]


@pytest.fixture(scope="module")
def preempting():
    with Slurm(settings=PREEMPTING) as slurm:
        slurm.run("scontrol", "create", "PartitionName=urgent", "Nodes=localhost", "PriorityTier=9")
        yield slurm


@pytest.mark.parametrize(("mode", "grace"), [("CANCEL", 0), ("REQUEUE", 0), ("CANCEL", 600)])
async def test_a_preempted_job_has_more_than_kill_grace_to_leave(preempting, mode, grace):
    settings = (f"PreemptMode={mode}", f"GraceTime={grace}")
    preempting.run("scontrol", "update", "PartitionName=batch", *settings)
    # Slurm itself sends TERM to every process once any GraceTime is over.
    saving = (
        "trap '' TERM; trap 'sleep 0.5; echo saved; exit 75' USR1; echo ready;"
        "while :; do sleep 0.1; done"
    )
    async with open_bench(preempting.backend | {"kill_grace": "0s"}) as bench:
        submission = await bench.submission(saving, cpus=CPUS)
        launch = replace(submission.launches[0], notice_signal="USR1", eviction_grace=600)
        [job] = await bench.send(replace(submission, launches=[launch]))
        await bench.printed(job, "ready")

        [urgent] = await bench.submit("true", queue="urgent")
        assert (await bench.until(started(job), Gone)).outcome.ending is Ending.PREEMPTED
        assert bench.output(job) == "ready\nsaved\n"
        assert (await bench.until(urgent, Gone)).outcome.ending is Ending.COMPLETED


def test_a_node_in_two_partitions_is_listed_once_and_a_silent_one_is_down():
    text = (
        "n1|a|mixed|1/3/0/4|10|none|\nn1|b|mixed|1/3/0/4|10|none|\n"
        "n2|b|drained*|0/0/4/4|10|two\nlines|\n"
    )
    assert [(n.name, n.state, n.queues, n.reason) for n in cluster.nodes(text, "|")] == [
        ("n1", "up", ("a", "b"), None),
        ("n2", "down", ("b",), "two\nlines"),
    ]
    with pytest.raises(DriverError, match="cannot understand"):
        cluster.nodes(text[:-9], "|")


def test_a_partition_that_slurm_drains_starts_jobs_and_takes_none():
    [queue] = cluster.queues("long|drain|2-00:00:00|0/4/0/4|\n", "|")
    assert (queue.accepting, queue.starting, queue.time_limit_seconds) == (False, True, 172800)
