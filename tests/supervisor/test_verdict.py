"""How each combination of evidence ends an attempt."""

import pytest

from jobd.drivers.contract import Ending, Lasting, Outcome, Refused, Unknown
from jobd.jobdirs.records import Exit, Markers, Stopped
from jobd.state.job import Attempt, Job, Notice, Retention, Stop
from jobd.state.machine import End
from jobd.supervisor.ending import verdict
from jobd.wire.states import Reason
from jobd.wire.terms import Policy, Resources

CANCEL = {"stop": Stop(Reason.REQUESTED, 0)}
LATE_CANCEL = {"stop": Stop(Reason.REQUESTED, 0, late=True)}
UNMARKED_CANCEL = {"stop": Stop(Reason.REQUESTED, 0, unmarked=True)}
STALL = {"stop": Stop(Reason.STALLED, 0)}
NOTICE = {"notice": Notice(Reason.VACATED, "notice", 0, 10)}
GRACE_OVER = NOTICE | {"stop": Stop(Reason.VACATED, 0)}
PREEMPTIBLE = {"preemptible": True}
WORN_OUT = {"setbacks": verdict.MAX_SETBACKS}

SUCCEEDED = End.SUCCEEDED, None, Retention.SUCCEEDED
CANCELLED = End.CANCELLED, Reason.REQUESTED, Retention.CANCELLED
CANCELLED_BUT_KEPT = End.CANCELLED, Reason.REQUESTED, Retention.FAILED
CANCELLED_OUTSIDE = End.CANCELLED, Reason.EXTERNAL, Retention.FAILED
VACATED = End.TO_RERUN, Reason.VACATED, None
EVICTED = End.TO_RERUN, Reason.PREEMPTED, None
SENT_AGAIN = End.UNSTARTED, None, None
SENT_LATER = End.UNSTARTED, Reason.BACK_OFF, None


def failed(reason):
    return End.FAILED, reason, Retention.FAILED


def job(notice=None, withdrawn=False, preemptible=False, **fields):
    return Job(
        id=1,
        uid=1000,
        user="ann",
        backend="any",
        submitted_at=0,
        resources=Resources(),
        policy=Policy(preemptible=preemptible),
        attempt=Attempt(job=1, number=1, submission=None, notice=notice, withdrawn=withdrawn),
        **fields,
    )


def gist(result):
    return result.end, result.reason, result.retention


