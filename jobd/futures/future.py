"""A future that follows a job."""

import concurrent.futures
import io
from contextlib import suppress
from typing import TypeVar

from jobd.client import given
from jobd.client.job import Job
from jobd.client.retrying import is_temporary
from jobd.futures import call
from jobd.futures.output import Output
from jobd.wire.errors import JobdError
from jobd.wire.spec import Cancel, Remove
from jobd.wire.states import FINAL, Reason, State, WorkdirState
from jobd.wire.views import JobView

T = TypeVar("T")

_LAST_WORDS = 2000  # Characters of a dead job's stderr.
_MAX_PRINTED = 16 << 20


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
        self._printed: str | None = None
        self._removable = False

    def cancel(self) -> bool:
        """Cancels a call that has not started. `job.cancel()` ends one that has."""
        if withdraw(self):
            self.job.apply(Cancel())
        return self.cancelled()

    def result(self, timeout: given.Seconds | None = None) -> T:
        value = super().result(given.seconds(timeout))
        # Until now the program could have exited, and another would need the result in the log.
        if self._removable:
            self._removable = False
            with suppress(JobdError, TimeoutError):  # `jobd remove` can do this later.
                Job(self.job._link.persisting(0), self.job.id).apply(Remove())
        return value

    def exception(self, timeout: given.Seconds | None = None) -> BaseException | None:
        return super().exception(given.seconds(timeout))

    def printed(self) -> str:
        """Returns what the function has printed so far, to either stream: the last 16 MiB."""
        text = self._printed
        return _printed_by(self.job)[0] if text is None else text


def withdraw(future: Future[T]) -> bool:
    """Whether the future was cancelled just now, so that its job is still to be told."""
    return not future.cancelled() and concurrent.futures.Future.cancel(future)


def note_start(future: Future[T], view: JobView | None) -> None:
    ended = view is None or view.state in FINAL
    # A cancelled future's waiters are told only when its job is gone.
    started = view is not None and view.started_at is not None and not future.cancelled()
    if (started or ended) and not future._begun:
        future._begun = True
        future.set_running_or_notify_cancel()


def update(future: Future[T], view: JobView | None) -> None:
    note_start(future, view)
    if future.cancelled() or (view is not None and view.state not in FINAL):
        return
    if view is None:
        future.set_exception(JobDied(f"the record of job {future.job.id} has expired"))
        return
    has_it_all = False
    try:
        future._printed, has_it_all = _printed_by(future.job)
    except JobdError as error:
        if is_temporary(error):
            raise
        future._printed = ""  # It may go to /dev/null, and the result is no worse for that.
    outcome = _collect(future.job, view, future._printed)
    if outcome.error is not None:
        future.set_exception(outcome.error)
        return
    future._removable = has_it_all and not view.keep
    future.set_result(outcome.value)


def _printed_by(job: Job) -> tuple[str, bool]:
    data, is_all = Output(job, "stderr").tail(_MAX_PRINTED)
    return data.decode(errors="replace"), is_all


def _collect(job: Job, view: JobView, printed: str) -> call.Outcome:
    why = view.message
    if view.state is State.SUCCEEDED or view.reason is Reason.EXIT:
        try:
            outcome = call.outcome(io.BufferedReader(Output(job, "stdout")))
        except JobdError as error:
            if is_temporary(error):
                raise
            outcome, why = None, error.message  # Asking again will not help.
        if outcome and (outcome.error is not None or view.state is State.SUCCEEDED):
            return outcome
    how = f"{view.state} ({view.reason})" if view.reason else view.state
    message = f"job {job.id} ended as {how} with no result"
    if why:
        message += f": {why}"
    if view.state is State.SUCCEEDED and view.workdir_state is not WorkdirState.KEPT:
        message += "\nA result is removed once it has been taken, unless the spec has `keep`."
    if words := printed[-_LAST_WORDS:].strip():
        message += f"\nIts last output:\n{words}"
    return call.Outcome(error=JobDied(message, view))
