"""What Grid Engine's state letters mean."""

from jobd.drivers.contract import Phase
from jobd.drivers.rows import Progress

ENDED = "z"  # The master remembers the last few jobs that have left.

# A state is a set of letters. The first of these that it has decides.
_MEANINGS = (
    ("dx", Phase.LEAVING, None),
    ("E", Phase.BLOCKED, "it could not start, and waits for a release or a cancel"),
    ("s", Phase.SUSPENDED, None),
    ("S", Phase.SUSPENDED, "its queue is suspended"),
    ("T", Phase.SUSPENDED, "its node is overloaded"),
    ("rt", Phase.RUNNING, None),
    ("h", Phase.BLOCKED, "it is held, or waits for another job"),
    ("qw", Phase.QUEUED, None),
)
_KNOWN = {"R"}.union(*(letters for letters, _, _ in _MEANINGS))


def phase(state: str) -> tuple[Phase, str | None]:
    """The phase, and why the job is not moving."""
    if _KNOWN.issuperset(state):
        for letters, found, why in _MEANINGS:
            if set(letters) & set(state):
                return found, why
    return Phase.UNFAMILIAR, f"jobd does not know Grid Engine's state {state}"


def progress(state: str) -> Progress:
    if state == ENDED:
        return Progress.ENDED
    return Progress.WAITING if "q" in state else Progress.STARTED
