"""What keeps a job from its lane: holds, the jobs that it runs after, and pauses.

A pause is a retry's delay, or the time for which a node could still miss what was written before.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from jobd.state.job import Holds, Job
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.ending import verdict
from jobd.supervisor.ending.retries import LONGEST_DELAY
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.sending.caching import CacheTimes
from jobd.supervisor.sending.dependencies import Condition, Dependencies
from jobd.supervisor.sending.lanes import Lanes
from jobd.wire.states import UNSENT, Reason, State
from jobd.wire.units import format_ids

_MOST_IN_A_STEP = 5000  # One end can decide a million jobs, and clients must not wait for that.


class WaitingRoom:
    def __init__(
        self,
        books: Books,
        cache_times: CacheTimes,
        lanes_of: Callable[[Job], Lanes],
        withdraw: Callable[[Job], None],
    ) -> None:
        self._books = books
        self._lanes_of = lanes_of
        self._withdraw = withdraw
        self.cache_times = cache_times
        self.dependencies = Dependencies(books)
        self._to_place: deque[Job] = deque()
        # These were sent while their condition was met, and are being taken back since it is not.
        self._recalled: dict[Condition, dict[Job, None]] = {}
        self._behind_recalls: dict[Job, None] = {}

    def place(self, job: Job) -> None:
        """Puts an unsent job wherever its terms say. To do so twice does no harm."""
        books, condition = self._books, self._join(job)
        if condition and condition.failed:
            self._to_place.append(job)
            return
        if job.holds or job.state is State.HELD:
            books.move(job, Event.HOLD if job.holds else Event.RELEASE)
        if job.holds or (condition and not condition.met):
            return
        if self._recalled and self._is_behind_a_recall(job):
            self._behind_recalls[job] = None
            return
        pause = min(job.not_before - books.now.wall, LONGEST_DELAY) if job.not_before else 0
        if condition:
            pause = max(pause, self._until_caches_expire(job, condition))
        if pause > 0:
            books.timers.set(job, books.now.steady + pause, partial(self._pause_over, job))
        else:
            self._lanes_of(job).add(job)

    def place_soon(self, jobs: Iterable[Job]) -> None:
        self._to_place.extend(jobs)

    def place_due_jobs(self) -> Iterator[tuple[Job, Verdict]]:
        """Places some of the jobs that are due, and yields those that can no longer run."""
        for _ in range(_MOST_IN_A_STEP):
            if not self._to_place:
                self.dependencies.forget_unused()
                return
            if (job := self._to_place.popleft()).state not in UNSENT:
                continue
            if (condition := self._join(job)) and condition.failed:
                yield job, verdict.of_dependency(condition.unmet())
            else:
                self.place(job)
        self._books.timers.set(self, self._books.now.steady)

    def leave(self, job: Job) -> None:
        self._books.timers.cancel(job)
        self._lanes_of(job).remove(job)

    def let_go_at_once(self, job: Job) -> None:
        """For a job that is sent out of turn, perhaps before it has ever been placed."""
        self._join(job)
        self.leave(job)

    @contextmanager
    def changing(self, job: Job) -> Iterator[None]:
        """Goes round a change to a job's terms, since they decide where it waits."""
        if unsent := job.state in UNSENT:
            self.leave(job)
        yield
        self._books.save_terms(job)
        if unsent:
            self.place(job)

    def why(self, job: Job) -> tuple[Reason, str] | None:
        if Holds.SYSTEM in job.holds:
            return Reason.SYSTEM_HOLD, "an administrator holds it"
        if job.holds:
            return Reason.USER_HOLD, "it is held until `jobd release`"
        if (condition := self.dependencies.find(job)) and not condition.met:
            some, count = condition.live(self._books.jobs, 10)
            more = f" and {count - len(some)} more" if count > len(some) else ""
            return Reason.DEPENDENCY, f"it runs after {format_ids(some) or 'a failed job'}{more}"
        if job in self._behind_recalls:
            return Reason.DEPENDENCY, "the jobs that run after it are being taken back first"
        if job not in self._books.timers:
            return None
        if condition and self._until_caches_expire(job, condition) > 0:
            return Reason.DEPENDENCY, _for_caches("the jobs before it")
        message = job.message or "it will be tried again"
        left = (job.not_before or 0) - self._books.now.wall
        if job.number > 1 and 0 < left <= self.cache_times.between(job.backend, job.backend):
            message += f"; {_for_caches('its last attempt')}"
        return Reason.BACK_OFF, message

    def outwait_own_writes(self, job: Job, ended_at: float) -> None:
        """The next attempt may be sent to a node that has yet to see what the last one wrote."""
        now = self._books.now.wall
        until = min(ended_at, now) + self.cache_times.between(job.backend, job.backend)
        if until > max(now, job.not_before or 0):
            job.not_before = until
            self._books.save_terms(job)

    # When a job that others run after ends or is retried

    def ended(self, job: Job) -> None:
        for condition in self.dependencies.ended(job):
            self._to_place.extend(condition.jobs)

    def retried(self, job: Job) -> None:
        """Whatever runs after it, and has not started, waits for it again."""
        for condition in self.dependencies.retried(job):
            for dependent in condition.jobs:
                if dependent.state in UNSENT:
                    self.leave(dependent)
                else:
                    self._recall(dependent, condition)

    def adopt(self, job: Job) -> None:
        """For a job that was dispatched before a restart. It must come before any is placed."""
        if (condition := self._join(job)) and not condition.met:
            self._recall(job, condition)

    def _recall(self, job: Job, condition: Condition) -> None:
        if job.attempt is not None and job.attempt.started_at is None:
            self._recalled.setdefault(condition, {})[job] = None
            self._withdraw(job)

    def no_longer_about_to_start(self, job: Job) -> None:
        """Its attempt has started, or is gone."""
        condition = self.dependencies.find(job)
        if condition in self._recalled:
            self._recalled[condition].pop(job, None)
            if not self._recalled[condition]:
                del self._recalled[condition]
                self._to_place.extend(self._behind_recalls)
                self._behind_recalls = {}

    def _is_behind_a_recall(self, job: Job) -> bool:
        """A job that is being taken back can still start, and must not do so on half-made input."""
        return any(each in self._recalled for each in self.dependencies.waiting_for(job.id))

    def _join(self, job: Job) -> Condition | None:
        if job.after is None:
            return None
        condition = self.dependencies.condition(job.after)
        condition.jobs[job] = None
        return condition

    def _until_caches_expire(self, job: Job, condition: Condition) -> float:
        ends = condition.last_ends().items()
        safe = (at + self.cache_times.between(backend, job.backend) for backend, at in ends)
        return max(safe, default=0) - self._books.now.steady

    def _pause_over(self, job: Job) -> None:
        with self.changing(job):
            job.not_before = None


def _for_caches(writer: str) -> str:
    return f"it waits for `cache_time`, so that every node sees what {writer} wrote"
