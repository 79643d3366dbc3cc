"""Many connections, and questions about them, over the one pair of pipes that ssh gives."""

import json
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from jobd.client.connection import Json

GREETING = b"jobd relay 1\n"  # All before it is the noise of start-up files.

_HEADER = struct.Struct("!BII")  # The kind, the number of the connection, and the length.
_MESSAGE, _DATA, _CLOSE = range(3)
_MAX_FRAME = 1 << 18


class Switchboard:
    """Both ends have one. A question and its answer have the number of what they would open."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sockets: dict[int, socket.socket] = {}
        self._sending, self._delivering = threading.Lock(), threading.Lock()

    def tell(self, number: int, message: Json) -> None:
        self._send(_MESSAGE, number, json.dumps(message).encode())

    def run(self, on_message: Callable[[int, Json], None]) -> None:
        """Returns when the link is lost, having broken all its connections."""
        with suppress(OSError, ValueError, struct.error):
            while True:
                kind, number, length = _HEADER.unpack(self._incoming.read(_HEADER.size))
                if length > _MAX_FRAME or len(data := self._incoming.read(length)) < length:
                    break
                if kind == _MESSAGE:
                    on_message(number, json.loads(data))
                else:
                    self._deliver(number, data)
        for number in list(self._sockets):
            self._deliver(number, b"")

    def plug_in(self, number: int, connected: socket.socket) -> None:
        """From now on it is given what arrives. `carry` must follow."""
        self._sockets[number] = connected

    def carry(self, number: int) -> None:
        """Sends on what the socket gives, until either end closes."""
        connected = self._sockets[number]
        with suppress(OSError):
            while data := connected.recv(_MAX_FRAME):
                self._send(_DATA, number, data)
        self._send(_CLOSE, number, b"")
        with self._delivering:  # Or a delivery could go to the next user of its descriptor.
            self._sockets.pop(number).close()

    def _deliver(self, number: int, data: bytes) -> None:
        with self._delivering, suppress(KeyError, OSError):
            connected = self._sockets[number]
            connected.sendall(data) if data else connected.shutdown(socket.SHUT_RDWR)

    def _send(self, kind: int, number: int, data: bytes) -> None:
        with self._sending, suppress(OSError, ValueError):  # `run` notices a lost link.
            self._outgoing.write(_HEADER.pack(kind, number, len(data)) + data)
            self._outgoing.flush()


def in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, name="jobd ssh", daemon=True).start()
