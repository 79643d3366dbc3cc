"""Which jobs make way for more urgent ones. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobd.supervisor.common.books import Standing
from jobd.wire.units import parse_progress


class Room(NamedTuple):
    """An amount of everything that jobd shares out."""

    active: int = 0
    cpus: int = 0
    memory: int = 0
    gpus: int = 0

    def plus(self, other: "Room", times: int = 1) -> "Room":
        return Room(
            self.active + times * other.active,
            self.cpus + times * other.cpus,
            self.memory + times * other.memory,
            self.gpus + times * other.gpus,
        )

    def fits(self, need: "Room") -> bool:
        return all(not asked or asked <= free for asked, free in zip(need, self, strict=True))


class Claimant(NamedTuple):
    job: int
    user: str
    standing: Standing
    room: Room  # What an urgent job needs, or what a candidate would free.
    started_at: float | None = None
    progress: float = 0.0
    stalled: bool = False

    def outranks(self, other: "Claimant") -> bool:
        if self.user == other.user:
            return self.standing > other.standing
        return self.standing.rank > other.standing.rank


def progress_in(attrs: dict[str, str] | None) -> float:
    return parse_progress((attrs or {}).get("progress", "")) or 0.0


def in_default_order(candidates: Iterable[Claimant]) -> list[Claimant]:
    """Those that lose nothing, then stalled, lowest priority, least progress, shortest running."""
    return sorted(
        candidates,
        key=lambda each: (
            each.started_at is not None,
            not each.stalled,
            each.standing,
            each.progress,
            -(each.started_at or 0),
            -each.job,
        ),
    )


def is_spared(candidate: Claimant, above: float) -> bool:
    return candidate.started_at is not None and candidate.progress > above and not candidate.stalled


def choose(free: Room, urgent: Sequence[Claimant], order: Sequence[Claimant]) -> dict[int, int]:
    """The victims, each with the job that it makes way for. Nobody leaves in vain."""
    victims: dict[int, int] = {}
    hopeless = set()
    for job in urgent:
        if (job.user, job.standing, job.room) in hopeless:
            continue
        room, chosen = free, []
        for candidate in order:
            if room.fits(job.room):
                break
            if candidate.job not in victims and job.outranks(candidate):
                room = room.plus(candidate.room)
                chosen.append(candidate)
        if not room.fits(job.room):
            hopeless.add((job.user, job.standing, job.room))
            continue
        # A later, larger one may have made an earlier one needless.
        for candidate in reversed(chosen):
            if room.plus(candidate.room, -1).fits(job.room):
                room = room.plus(candidate.room, -1)
            else:
                victims[candidate.job] = job.job
        free = room.plus(job.room, -1)
    return victims
