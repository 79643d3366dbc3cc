"""HTTP/1.1 on a Unix socket. Importing http.client would take longer than a whole submission."""

import _socket  # Importing `socket` would add half as much again to the interpreter's start-up.
import json
import time
from collections.abc import Iterator

from jobd.wire.errors import Code, JobdError
from jobd.wire.places import SSH, socket_address

TYPE_CHECKING = False  # This spares the command line from importing `typing`.
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

REPLY_SECONDS = 60.0
END_OF_HEAD = b"\r\n\r\n"


class Unreachable(JobdError):
    """No daemon answered."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.UNREACHABLE, message)


class ReplyLost(Unreachable):
    """The request was sent, so it may or may not have been carried out."""


class Connection:
    """One request at a time, on a socket that is kept open and reopened when needed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._socket: _socket.socket | None = None

    def get(self, route: str, query: Json | None = None, timeout: float = REPLY_SECONDS) -> Json:
        answer: Json = json.loads(self.exchange("GET", target(route, query or {}), b"", timeout))
        return answer

    def post(self, route: str, body: Json, timeout: float = REPLY_SECONDS) -> Json:
        answer: Json = json.loads(self.exchange("POST", route, json.dumps(body).encode(), timeout))
        return answer

    def exchange(self, method: str, route: str, body: bytes, timeout: float) -> bytes:
        """Returns the body of the reply, and raises JobdError for anything but success."""
        return b"".join(self.stream(method, route, body, timeout))

    def stream(self, method: str, route: str, body: bytes, timeout: float) -> Iterator[bytes]:
        """Yields the body of the reply in pieces, since it may not fit in memory."""
        try:
            status, pieces = _receive(self._send(request_bytes(method, route, body), timeout))
            if status < 400:
                yield from pieces
                return
            reply = b"".join(pieces)
        except BaseException as error:
            self.close()  # Otherwise the next request would be given the rest of this reply.
            if isinstance(error, OSError | ValueError):
                raise no_reply(self.path, getattr(error, "strerror", None) or error) from None
            raise
        raise refusal(status, reply)

    def open(self, timeout: float = REPLY_SECONDS) -> _socket.socket:
        """Connects, unless already connected. Raises Unreachable."""
        if self._socket is None:
            try:
                self._socket = _connect(self.path, timeout)
            except OSError as error:
                raise cannot_connect(self.path, error) from None
        self._socket.settimeout(timeout)
        return self._socket

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _send(self, request: bytes, timeout: float) -> _socket.socket:
        reused = self._socket is not None
        sock = self.open(timeout)
        try:
            sock.sendall(request, getattr(_socket, "MSG_NOSIGNAL", 0))
        except ConnectionError:
            # A request that was not sent whole was not carried out. An old socket was closed
            # while it lay idle; on a new one, the daemon's early refusal is there to be read.
            if reused:
                self.close()
                return self._send(request, timeout)
        return sock


def target(route: str, query: Json) -> str:
    """Returns the route with a query string. A list repeats its key, and None leaves it out."""
    pairs = [
        f"{key}={quote(str(item))}"
        for key, value in query.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return f"{route}?{'&'.join(pairs)}" if pairs else route


def quote(text: str) -> str:
    return "".join(
        chr(byte) if bytes([byte]).isalnum() or byte in b"-_.," else f"%{byte:02X}"
        for byte in text.encode()
    )


def _connect(path: str, timeout: float) -> _socket.socket:
    if path.startswith(SSH):
        from jobd.client import tunnel

        return tunnel.to(path).connect(timeout)
    deadline = time.monotonic() + timeout
    sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    sock.settimeout(timeout)
    while True:
        try:
            with socket_address(path) as address:
                sock.connect(address)
            return sock
        except OSError as error:
            # A full backlog means a busy daemon, not a missing one.
            if not isinstance(error, BlockingIOError) or time.monotonic() > deadline:
                sock.close()
                raise
            time.sleep(0.01)


def _receive(sock: _socket.socket) -> tuple[int, Iterator[bytes]]:
    def more() -> bytes:
        if data := sock.recv(1 << 16):
            return data
        raise ConnectionError("it closed the connection")

    data = b""
    while END_OF_HEAD not in data:
        data += more()
    status, length, start = parse_head(data)

    def pieces(left: int) -> Iterator[bytes]:
        yield (piece := start)
        while (left := left - len(piece)) > 0:
            yield (piece := more())

    return status, pieces(length)


def request_bytes(method: str, route: str, body: bytes) -> bytes:
    kind = "\r\nContent-Type: application/json" if body else ""
    head = f"{method} {route} HTTP/1.1\r\nHost: jobd\r\nContent-Length: {len(body)}{kind}"
    return head.encode() + END_OF_HEAD + body


def parse_head(data: bytes) -> tuple[int, int, bytes]:
    """Returns a reply's status, its body's length, and as much of the body as `data` has."""
    head, _, start = data.partition(END_OF_HEAD)
    first, *lines = head.lower().split(b"\r\n")
    headers = dict(line.partition(b":")[::2] for line in lines)
    if not first.startswith(b"http/1.") or b"content-length" not in headers:
        raise ValueError("what it sent is not jobd's protocol")
    return int(first[9:12]), int(headers[b"content-length"]), start


def cannot_connect(path: str, error: OSError) -> JobdError:
    if isinstance(error, PermissionError):
        return JobdError(Code.FORBIDDEN, f"you may not use the socket {path}")
    return Unreachable(f"no daemon answers at {path} ({error.strerror or error})")


def no_reply(path: str, cause: object) -> ReplyLost:
    return ReplyLost(f"the daemon at {path} did not reply ({cause})")


def refusal(status: int, reply: bytes) -> JobdError:
    try:
        error = json.loads(reply)["error"]
        return JobdError(Code(error["code"]), error["message"], error.get("item"))
    except (ValueError, LookupError, TypeError):
        return JobdError(Code.INTERNAL, f"the daemon answered with HTTP status {status}")
