"""The step: (inputs, now) to (writes, effects), with no I/O and no clock.

Starting is the same as recovering: whatever is due follows from the stored jobs alone.
"""

from collections.abc import Sequence

from msgspec import Struct

from jobd.state import reads, writes
from jobd.state.job import Job, Retention, Setting
from jobd.state.machine import Event
from jobd.state.reads import Snapshot
from jobd.state.sql import Reading, Write
from jobd.supervisor.common import messages
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Effect, News, Now
from jobd.supervisor.common.requests import (
    Add,
    Change,
    FavorUser,
    Manage,
    NodesDead,
    Request,
    Restrain,
)
from jobd.supervisor.common.site import Site
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.sending.arrivals import Arrivals
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.supervisor.wishes.backend import Backend
from jobd.supervisor.wishes.operations import Operations
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import FINAL, UNSENT, Reason
from jobd.wire.views import Restraints

Input = Request | News


class Misconfigured(Exception):
    """The settings cannot carry on the stored jobs."""


class Found(Struct):
    """What a step needs that is not kept in memory."""

    jobs: list[Job] = []
    keys: list[writes.Key] = []


def _find(jobs: list[int], keys: dict[int, list[str]]) -> Reading[Found]:
    found = Found((yield from reads.jobs(jobs)) if jobs else [])
    for uid, names in keys.items():
        found.keys += yield from reads.keys(uid, names)
    return found


class Core:
    def __init__(self, site: Site, snapshot: Snapshot, now: Now) -> None:
        self.books = books = Books(site, snapshot, now)
        self.cleaner = Cleaner(books)
        self._waiting = WaitingRoom(books, lambda job: self.backends[job.backend].dispatcher.lanes)
        self.backends: dict[str, Backend] = {
            name: Backend(info, books, self._waiting, self.cleaner)
            for name, info in site.backends.items()
        }
        self._arrivals = Arrivals(books, self._waiting, snapshot.next_job)
        self._operations = Operations(books, self.backends, self._waiting, self.cleaner)
        for name, backend in self.backends.items():
            backend.dispatcher.restraints = snapshot.restraints.get(name, Restraints())
        for job in snapshot.jobs:
            if job.state in FINAL:
                self.cleaner.resume(job.id)
                continue
            backend = self._backend_of_stored(job)
            if job.attempt is None:
                self._waiting.place(job)
            else:
                backend.dispatcher.adopt(job, job.attempt)
        for submission in snapshot.with_files:
            if not any(submission in each.dispatcher.live for each in self.backends.values()):
                self.cleaner.discard(submission)

    def _backend_of_stored(self, job: Job) -> Backend:
        backend = self.backends.get(job.backend)
        driver = job.attempt.submission.driver if job.attempt else None
        if backend is None or driver not in (None, backend.info.settings.driver):
            raise Misconfigured(
                f"job {job.id} is still {job.state} on the backend {job.backend!r}, so that backend"
                " must stay in the configuration, with the same driver, until its jobs have ended"
            )
        return backend

    def needs(self, inputs: Sequence[Input]) -> Reading[Found] | None:
        """What to read just before the step, with no commit in between."""
        jobs: set[int] = set()
        keys: dict[int, list[str]] = {}
        for item in inputs:
            if isinstance(item, Change | messages.Expired):
                jobs.update(item.jobs)
            if isinstance(item, Add | Change):
                jobs.update(item.related)
            if isinstance(item, Add) and (names := [s.key for s in item.specs if s.key]):
                keys.setdefault(item.caller.uid, []).extend(names)
        jobs = {job for job in jobs if job not in self.books.jobs}
        return _find(sorted(jobs), keys) if jobs or keys else None

    def step(
        self, inputs: Sequence[Input], found: Found, now: Now
    ) -> tuple[list[Write], list[Effect]]:
        self.books.now = now
        for job in found.jobs:
            self.books.borrow(job)
        keys = {(key.owner, key.key): key for key in found.keys}
        for item in inputs:
            if isinstance(item, Add):
                item.answer = self._arrivals.add(item, keys)
            elif isinstance(item, Change):
                item.answer = self._operations.apply(item)
            elif isinstance(item, Manage):
                self._manage(item)
            else:
                self._hear(item)
            self._pass_on_failures()
        self.books.timers.fire(now.steady)
        self._pass_on_failures()
        for backend in self.backends.values():
            backend.advance()
        self.cleaner.advance()
        return self.books.close_step()

    def _pass_on_failures(self) -> None:
        for job, why in self._waiting.doomed():
            failure = Verdict(Event.DEPENDENCY_FAILED, Reason.DEPENDENCY, why, Retention.FAILED)
            self.backends[job.backend].end(job, failure)

    def _manage(self, request: Manage) -> None:
        books = self.books
        books.writes += request.writes
        match request.order:
            case Restrain(backend) | NodesDead(backend) if backend not in self.backends:
                request.answer = JobdError(Code.NOT_FOUND, f"there is no backend {backend!r}")
            case Restrain(backend, restraints):
                books.writes.append(writes.setting(Setting.RESTRAINTS, backend, restraints))
                self.backends[backend].restrain(restraints)
            case NodesDead(backend, names):
                self.backends[backend].tracker.steering.declare_dead(names)
            case FavorUser(user, favored):
                books.writes.append(writes.setting(Setting.FAVORED, user, favored or None))
                theirs = [j for j in books.jobs.values() if j.user == user and j.state not in FINAL]
                for job in theirs:
                    if job.state in UNSENT:
                        self._waiting.leave(job)
                books.favored = books.favored | {user} if favored else books.favored - {user}
                for job in theirs:
                    if job.state in UNSENT:
                        self._waiting.place(job)
                    elif self.backends[job.backend].info.local:
                        self.backends[job.backend].tracker.steering.withdraw(job)

    def _hear(self, news: News) -> None:
        match news:
            case messages.Reported(backend, report) if backend in self.backends:
                self.backends[backend].tracker.reported(report)
            case messages.Prepared(effect):
                self.backends[effect.backend].dispatcher.prepared(news)
            case messages.Submitted(effect):
                self.backends[effect.backend].dispatcher.submitted(news)
            case messages.Observed(effect):
                self.backends[effect.backend].tracker.observed(news)
            case messages.Inspected(effect):
                self.backends[effect.backend].tracker.inspected(news)
            case messages.Controlled(effect):
                tracker = self.backends[effect.backend].tracker
                tracker.cancels.done(news)
                tracker.polling.want(self.books.now.steady)
            case messages.Accounted(effect):
                self.backends[effect.backend].tracker.accounting.accounted(news)
            case messages.Visited(effect):
                self.backends[effect.backend].tracker.visited(news)
            case messages.Ranked(effect):
                self.backends[effect.backend].preemptor.ranked(news)
            case messages.Touched(jobs):
                for number in sorted(jobs):
                    job = self.books.jobs.get(number)
                    if job is not None and job.state not in FINAL:
                        self.backends[job.backend].tracker.touched(number)
            case messages.Removed():
                self.cleaner.removed(news)
            case messages.Expired():
                self.cleaner.expired(news)
            case messages.Discarded():
                self.cleaner.discarded(news)
