"""Reading HTCondor's answers, as captured from version 23.9.6."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Ending, Health, Lasting, Phase, Refused, Unknown
from jobd.drivers.htcondor import ads, queue, replies, states
from jobd.drivers.htcondor.ads import Ad
from jobd.drivers.htcondor.machines import Machines
from jobd.host.commands import Completed
from jobd.wire.views import Usage
from tests.drivers.captures import read_capture


def capture(name, program="condor_q"):
    return read_capture(Path(__file__).with_name("captures") / f"{name}.txt", program)


def by_cluster(name):
    return {ad.whole("ClusterId"): ad for ad in ads.read(capture(name))}


@pytest.mark.parametrize("name", ["queue-empty", "history-empty"])
def test_both_forms_of_an_empty_answer(name):
    assert ads.read(capture(name)) == []


@pytest.mark.parametrize("trouble", ["down", "killed", "frozen"])
def test_an_outage_is_no_empty_queue_and_no_cancel(trouble):
    failed = capture(f"schedd-{trouble}-queue")
    for done in (failed, replace(failed, status=0)):
        with pytest.raises(DriverError):
            ads.read(done)
    assert "3.0" in replies.refusals(capture(f"schedd-{trouble}-rm"), ["3.0"], cancelling=True)


@pytest.mark.parametrize("text", ['[\n{\n  "ClusterId": 2\n}\n', "All queues are empty\n", "[1]"])
def test_an_answer_that_is_not_understood_proves_nothing(text):
    with pytest.raises(DriverError, match="cannot understand condor_q's answer"):
        ads.read(Completed("condor_q", 0, text, ""))


def test_phases():
    jobs = by_cluster("queue")
    assert states.phase(jobs[2]) == (Phase.RUNNING, None)
    assert states.phase(jobs[28]) == (Phase.QUEUED, None)
    phase, why = states.phase(jobs[27])
    assert phase is Phase.BLOCKED
    assert "Failed to open '/srv/jobs/none/o'" in why
    assert states.phase(jobs[25])[0] is Phase.LEAVING  # It was held after its start.
    assert states.phase(Ad({"JobStatus": 9})) == (
        Phase.UNFAMILIAR, "jobd does not know HTCondor's JobStatus 9",
    )  # fmt: skip


def test_outcomes():
    ends = {job: states.outcome(ad, True) for job, ad in by_cluster("history").items()}
    assert {job: (end.ending, end.exit_code, end.signal) for job, end in ends.items()} == {
        4: (Ending.CANCELLED, None, None),
        22: (Ending.FAILED, 3, None),
        23: (Ending.FAILED, None, 9),
        24: (Ending.COMPLETED, 0, None),
    }
    assert "via condor_rm" in ends[4].message
    assert states.outcome(by_cluster("queue")[30], True) is None  # Held, though it has a code.


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        (34, Ending.OUT_OF_MEMORY),
        (47, Ending.TIME_LIMIT),
        (1, Ending.CANCELLED),
        (6, Ending.FAILED),
    ],
)
def test_a_hold_explains_the_end_of_a_job_that_ran(code, ending):
    removed = {"JobStatus": 3, "LastJobStatus": 5, "NumJobStarts": 1}
    end = states.outcome(Ad(removed | {"LastHoldReasonCode": code, "LastHoldReason": "why"}), True)
    assert (end.ending, end.message) == (ending, "HTCondor: held as it ran: why")


def test_usage():
    ran = {"NumJobStarts": 1, "RemoteUserCpu": 2.0, "RemoteSysCpu": 1.0, "ResidentSetSize": 4}
    times = {"RemoteWallClockTime": 9.0, "JobCurrentStartDate": 100, "ServerTime": 130}
    assert states.usage(Ad(ran | times | {"JobStatus": 4})) == Usage(3, 9, 4096)
    assert states.usage(Ad(ran | times | {"JobStatus": 2})) == Usage(3, 30, 4096)
    assert states.usage(Ad(ran | {"ResidentSetSize": "/Expr(x)/"})).max_rss_bytes is None
    assert states.usage(by_cluster("queue")[28]) == Usage()


def test_submit_answers():
    assert replies.submitted(capture("submit-three"), 3) == 4
    assert isinstance(replies.submitted(capture("submit-three"), 2), Unknown)
    assert isinstance(replies.submitted(capture("submit-two-clusters"), 1), Unknown)
    for name, lasting in {
        "submit-bad-expression": Lasting.FOR_GOOD,
        "schedd-down-submit": Lasting.FOR_NOW,
        "schedd-killed-submit": Lasting.FOR_NOW,
    }.items():
        answer = replies.submitted(capture(name), 1)
        assert answer == Refused(capture(name).complaint, lasting)
    cut_off = Completed("condor_submit", 1, "", "ERROR: Failed to commit job submission.\n")
    assert isinstance(replies.submitted(cut_off, 1), Unknown)


def test_only_a_cancel_is_content_with_a_job_that_has_ended():
    ids = ["4.0", "99999.0"]
    assert replies.refusals(capture("rm-ended"), ["22.0"], cancelling=True) == {}
    assert replies.refusals(capture("rm-one-unknown"), ids, cancelling=True) == {}
    assert [*replies.refusals(capture("rm-one-unknown"), ids, cancelling=False)] == ["99999.0"]
    assert {*replies.refusals(capture("qedit-unknown"), ids, cancelling=False)} == {*ids}


def test_a_job_with_no_owner_spoils_the_listing():
    assert "no id or no owner" in queue.read_rows([Ad({"ClusterId": 1, "ProcId": 0})], "abc").doubt


def test_a_job_that_only_mentions_a_submission_is_not_taken_for_it():
    ad = {"ClusterId": 1, "ProcId": 0, "Owner": "ann"}
    [row] = queue.read_rows([Ad(ad | {"Arguments": "/j/submissions/abc1/description"})], "abc")
    assert row.token is None


def test_history_is_asked_about_many_submissions_in_few_commands():
    keys = [queue.Key(f"abc{n}", "ann", 0, str(n)) for n in range(1, 3001)]
    constraints = queue.of_records(keys, "abc")
    assert sum(count for _, count in constraints) == 3000
    assert len(constraints) <= 4
    assert all(len(text) < 128 << 10 for text, _ in constraints)  # Linux's limit on one argument.


def test_a_machine_has_let_go_once_it_reports_without_the_job():
    pool = Machines(
        [
            Ad({"Machine": "a", "JobId": "5.0", "RemoteUser": "ann@example"}),
            Ad({"Machine": "asleep", "Offline": True}),
        ]
    )
    for machine, job, health in (
        ("a", ("5.1", "ann"), Health.UP),
        ("a", ("5.0", "bob"), Health.UP),  # That id is another schedd's.
        ("a", ("5.0", "ann"), Health.DOWN),
        ("asleep", ("5.0", "ann"), Health.DOWN),
        ("unheard-of", ("5.0", "ann"), Health.DOWN),
    ):
        assert pool.health(machine, {job}).health is health
    assert [node.state for node in pool.nodes()] == ["up", "down"]
