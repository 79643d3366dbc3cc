"""Reading Slurm's answers. The captures are from Slurm 22.05.8."""

from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from jobd.drivers.base import Context
from jobd.drivers.contract import (
    DriverError,
    Ending,
    Gone,
    Health,
    Lasting,
    NodeSurvey,
    Phase,
    Tracked,
    Unknown,
)
from jobd.drivers.registry import make_driver
from jobd.drivers.slurm import accounting, cluster, queue, replies
from jobd.host.commands import Completed
from jobd.wire.views import Usage
from tests.drivers.bench import started
from tests.drivers.captures import read_capture

SEPARATOR = "|0f3a|"
JOB = Tracked(1, "abc1", 0, 1000, {"version": 1, "id": "7", "array": False}, "7")
TASK = Tracked(1, "abc1", 2, 1000, {"version": 1, "id": "7", "array": True}, "7_2")


def capture(name, program="sbatch"):
    return read_capture(Path(__file__).with_name("captures") / f"{name}.txt", program)


def row(job="7", state="RUNNING", reason="None", status="0", uid="1000", name="jobd-abc1", **more):
    fields = queue.Job(
        job, job, uid, state, reason, status, "n[1-2]", "90", "100", "N/A", "0:01", "5:00",
        "1", "2", "0", name, name, f"/jobs/{name}",
    )._replace(**more)  # fmt: skip
    return "".join(field + SEPARATOR for field in fields) + "\n"


def listing_of(attempts, stdout, stderr=""):
    """What the driver makes of it, if squeue always gives this answer."""

    async def command(program, *arguments, env, **options):
        if program != "squeue":
            raise DriverError(f"{program} is not at hand")
        separator = env["SQUEUE_FORMAT2"].rpartition(":")[2]
        return Completed(program, 0, stdout.replace(SEPARATOR, separator), stderr)

    context = Context(name="c", instance="abc", state_dir="", layout=None, agents=None, report=None)
    driver = make_driver({"driver": "slurm"}, context)
    driver.command = command
    return anyio.run(driver.observe, attempts, backend="trio")


def seen(attempt, stdout, stderr=""):
    return listing_of([attempt], stdout, stderr).observations[attempt.job]


def test_captured_states_are_understood():
    found = {}
    for line in capture("status-all").stdout.splitlines():
        _, _, state, reason, status, *_, name, _ = line.split("|")
        found[name] = seen(JOB, row("7", state, reason, status))

    phases = {name: each.phase for name, each in found.items() if not isinstance(each, Gone)}
    assert phases == {
        "dep": Phase.QUEUED, "later": Phase.QUEUED, "dep-never": Phase.BLOCKED,
        "held": Phase.BLOCKED, "running": Phase.RUNNING, "array": Phase.RUNNING,
        "suspended": Phase.SUSPENDED, "stopped": Phase.SUSPENDED,
    }  # fmt: skip
    ends = {name: each.outcome for name, each in found.items() if isinstance(each, Gone)}
    assert {name: (end.ending, end.exit_code, end.signal) for name, end in ends.items()} == {
        "ok": (Ending.COMPLETED, 0, None),
        "bad-dir": (Ending.COMPLETED, 0, None),
        "cancelled": (Ending.CANCELLED, None, None),
        "dep-kill": (Ending.CANCELLED, None, None),
        "exit3": (Ending.FAILED, 3, None),
        "exit137": (Ending.FAILED, 137, None),
        "segv": (Ending.FAILED, None, 11),
        "bad-output": (Ending.FAILED, None, None),
    }


@pytest.mark.parametrize(
    ("status", "code", "signal"),
    [("768", 3, None), ("3:0", 3, None), ("11", None, 11), ("0:11", None, 11), ("", None, None)],
)
def test_exit_codes_are_read_in_every_form(status, code, signal):
    outcome = seen(JOB, row(state="FAILED", status=status)).outcome
    assert (outcome.exit_code, outcome.signal) == (code, signal)


def test_a_start_is_given_only_where_no_node_can_have_booted_for_the_job_since():
    def facts(**fields):
        found = seen(JOB, row(**fields))
        return found.nodes, found.started_at

    assert facts() == facts(state="NODE_FAIL") == (("n1", "n2"), 100)
    assert facts(state="CONFIGURING") == facts(state="EXPEDITING") == ((), None)
    assert facts(state="CANCELLED", node_list="") == ((), None)
    assert facts(command="/dev/stdin") == (("n1", "n2"), None)


