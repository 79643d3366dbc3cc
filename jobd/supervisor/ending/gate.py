"""The one gate for ends. Nothing else confirms an attempt, or makes a job's final state true.

Each kind of evidence holds the fact that it rests on, and the gate checks that fact again. So
evidence that has gone stale, or that is about another attempt, ends nothing.
"""

from typing import NamedTuple

from jobd.drivers.contract import Finished
from jobd.state.job import Attempt, Files, Job
from jobd.state.machine import End
from jobd.supervisor.common.books import Books
from jobd.supervisor.ending import retries, verdict
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.ending.confirmation import Proof
from jobd.supervisor.ending.verdict import Verdict
from jobd.wire.states import FINAL


class Proved(NamedTuple):
    """The attempt has passed the four steps, and has shown no sign of life since."""

    proof: Proof

    def holds_for(self, job: Job) -> bool:
        return self.proof.complete and self.proof.attempt is job.attempt


class Reaped(NamedTuple):
    """The attempt's runner has waited for the last of its processes."""

    report: Finished

    def holds_for(self, job: Job) -> bool:
        token = job.attempt.submission.token if job.attempt else None
        return (self.report.job, self.report.token) == (job.id, token)


class NeverSent:
    """A submission is committed as sent before any driver gets it, and this one is not."""

    def holds_for(self, job: Job) -> bool:
        return job.attempt is not None and not job.attempt.submission.sent


class NoAttempt:
    """The job is waiting in jobd. It left each earlier attempt through this gate."""

    def holds_for(self, job: Job) -> bool:
        return job.attempt is None


class Confirmed:
    """The attempt has been through this gate, and its job has only stayed for its results."""

    def holds_for(self, job: Job) -> bool:
        return job.is_collecting


Evidence = Proved | Reaped | NeverSent | NoAttempt | Confirmed


class Unconfirmed(Exception):
    """jobd has a fault: it was about to end a job that may be running."""


class Gate:
    def __init__(self, books: Books, cleaner: Cleaner) -> None:
        self._books = books
        self._cleaner = cleaner

    def end(self, job: Job, evidence: Evidence, result: Verdict) -> None:
        """Afterwards the job is final, or is collecting, or has no attempt and is waiting."""
        if not evidence.holds_for(job):
            raise Unconfirmed(f"{type(evidence).__name__} does not show that job {job.id} is gone")
        books, attempt = self._books, job.attempt
        if result.end is End.SUCCEEDED and Files.RESULTS in job.files and not job.is_collecting:
            result = Verdict(End.TO_COLLECT)
        if result.unproven:
            job.unproven = True
            books.save_terms(job)
        if attempt is not None:
            if attempt.confirmed_at is None:
                attempt.confirmed_at = books.now.wall
                self._count_time_in_workers(job, attempt)
            attempt.reason, attempt.message = result.reason, result.message
            books.save_attempt(attempt)
            if (
                result.end is End.FAILED
                and not job.cancelled
                and retries.is_due(job, result.reason)
            ):
                result = self._spend_a_retry(job, result)
        if result.pause:
            job.not_before = books.now.wall + result.pause
            books.save_terms(job)
        runs_again = result.end in (End.UNSTARTED, End.TO_RERUN)
        message = result.message if runs_again else verdict.final_words(job, result)
        books.end(job, result.end, result.reason, message)
        if job.state in FINAL:
            self._cleaner.ended(job, None if job.unproven else result.retention)
        elif runs_again:
            has_got_on = result.end is End.TO_RERUN and not result.setback
            job.setbacks = 0 if has_got_on else job.setbacks + result.setback
            job.leave_attempt()

    def _count_time_in_workers(self, job: Job, attempt: Attempt) -> None:
        if attempt.started_at is None or not (job.serves or attempt.submission.worker):
            return
        if (seconds := attempt.usage.wall_seconds) is None:
            seconds = max(0.0, self._books.now.wall - attempt.started_at)
        metric = "worker_cpu_seconds" if job.serves else "worker_used_cpu_seconds"
        self._books.tally(metric, job.granted.all_cpus * seconds, job.serves or job.backend)

    def _spend_a_retry(self, job: Job, failure: Verdict) -> Verdict:
        job.resources = retries.resources_after(job, failure.reason)
        job.not_before = self._books.now.wall + retries.delay(job)
        job.retries_used += 1
        self._books.save_terms(job)
        message = f"{failure.message}; retry {job.retries_used} of {job.policy.retries} follows"
        return Verdict(End.TO_RERUN, failure.reason, message)
