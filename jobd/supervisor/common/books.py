"""The live jobs, and what the current step has changed. Every change to a job is entered here."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jobd.state import machine, writes
from jobd.state.job import Attempt, Job, Submission
from jobd.state.machine import Event
from jobd.state.reads import Snapshot
from jobd.state.sql import Write, to_json
from jobd.supervisor.common.messages import Effect, Logged, Now
from jobd.supervisor.common.site import Site
from jobd.supervisor.common.timers import Timers
from jobd.wire.states import FINAL, UNSENT, Reason

_FAVOR = 10_000_000  # More than any priority.
_MOST_ATTRS = 256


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
        self.favored = snapshot.favored
        self.unsent = Counter(job.user for job in snapshot.jobs if job.state in UNSENT)
        self.active = Counter[str]()  # By user, as is the one above.
        self._open_step()

    def _open_step(self) -> None:
        self.writes: list[Write] = []
        self.effects: list[Effect] = []
        self._borrowed: list[Job] = []
        # Dictionaries for their order, so that a step is the same each time it is replayed.
        self._jobs: dict[Job, None] = {}
        self._terms: dict[Job, None] = {}
        self._attempts: dict[Attempt, None] = {}
        self._submissions: dict[Submission, None] = {}
        self._events: list[writes.EventRow] = []

    def close_step(self) -> tuple[list[Write], list[Effect]]:
        """Hands over the step's writes and effects, and lets go of jobs that are at rest."""
        for write, changed in (
            (writes.submissions(self._submissions), self._submissions),
            (writes.attempts(self._attempts), self._attempts),
            (writes.terms(self._terms), self._terms),
            (writes.jobs(self._jobs), self._jobs),
            (writes.events(self._events), self._events),
        ):
            if changed:
                self.writes.append(write)
        if self._events:
            self.effects.append(Logged(self._events))
        for job in (*self._jobs, *self._borrowed):
            if job.at_rest:
                self.jobs.pop(job.id, None)
        result = self.writes, self.effects
        self._open_step()
        return result

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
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
        state = machine.after(job.state, event)
        if state is job.state:
            return False
        self._count(job, -1)
        job.state, job.reason, job.message = state, reason, message
        self._count(job, 1)
        job.ended_at = self.now.wall if state in FINAL else None
        self.record(job, "state", message, reason)
        return True

    def _count(self, job: Job, change: int) -> None:
        self.counts[job.backend, job.state] += change
        if job.state in UNSENT:
            self.unsent[job.user] += change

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
            if job.attrs.get(key, "") != value and (
                key in job.attrs or len(job.attrs) < _MOST_ATTRS
            ):
                changed[key] = job.attrs[key] = value
                if not value:
                    del job.attrs[key]
        if changed:
            self.save_terms(job)
            self.record(job, "attrs", None, data=to_json(changed))
        return bool(changed)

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