def test_a_new_state_word_is_present():
    found = seen(JOB, row(state="HIBERNATING"))
    assert (found.phase, found.native_state) == (Phase.UNFAMILIAR, "HIBERNATING")


def test_a_commands_own_127_is_not_blamed_on_the_mount():
    listing = row(state="FAILED", status=str(127 << 8))
    assert "jobs_dir" in seen(JOB, listing).outcome.message
    assert "jobs_dir" not in seen(started(JOB), listing).outcome.message


def test_any_present_row_wins():
    listing = row("6", "COMPLETED") + row("8", "COMPLETING") + row("9", "FAILED")
    assert seen(replace(JOB, handle=None), listing).native_id == "8"


def test_cancelled_siblings_say_nothing_of_a_task_that_ran():
    assert seen(TASK, row("7", "CANCELLED")).outcome.ending is Ending.CANCELLED
    assert seen(started(TASK), row("7", "CANCELLED")).outcome is None


@pytest.mark.parametrize(
    "listing",
    [
        row("9", name="other")[:-5],
        row("9", name="other")[:-1],
        row("9", name="other") + "10",
        "Maintenance on Tuesday\n",
        "Maintenance on Tuesday\n" + row("7"),
        "7|RUNNING|jobd-abc1\n",
        row("7_[1-5]", "PENDING"),
        row("7", uid="alice"),
        row("9", name="other", status="SUCCESS"),
        row("7", node_list="n[1-"),
        row("7", "COMPLETED") + row("9")[:20],
    ],
)
def test_a_listing_that_is_not_understood_proves_no_absence(listing):
    found = listing_of([JOB], listing)
    assert isinstance(found.observations[JOB.job], Unknown)
    assert "squeue's" in found.trouble


def test_odd_ids_of_other_jobs_are_no_obstacle():
    listing = row("12+1", name="parts") + row("13_[1-5,9...", name="folded")
    assert seen(JOB, listing) == Gone(native_id="7")


def test_an_error_beside_an_empty_listing_proves_no_absence():
    error = "squeue: error: Invalid user: 1000\n"
    assert isinstance(seen(JOB, "", error), Unknown)
    assert isinstance(seen(replace(JOB, handle=None, native_id=None), "", error), Unknown)
    assert isinstance(seen(JOB, row(state="COMPLETED"), error), Gone)


@pytest.mark.parametrize(
    ("done", "job"),
    [
        (capture("submit-ok"), "4"),
        (capture("submit-warning"), "33"),
        (Completed("sbatch", 0, "You have 12 hours left\n41;cluster\n", ""), "41"),
    ],
)
def test_the_id_is_found_among_other_words(done, job):
    assert replies.submitted(done) == job


def failed(words):
    return Completed("sbatch", 1, "", f"sbatch: error: {words}\n")


POLICY = "\nsbatch: error: Batch job submission failed: Job violates accounting/QOS policy"


@pytest.mark.parametrize(
    ("done", "lasting"),
    [
        (capture("submit-bad-constraint"), Lasting.FOR_GOOD),
        (capture("submit-bad-memory"), Lasting.FOR_GOOD),
        (capture("submit-bad-option"), Lasting.FOR_GOOD),
        (capture("submit-bad-partition"), Lasting.FOR_GOOD),
        (capture("submit-bad-shebang"), Lasting.FOR_GOOD),
        (capture("submit-name-too-long"), Lasting.FOR_GOOD),
        (failed(f"QOSMaxWallDurationPerJobLimit{POLICY}"), Lasting.FOR_GOOD),
        (capture("partition-drain"), Lasting.FOR_NOW),
        (capture("outage-no-config"), Lasting.FOR_NOW),
        (failed(f"QOSMaxSubmitJobPerUserLimit{POLICY}"), Lasting.FOR_NOW),
        (failed(f"AssocGrpCPUMinutesLimit{POLICY}"), Lasting.UNCLEAR),
        (failed("Batch job submission failed: Unspecified error"), Lasting.FOR_GOOD),
        (failed("Batch job submission failed: Words of a later release"), Lasting.UNCLEAR),
    ],
)
def test_refusals_are_told_apart_and_keep_slurms_words(done, lasting):
    answer = replies.submitted(done)
    assert answer.lasting is lasting
    assert done.stderr.splitlines()[-1].split()[-1] in answer.message


