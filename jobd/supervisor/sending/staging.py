"""Copying jobs' inputs before they are sent, and letting the quick ones go ahead of the slow."""

from collections import Counter
from collections.abc import Callable, Iterable

from jobd.jobdirs.records import Hindered, Staged, Trouble
from jobd.state import writes
from jobd.state.job import Files, Job, Submission
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.copies import Copies
from jobd.supervisor.common.messages import Copied
from jobd.supervisor.ending import verdict, workdirs
from jobd.supervisor.ending.gate import Evidence, NeverSent
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.ending.workdirs import WorkdirEvent
from jobd.supervisor.sending.lanes import Lane
from jobd.wire.states import Reason

_GATHER = 1.0  # For so long, staged jobs wait for the others of their submission.


class Staging:
    def __init__(
        self, books: Books, backend: str, end: Callable[[Job, Evidence, Verdict], None]
    ) -> None:
        self._books = books
        self._end = end
        self._copies = Copies(books, backend, collects=False)
        self._submissions: dict[Job, Submission] = {}  # Of all the jobs that are here.
        self._sizes = Counter[Submission]()
        self._lanes: dict[Submission, Lane] = {}
        self._stopped: list[Job] = []  # They had been cancelled before a restart.
        self._staged: dict[Submission, dict[Job, None]] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._submissions

    def counts(self) -> Counter[Lane]:
        counts = Counter[Lane]()
        for submission, size in self._sizes.items():
            counts[self._lanes[submission]] += size
        return counts

    def is_wanted_back(self, submission: Submission) -> bool:
        return any(job.attempt and job.attempt.withdrawn for job in self._staged[submission])

    def begin(self, lane: Lane, submission: Submission, jobs: Iterable[Job]) -> None:
        self._lanes[submission] = lane
        for job in jobs:
            if Files.INPUTS in job.files:
                workdirs.move(job, WorkdirEvent.PREPARED)
                self._books.save(job)
            self._submissions[job] = submission
            self._sizes[submission] += 1
            if job.stop is None:
                self._copies.add(job)
            else:
                self._stopped.append(job)

    def end(self, job: Job, result: Verdict) -> None:
        """It does not wait for a copy that is under way, since no job ever runs in that."""
        self._drop(job)
        self._end(job, NeverSent(), result)

    def _drop(self, job: Job) -> None:
        self._copies.drop(job)
        submission = self._submissions.pop(job)
        self._sizes[submission] -= 1
        if not self._sizes[submission]:
            del self._sizes[submission], self._lanes[submission]
        if submission in self._staged:
            self._staged[submission].pop(job, None)
            if not self._staged[submission]:
                del self._staged[submission]
                self._books.timers.cancel((self, submission))

    def why(self, job: Job) -> tuple[Reason, str] | None:
        if job in self._copies and Files.INPUTS in job.files:
            return Reason.STAGING, f"its inputs are being copied{self._copies.progress(job)}"
        return None

    def copied(self, news: Copied) -> None:
        books, staged = self._books, []
        for job, outcome in self._copies.results(news):
            match outcome:
                case Staged(inputs, before, copies):
                    staged.append((job, inputs, before, copies))
                    if (submission := self._submissions[job]) not in self._staged:
                        books.timers.set((self, submission), books.now.steady + _GATHER)
                    self._staged.setdefault(submission, {})[job] = None
                case _ if job.attempt and job.attempt.withdrawn:
                    self.end(job, verdict.WITHDRAWN)
                case Hindered(message):
                    self.end(job, verdict.postponed(message))
                case Trouble(message):
                    self.end(job, verdict.failure(Reason.REJECTED, message))
        books.writes += writes.baselines(staged) if staged else []

    def due(self) -> list[tuple[Submission, Lane]]:
        """The submissions that have jobs to send now, each with its lane."""
        return [
            (submission, self._lanes[submission])
            for submission, jobs in self._staged.items()
            if len(jobs) == self._sizes[submission] or (self, submission) not in self._books.timers
        ]

    def take(self, submission: Submission) -> list[Job]:
        jobs = sorted(self._staged[submission], key=lambda job: job.id)
        for job in jobs:
            self._drop(job)
        return jobs

    def advance(self) -> None:
        while self._stopped:
            if (job := self._stopped.pop()) in self and job.stop:
                self.end(job, verdict.stopped(job.stop))
        self._copies.advance()
