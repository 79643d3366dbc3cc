"""Looking at one backend for jobs that should make way, and giving them notice."""

from collections.abc import Iterator
from functools import reduce
from itertools import islice

from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Rank, Ranked
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.trail import Trail
from jobd.supervisor.sending import preemption
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.preemption import Claimant, Room
from jobd.wire.states import Reason, State
from jobd.wire.terms import Resources

_PAUSE = 0.25
_MOST_URGENT = 256
_LEAVING = (State.VACATING, State.CANCELLING, State.FINISHING)


class Preemptor:
    def __init__(
        self, info: BackendInfo, books: Books, tracker: Tracker, dispatcher: Dispatcher
    ) -> None:
        self._info = info
        self._books = books
        self._tracker = tracker
        self._dispatcher = dispatcher
        self._next_at = 0.0
        self._asking = False

    def advance(self) -> None:
        if self._asking or not (self._tracker.steering.preemptible and self._tracker.polling.up):
            return
        now = self._books.now.steady
        if now >= self._next_at:
            self._next_at = now + _PAUSE
            self._look(None)
        else:
            self._books.timers.set(self, self._next_at)

    def ranked(self, news: Ranked) -> None:
        self._asking = False
        self._look(news)

    def _look(self, ranked: Ranked | None) -> None:
        if not (urgent := list(islice(self._urgent(), _MOST_URGENT))):
            return
        # With no news at all, a job that was spared can come to count as stalled.
        self._books.timers.set(self, self._books.now.steady + 4 * _PAUSE)
        free = self._free()
        if free.fits(reduce(Room.plus, (each.room for each in urgent))):
            return
        candidates = preemption.in_default_order(self._candidates())
        if ranked is None and self._books.site.has_rank_hook():
            if needed := preemption.choose(free, urgent, candidates):
                first = next(each for each in urgent if each.job in needed.values())
                lower = [each.job for each in candidates if first.outranks(each)]
                self._books.effects.append(Rank(self._info.name, first.job, lower))
                self._asking = True
            return
        if ranked is not None and ranked.order is not None:
            by_id = {each.job: each for each in candidates}
            order = [by_id[job] for job in dict.fromkeys(ranked.order) if job in by_id]
        else:
            above = self._books.site.config.preemption.spare_above
            order = [each for each in candidates if not preemption.is_spared(each, above)]
        for victim, winner in preemption.choose(free, urgent, order).items():
            job = self._books.jobs[victim]
            if job.state is State.RUNNING:
                self._tracker.steering.vacate(
                    job, Reason.PREEMPTED, f"it makes way for job {winner}"
                )
            else:
                self._tracker.steering.withdraw(job)

    def _candidates(self) -> Iterator[Claimant]:
        patience = self._books.site.config.preemption.stalled_after
        for trail in self._tracker.steering.preemptible:
            job = trail.job
            if not _is_leaving(trail) and job.state is not State.SUSPENDED:
                yield Claimant(
                    job.id,
                    job.user,
                    self._books.standing(job),
                    self._held_by(trail),
                    trail.attempt.started_at,
                    preemption.progress_in(job.attrs),
                    bool(job.attrs) and self._books.now.steady - trail.attrs_at > patience,
                )

    def _urgent(self) -> Iterator[Claimant]:
        local, preemptible = self._info.traits.shares_cpus, self._tracker.steering.preemptible
        lanes = [
            lane for lane in self._dispatcher.lanes if lane.waiting or (local and lane.unstarted)
        ]
        if not (lanes and preemptible):
            return
        lowest = min(self._books.standing(trail.job) for trail in preemptible)
        lanes = [lane for lane in lanes if lane.kind.standing > lowest]
        for lane in sorted(lanes, key=lambda each: each.kind.standing, reverse=True):
            user, _, standing, resources, _, *_ = lane.kind
            need = self._on_this_host(resources)
            # Those in a local queue already count as active, and need only the machine's room.
            # One that is still on its way there could be overtaken by its own victim.
            for job in lane.unstarted if local else ():
                if self._books.jobs[job].state is not State.SUBMITTING:
                    yield Claimant(job, user, standing, need)
            sendable = 0 if local and lane.sending else self._dispatcher.permits(lane)
            for _ in range(min(len(lane.waiting), sendable)):
                yield Claimant(lane.first(), user, standing, need._replace(active=1))

    def _free(self) -> Room:
        """What is free, or will be once those that are leaving have left."""
        info, trails = self._info, self._tracker.trails.values()
        active = len(self._dispatcher.lanes.of_active) - sum(map(_is_leaving, trails))
        has = info.capabilities
        free = Room(info.settings.max_active - active, has.slots or 0, has.memory, has.gpus)
        for trail in trails if info.traits.shares_cpus else ():
            if trail.started and not _is_leaving(trail):
                free = free.plus(self._on_this_host(trail.job.resources), -1)
        return free

    def _held_by(self, trail: Trail) -> Room:
        return (self._on_this_host(trail.job.resources) if trail.started else Room())._replace(
            active=1
        )

    def _on_this_host(self, asked: Resources) -> Room:
        return (
            Room(0, asked.all_cpus, asked.memory or 0, asked.gpus)
            if self._info.traits.shares_cpus
            else Room()
        )


def _is_leaving(trail: Trail) -> bool:
    return trail.job.state in _LEAVING or (trail.attempt.withdrawn and not trail.started)
