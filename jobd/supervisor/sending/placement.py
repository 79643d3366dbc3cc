"""Which worker gets a job. Each worker's own slots decide when it starts there.

A worker is given enough ahead to hide the time that letters take. What has not started is taken
back when another worker has nothing to do.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from jobd.drivers.contract import Hiring
from jobd.drivers.workers import sizes
from jobd.state.job import Attempt, Job, Submission
from jobd.supervisor.common.books import Books, Standing
from jobd.supervisor.common.messages import Owner
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.following.workers import Roster, Worker
from jobd.supervisor.sending.lanes import Lane
from jobd.supervisor.sending.pace import Pace
from jobd.supervisor.sending.preemption import Room
from jobd.wire.terms import Resources

_HORIZON = 0.5  # Seconds of work that a worker is given ahead, besides twice its lag.
_PACE_MEMORY = 0.5
_MOST_AHEAD = 5000
_REMOTE_ROUNDS = 8  # Each delivery over a link costs several calls, so a worker there gets more.
_STALE = 1.0  # A job is moved only after it has waited for so long, besides that lag.
_NOTHING = Room()


def owner_of(lane: Lane) -> Owner:
    return Owner(lane.kind.uid, lane.kind.resources.group)


def how_many_fit(wanted: Resources, size: Resources, taken: Room = _NOTHING, times: int = 1) -> int:
    """In so many `times` the size, beside what is taken. It is below zero if that is too much."""
    fit = (times * size.all_cpus - taken.cpus) // wanted.all_cpus
    if wanted.memory and size.memory:
        fit = min(fit, (times * size.memory - taken.memory) // wanted.memory)
    if wanted.gpus:
        fit = min(fit, (times * size.gpus - taken.gpus) // wanted.gpus)
    return fit


class _Tally(dict[Standing, Room]):
    """What some jobs need, for each standing."""

    def add(self, lane: Lane, sign: int) -> None:
        standing, each = lane.kind.standing, lane.kind.resources
        need = Room(1, each.all_cpus, each.memory or 0, each.gpus)
        self[standing] = self.get(standing, _NOTHING).plus(need, sign)
        if not self[standing].active:
            del self[standing]


class _Load:
    """What one worker has been given."""

    def __init__(self) -> None:
        self.counts = Counter[Lane]()
        self.queued: dict[Lane, dict[int, float]] = {}  # With when each was given.
        self._in_queue, self._firm, self._preemptible = _Tally(), _Tally(), _Tally()
        self._lanes: dict[int, Lane] = {}
        self._running: dict[int, _Tally] = {}
        self.pace = Pace(_PACE_MEMORY)

    def add(self, job: Job, lane: Lane, now: float) -> None:
        self._lanes[job.id] = lane
        self.counts[lane] += 1
        self.queued.setdefault(lane, {})[job.id] = now
        self._in_queue.add(lane, 1)

    def start(self, job: Job) -> None:
        self._leave_queue(job, lane := self._lanes[job.id])
        self._running[job.id] = self._preemptible if job.policy.preemptible else self._firm
        self._running[job.id].add(lane, 1)

    def remove(self, job: Job, now: float) -> None:
        lane = self._lanes.pop(job.id)
        if job.id in self._running:
            self._running.pop(job.id).add(lane, -1)
            self.pace.note_an_end(now)
        else:
            self._leave_queue(job, lane)
        self.counts[lane] -= 1
        if not self.counts[lane]:
            del self.counts[lane]

    def _leave_queue(self, job: Job, lane: Lane) -> None:
        self._in_queue.add(lane, -1)
        del self.queued[lane][job.id]
        if not self.queued[lane]:
            del self.queued[lane]

    def ahead_of(self, standing: Standing) -> tuple[Room, Room]:
        """What a job of that standing would wait for, and how much of that would not make way."""
        firm = total = _NOTHING
        for need in self._firm.values():
            firm = firm.plus(need)
        for own, need in self._in_queue.items():
            firm = firm.plus(need) if own >= standing else firm
        for own, need in self._preemptible.items():
            firm, total = (firm.plus(need), total) if own >= standing else (firm, total.plus(need))
        return total.plus(firm), firm

    def stuck(self, lane: Lane, free: int, given_before: float) -> list[int]:
        """The lane's jobs that have long been queued with no room. `free` counts them as placed."""
        queue = self.queued.get(lane, {})
        # Those at the front of the queue may be about to start, or may have.
        with_room = max(0, len(queue) + free)
        stale = [job for job, at in queue.items() if at < given_before]
        return stale[with_room:]


class _Candidate(NamedTuple):
    worker: Worker
    size: Resources
    taken: Room
    free: int  # How many more of the lane's jobs it could start at once.
    free_by_force: int  # With preemption.

    @property
    def order(self) -> tuple[bool, int, int]:
        """Of two that are free the fuller comes first, so that the other can come to leave."""
        is_full = self.free <= 0
        return is_full, -self.free_by_force if is_full else self.free, self.worker.id