@pytest.mark.parametrize(
    ("facts", "exited", "ending", "expected"),
    [
        ({}, Exit(0), None, SUCCEEDED),
        ({}, Exit(0), Ending.COMPLETED, SUCCEEDED),
        ({}, Exit(75), None, failed(Reason.EXIT)),
        ({}, Exit(signal=9), None, failed(Reason.SIGNAL)),
        ({}, Exit(error="no such program"), None, failed(Reason.EXIT)),
        # Failure from either source wins, and silence is never success.
        ({}, Exit(1), Ending.COMPLETED, failed(Reason.EXIT)),
        ({}, Exit(0), Ending.FAILED, failed(Reason.EXIT)),
        ({}, Exit(0), Ending.OUT_OF_MEMORY, failed(Reason.OUT_OF_MEMORY)),
        ({}, Exit(0, stopped=Stopped.SIGNAL), Ending.COMPLETED, failed(Reason.SIGNAL)),
        ({}, Exit(0, stopped=Stopped.TIME_LIMIT), None, failed(Reason.TIME_LIMIT)),
        ({}, None, Ending.COMPLETED, failed(Reason.LOST)),
        ({}, None, Ending.NODE_FAILURE, failed(Reason.NODE_FAILURE)),
        ({}, None, Ending.CANCELLED, CANCELLED_OUTSIDE),
        # A stop counts only if it came first.
        (CANCEL, Exit(0, stopped=Stopped.CANCEL), Ending.COMPLETED, CANCELLED),
        (CANCEL, None, None, CANCELLED),
        (CANCEL, Exit(0), Ending.CANCELLED, SUCCEEDED),
        (CANCEL, Exit(1), Ending.CANCELLED, failed(Reason.EXIT)),
        (UNMARKED_CANCEL, Exit(0), Ending.COMPLETED, SUCCEEDED),
        (UNMARKED_CANCEL, Exit(0), None, SUCCEEDED),
        (CANCEL, Exit(signal=11), None, failed(Reason.SIGNAL)),
        (LATE_CANCEL, Exit(0), Ending.CANCELLED, SUCCEEDED),
        (LATE_CANCEL, Exit(signal=15), Ending.CANCELLED, failed(Reason.SIGNAL)),
        (LATE_CANCEL, None, Ending.CANCELLED, failed(Reason.LOST)),
        (STALL, Exit(0, stopped=Stopped.CANCEL), None, failed(Reason.STALLED)),
        # The batch system's signal reached the command, and the frame did not hear of it.
        (UNMARKED_CANCEL, Exit(0), Ending.CANCELLED, CANCELLED_BUT_KEPT),
        (UNMARKED_CANCEL, Exit(1), Ending.CANCELLED, CANCELLED_BUT_KEPT),
        (CANCEL, Exit(signal=15), None, CANCELLED),
        (CANCEL, Exit(signal=15), Ending.FAILED, CANCELLED),
        (STALL, Exit(signal=15), Ending.CANCELLED, failed(Reason.STALLED)),
        ({}, Exit(0), Ending.CANCELLED, CANCELLED_OUTSIDE),
        ({}, Exit(0), Ending.TIME_LIMIT, failed(Reason.TIME_LIMIT)),
        (PREEMPTIBLE, Exit(0), Ending.PREEMPTED, EVICTED),
        # Notice
        (NOTICE, Exit(75), None, VACATED),
        (NOTICE, Exit(0, noticed=True), None, VACATED),
        (NOTICE, Exit(0), None, SUCCEEDED),
        (NOTICE, Exit(1), None, failed(Reason.EXIT)),
        (NOTICE, Exit(75), Ending.OUT_OF_MEMORY, failed(Reason.OUT_OF_MEMORY)),
        (NOTICE, None, Ending.CANCELLED, CANCELLED_OUTSIDE),
        (GRACE_OVER, Exit(signal=9, stopped=Stopped.CANCEL), Ending.CANCELLED, VACATED),
        (GRACE_OVER, Exit(0), Ending.CANCELLED, SUCCEEDED),
        # Eviction
        (PREEMPTIBLE, None, Ending.PREEMPTED, EVICTED),
        (PREEMPTIBLE, Exit(0, noticed=True), Ending.COMPLETED, EVICTED),
        (PREEMPTIBLE, Exit(75), None, failed(Reason.EXIT)),
        ({}, None, Ending.PREEMPTED, failed(Reason.SIGNAL)),
    ],
)
def test_an_attempt_that_started(facts, exited, ending, expected):
    result = verdict.of_started(job(**facts), Markers(exit=exited), ending and Outcome(ending))
    assert gist(result) == expected


@pytest.mark.parametrize(("marker", "reason"), [("failed", Reason.EXIT), ("killed", Reason.SIGNAL)])
def test_even_an_empty_marker_of_failure_outweighs_exit_0(marker, reason):
    result = verdict.of_started(job(), Markers(exit=Exit(0), **{marker: ""}), None)
    assert gist(result) == failed(reason)


@pytest.mark.parametrize(
    ("facts", "answer", "ending", "expected", "setback"),
    [
        ({}, None, None, SENT_AGAIN, False),
        ({"withdrawn": True}, Unknown("timed out"), None, SENT_AGAIN, False),
        (CANCEL, Refused("no such queue"), None, CANCELLED, False),
        ({}, Refused("no such queue"), None, failed(Reason.REJECTED), False),
        (WORN_OUT, Refused("full", Lasting.FOR_NOW), None, SENT_LATER, False),
        ({}, Refused("limit", Lasting.UNCLEAR), None, SENT_LATER, True),
        ({}, Unknown("timed out"), None, SENT_LATER, True),
        (WORN_OUT, Unknown("timed out"), None, failed(Reason.REJECTED), False),
        ({}, None, Ending.CANCELLED, CANCELLED_OUTSIDE, False),
        ({}, None, Ending.FAILED, failed(Reason.LOST), False),
        ({}, None, Ending.NODE_FAILURE, SENT_LATER, True),
        (WORN_OUT, None, Ending.COMPLETED, failed(Reason.LOST), False),
    ],
)
def test_an_attempt_that_never_started(facts, answer, ending, expected, setback):
    result = verdict.of_unstarted(job(**facts), answer, ending and Outcome(ending))
    assert (gist(result), result.setback) == (expected, setback)


@pytest.mark.parametrize(("facts", "expected"), [({}, SENT_LATER), (WORN_OUT, failed(Reason.LOST))])
def test_an_attempt_that_the_batch_system_forgot(facts, expected):
    assert gist(verdict.of_forgotten(job(**facts))) == expected
