"""One backend's workers: following them, giving them jobs, and making more."""

import heapq
from collections import Counter
from collections.abc import Callable

from jobd.drivers.contract import Hiring
from jobd.state.job import Job, Throttle
from jobd.supervisor.common.books import Books
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.workers import Roster, Worker
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.hiring import Hirer
from jobd.supervisor.sending.lanes import Lane
from jobd.supervisor.sending.placement import Placement
from jobd.wire.states import Reason, State

_PAUSE = 0.25  # Between looks at demand, at balance and at time limits.
_FRONT = 128  # So many of each user's lanes are looked at, however many more wait behind them.


class Crew:
    def __init__(
        self,
        name: str,
        terms: Hiring,
        books: Books,
        roster: Roster,
        tracker: Tracker,
        dispatcher: Dispatcher,
        cancel: Callable[[Job, str], None],
    ) -> None:
        self._books = books
        self._steering = tracker.steering
        self._dispatcher = dispatcher
        self.roster = roster
        self.placement = dispatcher.placement = Placement(terms, books, roster, tracker.steering)
        self.hirer = Hirer(name, terms, books, roster, self.placement, cancel)
        self._front: dict[Lane, int] = {}
        self._next_at = 0.0

    def advance(self) -> None:
        """This comes before any backend's dispatch."""
        roster, lanes, now = self.roster, self._dispatcher.lanes, self._books.now.steady
        roster.review()
        if is_due := now >= self._next_at:
            self._next_at = now + _PAUSE
            self._look()
        if roster.changed or is_due:
            roster.changed = False
            lanes.offer_each([lane for lane in self._front if lane.waiting])
        # Whatever has caused this step may have made a waiting job sendable.
        if self._front or any(roster.jobs()) or (not is_due and any(lanes)):
            self._books.timers.set(self, self._next_at)

    def _look(self) -> None:
        self._front = self._sendable()
        if self._dispatcher.open:
            demand = Counter(self._front) + self._dispatcher.staging.counts()
            fitting = (lane for lane in demand if not self.placement.is_too_large(lane))
            self.hirer.advance({lane: demand[lane] for lane in fitting})
        self.placement.rebalance(self._front)
        for worker in self.roster.workers.values():
            self._give_notice(worker)

    def _sendable(self) -> dict[Lane, int]:
        """The lanes whose turn it is, each with how many of its jobs could be sent."""
        dispatcher, by_user = self._dispatcher, dict[str, list[Lane]]()
        for lane in dispatcher.lanes:
            if lane.waiting and dispatcher.permits(lane) > 0:
                by_user.setdefault(lane.kind.user, []).append(lane)
        sendable, promised = {}, Counter[Throttle | str | None]()
        for user, lanes in by_user.items():
            for lane in heapq.nsmallest(_FRONT, lanes, key=_turn):
                # Several lanes can share one throttle, and all share their user's limits.
                throttle = lane.kind.throttle
                count = min(
                    len(lane.waiting),
                    dispatcher.permits(lane) - (promised[throttle] if throttle else 0),
                    dispatcher.permits(lane, throttled=False) - promised[user],
                )
                if count > 0:
                    sendable[lane] = count
                    promised.update({throttle: count, user: count})
        return sendable

    def _give_notice(self, worker: Worker) -> None:
        """Near its limit, to the jobs that can use it and may not end in time."""
        left = worker.ends_at - self._books.now.steady
        limit = worker.job.resources.time_limit if worker.job else None
        if not (limit and self._steering.preemptible) or left > limit / 2:
            return
        for job in worker.jobs.values():
            can_use_it = job.policy.preemptible and job.state is State.RUNNING
            if can_use_it and job.resources.time_limit is None and left <= job.policy.grace:
                why = f"its worker, job {worker.id}, is near its time limit"
                self._steering.vacate(job, Reason.PREEMPTED, why, max(left, 0))
                self.roster.close(worker)  # Or the job would come straight back to it.


def _turn(lane: Lane) -> tuple[int, int, int]:
    rank, priority = lane.kind.standing
    return -rank, -priority, lane.first()
