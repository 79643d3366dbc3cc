"""The I/O that the clients' logic asks for. Each action can block, or be awaited.

anyio is imported where it is used, so a blocking client never pays for it.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from jobd.client import connection as http
from jobd.client.connection import Connection
from jobd.wire.places import SSH, socket_address


class Exchange:
    """One request and its reply, on a kept connection or on a new one to the socket at a path."""

    def __init__(self, via: Connection | str, *request: *tuple[str, str, bytes, float]) -> None:
        self._via, self._request = via, request

    def perform(self) -> bytes:
        if isinstance(self._via, Connection):
            return self._via.exchange(*self._request)
        with closing(Connection(self._via)) as connection:
            return connection.exchange(*self._request)

    async def perform_async(self) -> bytes:
        import anyio.abc
        import anyio.to_thread

        path = self._via.path if isinstance(self._via, Connection) else self._via
        method, route, body, timeout = self._request
        try:
            if path.startswith(SSH):
                from jobd.client import tunnel

                connect = partial(tunnel.to(path).connect, timeout)
                connected = await anyio.to_thread.run_sync(connect, abandon_on_cancel=True)
                stream = await anyio.abc.UNIXSocketStream.from_socket(connected)
            else:
                with anyio.fail_after(timeout), socket_address(path) as address:
                    stream = await anyio.connect_unix(address)
        except OSError as error:
            raise http.cannot_connect(path, error) from None
        try:
            with anyio.fail_after(timeout):
                # The daemon may refuse before it has read everything, and its reason can be read.
                with suppress(anyio.BrokenResourceError):
                    await stream.send(http.request_bytes(method, route, body))
                data = b""
                while http.END_OF_HEAD not in data:
                    data += await stream.receive()
                status, length, start = http.parse_head(data)
                reply = bytearray(start)
                while len(reply) < length:
                    reply += await stream.receive()
        except TimeoutError:
            raise http.no_reply(path, "timed out") from None
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream, ValueError):
            raise http.no_reply(path, "the connection broke") from None
        finally:
            await anyio.aclose_forcefully(stream)
        if status >= 400:
            raise http.refusal(status, bytes(reply))
        return bytes(reply)


class Pause:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def perform(self) -> None:
        time.sleep(self.seconds)

    async def perform_async(self) -> None:
        import anyio

        await anyio.sleep(self.seconds)


class BlockingCall:
    """A function with no asynchronous form, which an event loop therefore runs on a thread."""

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self.perform = partial(function, *arguments)

    async def perform_async(self) -> None:
        import anyio.to_thread

        await anyio.to_thread.run_sync(self.perform, abandon_on_cancel=True)


Action = Exchange | Pause | BlockingCall
