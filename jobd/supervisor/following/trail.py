"""What is known of one attempt that was sent, and how each piece of evidence changes its job."""

import math
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from jobd.drivers.contract import Ending, Gone, Outcome, Phase, Present, Refused, Tracked, Unknown
from jobd.jobdirs.records import Claim, Maker, Markers
from jobd.state import machine
from jobd.state.job import Attempt, ClaimedBy, Job
from jobd.state.machine import Event
from jobd.state.sql import to_json
from jobd.supervisor.common.books import Books
from jobd.supervisor.ending.confirmation import Proof
from jobd.supervisor.ending.gate import Evidence
from jobd.supervisor.ending.nodes import Whereabouts
from jobd.supervisor.following import times
from jobd.supervisor.following.accounting import merged
from jobd.supervisor.following.clock import RunClock
from jobd.wire.hosts import expand_hosts, merged_hosts
from jobd.wire.states import Reason, State
from jobd.wire.units import format_duration
from jobd.wire.views import Usage

WAITING_PHASES = (Phase.QUEUED, Phase.BLOCKED)
_NOTHING_READ = Markers()
_ENDINGS_OF_ITS_OWN = (None, Ending.COMPLETED, Ending.FAILED)
_LEFT_ITS_ARRAY = Outcome(Ending.CANCELLED, message="it left an array whose other tasks are listed")
_STILL_LISTED = (
    "the batch system still lists it{}. If that lasts, ask the cluster's administrators about its"
    " nodes"
)