class Placement:
    def __init__(self, terms: Hiring, books: Books, roster: Roster, steering: Steering) -> None:
        self._terms = terms
        self._books = books
        self._roster = roster
        self._steering = steering
        self._loads = defaultdict[Worker, _Load](_Load)
        self._moving: set[int] = set()
        parent = books.site.backends.get(terms.on)
        self._least_rounds = _REMOTE_ROUNDS if parent and parent.place else 0

    def is_too_large(self, lane: Lane) -> bool:
        """A retry can ask for more, and a reload can shrink the workers."""
        return sizes.excess(lane.kind.resources, self._terms.size, self._terms.margin) is not None

    def suits(self, worker: Worker, lane: Lane) -> bool:
        if worker.job is None or worker.owner != owner_of(lane):
            return False
        wanted, left = lane.kind.resources, worker.ends_at - self._books.now.steady - worker.lag
        return (wanted.time_limit or 0) <= left and how_many_fit(wanted, worker.job.resources) > 0

    def _suitable(self, lane: Lane) -> list[_Candidate]:
        wanted, found = lane.kind.resources, []
        for worker in self._roster.workers.values():
            if worker.job and worker.takes_jobs and self.suits(worker, lane):
                size = worker.job.resources
                taken, firm = self._loads[worker].ahead_of(lane.kind.standing)
                free = how_many_fit(wanted, size, taken), how_many_fit(wanted, size, firm)
                found.append(_Candidate(worker, size, taken, *free))
        return found

    def _candidates(self, lane: Lane) -> list[_Candidate]:
        """The best comes first."""
        wanted, found = lane.kind.resources, self._suitable(lane)
        # Nothing says where a new worker would be, so a node is avoided only if there is another.
        elsewhere = [each for each in found if each.worker.node not in wanted.avoid_nodes]
        return sorted(elsewhere or found, key=lambda each: each.order)

    def best(self, lane: Lane) -> Worker | None:
        return next((each.worker for each in self._candidates(lane)), None)

    def room(self, lane: Lane) -> tuple[Worker | None, int]:
        """Where the lane's next jobs go, and how many of them."""
        if self.is_too_large(lane):
            return None, len(lane.waiting)  # The driver refuses them, and says why.
        candidates, wanted = self._candidates(lane), lane.kind.resources
        if sum(each.free > 0 for each in candidates) > 1:  # Nothing queues while a slot is idle.
            return candidates[0].worker, candidates[0].free
        for worker, size, taken, free, _ in candidates:
            pace = self._loads[worker].pace.per_second(self._books.now.steady)
            least = self._least_rounds * how_many_fit(wanted, size)
            ahead = min(max(int(pace * (_HORIZON + 2 * worker.lag)), least), _MOST_AHEAD)
            room = how_many_fit(wanted, size, taken, times=2) + ahead
            # Topping up only when a good part is gone makes the letters large.
            if free > 0 or room >= max(1, (how_many_fit(wanted, size) + ahead) // 3):
                fair = math.ceil(len(lane.waiting) / len(candidates))
                return worker, max(free, min(room, fair))
            # A large job has to be in a worker's queue for its slots to be kept free of small ones.
            if room >= 0 and not lane.unstarted:
                return worker, 1
        return None, 0

    def homeless(self, lane: Lane, waiting: int) -> int:
        """How many of its jobs need a new worker, since no one worker has room or time for them."""
        found = self._suitable(lane)
        if any(each.free > 0 for each in found):
            return 0
        return waiting + sum(len(self._stuck(lane, each)) for each in found)

    def _stuck(self, lane: Lane, at: _Candidate) -> list[int]:
        given_before = self._books.now.steady - _STALE - at.worker.lag
        return self._loads[at.worker].stuck(lane, at.free, given_before)

    def queued_lanes(self, worker: Worker) -> Iterable[Lane]:
        return self._loads[worker].queued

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
            worker = self._roster.find(name, job.uid)
            self._add(worker, lane, job)
            if attempt.started_at is not None:
                worker.has_worked = True
                self.started(job)
            elif attempt.submission.handle is None:
                attempt.withdrawn = True

    def _add(self, worker: Worker, lane: Lane, job: Job) -> None:
        worker.jobs[job.id] = job
        self._loads[worker].add(job, lane, self._books.now.steady)

    def started(self, job: Job) -> None:
        self._moving.discard(job.id)
        if worker := self._roster.holding(job.attempt):
            self._loads[worker].start(job)

    def release(self, job: Job, attempt: Attempt) -> None:
        self._moving.discard(job.id)
        self._roster.changed = True
        if (worker := self._roster.holding(attempt)) and worker.jobs.pop(job.id, None):
            self._loads[worker].remove(job, self._books.now.steady)

    def placed(self, worker: Worker) -> Iterable[tuple[Lane, int]]:
        return self._loads[worker].counts.items()

    # Moving

    def rebalance(self, sendable: Container[Lane]) -> None:
        """Takes jobs back from the queues of busy workers, for those that could start them.

        A lane that is `sendable` has waiting jobs for any free slot.
        """
        for worker in self._loads.keys() - self._roster.workers.values():
            del self._loads[worker]
        queued = {lane: None for load in self._loads.values() for lane in load.queued}
        for lane in queued:
            if not self._moving and lane not in sendable:
                self._move_some(lane)

    def _move_some(self, lane: Lane) -> None:
        candidates = self._candidates(lane)
        room = sum(each.free for each in candidates if each.free > 0)
        if not room:
            return
        most = 2 * room  # A worker is given as many again as it can start.
        for fullest in reversed(candidates):
            if last_in_line := self._stuck(lane, fullest)[-most:]:
                self._moving.update(last_in_line)
                for job in last_in_line:
                    self._steering.withdraw(self._books.jobs[job])
                return
