"""A future that follows a job."""

import concurrent.futures
from contextlib import suppress
from typing import Literal, TypeVar

from jobd.client.job import Job
from jobd.client.retrying import is_temporary
from jobd.futures import call
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Remove
from jobd.wire.states import FINAL, Reason, State
from jobd.wire.views import JobView

T = TypeVar("T")

_LAST_WORDS = 2000  # Bytes of a dead job's stderr.


class JobDied(Exception):
    """The job ended before its function returned or raised. `job` says how."""

    def __init__(self, message: str, job: JobView | None = None) -> None:
        super().__init__(message)
        self.job = job


class Future(concurrent.futures.Future[T]):
    """The future of one call. `job` is the job that makes it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self._begun = False

    def cancel(self) -> bool:
        """Cancels a call that has not started. `job.cancel()` ends one that has."""
        if withdraw(self):
            self.job.apply(Cancel())
        return self.cancelled()


def withdraw(future: Future[T]) -> bool:
    """Whether the future was cancelled just now, so that its job is still to be told."""
    return not future.cancelled() and concurrent.futures.Future.cancel(future)


def update(future: Future[T], view: JobView | None) -> None:
    ended = view is None or view.state in FINAL
    # A cancelled future's waiters are told only when its job is gone.
    started = view is not None and view.started_at is not None and not future.cancelled()
    if (started or ended) and not future._begun:
        future._begun = True
        future.set_running_or_notify_cancel()
    if not ended or future.cancelled():
        return
    try:
        outcome = _collect(future.job, view)
    except JobdError as error:
        if is_temporary(error):
            raise
        outcome = call.Outcome(error=JobDied(error.message, view))  # Asking again will not help.
    if outcome.error is not None:
        future.set_exception(outcome.error)
        return
    future.set_result(outcome.value)
    if view is not None and not view.keep:
        with suppress(JobdError):  # The result is safe, and `jobd remove` can do this later.
            future.job.apply(Remove())


def _collect(job: Job, view: JobView | None) -> call.Outcome:
    if view is None:
        return call.Outcome(error=JobDied(f"the record of job {job.id} has expired"))
    if view.state is State.SUCCEEDED or view.reason is Reason.EXIT:
        outcome = call.outcome(_log(job, "stdout"))
        if outcome and (outcome.error is not None or view.state is State.SUCCEEDED):
            return outcome
    how = f"{view.state} ({view.reason})" if view.reason else view.state
    message = f"job {job.id} ended as {how} with no result"
    if view.message:
        message += f": {view.message}"
    if words := _log(job, "stderr")[-_LAST_WORDS:].decode(errors="replace").strip():
        message += f"\nIts last output:\n{words}"
    return call.Outcome(error=JobDied(message, view))


def _log(job: Job, stream: Literal["stdout", "stderr"]) -> bytes:
    try:
        return job.logs(stream)
    except JobdError as error:
        if error.code is not Code.NOT_FOUND:
            raise
        return b""
