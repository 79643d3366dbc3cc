"""A job starts only while what it runs after is met, whatever is retried meanwhile."""

import random
import tracemalloc

import pytest

from jobd.drivers.contract import Gone
from jobd.jobdirs.records import Markers
from jobd.state.job import After
from jobd.supervisor.common import messages
from jobd.supervisor.sending import waiting
from jobd.wire import spec
from tests.supervisor.rig import CLAIM, RECORDS_STAY, VOID


def ended(rig, code=0, **terms):
    job = rig.queued(**terms)
    rig.finish(job, code=code)
    return job


def test_two_jobs_that_are_retried_together_still_run_in_turn(rig):
    first = ended(rig)
    second = ended(rig, after=After(str(first)))
    rig.ask(spec.Retry(), first, second)
    rig.send()
    rig.restart("one")
    assert (rig.state(first), rig.state(second)) == ("queued", "waiting")
    rig.finish(first, code=0)
    assert rig.state(second) == "submitting"


@pytest.mark.parametrize("restart", [False, True])
def test_a_held_job_does_not_run_on_a_success_that_a_retry_has_spoiled(rig, restart):
    first = ended(rig)
    held = rig.add("one", after=After(str(first)), hold=True)
    rig.change(spec.Retry(), first)
    rig.send()
    if restart:
        rig.restart("one")
    rig.finish(first, code=1)
    assert rig.change(spec.Release(), held).error
    assert (rig.state(held), rig.row(held)["reason"]) == ("failed", "dependency")


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("found", "in_the_end"), [(VOID, "waiting"), (Markers(CLAIM), "running")])
def test_a_retry_waits_until_a_queued_dependent_is_back_or_has_started(
    rig, found, in_the_end, restart
):
    first = ended(rig)
    second = rig.queued(after=After(str(first)))
    rig.change(spec.Retry(), first)
    if restart:
        rig.restart("one")
    assert rig.state(first) == "waiting"
    rig.answer_inspections(found)
    while rig.state(second) == "queued":
        rig.look(Gone(), found, after=2)
    assert (rig.state(first), rig.state(second)) == ("submitting", in_the_end)


def test_a_retry_and_all_that_it_reopens_are_one_commit(rig):
    first = ended(rig, code=1)
    middle = rig.add("one", after=After(str(first)), indices=range(3000))
    last = rig.add("one", after=After(f"{middle}-{middle + 2999}"))
    request = rig.ask(spec.Retry(), first)
    rig.restart("one")
    assert len(request.results) == 3002
    assert rig.database.execute("SELECT id FROM jobs WHERE ended_at NOT NULL").fetchall() == []
    assert "and 2990 more" in rig.core.backends["one"].why(rig.core.books.jobs[last])[1]


def test_a_job_whose_dependency_has_failed_is_not_said_to_run_again(rig):
    first, other = ended(rig, code=1), ended(rig, code=1)
    second = rig.add("one", after=After(f"{first},{other}"))
    assert (
        f"runs after job {first}, which is failed" in rig.change(spec.Retry(), second).error.message
    )
    assert list(rig.ask(spec.Retry(), first).results) == [first]
    assert list(rig.ask(spec.Retry(dry_run=True), other).results) == [other, second]
    assert rig.state(second) == "failed"
    assert list(rig.ask(spec.Retry(), other).results) == [other, second]


def test_a_failure_that_a_running_job_still_depends_on_does_not_expire(rig):
    first = ended(rig)
    second = rig.running(after=After(str(first)))
    rig.change(spec.Retry(), first)
    rig.send()
    rig.finish(first, code=1)
    rig.change(spec.Remove(), first)
    rig.step(messages.Removed({first: None}))
    rig.step(messages.Expired([first]), after=RECORDS_STAY)
    assert (rig.state(first), rig.state(second)) == ("failed", "running")


def test_a_failure_is_passed_on_in_steps_and_through_a_restart(rig, monkeypatch):
    monkeypatch.setattr(waiting, "_MOST_IN_A_STEP", 4)
    first = rig.queued()
    rig.add("one", after=After(str(first)), indices=range(30))
    rig.finish(first, code=1)
    assert rig.core.books.counts["one", "failed"] == 5
    rig.restart("one")
    for _ in range(7):
        rig.step()
    assert rig.core.books.counts["one", "failed"] == 31


def test_a_range_stays_a_range(rig):
    first = rig.add("one", hold=True, indices=range(10_000))
    tracemalloc.start()
    for _ in range(20):
        rig.add("one", after=After(f"{first}-{first + 9999},{rig.add('one', hold=True)}"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000 * 20  # That is a byte for each job in each range.


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_ranges_each_wait_for_exactly_their_own_jobs(rig, seed):
    chance, jobs = random.Random(seed), [rig.queued() for _ in range(40)]
    spans = [sorted(chance.choices(jobs, k=2)) for _ in range(30)]
    waiters = {rig.add("one", after=After(f"{a}-{b}")): range(a, b + 1) for a, b in spans}
    chance.shuffle(jobs)
    while jobs:
        rig.finish(jobs.pop(), code=0)
        for waiter, span in waiters.items():
            reason, _ = rig.core.backends["one"].why(rig.core.books.jobs[waiter]) or (None, "")
            assert (reason == "dependency") == any(job in span for job in jobs)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("codes", "expected"), [((0, 1), "submitting"), ((1, 0), "submitting"), ((0, 0), "cancelled")]
)
def test_a_job_runs_after_a_failure_once_all_have_ended(rig, codes, expected, restart):
    first, _, second = rig.queued(), rig.queued(), rig.queued()
    handler = rig.add("one", after=After(failure=f"{first},{second}"))
    rig.finish(first, code=codes[0])
    if restart:
        rig.restart("one")
    assert rig.state(handler) == "waiting"
    rig.finish(second, code=codes[1])
    assert rig.state(handler) == expected


def test_a_failure_that_was_retried_and_mended_no_longer_counts(rig):
    job = rig.queued()
    rig.finish(job, code=1)
    handler = rig.add("one", after=After(failure=str(job)), hold=True)
    rig.change(spec.Retry(), job)
    rig.send()
    rig.finish(job, code=0)
    assert (rig.state(handler), rig.row(handler)["reason"]) == ("cancelled", "dependency")


def test_the_nth_job_runs_after_the_nth(rig):
    before = [rig.queued() for _ in range(3)]
    first = rig.add("one", indices=(0, 1, 2), each=before[::-1])
    rig.finish(before[0], code=0)
    rig.finish(before[1], code=1)
    assert [rig.state(first + n) for n in range(3)] == ["waiting", "failed", "submitting"]
