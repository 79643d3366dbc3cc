"""When directories are due to go. `workdirs` says whether one may, and an effect deletes it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import filterfalse, islice

from jobd.state import writes
from jobd.state.job import Job, Retention, Submission
from jobd.state.reads import Cutoffs
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import (
    Discard,
    Discarded,
    Expired,
    FindExpired,
    Measure,
    Remove,
    Removed,
)
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.ending import workdirs
from jobd.supervisor.ending.workdirs import WorkdirEvent
from jobd.wire.states import WorkdirState

_MOST_REMOVALS = 4  # Batches under way at once.
_BATCH = 250
_SWEEP = 1000
_LULL = 1.0  # Tidying waits for so long a pause between ends, or else for the next sweep.
_GARBAGE_EVERY = 3600.0

_Home = tuple[int, str | None]  # A uid and a place.


class Cleaner:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._settings = settings = books.site.config.cleanup
        self._periods: dict[Retention, float] = {
            retention: getattr(settings, retention) for retention in Retention
        }
        # These two go by place, so that one which hangs holds up no other.
        self._due = defaultdict[str | None, dict[int, None]](dict)
        self._batches = Counter[str | None]()
        self._removing: dict[int, tuple[bool, bool]] = {}  # Under way, with `purge` and `untidy`.
        self._troubles: dict[int, tuple[int, str]] = {}
        self._discards: dict[str, Submission] = {}
        self._to_discard: defaultdict[_Home, list[str]] = defaultdict(list)
        self._attrs_to_discard: defaultdict[_Home, list[int]] = defaultdict(list)
        self._garbage_at = 0.0
        self._discarding: set[_Home] = set()
        books.timers.set("sweep", books.now.steady, self._sweep)

    @property
    def backlog(self) -> int:
        return len(set[int]().union(*self._due.values(), self._removing, self._troubles))

    def ended(self, job: Job, retention: Retention | None) -> None:
        job.retention = retention
        if job.workdir_state is not None and job.attrs is not None:
            self._attrs_to_discard[job.uid, job.place].append(job.id)
        workdirs.move(job, WorkdirEvent.JOB_ENDED)
        in_a_worker = job.attempt is not None and job.attempt.submission.worker is not None
        if in_a_worker and retention and job.workdir_identity:
            # Short jobs come by the thousand, and sites count inodes.
            job.untidy = True
            self._books.timers.set("tidy", self._books.now.steady + _LULL, self._sweep_soon)
        self.review(job)

    def review(self, job: Job) -> None:
        """Removes a working directory whose time has come."""
        if job.retention is None or job.ended_at is None or job.keep:
            return
        age = self._books.now.wall - job.ended_at
        if job.workdir_state is WorkdirState.KEPT and age >= self._periods[job.retention]:
            self.remove(job, purge=False)

    def remove(self, job: Job, purge: bool) -> None:
        workdirs.move(job, WorkdirEvent.REMOVAL_BEGUN)
        job.purge, job.untidy = job.purge or purge, False
        self._troubles.pop(job.id, None)  # Whoever asked anew is waiting to hear of any trouble.
        what = "its directories and logs" if purge else "its working directory"
        self._books.record(job, "workdir", f"removing {what}")
        self.resume(job.id)

    def resume(self, job: int) -> None:
        self._books.timers.cancel(("remove", job))
        if job not in self._removing:
            self._due[self._books.jobs[job].place][job] = None

    def removed(self, news: Removed) -> None:
        books = self._books
        self._batches[books.jobs[next(iter(news.answer))].place] -= 1
        for number, trouble in news.answer.items():
            job = books.jobs[number]
            if self._removing.pop(number) != (job.purge, job.untidy):
                self.resume(number)  # More has been asked for meanwhile.
            elif job.untidy:
                self._tidied(job, is_gone=trouble is None)
            elif trouble is not None:
                self._retry(job, trouble.message)
            else:
                self._troubles.pop(number, None)
                workdirs.move(job, WorkdirEvent.REMOVAL_DONE)
                books.record(job, "workdir", "removed")
                if job.workdir_identity is not None:
                    job.workdir_identity = None
                    books.effects.append(Measure("workdirs_removed"))

    def _tidied(self, job: Job, is_gone: bool) -> None:
        """Nothing of the job's has gone, so its history need not say so."""
        workdirs.move(job, WorkdirEvent.REMOVAL_DONE if is_gone else WorkdirEvent.LEFT_ALONE)
        job.untidy = False
        if is_gone:
            job.workdir_identity = job.retention = None
        self._books.save(job)

    def _retry(self, job: Job, why: str) -> None:
        failures, last = self._troubles.get(job.id, (0, ""))
        self._troubles[job.id] = failures + 1, why
        self._books.effects.append(Measure("workdir_removal_failures"))
        if why != last:
            self._books.record(job, "workdir", f"not removed yet: {why}")
        when = self._books.now.steady + back_off(failures + 1)
        self._books.timers.set(("remove", job.id), when, partial(self.resume, job.id))

    def _sweep_soon(self) -> None:
        timers, now = self._books.timers, self._books.now.steady
        if "sweep" in timers:
            timers.set("sweep", now, self._sweep)
        else:  # One is under way, and may have missed the last jobs.
            timers.set("tidy", now + _LULL, self._sweep_soon)

    def _sweep(self) -> None:
        now, settings = self._books.now.wall, self._settings
        by_retention = {kind: now - period for kind, period in self._periods.items()}
        cutoffs = Cutoffs(by_retention, now - settings.records, now - settings.events)
        self._books.effects.append(FindExpired(cutoffs, _SWEEP))

    def expired(self, news: Expired, must_stay: Callable[[int], bool]) -> None:
        """`must_stay` says whether a job's record is still needed."""
        books, settings = self._books, self._settings
        stale = []
        for job in filter(None, map(books.jobs.get, dict.fromkeys(news.jobs))):
            old = job.ended_at is not None and books.now.wall - job.ended_at >= settings.records
            if not (old and job.workdir_state is WorkdirState.REMOVED):
                self.review(job)
                if job.untidy and not job.keep and job.workdir_state is WorkdirState.KEPT:
                    workdirs.move(job, WorkdirEvent.REMOVAL_BEGUN)
                    books.save(job)
                    self.resume(job.id)
            elif must_stay(job.id):
                continue
            elif job.purge:
                stale.append(job)
            else:
                self.remove(job, purge=True)  # Without its record, nothing could find its logs.
        if stale:
            books.expire(stale)
            if books.now.steady >= self._garbage_at:
                self._garbage_at = books.now.steady + _GARBAGE_EVERY
                books.writes += writes.collect_garbage()
        if news.events_through:
            books.writes += writes.expire_events(news.events_through)
        # A working directory that is to stay for no time goes when its job ends, with no sweep.
        periods = (*filter(None, self._periods.values()), settings.records, settings.events)
        pause = 0.25 if len(news.jobs) >= _SWEEP else min(max(min(periods) / 4, 0.25), 60.0)
        books.timers.set("sweep", books.now.steady + pause, self._sweep)

    def discard(self, submission: Submission) -> None:
        """No attempt of it is left, so its frame and environments can go."""
        if submission.has_files:
            self._discards[submission.token] = submission
            self._to_discard[submission.uid, submission.place].append(submission.token)

    def discarded(self, news: Discarded) -> None:
        home, tokens = (news.effect.uid, news.effect.place), news.effect.tokens
        if news.answer is not None:
            self._to_discard[home] += tokens
            self._attrs_to_discard[home] += news.effect.jobs
            when = self._books.now.steady + 60
            self._books.timers.set(("discard", home), when, partial(self._discarding.discard, home))
            return
        self._discarding.discard(home)
        for token in tokens:
            submission = self._discards.pop(token)
            submission.has_files = False
            self._books.save_submission(submission)

    def advance(self) -> None:
        # A job can be cancelled in the middle of a copy, which would make its folder again.
        is_copying = self._books.copying.__contains__
        for place, due in self._due.items():
            while due and self._batches[place] < _MOST_REMOVALS:
                if not (batch := list(islice(filterfalse(is_copying, due), _BATCH))):
                    break
                for job in map(self._books.jobs.__getitem__, batch):
                    del due[job.id]
                    self._removing[job.id] = job.purge, job.untidy
                self._batches[place] += 1
                self._books.effects.append(Remove(batch, place))
        for home in [*{**self._to_discard, **self._attrs_to_discard}]:
            if home not in self._discarding:
                self._discarding.add(home)
                # A job that has been retried meanwhile needs its file again.
                jobs = [*filterfalse(self._is_live, self._attrs_to_discard.pop(home, []))]
                tokens = self._to_discard.pop(home, [])
                self._books.effects.append(Discard(home[0], tokens, jobs, home[1]))

    def _is_live(self, number: int) -> bool:
        return number in self._books.jobs and self._books.jobs[number].ended_at is None
