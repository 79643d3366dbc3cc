"""The rule for knowing that an attempt is gone.

Batch systems report jobs gone while their processes run, so their word is one step of four.
The order matters, and any sign of life starts it again:

1. See the claim, or take it.
2. A listing that began after that says "gone".
3. Nothing holds the lock.
4. Read the markers, and clear each of its nodes: see `nodes.py`. A started attempt with no exit
   marker, or with a node that has just returned, must look the same once `settle` has passed.

Nothing here is stored: after a restart the proof begins again.
"""

from enum import Enum, auto

from jobd.config import BackendSettings
from jobd.drivers.contract import Gone, NodeSurvey, Tracked
from jobd.jobdirs.records import Markers, Trouble
from jobd.state.job import Attempt
from jobd.supervisor.ending.nodes import Findings, NodeCheck, Whereabouts
from jobd.wire.states import Reason

_NOT_ASKED = Trouble("jobd has yet to ask")
_NO_FINDINGS = Findings()


class _Next(Enum):
    LISTING = auto()
    PROBE = auto()
    PROBE_RESULT = auto()


class Proof:
    """How far one attempt has got. Once it is `complete`, it is evidence for the gate."""

    __slots__ = (
        "_had_exited", "_listed_at", "_next", "_nodes", "_written_off", "attempt", "complete",
        "findings", "settled_at", "survey",
    )  # fmt: skip

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._nodes = NodeCheck()
        self.start_again()

    def start_again(self) -> None:
        self.complete = False
        self._nodes.start_again()
        self._next = _Next.LISTING
        self._listed_at = 0.0
        self._written_off = self._had_exited = False
        self.survey: NodeSurvey | Trouble = _NOT_ASKED
        self.findings = _NO_FINDINGS
        self.settled_at: float | None = None

    def listed_gone(
        self, asked: Tracked, began: float, gone: Gone, survey: NodeSurvey | Trouble | None
    ) -> bool:
        """Steps 1 and 2. Says whether the lock and markers are now to be read.

        `survey` is of its nodes, and was begun after this listing had ended.
        """
        if asked.claim is None:
            return False  # The frame could have started just after this listing.
        if self._next is _Next.PROBE_RESULT:
            return False  # The probe under way belongs to an earlier listing.
        self._next, self._listed_at, self._had_exited = _Next.PROBE, began, asked.exited
        self._written_off, self.survey = gone.node_down, survey or _NOT_ASKED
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
        self, markers: Markers, where: Whereabouts | None, now: float, settings: BackendSettings
    ) -> Reason | None:
        """Steps 3 and 4. The doubt that remains, or None: the attempt is gone.

        `where` is None for a void attempt, which ran nowhere.
        """
        self._next = _Next.LISTING
        doubt = self._doubt(markers, where, now, settings)
        self.complete = doubt is None
        return doubt

    def _doubt(
        self, markers: Markers, where: Whereabouts | None, now: float, settings: BackendSettings
    ) -> Reason | None:
        locked = markers.lock_held is not False
        if where is None:
            return Reason.LOCK_HELD if locked else None
        host_is_clear = markers.exit is not None and not locked
        found = self.findings = self._nodes.judge(
            where, host_is_clear, self._written_off, self.survey, self._listed_at, settings
        )
        if found.doubted or (locked and not found.host_is_dead):
            self.settled_at = None
            return Reason.NODE_DOWN if found.doubted else Reason.LOCK_HELD
        if found.cannot_tell:
            return Reason.BACKEND_DOWN
        if markers.exit is not None and not found.may_linger:
            # It may have exited only after that survey, and since one of its nodes was cut off.
            return Reason.STILL_LISTED if len(where.nodes) > 1 and not self._had_exited else None
        if self.settled_at is None:
            self.settled_at = now + settings.settle
            return Reason.SETTLING
        return None if self._listed_at >= self.settled_at else Reason.SETTLING
