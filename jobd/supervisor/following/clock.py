"""For how long an attempt has run. Where that is uncertain it counts less, never more."""

from msgspec.structs import replace

from jobd.state.job import Attempt
from jobd.supervisor.common.books import Books

_ROUNDING = 2.0  # A batch system counts whole seconds, at both ends.


class RunClock:
    """It stands still while the attempt is suspended, and so does the grace of a notice."""

    __slots__ = ("_attempt", "_books", "noticed_at", "running_since")

    def __init__(self, attempt: Attempt, books: Books) -> None:
        self._attempt = attempt
        self._books = books
        # These are on the steady clock.
        since, notice = attempt.running_since, attempt.notice
        self.running_since = None if since is None else books.steady(since)
        self.noticed_at = books.steady(notice.at) if notice else books.now.steady

    def start(self) -> bool:
        """Says whether it had been standing still."""
        attempt, now = self._attempt, self._books.now
        if self.running_since is not None:
            return False
        attempt.running_since, self.running_since = now
        if attempt.notice is not None:
            attempt.notice, self.noticed_at = replace(attempt.notice, at=now.wall), now.steady
        self._books.save_attempt(attempt)
        return True

    def stop(self, as_of: float | None = None) -> None:
        """`as_of` is when the attempt was last known to be running, if that is not now."""
        attempt, until = self._attempt, self._books.now.steady if as_of is None else as_of
        if self.running_since is None:
            return
        attempt.ran_before += max(0.0, until - self.running_since)
        if (notice := attempt.notice) is not None:
            left = notice.grace - max(0.0, until - self.noticed_at)
            attempt.notice = replace(notice, grace=max(0.0, left))
        attempt.running_since = self.running_since = None
        self._books.save_attempt(attempt)

    def correct(self, run_time: float, listing_began: float) -> None:
        """The batch system's own count shows suspensions that no listing caught."""
        attempt, now = self._attempt, self._books.now
        running = 0.0 if self.running_since is None else listing_began - self.running_since
        if attempt.ran_before + running > run_time + _ROUNDING:
            attempt.ran_before = run_time
            if self.running_since is not None:
                attempt.running_since, self.running_since = now
            self._books.save_attempt(attempt)
