"""The step: (inputs, now) to (writes, effects), with no I/O and no clock.

Starting is the same as recovering: whatever is due follows from the stored jobs alone.
"""

from collections.abc import Sequence

from msgspec import Struct

from jobd.state import reads, writes
from jobd.state.job import After, Job, Setting, Span
from jobd.state.reads import Snapshot, SpanFacts
from jobd.state.sql import Reading, Write
from jobd.supervisor.common import messages
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Effect, News, Now
from jobd.supervisor.common.requests import (
    Add,
    BackendOrder,
    Change,
    FavorUser,
    Manage,
    NodesDead,
    Request,
)
from jobd.supervisor.common.site import Site
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.ending.gate import NoAttempt
from jobd.supervisor.sending.arrivals import Arrivals, Keys
from jobd.supervisor.sending.caching import CacheTimes
from jobd.supervisor.sending.notifications import Notifications
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.supervisor.wishes import retrying
from jobd.supervisor.wishes.backend import Backend
from jobd.supervisor.wishes.controls import Controls
from jobd.supervisor.wishes.operations import Operations
from jobd.supervisor.wishes.sweeps import Sweeps
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import FINAL, UNSENT
from jobd.wire.views import Restraints

Input = Request | News


class Misconfigured(Exception):
    """The settings cannot carry on the stored jobs."""


class Found(Struct):
    """What a step has to know that is not kept in memory."""

    jobs: dict[int, Job] = {}
    keys: Keys = {}
    spans: dict[Span, SpanFacts] = {}
    retries: dict[Change, retrying.Surroundings] = {}


def _is_retry(item: Input) -> bool:
    return isinstance(item, Change) and isinstance(item.operation, spec.Retry)


