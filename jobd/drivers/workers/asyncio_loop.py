"""A worker's event loop, as a pool needs it. Standard library only."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class AsyncioLoop:
    decode = staticmethod(json.loads)

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._waits: dict[tuple[socket.socket, bool], asyncio.Event] = {}

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._tasks.create_task(work())

    def sleep(self, seconds: float) -> Awaitable[None]:
        return asyncio.sleep(seconds)

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]:
        return self._loop.run_in_executor(None, work)

    async def ready(self, channel: socket.socket, to_write: bool) -> None:
        event = self._waits[channel, to_write] = asyncio.Event()
        watch = self._loop.add_writer if to_write else self._loop.add_reader
        watch(channel.fileno(), self._wake, channel, to_write)
        await event.wait()

    def _wake(self, channel: socket.socket, to_write: bool) -> None:
        if event := self._waits.pop((channel, to_write), None):
            (self._loop.remove_writer if to_write else self._loop.remove_reader)(channel.fileno())
            event.set()

    def close(self, channel: socket.socket) -> None:
        self._wake(channel, to_write=False)
        self._wake(channel, to_write=True)
        channel.close()

    def encode(self, message: object) -> bytes:
        return json.dumps(message).encode()
