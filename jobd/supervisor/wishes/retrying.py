"""`jobd retry`: the named jobs and those that failed for their sake, all in one commit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from msgspec import Struct

from jobd.state import machine, reads, writes
from jobd.state.job import After, Holds, Job
from jobd.state.machine import Event
from jobd.state.sql import Reading
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import Admitted, Change, Proposal
from jobd.supervisor.ending import workdirs
from jobd.supervisor.ending.workdirs import WorkdirEvent
from jobd.supervisor.sending.arrivals import excess
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.supervisor.wishes import resizing
from jobd.supervisor.wishes.operations import Operations
from jobd.supervisor.wishes.plans import (
    MAY_STILL_RUN,
    Plan,
    error_for,
    require_approval,
    wrong_state,
)
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.views import ErrorView, Result


class Surroundings(Struct):
    """What a retry has to know of jobs that it does not name."""

    dependents: list[int]  # Those that failed for the sake of the named ones, directly or not.
    vanishing: dict[int, list[int]]  # For a job, those of its directories that are being removed.


def read_surroundings(request: Change) -> Reading[Surroundings]:
    owner = None if request.caller.admin else request.caller.uid
    failed = yield from reads.failed_for_others(min(request.jobs, default=0), owner)
    dependents = _reached(sorted(request.jobs), failed)
    vanishing: dict[int, list[int]] = {}
    if users := (yield from reads.users_of_vanishing_directories()):
        ids = sorted({*request.jobs, *dependents})
        for directory, spans in users.items():
            for span in spans:
                for job in ids[bisect_left(ids, span.start) : bisect_left(ids, span.stop)]:
                    vanishing.setdefault(job, []).append(directory)
    return Surroundings(dependents, vanishing)


def _reached(named: list[int], failed: Mapping[After, list[int]]) -> list[int]:
    """A job runs only after earlier ones, so one pass by rising id finds them all."""
    found: list[int] = []
    behind: list[int] = []  # Sorted, and with all that were reached below the current group.
    ahead = named  # A heap.
    for after, jobs in sorted(failed.items(), key=lambda group: group[1][0]):
        while ahead and ahead[0] < jobs[0]:
            behind.append(heappop(ahead))
        if _names_any(after, behind):
            found += jobs
            for job in jobs:
                heappush(ahead, job)
    return found


def _names_any(after: After, ids: Sequence[int]) -> bool:
    """`ids` are sorted."""
    return any(bisect_left(ids, s.first) < bisect_left(ids, s.last + 1) for s in after.spans())


class Retry:
    """One request. It goes by rising id, so that a job comes after all that it runs after."""

    def __init__(
        self,
        request: Change,
        around: Surroundings,
        books: Books,
        waiting: WaitingRoom,
        operations: Operations,
    ) -> None:
        self._request = request
        self._around = around
        self._books = books
        self._waiting = waiting
        self._operations = operations
        self._reopened: list[int] = []
        self._would_reopen: set[int] = set()  # In a preview, their failures are passed over.
        self._unmet: dict[After, tuple[int, State] | None] = {}
        self._follows: dict[After, bool] = {}

    def run(self, asked: spec.Retry) -> None:
        named, plain = set(self._request.jobs), spec.Retry()
        ids = sorted(named.union(self._around.dependents))
        for job in filter(None, map(self._books.jobs.get, ids)):
            if job.id in named or self._can_follow(job):
                error = self._retry(job, asked if job.id in named else plain, job.id in named)
                self._request.results[job.id] = Result(job.id, job.state, error)

    def _can_follow(self, job: Job) -> bool:
        """Whether it failed for a job that has been reopened, and for none that stays failed."""
        if job.after is None or (job.state, job.reason) != (State.FAILED, Reason.DEPENDENCY):
            return False
        if job.after not in self._follows:
            follows = _names_any(job.after, self._reopened) and not self._unmet_of(job.after)
            self._follows[job.after] = follows
        return self._follows[job.after]

    def _unmet_of(self, after: After) -> tuple[int, State] | None:
        if after not in self._unmet:
            self._unmet[after] = self._waiting.dependencies.condition(after).unmet(
                self._would_reopen
            )
        return self._unmet[after]

    def _retry(self, job: Job, asked: spec.Retry, named: bool) -> ErrorView | None:
        request = self._request
        if isinstance(ruling := request.rulings.get(job.id), ErrorView):
            return ruling
        try:
            revision = request.revisions.get(job.id) if named else None
            backend = revision.backend if revision else asked.to
            self._require_reopenable(job, revision, backend or job.backend)
            resources = revision.resources if revision else resizing.resized(job.resources, asked)
            plan = Plan(resources=resources)
            self._operations.require_intake(job, resources, backend)
            if named and not request.only_asks:
                require_approval(plan, ruling)
        except JobdError as refusal:
            return error_for(job, refusal)
        self._reopened.append(job.id)
        if request.proposals is not None:
            request.proposals.append(Proposal(job.id, backend or job.backend, resources, {}))
        if request.only_asks:
            self._would_reopen.add(job.id)
        else:
            job.resources = resources
            self._reopen(job, revision, asked.refresh)
        return None

    def _require_reopenable(self, job: Job, revision: Admitted | None, backend: str) -> None:
        books = self._books
        if job.state is State.ABANDONED:
            raise JobdError(Code.WRONG_STATE, MAY_STILL_RUN)
        if not machine.allows(job.state, Event.RETRY):
            raise wrong_state(job, "only a job that is confirmed gone can be retried")
        directories = [job.id, *self._around.vanishing.get(job.id, ())]
        directories += revision.uses if revision else ()
        if job.untidy and job.workdir_state is WorkdirState.REMOVING:
            raise JobdError(Code.CONFLICT, "is being tidied up; try again")  # The route does.
        if why := workdirs.why_unusable(job.uid, directories, books.jobs):
            raise wrong_state(job, f"{why}, so try again when that is done")
        if job.after and (unmet := self._unmet_of(job.after)):
            raise wrong_state(job, f"it runs after job {unmet[0]}, which is {unmet[1]}; retry that")
        # A job that has run saw its dependencies succeed, which is all that is known of them.
        if (
            job.after
            and job.reason is Reason.DEPENDENCY
            and (span := self._waiting.dependencies.condition(job.after).expired())
        ):
            which = f"job {span.first}" if span.first == span.last else "a job"
            raise wrong_state(job, f"it runs after {which}, whose record has expired")
        if backend in books.site.backends and (
            full := excess(books, Counter([job.user]), Counter([backend]))
        ):
            raise JobdError(Code.TOO_MANY, f"cannot be retried now, since {full}")

    def _reopen(self, job: Job, revision: Admitted | None, refresh: bool) -> None:
        job.leave_attempt()
        workdirs.move(job, WorkdirEvent.JOB_RETRIED)
        # A dependent keeps its owner's hold, since its owner may not know that it is reopened.
        if job.reason is not Reason.DEPENDENCY:
            job.holds &= Holds.SYSTEM
        job.not_before, job.retention, job.purge, job.untidy = None, None, False, False
        job.retries_used = job.setbacks = 0
        if job.number > 1 and job.ended_at is not None:
            self._waiting.outwait_own_writes(job, job.ended_at)
        if revision is not None:
            self._revise(job, revision)
        if job.files:
            self._books.writes.append(writes.start_afresh(job.id, renew=refresh))
        self._books.save_terms(job)
        self._books.move(job, Event.RETRY, None, f"retried by {self._request.caller.name}")
        self._waiting.retried(job)
        self._waiting.place(job)

    def _revise(self, job: Job, to: Admitted) -> None:
        if self._books.site.backends[to.backend].place != job.place:
            workdirs.move(job, WorkdirEvent.JOB_MOVED)
            job.workdir_identity = None
        self._books.transfer(job, to.backend)
        job.application, job.files = to.application, to.files
        job.policy, job.priority = to.policy, to.priority
        job.holds |= Holds.USER if to.hold else Holds.NONE
        self._books.writes += [
            writes.revision(job, to.description, to.deed),
            writes.uses([(directory, job.id, job.id) for directory in to.uses]),
        ]