class Core:
    def __init__(self, site: Site, snapshot: Snapshot, now: Now) -> None:
        self.books = books = Books(site, snapshot, now)
        self.cleaner = Cleaner(books)
        self._waiting = waiting = WaitingRoom(
            books,
            CacheTimes(books, snapshot.cache_times),
            lanes_of=lambda job: self.backends[job.backend].dispatcher.lanes,
            withdraw=lambda job: self.backends[job.backend].tracker.steering.withdraw(job),
        )
        self.backends: dict[str, Backend] = {}
        for name, info in site.backends.items():
            shared = books, waiting, self.cleaner, self.backends
            self.backends[name] = Backend(info, *shared, snapshot.workers)
        self._notifications = Notifications(books, snapshot.notifications)
        self._arrivals = Arrivals(books, waiting, self._notifications, snapshot)
        self._operations = Operations(books, self.backends, waiting, self.cleaner)
        self._controls = Controls(books, self.backends, self._operations)
        self._sweeps = Sweeps(books, self.backends, self._controls, snapshot.flushes)
        self._take_up(snapshot)

    def _take_up(self, snapshot: Snapshot) -> None:
        for name, backend in self.backends.items():
            backend.dispatcher.restraints = snapshot.restraints.get(name, Restraints())
        self._waiting.dependencies.learn(snapshot.spans)
        for job in snapshot.jobs:
            if job.state in FINAL:
                self.cleaner.resume(job.id)
                continue
            backend = self._backend_of_stored(job)
            if job.is_collecting:
                backend.collection.begin(job)
            elif job.attempt is not None:
                backend.dispatcher.adopt(job, job.attempt)
            if job.attempt is not None:
                self._waiting.adopt(job)
            if job.wishes:
                self._controls.adopt(job)
        for job in snapshot.jobs:
            if job.state in UNSENT:
                self._waiting.place(job)
        for submission in snapshot.with_files:
            if not any(submission in each.dispatcher.live for each in self.backends.values()):
                self.cleaner.discard(submission)

    def _backend_of_stored(self, job: Job) -> Backend:
        backend = self.backends.get(job.backend)
        driver = job.attempt.submission.driver if job.attempt else None
        is_same = backend and driver in (None, backend.info.settings.driver)
        if not (backend and is_same and backend.info.place == job.place):
            raise Misconfigured(
                f"job {job.id} is still {job.state} on the backend {job.backend!r}, so that backend"
                " must stay in the configuration, with the same driver and at the same place, until"
                " its jobs have ended"
            )
        return backend

    @property
    def busy(self) -> bool:
        """Whether a client or a submission would have to try again if the daemon stopped now."""
        sending = any(each.dispatcher.busy for each in self.backends.values())
        return sending or self._controls.busy or self._arrivals.busy

    def to_read(self, inputs: Sequence[Input]) -> Reading[Found] | None:
        """What to read just before the step, with no commit in between."""
        ids: set[int] = set()
        afters: set[After | None] = set()
        keys: dict[int, list[str]] = {}
        for item in inputs:
            if isinstance(item, Change | messages.Expired):
                ids.update(item.jobs)
            elif isinstance(item, messages.Notified) and item.answer:
                ids.add(item.effect.job)
        for uid, names, named in self._arrivals.named([i for i in inputs if isinstance(i, Add)]):
            afters |= named
            if names:
                keys.setdefault(uid, []).extend(names)
        retries = [item for item in inputs if isinstance(item, Change) and _is_retry(item)]
        in_memory = self.books.jobs.keys() >= ids
        if in_memory and not (keys or retries or self._waiting.dependencies.unknown_spans(afters)):
            return None
        return self._read(ids, afters, keys, retries)

    def _read(
        self,
        ids: set[int],
        afters: set[After | None],
        keys: dict[int, list[str]],
        retries: list[Change],
    ) -> Reading[Found]:
        found, held, reopened = Found(), self.books.jobs, set[int]()
        for request in retries:
            found.retries[request] = around = yield from retrying.read_surroundings(request)
            reopened.update(request.jobs, around.dependents)
        stored = yield from reads.jobs(sorted(job for job in ids | reopened if job not in held))
        found.jobs = {job.id: job for job in stored}
        afters |= {job.after for n in reopened if (job := held.get(n) or found.jobs.get(n))}
        if spans := self._waiting.dependencies.unknown_spans(afters):
            found.spans = yield from reads.span_facts(spans)
        for uid, names in keys.items():
            found.keys |= {(uid, key.key): key for key in (yield from reads.keys(uid, names))}
        return found

    def step(
        self, inputs: Sequence[Input], found: Found, now: Now
    ) -> tuple[list[Write], list[Effect]]:
        books = self.books
        books.now = now
        for job in found.jobs.values():
            books.borrow(job)
        self._waiting.dependencies.learn(found.spans)
        deferred = self._arrivals.take_deferred()
        self._arrivals.advance(found.keys)
        # Retries go first, since what was read for them would miss a job that fails in this step.
        for item in sorted([*deferred, *inputs], key=_is_retry, reverse=True):
            if isinstance(item, Add):
                self._arrivals.add(item, found.keys)
            elif isinstance(item, Request):
                self._serve(item, found)
            else:
                self._hear(item)
        books.timers.fire(now.steady)
        if self._arrivals.needs_a_step:  # A timer that was set any earlier would just have fired.
            books.timers.set(self._arrivals, now.steady)
        for job, result in self._waiting.place_due_jobs():
            self.backends[job.backend].end(job, NoAttempt(), result)
        for backend in self.backends.values():
            if backend.crew:
                backend.crew.advance()
        self._sweeps.advance()
        self._controls.advance(books.ended)
        for backend in self.backends.values():
            backend.advance()
        self._notifications.advance(books.ended)
        self.cleaner.advance()
        return books.close_step()

    def _serve(self, request: Request, found: Found) -> None:
        try:
            match request:
                case Change(operation=spec.Retry() as asked):
                    parts = self.books, self._waiting, self._operations
                    retrying.Retry(request, found.retries[request], *parts).run(asked)
                case Change():
                    self._controls.change(request)
                case Manage():
                    self._manage(request)
        except JobdError as refusal:
            self.books.answer(request, refusal)
        else:
            self.books.writes += request.writes
            self.books.answer(request)

    def _manage(self, request: Manage) -> None:
        match request.order:
            case BackendOrder(backend) | NodesDead(backend) if backend not in self.backends:
                raise JobdError(Code.NOT_FOUND, f"there is no backend {backend!r}")
            case BackendOrder() as order:
                self._sweeps.order(order, request)
            case NodesDead(backend, names):
                self.backends[backend].tracker.steering.declare_dead(names)
            case FavorUser(user, favored):
                self._favor(user, favored)

    def _favor(self, user: str, favored: bool) -> None:
        books = self.books
        books.writes.append(writes.setting(Setting.FAVORED, user, favored or None))
        theirs = [job for job in books.jobs.values() if job.user == user and job.state not in FINAL]
        for job in theirs:
            if job.state in UNSENT:
                self._waiting.leave(job)
        books.favored = books.favored | {user} if favored else books.favored - {user}
        for job in theirs:
            if job.state in UNSENT:
                self._waiting.place(job)
            elif self.backends[job.backend].info.traits.shares_cpus:
                self.backends[job.backend].tracker.steering.withdraw(job)

    def _hear(self, news: News) -> None:
        match news:
            case messages.Reported(backend, report) if backend in self.backends:
                self.backends[backend].tracker.reported(report)
            case messages.Prepared(effect):
                self.backends[effect.backend].dispatcher.prepared(news)
            case messages.Copied(effect) if effect.collects:
                self.backends[effect.backend].collection.copied(news)
            case messages.Copied(effect):
                self.backends[effect.backend].dispatcher.staging.copied(news)
            case messages.Notified():
                self._notifications.notified(news)
            case messages.Hired(effect) if crew := self.backends[effect.backend].crew:
                crew.hirer.hired(news)
            case messages.MailFetched(effect) if crew := self.backends[effect.backend].crew:
                crew.roster.fetched(news)
            case messages.Submitted(effect):
                self.backends[effect.backend].dispatcher.submitted(news)
            case messages.Observed(effect):
                self.backends[effect.backend].observed(news)
            case messages.Inspected(effect):
                self.backends[effect.backend].tracker.inspected(news)
            case messages.Controlled(effect):
                tracker = self.backends[effect.backend].tracker
                tracker.cancels.done(news)
                self._controls.answered(news)
                tracker.polling.want(self.books.now.steady)
            case messages.Accounted(effect):
                self.backends[effect.backend].tracker.accounting.accounted(news)
            case messages.WrappersRan(effect):
                self.backends[effect.backend].tracker.wrappers_ran(news)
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
                # A failure that a live job runs after would pass for a success without its record.
                self.cleaner.expired(news, self._waiting.dependencies.has_failed_a_live_job)
            case messages.Discarded():
                self.cleaner.discarded(news)
