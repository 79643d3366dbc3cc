"""Orders of events that are too rare to wait for with a real daemon."""

import math
from contextlib import closing

import pytest

from jobd.drivers.contract import Capabilities, Started, Stray
from jobd.jobdirs.records import Claim, Maker, Markers, Trouble
from jobd.state import queries, reads, writes
from jobd.state.job import After, Setting
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Manage
from jobd.wire import management, spec
from jobd.wire.errors import Code
from jobd.wire.terms import Policy
from tests.supervisor.rig import A_LISTING_LATER, CLAIM, QUEUED, RECORDS_STAY, Rig


def strays_cancelled(rig, stray):
    rig.step(after=A_LISTING_LATER)
    rig.list_all(QUEUED, strays=[stray])
    return [effect.backend for effect in rig.take(messages.CancelStrays)]


def test_two_backends_on_one_cluster_leave_each_others_jobs_alone(rig):
    job = rig.queued("two")
    stray = Stray(rig.core.books.jobs[job].attempt.submission.token, 0, "17")
    assert strays_cancelled(rig, stray) == []
    rig.finish(job, code=0)
    assert "two" in strays_cancelled(rig, stray)


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_job_of_a_dropped_backend_cannot_be_retried(rig, dry_run):
    job = rig.queued("two")
    rig.finish(job, code=1)
    rig.restart("one")
    error = rig.change(spec.Retry(dry_run=dry_run), job).error
    assert error.code is Code.REFUSED
    assert "no longer configured" in error.message
    assert rig.state(job) == "failed"


def test_a_hold_outlasts_one_read_error(rig):
    job = rig.queued()
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Trouble("input/output error"))
    rig.step(after=A_LISTING_LATER)
    [again] = rig.take(messages.Inspect)
    assert [(each.job, each.take_claim) for each in again.inspections] == [(job, True)]


def test_a_runner_that_fails_on_a_voided_attempt_does_not_end_the_job(rig):
    job = rig.queued()
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Markers(Claim(Maker.DAEMON)))
    rig.finish(job, error="its job directory cannot be used")
    assert rig.state(job) == "held"


@pytest.mark.parametrize(("code", "in_the_end"), [(0, "submitting"), (1, "failed")])
def test_a_dependency_that_is_retried_is_awaited_again(rig, code, in_the_end):
    first, second = rig.queued(), rig.queued()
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
    job = rig.queued()
    rig.finish(job, code=0)
    rig.change(spec.Remove(), job)
    rig.step(messages.Removed({job: None}))
    rig.step(messages.Expired([job, job]), after=RECORDS_STAY)
    assert rig.database.execute("SELECT id FROM jobs").fetchall() == []


def test_a_record_stays_until_every_hook_has_heard_of_its_end(rig):
    def due():
        return rig.read(reads.expired(reads.Cutoffs({}, math.inf, 0), 10))[0]

    job = rig.add("one", hold=True)
    rig.step(Manage(writes=[writes.setting(Setting.CURSOR, "slow", 1)]))
    rig.change(spec.Cancel(), job)
    assert due() == []
    last = rig.read(queries.last_event())
    rig.step(Manage(writes=[writes.setting(Setting.CURSOR, "slow", last)]))
    assert due() == [job]


def test_a_directory_that_is_being_removed_is_not_used_again(rig):
    job = rig.queued()
    rig.finish(job, code=1)
    rig.change(spec.Remove(), job)
    assert "being removed" in rig.change(spec.Retry(), job).error.message
    rig.step(messages.Removed({job: None}))
    assert rig.change(spec.Retry(), job).error is None


def test_a_job_is_on_a_host_only_while_its_attempt_is(rig):
    def on_login():
        return list(rig.read(queries.states(queries.filter_for(spec.Selector(host="login"), 0))))

    job = rig.queued()
    rig.finish(job, code=1)
    assert on_login() == [job]
    rig.change(spec.Retry(), job)
    assert on_login() == []


def test_a_job_makes_way_only_for_one_that_is_ready_to_take_its_slot():
    rig = Rig("one", can=Capabilities(slots=1))
    with closing(rig.database):
        victim = rig.queued(policy=Policy(preemptible=True))
        rig.step(messages.Reported("one", Started(victim, rig.row(victim)["token"], CLAIM)))
        for _ in range(2):
            rig.add("one", priority=1)
            rig.step(after=1.0)
        assert rig.state(victim) == "running"
        rig.send()
        rig.step(after=1.0)
        assert rig.state(victim) == "vacating"


@pytest.mark.parametrize("operation", [spec.Cancel(), spec.Release()])
def test_a_bulk_change_logs_what_as_many_single_ones_do(operation):
    logs = []
    for batches in ([range(1, 201)], [[job] for job in range(1, 201)]):
        rig = Rig("one")
        with closing(rig.database):
            rig.order(management.Drain())
            rig.add("one", hold=True, indices=range(200))
            for jobs in batches:
                rig.ask(operation, *jobs)
            logs.append(
                [
                    [*map(tuple, rig.database.execute(f"SELECT * FROM {table}"))]
                    for table in ("jobs", "events")
                ]
            )
    assert logs[0] == logs[1]
