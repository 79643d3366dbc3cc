"""Running a submission's `notify` command, at least once, when all of its jobs are final."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from jobd.jobdirs.records import Trouble
from jobd.state import writes
from jobd.state.job import Job, Notification
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Notified, Notify
from jobd.supervisor.common.timers import back_off
from jobd.wire.states import FINAL
from jobd.wire.units import parse_ids

_MOST_UNDER_WAY = 8


class _Watch:
    def __init__(self, name: str, ids: str) -> None:
        self.name = name
        self.spans = parse_ids(ids)
        self.unseen: Iterator[int] = iter(())  # The jobs after the one that it waits for.
        self.failures = 0


class Notifications:
    """Each waits for one live job at a time, so an end costs nothing for all the others."""

    def __init__(self, books: Books, stored: dict[str, str]) -> None:
        self._books = books
        self._waiting_for: dict[int, list[_Watch]] = {}
        self._due: dict[_Watch, None] = {}
        self._under_way: dict[str, _Watch] = {}
        for name, ids in stored.items():
            self._look(_Watch(name, ids))

    def add(self, uid: int, ids: str, command: Notification) -> None:
        name = self._books.site.new_token()
        self._books.writes.append(writes.notification(name, uid, ids, command))
        self._look(_Watch(name, ids))

    def _look(self, watch: _Watch) -> None:
        if (live := next(filter(self._is_live, watch.unseen), None)) is None:
            watch.unseen = chain(*watch.spans)  # One that had ended may have been retried since.
            live = next(filter(self._is_live, watch.unseen), None)
        if live is None:
            self._due[watch] = None
        else:
            self._waiting_for.setdefault(live, []).append(watch)

    def _is_live(self, number: int) -> bool:
        return (job := self._books.jobs.get(number)) is not None and job.state not in FINAL

    def advance(self, ended: Iterable[Job]) -> None:
        for job in ended if self._waiting_for else ():
            for watch in self._waiting_for.pop(job.id, ()):
                self._look(watch)
        for watch in list(islice(self._due, _MOST_UNDER_WAY - len(self._under_way))):
            del self._due[watch]
            self._under_way[watch.name] = watch
            self._books.effects.append(Notify(watch.name, watch.spans[0][0]))

    def notified(self, news: Notified) -> None:
        books, watch = self._books, self._under_way.pop(news.effect.name)
        if isinstance(news.answer, Trouble):
            watch.failures += 1
            when = books.now.steady + back_off(watch.failures)
            books.timers.set(watch, when, partial(self._look, watch))
            return
        books.writes.append(writes.forget_notification(watch.name))
        if news.answer and (job := books.jobs.get(news.effect.job)):
            books.record(job, "note", f"its notify command failed: {news.answer}")
