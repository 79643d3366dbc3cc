"""Sharing a batch system's answers among clients, so that its load does not grow with them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast

import anyio

from jobd.drivers.contract import Driver, DriverError

T = TypeVar("T")


class Recent:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, Hashable], tuple[float, Any]] = {}
        self._turns = defaultdict[str, anyio.Lock](anyio.Lock)
        self._next_at = defaultdict[str, float](float)

    async def get(self, driver: Driver, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        """An answer up to `poll_interval` old. New questions are `min_poll_interval` apart."""
        name = driver.context.name
        async with self._turns[name]:
            now = anyio.current_time()
            self._answers = {k: kept for k, kept in self._answers.items() if kept[0] > now}
            if (name, key) not in self._answers:
                await anyio.sleep_until(self._next_at[name])
                try:
                    answer: object = await ask()
                except DriverError as error:
                    answer = error
                now, settings = anyio.current_time(), driver.settings
                self._next_at[name] = now + settings.min_poll_interval
                cheap = driver.capabilities.slots is not None or isinstance(answer, DriverError)
                lasts = settings.min_poll_interval if cheap else settings.poll_interval
                self._answers[name, key] = now + lasts, answer
            answer = self._answers[name, key][1]
        if isinstance(answer, DriverError):
            raise answer
        return cast(T, answer)

    def forget(self, backend: str) -> None:
        self._answers = {key: kept for key, kept in self._answers.items() if key[0] != backend}
