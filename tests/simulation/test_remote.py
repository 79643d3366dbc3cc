"""Fixed seeds with lost links and late calls, and proof that the fence is needed."""

from collections import Counter

import pytest

from tests.simulation.clock import Violation
from tests.simulation.remote import Link, RemoteWorld
from tests.simulation.world import FAULTY_FOR

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(
    "seeds", [[1, 4], pytest.param(range(2, 30), marks=pytest.mark.soak)], ids=["few", "many"]
)
def test_the_promises_hold(seeds):
    faults = sum((RemoteWorld(seed).run().clock.faults for seed in seeds), Counter())
    assert faults["lost link"]
    assert faults["late call"]


def _violation(seed):
    try:
        RemoteWorld(seed, ("link lost in a call",)).run(time_to_settle=2 * FAULTY_FOR)
    except Violation as violation:
        return None if "never settled" in str(violation) else str(violation)
    return None


@pytest.mark.soak
def test_the_fence_is_needed(monkeypatch):
    monkeypatch.setattr(Link, "fence", Link.end_removals)
    seed = next(seed for seed in range(1, 100) if _violation(seed))
    monkeypatch.undo()
    assert not _violation(seed)
