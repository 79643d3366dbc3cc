"""One backend's jobs: the dispatcher sends them, the tracker follows them, and here they end."""

from jobd.state import machine
from jobd.state.job import Holds, Job, Stop, Submission
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Measure
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.ending import retries, verdict
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.following import advice
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.preemptor import Preemptor
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.wire.states import UNSENT, Reason, State
from jobd.wire.views import Restraints


class Backend:
    def __init__(
        self, info: BackendInfo, books: Books, waiting: WaitingRoom, cleaner: Cleaner
    ) -> None:
        self.info = info
        self._books = books
        self._waiting = waiting
        self._cleaner = cleaner
        self.tracker = Tracker(info, books, self._started, self.end)
        self.dispatcher = Dispatcher(info, books, self.tracker, self.end)
        self.preemptor = Preemptor(info, books, self.tracker, self.dispatcher)

    def cancel(self, job: Job, message: str | None) -> None:
        """It overrides a stop for any other reason, which might have led to another attempt."""
        if job.state in UNSENT:
            self._waiting.leave(job)
        late = job.state is State.FINISHING
        unmarked = job.stop is not None and job.stop.unmarked
        job.stop = stop = Stop(Reason.REQUESTED, self._books.now.wall, message, late, unmarked)
        self._books.move(job, Event.STOP, stop.reason, stop.message)
        self._books.save(job)
        if job.attempt is None:
            self.end(job, verdict.stopped(stop))
        elif job.attempt.submission.sent:
            self.tracker.steering.stop(job, stop)
        # Otherwise its directories are being made, and the dispatcher sees the stop after that.

    def abandon(self, job: Job, message: str) -> None:
        self._books.move(job, Event.ABANDON, Reason.REQUESTED, message)
        self.tracker.forget(job)
        if job.attempt is not None:
            # It may still be running its frame, so those files stay for good.
            job.attempt.submission.has_files = False
            self._books.save_submission(job.attempt.submission)
            self._release(job, job.attempt.submission)
        self._ended(job)

    def restrain(self, restraints: Restraints) -> None:
        self.dispatcher.restraints = restraints
        lanes = self.dispatcher.lanes
        for lane in list(lanes):
            lanes.offer(lane)
            for job in map(self._books.jobs.__getitem__, lane.unstarted):
                if self.dispatcher.is_drained(job.resources):
                    self.tracker.steering.withdraw(job)

    def why(self, job: Job) -> tuple[Reason, str] | None:
        """A reason that many jobs share. It is not stored, since it changes for all at once."""
        if job.state in UNSENT and (own := self._waiting.why(job)):
            return own
        trouble = self.tracker.polling.trouble
        if trouble is not None:
            return Reason.BACKEND_DOWN, advice.backend_down(self.info.name, trouble)
        return self.dispatcher.why_waiting(job) if job.state is State.WAITING else None

    def has_work_in_hand(self) -> bool:
        """A submission is under way, or an attempt waits in a queue that dies with the daemon."""
        queued = self.info.local and self._books.counts[self.info.name, State.QUEUED] > 0
        return queued or self.dispatcher.busy

    def advance(self) -> None:
        self.dispatcher.advance()
        self.preemptor.advance()
        self.tracker.advance()

    def _started(self, job: Job) -> None:
        books = self._books
        self.dispatcher.started(job)
        if job.number == 1 and job.attempt and job.attempt.started_at:
            waited = max(0.0, job.attempt.started_at - job.submitted_at)
            books.effects.append(Measure("queue_wait_seconds", waited, (self.info.name,)))
        if job.holds:
            job.holds = Holds.NONE
            books.save_terms(job)
            books.record(job, "note", "it started before the hold could take effect")
        attempt = job.attempt
        if attempt and attempt.withdrawn and attempt.submission.resources != job.resources:
            books.record(job, "note", "it started before the change of resources could take effect")

    def end(self, job: Job, result: Verdict) -> None:
        """For a job whose attempt is confirmed gone, or that has none."""
        books, attempt = self._books, job.attempt
        cancelled = job.stop is not None and job.stop.reason is Reason.REQUESTED
        if result.cache_time is not None:
            self._waiting.cache_times.learn(self.info.name, result.cache_time)
        if result.unproven:
            job.unproven = True
            books.save_terms(job)
        if job.stop and cancelled and result.event is Event.GONE_TO_RERUN:
            result = verdict.stopped(job.stop)
        if attempt is not None:
            attempt.confirmed_at = books.now.wall
            attempt.reason, attempt.message = result.reason, result.message
            books.save_attempt(attempt)
            self._release(job, attempt.submission, result)
        failed = result.event is Event.GONE_FAILED and attempt is not None
        if failed and not cancelled and retries.is_due(job, result.reason):
            result = self._spend_a_retry(job, result)
        if not machine.allows(job.state, result.event):
            books.move(job, Event.SEEN_ENDED)
        if result.event in (Event.GONE_UNSTARTED, Event.GONE_TO_RERUN):
            books.move(job, result.event, result.reason, result.message)
            job.setbacks += result.setback
            self._waiting.will_run_again(job)
            job.leave_attempt()
            self._waiting.place(job)
            return
        books.move(job, result.event, result.reason, verdict.final_words(job, result))
        self._cleaner.ended(job, None if job.unproven else result.retention)
        self._ended(job)
        if job.stop and cancelled:
            waited = max(0.0, books.now.wall - job.stop.at)
            books.effects.append(Measure("cancel_confirmation_seconds", waited))

    def _spend_a_retry(self, job: Job, failure: Verdict) -> Verdict:
        job.resources = retries.resources_after(job, failure.reason)
        job.not_before = self._books.now.wall + retries.delay(job)
        job.retries_used += 1
        job.setbacks = 0
        self._books.save_terms(job)
        message = f"{failure.message}; retry {job.retries_used} of {job.policy.retries} follows"
        return Verdict(Event.GONE_TO_RERUN, failure.reason, message)

    def _ended(self, job: Job) -> None:
        self._waiting.ended(job)
        labels = (self.info.name, job.state, job.reason or "none")
        self._books.effects.append(Measure("endings", 1, labels))

    def _release(self, job: Job, submission: Submission, result: Verdict | None = None) -> None:
        self.dispatcher.release(job, result)
        live = self.dispatcher.live
        live[submission] -= 1
        if not live[submission]:
            del live[submission]
            self._cleaner.discard(submission)
