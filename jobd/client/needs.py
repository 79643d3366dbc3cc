"""The I/O that the clients' logic asks for, in both forms.

anyio and h11 are imported where they are used, so a blocking client never pays for them.
"""

import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobd.client.connection import Connection, Unreachable, cannot_connect, no_reply, refusal
from jobd.client.discovery import Address
from jobd.client.launch import LaunchError, launch
from jobd.wire.places import socket_address

if TYPE_CHECKING:
    from anyio.abc import ByteStream

log = logging.getLogger("jobd")


@dataclass
class Exchange:
    """One request, on a connection of its own, so that threads and tasks can share a client."""

    socket: str
    method: str
    target: str
    body: bytes
    timeout: float

    def block(self) -> bytes:
        with closing(Connection(self.socket)) as connection:
            return connection.exchange(self.method, self.target, self.body, self.timeout)

    async def wait(self) -> bytes:
        import anyio
        import h11

        try:
            with anyio.fail_after(self.timeout), socket_address(self.socket) as address:
                link = await anyio.connect_unix(address)
        except OSError as error:
            raise cannot_connect(self.socket, error) from None
        try:
            with anyio.fail_after(self.timeout):
                status, reply = await self._converse(link)
        except TimeoutError:
            raise no_reply(self.socket, "timed out") from None
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream, h11.ProtocolError):
            raise no_reply(self.socket, "the connection broke") from None
        finally:
            await anyio.aclose_forcefully(link)
        if status >= 400:
            raise refusal(status, reply)
        return reply

    async def _converse(self, link: "ByteStream") -> tuple[int, bytes]:
        import anyio
        import h11

        http = h11.Connection(h11.CLIENT)
        headers = [("Host", "jobd"), ("Content-Length", str(len(self.body)))]
        head = http.send(h11.Request(method=self.method, target=self.target, headers=headers))
        # The daemon may refuse before it has read everything, and its reason is there to be read.
        with suppress(anyio.BrokenResourceError):
            await link.send(head + self.body)
        status, reply = 0, bytearray()
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                status = event.status_code
            elif isinstance(event, h11.Data):
                reply += event.data
            else:
                http.receive_data(await link.receive())
        return status, bytes(reply)


@dataclass
class Pause:
    seconds: float

    def block(self) -> None:
        time.sleep(self.seconds)

    async def wait(self) -> None:
        import anyio

        await anyio.sleep(self.seconds)


@dataclass
class StartDaemon:
    address: Address
    state_dir: str

    def block(self) -> None:
        try:
            pid = launch(self.address, self.state_dir)
        except LaunchError as error:
            raise Unreachable(str(error)) from None
        if pid is not None:
            log.warning("started a jobd daemon for you (pid %d); `jobd stop` stops it", pid)

    async def wait(self) -> None:
        import anyio.to_thread

        await anyio.to_thread.run_sync(self.block, abandon_on_cancel=True)
