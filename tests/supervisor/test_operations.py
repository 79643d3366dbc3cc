"""Requests that meet each other, an administrator's wishes, or a job on the move."""

from contextlib import closing

import pytest

from jobd.drivers.contract import Capabilities, Ending, Gone, Outcome, Phase, Present, Verb
from jobd.jobdirs.records import Claim, Exit, Maker, Markers
from jobd.state.job import After
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Change
from jobd.wire import management, spec
from jobd.wire.errors import Code
from tests.supervisor.rig import A_LISTING_LATER, CALLER, CLAIM, RECORDS_STAY, VOID, Rig

OWNER = CALLER._replace(admin=False)


def asked_of_the_backend(rig, operation, job):
    request = rig.ask(operation, job)
    verbs = [action.verb for action in rig.obey()]
    assert request.results[job].error is None
    return verbs


@pytest.mark.parametrize("way_out", [spec.Hold(), spec.Hold(in_queue=True), spec.Modify(cpus=2)])
def test_an_administrators_hold_in_the_queue_outlasts_being_taken_back(rig, way_out):
    job = rig.queued()
    assert asked_of_the_backend(rig, spec.SystemHold(in_queue=True), job) == [Verb.SYSTEM_HOLD]
    assert "administrator's hold" in rig.change(spec.Release(), job).error.message
    request = rig.ask(way_out, job)
    rig.answer_inspections(VOID)
    for _ in range(2):
        rig.look(Gone(), Markers(Claim(Maker.DAEMON), lock_held=False))
    assert (rig.calls(), request.results[job].error) == ([], None)
    rig.change(spec.Release(), job)
    assert rig.state(job) == "held"
    assert asked_of_the_backend(rig, spec.SystemRelease(), job) == []
    assert rig.state(job) == "submitting"


def test_a_hold_in_the_queue_is_released_there(rig):
    job = rig.queued()
    assert asked_of_the_backend(rig, spec.Hold(in_queue=True), job) == [Verb.HOLD]
    rig.restart("one")
    assert asked_of_the_backend(rig, spec.Release(), job) == [Verb.RELEASE]
    assert (rig.state(job), rig.row(job)["holds"], rig.row(job)["withdrawn"]) == ("queued", 0, 0)


def test_an_attribute_set_just_before_a_crash_still_reaches_the_file(rig):
    job = rig.queued()
    rig.change(spec.Modify(attrs={"frame": "9"}), job)
    rig.restart("one")
    [inspection] = rig.answer_inspections(Markers(CLAIM, attrs={"frame": "1"}))
    assert inspection.set_attrs == {"frame": "9"}
    assert (rig.row(job)["attrs"], rig.row(job)["attrs_due"]) == ('{"frame":"9"}', None)


def test_an_attribute_set_while_its_directory_is_made_reaches_the_file(rig):
    job = rig.add("one")
    rig.change(spec.Modify(attrs={"frame": "9"}), job)
    rig.send()
    assert [each.set_attrs for each in rig.answer_inspections(Markers())] == [{"frame": "9"}]


def test_a_change_that_has_come_to_need_approval_is_not_stored(rig):
    job = rig.add("one", hold=True)
    rig.step(request := Change(CALLER, spec.Modify(cpus=2), [job]))
    assert request.results[job].error.code is Code.CONFLICT
    assert "cpus" not in rig.row(job)["resources"]


def test_the_history_says_when_the_start_came_before_a_hold(rig):
    job = rig.queued()
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Markers(CLAIM))
    notes = rig.database.execute("SELECT message FROM events WHERE kind = 'note'")
    assert [note for (note,) in notes] == ["it started before the hold could take effect"]
    assert rig.state(job) == "running"


def test_the_batch_systems_word_counts_when_a_voided_attempt_turns_out_to_have_run(rig):
    job, killed = rig.queued(), Gone(Outcome(Ending.OUT_OF_MEMORY))
    rig.change(spec.Hold(), job)
    rig.answer_inspections(Markers(Claim(Maker.DAEMON)))
    rig.step(after=A_LISTING_LATER)
    rig.list_all(killed)
    exited = Markers(CLAIM, lock_held=False, exit=Exit(0))
    rig.answer_inspections(exited)
    rig.look(killed, exited)
    assert (rig.state(job), rig.row(job)["reason"]) == ("failed", "out-of-memory")


