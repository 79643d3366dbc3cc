"""What is known of one backend's workers, and so of the attempts that they were given.

A worker's report confirms an attempt. Its silence confirms nothing: without a report, an attempt is
gone only once the worker's own is, and that proof covers the processes of its jobs too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from jobd.drivers.contract import (
    Ending,
    Finished,
    Gone,
    Health,
    Mail,
    NodeSurvey,
    Observation,
    Outcome,
    Phase,
    Present,
    Started,
    Unknown,
)
from jobd.jobdirs.records import Trouble
from jobd.state.job import Attempt, Job
from jobd.state.reads import WorkerEnd
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import CloseWorkers, FetchMail, MailFetched, Observed, Owner
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.trail import Trail
from jobd.wire.states import FINAL, Reason, State
from jobd.wire.terms import WorkerName

_SILENCE = 15.0  # Seconds, besides what a cache may add.
_LONGEST_CACHE = 60.0
_LONGEST_PAUSE = 1.0  # Between looks for reports.
_IN_SERVICE = (State.SUBMITTING, State.QUEUED, State.BLOCKED, State.RUNNING)


class Caches(Protocol):
    def learn(self, backend: str, seconds: float) -> None: ...

    def between(self, writers_backend: str, readers_backend: str) -> float: ...


class Worker:
    """One attempt of a worker's job."""

    def __init__(self, name: str, uid: int, job: Job | None, now: float) -> None:
        self.name = name
        self.id = WorkerName.of(name).job
        self.uid = uid
        self.job = job  # None for one that was over before this daemon began.
        self.attempt: Attempt | None = job.attempt if job else None
        self.end: WorkerEnd | None = None
        self.is_read_out = False  # It has ended, and its last report has been read.
        self.jobs: dict[int, Job] = {}  # Those that it has been given, until they are gone.
        self.has_spoken = self.has_worked = self.closing = self.is_silent = False
        self.is_relieved = False  # What it had not started has been taken back.
        self.heard_at = now  # Or when it was last seen not to have started.
        self.over_at = now  # This means nothing until it has an `end`.
        self.trouble: str | None = None
        self.ends_at = math.inf
        self.lag = 0.0  # From a letter to its answer, lately.
        self.asked: dict[str, float] = {}  # When each submission was sent, until it is answered.

    @property
    def owner(self) -> Owner:
        assert self.job is not None
        return Owner(self.job.uid, self.job.resources.group)

    @property
    def node(self) -> str | None:
        return self.attempt.host if self.attempt else None

    @property
    def is_hopeful(self) -> bool:
        """Whether it takes jobs, or may come to."""
        if self.job is None or self.end or self.closing or self.is_silent:
            return False
        return self.job.state in _IN_SERVICE and not (self.attempt and self.attempt.has_copy)

    @property
    def takes_jobs(self) -> bool:
        return self.has_spoken and self.is_hopeful and self.trouble is None


class _Mailbox:
    """One user's."""

    def __init__(self) -> None:
        self.stored: list[tuple[str, str]] = []
        self.fetching = False
        self.news_at = self.fetched_at = -math.inf
        self.trouble: str | None = None


