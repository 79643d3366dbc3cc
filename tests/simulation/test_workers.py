"""Fixed seeds with workers, and proof that the simulation finds the absence of their rules."""

import pytest

from jobd.state.reads import WorkerEnd
from jobd.supervisor.ending import verdict
from jobd.supervisor.following.workers import Roster
from jobd.supervisor.sending.hiring import Hirer
from jobd.wire.states import Reason, State
from tests.simulation.clock import Violation
from tests.simulation.mutation import seeds_for, wrap
from tests.simulation.packed import PackedWorld
from tests.simulation.world import FAULTY_FOR

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("seed", [2, 8])
def test_the_promises_hold(seed):
    assert len(PackedWorld(seed).run().acknowledged) > 100


@pytest.mark.soak
@pytest.mark.parametrize("first", range(10, 70, 10))
def test_the_promises_hold_on_more_seeds(first):
    lives = sum(len(PackedWorld(seed).run().acknowledged) for seed in range(first, first + 10))
    assert lives > 1000


def test_a_seed_replays_exactly():
    assert PackedWorld(13).run().events() == PackedWorld(13).run().events()


def _taking_it_for_gone(monkeypatch, condition):
    def review(original, roster, worker):
        if condition(worker) and not worker.end:
            worker.end, worker.is_read_out = WorkerEnd(None, False), True
        original(roster, worker)

    wrap(monkeypatch, Roster, "_review", review)


def silence_confirms(monkeypatch):
    _taking_it_for_gone(monkeypatch, lambda worker: worker.is_silent)


def the_workers_proof_is_not_awaited(monkeypatch):
    """The batch system's word will do."""
    _taking_it_for_gone(monkeypatch, lambda each: each.job and each.job.state is State.FINISHING)


def the_last_report_is_not_awaited(monkeypatch):
    monkeypatch.setattr(Roster, "_cache_time", 0)


def a_job_that_is_taken_back_has_failed(monkeypatch):
    monkeypatch.setattr(verdict, "WITHDRAWN", verdict.failure(Reason.LOST, "it was lost"))


def workers_that_are_queued_are_not_counted(monkeypatch):
    def by_owner(original, hirer):
        jobs = original(hirer)
        for own in jobs.values():
            own[:] = [job for job in own if job.state is State.RUNNING]
        return jobs

    wrap(monkeypatch, Hirer, "_by_owner", by_owner)


# With each, what has to be common for its absence to show within a few seeds.
RULES = {
    silence_confirms: ("frozen worker", "long job"),
    the_workers_proof_is_not_awaited: ("node cut off", "long job"),
    the_last_report_is_not_awaited: ("eviction", "job that is signalled before its runner"),
    a_job_that_is_taken_back_has_failed: (),
    workers_that_are_queued_are_not_counted: (),
}


def _breaks_a_promise(seed, often):
    """While the faults last. Whether all settles is not awaited."""
    try:
        PackedWorld(seed, often).run(time_to_settle=FAULTY_FOR)
    except Violation as violation:
        return "never settled" not in str(violation)
    return False


@pytest.mark.parametrize("remove_a_rule", RULES)
def test_each_rule_is_needed(monkeypatch, remove_a_rule):
    often = RULES[remove_a_rule]
    remove_a_rule(monkeypatch)
    seed = next(
        seed for seed in seeds_for(remove_a_rule, range(2, 30)) if _breaks_a_promise(seed, often)
    )
    monkeypatch.undo()
    assert not _breaks_a_promise(seed, often)
