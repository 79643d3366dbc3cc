"""What a driver remembers between listings, so that it need not ask each time.

None of it ever decides that a job is gone, so a failure here only means doing without.
"""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

import anyio

from jobd.drivers.contract import DriverError

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

_SITE_LIFETIME = 600.0
_PAUSE_AFTER_FAILURE = 60.0


class SiteFacts(Generic[T]):
    """The batch system's configuration. `default` serves until it has been read."""

    def __init__(self, read: Callable[[], Awaitable[T]], default: T) -> None:
        self._read = read
        self._due = -math.inf
        self.current = default

    async def read(self) -> T:
        """Asks afresh. Raises DriverError."""
        self._due = anyio.current_time() + _PAUSE_AFTER_FAILURE
        self.current = await self._read()
        self._due = anyio.current_time() + _SITE_LIFETIME
        return self.current

    async def refresh(self) -> None:
        """Asks only if the last answer is old, and keeps that if there is no new one."""
        if anyio.current_time() >= self._due:
            try:
                await self.read()
            except DriverError:
                return


class History(Generic[Key, T]):
    """The records of jobs that have ended, which come late or never."""

    def __init__(
        self, ask: Callable[[Collection[Key]], Awaitable[Mapping[Key, T]]], tries: float
    ) -> None:
        """`tries` is how many listings may ask for one record."""
        self._ask = ask
        self._most_tries = tries
        self._due = -math.inf
        self._records: dict[Key, T] = {}
        self._tries = Counter[Key]()

    @property
    def failing(self) -> bool:
        """While it is, the lack of a record means nothing."""
        return anyio.current_time() < self._due

    async def fetch(self, keys: Collection[Key]) -> Mapping[Key, T]:
        """Asks afresh, unless that has just failed."""
        if not keys or self.failing:
            return {}
        try:
            return await self._ask(keys)
        except DriverError:
            self._due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            return {}

    async def recall(self, keys: Collection[Key]) -> Mapping[Key, T]:
        """For all that one listing shows as gone. Any other record is forgotten."""
        known, tries = self._records, self._tries
        wanted = [key for key in keys if key not in known and tries[key] < self._most_tries]
        tries.update(wanted)
        known = known | dict(await self.fetch(wanted))
        self._records = {key: known[key] for key in keys if key in known}
        self._tries = Counter({key: tries[key] for key in keys})
        return self._records
