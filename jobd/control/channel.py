"""A client's socket. It goes to the event loop only when it would block.

Most requests have arrived whole, and most replies fit. For those, anyio's streams and time-outs
would cost more than the request itself. So whoever calls in a loop has to give other tasks a turn.
"""

import socket

import anyio

_READ = 64 * 1024  # A larger buffer would be mapped and unmapped for each read.


class Channel:
    """Its methods raise OSError, which is TimeoutError at the deadline."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.setblocking(False)

    async def receive(self, deadline: float) -> bytes:
        """It is empty once the client has stopped writing."""
        while True:
            try:
                return self.socket.recv(_READ)
            except BlockingIOError:
                with anyio.fail_after(deadline - anyio.current_time()):
                    await anyio.wait_readable(self.socket)

    async def send(self, data: bytes, deadline: float) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                with anyio.fail_after(deadline - anyio.current_time()):
                    await anyio.wait_writable(self.socket)

    def close(self) -> None:
        anyio.notify_closing(self.socket)
        self.socket.close()
