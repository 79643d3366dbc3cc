"""Taking a rule out of jobd, and requiring that the simulation notice."""

from tests.simulation.clock import Violation
from tests.simulation.world import World


def wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


def violation_without(monkeypatch, remove_a_rule, often):
    """The first, on a seed that passes with the rule. `often` is what has to be common for it."""
    remove_a_rule(monkeypatch)
    seed, violation = next(
        (s, found) for s in range(1, 100) if (found := _violation_at(s, often, 2500))
    )
    monkeypatch.undo()
    assert _violation_at(seed, often) is None
    return violation


def _violation_at(seed, often, *time_to_settle):
    try:
        World(seed, often).run(*time_to_settle)
    except Violation as violation:
        return str(violation)
    return None
