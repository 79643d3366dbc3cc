"""What the step waits for, repeats and holds back when a batch system misbehaves."""

from itertools import pairwise

import pytest

from jobd.drivers.contract import Ending, Finished, Gone, Lasting, Outcome, Refused
from jobd.jobdirs.records import Claim, Exit, Maker, Markers, Trouble
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Manage, NodesDead
from jobd.supervisor.following.polling import Polling
from jobd.wire import spec
from tests.supervisor.rig import CLAIM, QUEUED, RUNNING, SETTINGS, VOID

STARTED = Markers(CLAIM, lock_held=False)
EXITED = Markers(CLAIM, lock_held=False, exit=Exit(0))


def running(rig):
    job = rig.queued()
    rig.look(RUNNING, STARTED)
    assert rig.state(job) == "running"
    return job


def test_a_cancel_that_failed_is_sent_again(rig):
    job = rig.queued()
    rig.change(spec.Cancel(), job)
    rig.answer_inspections(VOID)
    [cancel] = rig.take(messages.Control)
    rig.step(messages.Controlled(cancel, Trouble("the server is down")))
    rig.look(QUEUED, VOID)
    assert [each.attempts[0].job for each in rig.take(messages.Control)] == [job]
    assert rig.state(job) == "cancelling"


def test_a_job_missing_just_after_its_submission_is_given_time_to_turn_up(rig):
    job = rig.queued()
    assert [each.take_claim for each in rig.look(Gone(), Markers())] == [False]
    assert rig.row(job)["reason"] == "not-listed"
    assert [each.take_claim for each in rig.look(Gone(), Markers(), SETTINGS.settle)] == [True]


def test_a_waiting_task_that_has_left_a_listed_array_was_cancelled_there(rig):
    job = rig.queued()
    assert [each.take_claim for each in rig.look(Gone(array_listed=True), Markers())] == [True]
    rig.restart("one", seen=Gone())
    for _ in range(3):
        rig.look(Gone(), VOID)
    assert (rig.state(job), rig.row(job)["reason"]) == ("cancelled", "external")


def test_a_task_that_ran_and_was_purged_before_the_rest_of_its_array_keeps_its_result(rig):
    job = rig.queued()
    for _ in range(2):
        rig.look(Gone(array_listed=True), EXITED)
    assert rig.state(job) == "succeeded"


def test_listings_come_soon_after_a_submission_and_then_thin_out(rig):
    rig.step(after=10)
    jobs, asked = [rig.queued() for _ in range(20)], []
    for second in range(600):
        listings = []
        rig.list_each(lambda job, listings=listings: listings.append(job) or QUEUED)
        asked += [second] * bool(listings)
        rig.step(after=1)
    gaps = [later - earlier for earlier, later in pairwise(asked)]
    assert (asked[0], gaps[0], gaps[-1]) == (0, SETTINGS.min_poll_interval, SETTINGS.poll_interval)
    assert gaps == sorted(gaps)
    assert len(asked) < 40
    assert {*map(rig.state, jobs)} == {"queued"}


def test_markers_that_a_cache_hides_are_read_again_with_no_listing(rig):
    job = running(rig)
    rig.look(Gone(), STARTED)
    for _ in range(10):
        rig.step(after=2 * SETTINGS.min_poll_interval)
        assert [each.job for each in rig.answer_inspections(STARTED)] == [job]


def test_a_listing_that_cannot_be_read_whole_is_an_outage(rig):
    job = rig.queued()
    rig.step(after=1)
    rig.list_all(QUEUED, trouble="a row is garbled")
    reason, message = rig.core.backends["one"].why(rig.core.books.jobs[job])
    assert (reason, "a row is garbled" in message) == ("backend-down", True)
    assert rig.state(rig.add("one")) == "waiting"


def test_a_requeued_copy_is_cancelled_and_its_end_ignored(rig):
    job = running(rig)
    for _ in range(2):  # The first listing could be from before its start.
        rig.look(QUEUED, EXITED)
    assert [each.attempts[0].job for each in rig.take(messages.Control)] == [job]
    assert rig.state(job) == "finishing"
    rig.look(Gone(Outcome(Ending.CANCELLED)), EXITED)
    assert rig.state(job) == "succeeded"


