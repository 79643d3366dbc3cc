"""When one backend is asked for a listing, and whether it is answering."""

import math

from jobd.config import BackendSettings

NOT_ASKED = "it has not answered yet"


class Polling:
    def __init__(self, settings: BackendSettings, now: float) -> None:
        self.settings = settings
        self.trouble: str | None = NOT_ASKED
        self.answered_at = now
        self._due = now
        self._began = -math.inf
        self._failing_since: float | None = None
        self._in_flight = False

    @property
    def up(self) -> bool:
        return self.trouble is None

    @property
    def next_at(self) -> float:
        if self._in_flight:
            return math.inf
        return max(self._due, self._began + self.settings.min_poll_interval)

    def want(self, when: float) -> None:
        """Brings the next listing forward, as far as `min_poll_interval` allows."""
        self._due = min(self._due, when)

    def keep_asking(self, since: float, now: float) -> None:
        """For something awaited since then: the longer it takes, the less often it is asked."""
        self.want(now + (now - since) / 4)

    def begin(self, now: float) -> None:
        self._in_flight, self._began = True, now
        self._due = now + self.settings.poll_interval

    def succeeded(self, now: float) -> None:
        self._in_flight, self._failing_since = False, None
        self.trouble, self.answered_at = None, now

    def failed(self, why: str, now: float) -> None:
        self._in_flight, self.trouble = False, why
        if self._failing_since is None:
            self._failing_since = now
        self.keep_asking(self._failing_since, now)
