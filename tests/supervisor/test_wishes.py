"""Controls are stored first, sent in order and in few calls, and settled by their answers."""

import json

import pytest

from jobd.drivers.contract import Finished, Verb
from jobd.jobdirs.records import Exit, Markers, Trouble
from jobd.state import writes
from jobd.state.job import Setting
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import BackendOrder, Manage
from jobd.supervisor.wishes.controls import MOST_CALLS
from jobd.wire import limits, management, spec
from jobd.wire.errors import Code
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import ErrorView
from tests.supervisor.rig import BLOCKED, CALLER, CLAIM, QUEUED, RUNNING, VOID

SILENCE = Trouble("timed out")


def answered(rig, request):
    return request in [each.request for each in rig.take(messages.Answer)]


def test_a_hold_that_a_stop_cut_short_is_sent_again_and_stored(rig):
    job = rig.queued()
    request = rig.ask(spec.Hold(in_queue=True), job)
    assert (len(rig.calls()), answered(rig, request)) == (1, False)

    rig.restart("one", seen=BLOCKED)
    rig.look(BLOCKED, Markers())  # That is longer than `blocked_limit`.
    assert [action.verb for action in rig.obey()] == [Verb.HOLD]
    rig.look(BLOCKED, Markers())
    assert (rig.state(job), rig.row(job)["holds"], rig.row(job)["wishes"]) == ("blocked", 1, None)


def test_a_new_limit_counts_though_the_end_that_it_caused_is_in_the_same_step(rig):
    job = rig.running(resources=Resources(time_limit=3600))
    token = rig.core.books.jobs[job].attempt.submission.token
    request = rig.ask(spec.Modify(time_limit="1s"), job)
    [call] = rig.calls()
    end = messages.Reported("one", Finished(job, token, CLAIM, Exit(code=1)))
    rig.step(messages.Controlled(call, None), end)
    assert request.results[job].error is None
    assert json.loads(rig.row(job)["resources"])["time_limit"] == 1


def test_one_jobs_wishes_reach_the_backend_in_order_and_one_at_a_time(rig):
    job = rig.queued()
    requests = [rig.ask(spec.Modify(priority=priority), job) for priority in (5, 9)]
    for priority, request in zip((5, 9), requests, strict=True):
        [call] = rig.calls()
        assert (call.action.priority, answered(rig, request)) == (priority, False)
        rig.step(messages.Controlled(call, None))
        assert (rig.row(job)["priority"], answered(rig, request)) == (priority, True)


def test_twenty_clients_make_few_calls(rig):
    requests = [rig.ask(spec.Hold(in_queue=True), job) for job in [rig.queued() for _ in range(20)]]
    first = rig.calls()
    assert len(first) == MOST_CALLS
    rig.step(*(messages.Controlled(call, None) for call in first))
    assert len(rig.obey()) == 1
    assert [result.error for each in requests for result in each.results.values()] == [None] * 20


def test_a_refusal_drops_the_wish_and_spares_the_other_jobs(rig):
    refused, held = rig.queued(), rig.queued()
    request = rig.ask(spec.Hold(in_queue=True), refused, held)
    rig.obey({refused: ErrorView(Code.REFUSED, "not yours")})
    assert request.results[refused].error == ErrorView(Code.REFUSED, f"job {refused}: not yours")
    assert [(rig.row(job)["holds"], rig.row(job)["wishes"]) for job in (refused, held)] == (
        [(0, None), (1, None)]
    )


def test_a_call_with_no_answer_is_repeated_and_the_client_is_told_so(rig):
    job = rig.queued()
    request = rig.ask(spec.Modify(priority=5), job)
    rig.obey(SILENCE)
    assert answered(rig, request)
    assert "has stored the request" in request.results[job].error.message
    rig.look(QUEUED, Markers(), after=2)
    assert ([action.priority for action in rig.obey()], rig.row(job)["priority"]) == ([5], 5)


def test_a_job_whose_terms_stay_in_doubt_is_sent_afresh(rig):
    job = rig.queued()
    rig.ask(spec.Modify(priority=5), job)
    while rig.obey(SILENCE):
        rig.look(QUEUED, Markers(), after=60)
    assert [rig.row(job)[key] for key in ("priority", "withdrawn", "wishes")] == [5, 1, None]


@pytest.mark.parametrize("cut_short", ["crash", "silence"])
@pytest.mark.parametrize("operation", [spec.Signal("USR1"), spec.Modify(native={"Time": "+10"})])
def test_what_must_not_come_twice_is_not_repeated(rig, operation, cut_short):
    job = rig.running()
    rig.ask(operation, job)
    [call] = rig.calls()
    if cut_short == "crash":
        rig.restart("one", seen=RUNNING)
    else:
        rig.step(messages.Controlled(call, SILENCE))
    rig.look(RUNNING, Markers(CLAIM), after=5)
    assert (rig.calls(), rig.row(job)["wishes"]) == ([], None)
    assert rig.history(job, "control")[-1].startswith("perhaps")


def test_a_signal_that_ends_its_job_has_worked_and_what_was_behind_it_has_not(rig):
    job = rig.running()
    signal, suspend = rig.ask(spec.Signal("TERM"), job), rig.ask(spec.Suspend(), job)
    rig.finish(job, signal=15)
    rig.obey()
    assert (signal.results[job].error, suspend.results[job].error.code) == (None, Code.WRONG_STATE)
    assert rig.row(job)["wishes"] is None


def test_a_cancel_does_not_wait_behind_a_wish_and_a_client_not_for_ever(rig):
    job = rig.queued()
    hold = rig.ask(spec.Hold(in_queue=True), job)
    assert answered(rig, rig.ask(spec.Cancel(), job))
    rig.step(after=55)
    assert (answered(rig, hold), hold.results[job].error.code) == (True, Code.UNAVAILABLE)


