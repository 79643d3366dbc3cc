"""When to make a worker, and when to let one go."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from jobd.drivers.contract import Hiring
from jobd.jobdirs.records import Trouble
from jobd.state.job import Job
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Hire, Hired, Owner
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.following.workers import Roster, Worker
from jobd.supervisor.sending.lanes import Lane
from jobd.supervisor.sending.placement import Placement, how_many_fit, owner_of
from jobd.wire.states import FINAL, Reason, State
from jobd.wire.units import format_duration

_PATIENCE = 2.0  # Demand can dip between two stages, and a place in the queue is worth keeping.
_TURN = 600.0  # For so long a user keeps a busy worker while another user has none.


class _Record:
    """How one owner's workers have fared."""

    def __init__(self) -> None:
        self.failures = 0  # In a row.
        self.words = ""
        self.not_before = self.hired_at = -math.inf
        self.surplus_since: float | None = None


class Hirer:
    def __init__(
        self,
        backend: str,
        terms: Hiring,
        books: Books,
        roster: Roster,
        placement: Placement,
        cancel: Callable[[Job, str], None],
    ) -> None:
        self._backend = backend
        self._terms = terms
        self._books = books
        self._roster = roster
        self._placement = placement
        self._cancel = cancel
        self._records = defaultdict[Owner, _Record](_Record)
        self._hiring = False
        self._awaited: set[Job] = set()  # Those that had yet to speak at the last look.

    def advance(self, waiting: dict[Lane, int]) -> None:
        """`waiting` has how many jobs of each lane could be sent."""
        self._learn()
        self._look_at_newcomers(waiting)
        if self._hiring:
            return
        jobs = self._by_owner()
        lacking = {
            owner: self._lack(owner, jobs[owner], waiting)
            for owner in {*map(owner_of, waiting), *jobs}
        }

        def turn(owner: Owner) -> tuple[int, float, int, int]:
            return len(jobs[owner]), self._records[owner].hired_at, owner.uid, owner.group or 0

        for owner in sorted(lacking, key=turn):
            self._cancel_surplus(owner, jobs[owner], -lacking[owner])
            if lacking[owner] > 0 and not self._hiring:
                self._hire(owner, jobs, lacking, waiting)

    def _by_owner(self) -> defaultdict[Owner, list[Job]]:
        jobs = defaultdict[Owner, list[Job]](list)
        for job in self._roster.jobs():
            if job.state not in FINAL:
                jobs[Owner(job.uid, job.resources.group)].append(job)
        return jobs

    def _workers_in(self, jobs: list[Job]) -> list[Worker]:
        return [worker for job in jobs if (worker := self._roster.of_job(job))]

    def _is_coming(self, job: Job) -> bool:
        worker = self._roster.of_job(job)
        is_awaited = worker is None or (worker.is_hopeful and not worker.has_spoken)
        return is_awaited and job.stop is None

    def _lack(self, owner: Owner, jobs: list[Job], waiting: dict[Lane, int]) -> int:
        """How many more workers its jobs could use. It is below zero if there are too many."""
        hopeful = [worker for worker in self._workers_in(jobs) if worker.is_hopeful]
        serving = [worker for worker in hopeful if worker.takes_jobs]
        own = Counter({lane: count for lane, count in waiting.items() if owner_of(lane) == owner})
        # The sum below cannot see that what is free is in pieces too small for a job.
        homeless = self._placement.homeless
        for_those = self._workers_for(
            {lane: homeless(lane, own[lane]) for lane in self._unstarted(owner, jobs, waiting)}
        )
        for worker in hopeful:
            for lane, count in self._placement.placed(worker):
                own[lane] += count
        coming = sum(map(self._is_coming, jobs))
        return max(self._workers_for(own) - len(serving), for_those) - coming

    def _unstarted(self, owner: Owner, jobs: list[Job], waiting: dict[Lane, int]) -> list[Lane]:
        """The owner's lanes that have jobs waiting, here or in a worker."""
        lanes = [lane for lane in waiting if owner_of(lane) == owner]
        for worker in self._workers_in(jobs):
            lanes += self._placement.queued_lanes(worker)
        return list(dict.fromkeys(lanes))

    def _workers_for(self, counts: dict[Lane, int]) -> int:
        size = self._terms.size
        each = ((n, how_many_fit(lane.kind.resources, size)) for lane, n in counts.items())
        return math.ceil(round(sum(count / fit for count, fit in each if fit > 0), 9))

    def _hire(
        self,
        owner: Owner,
        jobs: dict[Owner, list[Job]],
        lacking: dict[Owner, int],
        waiting: dict[Lane, int],
    ) -> None:
        record, terms = self._records[owner], self._terms
        if self._books.now.steady < record.not_before:
            return
        free = terms.most - sum(map(len, jobs.values()))
        if free <= 0:
            self._make_way_for(owner, jobs, waiting)
            return
        queued = sum(map(self._is_coming, jobs[owner]))
        share = math.ceil(free / sum(lack > 0 for lack in lacking.values()))
        count = min(lacking[owner], share, (1 if record.failures else terms.most_queued) - queued)
        if count > 0:
            self._hiring, record.hired_at = True, self._books.now.steady
            needs = [lane.kind.resources for lane in self._unstarted(owner, jobs[owner], waiting)]
            self._books.effects.append(Hire(self._backend, owner, count, needs))

    def _make_way_for(
        self, owner: Owner, jobs: dict[Owner, list[Job]], waiting: dict[Lane, int]
    ) -> None:
        """All workers are taken. One closes if it is of no use, or if its owner has had enough."""
        workers = [worker for each in jobs.values() for worker in self._workers_in(each)]
        if any(worker.closing and not worker.is_silent for worker in workers):
            return

        def can_go(worker: Worker) -> bool:
            if not worker.jobs:
                return not any(self._placement.suits(worker, lane) for lane in waiting)
            started = worker.attempt.started_at if worker.attempt else None
            has_had_its_turn = self._books.now.wall - (started or math.inf) > _TURN
            lead = len(jobs[worker.owner]) - len(jobs[owner])
            return lead > 1 or (has_had_its_turn and not jobs[owner])

        if found := [worker for worker in workers if worker.takes_jobs and can_go(worker)]:
            self._roster.close(min(found, key=lambda each: len(each.jobs)))

    def _cancel_surplus(self, owner: Owner, jobs: list[Job], surplus: int) -> None:
        record, now = self._records[owner], self._books.now.steady
        # One that has started has cost its wait already, and leaves by itself.
        queued = [j for j in jobs if self._is_coming(j) and j.state is not State.RUNNING]
        if surplus <= 0 or not queued:
            record.surplus_since = None
        elif record.surplus_since is None:
            record.surplus_since = now
        elif now - record.surplus_since >= _PATIENCE:
            for job in queued[-surplus:]:
                self._cancel(job, "no job needs this worker any more")

    # How they fare

    def hired(self, news: Hired) -> None:
        self._hiring = False
        if (answer := news.answer) is not None:
            self._failed(
                news.effect.owner, answer.message if isinstance(answer, Trouble) else answer
            )

    def _learn(self) -> None:
        for job, failure in self._roster.take_beginnings():
            owner = Owner(job.uid, job.resources.group)
            if failure is None:
                self._records[owner].failures = 0
            else:
                self._failed(owner, f"job {job.id}: {failure}")

    def _look_at_newcomers(self, waiting: dict[Lane, int]) -> None:
        """One that is too late for a job as soon as it can be given any would be made for ever."""
        awaited, self._awaited = self._awaited, set(filter(self._is_coming, self._roster.jobs()))
        for worker in self._workers_in(sorted(awaited - self._awaited, key=lambda job: job.id)):
            left = worker.ends_at - self._books.now.steady - worker.lag
            limits = (
                e.kind.resources.time_limit or 0 for e in waiting if owner_of(e) == worker.owner
            )
            if worker.takes_jobs and max(limits, default=0) > left:
                words = f"had only {format_duration(max(left, 0))} left once it was ready"
                self._failed(worker.owner, f"job {worker.id} {words}; ask for less time than that")

    def _failed(self, owner: Owner, words: str) -> None:
        record = self._records[owner]
        record.failures, record.words = record.failures + 1, words
        record.not_before = self._books.now.steady + back_off(record.failures)

    def why_waiting(
        self, lane: Lane, why_of: Callable[[Job], tuple[Reason, str] | None]
    ) -> tuple[Reason, str]:
        record, jobs = self._records[owner := owner_of(lane)], self._by_owner()
        coming = next(filter(self._is_coming, jobs[owner]), None)
        if self._placement.best(lane):
            return Reason.CAPACITY, f"its workers on {self._backend} are full"
        if record.failures:
            return Reason.BACK_OFF, f"workers have failed to start, so jobd pauses: {record.words}"
        if coming:
            reason, why = why_of(coming) or (None, coming.message)
            waits = f"it waits for a worker: job {coming.id} is {coming.state}"
            reason = reason if reason is Reason.BACK_OFF else Reason.CAPACITY
            return reason, f"{waits} ({why})" if why else waits
        is_full = sum(map(len, jobs.values())) >= self._terms.most
        stranded = next((job for job in jobs[owner] if job.reason is Reason.NODE_DOWN), None)
        if is_full and stranded:
            counts = f"a worker, job {stranded.id}, still counts towards max_workers"
            return Reason.BACK_OFF, f"{counts}: {stranded.message}"
        for worker in self._workers_in(jobs[owner]):
            if trouble := worker.trouble or (worker.is_silent and "has gone silent"):
                return Reason.BACK_OFF, f"its worker, job {worker.id}, {trouble}"
        if is_full:
            return Reason.CAPACITY, f"{self._backend} has as many workers as max_workers"
        return Reason.CAPACITY, "it waits for a worker"
