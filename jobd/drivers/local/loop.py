"""What a pool needs of an event loop. The daemon lends it anyio's, and a worker asyncio's."""

import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Loop(Protocol):
    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]: ...

    async def ready(self, channel: socket.socket, to_write: bool) -> None:
        """Returns when it can be read or written, or has been closed."""

    def close(self, channel: socket.socket) -> None: ...

    # The daemon has a faster library for JSON.

    def encode(self, message: object, /) -> bytes: ...

    def decode(self, line: bytes, /) -> Any:
        """Raises ValueError."""
