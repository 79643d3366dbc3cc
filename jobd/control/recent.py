"""Sharing a batch system's answers among clients, so that its load does not grow with them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

import anyio

from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError

T = TypeVar("T")


class Recent:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, Hashable], tuple[float, Any]] = {}
        self._turns = defaultdict[str, anyio.Lock](anyio.Lock)
        self._changes = defaultdict[str, anyio.Lock](anyio.Lock)
        self._next_at = defaultdict[str, float](float)

    async def get(self, driver: Driver, key: str, ask: Callable[[], Awaitable[T]]) -> T:
        """An answer up to `poll_interval` old. New questions are `min_poll_interval` apart."""

        async def alone() -> dict[object, T]:
            return {key: await ask()}

        return await self.get_among(driver, key, alone)

    async def get_among(
        self, driver: Driver, key: Hashable, ask: Callable[[], Awaitable[Mapping[object, T]]]
    ) -> T:
        """As `get`, for a question that answers for other keys too."""
        name = driver.context.name
        async with self._turns[name]:
            now = anyio.current_time()
            self._answers = {k: kept for k, kept in self._answers.items() if kept[0] > now}
            if (name, key) not in self._answers:
                await anyio.sleep_until(self._next_at[name])
                answers: Mapping[object, object] = {
                    key: DriverError("it has just moved; ask again")
                }
                try:
                    answers = {**answers, **await ask()}
                except DriverError as error:
                    answers = {key: error}
                now, settings = anyio.current_time(), driver.settings
                self._next_at[name] = now + settings.min_poll_interval
                for each, answer in answers.items():
                    cheap = driver.capabilities.slots is not None or isinstance(answer, DriverError)
                    lasts = settings.min_poll_interval if cheap else settings.poll_interval
                    self._answers[name, each] = now + lasts, answer
            answer = self._answers[name, key][1]
        if isinstance(answer, DriverError):
            raise answer
        return cast(T, answer)

    @asynccontextmanager
    async def changing(self, backend: str) -> AsyncIterator[None]:
        """Goes round a change to the batch system. Those take turns, and outdate its answers."""
        async with self._changes[backend]:
            try:
                yield
            finally:
                self._answers = {k: kept for k, kept in self._answers.items() if k[0] != backend}

    def knows_a_job(self, backend: str) -> bool:
        return any(name == backend and not isinstance(key, str) for name, key in self._answers)

    def forget_jobs(self) -> None:
        """Some jobs have been changed, so only answers about nodes and queues still hold."""
        self._answers = {k: kept for k, kept in self._answers.items() if isinstance(k[1], str)}
