"""The simulation notices when a rule about controls, retries or directories is taken out."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import DriverError, NoAnswer
from jobd.state import reads
from jobd.supervisor.common.messages import Control
from jobd.supervisor.following.clock import RunClock
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.following.trail import Trail
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.supervisor.wishes import operations, retrying, sweeps
from jobd.supervisor.wishes.controls import Controls
from jobd.wire import spec
from jobd.wire.states import STARTED, State
from tests.simulation import controls
from tests.simulation.daemon import Daemon
from tests.simulation.mutation import violation_without, wrap

# They compute and never wait, so on a busy machine they take several times as long.
pytestmark = pytest.mark.timeout(900)


def _returning(monkeypatch, owner, name, value=None):
    monkeypatch.setattr(owner, name, lambda *arguments: value)


def a_retry_ignores_removals(monkeypatch):
    def read(original, request):
        return replace((yield from original(request)), vanishing={})

    wrap(monkeypatch, retrying, "read_surroundings", read)


def dependencies_are_met_for_good(monkeypatch):
    wrap(
        monkeypatch,
        WaitingRoom,
        "_join",
        lambda join, room, job: job.number == 1 and join(room, job),
    )


def a_job_at_rest_has_ended_well(monkeypatch):
    def facts(original, spans):
        return {
            span: replace(each, unmet={}) for span, each in (yield from original(spans)).items()
        }

    wrap(monkeypatch, reads, "span_facts", facts)


def a_retry_leaves_dependents_in_the_queue(monkeypatch):
    _returning(monkeypatch, WaitingRoom, "_recall")


def dependents_are_not_in_a_retrys_commit(monkeypatch):
    _returning(monkeypatch, retrying, "_reached", [])


def a_retry_ignores_a_failed_dependency(monkeypatch):
    _returning(monkeypatch, retrying.Retry, "_unmet_of")


def wishes_die_with_the_daemon(monkeypatch):
    def adopt(self, job):
        job.wishes = ()
        self._books.save_terms(job)

    monkeypatch.setattr(Controls, "adopt", adopt)


def no_answer_is_a_refusal(monkeypatch):
    def obey(original, *arguments):
        try:
            original(*arguments)
        except NoAnswer as silence:
            raise DriverError(silence) from None

    wrap(monkeypatch, controls.Controls, "obey", obey)


def priorities_may_cross(monkeypatch):
    """Each is sent as soon as it is asked for. No call is lost, so only their order is at fault."""

    def ask(original, self, job, operation, caller, *rest):
        if not (
            isinstance(operation, spec.Modify) and operation.priority and job.state is State.QUEUED
        ):
            return original(self, job, operation, caller, *rest)
        plan, trail = (
            self._planner.plan(job, operation, caller),
            self._backends[job.backend].tracker.trails[job.id],
        )
        self._books.effects += [
            Control(job.backend, each, [trail.tracked()]) for each in plan.actions
        ]
        return plan.apply()

    def obey(original, self, action, attempts):
        if action.priority not in (5, 9):
            return original(self, action, attempts)
        return [self._apply(action, self.batch.entries[each.token, each.slot]) for each in attempts]

    wrap(monkeypatch, Controls, "ask", ask)
    _returning(monkeypatch, Daemon, "_count_call")
    wrap(monkeypatch, controls.Controls, "obey", obey)


def calls_are_unbounded(monkeypatch):
    monkeypatch.setattr("jobd.supervisor.wishes.controls.MOST_CALLS", 20)


def orders_sweep_once(monkeypatch):
    _returning(monkeypatch, sweeps.Sweeps, "advance")


def a_suspension_skips_vacating_jobs(monkeypatch):
    monkeypatch.setattr(sweeps, "_AT_WORK", STARTED)


def a_flush_skips_suspended_jobs(monkeypatch):
    monkeypatch.setattr(sweeps, "_AT_WORK", (State.RUNNING, State.VACATING))


def a_queued_job_is_taken_not_to_have_started(monkeypatch):
    _returning(monkeypatch, operations, "_could_start", False)


def listed_limits_are_ignored(monkeypatch):
    _returning(monkeypatch, Trail, "_follow_limit")


def a_limit_needs_no_fresh_listing(monkeypatch):
    _returning(monkeypatch, Steering, "_has_been_listed_since", True)


def unseen_suspensions_count_as_run_time(monkeypatch):
    _returning(monkeypatch, RunClock, "correct")


ORDERS, OUTSIDE = "order for the whole backend", "suspension from outside"
# With each, what has to be common for its absence to show within a few seeds, and how it shows.
RULES = {
    a_retry_ignores_removals: (
        ("job in another's directory", "retry during a removal", "brief job"),
        "deleted",
    ),
    dependencies_are_met_for_good: (("dependency", "retry", "brief job"), "its dependency"),
    a_job_at_rest_has_ended_well: (("dependency", "retry", "brief job"), "its dependency"),
    a_retry_leaves_dependents_in_the_queue: (
        ("dependency", "retry under a queued dependent"),
        "its dependency",
    ),
    dependents_are_not_in_a_retrys_commit: (("dependency", "retry"), "stays failed"),
    a_retry_ignores_a_failed_dependency: (("dependency", "retry"), "is to run again"),
    wishes_die_with_the_daemon: (("hold", "lost answer to a control", "crash"), "its hold"),
    no_answer_is_a_refusal: (("hold", "lost answer to a control"), "its hold"),
    priorities_may_cross: (("reorder",), "its priority"),
    calls_are_unbounded: (("reorder", "delay"), "at once"),
    orders_sweep_once: (("order that still stands", "late or partial marker"), "backend"),
    a_suspension_skips_vacating_jobs: ((ORDERS, "cancel"), "skipped"),
    a_flush_skips_suspended_jobs: ((ORDERS, OUTSIDE), "skipped"),
    a_queued_job_is_taken_not_to_have_started: (("resize",), "never got"),
    listed_limits_are_ignored: (("limit extended from outside",), "of its limit"),
    a_limit_needs_no_fresh_listing: ((OUTSIDE, "long absence"), "of its limit"),
    unseen_suspensions_count_as_run_time: ((OUTSIDE, "long absence"), "of its limit"),
}


@pytest.mark.soak
@pytest.mark.parametrize("remove_a_rule", RULES)
def test_each_rule_is_needed(monkeypatch, remove_a_rule):
    often, words = RULES[remove_a_rule]
    assert words in violation_without(monkeypatch, remove_a_rule, often)
