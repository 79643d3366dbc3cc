"""For how long one job could miss what another wrote, since hosts cache network mounts."""

import math

from jobd.supervisor.common.site import Site


class CacheTimes:
    """No unprivileged process can empty a node's cache, so all that helps is to outwait it."""

    def __init__(self, site: Site) -> None:
        self._backends = site.backends
        self._configured = site.config.cache_time
        self._learned: dict[str, float] = {}

    def learn(self, backend: str, seconds: float) -> None:
        """A job may be sent to any node, so the longest that one has reported counts."""
        self._learned[backend] = max(seconds, self._learned.get(backend, 0.0))

    def between(self, writers_backend: str, readers_backend: str) -> float:
        return max(self._of(writers_backend), self._of(readers_backend))

    def _of(self, backend: str) -> float:
        info = self._backends.get(backend)
        if info is None or info.local:
            return 0.0  # This host's mounts are counted with those of each cluster's nodes.
        if self._configured is not None:
            return self._configured
        return min(self._learned.get(backend, math.inf), info.settings.settle)