class Trail:
    """Only `job` and `attempt` are stored. The rest is found out again after a restart."""

    def __init__(self, job: Job, attempt: Attempt, books: Books) -> None:
        self.job = job
        self.attempt = attempt
        self._books = books
        self.proof = Proof(attempt)
        self.claim: Claim | None = None
        self.markers = _NOTHING_READ
        self.sending = False  # The submit call has not returned.
        self.answer: Refused | Unknown | None = None
        self.claim_unreliable = False  # A missing claim does not show that it never ran.
        self.take_claim = False
        self._blank_failed_is_drivers = False
        self.absent_since: float | None = None
        self.requeued_since: float | None = None
        self.doubt_since: float | None = None  # Since then, its end has awaited confirmation.
        self.news_at = 0.0  # The longer ago its last news, the less often it is listed.
        # These three stay unset for an attempt from before a restart.
        self.sent_at = self.listed_alive_at = self.seen_to_start_at = -math.inf
        self.claim_read_at = math.inf
        self.clock = RunClock(attempt, books)
        self.frozen = self.started and attempt.running_since is None  # As it was last listed.
        # These are on the steady clock, like the times above.
        self.attrs_at = self.unblocked_at = books.now.steady
        self.inspected_at = self.read_as_of = self.swept_at = -math.inf
        self.controlled_at = -math.inf  # A listing from before this may not show the last control.
        self.expecting_until = -math.inf  # Until then, listings come often to show that control.
        self.courtesy = False  # Its application has been asked to stop it, so force waits.
        # This is set while its application's scripts make their last report of usage.
        self.evidence: Evidence | None = None
        self.checked: dict[str, str] = {}  # What checkJob said, which outranks the attribute file.
        self._trouble: str | None = None
        self.notice_marked = False
        self.cancel_marked = False
        self.cancels_sent = 0
        self.cancel_again_at = 0.0

    @property
    def started(self) -> bool:
        return self.attempt.claimed_by is ClaimedBy.JOB

    @property
    def void(self) -> bool:
        return self.attempt.claimed_by is ClaimedBy.DAEMON

    @property
    def accepted(self) -> bool:
        return self.attempt.submission.handle is not None or self.attempt.native_id is not None

    @property
    def forgotten(self) -> bool:
        """For a void attempt: nothing else explains why the batch system no longer has it."""
        explained = self.job.stop or self.attempt.withdrawn or self.attempt.outcome or self.answer
        return self.accepted and not explained

    @property
    def unwanted(self) -> bool:
        """Whatever the batch system has of it is to be cancelled."""
        return self.job.stop is not None or self.void or self.attempt.has_copy

    @property
    def outcome(self) -> Outcome | None:
        text = self.attempt.outcome
        return msgspec.json.decode(text, type=Outcome) if text else None

    def tracked(self) -> Tracked:
        attempt, submission = self.attempt, self.attempt.submission
        return Tracked(
            attempt.job, submission.token, attempt.slot, submission.uid, submission.handle,
            attempt.native_id, self.claim, self.markers.exit is not None, attempt.nodes,
            submission.worker,
        )  # fmt: skip

    @property
    def nodes_matter(self) -> bool:
        """Whether its end could not be confirmed without asking about its nodes."""
        if not self.started or self.markers.exit is None:
            return self.started
        found = self.proof.findings
        in_doubt = self.markers.lock_held or found.doubted or found.cannot_tell or self._may_resist
        return bool(in_doubt) or len(self.attempt.nodes) > 1 or not self._knows_its_nodes

    @property
    def _exited_by_itself(self) -> bool:
        exited, stop = self.markers.exit, self.job.stop
        told_to_end = (stop and not stop.late) or (exited and (exited.stopped or exited.noticed))
        ending = outcome.ending if (outcome := self.outcome) else None
        return not told_to_end and ending in _ENDINGS_OF_ITS_OWN

    @property
    def _may_resist(self) -> bool:
        can = self._books.site.backends[self.job.backend].capabilities
        return can.reports_failed_kills and not self._exited_by_itself

    @property
    def _knows_its_nodes(self) -> bool:
        if self.claim and self.claim.nodes:
            return bool(_nodes_in(self.claim)) or len(self.attempt.nodes) > 1
        return max(len(self.attempt.nodes), 1) >= (self.attempt.submission.resources.nodes or 1)

    def whereabouts(self, watched_within: float) -> Whereabouts:
        """Its end counts as watched if it was listed as alive within so many seconds."""
        attempt = self.attempt
        ending = outcome.ending if (outcome := self.outcome) else None
        recently = self._books.now.steady - self.listed_alive_at <= watched_within
        undisturbed = not attempt.has_copy and ending is not Ending.NODE_FAILURE
        return Whereabouts(
            nodes=attempt.nodes,
            host=attempt.host,
            complete=self._knows_its_nodes,
            listed_start=attempt.listed_start,
            dead=attempt.dead_nodes,
            exited_by_itself=self._exited_by_itself,
            may_resist=self._may_resist,
            watched=undisturbed and (recently or ending is Ending.COMPLETED),
        )

    def doubt(self, since: float | None = None) -> None:
        """It has ended, or been told to, and that is yet to be confirmed."""
        if self.doubt_since is None:
            self.news_at = self._books.now.steady
            self.doubt_since = self.news_at if since is None else since

    def note_native(self, native_id: str | None, native_state: str | None) -> None:
        attempt = self.attempt
        known = (native_id or attempt.native_id, native_state or attempt.native_state)
        if known != (attempt.native_id, attempt.native_state):
            attempt.native_id, attempt.native_state = known
            self._books.save_attempt(attempt)

    def _note_nodes(self, seen: Present | Gone) -> None:
        """Nodes only add up, since a listing may show just those that it has yet to leave."""
        attempt = self.attempt
        if attempt.has_copy or self.void:
            return
        nodes = merged_hosts(attempt.nodes, seen.nodes) if seen.nodes else attempt.nodes
        # The latest, since a start is put off while a node boots for it.
        start = max(filter(None, (attempt.listed_start, seen.started_at)), default=None)
        if (nodes, start) != (attempt.nodes, attempt.listed_start):
            attempt.nodes, attempt.listed_start = nodes, start
            self._books.save_attempt(attempt)

    def note_copy(self, ended: Outcome | None = None) -> None:
        """The batch system has queued it again. `ended` is how that copy ended, if it has."""
        attempt = self.attempt
        if self.started and not attempt.has_copy:
            # jobd cancels a copy only once it knows of it, so this cancel is someone else's.
            cancelled = ended is not None and ended.ending is Ending.CANCELLED
            attempt.has_copy, attempt.outcome = True, to_json(ended) if cancelled else None
            self._books.save_attempt(attempt)
        self.doubt()

    def note_dead(self, nodes: Iterable[str], why: str | None = None) -> None:
        attempt = self.attempt
        if new := [name for name in nodes if name not in attempt.dead_nodes]:
            attempt.dead_nodes = (*attempt.dead_nodes, *new)
            self._books.save_attempt(attempt)
            if why:
                self._books.record(self.job, "note", f"{why}: {', '.join(new)}"[:4096])

    def note_present(self, seen: Present, listing_began: float) -> None:
        job, books = self.job, self._books
        self.proof.start_again()
        self.absent_since = None
        self.note_native(seen.native_id, seen.native_state)
        if seen.phase not in WAITING_PHASES:
            self._note_nodes(seen)
        if self.attempt.outcome is not None and not self.attempt.has_copy and not self.void:
            self.attempt.outcome = None  # It had not ended after all.
            books.save_attempt(self.attempt)
        if self.unwanted or self.markers.exit is not None:
            word = f" as {seen.native_state}" if seen.native_state else ""
            books.explain(job, Reason.STILL_LISTED, _STILL_LISTED.format(word), False)
            return
        self.doubt_since = None
        if self.started:
            self.frozen = seen.phase is Phase.SUSPENDED
            books.move(job, Event.SEEN_SUSPENDED if self.frozen else Event.SEEN_RUNNING)
            self._note_times(seen, listing_began)
            if notice := self.attempt.notice:
                books.explain(job, notice.reason, notice.message, False)
            else:
                books.explain(job, None, None, False)
        else:
            event = Event.SEEN_BLOCKED if seen.phase is Phase.BLOCKED else Event.SEEN_QUEUED
            reason = Reason.BATCH_SYSTEM if seen.why else None
            if job.state is not State.BLOCKED:
                self.unblocked_at = books.now.steady
            if machine.allows(job.state, event) and not books.move(job, event, reason, seen.why):
                books.explain(job, reason, seen.why, False)

    def _note_times(self, seen: Present, listing_began: float) -> None:
        """This must come before `listed_alive_at` moves on."""
        is_current = listing_began >= self.controlled_at and not self.job.wishes
        if self.frozen:
            # Without the batch system's count, it may have been frozen since the last listing.
            self.clock.stop(self.listed_alive_at if seen.run_time is None else None)
        elif is_current and self.clock.start():
            self.attrs_at = self._books.now.steady
        if seen.run_time is not None:
            self.clock.correct(seen.run_time, listing_began)
        # A row that waits is a copy's, which has not had the changes made to the running one.
        if is_current and seen.time_limit is not None and seen.phase not in WAITING_PHASES:
            self._follow_limit(seen.time_limit)

    def _follow_limit(self, listed: float) -> None:
        """A limit that differs from the one that jobd sent was set by someone on purpose."""
        attempt, granted = self.attempt, self.job.granted
        if (own := attempt.sent_limit or attempt.submission.resources.time_limit) is None:
            return
        unit = self._books.site.backends[self.job.backend].capabilities.time_limit_unit
        limit = own if listed == math.ceil(own / unit) * unit else listed
        if limit != (granted.time_limit or math.inf):
            attempt.granted = replace(granted, time_limit=None if limit == math.inf else limit)
            self._books.save_attempt(attempt)
            words = "none" if limit == math.inf else format_duration(limit)
            self._books.record(
                self.job, "note", f"its time limit in the batch system is now {words}"
            )

    def note_gone(self, seen: Gone) -> None:
        if self.absent_since is None:
            self.absent_since = self._books.now.steady
        self.requeued_since = None
        self._blank_failed_is_drivers = seen.blank_failed_is_ours
        self.note_native(seen.native_id, seen.native_state)
        if seen.requeued:
            self.note_copy(seen.outcome)
        self._note_nodes(seen)
        outcome = seen.outcome
        if seen.array_listed and not (self.started or self.attempt.outcome):
            outcome = outcome or _LEFT_ITS_ARRAY
        # How a copy ended says nothing of the attempt.
        if outcome is not None and not self.attempt.has_copy and not self.void:
            self.attempt.outcome = to_json(outcome)
            self._books.save_attempt(self.attempt)

    def note_claim(self, claim: Claim, exited: bool) -> None:
        attempt, books = self.attempt, self._books
        if exited and self.void and claim.maker is not Maker.DAEMON:
            attempt.claimed_by = None  # The daemon won the claim only since the job removed it.
            self.proof.start_again()  # What listings said of its end was taken to be about a copy.
        if claim.maker is Maker.DAEMON and (self.started or self.claim_unreliable):
            claim = Claim(Maker.FRAME, node=attempt.host)  # Its own claim has been lost.
        if self.claim is None:
            self.claim_read_at = books.now.steady
        self.claim = claim
        if attempt.claimed_by is not None:
            return
        books.save_attempt(attempt)
        if claim.maker is Maker.DAEMON:
            attempt.claimed_by = ClaimedBy.DAEMON
            return
        attempt.claimed_by = ClaimedBy.JOB
        attempt.host = claim.node or claim.host
        named = merged_hosts((attempt.host,) if attempt.host else (), _nodes_in(claim))
        attempt.nodes = merged_hosts(named, attempt.nodes) if attempt.nodes else named
        if self.outcome == _LEFT_ITS_ARRAY:
            attempt.outcome = None  # It ran after all, and its row was purged before the others.
        attempt.stdout, attempt.stderr = claim.stdout, claim.stderr
        attempt.started_at = times.start(claim, attempt.submission.created_at, books.now.wall)
        self.seen_to_start_at = books.now.steady
        self.clock.start()
        self.attrs_at = books.now.steady
        books.move(self.job, Event.SEEN_RUNNING)

    def note_markers(self, markers: Markers) -> None:
        """An exit that was once read is not forgotten."""
        if markers.failed == "" and self._blank_failed_is_drivers:
            markers = replace(markers, failed=None)
        if markers.exit is not None or self.markers.exit is None:
            self.markers = markers
        if markers.requeued:
            self.note_copy()
        attempt, now = self.attempt, self._books.now.wall
        if markers.exit is not None and attempt.ended_at is None:
            attempt.started_at, attempt.ended_at = times.span(
                markers, attempt.submission.created_at, attempt.started_at or now, now
            )
            self._books.save_attempt(attempt)
        if markers.exit is not None:
            self._books.move(self.job, Event.SEEN_ENDED)

    def note_attrs(self, found: Mapping[str, str] | None) -> None:
        if found is not None:
            # The file does not have those yet that were set from outside.
            own = {key: value for key, value in found.items() if key not in self.attempt.attrs_due}
            if self._books.set_attrs(self.job, own | self.checked):
                self.attrs_at = self._books.now.steady

    def note_written(self, attrs: Mapping[str, str]) -> None:
        for key, value in attrs.items():
            if self.attempt.attrs_due.get(key) == value:
                del self.attempt.attrs_due[key]
                self._books.save_attempt(self.attempt)

    def note_trouble(self, message: str | None) -> None:
        """For what the owner should hear of once, and that changes nothing."""
        if message is not None and message != self._trouble:
            self._trouble = message
            self._books.record(self.job, "note", message)

    def note_result(self) -> None:
        """Once the attempt is confirmed gone."""
        attempt, exited, outcome = self.attempt, self.markers.exit, self.outcome
        if exited is not None:
            attempt.exit_code, attempt.signal = exited.code, exited.signal
        elif outcome is not None and self.started:
            attempt.signal = outcome.signal
        measured = merged(exited.usage if exited else Usage(), attempt.usage)
        attempt.usage = merged(measured, outcome.usage) if outcome else measured


def _nodes_in(claim: Claim) -> tuple[str, ...]:
    """None of them if the list cannot be read, since a job can write anything there."""
    try:
        return expand_hosts(claim.nodes) if claim.nodes else ()
    except ValueError:
        return ()
