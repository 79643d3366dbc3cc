"""Acting on attempts that were sent: what people ask of them, and what their deadlines bring."""

from collections.abc import Iterable, Mapping
from functools import partial

from jobd.jobdirs.records import Purpose
from jobd.state.job import Job, Notice, Stop, SweepMark
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.ending import verdict
from jobd.supervisor.following import alarms
from jobd.supervisor.following.alarms import Alarm
from jobd.supervisor.following.cancels import Cancels
from jobd.supervisor.following.inspections import Inspections
from jobd.supervisor.following.polling import Polling
from jobd.supervisor.following.trail import Trail
from jobd.supervisor.following.wrappers import Wrappers
from jobd.wire.hosts import Hosts
from jobd.wire.states import Reason, State
from jobd.wire.units import format_duration

# How long a cancel waits for `.CANCEL` to be written, which a hung mount must not prevent.
_MARK_PATIENCE = 2.0
_CONTROL_PATIENCE = 15.0
_OF_THE_LIMIT = (Alarm.NOTICE_OF_LIMIT, Alarm.TIME_LIMIT)


class Steering:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        trails: Mapping[int, Trail],
        polling: Polling,
        inspections: Inspections,
        cancels: Cancels,
        wrappers: Wrappers,
    ) -> None:
        self._info = info
        self._books = books
        self._trails = trails
        self._polling = polling
        self._inspections = inspections
        self._cancels = cancels
        self._wrappers = wrappers
        self.preemptible: dict[Trail, None] = {}

    def enlist(self, trail: Trail) -> None:
        if trail.job.policy.preemptible:
            self.preemptible[trail] = None
        else:
            self.preemptible.pop(trail, None)

    def drop(self, trail: Trail) -> None:
        self.preemptible.pop(trail, None)
        self._books.timers.cancel(trail)
        self._books.timers.cancel(("force", trail))

    # What people ask

    def stop(self, job: Job, stop: Stop) -> None:
        trail = self._trails[job.id]
        trail.take_claim = True
        trail.doubt(self._books.steady(stop.at))
        if job.application and trail.started and not (trail.markers.exit or trail.cancels_sent):
            trail.courtesy = True
            self._wrappers.want(trail, Purpose.KILL)
            self.force_after(
                trail, self._info.settings.command_timeout + self._info.settings.kill_grace
            )
        else:
            self._force(trail)

    def force_after(self, trail: Trail, pause: float) -> None:
        when = self._books.now.steady + pause
        self._books.timers.set(("force", trail), when, partial(self._force, trail))

    def _force(self, trail: Trail) -> None:
        trail.courtesy = False
        self._inspections.want(trail)
        self._cancels.want(trail, delay=_MARK_PATIENCE)

    def withdraw(self, job: Job) -> None:
        """Takes back an attempt, unless it turns out to have started."""
        if job.attempt is None or job.attempt.started_at is not None:
            return
        job.attempt.withdrawn = True
        self._books.save_attempt(job.attempt)
        if trail := self._trails.get(job.id):
            trail.take_claim = True
            self._inspections.want(trail)

    def vacate(self, job: Job, reason: Reason, message: str, grace: float | None = None) -> None:
        trail, now = self._trails[job.id], self._books.now
        grace = job.policy.grace if grace is None else grace
        clock, earlier = trail.clock, trail.attempt.notice
        if earlier and clock.noticed_at + earlier.grace <= now.steady + grace:
            return  # A second notice can only shorten the first.
        trail.attempt.notice, clock.noticed_at = (
            Notice(reason, message, now.wall, grace),
            now.steady,
        )
        self._books.save_attempt(trail.attempt)
        self._books.move(job, Event.NOTICE, reason, message)
        self._inspections.want(trail)
        self.set_alarm(trail)

    def modified(self, job: Job, attrs: Mapping[str, str], resend: bool) -> None:
        if resend:
            self.withdraw(job)
        if attrs and job.attempt is not None:
            job.attempt.attrs_due |= attrs
            self._books.save_attempt(job.attempt)
        if trail := self._trails.get(job.id):
            self.enlist(trail)
            if attrs:
                self._inspections.want(trail)
            self.set_alarm(trail)

    def controlled(self, job: Job, note: str | None) -> None:
        """One of its wishes has been settled, and a listing is to show what came of it."""
        if trail := self._trails.get(job.id):
            trail.controlled_at = self._books.now.steady
            trail.note_trouble(note)
            self.expect_news(job)
        elif note is not None:
            self._books.record(job, "note", note)

    def overrule_sweep(self, job: Job, by_administrator: bool) -> None:
        """An owner's word ends only the thaw that follows an order, and not the order itself."""
        if job.attempt is not None:
            job.attempt.sweep_mark = SweepMark.SPARED if by_administrator else None
            self._books.save_attempt(job.attempt)

    def expect_news(self, job: Job) -> None:
        if trail := self._trails.get(job.id):
            # It may have been released, which a listing under way cannot know.
            trail.news_at = trail.unblocked_at = self._books.now.steady
            trail.expecting_until = trail.news_at + _CONTROL_PATIENCE
            self._polling.want(trail.news_at)

    def is_surely(self, job: Job, frozen: bool) -> bool:
        """Just after a control, the last listing may not show the job as it is."""
        trail = self._trails[job.id]
        listed_since = trail.listed_alive_at > trail.controlled_at
        calm = self._books.now.steady >= trail.expecting_until
        return trail.frozen == frozen and listed_since and calm

    def on_nodes(self, nodes: Iterable[str]) -> dict[Trail, list[str]]:
        """The started attempts that are there or may be, with their own names for those nodes."""
        named, found = list(nodes), {}
        for trail in self._trails.values():
            known = {*trail.attempt.nodes, *trail.proof.findings.doubted} if trail.started else ()
            own = Hosts((name, name) for name in known)
            # A name that could mean either of two nodes vouches for neither.
            if names := [alike[0] for name in named if len(alike := own.find(name)) == 1]:
                found[trail] = names
        return found

    def declare_dead(self, nodes: Iterable[str]) -> None:
        for trail, names in self.on_nodes(nodes).items():
            trail.note_dead(names, "an administrator declared its node dead")
            self.expect_news(trail.job)

    # Deadlines

    def set_alarm(self, trail: Trail) -> None:
        if (alarm := alarms.next_alarm(trail, self._info)) is None:
            self._books.timers.cancel(trail)
        else:
            self._books.timers.set(trail, alarm[0], partial(self._ring, trail))

    def _ring(self, trail: Trail) -> None:
        job, limit = trail.job, trail.job.granted.time_limit or 0
        when, alarm = alarms.next_alarm(trail, self._info) or (0.0, None)
        if when > self._books.now.steady:
            self.set_alarm(trail)
        elif alarm in _OF_THE_LIMIT and not self._has_been_listed_since(trail, when):
            # Someone may have extended the limit, or suspended the job. The listing rings again.
            self._polling.want(self._books.now.steady)
        elif alarm is Alarm.NOTICE_OF_LIMIT:
            grace = alarms.notice_of_limit(limit, job.policy.grace)
            self.vacate(job, Reason.TIME_LIMIT, "it is near its time limit", grace)
        elif alarm is Alarm.TIME_LIMIT:
            self._end_it(job, Reason.TIME_LIMIT, verdict.time_limit_message(job))
        elif alarm is Alarm.GRACE_OVER:
            self._end_it(job, Reason.VACATED, "its grace ran out")
        elif alarm is Alarm.BLOCKED:
            self._end_it(job, Reason.REJECTED, f"it was blocked for too long: {job.message}")
        elif alarm is Alarm.STALL and trail.read_as_of < when:
            # Its attribute file may have changed since jobd last read it.
            self._inspections.want(trail)
        elif alarm is Alarm.STALL:
            quiet = format_duration(job.policy.stall_limit or 0)
            self._end_it(job, Reason.STALLED, f"its attributes did not change for {quiet}")

    def _has_been_listed_since(self, trail: Trail, when: float) -> bool:
        listed = trail.listed_alive_at >= max(when, trail.controlled_at)
        return listed or self._info.traits.enforces_limits

    def _end_it(self, job: Job, reason: Reason, message: str) -> None:
        job.stop = Stop(reason, self._books.now.wall, message)
        if job.state is State.VACATING:
            self._books.record(job, "note", message)
        else:
            self._books.move(job, Event.STOP, reason, message)
        self.stop(job, job.stop)
