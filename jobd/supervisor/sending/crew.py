"""One backend's workers: following them, giving them jobs, and making more."""

from collections.abc import Callable

from jobd.drivers.contract import Hiring
from jobd.state.job import Job
from jobd.supervisor.common.books import Books
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.workers import Roster, Worker
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.hiring import Hirer
from jobd.supervisor.sending.placement import Placement
from jobd.wire.states import Reason, State

_PAUSE = 0.25  # Between looks at demand, at balance and at time limits.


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
        self.placement = dispatcher.placement = Placement(books, roster, tracker.steering)
        self.hirer = Hirer(name, terms, books, roster, self.placement, cancel)
        self._next_at = 0.0

    def advance(self) -> None:
        """This comes before any backend's dispatch."""
        roster, lanes, now = self.roster, self._dispatcher.lanes, self._books.now.steady
        roster.review()
        is_due = now >= self._next_at
        if roster.changed or is_due:
            roster.changed = False
            lanes.offer_each([lane for lane in lanes if lane.waiting])
        if is_due:
            self._next_at = now + _PAUSE
            sendable = ((e, min(len(e.waiting), self._dispatcher.permits(e))) for e in lanes)
            if self._dispatcher.open:
                self.hirer.advance({lane: count for lane, count in sendable if count > 0})
            self.placement.rebalance()
            for worker in roster.workers.values():
                self._give_notice(worker)
        if any(lane.waiting or lane.unstarted for lane in lanes) or any(roster.jobs()):
            self._books.timers.set(self, self._next_at)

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
