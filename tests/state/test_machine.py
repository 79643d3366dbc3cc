from pathlib import Path

import pytest

from jobd.state import machine
from jobd.state.diagram import redrawn
from jobd.state.machine import MOVES, End, Event, IllegalMove
from jobd.wire.states import CONFIRMED_GONE, FINAL, UNSENT, State

CONFIRMATIONS = {End.SUCCEEDED, End.FAILED, End.CANCELLED}


@pytest.mark.parametrize("state", State)
def test_every_pair_moves_or_is_refused_by_name(state):
    for event in (*Event, *End):
        if machine.allows(state, event):
            assert machine.after(state, event) in MOVES
        else:
            with pytest.raises(IllegalMove, match=state):
                machine.after(state, event)


def test_only_a_confirmation_leads_to_a_state_that_allows_deletion():
    entries = {
        (state, event)
        for state, moves in MOVES.items()
        for event, to in moves.items()
        if to in CONFIRMED_GONE and to is not state
    }
    never_sent = {(s, end) for s in UNSENT for end in (End.DEPENDENCY_FAILED, End.NOT_NEEDED)}
    leaving = (State.FINISHING, State.CANCELLING, State.VACATING)
    unstarted = (State.SUBMITTING, State.QUEUED, State.BLOCKED)
    void = {(state, end) for state in unstarted for end in (End.FAILED, End.CANCELLED)}
    assert entries == never_sent | void | {(s, end) for s in leaving for end in CONFIRMATIONS}


def test_nothing_that_is_seen_revives_a_final_job_or_undoes_a_cancel():
    seen = [event for event in Event if event.name.startswith("SEEN")]
    assert not any(machine.allows(state, event) for state in FINAL for event in seen)
    assert {machine.after(State.CANCELLING, event) for event in seen} == {State.CANCELLING}


def test_every_live_job_can_be_cancelled():
    for state in MOVES.keys() - FINAL:
        assert machine.after(state, Event.STOP) is State.CANCELLING


def test_the_manuals_diagram_is_drawn_from_the_table():
    page = (Path(__file__).parents[2] / "docs/states.md").read_text()
    assert "stateDiagram" in page
    assert page == redrawn(page), "run: python -m jobd.state.diagram docs/states.md"
