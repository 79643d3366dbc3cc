"""For how long one job could miss what another wrote, since hosts cache network mounts."""

import math

from jobd.state import writes
from jobd.state.job import Setting
from jobd.supervisor.common.books import Books
from jobd.wire.units import FOR_EVER


class CacheTimes:
    """No unprivileged process can empty a node's cache, so all that helps is to outwait it."""

    def __init__(self, books: Books, stored: dict[str, float]) -> None:
        self._books = books
        self._backends = books.site.backends
        self._configured = books.site.config.cache_time
        self._known = stored
        self._heard_from: set[str] = set()  # What was stored serves only until a new report.

    def learn(self, backend: str, seconds: float) -> None:
        """A job may be sent to any node, so the longest that one has reported counts."""
        seconds, known = min(seconds, FOR_EVER), self._known.get(backend)
        if seconds != known and (backend not in self._heard_from or seconds > (known or 0)):
            self._known[backend] = seconds
            self._books.writes.append(writes.setting(Setting.CACHE_TIME, backend, seconds))
        self._heard_from.add(backend)

    def between(self, writers_backend: str, readers_backend: str) -> float:
        writer, reader = map(self._backends.get, (writers_backend, readers_backend))
        if writer and reader and writer.place != reader.place:
            # Only copies pass between places, and jobd makes those on this host.
            return 0.0 if reader.place else self._of(readers_backend)
        return max(self._of(writers_backend), self._of(readers_backend))

    def _of(self, backend: str) -> float:
        info = self._backends.get(backend)
        if info is None or info.traits.on_this_host:
            return 0.0  # This host's mounts are counted with those of each cluster's nodes.
        if self._configured is not None:
            return self._configured
        return min(self._known.get(backend, math.inf), info.settings.settle)
