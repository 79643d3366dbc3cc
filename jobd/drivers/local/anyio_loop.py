"""The daemon's event loop, as a pool needs it."""

import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import msgspec
from anyio.abc import TaskGroup

T = TypeVar("T")


class AnyioLoop:
    tasks: TaskGroup  # The driver sets this before it opens the pool.

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.tasks.start_soon(work)

    def sleep(self, seconds: float) -> Awaitable[None]:
        return anyio.sleep(seconds)

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]:
        return anyio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def ready(self, channel: socket.socket, to_write: bool) -> None:
        with suppress(anyio.ClosedResourceError):
            await (anyio.wait_writable if to_write else anyio.wait_readable)(channel)

    def close(self, channel: socket.socket) -> None:
        anyio.notify_closing(channel)
        channel.close()

    def encode(self, message: object) -> bytes:
        return msgspec.json.encode(message)

    def decode(self, line: bytes) -> Any:
        return msgspec.json.decode(line)