def test_marker_and_batch_system_are_both_kept_where_they_disagree(rig):
    job = running(rig)
    rig.look(Gone(Outcome(Ending.OUT_OF_MEMORY)), EXITED)
    assert [rig.row(job)[key] for key in ("state", "reason", "exit_code")] == (
        ["failed", "out-of-memory", 0]
    )


def test_a_late_report_does_not_end_the_next_attempt(rig):
    job = rig.queued()
    late = Finished(job, rig.row(job)["token"], CLAIM, Exit(1))
    rig.finish(job, code=1)
    rig.change(spec.Retry(), job)
    rig.send()
    rig.step(messages.Reported("one", late))
    assert rig.state(job) == "queued"


def test_settling_begins_afresh_after_a_restart(rig):
    job = running(rig)
    rig.look(Gone(), STARTED)
    rig.time += 2 * SETTINGS.settle
    rig.restart("one", seen=Gone())
    rig.answer_inspections(STARTED)
    rig.look(Gone(), STARTED, after=SETTINGS.settle / 2)
    assert (rig.state(job), rig.row(job)["reason"]) == ("finishing", "settling")
    rig.look(Gone(), STARTED)
    assert (rig.state(job), rig.row(job)["reason"]) == ("failed", "lost")


def test_only_an_administrators_word_ends_the_wait_for_a_silent_node(rig):
    job, down = running(rig), Gone(node_down=True)
    rig.step(Manage(NodesDead("one", ["another"])))
    for _ in range(3):
        rig.look(down, STARTED)
    assert (rig.state(job), rig.row(job)["reason"]) == ("finishing", "node-down")

    rig.step(Manage(NodesDead("one", [CLAIM.host])))
    rig.restart("one", seen=down)
    for _ in range(3):
        rig.look(down, STARTED)
    assert (rig.state(job), rig.row(job)["reason"]) == ("failed", "lost")


def test_a_nodes_clock_cannot_put_a_jobs_times_out_of_order(rig):
    job = rig.queued()
    skewed = Markers(Claim(Maker.FRAME, host="login", at=4e9), False, Exit(0, at=1.0))
    for _ in range(2):
        rig.look(Gone(), skewed)
    times = rig.database.execute("SELECT started_at, ended_at, confirmed_at FROM attempts")
    submitted, started, ended, confirmed = rig.row(job)["submitted_at"], *times.fetchone()
    assert submitted <= started <= ended <= confirmed


def test_a_full_queue_is_tried_less_and_less_often_and_spends_no_retry(rig):
    job, tries = rig.add("one"), []
    for _ in range(600):
        if rig.state(job) == "submitting" and rig.send(Refused("full", Lasting.FOR_NOW)):
            tries.append(rig.time)
        rig.look(Gone(), VOID, after=1.0)
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    assert gaps == sorted(gaps)
    assert gaps[-1] > 100
    assert (rig.row(job)["number"], rig.row(job)["retries_used"]) == (1, 0)


@pytest.mark.parametrize(
    ("ending", "then"), [(Ending.NODE_FAILURE, "waiting"), (Ending.FAILED, "submitting")]
)
def test_a_run_of_jobs_lost_with_their_nodes_pauses_the_rest(rig, ending, then):
    lost = [rig.queued() for _ in range(5)]
    while rig.state(lost[0]) != "failed":
        rig.look(Gone(Outcome(ending)), Markers(CLAIM, False, Exit(1)))
    rest = rig.add("one")
    assert rig.state(rest) == then
    rig.step(after=1.0)
    assert rig.state(rest) == "submitting"


def test_listings_have_a_floor_and_thin_out_in_an_outage():
    polling, asked = Polling(SETTINGS, 0.0), []
    while (now := polling.next_at) < 3600:
        asked.append(now)
        polling.begin(now)
        polling.failed("down", now)
        if now < 10:
            polling.want(now)
    gaps = [later - earlier for earlier, later in pairwise(asked)]
    assert gaps[0] == min(gaps) == pytest.approx(SETTINGS.min_poll_interval)
    assert gaps[-1] == pytest.approx(max(gaps)) == pytest.approx(SETTINGS.poll_interval)
