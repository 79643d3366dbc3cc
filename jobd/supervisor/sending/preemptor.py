"""Looking at one backend for jobs that should make way, and giving them notice."""

import sys
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice
from typing import NamedTuple

from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Rank, Ranked
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.tracker import Tracker
from jobd.supervisor.following.trail import Trail
from jobd.supervisor.sending import preemption
from jobd.supervisor.sending.crew import Crew
from jobd.supervisor.sending.dispatch import Dispatcher
from jobd.supervisor.sending.lanes import Lane
from jobd.supervisor.sending.preemption import Claimant, Room
from jobd.wire.states import Reason, State
from jobd.wire.terms import Resources

_PAUSE = 0.25
_MOST_URGENT = 256
_LEAVING = (State.VACATING, State.CANCELLING, State.FINISHING)


class _Machine(NamedTuple):
    """What some jobs compete for: a backend's `max_active`, this host, or one worker."""

    room: Room
    trails: Iterable[Trail]
    has_slots: bool
    worker: str | None = None


class Preemptor:
    def __init__(
        self,
        info: BackendInfo,
        books: Books,
        tracker: Tracker,
        dispatcher: Dispatcher,
        crew: Crew | None,
    ) -> None:
        self._info = info
        self._books = books
        self._tracker = tracker
        self._dispatcher = dispatcher
        self._crew = crew
        self._next_at = 0.0
        self._asking = False

    def advance(self) -> None:
        if self._asking or not (self._tracker.steering.preemptible and self._tracker.polling.up):
            return
        now = self._books.now.steady
        if now >= self._next_at:
            self._next_at = now + _PAUSE
            self._look_at_each(None)
        else:
            self._books.timers.set(self, self._next_at)

    def ranked(self, news: Ranked) -> None:
        self._asking = False
        self._look_at_each(news)

    def _look_at_each(self, ranked: Ranked | None) -> None:
        lowest = min(
            (self._books.standing(t.job) for t in self._tracker.steering.preemptible), default=None
        )
        lanes = [
            e for e in self._dispatcher.lanes if lowest is not None and e.kind.standing > lowest
        ]
        lanes = [lane for lane in lanes if lane.waiting or lane.unstarted]
        lanes.sort(key=lambda each: each.kind.standing, reverse=True)
        for machine in self._machines() if lanes else ():
            if not self._asking:
                self._look(machine, lanes, ranked)

    def _machines(self) -> Iterator[_Machine]:
        trails, has = self._tracker.trails, self._info.capabilities
        active = len(self._dispatcher.lanes.of_active) - sum(map(_is_leaving, trails.values()))
        room = Room(self._info.settings.max_active - active, has.slots or 0, has.memory, has.gpus)
        yield _Machine(room, trails.values(), self._info.traits.shares_cpus and not self._crew)
        for worker in self._crew.roster.workers.values() if self._crew else ():
            if worker.job and worker.takes_jobs:
                size, own = (
                    worker.job.resources,
                    [trails[job] for job in worker.jobs if job in trails],
                )
                room = Room(0, size.all_cpus, size.memory or sys.maxsize, size.gpus)
                yield _Machine(room, own, True, worker.name)

    def _look(self, machine: _Machine, lanes: list[Lane], ranked: Ranked | None) -> None:
        if not (urgent := list(islice(self._urgent(machine, lanes), _MOST_URGENT))):
            return
        # With no news at all, a job that was spared can come to count as stalled.
        self._books.timers.set(self, self._books.now.steady + 4 * _PAUSE)
        free = _free(machine)
        if free.fits(reduce(Room.plus, (each.room for each in urgent))):
            return
        candidates = preemption.in_default_order(self._candidates(machine))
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

    def _candidates(self, machine: _Machine) -> Iterator[Claimant]:
        patience = self._books.site.config.preemption.stalled_after
        for trail in self._tracker.steering.preemptible:
            job, is_here = trail.job, machine.worker in (None, trail.attempt.submission.worker)
            if is_here and not _is_leaving(trail) and job.state is not State.SUSPENDED:
                held = _need(job.resources, machine) if trail.started else Room()
                yield Claimant(
                    job.id,
                    job.user,
                    self._books.standing(job),
                    held._replace(active=1),
                    trail.attempt.started_at,
                    preemption.progress_in(job.attrs),
                    bool(job.attrs) and self._books.now.steady - trail.attrs_at > patience,
                )

    def _urgent(self, machine: _Machine, lanes: list[Lane]) -> Iterator[Claimant]:
        for lane in lanes:
            user, _, standing, resources, *_ = lane.kind
            need = _need(resources, machine)
            # Those in the machine's own queue already count as active, and need only its room.
            # One that is still on its way there could be overtaken by its own victim.
            for job in map(
                self._books.jobs.__getitem__, lane.unstarted if machine.has_slots else ()
            ):
                is_here = job.attempt and job.attempt.submission.worker == machine.worker
                if is_here and job.state is not State.SUBMITTING:
                    yield Claimant(job.id, user, standing, need)
            is_on_its_way = machine.worker or (machine.has_slots and lane.sending)
            sendable = 0 if is_on_its_way else self._dispatcher.permits(lane)
            for _ in range(min(len(lane.waiting), sendable)):
                yield Claimant(lane.first(), user, standing, need._replace(active=1))


def _free(machine: _Machine) -> Room:
    """What is free, or will be once those that are leaving have left."""
    free = machine.room
    for trail in machine.trails if machine.has_slots else ():
        if trail.started and not _is_leaving(trail):
            free = free.plus(_need(trail.job.resources, machine), -1)
    return free


def _need(asked: Resources, machine: _Machine) -> Room:
    return Room(0, asked.all_cpus, asked.memory or 0, asked.gpus) if machine.has_slots else Room()


def _is_leaving(trail: Trail) -> bool:
    return trail.job.state in _LEAVING or (trail.attempt.withdrawn and not trail.started)
