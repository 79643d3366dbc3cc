"""Taking a rule out of jobd, and requiring that the simulation notice."""

from tests.simulation.clock import Violation
from tests.simulation.world import World

_KNOWN_SEEDS = {
    "a_reboot_proves_nothing": 10,
    "a_retry_ignores_removals": 7,
    "an_absence_that_nobody_saw_is_ruled_out": 6,
    "dependencies_are_met_for_good": 8,
    "late_markers_are_not_awaited": 4,
    "no_answer_is_a_refusal": 5,
    "priorities_may_cross": 17,
    "silence_confirms": 14,
    "the_last_report_is_not_awaited": 5,
    "the_lock_is_not_probed": 3,
    "wishes_die_with_the_daemon": 3,
}
_SHORT_WAIT = 2500


def wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


def seeds_for(remove_a_rule, seeds=range(1, 100)):
    """One that showed the fault before comes first. If it no longer does, the rest follow."""
    return sorted(seeds, key=lambda seed: seed != _KNOWN_SEEDS.get(remove_a_rule.__name__))


def violation_without(monkeypatch, remove_a_rule, often, stalls=False):
    """The first, on a seed that passes with the rule. `often` is what has to be common for it."""

    def search(seed):
        found = _violation_at(seed, often, _SHORT_WAIT)
        # A job that only waits for its retry can outlast the short wait.
        is_for_a_node = stalls and found and ("node-down" in found or "lock-held" in found)
        mere_wait = found and "never settled" in found and not is_for_a_node
        return _violation_at(seed, often) if mere_wait else found

    remove_a_rule(monkeypatch)
    seed, violation = next((s, found) for s in seeds_for(remove_a_rule) if (found := search(s)))
    monkeypatch.undo()
    with_the_rule = _violation_at(seed, often, *[_SHORT_WAIT] * stalls)
    assert with_the_rule is None, f"seed {seed}: {with_the_rule}"
    return violation


def _violation_at(seed, often, *time_to_settle):
    try:
        World(seed, often).run(*time_to_settle)
    except Violation as violation:
        return str(violation)
    return None
