"""When a job may follow another, given what the nodes cache."""

import math

import pytest

from jobd.config import Duration
from jobd.state.job import After
from jobd.wire import spec
from jobd.wire.terms import Policy
from tests.supervisor.rig import SETTINGS


def assert_waits(rig, job, seconds):
    if seconds:
        rig.step(after=seconds - 0.1)
        _, why = rig.core.backends["one"].why(rig.core.books.jobs[job])
        assert (rig.state(job), "cache_time" in why) == ("waiting", True)
        rig.step(after=0.2)
    assert rig.state(job) == "submitting"


@pytest.mark.parametrize(
    ("reported", "wait"), [(0, 0), (5, 5), (math.inf, SETTINGS.settle), (None, SETTINGS.settle)]
)
def test_a_dependent_job_outwaits_the_caches_through_a_restart(rig, reported, wait):
    first = rig.queued()
    second = rig.add("one", after=After(str(first)))
    rig.finish(first, code=0, cache_time=reported)
    rig.restart("one")
    assert_waits(rig, second, wait)


def test_time_since_the_end_counts_for_a_job_that_comes_later(rig):
    first = rig.queued()
    rig.finish(first, code=0, cache_time=60)
    rig.step(after=45)
    assert_waits(rig, rig.add("one", after=After(str(first))), 15)


def test_a_restart_between_two_ends_forgets_neither(rig):
    slow, quick = rig.queued("two"), rig.queued("one")
    last = rig.add("one", after=After(f"{slow},{quick}"))
    rig.finish(slow, code=0, cache_time=math.inf)
    rig.restart("one", "two")
    rig.finish(quick, code=0, cache_time=0)
    assert_waits(rig, last, SETTINGS.settle)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_retry_outwaits_the_caches(rig, retries):
    job = rig.queued(policy=Policy(retries=retries))
    rig.finish(job, code=1, cache_time=60)
    if not retries:
        rig.change(spec.Retry(), job)
    assert_waits(rig, job, 60)


@pytest.mark.parametrize("seconds", [0, 120])
def test_the_setting_overrules_the_mounts(rig, seconds):
    rig.restart("one", cache_time=Duration(seconds))
    first = rig.queued()
    second = rig.add("one", after=After(str(first)))
    rig.finish(first, code=0, cache_time=60)
    assert_waits(rig, second, seconds)
