"""Orders of events that are too rare to wait for with a real daemon."""

import pytest

from jobd.drivers.contract import Stray
from jobd.jobdirs.records import Claim, Maker, Markers, Trouble
from jobd.state.job import After
from jobd.supervisor import messages
from jobd.wire import spec
from jobd.wire.errors import Code
from tests.supervisor.rig import RECORDS_STAY, Rig

A_LISTING_LATER = 3600.0


@pytest.fixture
def rig():
    rig = Rig("one", "two")
    yield rig
    rig.database.close()


def queued(rig, backend="one", **terms):
    job = rig.add(backend, **terms)
    rig.send()
    assert rig.state(job) == "queued"
    return job


def strays_cancelled(rig, stray):
    rig.step(after=A_LISTING_LATER)
    rig.list_all_as_queued(strays=[stray])
    return [effect.backend for effect in rig.take(messages.CancelStrays)]


def test_two_backends_on_one_cluster_leave_each_others_jobs_alone(rig):
    job = queued(rig, "two")
    stray = Stray(rig.core.books.jobs[job].attempt.submission.token, 0, "17")
    assert strays_cancelled(rig, stray) == []
    rig.finish(job, code=0)
    assert "two" in strays_cancelled(rig, stray)


@pytest.mark.parametrize("needs", [[], None])
def test_a_job_of_a_dropped_backend_cannot_be_retried(rig, needs):
    job = queued(rig, "two")
    rig.finish(job, code=1)
    rig.restart("one")
    error = rig.change(spec.Retry(), job, needs).error
    assert error.code is Code.REFUSED
    assert "no longer configured" in error.message
    assert rig.state(job) == "failed"


def test_a_hold_outlasts_one_read_error(rig):
    job = queued(rig)
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Trouble("input/output error"))
    rig.step(after=A_LISTING_LATER)
    [again] = rig.take(messages.Inspect)
    assert [(each.job, each.take_claim) for each in again.inspections] == [(job, True)]


def test_a_runner_that_fails_on_a_voided_attempt_does_not_end_the_job(rig):
    job = queued(rig)
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Markers(Claim(Maker.DAEMON)))
    rig.finish(job, error="its job directory cannot be used")
    assert rig.state(job) == "held"


@pytest.mark.parametrize(("code", "in_the_end"), [(0, "submitting"), (1, "failed")])
def test_a_dependency_that_is_retried_is_awaited_again(rig, code, in_the_end):
    first, second = queued(rig), queued(rig)
    after = After(success=f"{first},{second}")
    earlier = rig.add("one", after=after)
    rig.finish(first, code=0)
    rig.change(spec.Retry(), first)
    later = rig.add("one", after=after)
    rig.send()
    rig.finish(second, code=0)
    assert (rig.state(earlier), rig.state(later)) == ("waiting", "waiting")
    rig.finish(first, code=code)
    assert rig.state(earlier) == in_the_end


def test_a_record_that_a_sweep_finds_twice_expires_once(rig):
    job = queued(rig)
    rig.finish(job, code=0)
    rig.change(spec.Remove(), job)
    rig.step(messages.Removed({job: None}))
    rig.step(messages.Expired([job, job]), after=RECORDS_STAY)
    assert rig.database.execute("SELECT id FROM jobs").fetchall() == []
