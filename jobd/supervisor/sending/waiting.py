"""What keeps a job from its lane: holds, the jobs that it runs after, and pauses.

A pause is a retry's delay, or the time for which a node could still miss what was written before.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from jobd.state.job import After, Holds, Job
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.ending.retries import LONGEST_DELAY
from jobd.supervisor.sending.caching import CacheTimes
from jobd.supervisor.sending.lanes import Lanes
from jobd.wire.states import CONFIRMED_GONE, FINAL, UNSENT, Reason, State
from jobd.wire.units import format_ids, parse_ids


class _Gate:
    """Shared by all jobs with the same dependencies, so that two arrays cost their sum."""

    def __init__(self, after: After) -> None:
        self.after = after
        self.must_succeed = dict(dependencies_of(after))
        self.pending: dict[int, None] = {}
        self.failure: str | None = None
        self.jobs: dict[Job, None] = {}
        self.wrote_until: dict[str, float] = {}  # For each backend, the last end of one that ran.

    def hear(self, ended: Job) -> None:
        self.pending.pop(ended.id, None)
        if ended.ended_at is not None and (ended.number > 1 or _has_started(ended)):
            latest = self.wrote_until.get(ended.backend, ended.ended_at)
            self.wrote_until[ended.backend] = max(latest, ended.ended_at)
        # An abandoned job may still run, so nothing may start after it.
        if ended.state not in (
            {State.SUCCEEDED} if self.must_succeed[ended.id] else CONFIRMED_GONE
        ):
            self.failure = (
                self.failure or f"it was to run after job {ended.id}, which is {ended.state}"
            )


def _has_started(job: Job) -> bool:
    return job.attempt is not None and job.attempt.started_at is not None


def dependencies_of(after: After) -> Iterator[tuple[int, bool]]:
    for text, must_succeed in ((after.any_end, False), (after.success, True)):
        for span in parse_ids(text) if text else ():
            yield from ((job, must_succeed) for job in span)


def _until_caches_expire(writer: str) -> str:
    return f"it waits for `cache_time`, so that every node sees what {writer} wrote"


class WaitingRoom:
    def __init__(self, books: Books, lanes_of: Callable[[Job], Lanes]) -> None:
        self._books = books
        self._lanes_of = lanes_of
        self.cache_times = CacheTimes(books.site)
        self._gates: dict[After, _Gate] = {}
        self._awaited: dict[int, dict[_Gate, None]] = {}
        self._maybe_unused: dict[_Gate, None] = {}
        self._doomed: deque[tuple[Job, str]] = deque()

    def place(self, job: Job) -> None:
        """Puts an unsent job wherever its terms say."""
        books = self._books
        # Once it has run, its dependencies have been met for good.
        gate = self._gate(job.after) if job.after and job.number == 1 else None
        if gate and gate.failure:
            self._doomed.append((job, gate.failure))
            return
        if gate and gate.pending:
            gate.jobs[job] = None
        elif gate:
            for backend, ended_at in gate.wrote_until.items():
                self._outwait_caches(job, backend, ended_at)
        if job.holds or job.state is State.HELD:
            books.move(job, Event.HOLD if job.holds else Event.RELEASE)
        if job.holds or (gate and gate.pending):
            return
        if job.not_before is not None and job.not_before > books.now.wall:
            pause = min(job.not_before - books.now.wall, LONGEST_DELAY)
            books.timers.set(job, books.now.steady + pause, partial(self._pause_over, job))
        else:
            self._lanes_of(job).add(job)

    def leave(self, job: Job) -> None:
        if job.after and (gate := self._gates.get(job.after)):
            gate.jobs.pop(job, None)
            self._maybe_unused[gate] = None
        self._books.timers.cancel(job)
        self._lanes_of(job).remove(job)

    @contextmanager
    def changing(self, job: Job) -> Iterator[None]:
        """Round a change to a job's terms, since they decide where it waits."""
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
        gate = self._gates.get(job.after) if job.after else None
        if gate and job in gate.jobs:
            shown, more = format_ids(islice(gate.pending, 10)), len(gate.pending) - 10
            return Reason.DEPENDENCY, f"it runs after {shown}" + f" and {more} more" * (more > 0)
        if job not in self._books.timers:
            return None
        if job.after and job.number == 1 and not job.retries_used:
            return Reason.DEPENDENCY, _until_caches_expire("the jobs before it")
        message = job.message or "it will be tried again"
        left = (job.not_before or 0) - self._books.now.wall
        if job.number > 1 and 0 < left <= self.cache_times.between(job.backend, job.backend):
            message += f"; {_until_caches_expire('its last attempt')}"
        return Reason.BACK_OFF, message

    def will_run_again(self, job: Job) -> None:
        """This must come before the job leaves the attempt that has just ended."""
        # One that left no exit marker has been gone for `settle`, which outlasts any cache.
        if job.attempt is not None and job.attempt.ended_at is not None:
            self._outwait_caches(job, job.backend, self._books.now.wall)

    def _outwait_caches(self, job: Job, writers_backend: str, ended_at: float) -> None:
        """The time is stored, since the jobs that it follows from are not kept in memory."""
        now = self._books.now.wall
        until = min(ended_at, now) + self.cache_times.between(writers_backend, job.backend)
        if until > max(now, job.not_before or 0):
            job.not_before = until
            self._books.save_terms(job)

    def ended(self, job: Job) -> None:
        for gate in self._awaited.get(job.id, ()):
            gate.hear(job)
            if gate.failure or not gate.pending:
                jobs, gate.jobs = gate.jobs, {}
                self._maybe_unused[gate] = None
                for waiting in jobs:
                    self.place(waiting)

    def reopened(self, job: Job) -> None:
        """It is being retried, so those that still wait for others wait for it again."""
        if job.number > 1 and job.ended_at is not None:
            self._outwait_caches(job, job.backend, job.ended_at)
        for gate in self._awaited.get(job.id, ()):
            gate.pending[job.id] = None

    def doomed(self) -> Iterator[tuple[Job, str]]:
        """Jobs that can no longer run, and why. Failing one may add more, so none recurse."""
        while self._doomed:
            job, why = self._doomed.popleft()
            if job.state in UNSENT:
                yield job, why
        for gate in self._maybe_unused:
            if not gate.jobs:
                del self._gates[gate.after]
                for number in gate.must_succeed:
                    del self._awaited[number][gate]
                    if not self._awaited[number]:
                        del self._awaited[number]
        self._maybe_unused = {}

    def _gate(self, after: After) -> _Gate:
        """A job that is not in memory has ended well: a failure is passed on in its own step."""
        if after not in self._gates:
            gate = self._gates[after] = _Gate(after)
            self._maybe_unused[gate] = None
            for number in gate.must_succeed:
                self._awaited.setdefault(number, {})[gate] = None
                other = self._books.jobs.get(number)
                if other is not None and other.state in FINAL:
                    gate.hear(other)
                elif other is not None:
                    gate.pending[number] = None
            if gate.pending and not gate.must_succeed.keys() <= self._books.jobs.keys():
                # The others may have ended just before a restart, on any backend.
                gate.wrote_until = dict.fromkeys(self._books.site.backends, self._books.now.wall)
        return self._gates[after]

    def _pause_over(self, job: Job) -> None:
        with self.changing(job):
            job.not_before = None
