"""A huge submission is stored in hidden parts, and is still all or nothing."""

import pytest
from msgspec.structs import replace

from jobd.config import Limits
from jobd.state import queries
from jobd.state.job import After
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.sending import arrivals, intake, waiting
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.terms import Policy, Resources
from tests.supervisor.rig import ANY, CALLER, USUAL


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    for module in (arrivals, intake):
        monkeypatch.setattr(module, "PART", 10)


def submission(*specs):
    usual = {"user": "ann", "backend": "one", "resources": Resources(), "policy": Policy()}
    admitted = [Admitted(**usual, description="d", hold=True, **each) for each in specs]
    return Add(CALLER, admitted, {"d": "{}"}, {"e": b"{}"})


def begun(rig, *specs):
    rig.step(request := submission(*specs))
    rig.step()
    rig.step()
    return request


def finish(rig):
    for _ in range(20):
        rig.step()


def visible(rig):
    return list(rig.read(queries.states(queries.filter_for(spec.Selector(), 0))))


def stored(rig):
    tables = ("jobs", "events", "keys", "uses")
    return [rig.database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables]


def test_nothing_shows_until_all_does_and_others_are_served_meanwhile(rig):
    request = begun(rig, {"indices": range(100, 145), "limit": 2}, {})
    assert stored(rig)[0] > 0
    with pytest.raises(JobdError, match="there is no job 1"):
        rig.read(queries.states(queries.filter_for(spec.Selector(ids="1"), 0)))
    small = rig.add("one", hold=True)
    assert (visible(rig), rig.core.books.counts["one", "held"]) == ([small], 1)
    assert rig.read(queries.event_rows(queries.EVERYONES, 0, 1000)) == ([], 0)
    assert request not in [each.request for each in rig.take(messages.Answer)]

    finish(rig)
    assert (request.ids, visible(rig)) == ([range(1, 46), range(46, 47)], [*range(1, 48)])
    assert len(rig.read(queries.event_rows(queries.EVERYONES, 0, 1000))[0]) == 47
    arrays = rig.database.execute("SELECT array_id, array_index FROM jobs WHERE id < 46")
    assert [*map(tuple, arrays)] == [(1, index) for index in range(100, 145)]


def test_a_crash_leaves_none_of_it_and_its_key_free(rig):
    specs = {"indices": range(45), "key": "k", "uses": (99,)}
    begun(rig, specs)
    rig.restart("one")
    assert (visible(rig), rig.core.books.jobs) == ([], {})
    rig.step(again := submission(specs))
    finish(rig)
    assert (len(again.ids[0]), stored(rig)) == (45, [45, 45, 1, 1])


def test_a_refusal_in_a_late_part_leaves_none_of_it(rig):
    rig.add("one", hold=True, key="taken", fingerprint="one")
    request = begun(rig, {"indices": range(45), "key": "k"}, {"key": "taken", "fingerprint": "two"})
    finish(rig)
    assert (request.refusal.code, request.refusal.item) == (Code.CONFLICT, 1)
    assert (stored(rig), rig.add("one")) == ([1, 1, 1, 0], 2)


def test_the_limit_on_waiting_jobs_counts_those_that_came_meanwhile(rig):
    rig.restart("one", limits=Limits(max_waiting=45))
    request = begun(rig, {"indices": range(45)})
    small = rig.add("one", hold=True)
    finish(rig)
    assert (request.refusal.code, visible(rig)) == (Code.TOO_MANY, [small])


def test_a_request_with_one_of_its_keys_waits_and_gets_the_same_job(rig):
    huge = begun(rig, {"key": "k"}, {"indices": range(45)})
    rig.step(small := submission({"key": "k"}))
    assert small.ids == []
    finish(rig)
    assert small.ids == huge.ids[:1]


def test_a_start_counts_finished_jobs_without_reading_them(rig):
    first = rig.add("one", hold=True, indices=range(5))
    rig.ask(spec.Cancel(), first, first + 1)
    rig.database.execute("DELETE FROM jobs WHERE ended_at NOT NULL")
    rig.restart("one")
    assert +rig.core.books.counts == {("one", "cancelled"): 2, ("one", "held"): 3}


@pytest.mark.parametrize("steps", range(6))
def test_a_key_of_a_submission_that_is_being_deleted_gets_a_new_job(rig, steps):
    begun(rig, {"key": "k"}, {"indices": range(45)})
    rig.restart("one")
    for _ in range(steps):
        rig.step()
    rig.step(small := submission({"key": "k"}))
    finish(rig)
    assert [*small.ids[0]] == visible(rig) != []


def test_listeners_look_again_at_what_was_withheld_from_them(rig):
    begun(rig, {"indices": range(45)})
    _, cursor = rig.read(queries.subjects(0, 1000))
    finish(rig)
    assert len(rig.read(queries.subjects(cursor, 1000))[0]) == 45


def test_a_job_that_is_started_before_it_was_placed_keeps_its_dependency(rig, monkeypatch):
    monkeypatch.setattr(waiting, "_MOST_IN_A_STEP", 1)
    first = rig.queued()
    rig.finish(first, code=0)
    request = submission({"indices": range(12)}, {"after": After(str(first))})
    request.specs[1] = replace(request.specs[1], hold=False, policy=Policy(retries=1))
    rig.step(request)
    while not request.ids:
        rig.step()
    [job] = request.ids[1]
    rig.ask(spec.Start(), job)
    rig.send()
    finish(rig)
    rig.finish(job, code=1)
    assert (rig.state(job), rig.row(job)["number"]) == ("waiting", 2)


def test_one_in_which_resume_has_left_no_job_is_answered(rig):
    spec = Admitted(
        user="ann", backend="one", description="d", resources=ANY, policy=USUAL, indices=()
    )
    rig.step(request := Add(CALLER, [spec] * 10_000, {"d": "{}"}, {}))
    while rig.core.books.timers.earliest() <= rig.time:
        rig.step()
    assert (request.ids, rig.add("one")) == ([range(1, 1)] * 10_000, 1)
