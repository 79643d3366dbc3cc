"""What LSF's commands print. The samples are reconstructed, not captured."""

import json

import pytest

from jobd.drivers.contract import DriverError, Ending, Lasting, Phase, Refused, Unknown
from jobd.drivers.lsf import jobs, replies
from jobd.host.commands import Completed
from jobd.wire.views import Usage

DOWN = "LSF is down. Please wait ...\n"


def bjobs(stdout="", stderr="", status=0):
    return jobs.rows(Completed("bjobs", status, stdout, stderr), "abc")


def answer(*records, count=None):
    return json.dumps({"COMMAND": "bjobs", "JOBS": count or len(records), "RECORDS": records})


def record(state="RUN", **fields):
    names = {"JOB_NAME": "model", "JOB_DESCRIPTION": "jobd-abc1"}
    return {"JOBID": "4711", "JOBINDEX": "0", "STAT": state, "USER": "ann", **names, **fields}


def seen(state, **fields):
    [row] = bjobs(DOWN + answer(record(state, **fields)))
    return jobs.sight(row.facts)


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("PEND WAIT PROV", Phase.QUEUED),
        ("PSUSP", Phase.BLOCKED),
        ("RUN UNKWN", Phase.RUNNING),
        ("USUSP SSUSP", Phase.SUSPENDED),
        ("ZOMBI", Phase.LEAVING),
        ("PERR NEW", Phase.UNFAMILIAR),
    ],
)
def test_states_in_which_a_job_can_still_touch_its_directory(states, phase):
    assert {seen(state).phase for state in states.split()} == {phase}


def test_the_mark_is_the_description_or_else_where_earlier_versions_put_it_too():
    marks = ("jobd-abc2", "jobd-abc1"), ("jobd-abc3", "changed"), ("jobd_abc4", "")
    rows = bjobs(answer(*(record(JOB_NAME=name, JOB_DESCRIPTION=text) for name, text in marks)))
    assert [row.token for row in rows] == ["abc1", "abc3", None]


def test_only_the_index_field_makes_a_job_part_of_an_array():
    rows = bjobs(answer(record(JOBINDEX="3"), record(JOB_NAME="model[5]")))
    assert [(row.slot, row.native_id) for row in rows] == [(2, "4711[3]"), (None, "4711")]


def test_the_passing_end_of_a_requeued_job():
    ended = record("EXIT", EXIT_REASON="TERM_REQUEUE_OWNER: job killed and requeued by owner")
    assert [jobs.sight(ended, may).requeued for may in (True, False)] == [True, False]


def test_why_a_job_waits():
    busy = seen("PEND", PEND_REASON="Job slot limit reached: 12 hosts; Closed: 1 host;")
    assert (busy.phase, busy.why) == (Phase.QUEUED, "it is waiting (LSF: Job slot limit reached)")
    hopeless = seen("PEND", PEND_REASON="Dependency condition invalid or never satisfied;")
    assert hopeless.phase is Phase.BLOCKED


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        ("3", "-", (Ending.FAILED, 3, None, False)),
        ("", "TERM_OWNER: job killed by owner", (Ending.CANCELLED, None, None, False)),
        ("140", "TERM_RUNLIMIT: job killed", (Ending.TIME_LIMIT, None, 12, False)),
        ("137", "TERM_MEMLIMIT: job killed", (Ending.OUT_OF_MEMORY, None, 9, False)),
        ("", "TERM_PREEMPT: job killed", (Ending.PREEMPTED, None, None, False)),
        ("", "TERM_RC: job killed", (Ending.PREEMPTED, None, None, False)),
        ("", "TERM_REQUEUE_RC: job killed", (Ending.PREEMPTED, None, None, False)),
        ("", "TERM_FORCE_OWNER: job killed", (Ending.CANCELLED, None, None, True)),
        ("", "TERM_ZOMBIE: job exited", (Ending.NODE_FAILURE, None, None, True)),
    ],
)
def test_endings(code, reason, expected):
    gone = seen("EXIT", EXIT_CODE=code, EXIT_REASON=reason)
    outcome = gone.outcome
    assert (outcome.ending, outcome.exit_code, outcome.signal, gone.node_down) == expected


def test_all_the_hosts_of_a_job():
    for hosts in "a.x:a.x:b", "2*a.x:1*b":
        assert seen("RUN", EXEC_HOST=hosts).nodes == ("a.x", "b")
        assert seen("EXIT", EXEC_HOST=hosts).nodes == ("a.x", "b")
    assert seen("EXIT", EXEC_HOST="-").nodes == ()


