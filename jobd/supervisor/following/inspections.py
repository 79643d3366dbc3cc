"""Gathering the reads and writes of many attempts' markers into few effects."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from jobd.jobdirs.records import Inspection, Markers, Trouble
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Inspect, Inspected, Measure
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.following.trail import Trail
from jobd.wire.states import Reason

_MOST_INSPECTIONS = 1000


class Inspections:
    """One batch at a time for each owner, so that an attempt's results arrive in order."""

    def __init__(self, backend: str, books: Books) -> None:
        self._backend = backend
        self._books = books
        self._wanted: dict[int, dict[Trail, None]] = {}
        self._under_way: dict[int, list[Trail]] = {}
        self._failures: dict[int, int] = {}
        self._paused: set[int] = set()

    def want(self, trail: Trail, delay: float = 0) -> None:
        if delay:
            when = self._books.now.steady + delay
            self._books.timers.set((self, trail), when, partial(self.want, trail))
        else:
            self._wanted.setdefault(trail.job.uid, {})[trail] = None

    def drop(self, trail: Trail) -> None:
        self._books.timers.cancel((self, trail))
        self._wanted.get(trail.job.uid, {}).pop(trail, None)

    def issue(self) -> None:
        for uid, wanted in self._wanted.items():
            if wanted and uid not in self._under_way and uid not in self._paused:
                trails = self._under_way[uid] = list(islice(wanted, _MOST_INSPECTIONS))
                for trail in trails:
                    del wanted[trail]
                    trail.inspected_at = self._books.now.steady
                self._books.effects.append(Measure("job_dir_inspections", len(trails)))
                self._books.effects.append(Inspect(self._backend, uid, [*map(_plan, trails)]))

    def results(self, news: Inspected) -> Iterator[tuple[Trail, Inspection, Markers | Trouble]]:
        """Whatever could not be read is asked for again, after a pause."""
        uid, answer = news.effect.uid, news.answer
        trails = self._under_way.pop(uid)
        if isinstance(answer, Trouble):
            self._failures[uid] = self._failures.get(uid, 0) + 1
            self._paused.add(uid)
            when = self._books.now.steady + back_off(self._failures[uid], 0.5, 30)
            self._books.timers.set((self, uid), when, partial(self._paused.discard, uid))
            for trail in trails:
                if trail.attempt.confirmed_at is None:
                    self.want(trail)
            answer = [answer] * len(trails)
        else:
            self._failures.pop(uid, None)
        return zip(trails, news.effect.inspections, answer, strict=True)


def _plan(trail: Trail) -> Inspection:
    notice = None if trail.notice_marked else trail.attempt.notice
    return Inspection(
        trail.job.id,
        trail.attempt.submission.token,
        cancel=trail.job.stop is not None and not (trail.cancel_marked or trail.courtesy),
        near_limit=notice is not None and notice.reason is Reason.TIME_LIMIT,
        vacate=notice is not None,
        take_claim=trail.take_claim and trail.claim is None,
        probe_lock=trail.proof.begin_probe(),
        set_attrs=dict(trail.attempt.attrs_due),
        # This time serves as the seal, since it is stored and no job is told it.
        seal=repr(trail.attempt.submission.created_at),
    )
