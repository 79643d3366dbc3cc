"""Fetching the usage that a batch system's accounting has only some time after a job's end."""

from msgspec.structs import replace

from jobd.drivers.contract import Tracked
from jobd.jobdirs.records import Trouble
from jobd.state.job import Attempt
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Account, Accounted
from jobd.supervisor.common.site import BackendInfo
from jobd.wire.views import Usage

_PATIENCE = 60.0


def merged(ours: Usage, theirs: Usage) -> Usage:
    """The batch system sees every node, but counts whole seconds of wall time."""
    return Usage(
        theirs.cpu_seconds or ours.cpu_seconds,
        theirs.wall_seconds if ours.wall_seconds is None else ours.wall_seconds,
        theirs.max_rss_bytes or ours.max_rss_bytes,
        reports=theirs.reports | ours.reports,
    )


class Accounting:
    """A final state does not wait for this, and a restart gives up on it."""

    def __init__(self, info: BackendInfo, books: Books) -> None:
        self._info = info
        self._books = books
        self._awaited: dict[int, tuple[Attempt, Tracked, float]] = {}
        self._busy = False

    def want(self, attempt: Attempt, tracked: Tracked) -> None:
        if self._info.capabilities.usage and attempt.usage.max_rss_bytes is None:
            ended = replace(tracked, exited=True)
            self._awaited[attempt.job] = attempt, ended, self._books.now.steady + _PATIENCE
            self._ask_later()

    def accounted(self, news: Accounted) -> None:
        found = {} if isinstance(news.answer, Trouble) else news.answer
        for asked in news.effect.attempts:
            attempt, tracked, deadline = self._awaited[asked.job]
            usage = found.get(asked.job) if tracked is asked else None
            if usage is not None:
                attempt.usage = merged(attempt.usage, usage)
                self._books.save_attempt(attempt)
            if usage is not None or self._books.now.steady >= deadline:
                del self._awaited[asked.job]
        self._busy = False
        self._ask_later()

    def _ask_later(self) -> None:
        if self._awaited and not self._busy:
            self._busy = True
            settings = self._info.settings
            pause = min(5 * settings.min_poll_interval, settings.poll_interval)
            self._books.timers.set(self, self._books.now.steady + pause, self._ask)

    def _ask(self) -> None:
        attempts = [tracked for _, tracked, _ in self._awaited.values()]
        self._books.effects.append(Account(self._info.name, attempts))