class Roster:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        tracker: Tracker,
        former: dict[str, WorkerEnd | None],
        caches: Caches,
    ) -> None:
        self._info = info
        self._books = books
        self._tracker = tracker
        self._former = former
        self._caches = caches
        self.workers: dict[str, Worker] = {}
        self.changed = True  # A worker may have more room, or less. Whoever acts on it resets it.
        self._beginnings: list[tuple[Job, str | None]] = []
        self._mailboxes = defaultdict[int, _Mailbox](_Mailbox)

    def jobs(self) -> Iterator[Job]:
        """The workers' own jobs, with those that have yet to be sent."""
        return (job for job in self._books.workers.values() if job.serves == self._info.name)

    def take_beginnings(self) -> list[tuple[Job, str | None]]:
        """The workers' jobs that have lately begun to work, or have failed to, and then why."""
        beginnings, self._beginnings = self._beginnings, []
        return beginnings

    def of_job(self, job: Job) -> Worker | None:
        """For a worker's own job."""
        return self.workers.get(_name_of(job.attempt)) if job.attempt else None

    def holding(self, attempt: Attempt | None) -> Worker | None:
        """For an attempt that may have been given to one."""
        return self.workers.get(attempt.submission.worker or "") if attempt else None

    def find(self, name: str, uid: int) -> Worker:
        if name not in self.workers:
            job = self._books.jobs.get(WorkerName.of(name).job)
            is_current = job and job.attempt and name == _name_of(job.attempt)
            worker = Worker(name, uid, job if is_current else None, self._books.now.steady)
            worker.end = self._former.pop(name, None)
            self.workers[name] = worker
        return self.workers[name]

    def sending(self, worker: Worker, token: str) -> None:
        worker.asked[token] = self._mailboxes[worker.uid].news_at = self._books.now.steady

    def close(self, worker: Worker) -> None:
        """Should the letter be lost, it gets no more jobs all the same, and so comes to leave."""
        if not worker.closing:
            worker.closing = True
            self._books.effects.append(CloseWorkers(self._info.name, worker.uid, [worker.name]))

    @property
    def _cache_time(self) -> float:
        return self._caches.between(self._info.name, self._info.name)

    # Each step

    def review(self) -> None:
        """Takes note of what has become of the workers' own jobs."""
        for job in list(self.jobs()):
            if job.state in FINAL:
                self._note_the_end_of(job)
            elif job.attempt and job.attempt.submission.sent and not job.attempt.confirmed_at:
                self.find(_name_of(job.attempt), job.uid)
        for worker in list(self.workers.values()):
            self._review(worker)

    def _note_the_end_of(self, job: Job) -> None:
        del self._books.workers[job.id]
        self.changed = True
        worker = self.of_job(job)
        if job.cancelled or (worker and worker.has_worked):
            return
        if worker and worker.trouble:
            self._beginnings.append((job, f"it {worker.trouble}"))
        elif job.state is State.FAILED or not (worker and worker.has_spoken):
            self._beginnings.append((job, job.message or "it left without a word"))

    def _review(self, worker: Worker) -> None:
        job, attempt, now = worker.job, worker.attempt, self._books.now.steady
        if job and attempt and attempt.confirmed_at and not worker.end:
            worker.end = WorkerEnd(attempt.message, job.unproven, attempt.reason)
            worker.over_at = now
        if attempt and attempt.started_at is None and not worker.has_spoken:
            worker.heard_at = now
        if worker.takes_jobs:
            worker.is_relieved = False
        elif (worker.has_spoken or not worker.is_hopeful) and not worker.is_relieved:
            worker.is_relieved = self.changed = True
            worker.asked.clear()  # Or a freeze would be taken for its usual lag.
            self._tracker.polling.want(now)
            for each in worker.jobs.values():
                self._tracker.steering.withdraw(each)
        if not worker.jobs and (worker.is_read_out or not job or job.state is State.ABANDONED):
            del self.workers[worker.name]

    def fetch_mail(self) -> None:
        """The longer there has been no news, the less often it looks."""
        books, now, by_uid = self._books, self._books.now.steady, defaultdict[int, list[str]](list)
        for worker in self.workers.values():
            if not worker.is_read_out:
                by_uid[worker.uid].append(worker.name)
        for uid, names in by_uid.items():
            if (box := self._mailboxes[uid]).fetching:
                continue
            pause = min((now - box.news_at) / 4, _LONGEST_PAUSE)
            due = box.fetched_at + max(pause, self._info.settings.min_poll_interval)
            if due > now:
                books.timers.set((self, uid), due)
                continue
            box.fetching, box.fetched_at = True, now
            books.effects.append(FetchMail(self._info.name, uid, names, box.stored))

    # Reports

    def fetched(self, news: MailFetched) -> None:
        box, now = self._mailboxes[news.effect.uid], self._books.now.steady
        box.fetching = False
        box.trouble = news.answer.message if isinstance(news.answer, Trouble) else None
        # The next fetch begins after this step's commit, so a crash loses none of their news.
        if not isinstance(news.answer, Trouble):
            box.stored = [(mail.worker, mail.name) for mail in news.answer]
            for mail in news.answer:
                if worker := self.workers.get(mail.worker):
                    self._read(worker, mail)
                    if mail.heard or mail.started or mail.finished or mail.suspended:
                        box.news_at = now
        for worker in filter(None, map(self.workers.get, news.effect.workers)):
            self._note_the_silence(worker, box)

    def _note_the_silence(self, worker: Worker, box: _Mailbox) -> None:
        """Times count from when the fetch began, so that a slow one is not held against it."""
        patience = _SILENCE + min(self._cache_time, _LONGEST_CACHE)
        is_silent = box.fetched_at - worker.heard_at > patience
        if worker.end and not box.trouble and all(name != worker.name for name, _ in box.stored):
            # Only its last report may say that a job which exited with 0 was in truth cut off.
            hidden_for = self._cache_time if worker.jobs else 0
            worker.is_read_out = box.fetched_at >= worker.over_at + hidden_for
        if is_silent != worker.is_silent or worker.is_read_out:
            worker.is_silent, self.changed = is_silent, True
            self._tracker.polling.want(self._books.now.steady)

    def _read(self, worker: Worker, mail: Mail) -> None:
        now = self._books.now.steady
        self.changed |= not worker.has_spoken or mail.trouble != worker.trouble
        worker.has_spoken, worker.heard_at, worker.trouble = True, now, mail.trouble
        worker.closing |= mail.closing
        if worker.job and (mail.started or mail.finished) and not worker.has_worked:
            worker.has_worked = True
            self._beginnings.append((worker.job, None))
        if mail.remaining is not None:
            worker.ends_at = min(worker.ends_at, now + mail.remaining)
        self._caches.learn(self._info.name, max(0.0, mail.cache_time))
        for token in mail.heard:
            if token in worker.asked:
                worker.lag = max(now - worker.asked.pop(token), 0.8 * worker.lag)
        self._read_news_of_jobs(worker, mail)

    def _read_news_of_jobs(self, worker: Worker, mail: Mail) -> None:
        tracker = self._tracker
        # A runner knows its host's name, but people and the batch system know the node's.
        node = worker.node
        reports: list[Started | Finished] = [*mail.started, *mail.finished]
        for report in reports:
            if self._trail(worker, report.job, report.token):
                tracker.reported(replace(report, claim=replace(report.claim, node=node)))
        for job, token in mail.returned:
            if trail := self._trail(worker, job, token):
                tracker.steering.withdraw(trail.job)
        for job, token, is_suspended in mail.suspended:
            # It is stored at once, since this report will be gone after a restart.
            if (trail := self._trail(worker, job, token)) and trail.started:
                phase = Phase.SUSPENDED if is_suspended else Phase.RUNNING
                trail.note_present(Present(phase), self._books.now.steady)
                tracker.steering.set_alarm(trail)
        for job, token, values in mail.attrs:
            if trail := self._trail(worker, job, token):
                trail.note_attrs(values)
                tracker.steering.set_alarm(trail)

    def _trail(self, worker: Worker, job: int, token: str) -> Trail | None:
        trail = self._tracker.trails.get(job) if job in worker.jobs else None
        return trail if trail and trail.attempt.submission.token == token else None

    # Listings

    def listed(self, news: Observed) -> Observed:
        """Fills in the driver's empty listing."""
        if isinstance(news.answer, Trouble):
            return news
        trails = filter(None, (self._tracker.trails.get(each.job) for each in news.effect.attempts))
        seen = {trail.job.id: self._observe(trail) for trail in trails}
        # An attempt is listed as gone only after its worker's proof, which has cleared the node.
        survey = NodeSurvey(unlisted=Health.UP)
        return replace(news, answer=replace(news.answer, observations=seen), survey=survey)

    def _observe(self, trail: Trail) -> Observation:
        if not trail.started:
            # Whatever is listed as gone with no claim has its claim taken, and so never runs.
            unwanted = trail.unwanted or trail.attempt.withdrawn or not trail.accepted
            return Gone() if unwanted else Present(Phase.QUEUED)
        worker = self.workers[trail.attempt.submission.worker or ""]
        if worker.end and worker.is_read_out:
            if not worker.end.unproven:  # Its jobs hold its own lock too, which was seen free.
                trail.note_dead(trail.attempt.nodes)
            message, _, reason = worker.end
            return Gone(Outcome(Ending.WORKER_ENDED, message=message, workers_reason=reason))
        if worker.end and not self._mailboxes[worker.uid].trouble:
            return Unknown("")  # The wait for its last report is usual, and needs no words.
        if why := self._doubt_about(worker):
            return Unknown(f"its worker, job {worker.id}, {why}")
        is_frozen = trail.frozen and trail.job.state is not State.RUNNING
        return Present(Phase.SUSPENDED if is_frozen else Phase.RUNNING)

    def _doubt_about(self, worker: Worker) -> str | None:
        job, waits = worker.job, "so the job may still be running; jobd waits for"
        if (trouble := self._mailboxes[worker.uid].trouble) and (worker.is_silent or worker.end):
            return f"cannot be heard: {trouble}"
        if job is None or job.state is State.ABANDONED:
            return f"was abandoned, {waits} its report, or a cancel and `jobd abandon`"
        if not worker.is_silent:
            return None
        is_leaving = job.reason in (Reason.NODE_DOWN, Reason.LOCK_HELD, Reason.SETTLING)
        state = f"is not confirmed gone ({job.message})" if is_leaving else "has gone silent"
        return f"{state}, {waits} its report or its end"


def _name_of(attempt: Attempt) -> str:
    return str(WorkerName(attempt.job, attempt.submission.token))