def test_time_spent_on_hold_does_not_count_as_blocked(rig):
    job = rig.queued()
    rig.change(spec.Hold(in_queue=True), job)
    for _ in range(2):
        rig.look(Present(Phase.BLOCKED), Markers())
    rig.change(spec.Release(), job)
    for _ in range(2):
        rig.look(Present(Phase.BLOCKED), Markers(), after=1.0)
    assert rig.state(job) == "blocked"
    rig.look(Present(Phase.BLOCKED), Markers())
    assert rig.state(job) == "cancelling"


def test_a_resume_that_closely_follows_a_suspend_is_passed_on(rig):
    job = rig.running()
    assert asked_of_the_backend(rig, spec.Resume(), job) == []
    assert asked_of_the_backend(rig, spec.Suspend(), job) == [Verb.SUSPEND]
    assert asked_of_the_backend(rig, spec.Resume(), job) == [Verb.RESUME]


@pytest.mark.parametrize("thaw", [spec.Resume(), spec.Signal("CONT")])
def test_an_owner_cannot_thaw_a_suspended_backend(thaw):
    rig = Rig("one", can=Capabilities(verbs=frozenset(Verb), slots=1))
    with closing(rig.database):
        job = rig.running()
        assert rig.change(thaw, job, caller=OWNER).error is None
        rig.order(management.Sweeping())
        rig.obey()
        assert rig.change(thaw, job, caller=OWNER).error.code is Code.FORBIDDEN
        assert rig.change(thaw, job).error is None


def test_a_job_with_notice_has_to_be_cancelled_before_it_is_abandoned(rig):
    job = rig.running()
    rig.change(spec.Vacate(), job)
    assert "cancel it first" in rig.change(spec.Abandon(), job).error.message


def test_neither_modify_nor_retry_gets_past_a_drained_intake(rig):
    waiting, ended = rig.add("one", hold=True), rig.queued()
    rig.finish(ended, code=1)
    rig.order(management.Drain(intake=True, queues=("long",)))
    for operation, job in ((spec.Modify(queue="long"), waiting), (spec.Retry(queue="long"), ended)):
        assert "drained" in rig.change(operation, job).error.message
    assert rig.change(spec.Retry(), ended).error is None


def test_a_move_that_the_backend_has_made_is_stored_despite_a_new_drain(rig):
    job = rig.queued()
    request = rig.ask(spec.Modify(queue="long", native={"QOS": "x"}), job)
    rig.order(management.Drain(intake=True, queues=("long",)))
    rig.obey()
    assert request.results[job].error is None
    assert '"queue":"long"' in rig.row(job)["resources"]


@pytest.mark.parametrize("order", [1, -1], ids=["drained first", "moved first"])
def test_a_job_moved_within_the_batch_system_is_taken_back_from_a_drained_queue(rig, order):
    job = rig.queued()
    for step in [
        lambda: rig.order(management.Drain(queues=("long",))),
        lambda: rig.change(spec.Modify(queue="long", native={"QOS": "x"}), job),
    ][::order]:
        step()
    assert rig.row(job)["withdrawn"]


def failed_for_another(rig, **terms):
    cause = rig.add("one", hold=True)
    dependent = rig.add("one", after=After(success=str(cause)), **terms)
    rig.change(spec.Cancel(), cause)
    assert rig.state(dependent) == "failed"
    return cause, dependent


def test_a_dependent_that_is_reopened_keeps_its_hold(rig):
    cause, dependent = failed_for_another(rig, hold=True)
    rig.change(spec.Retry(), cause)
    assert (rig.state(cause), rig.state(dependent)) == ("submitting", "held")


def test_a_failure_does_not_become_a_success_when_its_record_expires(rig):
    cause, dependent = failed_for_another(rig)
    rig.change(spec.Remove(), cause)
    rig.step(messages.Removed({cause: None}))
    rig.step(messages.Expired([cause]), after=RECORDS_STAY)
    assert "has expired" in rig.change(spec.Retry(), dependent).error.message
