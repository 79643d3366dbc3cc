"""Sending one backend's waiting jobs, each exactly once.

A submission is committed, its inputs are staged, its directories are made, it is committed as sent,
and only then does the driver get it. So after a crash, one that is not marked as sent cannot be
running anywhere.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from jobd.drivers.contract import Accepted, Lasting, Refused, Unknown
from jobd.jobdirs.records import UNSEEN, Trouble
from jobd.state import writes
from jobd.state.job import Attempt, Files, Job, Submission
from jobd.state.machine import End, Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Parcel, Prepare, Prepared, Submit, Submitted
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.ending import verdict, workdirs
from jobd.supervisor.ending.gate import Evidence, NeverSent
from jobd.supervisor.ending.verdict import Verdict
from jobd.supervisor.ending.workdirs import WorkdirEvent
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.workers import Worker
from jobd.supervisor.sending.caps import Caps
from jobd.supervisor.sending.lanes import Lane, Lanes
from jobd.supervisor.sending.pace import Pace
from jobd.supervisor.sending.placement import Placement
from jobd.supervisor.sending.staging import Staging
from jobd.wire.states import Reason
from jobd.wire.terms import Resources
from jobd.wire.views import Restraints

_MOST_UNDER_WAY = 8
# A local queue is kept about this many seconds long: enough to hide the commits from the slots.
_QUEUE_SECONDS = 0.4
_LONGEST_QUEUE = 512
_PACE_MEMORY = 0.1
_ROOM_FOR_COPIES = 32  # Or a few slow ones would fill that queue.
# A bad node is always free, so it could use up a whole sweep in minutes.
_LOSSES = (Reason.LOST, Reason.NODE_FAILURE)
_LOSSES_BEFORE_A_PAUSE = 5


class Dispatcher:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        tracker: Tracker,
        on_gone: Callable[[Job, Evidence, Verdict], None],
    ) -> None:
        self._info = info
        self._site = books.site
        self._books = books
        self._tracker = tracker
        self._on_gone = on_gone
        self.lanes = Lanes(books, info.capabilities.keeps_arrays)
        self.caps = Caps(books, self.lanes)
        self.staging = Staging(books, info.name, on_gone)
        self.placement: Placement | None = None  # Set where jobs run in workers.
        self.restraints = Restraints()
        self.open = True
        self.live = Counter[Submission]()  # Unconfirmed attempts.
        self._under_way: dict[str, tuple[Submission, Lane]] = {}
        self._unprepared: dict[Submission, list[Job]] = {}
        self._to_send: list[Parcel] = []
        self._pace = Pace(_PACE_MEMORY)

    @property
    def busy(self) -> bool:
        return bool(self._under_way)

    def adopt(self, job: Job, attempt: Attempt) -> None:
        """Takes up a job that was dispatched before a restart."""
        lane, submission = self.lanes.open_for(job), attempt.submission
        self.lanes.activate(job, lane)
        self.caps.add(lane, [job.id])
        self.live[submission] += 1
        if attempt.started_at is not None:
            del lane.unstarted[job.id]
        if self.placement and (submission.sent or not job.files):
            self.placement.adopt(job, attempt, lane)
        if submission.sent:
            self._tracker.follow(job, attempt, sending=False)
        elif job.files:
            self.staging.begin(lane, submission, [job])
        else:
            self._prepare(lane, submission, [job])

    def started(self, job: Job) -> None:
        lane = self.lanes.of_active[job.id]
        del lane.unstarted[job.id]
        if self.placement:
            self.placement.started(job)
        if not lane.losses:  # Or a node that starts jobs only to lose them would keep pauses short.
            lane.setbacks = 0
        self.lanes.offer(lane)

    def release(self, job: Job, attempt: Attempt, result: Verdict | None) -> None:
        """The job no longer takes up room. An abandoned one has no result."""
        lane = self.lanes.of_active[job.id]
        if result is not None:
            self._learn_from(result, lane)
        if attempt.started_at is not None:
            self._pace.note_an_end(self._books.now.steady)
        if self.placement:
            self.placement.release(job, attempt)
        self.caps.remove(lane, [job.id])
        self.lanes.deactivate(job)

    def _learn_from(self, result: Verdict, lane: Lane) -> None:
        if result.end is End.UNSTARTED:
            if result.reason is Reason.BACK_OFF:
                self._pause(lane, str(result.message))
        elif result.reason in _LOSSES:
            lane.losses += 1
            if lane.losses >= _LOSSES_BEFORE_A_PAUSE:
                self._pause(lane, f"{lane.losses} jobs like it were lost in a row")
        else:
            lane.losses = 0

    def send_now(self, job: Job) -> None:
        """Sends a job at once, whatever drains, caps and limits on active jobs would say."""
        lane = self.lanes.open_for(job)
        self._begin(lane, [job], self.placement.best(lane) if self.placement else None)

    def is_drained(self, resources: Resources) -> bool:
        drained = self.restraints.starts
        return self.restraints.suspended or "*" in drained or resources.queue in drained

    def why_waiting(self, job: Job) -> tuple[Reason, str] | None:
        """None if it waits only for room."""
        lane, name, most = self.lanes.find(job), self._info.name, self._info.settings.max_active
        if self.is_drained(job.resources):
            return Reason.DRAINED, f"an administrator has stopped new starts on {name}"
        if lane and (full := self.caps.why_full(lane)):
            return Reason.CAPACITY, full
        if lane and lane.paused_for is not None:
            return Reason.BACK_OFF, lane.paused_for
        if job.throttle and self.lanes.active_by_array[job.throttle.array] >= job.throttle.limit:
            return Reason.THROTTLED, f"its submission runs at most {job.throttle.limit} at a time"
        if not self._room_for(job.user):
            return Reason.CAPACITY, f"{job.user} has as many active jobs as max_active_per_user"
        if len(self.lanes.of_active) >= most:
            return Reason.CAPACITY, f"{name} has as many active jobs as max_active, {most}"
        return None

    def permits(self, lane: Lane, throttled: bool = True) -> int:
        """How many of its jobs could be sent, if the backend had room."""
        if lane.paused_for is not None or self.is_drained(lane.kind.resources):
            return 0
        most = int(min(self._room_for(lane.kind.user), self.caps.room(lane)))
        if throttled and (throttle := lane.kind.throttle):
            most = min(most, throttle.limit - self.lanes.active_by_array[throttle.array])
        return most

    def _room_for(self, user: str) -> int:
        room = self._info.settings.max_active
        for most, active in (
            (self._info.settings.max_active_per_user, self.lanes.active_by_user),
            (self._site.config.limits.max_active_per_user, self._books.active),
        ):
            if most is not None:
                room = min(room, most - active[user])
        return max(room, 0)

    def advance(self) -> None:
        room = self._info.settings.max_active - len(self.lanes.of_active)
        ready = self.open and self._tracker.polling.up
        for submission, its in self.staging.due() if ready else ():
            must_wait = its.paused_for or self._has_nowhere_to_go(its, submission)
            if len(self._under_way) < _MOST_UNDER_WAY and not must_wait:
                self._send_staged(its, submission)
        while ready and room > 0 and len(self._under_way) < _MOST_UNDER_WAY:
            if (lane := self.lanes.best(self._room_for)) is None:
                break
            # A lane that cannot send is offered again when one of its jobs moves.
            worker, most = self._room_in_a_worker(lane) or (None, self._allowance(lane))
            if ids := lane.take(min(room, most)):
                self._begin(lane, [self._books.jobs[job] for job in ids], worker)
                room -= len(ids)
        self.staging.advance()
        for submission, jobs in self._unprepared.items():
            self._books.effects.append(Prepare(self._info.name, self._parcel(submission, jobs)))
        if self._to_send:
            self._books.effects.append(Submit(self._info.name, self._to_send))
        self._unprepared, self._to_send = {}, []

    def _has_nowhere_to_go(self, lane: Lane, staged: Submission) -> bool:
        """A worker can leave during a long copy, which is not to be made again for the next."""
        if self.placement is None:
            return lane.sending > 0
        is_leaving = self.staging.is_wanted_back(staged) or self.placement.is_too_large(lane)
        return not (is_leaving or self.placement.best(lane))

    def _room_in_a_worker(self, lane: Lane) -> tuple[Worker | None, int] | None:
        if self.placement is None:
            return None
        worker, room = self.placement.room(lane)
        if worker and lane.kind.files:  # These are given a worker only once they have been staged.
            room += _ROOM_FOR_COPIES * (Files.INPUTS in lane.kind.files)
            room -= self.staging.counts()[lane]
        return worker, min(room, self.permits(lane), self._tracker.max_array)

    def _allowance(self, lane: Lane) -> int:
        if lane.sending:
            return 0
        can, throttle = self._info.capabilities, lane.kind.throttle
        if not (can.packs or (lane.kind.array_id is not None and lane.kind.resources.scripted)):
            return min(self.permits(lane), 1)
        # The batch system's own throttle covers one submission, so no other may be under way.
        whole = throttle and throttle.array == lane.kind.array_id and not lane.kind.files
        most, largest = self.permits(lane), self._tracker.max_array
        is_alone = throttle and not self.lanes.active_by_array[throttle.array]
        if can.throttles_arrays and whole and is_alone:
            # Its jobs that only wait there must leave room for others.
            free = self._info.settings.max_active - len(self.lanes.of_active)
            fair = min(free, self._room_for(lane.kind.user)) // 2
            most = max(most, min(self.permits(lane, throttled=False), fair))
        if lane.kind.array_id is None:
            room = min(largest, self.caps.room(lane)) - can.spare_tasks
            largest = 1 if lane.kind.resources.alone else int(max(room, 1))
        most = min(most, largest, lane.max_pack or most)
        if slots := can.slots:
            pace = self._pace.per_second(self._books.now.steady)
            queue = 2 * slots + min(int(pace * _QUEUE_SECONDS), _LONGEST_QUEUE)
            # Topping up only at half empty makes the batches large.
            free = queue - len(lane.unstarted)
            free += _ROOM_FOR_COPIES if Files.INPUTS in lane.kind.files else 0
            most = min(most, free if 2 * free >= queue else 0)
        return most

    def _new_submission(self, lane: Lane) -> Submission:
        submission = Submission(
            token=self._site.new_token(),
            backend=self._info.name,
            driver=self._info.settings.driver,
            uid=lane.kind.uid,
            resources=lane.kind.resources,
            cpu_factor=self._info.settings.cpu_factor,
            boot_id=self._site.boot_id,
            place=self._info.place,
            created_at=self._books.now.wall,
        )
        self._books.save_submission(submission)
        return submission

    def _begin(self, lane: Lane, jobs: list[Job], worker: Worker | None) -> None:
        books, submission = self._books, self._new_submission(lane)
        for slot, job in enumerate(jobs):  # Most keep this slot, and need not be stored again.
            job.attempt = Attempt(job=job.id, number=job.number, submission=submission, slot=slot)
            books.save_attempt(job.attempt)
            books.move(job, Event.DISPATCHED)
            self.lanes.activate(job, lane)
        self.caps.add(lane, (job.id for job in jobs))
        self.live[submission] = len(jobs)
        if lane.kind.files:
            self.staging.begin(lane, submission, jobs)
        else:
            self._place(lane, submission, jobs, worker)
        if lane.kind.files or worker:
            self.lanes.offer(lane)

    def _send_staged(self, lane: Lane, submission: Submission) -> None:
        """If others of their submission are still being staged, they leave it for a new one."""
        books, jobs = self._books, self.staging.take(submission)
        if len(jobs) < self.live[submission]:
            books.writes.append(writes.forget_attempts(jobs, submission.token))
            self.live[submission] -= len(jobs)
            submission = self._new_submission(lane)
            self.live[submission] = len(jobs)
            for job in jobs:
                assert job.attempt is not None
                job.attempt.submission = submission
                books.save_attempt(job.attempt)
                books.save(job)
        self._place(lane, submission, jobs, self.placement.best(lane) if self.placement else None)

    def _place(
        self, lane: Lane, submission: Submission, jobs: list[Job], worker: Worker | None
    ) -> None:
        if self.placement and worker:
            self.placement.give(worker, lane, submission, jobs)
        elif self.placement and not self.placement.is_too_large(lane):
            for job in jobs:
                self._tracker.steering.withdraw(job)
        self._prepare(lane, submission, jobs)

    def _prepare(self, lane: Lane, submission: Submission, jobs: list[Job]) -> None:
        if submission.token not in self._under_way:
            self._under_way[submission.token] = submission, lane
            lane.sending += 1
        self._unprepared.setdefault(submission, []).extend(jobs)

    def prepared(self, news: Prepared) -> None:
        books, parcel = self._books, news.effect.parcel
        submission, _ = self._under_way[parcel.token]
        sendable: list[Job] = []
        slots: list[int] = []
        for position, (number, _) in enumerate(parcel.jobs):
            job = books.jobs.get(number)
            if job is None or job.attempt is None or job.ended_at is not None:
                continue  # It was abandoned meanwhile.
            workdirs.move(job, WorkdirEvent.PREPARED)
            result: Verdict | None = None
            slot = None
            if isinstance(news.answer, Trouble):
                # It may have got as far as making the directory, which must not be forgotten.
                job.workdir_identity = job.workdir_identity or UNSEEN
                result = verdict.postponed(f"jobs_dir cannot be used: {news.answer.message}")
            elif isinstance(answer := news.answer[position], Trouble):
                result = verdict.failure(Reason.REJECTED, answer.message)
            else:
                # The first identity stands, so that a directory swapped in later is not deleted.
                job.workdir_identity = job.workdir_identity or answer.identity
                books.save(job)
                slot = answer.slot
            if job.stop is not None:
                self._on_gone(job, NeverSent(), verdict.stopped(job.stop))
            elif result is not None or job.attempt.withdrawn:
                self._on_gone(job, NeverSent(), result or verdict.WITHDRAWN)
            else:
                slots += [] if slot is None else [slot]
                if (slot := len(sendable) if slot is None else slot) != job.attempt.slot:
                    job.attempt.slot = slot
                    books.save_attempt(job.attempt)
                self._tracker.follow(job, job.attempt, sending=True)
                sendable.append(job)
        if not sendable:
            self._finish(parcel.token)
            return
        submission.sent, submission.has_files = True, not self._info.traits.reports_ends
        submission.boot_id = self._site.boot_id
        books.save_submission(submission)
        self._to_send.append(self._parcel(submission, sendable, slots))

    def submitted(self, news: Submitted) -> None:
        for parcel, answer in zip(news.effect.parcels, news.answer, strict=True):
            submission, lane = self._under_way[parcel.token]
            if isinstance(answer, Accepted):
                submission.handle = answer.handle
                self._books.save_submission(submission)
                lane.max_pack = lane.max_pack and 2 * lane.max_pack
                self.caps.accepted(lane)
            elif isinstance(answer, Refused) and answer.capped:
                self.caps.refused(lane, (job for job, _ in parcel.jobs), answer.message)
                self._pause(lane, answer.message)
            elif isinstance(answer, Refused) and answer.lasting is not Lasting.FOR_GOOD:
                # It may be a limit that will never have room for a whole array.
                lane.max_pack = math.ceil(len(parcel.jobs) / 2)
                self._pause(lane, answer.message)
            elif isinstance(answer, Unknown):
                self._pause(lane, answer.why)
            for position, (job, _) in enumerate(parcel.jobs):
                self._tracker.answered(job, parcel.token, answer, position)
            self._finish(parcel.token)

    def _finish(self, token: str) -> None:
        _, lane = self._under_way.pop(token)
        lane.sending -= 1
        self.lanes.offer(lane)

    def _pause(self, lane: Lane, why: str) -> None:
        if lane.paused_for is None:
            lane.setbacks += 1
            lane.paused_for = why
            when = self._books.now.steady + back_off(lane.setbacks)
            self._books.timers.set(lane, when, partial(self._unpause, lane))

    def _unpause(self, lane: Lane) -> None:
        lane.paused_for = None
        self.lanes.offer(lane)

    def _parcel(self, submission: Submission, jobs: list[Job], slots: Sequence[int] = ()) -> Parcel:
        user, uid, (rank, priority), _, throttle, *_ = self._under_way[submission.token][1].kind
        numbered = [(job.id, job.number) for job in jobs]
        most = throttle.limit if throttle and throttle.limit < len(jobs) else None
        return Parcel(
            submission.token, uid, submission.resources, priority, numbered, user, rank, slots,
            most, submission.worker,
        )  # fmt: skip
