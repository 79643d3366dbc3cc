"""No job is ended before its true limit."""

import math

import pytest
from msgspec.structs import replace

from jobd.jobdirs.records import Markers
from jobd.wire import spec
from jobd.wire.terms import Resources
from tests.supervisor.rig import CLAIM, QUEUED, RUNNING, SUSPENDED

STARTED = Markers(CLAIM)
AS_SENT = replace(RUNNING, time_limit=10)


@pytest.fixture
def job(rig):
    return rig.running(resources=Resources(time_limit=9.5))


def test_the_limit_waits_for_a_listing_that_began_after_it(rig, job):
    rig.step(after=9)
    rig.step(after=1)
    rig.list_all(AS_SENT)
    assert rig.state(job) == "running"
    rig.look(AS_SENT, STARTED, after=1)
    assert (rig.state(job), rig.row(job)["reason"]) == ("cancelling", "time-limit")
    assert "9.5s" in rig.row(job)["message"]


@pytest.mark.parametrize(("listed", "state"), [(3600, "cancelling"), (math.inf, "running")])
def test_a_limit_that_was_changed_in_the_batch_system_is_followed(rig, job, listed, state):
    extended = replace(RUNNING, time_limit=listed)
    rig.look(extended, STARTED, after=20)
    rig.restart("one", seen=extended)
    rig.look(extended, STARTED, after=3500)
    assert (rig.state(job), rig.row(job)["resources"]) == ("running", '{"time_limit":9.5}')
    rig.look(extended, STARTED, after=100)
    assert rig.state(job) == state


def test_a_waiting_copy_does_not_take_an_extension_back(rig, job):
    rig.look(replace(RUNNING, time_limit=600), STARTED, after=20)
    for _ in range(2):
        rig.look(replace(QUEUED, time_limit=10), STARTED, after=20)
    assert rig.state(job) == "running"


def test_time_is_added_once_and_to_the_limit_that_it_really_has(rig, job):
    rig.look(replace(RUNNING, time_limit=600), STARTED, after=20)
    rig.ask(spec.Modify(add_time="1m"), job)
    rig.look(replace(RUNNING, time_limit=660), STARTED, after=30)
    assert [action.resources.time_limit for action in rig.obey()] == [660]


def test_the_limit_waits_for_a_wish_to_extend_it(rig, job):
    rig.ask(spec.Modify(time_limit="1h"), job)
    rig.look(AS_SENT, STARTED, after=30)
    assert rig.state(job) == "running"


@pytest.mark.parametrize("run_time", [2, None])
def test_a_suspension_that_the_daemon_missed_does_not_count(rig, job, run_time):
    rig.time += 100
    rig.restart("one", seen=replace(SUSPENDED, run_time=run_time))
    assert rig.state(job) == "suspended"
    for seconds, state in ((1, "running"), (7, "running"), (10, "cancelling")):
        rig.look(RUNNING, STARTED, after=30 if seconds == 1 else seconds)
        assert rig.state(job) == state


def test_a_suspension_that_no_listing_caught_does_not_count(rig, job):
    rig.look(replace(RUNNING, run_time=3), STARTED, after=30)
    assert rig.state(job) == "running"
