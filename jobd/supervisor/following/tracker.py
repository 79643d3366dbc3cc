"""Following one backend's attempts from the moment that they are sent until they are gone."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from jobd.drivers import contract
from jobd.drivers.contract import (
    Accepted,
    Action,
    Gone,
    NodeSurvey,
    Phase,
    Present,
    Refused,
    Tracked,
    Unknown,
    Verb,
)
from jobd.jobdirs.records import Claim, Inspection, Markers, Purpose, Trouble
from jobd.state.job import Attempt, Holds, Job
from jobd.state.machine import Event
from jobd.supervisor.common import messages
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import CancelStrays, Inspected, Observe, Observed
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.ending import verdict
from jobd.supervisor.ending.gate import Evidence, Proved, Reaped
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.following import advice
from jobd.supervisor.following.accounting import Accounting
from jobd.supervisor.following.cancels import Cancels
from jobd.supervisor.following.folders import Folders
from jobd.supervisor.following.inspections import Inspections
from jobd.supervisor.following.polling import Polling
from jobd.supervisor.following.reboots import Reboots
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.following.trail import WAITING_PHASES, Trail
from jobd.supervisor.following.wrappers import Wrappers
from jobd.wire.states import Reason, State

_LOOK_AT_MARKERS = Action(Verb.SIGNAL, signal="URG")


class Tracker:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        on_start: Callable[[Job], None],
        on_gone: Callable[[Job, Evidence, Verdict], None],
    ) -> None:
        self._info = info
        self._settings = info.settings
        self._traits = info.traits
        self._site = books.site
        self._books = books
        self._on_start = on_start
        self._on_gone = on_gone
        self.trails: dict[int, Trail] = {}
        self.polling = Polling(info.settings, books.now.steady)
        self.inspections = Inspections(info.name, books)
        self.cancels = Cancels(info, books)
        self.accounting = Accounting(info, books)
        self.max_array = 1
        self.has_sightings = False  # An attempt has started or been listed. `Sweeps` resets it.
        self._wrappers = Wrappers(info, books)
        self.steering = Steering(
            info, books, self.trails, self.polling, self.inspections, self.cancels, self._wrappers
        )
        self._folders = Folders(info, books)
        self._reboots = Reboots(books.site, info.place is None)
        self._to_wake: list[Tracked] = []
        self._scan_at = books.now.steady

    def follow(self, job: Job, attempt: Attempt, sending: bool) -> None:
        """Begins with an attempt that is being sent now, or was sent before a restart."""
        trail = self.trails[job.id] = Trail(job, attempt, self._books)
        trail.sending = sending
        self.steering.enlist(trail)
        if not self._traits.reports_ends:
            self._folders.add(trail, markers=True)
        if attempt.attrs_due:
            self.inspections.want(trail)
        if sending:
            trail.sent_at = trail.listed_alive_at = self._books.now.steady
            return
        rebooted = attempt.submission.boot_id != self._site.boot_id
        trail.claim_unreliable = self._traits.loses_claims and rebooted and not trail.void
        if attempt.claimed_by is not None:
            self.inspections.want(trail)
        if trail.started:
            self._watch_while_it_runs(trail)
        if attempt.withdrawn:
            self.steering.withdraw(job)
        if job.stop is not None:
            self.steering.stop(job, job.stop)
        elif job.state is State.FINISHING:
            trail.doubt(self._books.steady(attempt.ended_at or self._books.now.wall))
        self.steering.set_alarm(trail)

    def forget(self, job: Job) -> None:
        if (trail := self.trails.pop(job.id, None)) is not None:
            self.steering.drop(trail)
            self.inspections.drop(trail)
            self.cancels.drop(trail)
            self._wrappers.drop(trail)
            self._folders.remove(trail)
            self._reboots.drop(trail)

    def answered(self, job: int, token: str, answer: contract.SubmitAnswer, position: int) -> None:
        if (trail := self._trail(job, token)) is None:
            return
        trail.sending = False
        if isinstance(answer, Accepted):
            if answer.native_ids:
                trail.note_native(answer.native_ids[position], None)
            trail.note_trouble(answer.warning)
            if trail.job.state is State.SUBMITTING:
                self._books.move(trail.job, Event.SEEN_QUEUED)
        else:
            # A refusal is settled like any doubt, so that a misread one cannot run a job twice.
            trail.answer = answer
            trail.take_claim |= isinstance(answer, Refused)
            self.inspections.want(trail)
            trail.doubt()
        if trail.unwanted:
            self.cancels.want(trail)
        if trail.doubt_since is not None or not self._traits.reports_ends:
            self.polling.want(self._books.now.steady)

    def reported(self, report: contract.Report) -> None:
        if isinstance(report, contract.Changed):
            self.polling.want(self._books.now.steady)
        elif isinstance(report, contract.Note):
            if job := self._books.jobs.get(report.job):
                self._books.record(job, "note", report.text[:4096])
        elif trail := self._trail(report.job, report.token):
            if trail.job.state is State.SUBMITTING:
                self._books.move(trail.job, Event.SEEN_QUEUED)
            if isinstance(report, contract.Started):
                self._read(trail, Markers(report.claim))
            else:
                self._read_claim(trail, report.claim, exited=report.exit.error is None)
                if trail.started:  # A runner can also fail on an attempt that was voided.
                    trail.note_attrs(report.attrs)
                    trail.note_markers(
                        Markers(report.claim, False, report.exit, report.failed, report.killed)
                    )
                self._conclude(trail, Reaped(report))

    def touched(self, job: int) -> None:
        if trail := self.trails.get(job):
            self.inspections.want(trail)

    def observed(self, news: Observed) -> None:
        now, began, listing = self._books.now.steady, news.effect.began, news.answer
        self._info.capabilities = news.capabilities or self._info.capabilities
        if isinstance(listing, Trouble):
            self.polling.failed(listing.message, now)
            return
        if listing.trouble is None:
            self.polling.succeeded(now)
        else:
            self.polling.failed(listing.trouble, now)
        self.max_array, self.has_sightings = listing.max_array, True
        for asked in news.effect.attempts:
            if (trail := self._trail(asked.job, asked.token)) is None:
                continue
            match listing.observations.get(asked.job, Unknown("the listing left it out")):
                case Present() as seen:
                    self._present(trail, asked, seen, began)
                case Gone() as seen:
                    survey = news.survey if asked.job in news.effect.nodes_matter else None
                    self._gone(trail, asked, seen, began, survey)
                case Unknown(why) if why:
                    self._books.explain(trail.job, Reason.BACKEND_DOWN, why, log=True)
            if trail.doubt_since is not None or now < trail.expecting_until:
                self.polling.keep_asking(trail.news_at, now)
            if not self._traits.reports_ends:
                # No notification comes from another host, and many jobs start and end at once.
                self.polling.keep_asking(max(trail.sent_at, trail.seen_to_start_at), now)
        if listing.strays:
            # Of every backend: two that share a cluster each list the other's jobs.
            jobs = self._books.jobs.values()
            live = {j.attempt.submission.token for j in jobs if j.attempt and j.ended_at is None}
            if strays := [stray for stray in listing.strays if stray.token not in live]:
                self._books.effects.append(CancelStrays(self._info.name, strays))

    def _present(self, trail: Trail, asked: Tracked, seen: Present, began: float) -> None:
        now = self._books.now.steady
        if seen.requeued:
            trail.note_copy()
            if seen.held and trail.started and not trail.job.holds:
                trail.job.holds = Holds.USER  # The copy is cancelled, so the next attempt waits.
                self._books.save_terms(trail.job)
        if seen.phase not in WAITING_PHASES:
            trail.requeued_since = None
            if trail.claim is None or (seen.phase is Phase.LEAVING and not asked.exited):
                self.inspections.want(trail)
        elif asked.claim is not None and trail.started:
            # Listings can lag behind a start, so one sighting does not show that it was requeued.
            if trail.requeued_since is None:
                trail.requeued_since = now
            if asked.exited or now - trail.requeued_since > self._settings.settle:
                trail.note_copy()
        trail.note_present(seen, began)
        if seen.phase not in WAITING_PHASES:
            trail.listed_alive_at = began
        self.steering.set_alarm(trail)
        if trail.unwanted and seen.phase is not Phase.LEAVING:
            self.cancels.again(trail)

    def _gone(
        self,
        trail: Trail,
        asked: Tracked,
        seen: Gone,
        began: float,
        survey: NodeSurvey | Trouble | None,
    ) -> None:
        trail.note_gone(seen)
        trail.doubt()
        if trail.proof.listed_gone(asked, began, seen, survey):
            self.inspections.want(trail)
        elif trail.claim is None:
            # A job that was accepted can be missing from a listing or two, and turn up.
            missing_for = self._books.now.steady - (trail.absent_since or 0)
            explained = seen.outcome or seen.array_listed or trail.take_claim
            if explained or not trail.accepted or missing_for >= self._settings.settle:
                trail.take_claim = True
            else:
                message = advice.not_listed(self._settings)
                self._books.explain(trail.job, Reason.NOT_LISTED, message, log=True)
            self.inspections.want(trail)

    def inspected(self, news: Inspected) -> None:
        for trail, inspection, found in self.inspections.results(news):
            if self.trails.get(trail.job.id) is not trail:
                continue
            if isinstance(found, Trouble):
                trail.proof.probe_failed()
                message = advice.jobs_dir_unavailable(found.message, self._info.place is not None)
                self._books.explain(trail.job, Reason.JOBS_DIR_UNAVAILABLE, message, log=True)
            else:
                self._learn(trail, inspection, found)
            if trail.job.stop and not (inspection.cancel or trail.cancel_marked):
                continue  # It began before the stop, and `.CANCEL` should precede the cancel.
            if trail.unwanted and not trail.cancels_sent and not isinstance(trail.answer, Refused):
                self.cancels.want(trail)

    def _learn(self, trail: Trail, inspection: Inspection, found: Markers) -> None:
        now = self._books.now.steady
        trail.read_as_of = trail.inspected_at
        trail.cancel_marked |= inspection.cancel
        if inspection.vacate:
            trail.notice_marked = True
            if Verb.SIGNAL in self._info.capabilities.verbs and found.exit is None:
                self._to_wake.append(trail.tracked())
        trail.note_attrs(found.attrs)
        trail.note_trouble(found.attrs_trouble)
        trail.note_written(inspection.set_attrs)
        self._read(trail, found)
        absent_for = now - (-math.inf if trail.absent_since is None else trail.absent_since)
        if absent_for < self._settings.settle and found.exit is None and not trail.void:
            # A mount's cache may be hiding its markers, and reading costs the batch system nothing.
            self.inspections.want(trail, delay=2 * self._settings.min_poll_interval)
        if not (inspection.probe_lock and trail.proof.awaits_probe()):
            return
        if found.claim is None:
            trail.proof.start_again()  # Someone removed the claim, so step 1 is undone.
            trail.claim, trail.take_claim = None, True
            self.inspections.want(trail)
            return
        where = None if trail.void else trail.whereabouts(2 * self._settings.poll_interval)
        doubt = trail.proof.doubt_after(found, where, now, self._settings)
        if doubt is None:
            self._conclude(trail, Proved(trail.proof))
            return
        if doubt is Reason.STILL_LISTED:  # It takes only another listing, with its survey.
            self.polling.want(now)
            return
        here = found.claim.boot_id == self._site.boot_id and self._info.place is None
        if doubt is Reason.NODE_DOWN and found.lock_held and here and trail.outcome is None:
            doubt = Reason.LOCK_HELD  # This very kernel has the lock, so the listing was wrong.
        if doubt in (Reason.LOCK_HELD, Reason.NODE_DOWN):
            self._reboots.look_out_for(trail)
        if doubt is not Reason.LOCK_HELD:
            self._books.move(trail.job, Event.SEEN_ENDED)
        elif trail.unwanted:
            self.cancels.again(trail)
        if trail.proof.settled_at is not None:
            self.polling.want(trail.proof.settled_at)
        if doubt is not Reason.SETTLING or self._settings.settle:
            message = advice.unconfirmed(doubt, trail, self._info)
            self._books.explain(trail.job, doubt, message, log=True)

    def _read(self, trail: Trail, found: Markers) -> None:
        if found.claim is None:
            return
        new_exit = found.exit is not None and trail.markers.exit is None
        new_claim = trail.claim is None
        self._read_claim(trail, found.claim, exited=found.exit is not None)
        if trail.started:
            trail.note_markers(found)
            self.steering.set_alarm(trail)
            if new_claim:
                self._watch_while_it_runs(trail)
        if new_exit or (new_claim and (trail.void or trail.doubt_since is not None)):
            trail.doubt()
            trail.news_at = self._books.now.steady
            self.polling.want(trail.news_at)

    def _read_claim(self, trail: Trail, claim: Claim, exited: bool) -> None:
        had_started = trail.started
        trail.note_claim(claim, exited)
        if trail.started and not had_started:
            self._reboots.started(trail)
            self.has_sightings = True
            self._on_start(trail.job)

    def _watch_while_it_runs(self, trail: Trail) -> None:
        if not self._traits.in_workers:  # A worker reports its jobs' attributes.
            self._folders.add(trail, markers=False)
        if trail.job.application and not self._wrappers.is_busy(trail):
            self._wrappers.look_later(trail)

    def wrappers_ran(self, news: messages.WrappersRan) -> None:
        trail, found = self._wrappers.result(news)
        if self.trails.get(trail.job.id) is not trail or self._wrappers.is_busy(trail):
            return
        if trail.evidence is not None and trail.evidence.holds_for(trail.job):
            self._conclude(trail, trail.evidence)
            return
        trail.evidence = None  # It has shown a sign of life while its scripts ran.
        if news.effect.purpose is Purpose.KILL:
            self.steering.force_after(
                trail, self._settings.kill_grace if found.asked_to_stop else 0
            )
        else:
            self._wrappers.look_later(trail)

    def _conclude(self, trail: Trail, evidence: Evidence) -> None:
        job = trail.job
        if job.application and trail.started:
            if trail.evidence is None:  # Its last report of usage needs the directory.
                self._wrappers.want(trail, Purpose.LOOK)
            trail.evidence = evidence
            if self._wrappers.is_busy(trail):
                return
        trail.note_result()
        if trail.started:
            if not trail.attempt.has_copy:  # Or the figures would be the copy's.
                self.accounting.want(trail.attempt, trail.tracked())
            result = verdict.of_started(job, trail.markers, trail.outcome)
            proven = trail.markers.exit is not None or trail.proof.findings.host_is_dead
            if not (proven or self._lock_is_visible(trail)):
                result = replace(result, unproven=True)
        elif trail.forgotten and not self._traits.loses_its_queue:
            result = verdict.of_forgotten(job)
        else:
            result = verdict.of_unstarted(job, trail.answer, trail.outcome)
        self.forget(job)
        self._on_gone(job, evidence, result)

    def advance(self) -> None:
        """Issues whatever the step's news has made due."""
        now, name, books = self._books.now.steady, self._info.name, self._books
        if now >= self._scan_at:
            # Notifications do not cross hosts, so scanning is the truth. It comes with a listing.
            self._scan_at = now + self._settings.poll_interval
            for trail in self.trails.values():
                still_to_void = trail.take_claim and trail.claim is None
                runs = trail.started and trail.markers.exit is None
                # A worker reports on its jobs, for as long as nothing casts doubt on them.
                is_reported = self._traits.in_workers and trail.doubt_since is None
                if still_to_void or (runs and not is_reported):
                    self.inspections.want(trail)
        for batch in (self._folders, self.inspections, self.cancels, self._wrappers):
            batch.issue()
        if self._to_wake:
            books.effects.append(messages.Control(name, _LOOK_AT_MARKERS, self._to_wake))
            self._to_wake = []
        if now >= self.polling.next_at:
            self.polling.begin(now)
            sent = [trail for trail in self.trails.values() if not trail.sending]
            nodes_matter = frozenset(trail.job.id for trail in sent if trail.nodes_matter)
            books.effects.append(Observe(name, [*map(Trail.tracked, sent)], now, nodes_matter))
        scan_at = self._scan_at if self._folders else self.polling.next_at
        books.timers.set(("poll", name), min(self.polling.next_at, scan_at))

    def _trail(self, job: int, token: str) -> Trail | None:
        trail = self.trails.get(job)
        return trail if trail and trail.attempt.submission.token == token else None

    def _lock_is_visible(self, trail: Trail) -> bool:
        here = trail.claim is not None and trail.claim.host == self._site.host
        # Two sites can both have a `login1`.
        shared = (here and self._info.place is None) or self._settings.shared_locks
        return self._traits.on_this_host or (shared and not trail.markers.lockless)