def test_wishes_do_not_pile_up_without_end(rig):
    job = rig.running()
    results = [rig.ask(spec.Signal("USR1"), job).results[job] for _ in range(limits.MAX_WISHES + 1)]
    assert [each.error.code for each in results[-2:]] == [Code.UNAVAILABLE, Code.TOO_MANY]


@pytest.mark.parametrize("has_started", [True, False])
def test_a_limit_for_a_job_that_may_be_starting_is_one_that_it_really_gets(rig, has_started):
    job = rig.queued(resources=Resources(time_limit=1.0))
    request = rig.ask(spec.Modify(time_limit="1h"), job)
    assert (answered(rig, request), json.loads(rig.row(job)["resources"])) == (
        False,
        {"time_limit": 1},
    )

    rig.answer_inspections(Markers(CLAIM) if has_started else VOID)
    assert [action.resources.time_limit for action in rig.obey()] == [3600] * has_started
    assert (answered(rig, request), request.results[job].error) == (True, None)
    assert rig.core.books.jobs[job].granted.time_limit == 3600


def test_a_limit_that_the_backend_refuses_a_starting_job_is_not_shown(rig):
    job = rig.queued(resources=Resources(time_limit=1.0))
    request = rig.ask(spec.Modify(time_limit="1h"), job)
    rig.answer_inspections(Markers(CLAIM))
    rig.obey({job: ErrorView(Code.REFUSED, "only shorter")})
    assert request.results[job].error.code is Code.REFUSED
    assert rig.core.books.jobs[job].granted.time_limit == 1


def test_start_sends_a_waiting_job_and_then_starts_it_through_a_restart(rig):
    job = rig.add("one", limit=1, indices=[1, 2]) + 1
    rig.ask(spec.Start(), job)
    rig.restart("one")
    rig.send()
    assert [action.verb for action in rig.obey()] == [Verb.START]


@pytest.mark.parametrize(("backend", "stored"), [("one", 1), ("nosuch", 0)])
def test_an_operation_and_its_audit_entry_are_in_one_commit(rig, backend, stored):
    draft = writes.setting(Setting.AUDIT, "entry", [])
    rig.step(Manage(BackendOrder(backend, CALLER, management.Drain()), writes=[draft]))
    kinds = rig.database.execute("SELECT kind FROM settings ORDER BY kind")
    assert [kind for (kind,) in kinds] == ["audit", "restraints"] * stored


def test_attributes_that_are_set_from_outside_must_fit_the_file(rig):
    job, page = rig.add("one", hold=True), "x" * limits.MAX_ATTR_VALUE
    assert rig.change(spec.Modify(attrs={f"a{n}": page for n in range(15)}), job).error is None
    assert "64 KiB" in rig.change(spec.Modify(attrs={"more": page}), job).error.message
    assert (
        "256" in rig.change(spec.Modify(attrs={f"{n}": "." for n in range(250)}), job).error.message
    )
    assert rig.change(spec.Modify(attrs={"a0": "", "more": page}), job).error is None


def test_the_history_of_attributes_is_bounded_and_still_adds_up(rig):
    job = rig.running()
    for turn in range(100):
        attrs = {f"a{n}": f"{turn:4000}" for n in range(15)} | {f"first{turn > 0}": "yes"}
        rig.step(messages.Touched({job}))
        rig.answer_inspections(Markers(CLAIM, attrs=attrs))
    events = [
        data for (data,) in rig.database.execute("SELECT data FROM events WHERE data NOT NULL")
    ]
    assert sum(map(len, events)) <= limits.MAX_ATTRS_HISTORY + limits.MAX_ATTRS_SIZE
    replayed = {key: value for data in events for key, value in json.loads(data).items()}
    assert replayed == json.loads(rig.row(job)["attrs"]) == attrs | {"firstFalse": "yes"}


def test_a_resume_is_passed_on_although_no_listing_has_shown_the_suspension(rig):
    job = rig.running()
    rig.change(spec.Suspend(), job)
    rig.step(after=60)
    rig.ask(spec.Resume(), job)
    assert [action.verb for action in rig.obey()] == [Verb.RESUME]


def test_a_signal_is_not_passed_on_to_the_next_attempt(rig):
    job = rig.running(policy=Policy(retries=1, retry_delay=0))
    rig.ask(spec.Suspend(), job)
    [slow], signal = rig.calls(), rig.ask(spec.Signal("KILL"), job)
    rig.finish(job, code=1)
    rig.send()
    rig.start(job, CLAIM)
    rig.step(messages.Controlled(slow, None))
    assert (rig.calls(), signal.results[job].error.code) == ([], Code.WRONG_STATE)


def test_time_that_is_added_behind_a_wish_in_doubt_is_added_too(rig):
    job = rig.running(resources=Resources(time_limit=3600.0))
    rig.ask(spec.Modify(add_time="1h"), job)
    rig.obey(SILENCE)
    rig.ask(spec.Modify(add_time="1h"), job)
    rig.look(RUNNING, Markers(CLAIM), after=2)
    assert [action.resources.time_limit for action in rig.obey()] == [7200, 10_800]


def test_a_start_has_not_worked_if_the_job_could_not_be_sent(rig):
    job = rig.add("one", limit=1, indices=[1, 2]) + 1
    rig.take(messages.Prepare)
    request = rig.ask(spec.Start(), job)
    rig.step(messages.Prepared(*rig.take(messages.Prepare), [Trouble("no such input")]))
    assert (rig.state(job), request.results[job].error.code) == ("failed", Code.WRONG_STATE)
