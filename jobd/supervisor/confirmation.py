"""The rule for knowing that an attempt is gone.

Batch systems report jobs gone while their processes run, so their word is one step of four.
The order matters, and any sign of life starts it again:

1. See the claim, or take it.
2. A listing that began after that says "gone".
3. Nothing holds the lock.
4. Read the markers. A started attempt with no exit marker must look the same once `settle` has
   passed, and its node must not be down.

Nothing here is stored: after a restart the proof begins again.
"""

from enum import Enum, auto

from jobd.config import BackendSettings
from jobd.drivers.contract import Gone, Tracked
from jobd.jobdirs.records import Markers
from jobd.wire.states import Reason


class _Next(Enum):
    LISTING = auto()
    PROBE = auto()
    PROBE_RESULT = auto()


class Proof:
    __slots__ = ("_down_since", "_listed_at", "_next", "settled_at")

    def __init__(self) -> None:
        self.start_again()

    def start_again(self) -> None:
        self._next = _Next.LISTING
        self._listed_at = 0.0
        self._down_since: float | None = None
        self.settled_at: float | None = None

    def listed_gone(self, asked: Tracked, began: float, gone: Gone) -> bool:
        """Steps 1 and 2. Says whether the lock and markers are now to be read."""
        if asked.claim is None:
            return False  # The frame could have started just after this listing.
        if self._next is _Next.PROBE_RESULT:
            return False  # The probe under way belongs to an earlier listing.
        self._next, self._listed_at = _Next.PROBE, began
        if not gone.node_down:
            self._down_since = None
        elif self._down_since is None:
            self._down_since = began
        return True

    def begin_probe(self) -> bool:
        """Says whether an inspection that begins now is to probe the lock."""
        if self._next is _Next.LISTING:
            return False
        self._next = _Next.PROBE_RESULT
        return True

    def awaits_probe(self) -> bool:
        return self._next is _Next.PROBE_RESULT

    def probe_failed(self) -> None:
        self._next = _Next.LISTING

    def doubt_after(
        self, markers: Markers, void: bool, now: float, settings: BackendSettings
    ) -> Reason | None:
        """Steps 3 and 4. The doubt that remains, or None: the attempt is gone."""
        self._next = _Next.LISTING
        if markers.lock_held is not False:
            self.start_again()
            return Reason.LOCK_HELD
        if void or markers.exit is not None:
            return None
        if self._down_since is not None and now - self._down_since < settings.node_down_after:
            self.settled_at = None  # Its processes may die only some time after it returns.
            return Reason.NODE_DOWN
        if self.settled_at is None:
            self.settled_at = now + settings.settle
            return Reason.SETTLING
        return None if self._listed_at >= self.settled_at else Reason.SETTLING
