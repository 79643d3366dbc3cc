"""The live jobs, and what the current step has changed. Every change to a job is entered here."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from jobd.state import machine, writes
from jobd.state.job import Attempt, Job, Submission
from jobd.state.machine import End, Event, Move
from jobd.state.reads import Snapshot
from jobd.state.sql import Write, to_json
from jobd.supervisor.common.messages import Answer, Effect, Logged, Measure, Now
from jobd.supervisor.common.requests import Request
from jobd.supervisor.common.site import Site
from jobd.supervisor.common.timers import Timers
from jobd.wire.errors import JobdError
from jobd.wire.limits import MAX_ATTRS, MAX_ATTRS_HISTORY
from jobd.wire.states import FINAL, UNSENT, Reason, State

WORKERS_ON = "workers on "  # Before a backend's name, in `counts`: its workers that have ended.
_FAVOR = 10_000_000  # More than any priority.
_PATIENCE = 50.0  # Clients give up on an answer after a minute.
_EVENT_SIZE = 100  # Bytes, besides its data.


class Standing(NamedTuple):
    rank: int  # Among everyone's jobs.
    priority: int  # Among its user's own.


class Books:
    def __init__(self, site: Site, snapshot: Snapshot, now: Now) -> None:
        self.site = site
        self.now = now
        self.timers = Timers()
        self.jobs = {job.id: job for job in snapshot.jobs}
        self.counts = snapshot.counts
        self._tallies = self._final_counts()
        self.favored = snapshot.favored
        self.unsent = Counter(job.user for job in snapshot.jobs if job.state in UNSENT)
        self.active = Counter[str]()  # This and `unsent` count by user.
        self.workers = {job.id: job for job in snapshot.jobs if job.serves}  # Crews drop them.
        self.copying: set[int] = set()  # An agent is at work on these jobs' files.
        self._open_step()

    def _open_step(self) -> None:
        self.writes: list[Write] = []
        self.effects: list[Effect] = []
        self.ended: list[Job] = []  # Those that have become final.
        self._sums = defaultdict[tuple[str, tuple[str, ...]], float](float)
        self._borrowed: list[Job] = []
        # Dictionaries for their order, so that a step is the same each time it is replayed.
        self._jobs: dict[Job, None] = {}
        self._terms: dict[Job, None] = {}
        self._attempts: dict[Attempt, None] = {}
        self._submissions: dict[Submission, None] = {}
        self._events: list[writes.EventRow] = []

    def close_step(self) -> tuple[list[Write], list[Effect]]:
        """Hands over the step's writes and effects, and lets go of jobs that are at rest."""
        stored, self._tallies = self._tallies, self._final_counts()
        tallies = {key: count for key, count in self._tallies.items() if stored.get(key) != count}
        for write, changed in (
            (writes.tallies(tallies), tallies),
            (writes.submissions(self._submissions), self._submissions),
            (writes.attempts(self._attempts), self._attempts),
            (writes.terms(self._terms), self._terms),
            (writes.events(self._events), self._events),
        ):
            if changed:
                self.writes.append(write)
        self.writes += writes.jobs(self._jobs)
        if self._events:
            self.effects.append(Logged(self._events))
        self.effects += [Measure(name, n, labels) for (name, labels), n in self._sums.items()]
        for job in (*self._jobs, *self._borrowed):
            if job.at_rest:
                self.jobs.pop(job.id, None)
        result = writes.merged(self.writes), self.effects
        self._open_step()
        return result

    def _final_counts(self) -> dict[tuple[str, State], int]:
        return {key: count for key, count in self.counts.items() if key[1] in FINAL}

    def tally(self, metric: str, value: float, *labels: str) -> None:
        """Adds to a counter, with one effect for the whole step."""
        self._sums[metric, labels] += value

    def answer(self, request: Request, refusal: JobdError | None = None) -> None:
        """The client is told after this step's commit, unless the request has open wishes."""
        request.refusal = refusal
        if not request.open_wishes:
            self.timers.cancel(request)
            self.effects.append(Answer(request))
        elif request not in self.timers:
            self.timers.set(
                request, self.now.steady + _PATIENCE, partial(self._stop_waiting, request)
            )

    def _stop_waiting(self, request: Request) -> None:
        request.open_wishes = 0
        self.answer(request)

    def add(self, jobs: Mapping[int, Job], counts: Mapping[tuple[str, str, State], int]) -> None:
        """For new jobs, with how many there are of each user, backend and state."""
        self.jobs.update(jobs)
        for (user, backend, state), count in counts.items():
            self.counts[backend, state] += count
            self.unsent[user] += count

    def transfer(self, job: Job, backend: str) -> None:
        """Gives a job that has no attempt to another backend."""
        self._count(job, -1)
        job.backend, job.place = backend, self.site.backends[backend].place
        self._count(job, 1)

    def borrow(self, job: Job) -> None:
        """Holds a job at rest for this step, since a request names it."""
        self.jobs[job.id] = job
        self._borrowed.append(job)

    def expire(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._count(self.jobs.pop(job.id), -1)
        self.writes += writes.expire_records([job.id for job in jobs])

    def save(self, job: Job) -> None:
        self._jobs[job] = None

    def save_terms(self, job: Job) -> None:
        self._terms[job] = None

    def save_attempt(self, attempt: Attempt) -> None:
        self._attempts[attempt] = None

    def save_submission(self, submission: Submission) -> None:
        self._submissions[submission] = None

    def move(
        self, job: Job, event: Event, reason: Reason | None = None, message: str | None = None
    ) -> bool:
        """Applies an event, and says whether the state changed."""
        return self._move(job, event, reason, message)

    def end(self, job: Job, end: End, reason: Reason | None, message: str | None) -> None:
        """This is for `ending/gate.py` alone."""
        self._move(job, end, reason, message)

    def _move(self, job: Job, move: Move, reason: Reason | None, message: str | None) -> bool:
        state = machine.after(job.state, move)
        if state is job.state:
            return False
        self._count(job, -1)
        job.state, job.reason, job.message = state, reason, message
        self._count(job, 1)
        job.ended_at = None
        if job.serves and move is Event.RETRY:
            self.workers[job.id] = job
        if state in FINAL:
            job.ended_at = self.now.wall
            self.ended.append(job)
            if not job.serves:
                self.tally("endings", 1, job.backend, state, reason or "none")
        self.record(job, "state", message, reason)
        return True

    def _count(self, job: Job, change: int) -> None:
        self.counts[job.backend, job.state] += change
        if job.state in UNSENT:
            self.unsent[job.user] += change
        if job.serves and job.state in FINAL:  # So that clients can be shown jobs alone.
            self.counts[WORKERS_ON + job.backend, job.state] += change

    def explain(self, job: Job, reason: Reason | None, message: str | None, log: bool) -> None:
        """Says why a job stays where it is. With `log`, a new reason also enters its history."""
        if (reason, message) != (job.reason, job.message):
            if log and reason is not job.reason:
                self.record(job, "note", message, reason)
            job.reason, job.message = reason, message
            self.save(job)

    def set_attrs(self, job: Job, given: Mapping[str, str]) -> bool:
        """Lays them over the job's, where an empty value removes one. Says whether any changed."""
        if job.attrs is None:
            job.attrs = {}
            self.save_terms(job)
        changed = {}
        for key, value in given.items():
            if job.attrs.get(key, "") != value and (key in job.attrs or len(job.attrs) < MAX_ATTRS):
                changed[key] = job.attrs[key] = value
                if not value:
                    del job.attrs[key]
        if changed:
            self._log_attrs(job, changed)
        return bool(changed)

    def _log_attrs(self, job: Job, changed: Mapping[str, str]) -> None:
        """Past a limit, one event with all of the attributes takes the place of their history."""
        data = to_json(changed) or ""
        job.attrs_logged += len(data) + _EVENT_SIZE
        if job.attrs_logged > MAX_ATTRS_HISTORY:
            self.writes.append(writes.forget_attrs_events(job.id))
            data, job.attrs_logged = to_json({**changed, **(job.attrs or {})}) or "", 0
        self.save_terms(job)
        self.record(job, "attrs", None, data=data)

    def record(
        self,
        job: Job,
        kind: str,
        message: str | None,
        reason: Reason | None = None,
        data: str | None = None,
    ) -> None:
        """Saves the job, with an entry in the event log."""
        self._jobs[job] = None
        row = (self.now.wall, job.id, job.number, kind, job.state, reason, message, data)
        self._events.append(writes.EventRow(*row))

    def standing(self, job: Job) -> Standing:
        most = self.site.config.limits.max_shared_priority
        rank = job.priority if job.trusted else min(job.priority, most)
        favor = _FAVOR * (job.favored + (job.user in self.favored))
        return Standing(rank + favor, job.priority)

    def steady(self, wall: float) -> float:
        """A stored time in the past, on the steady clock."""
        return self.now.steady - max(0.0, self.now.wall - wall)
