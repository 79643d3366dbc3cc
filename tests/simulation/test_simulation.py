"""Fixed seeds, and proof that the simulation finds a rule's absence."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import Gone, Present
from jobd.jobdirs.records import Claim, Maker, Markers
from jobd.supervisor.confirmation import Proof
from jobd.supervisor.tracker import Tracker
from tests.simulation.batch import Batch
from tests.simulation.clock import Violation
from tests.simulation.disk import Disk
from tests.simulation.world import World


@pytest.mark.parametrize("first", range(1, 31, 10))
def test_the_promises_hold(first):
    lives = sum(len(World(seed).run().acknowledged) for seed in range(first, first + 10))
    assert lives > 1000


def test_a_seed_replays_exactly():
    assert World(7).run().events() == World(7).run().events() != World(8).run().events()


def _wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


def any_listing_counts(monkeypatch):
    """Step 1: a listing from before the claim was seen will do."""

    def listed_gone(original, proof, asked, began, gone):
        return original(proof, replace(asked, claim=Claim(Maker.FRAME)), began, gone)

    _wrap(monkeypatch, Proof, "listed_gone", listed_gone)


def no_listing_is_needed(monkeypatch):
    """Step 2: an exit marker stands in for the batch system's word."""

    def observe(original, batch, asked, lying):
        seen = original(batch, asked, lying)
        return Gone() if asked.exited and isinstance(seen, Present) else seen

    _wrap(monkeypatch, Batch, "_observe", observe)


def the_lock_is_not_probed(monkeypatch):
    """Step 3."""

    def doubt_after(original, proof, markers, *rest):
        return original(proof, replace(markers, lock_held=False), *rest)

    _wrap(monkeypatch, Proof, "doubt_after", doubt_after)


def late_markers_are_not_awaited(monkeypatch):
    """Step 4: no `settle`."""

    def doubt_after(original, proof, *rest):
        proof.settled_at = 0.0
        return original(proof, *rest)

    _wrap(monkeypatch, Proof, "doubt_after", doubt_after)


def a_node_that_is_down_is_trusted(monkeypatch):
    """Step 4, its second half."""

    def gone(original, tracker, trail, asked, seen, began):
        return original(tracker, trail, asked, replace(seen, node_down=False), began)

    _wrap(monkeypatch, Tracker, "_gone", gone)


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

    _wrap(monkeypatch, Disk, "_inspect", inspect)


# With each, what has to be common for its absence to show within a few seeds.
RULES = {
    any_listing_counts: ("late submission", "straggler", "brief job", "delay"),
    no_listing_is_needed: (),
    the_lock_is_not_probed: (),
    late_markers_are_not_awaited: (),
    a_node_that_is_down_is_trusted: (),
    nothing_is_voided: (),
}


@pytest.mark.parametrize("remove_a_rule", RULES)
def test_each_rule_is_needed(monkeypatch, remove_a_rule):
    remove_a_rule(monkeypatch)
    often = RULES[remove_a_rule]
    seed, violation = next((s, found) for s in range(1, 100) if (found := violation_at(s, often)))
    assert "never settled" not in violation
    monkeypatch.undo()
    assert violation_at(seed, often) is None


def violation_at(seed, often):
    try:
        World(seed, often).run()
    except Violation as violation:
        return str(violation)
    return None
