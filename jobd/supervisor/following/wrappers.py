"""When an application's wrapper scripts are run. Those of one attempt never overlap."""

from functools import partial

from msgspec.structs import replace

from jobd.jobdirs.records import Purpose, Trouble, WrapperOutput
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import RunWrappers, WrappersRan
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.trail import Trail

_MOST_AT_ONCE = 8
_USUAL_INTERVAL = 30.0


class Wrappers:
    def __init__(self, info: BackendInfo, books: Books) -> None:
        self._info = info
        self._books = books
        self._wanted: dict[Trail, Purpose] = {}
        self._under_way: dict[int, Trail] = {}

    def want(self, trail: Trail, purpose: Purpose) -> None:
        self._books.timers.cancel((self, trail))
        self._wanted[trail] = purpose

    def look_later(self, trail: Trail) -> None:
        known = self._books.site.config.applications.get(trail.job.application or "")
        when = self._books.now.steady + (known.check_interval if known else _USUAL_INTERVAL)
        self._books.timers.set((self, trail), when, partial(self.want, trail, Purpose.LOOK))

    def drop(self, trail: Trail) -> None:
        self._books.timers.cancel((self, trail))
        self._wanted.pop(trail, None)

    def is_busy(self, trail: Trail) -> bool:
        return trail in self._wanted or trail.job.id in self._under_way

    def issue(self) -> None:
        for trail, purpose in list(self._wanted.items()):
            if len(self._under_way) < _MOST_AT_ONCE and trail.job.id not in self._under_way:
                del self._wanted[trail]
                self._under_way[trail.job.id] = trail
                self._books.effects.append(RunWrappers(self._info.name, purpose, trail.tracked()))

    def result(self, news: WrappersRan) -> tuple[Trail, WrapperOutput]:
        trail, found = self._under_way.pop(news.effect.attempt.job), news.answer
        if isinstance(found, Trouble):
            found = WrapperOutput(trouble=found.message)
        if trail.job.ended_at is None:
            if found.status is not None:
                trail.checked = {"status": found.status}
                trail.note_attrs({})
            if found.reports:
                usage = trail.attempt.usage
                trail.attempt.usage = replace(usage, reports=usage.reports | found.reports)
                self._books.save_attempt(trail.attempt)
            trail.note_trouble(found.trouble)
        return trail, found
