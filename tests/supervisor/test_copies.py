"""Staging and collecting hold up no other job, and what they have not made safe stays."""

import pytest

from jobd.jobdirs.records import Collected, Cursor, Hindered, Missing, Partway, Staged, Trouble
from jobd.state.job import Files
from jobd.supervisor.common import messages
from jobd.wire import spec

PARTWAY, STAGED = Partway(Cursor(4 << 30, copied=1 << 30)), Staged("inputs", [])


def answer(rig, outcome_of, after=0.0):
    """Answers the slices that are under way, and returns their errands."""
    calls = rig.take(messages.Copy)
    answers = [messages.Copied(c, [outcome_of(e.job) for e in c.errands]) for c in calls]
    rig.step(*answers, after=after)
    return [errand for call in calls for errand in call.errands]


def why(rig, job):
    return rig.core.backends["one"].why(rig.core.books.jobs[job])


@pytest.mark.parametrize("restart", [False, True])
def test_quick_jobs_go_ahead_of_slow_copies_in_one_array(rig, restart):
    rig.max_array = 100
    rig.restart("one")
    rig.add("one", files=Files.INPUTS, indices=range(30))
    if restart:
        rig.restart("one")
    for _ in range(2):
        answer(rig, lambda job: PARTWAY if job <= 20 else STAGED, after=1)
    rig.send()
    assert [rig.state(job) for job in range(1, 31)] == ["submitting"] * 20 + ["queued"] * 10
    assert len({rig.row(job)["token"] for job in range(21, 31)}) == 1
    assert why(rig, 1) == ("staging", "its inputs are being copied: 1G of 4G")

    while answer(rig, lambda job: STAGED):
        pass
    rig.send()
    assert {rig.state(job) for job in range(1, 31)} == {"queued"}
    assert rig.database.execute("SELECT count(*) FROM attempts").fetchone()[0] == 30


def test_jobs_that_await_the_same_input_share_their_calls(rig):
    rig.max_array = 100
    rig.restart("one")
    rig.add("one", files=Files.INPUTS, indices=range(30))
    answer(rig, lambda job: Partway(Cursor(9, awaited=("shared" if job != 7 else "own",))))
    assert sorted(len(call.errands) for call in rig.take(messages.Copy)) == [1, 29]


def test_copies_that_hang_hold_up_no_job(rig):
    for _ in range(8):
        rig.add("one", files=Files.INPUTS)
        rig.step(after=1)
    assert len(rig.take(messages.Copy)) == 8
    rig.queued()
    small = rig.add("one", files=Files.INPUTS)
    answer(rig, lambda job: STAGED)
    rig.send()
    assert rig.state(small) == "queued"


def test_a_cancel_does_not_wait_for_a_copy_but_the_clean_up_does(rig):
    job = rig.add("one", files=Files.INPUTS)
    assert rig.change(spec.Cancel(), job).state == "cancelled"
    assert rig.take(messages.Remove) == []
    answer(rig, lambda job: PARTWAY)
    assert (rig.take(messages.Copy), rig.take(messages.Remove)) == ([], [messages.Remove([job])])


def test_a_job_that_was_cancelled_before_a_restart_is_not_staged_again(rig):
    job = rig.add("one", files=Files.INPUTS)
    answer(rig, lambda job: STAGED)
    assert rig.change(spec.Cancel(), job).state == "cancelling"
    rig.restart("one")
    assert (rig.state(job), rig.take(messages.Copy)) == ("cancelled", [])


def test_a_job_that_is_held_meanwhile_does_not_fail_for_its_input(rig):
    job = rig.add("one", files=Files.INPUTS)
    rig.change(spec.Hold(), job)
    answer(rig, lambda job: Trouble("it is missing"))
    assert rig.state(job) == "held"


def test_one_hung_input_is_told_from_the_others_in_its_call(rig):
    rig.max_array = 100
    rig.restart("one")
    rig.add("one", files=Files.INPUTS, indices=range(3))
    [call] = rig.take(messages.Copy)
    rig.step(messages.Copied(call, Trouble("no answer")))
    assert [len(each.errands) for each in rig.take(messages.Copy)] == [1, 1, 1]


@pytest.fixture
def collecting(rig):
    job = rig.add("one", files=Files.RESULTS)
    answer(rig, lambda job: STAGED)
    rig.send()
    rig.finish(job, code=0, cache_time=30.0)
    assert (rig.state(job), why(rig, job)[0]) == ("finishing", "collecting")
    return job


def test_a_result_is_missing_only_once_no_cache_can_hide_it(rig, collecting):
    for _ in range(28):
        answer(rig, lambda job: Missing("it is missing"), after=1)
    assert rig.state(collecting) == "finishing"
    for _ in range(6):
        answer(rig, lambda job: Missing("it is missing"), after=1)
    assert (rig.state(collecting), rig.row(collecting)["reason"]) == ("failed", "missing-output")


def test_no_number_of_errors_ends_a_collection(rig, collecting):
    for _ in range(100):
        answer(rig, lambda job: Hindered("the disk is full"), after=3600)
    rig.restart("one")
    assert "confirmed gone" in rig.change(spec.Abandon(), collecting).error.message
    answer(rig, lambda job: Collected([b"/out"]))
    assert (rig.state(collecting), rig.row(collecting)["number"]) == ("succeeded", 1)


def test_a_cancel_stops_a_collection_and_keeps_the_directory(rig, collecting):
    answer(rig, lambda job: PARTWAY)
    rig.change(spec.Cancel(), collecting)
    answer(rig, lambda job: PARTWAY)
    assert rig.state(collecting) == "cancelling"
    [errand] = answer(rig, lambda job: Trouble("it was given up"))
    assert (errand.give_up, rig.state(collecting)) == (True, "cancelled")
    assert (rig.row(collecting)["retention"], rig.take(messages.Remove)) == (None, [])