def test_usage():
    done = seen("DONE", CPU_USED="01:00:02", RUN_TIME="7 second(s)", MAX_MEM="1.5 Gbytes").outcome
    assert (done.ending, done.usage) == (Ending.COMPLETED, Usage(3602, 7, 3 << 29))
    assert seen("DONE", CPU_USED="-", MAX_MEM="lots").outcome.usage == Usage()


@pytest.mark.parametrize("status", [0, 255])
def test_absence_is_in_the_words_and_not_the_status(status):
    missing = "Job <9> is not found"
    assert bjobs(stderr=f"{DOWN}{missing}\n", status=status).absent == {"9"}
    assert bjobs(answer(record(), {"JOBID": "9", "ERROR": missing}), status=status).absent == {"9"}
    empty = bjobs(stderr="No unfinished job found\n", status=status)
    assert (list(empty), empty.absent, empty.doubt) == ([], set(), None)
    for stdout, stderr in ("", ""), (DOWN, ""), ("", DOWN), ("", f"{missing}\n{DOWN}"):
        with pytest.raises(DriverError):
            bjobs(stdout, stderr, status)


@pytest.mark.parametrize(
    "text",
    [
        answer(record())[:-9],
        answer(record(), count=2),
        answer(record(JOBID="0")),
        answer(record(JOBINDEX="1,2")),
        answer({"JOBID": "4711"}),
        answer({"JOBID": "9", "ERROR": "Permission denied"}),
        '{"RECORDS": 7, "JOBS": 1}',
    ],
)
def test_an_answer_that_is_not_fully_understood_proves_nothing(text):
    assert bjobs(text).doubt


@pytest.mark.parametrize(
    ("stderr", "lasting"),
    [
        ("nosuch: No such queue. Job not submitted.", Lasting.FOR_GOOD),
        ("normal: Queue has been closed. Job not submitted.", Lasting.FOR_NOW),
        ("Try again later with -P.\nRequest aborted by esub. Job not submitted.", Lasting.FOR_GOOD),
        ("Try again later with -P. Request aborted by esub. Job not submitted.", Lasting.FOR_GOOD),
        ("Try again later with -P.\nInternal error. Job not submitted.", Lasting.UNCLEAR),
    ],
)
def test_refusals(stderr, lasting):
    done = Completed("bsub", 255, "", stderr)
    assert replies.submitted(done) == Refused(done.complaint, lasting)


@pytest.mark.parametrize(
    ("status", "end"), [(-9, "Retrying in 60 seconds..."), (255, "Job not submitted.")]
)
def test_a_limit_on_pending_jobs_is_a_cap(status, end):
    done = Completed("bsub", status, "", f"Group <g>: Pending job threshold reached. {end}\n")
    refused = replies.submitted(done)
    assert (refused.lasting, refused.capped) == (Lasting.FOR_NOW, True)
    assert "Group <g>: Pending job threshold reached" in refused.message


def test_only_an_id_or_a_refusal_settles_a_submission():
    taken = Completed("bsub", 255, f"{DOWN}Job <4711> is submitted to queue <long>.\n", "")
    assert replies.submitted(taken).native_ids == ["4711"]
    for status in 0, 255:
        assert isinstance(replies.submitted(Completed("bsub", status, "", DOWN)), Unknown)


def test_a_cancel_that_comes_too_late_is_no_error():
    stderr = "Job <2>: Job has already finished\nJob <3>: No matching job found\n"
    done = Completed("bkill", 255, "Job <1> is being terminated\n", stderr)
    assert list(replies.failures(done, ["1", "2", "3", "4"], cancelling=True)) == ["4"]
    assert list(replies.failures(done, ["1", "2", "3"], cancelling=False)) == ["2", "3"]


def test_hosts_and_queues():
    states = "ok closed_Full closed_Adm closed_LIM unavail unreach novel"
    hosts = "HOST_NAME STATUS MAX NJOBS\n" + "".join(f"h {s} - 2\n" for s in states.split())
    nodes = replies.nodes(DOWN + hosts)
    assert [node.state for node in nodes] == ["up", "up", "drained", *["down"] * 4]
    assert (nodes[0].cpus, nodes[0].cpus_used) == (None, 2)
    with pytest.raises(DriverError, match="cannot understand"):
        replies.nodes(hosts + "h ok")
    queues = replies.queues("QUEUE_NAME STATUS MAX RUN\na Open:Inact_Adm 4 1\nb Closed:Active - 0")
    assert [(each.accepting, each.starting) for each in queues] == [(True, False), (False, True)]
