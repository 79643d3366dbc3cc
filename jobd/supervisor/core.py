"""The step: (inputs, now) to (writes, effects), with no I/O and no clock.

Starting is the same as recovering: whatever is due follows from the stored jobs alone.
"""

from collections.abc import Sequence

from msgspec import Struct

from jobd.state import reads, writes
from jobd.state.job import Job
from jobd.state.reads import Snapshot
from jobd.state.sql import Reading, Write
from jobd.supervisor import messages
from jobd.supervisor.arrivals import Arrivals
from jobd.supervisor.backend import Backend
from jobd.supervisor.books import Books
from jobd.supervisor.cleanup import Cleaner
from jobd.supervisor.messages import Effect, News, Now
from jobd.supervisor.operations import Operations
from jobd.supervisor.requests import Add, Change, Request
from jobd.supervisor.site import Site
from jobd.wire.states import FINAL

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
        self.books = Books(snapshot, now)
        self.cleaner = Cleaner(site.cleanup, self.books)
        self.backends = {
            name: Backend(info, site, self.books, self.cleaner)
            for name, info in site.backends.items()
        }
        self._arrivals = Arrivals(self.books, self.backends, snapshot.next_job)
        self._operations = Operations(self.books, self.backends, self.cleaner)
        for job in snapshot.jobs:
            if job.state in FINAL:
                self.cleaner.resume(job.id)
            else:
                self._backend_of_stored(job).adopt(job)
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
                jobs.update(job for job in item.jobs if job not in self.books.jobs)
            elif isinstance(item, Add) and (names := [s.key for s in item.specs if s.key]):
                keys.setdefault(item.caller.uid, []).extend(names)
        return _find(sorted(jobs), keys) if jobs or keys else None

    def step(
        self, inputs: Sequence[Input], found: Found, now: Now
    ) -> tuple[list[Write], list[Effect]]:
        self.books.now = now
        for job in found.jobs:
            self.books.borrow(job)
        keys = {(key.uid, key.key): key for key in found.keys}
        for item in inputs:
            if isinstance(item, Add):
                item.answer = self._arrivals.add(item, keys)
            elif isinstance(item, Change):
                item.answer = self._operations.apply(item)
            else:
                self._hear(item)
        self.books.timers.fire(now.steady)
        for backend in self.backends.values():
            backend.advance()
        self.cleaner.advance()
        return self.books.close_step()

    def _hear(self, news: News) -> None:
        match news:
            case messages.Reported(backend, report):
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
                tracker.cancels.done()
                tracker.polling.want(self.books.now.steady)
            case messages.Accounted(effect):
                self.backends[effect.backend].tracker.accounting.accounted(news)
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
