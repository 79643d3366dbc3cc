"""Following one backend's attempts from the moment that they are sent until they are gone."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from jobd.drivers import contract
from jobd.drivers.contract import Accepted, Gone, Phase, Present, Refused, Tracked, Unknown
from jobd.jobdirs.layout import SHARD_SIZE
from jobd.jobdirs.records import Inspection, Markers, Trouble
from jobd.state.job import Attempt, Job, Stop
from jobd.state.machine import Event
from jobd.supervisor import verdict
from jobd.supervisor.accounting import Accounting
from jobd.supervisor.books import Books
from jobd.supervisor.errands import Cancels, Inspections
from jobd.supervisor.messages import CancelStrays, Inspected, Observe, Observed, Watch
from jobd.supervisor.polling import Polling
from jobd.supervisor.site import BackendInfo, Site
from jobd.supervisor.trail import Trail
from jobd.supervisor.verdict import Verdict
from jobd.wire.states import Reason, State
from jobd.wire.units import format_duration

_WAITING_PHASES = (Phase.QUEUED, Phase.BLOCKED)
# How long a cancel waits for `.CANCEL` to be written, which a hung mount must not prevent.
_MARK_PATIENCE = 2.0


class Tracker:
    def __init__(
        self,
        info: BackendInfo,
        site: Site,
        books: Books,
        on_start: Callable[[Job], None],
        on_gone: Callable[[Job, Verdict], None],
    ) -> None:
        self._info = info
        self._settings = info.settings
        self._site = site
        self._books = books
        self._on_start = on_start
        self._on_gone = on_gone
        self.trails: dict[int, Trail] = {}
        self.polling = Polling(info.settings, books.now.steady)
        self.inspections = Inspections(info.name, books)
        self.cancels = Cancels(info, books)
        self.accounting = Accounting(info, books)
        self.max_array = 1
        self._shards = Counter[tuple[int, int]]()
        self._watched: frozenset[tuple[int, int]] = frozenset()
        self._scan_at = books.now.steady

    def follow(self, job: Job, attempt: Attempt, sending: bool) -> None:
        """Begins with an attempt that is being sent now, or was sent before a restart."""
        trail = self.trails[job.id] = Trail(job, attempt, self._books)
        trail.sending = sending
        if not self._info.local:
            self._shards[_shard_of(job)] += 1
        if sending:
            return
        rebooted = attempt.submission.boot_id != self._site.boot_id
        trail.claim_unreliable = self._info.local and rebooted and not trail.void
        if attempt.claimed_by is not None:
            self.inspections.want(trail)
        if job.stop is not None:
            self.stop(job, job.stop)
        elif job.state is State.FINISHING:
            self._doubt(trail, self._books.steady(attempt.ended_at or self._books.now.wall))
        self._set_time_limit(trail)

    def forget(self, job: Job) -> None:
        if (trail := self.trails.pop(job.id, None)) is None:
            return
        self.inspections.drop(trail)
        self.cancels.drop(trail)
        self._books.timers.cancel(("limit", job.id))
        if not self._info.local:
            self._shards[_shard_of(job)] -= 1
            if not self._shards[_shard_of(job)]:
                del self._shards[_shard_of(job)]

    def stop(self, job: Job, stop: Stop) -> None:
        trail = self.trails[job.id]
        trail.take_claim = True
        self._doubt(trail, self._books.steady(stop.at))
        self.inspections.want(trail)
        self.cancels.want(trail, delay=_MARK_PATIENCE)

    def answered(self, job: int, token: str, answer: contract.SubmitAnswer) -> None:
        if (trail := self._trail(job, token)) is None:
            return
        trail.sending = False
        if isinstance(answer, Accepted):
            if answer.native_ids:
                trail.note_native(answer.native_ids[trail.attempt.slot], None)
            if trail.job.state is State.SUBMITTING:
                self._books.move(trail.job, Event.SEEN_QUEUED)
        else:
            # A refusal is settled like any doubt, so that a misread one cannot run a job twice.
            trail.answer = answer
            trail.take_claim |= isinstance(answer, Refused)
            self.inspections.want(trail)
            self._doubt(trail)
        if trail.unwanted:
            self.cancels.want(trail)
        if trail.doubt_since is not None:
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
                trail.note_claim(report.claim)
                trail.note_markers(
                    Markers(report.claim, False, report.exit, report.failed, report.killed)
                )
                self._conclude(trail)

    def touched(self, job: int) -> None:
        if trail := self.trails.get(job):
            self.inspections.want(trail)

    def observed(self, news: Observed) -> None:
        now, listing = self._books.now.steady, news.answer
        if isinstance(listing, Trouble):
            self.polling.failed(listing.message, now)
            return
        self.polling.succeeded(now)
        self.max_array = listing.max_array
        for asked in news.effect.attempts:
            if (trail := self._trail(asked.job, asked.token)) is None:
                continue
            match listing.observations.get(asked.job, Unknown("the listing left it out")):
                case Present() as seen:
                    self._present(trail, asked, seen)
                case Gone() as seen:
                    self._gone(trail, asked, seen, news.effect.began)
                case Unknown(why):
                    self._books.explain(trail.job, Reason.BACKEND_DOWN, why, log=True)
            if trail.doubt_since is not None:
                self.polling.keep_asking(trail.news_at, now)
        if listing.strays:
            live = {trail.attempt.submission.token for trail in self.trails.values()}
            if strays := [stray for stray in listing.strays if stray.token not in live]:
                self._books.effects.append(CancelStrays(self._info.name, strays))

    def _present(self, trail: Trail, asked: Tracked, seen: Present) -> None:
        now = self._books.now.steady
        if seen.phase not in _WAITING_PHASES:
            trail.requeued_since = None
            if trail.claim is None or (seen.phase is Phase.LEAVING and not asked.exited):
                self.inspections.want(trail)
        elif asked.claim is not None and trail.started:
            # Listings can lag behind a start, so one sighting does not show that it was requeued.
            if trail.requeued_since is None:
                trail.requeued_since = now
            if asked.exited or now - trail.requeued_since > self._settings.settle:
                trail.attempt.has_copy = True
                self._books.save_attempt(trail.attempt)
                self._doubt(trail)
        trail.note_present(seen)
        self._set_time_limit(trail)
        if trail.unwanted and seen.phase is not Phase.LEAVING:
            self.cancels.again(trail)

    def _gone(self, trail: Trail, asked: Tracked, seen: Gone, began: float) -> None:
        trail.note_gone(seen)
        self._doubt(trail)
        if trail.proof.listed_gone(asked, began, seen):
            self.inspections.want(trail)
        elif trail.claim is None:
            # A job that was accepted can be missing from a listing or two, and turn up.
            missing_for = self._books.now.steady - (trail.absent_since or 0)
            if seen.outcome or not trail.accepted or missing_for >= self._settings.settle:
                trail.take_claim = True
            else:
                message = "the batch system does not list it; jobd waits for it to turn up"
                self._books.explain(trail.job, Reason.NOT_LISTED, message, log=True)
            self.inspections.want(trail)

    def inspected(self, news: Inspected) -> None:
        for trail, inspection, found in self.inspections.results(news):
            if self.trails.get(trail.job.id) is not trail:
                continue
            if isinstance(found, Trouble):
                trail.proof.probe_failed()
                self._books.explain(trail.job, Reason.JOBS_DIR_UNAVAILABLE, found.message, True)
            else:
                self._learn(trail, inspection, found)
            if trail.unwanted and not trail.cancels_sent and not isinstance(trail.answer, Refused):
                self.cancels.want(trail)

    def _learn(self, trail: Trail, inspection: Inspection, found: Markers) -> None:
        now = self._books.now.steady
        trail.cancel_marked |= inspection.cancel
        self._read(trail, found)
        if not (inspection.probe_lock and trail.proof.awaits_probe()):
            return
        if found.claim is None:
            trail.proof.start_again()  # Someone removed the claim, so step 1 is undone.
            trail.claim, trail.take_claim = None, True
            self.inspections.want(trail)
            return
        doubt = trail.proof.doubt_after(found, trail.void, now, self._settings)
        if doubt is None:
            self._conclude(trail)
            return
        if doubt is not Reason.LOCK_HELD:
            self._books.move(trail.job, Event.SEEN_ENDED)
        elif trail.unwanted:
            self.cancels.again(trail)
        if trail.proof.settled_at is not None:
            self.polling.want(trail.proof.settled_at)
        self._books.explain(trail.job, doubt, self._words_for(doubt, trail), log=True)

    def _read(self, trail: Trail, found: Markers) -> None:
        if found.claim is None:
            return
        new_exit = found.exit is not None and trail.markers.exit is None
        new_claim = trail.claim is None
        trail.note_claim(found.claim)
        if trail.started:
            trail.note_markers(found)
            self._on_start(trail.job)
            self._set_time_limit(trail)
        if new_exit or (new_claim and trail.doubt_since is not None):
            self._doubt(trail)
            trail.news_at = self._books.now.steady
            self.polling.want(trail.news_at)

    def _conclude(self, trail: Trail) -> None:
        job = trail.job
        trail.note_result()
        if trail.started:
            self.accounting.want(trail.attempt, trail.tracked())
            result = verdict.of_started(job, trail.markers, trail.outcome)
            if trail.markers.exit is None and not self._lock_is_visible(trail):
                result = verdict.unproven(result)
        elif trail.accepted and not (self._info.local or job.stop or trail.outcome or trail.answer):
            result = verdict.of_forgotten(job)
        else:
            result = verdict.of_unstarted(job, trail.answer, trail.outcome)
        self.forget(job)
        self._on_gone(job, result)

    def advance(self) -> None:
        """Issues whatever the step's news has made due."""
        now, name, books = self._books.now.steady, self._info.name, self._books
        if now >= self._scan_at and not self._info.local:
            # Notifications do not cross hosts, so scanning is the truth. It comes with a listing.
            self._scan_at = now + self._settings.poll_interval
            for trail in self.trails.values():
                if trail.started and trail.markers.exit is None:
                    self.inspections.want(trail)
        if self._shards.keys() != self._watched:
            self._watched = frozenset(self._shards)
            books.effects.append(Watch(name, self._watched))
        self.inspections.issue()
        self.cancels.issue()
        if now >= self.polling.next_at:
            self.polling.begin(now)
            asked = [trail.tracked() for trail in self.trails.values() if not trail.sending]
            books.effects.append(Observe(name, asked, now))
        scan_at = self._scan_at if self._shards else self.polling.next_at
        books.timers.set(("poll", name), min(self.polling.next_at, scan_at))

    def _trail(self, job: int, token: str) -> Trail | None:
        trail = self.trails.get(job)
        return trail if trail and trail.attempt.submission.token == token else None

    def _doubt(self, trail: Trail, since: float | None = None) -> None:
        if trail.doubt_since is None:
            trail.news_at = self._books.now.steady
            trail.doubt_since = trail.news_at if since is None else since

    def _set_time_limit(self, trail: Trail) -> None:
        """Batch systems round limits up and enforce them late. A runner needs no help."""
        if trail.job.resources.time_limit is None or self._info.local:
            return
        key, left = ("limit", trail.job.id), trail.time_left()
        if left is None:
            self._books.timers.cancel(key)
        else:
            when = self._books.now.steady + left
            self._books.timers.set(key, when, partial(self._out_of_time, trail.job))

    def _out_of_time(self, job: Job) -> None:
        if job.state is State.RUNNING:
            job.stop = Stop(
                Reason.TIME_LIMIT, self._books.now.wall, verdict.time_limit_message(job)
            )
            self._books.move(job, Event.STOP, job.stop.reason, job.stop.message)
            self.stop(job, job.stop)

    def _lock_is_visible(self, trail: Trail) -> bool:
        here = trail.claim is not None and trail.claim.host == self._site.host
        shared = here or self._settings.shared_locks
        return self._info.local or (shared and not trail.markers.lockless)

    def _words_for(self, doubt: Reason, trail: Trail) -> str:
        if doubt is Reason.LOCK_HELD:
            return "the batch system says that it is gone, but a process still holds its lock"
        if doubt is Reason.NODE_DOWN:
            return f"its node {trail.attempt.host} is down, so its processes may be alive"
        settle = format_duration(self._settings.settle)
        return f"it is gone with no exit marker; jobd looks again after {settle}"


def _shard_of(job: Job) -> tuple[int, int]:
    return job.uid, job.id - job.id % SHARD_SIZE
