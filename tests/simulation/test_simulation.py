"""Fixed seeds, and proof that the simulation finds a rule's absence."""

import math

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import Gone, Health, NodeSurvey, Present
from jobd.jobdirs.records import Claim, Maker, Markers
from jobd.state.job import Files
from jobd.supervisor.ending.confirmation import Proof
from jobd.supervisor.ending.gate import Gate
from jobd.supervisor.ending.nodes import NodeCheck
from jobd.supervisor.following.trail import Trail
from tests.simulation.batch import Batch
from tests.simulation.disk import Disk
from tests.simulation.mutation import violation_without, wrap
from tests.simulation.world import World

# They compute and never wait, so on a busy machine they take several times as long.
pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("first", range(1, 31, 10))
def test_the_promises_hold(first):
    lives = sum(len(World(seed).run().acknowledged) for seed in range(first, first + 10))
    assert lives > 1000


def test_a_seed_replays_exactly():
    assert World(7).run().events() == World(7).run().events() != World(8).run().events()


def any_listing_counts(monkeypatch):
    """Step 1: a listing from before the claim was seen will do."""

    def listed_gone(original, proof, asked, *rest):
        return original(proof, replace(asked, claim=Claim(Maker.FRAME)), *rest)

    wrap(monkeypatch, Proof, "listed_gone", listed_gone)


def no_listing_is_needed(monkeypatch):
    """Step 2: an exit marker stands in for the batch system's word."""

    def observe(original, batch, asked, lying):
        seen = original(batch, asked, lying)
        return Gone() if asked.exited and isinstance(seen, Present) else seen

    wrap(monkeypatch, Batch, "_observe", observe)


def the_lock_is_not_probed(monkeypatch):
    """Step 3."""

    def doubt_after(original, proof, markers, *rest):
        return original(proof, replace(markers, lock_held=False), *rest)

    wrap(monkeypatch, Proof, "doubt_after", doubt_after)


def late_markers_are_not_awaited(monkeypatch):
    """Step 4: no `settle`."""

    def doubt_after(original, proof, markers, where, now, settings):
        return original(proof, markers, where, now, replace(settings, settle=0))

    wrap(monkeypatch, Proof, "doubt_after", doubt_after)


def _seeing_as_up(monkeypatch, health):
    def find(original, survey, name):
        node = original(survey, name)
        return replace(node, health=Health.UP) if node.health is health else node

    wrap(monkeypatch, NodeSurvey, "find", find)


def _knowing(monkeypatch, change):
    """`change` alters what is known of where an attempt ran."""
    wrap(monkeypatch, Trail, "whereabouts", lambda original, *rest: change(original(*rest)))


def _finding(monkeypatch, **changes):
    wrap(monkeypatch, NodeCheck, "judge", lambda judge, *rest: replace(judge(*rest), **changes))


def a_node_that_is_down_is_trusted(monkeypatch):
    _seeing_as_up(monkeypatch, Health.DOWN)


def a_node_that_could_not_kill_is_trusted(monkeypatch):
    _seeing_as_up(monkeypatch, Health.COULD_NOT_KILL)


def a_hidden_node_is_trusted(monkeypatch):
    _seeing_as_up(monkeypatch, Health.UNKNOWN)


def only_the_first_node_counts(monkeypatch):
    _knowing(monkeypatch, lambda where: replace(where, nodes=where.nodes[:1]))


def a_node_that_returns_is_trusted_at_once(monkeypatch):
    _finding(monkeypatch, may_linger=False)


def an_absence_that_nobody_saw_is_ruled_out(monkeypatch):
    _knowing(monkeypatch, lambda where: replace(where, watched=True))


def a_failed_survey_is_as_good_as_any(monkeypatch):
    _finding(monkeypatch, cannot_tell=None)


def any_boot_counts_as_a_reboot(monkeypatch):
    def find(original, survey, name):
        return replace(original(survey, name), booted_at=math.inf)

    wrap(monkeypatch, NodeSurvey, "find", find)


def nothing_is_voided(monkeypatch):
    """An attempt with no claim is taken never to run, and its claim is left free."""

    def inspect(original, disk, asked):
        found = original(disk, replace(asked, take_claim=False))
        if asked.take_claim and disk.dirs[asked.job, asked.token].claim is None:
            disk.dirs[asked.job, asked.token].believed_void = True
        void = getattr(disk.dirs[asked.job, asked.token], "believed_void", False)
        return (
            replace(found, claim=Claim(Maker.DAEMON))
            if void and isinstance(found, Markers)
            else found
        )

    wrap(monkeypatch, Disk, "_inspect", inspect)


# With each, what has to be common for its absence to show within a few seeds.
RULES = {
    any_listing_counts: ("late submission", "straggler", "brief job", "delay"),
    no_listing_is_needed: (),
    the_lock_is_not_probed: ("lasting false gone", "false gone"),
    late_markers_are_not_awaited: (),
    a_node_that_is_down_is_trusted: ("node cut off",),
    a_node_that_could_not_kill_is_trusted: ("unkillable rank",),
    a_hidden_node_is_trusted: ("node cut off", "hidden nodes"),
    only_the_first_node_counts: ("node cut off under a rank",),
    a_node_that_returns_is_trusted_at_once: ("node cut off under a rank",),
    an_absence_that_nobody_saw_is_ruled_out: ("cut that the daemon misses",),
    a_failed_survey_is_as_good_as_any: ("node cut off", "failed survey"),
    any_boot_counts_as_a_reboot: ("node cut off",),
    nothing_is_voided: (),
}


@pytest.mark.soak
@pytest.mark.parametrize("remove_a_rule", RULES)
def test_each_rule_is_needed(monkeypatch, remove_a_rule):
    assert "never settled" not in violation_without(
        monkeypatch, remove_a_rule, RULES[remove_a_rule]
    )


def a_reboot_proves_nothing(monkeypatch):
    _knowing(monkeypatch, lambda where: replace(where, listed_start=None))


def a_dead_nodes_lock_stands(monkeypatch):
    _finding(monkeypatch, host_is_dead=False)


@pytest.mark.parametrize("remove_a_rule", [a_reboot_proves_nothing, a_dead_nodes_lock_stands])
def test_each_way_out_of_a_nodes_doubt_is_needed(monkeypatch, remove_a_rule):
    found = violation_without(monkeypatch, remove_a_rule, ("crashed node",), stalls=True)
    assert "never settled" in found


def results_are_not_awaited(monkeypatch):
    def end(original, gate, job, *rest):
        job.files = Files.NONE
        return original(gate, job, *rest)

    wrap(monkeypatch, Gate, "end", end)


def test_a_success_has_to_wait_for_its_results(monkeypatch):
    assert "not safe" in violation_without(monkeypatch, results_are_not_awaited, ())
