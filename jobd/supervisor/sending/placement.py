"""Which worker gets a job. Each worker's own slots decide when it starts there.

A worker is given enough ahead to hide the time that letters take. What has not started is taken
back when another worker has nothing to do.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from jobd.state.job import Attempt, Job, Submission
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Owner
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.following.workers import Roster, Worker
from jobd.supervisor.sending.lanes import Lane
from jobd.wire.terms import Resources

_HORIZON = 0.5  # Seconds of work that a worker is given ahead, besides twice its lag.
_PACE_MEMORY = 0.5
_MOST_AHEAD = 5000
_STALE = 1.0  # A job is moved only after it has waited for so long, besides that lag.


def owner_of(lane: Lane) -> Owner:
    return Owner(lane.kind.uid, lane.kind.resources.group)


def how_many_fit(
    wanted: Resources, size: Resources, load: Iterable[tuple[Lane, int]], times: int = 1
) -> int:
    """In so many `times` the size, beside the load. It is below zero where that is too much."""
    cpus, memory, gpus = times * size.all_cpus, times * (size.memory or 0), times * size.gpus
    for lane, count in load:
        each = lane.kind.resources
        cpus -= count * each.all_cpus
        memory -= count * (each.memory or 0)
        gpus -= count * each.gpus
    fits = [cpus // wanted.all_cpus]
    fits += [memory // wanted.memory] if wanted.memory and size.memory else []
    fits += [gpus // wanted.gpus] if wanted.gpus else []
    return min(fits)


class _Load:
    def __init__(self) -> None:
        self.running = Counter[Lane]()
        self.queued = defaultdict[Lane, dict[int, float]](dict)  # With when each was given.
        self.pace = self.pace_at = 0.0  # Jobs ended in a second, lately.

    def ahead_of(self, lane: Lane) -> list[tuple[Lane, int]]:
        """All that would not make way for a job of that lane."""
        before = (each for each in self.queued if each.kind.standing >= lane.kind.standing)
        return [*self.running.items(), *((each, len(self.queued[each])) for each in before)]

    def pace_now(self, now: float) -> float:
        self.pace *= math.exp(min(0, self.pace_at - now) / _PACE_MEMORY)
        self.pace_at = now
        return self.pace

    def leave_queue(self, job: int, lane: Lane) -> bool:
        was_queued = self.queued[lane].pop(job, None) is not None
        if not self.queued[lane]:
            del self.queued[lane]
        return was_queued


class Placement:
    def __init__(self, books: Books, roster: Roster, steering: Steering) -> None:
        self._books = books
        self._roster = roster
        self._steering = steering
        self._loads = defaultdict[Worker, _Load](_Load)
        self._moving: set[int] = set()

    def suits(self, worker: Worker, lane: Lane) -> bool:
        if worker.job is None or worker.owner != owner_of(lane):
            return False
        wanted, left = lane.kind.resources, worker.ends_at - self._books.now.steady - worker.lag
        return (wanted.time_limit or 0) <= left and how_many_fit(
            wanted, worker.job.resources, ()
        ) > 0

    def _candidates(self, lane: Lane) -> list[tuple[int, Worker]]:
        """Each with how many more of the lane's jobs it could start at once, the freest first."""
        found = [
            (how_many_fit(lane.kind.resources, each.job.resources, self._load(each, lane)), each)
            for each in self._roster.workers.values()
            if each.job and each.takes_jobs and self.suits(each, lane)
        ]
        # Of two that are free the fuller is filled first, so that the other can come to leave.
        return sorted(found, key=lambda pair: (pair[0] <= 0, abs(pair[0]), pair[1].id))

    def _load(self, worker: Worker, lane: Lane) -> list[tuple[Lane, int]]:
        return self._loads[worker].ahead_of(lane) if worker in self._loads else []

    def best(self, lane: Lane) -> Worker | None:
        return next((worker for _, worker in self._candidates(lane)), None)

    def room(self, lane: Lane) -> tuple[Worker | None, int]:
        """Where the lane's next jobs go, and how many of them."""
        candidates = self._candidates(lane)
        if sum(free > 0 for free, _ in candidates) > 1:  # Nothing may queue while a slot is idle.
            return candidates[0][1], candidates[0][0]
        for free, worker in candidates:
            assert worker.job is not None
            wanted, size = lane.kind.resources, worker.job.resources
            pace = self._loads[worker].pace_now(self._books.now.steady)
            ahead = min(int(pace * (_HORIZON + 2 * worker.lag)), _MOST_AHEAD)
            room = how_many_fit(wanted, size, self._load(worker, lane), times=2) + ahead
            # Topping up only when a good part is gone makes the letters large.
            if free > 0 or room >= max(1, (how_many_fit(wanted, size, ()) + ahead) // 3):
                fair = math.ceil(len(lane.waiting) / len(candidates))
                return worker, max(free, min(room, fair))
        # A large job has to be in a worker's queue for its slots to be kept free of small ones.
        return (candidates[0][1], 1) if candidates and not lane.unstarted else (None, 0)

    # Keeping count

    def give(self, worker: Worker, lane: Lane, submission: Submission, jobs: list[Job]) -> None:
        submission.worker = worker.name
        self._books.save_submission(submission)
        self._roster.sending(worker, submission.token)
        for job in jobs:
            self._add(worker, lane, job)

    def adopt(self, job: Job, attempt: Attempt, lane: Lane) -> None:
        """An attempt from before a restart may never have reached its worker."""
        if name := attempt.submission.worker:
            self._add(self._roster.find(name), lane, job)
            if attempt.started_at is not None:
                self.started(job, lane)
            elif attempt.submission.handle is None:
                attempt.withdrawn = True

    def _add(self, worker: Worker, lane: Lane, job: Job) -> None:
        worker.jobs[job.id] = job
        self._loads[worker].queued[lane][job.id] = self._books.now.steady

    def _worker_of(self, attempt: Attempt | None) -> Worker | None:
        return self._roster.workers.get(attempt.submission.worker or "") if attempt else None

    def started(self, job: Job, lane: Lane) -> None:
        self._moving.discard(job.id)
        if (worker := self._worker_of(job.attempt)) and self._loads[worker].leave_queue(
            job.id, lane
        ):
            self._loads[worker].running[lane] += 1

    def release(self, job: Job, attempt: Attempt, lane: Lane) -> None:
        self._moving.discard(job.id)
        self._roster.changed = True
        if (worker := self._worker_of(attempt)) is None or job.id not in worker.jobs:
            return
        load = self._loads[worker]
        if not load.leave_queue(job.id, lane):
            load.running[lane] -= 1
            load.pace = load.pace_now(self._books.now.steady) + 1 / _PACE_MEMORY
            if not load.running[lane]:
                del load.running[lane]
        self._roster.forget(job, attempt)

    def placed(self, worker: Worker) -> Iterable[tuple[Lane, int]]:
        if load := self._loads.get(worker):
            yield from load.running.items()
            yield from ((lane, len(jobs)) for lane, jobs in load.queued.items())

    # Moving

    def rebalance(self) -> None:
        """Takes jobs back from the queues of busy workers, for those that could start them."""
        for worker in self._loads.keys() - self._roster.workers.values():
            del self._loads[worker]
        now, seen = self._books.now.steady, set[Lane]()
        for worker, load in list(self._loads.items()) if not self._moving else ():
            for lane in sorted(load.queued.keys() - seen, key=lambda each: min(load.queued[each])):
                free = {each: count for count, each in self._candidates(lane)}
                room = sum(
                    count for each, count in free.items() if count > 0 and each is not worker
                )
                if not room or lane.waiting:
                    seen.add(lane)
                    continue
                queue = load.queued[lane]
                stale = [job for job, at in queue.items() if now - at > _STALE + worker.lag]
                # Those at the front of its queue may be about to start, or may have.
                behind = stale[max(0, len(queue) + free.get(worker, 0)) :]
                for job in behind[-2 * room :]:
                    self._moving.add(job)
                    self._steering.withdraw(self._books.jobs[job])
                if behind:
                    return
