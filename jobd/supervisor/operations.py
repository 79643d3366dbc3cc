"""What each operation does to one job, and when it is refused."""

from collections.abc import Mapping

from jobd.state import machine
from jobd.state.job import Job, Stop
from jobd.state.machine import Event
from jobd.supervisor.backend import Backend
from jobd.supervisor.books import Books
from jobd.supervisor.cleanup import Cleaner
from jobd.supervisor.requests import Change
from jobd.wire import spec
from jobd.wire.errors import Code
from jobd.wire.states import CONFIRMED_GONE, FINAL, Reason, State, WorkdirState
from jobd.wire.views import ErrorView, Result

_MAY_STILL_RUN = "was abandoned, so it may still be running"


class Operations:
    def __init__(self, books: Books, backends: Mapping[str, Backend], cleaner: Cleaner) -> None:
        self._books = books
        self._backends = backends
        self._cleaner = cleaner

    def apply(self, request: Change) -> list[Result]:
        results = []
        for number in request.jobs:
            job = self._books.jobs[number]
            if objection := _objection(job, request.operation):
                error = ErrorView(Code.WRONG_STATE, f"job {number} {objection}")
                results.append(Result(number, job.state, error))
                continue
            if not request.operation.dry_run:
                self._carry_out(job, request.operation)
            results.append(Result(number, job.state))
        return results

    def _carry_out(self, job: Job, operation: spec.Operation) -> None:
        match operation:
            case spec.Cancel(keep=keep, message=message):
                if keep and job.workdir_state in (None, WorkdirState.KEPT):
                    self._keep(job, True)
                if job.state not in FINAL and job.stop is None:
                    late = job.state is State.FINISHING
                    stop = Stop(Reason.REQUESTED, self._books.now.wall, message, late)
                    self._backends[job.backend].stop(job, stop)
            case spec.Keep(off=off):
                self._keep(job, not off)
            case spec.Abandon(message=message) if job.state is not State.ABANDONED:
                default = (
                    "jobd stopped waiting for it to be confirmed gone; it may still be running"
                )
                self._backends[job.backend].abandon(job, message or default)
            case spec.Remove():
                self._cleaner.remove(job, purge=True)

    def _keep(self, job: Job, keep: bool) -> None:
        if job.keep != keep:
            job.keep = keep
            self._books.record(job, "keep", "exempt from clean-up" if keep else "no longer exempt")
            self._cleaner.review(job)


def _objection(job: Job, operation: spec.Operation) -> str | None:
    match operation:
        case spec.Cancel() if not machine.allows(job.state, Event.STOP):
            return _MAY_STILL_RUN
        case spec.Keep(off=False) if job.workdir_state not in (None, WorkdirState.KEPT):
            return f"cannot be kept: its working directory is already {job.workdir_state}"
        case spec.Abandon() if job.state in CONFIRMED_GONE:
            return f"is {job.state} and confirmed gone, so there is nothing to abandon"
        case spec.Abandon() if not machine.allows(job.state, Event.ABANDON):
            return f"is {job.state}; cancel it first, and abandon it if that cannot be confirmed"
        case spec.Remove() if job.state is State.ABANDONED:
            return f"{_MAY_STILL_RUN}; jobd does not delete its directories"
        case spec.Remove() if job.state not in CONFIRMED_GONE:
            return f"is {job.state}; only a job that is confirmed gone can be removed"
    return None