@pytest.mark.parametrize(
    "done",
    [
        capture("outage-down-sbatch"),
        capture("outage-frozen-sbatch"),
        capture("outage-nomunge-sbatch"),
        Completed("sbatch", 0, "", ""),
        Completed("sbatch", 0, "4\n5\n", ""),
        Completed("sbatch", 1, "4\n", "wrapper: invalid log file"),
        Completed("sbatch", -9, "", "sbatch: error: invalid"),
        Completed("sbatch", 1, "", ""),
    ],
)
def test_anything_else_may_have_made_a_job(done):
    assert isinstance(replies.submitted(done), Unknown)


def test_captured_accounting_is_understood():
    rows = [line.split("|") for line in capture("acct-all").stdout.splitlines()]
    text = "\n".join(SEPARATOR.join([job, "0", *rest[:5], "n1", rest[5]]) for job, *rest in rows)
    records = {name: each for (_, _, name), each in accounting.records(text, SEPARATOR).items()}
    assert {name: (each.state, each.status) for name, each in records.items()} == {
        "timeout": ("TIMEOUT", 0),
        "memory": ("FAILED", 9),
        "jobd-7f3a9c": ("FAILED", 3 << 8),
        "segv": ("FAILED", 11),
        "cancelled": ("CANCELLED", 0),
    }
    assert records["jobd-7f3a9c"].usage == Usage(3.048, 8, 107236 << 10)


def test_accounting_reads_folded_tasks_and_long_times():
    text = (
        "4_[1-2]|0|CANCELLED by 0|0:0|0|00:00:00||None assigned|a\n"
        "5|0|COMPLETED|0:0|9|1-02:03:04||n[1-2]|sbatch --job-name=b /jobs/jobd-b\n"
        "5.0||COMPLETED|0:0|9|00:01|1.50G|n1|x\n"
        "6|0|COMPLETED|nonsense|9|00:01||n1|c\n"
    )
    records = accounting.records(text, "|")
    assert [job for job, _, _ in records] == ["4_1", "4_2", "5"]
    assert records["5", 0, "jobd-b"].usage == Usage(93784, 9, 3 << 29)
    assert [each.nodes for each in records.values()] == [(), (), ("n1", "n2")]


@pytest.mark.parametrize(
    ("state", "reason", "health"),
    [
        ("MIXED+DRAIN", "State=DOWN soon", Health.UP),
        ("DOWN", "Node unexpectedly rebooted", Health.DOWN),
        ("MIXED+NOT_RESPONDING", "", Health.DOWN),
        ("UNKNOWN", "", Health.DOWN),
        ("IDLE+DRAIN", "Kill task failed", Health.COULD_NOT_KILL),
        ("MIXED+DRAIN", "Kill task failed (JobId=7 StepId=0)", Health.COULD_NOT_KILL),
        ("IDLE", "Kill task failed", Health.UP),
        ("IDLE+CLOUD+POWERING_DOWN", "", Health.UNKNOWN),
        ("DOWN+CLOUD+POWERED_DOWN", "Not responding", Health.UP),
        ("MIXED+CLOUD+NOT_RESPONDING+POWERING_UP", "", Health.UP),
    ],
)
def test_the_health_of_nodes(state, reason, health):
    text = (
        f"NodeName=a NodeHostName=x.example State={state} BootTime=50 Reason={reason}\n"
        "NodeName=b State=IDLE BootTime=None Comment=two\nlines\n"
    )
    survey = NodeSurvey(cluster.health(text))
    assert survey.find("a") == survey.find("x.example")
    assert (survey.find("a").health, survey.find("a").booted_at) == (health, 50)
    assert (survey.find("b").health, survey.find("b").booted_at) == (Health.UP, None)


@pytest.mark.parametrize("text", ["NodeName=a Sta", "a idle\n"])
def test_a_list_of_nodes_that_is_not_understood_proves_nothing(text):
    with pytest.raises(DriverError, match="cannot understand"):
        cluster.health(text)
