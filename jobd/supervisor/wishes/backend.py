"""One backend's parts: the dispatcher sends its jobs, and the tracker follows them to the gate."""

from collections.abc import Mapping
from functools import partial

from jobd.state.job import Attempt, Holds, Job, Stop
from jobd.state.machine import Event
from jobd.state.reads import WorkerEnd
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Measure, Observed
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.ending import verdict
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.ending.collection import Collection
from jobd.supervisor.ending.gate import Evidence, Gate, NoAttempt
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.following import advice
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.workers import Roster
from jobd.supervisor.sending.crew import Crew
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.preemptor import Preemptor
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.wire.states import FINAL, UNSENT, Reason, State
from jobd.wire.views import Restraints


class Backend:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        waiting: WaitingRoom,
        cleaner: Cleaner,
        others: Mapping[str, "Backend"],
        workers: dict[str, WorkerEnd | None],
    ) -> None:
        """`others` may be filled in later. `workers` have been given the stored attempts."""
        self._others = others
        self.info = info
        self._books = books
        self._waiting = waiting
        self._cleaner = cleaner
        self._gate = Gate(books, cleaner)
        self.tracker = Tracker(info, books, self._started, self.end)
        self.dispatcher = Dispatcher(info, books, self.tracker, self.end)
        self.collection = Collection(
            books, info.name, partial(waiting.cache_times.between, info.name, info.name), self.end
        )
        self.crew: Crew | None = None
        if terms := info.capabilities.worker:
            roster = Roster(info, books, self.tracker, workers, waiting.cache_times)
            parts = roster, self.tracker, self.dispatcher
            self.crew = Crew(info.name, terms, books, *parts, self._cancel_worker)
        self.preemptor = Preemptor(info, books, self.tracker, self.dispatcher, self.crew)

    def _cancel_worker(self, job: Job, why: str) -> None:
        self._others[job.backend].cancel(job, why)

    def _why_of(self, worker: Job) -> tuple[Reason, str] | None:
        return self._others[worker.backend].why(worker)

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
            self.end(job, NoAttempt(), verdict.stopped(stop))
        elif job in self.dispatcher.staging:
            self.dispatcher.staging.end(job, verdict.stopped(stop))
        elif job.is_collecting:
            self.collection.stop(job)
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
            self._release(job, job.attempt)
        self._waiting.ended(job)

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
        if job.is_collecting:
            return self.collection.why(job)
        if staging := self.dispatcher.staging.why(job):
            return staging
        trouble = self.tracker.polling.trouble
        if trouble is not None:
            return Reason.BACKEND_DOWN, advice.backend_down(self.info.name, trouble)
        if self.crew and job in self.dispatcher.staging:
            its_lane = self.dispatcher.lanes.of_active[job.id]
            return self.crew.hirer.why_waiting(its_lane, self._why_of)
        is_queued = job.state is State.QUEUED and job.stop is None
        worker = self.crew.roster.holding(job.attempt) if self.crew else None
        its_job = worker.job if worker and job.state is State.RUNNING else None
        if its_job and its_job.reason is Reason.NODE_DOWN:
            # The worker's silence would say so too, but only a minute or more later.
            doubt = f"its worker, job {its_job.id}, is not confirmed gone: {its_job.message}"
            return Reason.BACKEND_DOWN, doubt
        if is_queued and worker:
            return Reason.CAPACITY, f"it waits for room in its worker, job {worker.id}"
        if job.state is not State.WAITING:
            return None
        if held_back := self.dispatcher.why_waiting(job):
            return held_back
        if self.crew and (lane := self.dispatcher.lanes.find(job)):
            return self.crew.hirer.why_waiting(lane, self._why_of)
        return Reason.CAPACITY, f"other jobs are ahead of it on {self.info.name}"

    @property
    def has_a_local_queue(self) -> bool:
        """Whether an attempt waits in a queue that dies with the daemon."""
        queued = self._books.counts[self.info.name, State.QUEUED]
        return self.info.traits.loses_its_queue and queued > 0

    def advance(self) -> None:
        self.dispatcher.advance()
        self.preemptor.advance()
        self.tracker.advance()
        self.collection.advance()
        if self.crew:
            self.crew.roster.fetch_mail()

    def observed(self, news: Observed) -> None:
        self.tracker.observed(self.crew.roster.listed(news) if self.crew else news)

    def _started(self, job: Job) -> None:
        books = self._books
        self.dispatcher.started(job)
        self._waiting.no_longer_about_to_start(job)
        if job.number == 1 and job.attempt and job.attempt.started_at:
            waited = max(0.0, job.attempt.started_at - job.submitted_at)
            books.effects.append(Measure("queue_wait_seconds", waited, (self.info.name,)))
        if job.holds:
            job.holds = Holds.NONE
            books.save_terms(job)
            books.record(job, "note", "it started before the hold could take effect")
        attempt = job.attempt
        if attempt and attempt.granted is None and attempt.submission.resources != job.resources:
            attempt.granted = attempt.submission.resources
            books.record(job, "note", "it started before the change of resources could take effect")

    def end(self, job: Job, evidence: Evidence, result: Verdict) -> None:
        """Takes the job through the gate, and then frees its room and tells those who wait."""
        books, attempt, had_left = self._books, job.attempt, job.is_collecting
        self._gate.end(job, evidence, result)
        if result.cache_time is not None:
            self._waiting.cache_times.learn(self.info.name, result.cache_time)
        if attempt is not None and not had_left:
            self._release(job, attempt, result)
        if job.is_collecting:
            self.collection.begin(job)
            return
        if job.state in FINAL:
            self._waiting.ended(job)
            if attempt is not None and job.stop and job.cancelled:
                waited = max(0.0, books.now.wall - job.stop.at)
                books.effects.append(Measure("cancel_confirmation_seconds", waited))
            return
        # One that left no exit marker has been gone for `settle`, which outlasts any cache.
        if attempt is not None and attempt.ended_at is not None:
            self._waiting.outwait_own_writes(job, books.now.wall)
        self._waiting.place(job)

    def _release(self, job: Job, attempt: Attempt, result: Verdict | None = None) -> None:
        self._waiting.no_longer_about_to_start(job)
        self.dispatcher.release(job, attempt, result)
        live, submission = self.dispatcher.live, attempt.submission
        live[submission] -= 1
        if not live[submission]:
            del live[submission]
            self._cleaner.discard(submission)
