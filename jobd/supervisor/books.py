"""The live jobs, and what the current step has changed. Every change to a job is entered here."""

from jobd.state import machine, writes
from jobd.state.job import Attempt, Job, Submission
from jobd.state.machine import Event
from jobd.state.reads import Snapshot
from jobd.state.sql import Write
from jobd.supervisor.messages import Effect, Now
from jobd.supervisor.timers import Timers
from jobd.wire.states import FINAL, Reason


class Books:
    def __init__(self, snapshot: Snapshot, now: Now) -> None:
        self.now = now
        self.timers = Timers()
        self.jobs = {job.id: job for job in snapshot.jobs}
        self.counts = snapshot.counts
        self._open_step()

    def _open_step(self) -> None:
        self.writes: list[Write] = []
        self.effects: list[Effect] = []
        self._borrowed: list[Job] = []
        # Dictionaries for their order, so that a step is the same each time it is replayed.
        self._jobs: dict[Job, None] = {}
        self._attempts: dict[Attempt, None] = {}
        self._submissions: dict[Submission, None] = {}
        self._events: list[writes.EventRow] = []

    def close_step(self) -> tuple[list[Write], list[Effect]]:
        """Hands over the step's writes and effects, and lets go of jobs that are at rest."""
        for write, changed in (
            (writes.submissions(self._submissions), self._submissions),
            (writes.attempts(self._attempts), self._attempts),
            (writes.jobs(self._jobs), self._jobs),
            (writes.events(self._events), self._events),
        ):
            if changed:
                self.writes.append(write)
        for job in (*self._jobs, *self._borrowed):
            if job.at_rest:
                self.jobs.pop(job.id, None)
        result = self.writes, self.effects
        self._open_step()
        return result

    def borrow(self, job: Job) -> None:
        """Holds a job at rest for this step, since a request names it."""
        self.jobs[job.id] = job
        self._borrowed.append(job)

    def save(self, job: Job) -> None:
        self._jobs[job] = None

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
        self.counts[job.backend, job.state] -= 1
        self.counts[job.backend, state] += 1
        job.state, job.reason, job.message = state, reason, message
        if state in FINAL:
            job.ended_at = self.now.wall
        self.record(job, "state", message, reason)
        return True

    def explain(self, job: Job, reason: Reason | None, message: str | None, log: bool) -> None:
        """Says why a job stays where it is. With `log`, a new reason also enters its history."""
        if (reason, message) != (job.reason, job.message):
            if log and reason is not job.reason:
                self.record(job, "note", message, reason)
            job.reason, job.message = reason, message
            self.save(job)

    def record(
        self, job: Job, kind: str, message: str | None, reason: Reason | None = None
    ) -> None:
        """Saves the job, with an entry in the event log."""
        self._jobs[job] = None
        self._events.append(
            writes.EventRow(self.now.wall, job.id, job.number, kind, job.state, reason, message)
        )

    def steady(self, wall: float) -> float:
        """A stored time in the past, on the steady clock."""
        return self.now.steady - max(0.0, self.now.wall - wall)
