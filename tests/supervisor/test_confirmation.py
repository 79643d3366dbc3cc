"""The steps that prove an attempt gone, and their order."""

import pytest

from jobd.config import BackendSettings, Duration, DurationOrNever
from jobd.drivers.contract import Gone, Health, NodeHealth, NodeSurvey, Tracked
from jobd.jobdirs.records import Claim, Exit, Maker, Markers
from jobd.supervisor.ending.confirmation import Proof
from jobd.supervisor.ending.nodes import Whereabouts
from jobd.wire.states import Reason

CLAIM = Claim(Maker.FRAME)
CLAIMED = Tracked(1, "token", 0, 1000, claim=CLAIM)
SURVEY = NodeSurvey([NodeHealth("n1", Health.UP)])
ON_ONE_NODE = Whereabouts(nodes=["n1"], host="n1")
SETTINGS = BackendSettings(driver="any", settle=Duration(10), node_down_after=DurationOrNever(100))

EXITED = Markers(CLAIM, lock_held=False, exit=Exit(0))
SILENT = Markers(CLAIM, lock_held=False)
LOCKED = Markers(CLAIM, lock_held=True, exit=Exit(0))
UNPROBED = Markers(CLAIM, exit=Exit(0))
UP, DOWN = Gone(), Gone(node_down=True)
GONE, HELD, SETTLING, NODE_DOWN = None, Reason.LOCK_HELD, Reason.SETTLING, Reason.NODE_DOWN

# Each round: when its listing began, what that said, what was read, and the doubt that remains.
STORIES = {
    "an exit marker and a free lock suffice": [(0, UP, EXITED, GONE)],
    "a held lock outweighs an exit marker": [(0, UP, LOCKED, HELD), (1, UP, EXITED, GONE)],
    "a lock that was not probed is not free": [(0, UP, UNPROBED, HELD)],
    "silence must last": [
        (0, UP, SILENT, SETTLING),
        (9, UP, SILENT, SETTLING),
        (10, UP, SILENT, GONE),
    ],
    "a late marker ends the wait": [(0, UP, SILENT, SETTLING), (1, UP, EXITED, GONE)],
    "a held lock starts the wait again": [
        (0, UP, SILENT, SETTLING),
        (5, UP, LOCKED, HELD),
        (10, UP, SILENT, SETTLING),
    ],
    "an exit marker outweighs a node that is down": [(0, DOWN, EXITED, GONE)],
    "the wait starts when the node is back": [
        (0, UP, SILENT, SETTLING),
        (20, DOWN, SILENT, NODE_DOWN),
        (50, UP, SILENT, SETTLING),
        (60, UP, SILENT, GONE),
    ],
    "a site can give up on a node": [
        (0, DOWN, SILENT, NODE_DOWN),
        (99, DOWN, SILENT, NODE_DOWN),
        (100, DOWN, SILENT, SETTLING),
        (110, DOWN, SILENT, GONE),
    ],
}


def doubt(proof, began, listed, markers, *, void=False, takes=0, settings=SETTINGS):
    assert proof.listed_gone(CLAIMED, began, listed, SURVEY)
    assert proof.begin_probe()
    return proof.doubt_after(markers, None if void else ON_ONE_NODE, began + takes, settings)


@pytest.mark.parametrize("rounds", STORIES.values(), ids=STORIES)
def test_what_doubt_remains(rounds):
    proof = Proof(attempt=None)
    assert [doubt(proof, *each[:3]) for each in rounds] == [each[3] for each in rounds]


@pytest.mark.parametrize(("markers", "remains"), [(SILENT, GONE), (LOCKED, HELD)])
def test_a_void_attempt_waits_only_for_the_lock(markers, remains):
    assert doubt(Proof(attempt=None), 0, DOWN, markers, void=True) is remains


def test_by_default_no_time_is_long_enough_for_a_node_that_is_down():
    proof, usual = Proof(attempt=None), BackendSettings(driver="any")
    assert [doubt(proof, at, DOWN, SILENT, settings=usual) for at in (0, 1e9)] == [NODE_DOWN] * 2


def test_the_last_listing_must_begin_after_the_wait():
    proof = Proof(attempt=None)
    assert doubt(proof, 0, UP, SILENT) is SETTLING
    assert doubt(proof, 9, UP, SILENT, takes=60) is SETTLING


def test_a_listing_from_before_the_claim_counts_for_nothing():
    proof = Proof(attempt=None)
    assert not proof.listed_gone(Tracked(1, "token", 0, 1000), 0, UP, SURVEY)
    assert not proof.begin_probe()


def test_a_probe_under_way_does_not_serve_a_later_listing():
    proof = Proof(attempt=None)
    proof.listed_gone(CLAIMED, 0, UP, SURVEY)
    proof.begin_probe()
    assert not proof.listed_gone(CLAIMED, 1, UP, SURVEY)
    proof.start_again()
    assert proof.listed_gone(CLAIMED, 2, UP, SURVEY)
    assert not proof.awaits_probe()


@pytest.mark.parametrize("setback", [Proof.start_again, Proof.probe_failed])
def test_a_sign_of_life_or_a_failed_probe_needs_a_new_listing(setback):
    proof = Proof(attempt=None)
    proof.listed_gone(CLAIMED, 0, UP, SURVEY)
    proof.begin_probe()
    setback(proof)
    assert not proof.awaits_probe()
    assert not proof.begin_probe()
