"""Gathering many attempts' cancels into one call at a time."""

from functools import partial

from msgspec.structs import replace

from jobd.drivers.contract import Action, Verb
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Control, Controlled
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.following.trail import Trail


class Cancels:
    """A cancel is only a request, so it is sent again for as long as it has had no effect."""

    def __init__(self, info: BackendInfo, books: Books) -> None:
        self._info = info
        self._books = books
        self._wanted: dict[Trail, None] = {}
        self._under_way = False

    def want(self, trail: Trail, delay: float = 0) -> None:
        if delay:
            when = self._books.now.steady + delay
            self._books.timers.set((self, trail), when, partial(self.want, trail))
        elif not (trail.sending or trail.courtesy):
            self._books.timers.cancel((self, trail))
            self._wanted[trail] = None

    def again(self, trail: Trail) -> None:
        """The first is left to `want`, which may be waiting for `.CANCEL` to be written."""
        due = self._books.now.steady >= trail.cancel_again_at
        if due and (trail.cancels_sent or trail.job.stop is None):
            self.want(trail)

    def drop(self, trail: Trail) -> None:
        self._books.timers.cancel((self, trail))
        self._wanted.pop(trail, None)

    def issue(self) -> None:
        if self._under_way or not self._wanted:
            return
        longest = self._info.settings.poll_interval
        for trail in self._wanted:
            self._note_if_unmarked(trail)
            trail.cancels_sent += 1
            pause = back_off(trail.cancels_sent, 0.5, longest)
            trail.cancel_again_at = self._books.now.steady + pause
        attempts = [trail.tracked() for trail in self._wanted]
        self._books.effects.append(Control(self._info.name, Action(Verb.CANCEL), attempts))
        self._wanted, self._under_way = {}, True

    def _note_if_unmarked(self, trail: Trail) -> None:
        """Without `.CANCEL`, a frame can take the work of this cancel for an ordinary exit."""
        job = trail.job
        had_ended = trail.markers.exit is not None or trail.absent_since is not None
        if job.stop and not (trail.cancel_marked or had_ended or self._info.traits.reports_ends):
            job.stop = replace(job.stop, unmarked=True)
            self._books.save(job)

    def done(self, news: Controlled) -> None:
        if news.effect.action.verb is Verb.CANCEL:
            self._under_way = False
