"""What is known of one attempt that was sent, and how each piece of evidence changes its job."""

import math
from collections.abc import Mapping

import msgspec

from jobd.drivers.contract import Gone, Outcome, Phase, Present, Refused, Tracked, Unknown
from jobd.jobdirs.records import Claim, Maker, Markers
from jobd.state import machine
from jobd.state.job import Attempt, ClaimedBy, Job
from jobd.state.machine import Event
from jobd.state.sql import to_json
from jobd.supervisor.accounting import merged
from jobd.supervisor.books import Books
from jobd.supervisor.confirmation import Proof
from jobd.wire.states import Reason, State
from jobd.wire.views import Usage

_NOTHING_READ = Markers()


class Trail:
    """Only `job` and `attempt` are stored. The rest is found out again after a restart."""

    def __init__(self, job: Job, attempt: Attempt, books: Books) -> None:
        self.job = job
        self.attempt = attempt
        self._books = books
        self.proof = Proof()
        self.claim: Claim | None = None
        self.markers = _NOTHING_READ
        self.sending = False  # The submit call has not returned.
        self.answer: Refused | Unknown | None = None
        self.claim_unreliable = False  # A missing claim does not show that it never ran.
        self.take_claim = False
        self._blank_failed_is_drivers = False
        self.absent_since: float | None = None
        self.requeued_since: float | None = None
        self.doubt_since: float | None = None  # It has ended or been told to, unconfirmed.
        self.news_at = 0.0
        # On the steady clock, like the times above.
        now, since, notice = books.now.steady, attempt.running_since, attempt.notice
        self.running_since = None if since is None else books.steady(since)
        self.noticed_at = books.steady(notice.at) if notice else now
        self.attrs_at = self.unblocked_at = now
        self.inspected_at = self.read_as_of = -math.inf
        self.expecting_until = -math.inf  # A control was sent, and should show in a listing.
        self.courtesy = False  # Its application has been asked to stop it, so force waits.
        self.last_visit = False
        self.checked: dict[str, str] = {}  # From checkJob. The file may have an earlier attempt's.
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
            attempt.native_id, self.claim, self.markers.exit is not None,
        )  # fmt: skip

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

    def note_present(self, seen: Present) -> None:
        job, books = self.job, self._books
        self.proof.start_again()
        self.absent_since = None
        self.note_native(seen.native_id, seen.native_state)
        if self.attempt.outcome is not None and not self.attempt.has_copy and not self.void:
            self.attempt.outcome = None  # It had not ended after all.
            books.save_attempt(self.attempt)
        if self.unwanted or self.markers.exit is not None:
            word = f" as {seen.native_state}" if seen.native_state else ""
            books.explain(job, Reason.STILL_LISTED, f"the batch system still lists it{word}", False)
            return
        self.doubt_since = None
        if self.started:
            suspended = seen.phase is Phase.SUSPENDED
            books.move(job, Event.SEEN_SUSPENDED if suspended else Event.SEEN_RUNNING)
            self._run_clock(not suspended)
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

    def note_gone(self, seen: Gone) -> None:
        if self.absent_since is None:
            self.absent_since = self._books.now.steady
        self.requeued_since = None
        self._blank_failed_is_drivers = seen.blank_failed_is_ours
        self.note_native(seen.native_id, seen.native_state)
        # How a copy ended says nothing of the attempt.
        if seen.outcome is not None and not self.attempt.has_copy and not self.void:
            self.attempt.outcome = to_json(seen.outcome)
            self._books.save_attempt(self.attempt)

    def note_claim(self, claim: Claim, exited: bool) -> None:
        attempt, books = self.attempt, self._books
        if exited and self.void and claim.maker is not Maker.DAEMON:
            attempt.claimed_by = None  # The daemon won the claim only since the job removed it.
            self.proof.start_again()  # What listings said of its end was taken to be about a copy.
        if claim.maker is Maker.DAEMON and (self.started or self.claim_unreliable):
            claim = Claim(Maker.FRAME, node=attempt.host)  # Its own claim has been lost.
        self.claim = claim
        if attempt.claimed_by is not None:
            return
        books.save_attempt(attempt)
        if claim.maker is Maker.DAEMON:
            attempt.claimed_by = ClaimedBy.DAEMON
            return
        attempt.claimed_by = ClaimedBy.JOB
        attempt.host = claim.node or claim.host
        attempt.stdout, attempt.stderr = claim.stdout, claim.stderr
        attempt.started_at = self._plausible(claim.at, attempt.submission.created_at)
        self._run_clock(True)
        books.move(self.job, Event.SEEN_RUNNING)

    def note_markers(self, markers: Markers) -> None:
        """An exit that was once read is not forgotten."""
        if markers.failed == "" and self._blank_failed_is_drivers:
            markers = msgspec.structs.replace(markers, failed=None)
        if markers.exit is not None or self.markers.exit is None:
            self.markers = markers
        if markers.exit is not None and self.attempt.ended_at is None:
            self.attempt.ended_at = self._plausible(markers.exit.at, self.attempt.started_at or 0)
            self._books.save_attempt(self.attempt)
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

    def _run_clock(self, running: bool) -> None:
        attempt, now = self.attempt, self._books.now
        if running == (self.running_since is not None):
            return
        if self.running_since is not None:
            attempt.ran_before += now.steady - self.running_since
        attempt.running_since, self.running_since = now if running else (None, None)
        self.attrs_at = now.steady
        self._books.save_attempt(attempt)

    def _plausible(self, remote_time: float | None, earliest: float) -> float:
        now = self._books.now.wall
        return now if remote_time is None else min(max(remote_time, earliest), now)
