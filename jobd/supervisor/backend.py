"""One backend's jobs: the dispatcher sends them, the tracker follows them, and here they end."""

from jobd.state import machine
from jobd.state.job import Job, Stop, Submission
from jobd.state.machine import Event
from jobd.supervisor import verdict
from jobd.supervisor.books import Books
from jobd.supervisor.cleanup import Cleaner
from jobd.supervisor.dispatch import Dispatcher
from jobd.supervisor.messages import Measure
from jobd.supervisor.site import BackendInfo, Site
from jobd.supervisor.tracker import Tracker
from jobd.supervisor.verdict import Verdict
from jobd.wire.states import Reason, State


class Backend:
    def __init__(self, info: BackendInfo, site: Site, books: Books, cleaner: Cleaner) -> None:
        self.info = info
        self._books = books
        self._cleaner = cleaner
        self.tracker = Tracker(info, site, books, self._started, self._gone)
        self.dispatcher = Dispatcher(info, site, books, self.tracker, self._gone)

    def adopt(self, job: Job) -> None:
        if job.attempt is None:
            self.dispatcher.lanes.add(job)
        else:
            self.dispatcher.adopt(job, job.attempt)

    def stop(self, job: Job, stop: Stop) -> None:
        job.stop = stop
        self._books.move(job, Event.STOP, stop.reason, stop.message)
        self._books.save(job)
        if job.attempt is None:
            self._gone(job, verdict.stopped(stop))
        elif job.attempt.submission.sent:
            self.tracker.stop(job, stop)
        # Otherwise its directories are being made, and the dispatcher sees the stop after that.

    def abandon(self, job: Job, message: str) -> None:
        self._books.move(job, Event.ABANDON, Reason.REQUESTED, message)
        self.tracker.forget(job)
        self.dispatcher.release(job)
        if job.attempt is not None:
            # It may still be running its frame, so those files stay for good.
            job.attempt.submission.has_files = False
            self._books.save_submission(job.attempt.submission)
            self._leave(job.attempt.submission)

    def why(self, job: Job) -> tuple[Reason, str] | None:
        """A reason that many jobs share. It is not stored, since it changes for all at once."""
        trouble = self.tracker.polling.trouble
        if trouble is not None:
            return Reason.BACKEND_DOWN, f"backend {self.info.name} cannot be read: {trouble}"
        return self.dispatcher.why_waiting(job) if job.state is State.WAITING else None

    def has_work_in_hand(self) -> bool:
        """A submission is under way, or an attempt waits in a queue that dies with the daemon."""
        queued = self.info.local and self._books.counts[self.info.name, State.QUEUED] > 0
        return queued or self.dispatcher.busy

    def advance(self) -> None:
        self.dispatcher.advance()
        self.tracker.advance()

    def _started(self, job: Job) -> None:
        self.dispatcher.started(job)

    def _gone(self, job: Job, result: Verdict) -> None:
        books = self._books
        if (attempt := job.attempt) is not None:
            attempt.confirmed_at = books.now.wall
            books.save_attempt(attempt)
            self._leave(attempt.submission)
        if result.event is Event.GONE_UNSTARTED:
            job.attempt = None
            job.setbacks += result.setback
            books.move(job, result.event, result.reason, result.message)
            pause_for = result.message if result.reason is Reason.BACK_OFF else None
            self.dispatcher.release(job, again=True, pause_for=pause_for)
            return
        if not machine.allows(job.state, result.event):
            books.move(job, Event.SEEN_ENDED)
        books.move(job, result.event, result.reason, result.message)
        self.dispatcher.release(job)
        self._cleaner.ended(job, result.retention)
        if job.stop is not None and job.stop.reason is Reason.REQUESTED:
            waited = max(0.0, books.now.wall - job.stop.at)
            books.effects.append(Measure("cancel_confirmation_seconds", waited))

    def _leave(self, submission: Submission) -> None:
        live = self.dispatcher.live
        live[submission] -= 1
        if not live[submission]:
            del live[submission]
            self._cleaner.discard(submission)
