"""HTTP/1.1 on a stream socket, within fixed limits."""

import io
import logging
import os
import select
import socket
import stat
import struct
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from http import HTTPStatus
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qs

import anyio
import anyio.lowlevel
import h11
import msgspec

from jobd.control.channel import Channel
from jobd.wire import limits
from jobd.wire.errors import Code, JobdError
from jobd.wire.places import socket_address
from jobd.wire.units import format_size
from jobd.wire.views import ErrorView

log = logging.getLogger(__name__)

_MAX_MESSAGE = 4000
_CHUNK = 1024 * 1024
_ACCEPTS_IN_A_TURN = 16

STATUS = {
    Code.INVALID: 400,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.CONFLICT: 409,
    Code.WRONG_STATE: 409,
    Code.EXPIRED: 410,
    Code.TOO_LARGE: 413,
    Code.REFUSED: 422,
    Code.TOO_MANY: 429,
    Code.INTERNAL: 500,
    Code.UNSUPPORTED: 501,
    Code.UNAVAILABLE: 503,
}


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, list[str]]
    body: bytes | bytearray


class Response(NamedTuple):
    body: bytes | BinaryIO  # A file is closed once it has been sent.
    status: int = 200
    content_type: str = "application/json"
    then: Callable[[], None] = lambda: None  # Called once it has been sent, or cannot be.


Handler = Callable[[Request], Awaitable[Response]]


class Visitor(NamedTuple):
    """How one connection is treated. `welcome` raises JobdError, before any body is read."""

    welcome: Callable[[Request], Awaitable[Handler]]
    max_body: int = limits.MAX_BODY
    only_waits: Callable[[Request], bool] = lambda request: False  # So it can be dropped.
    waiting: Callable[[], AbstractContextManager[None]] = nullcontext  # It goes round such a wait.


Reception = Callable[[socket.socket], AbstractContextManager[Visitor]]


class _Room:
    """The memory that one listener's requests may fill with their bodies."""

    def __init__(self) -> None:
        self._bodies: dict[int, bytearray] = {}

    @contextmanager
    def body(self) -> Iterator[bytearray]:
        body = bytearray()
        try:
            yield body
        finally:
            self._bodies.pop(id(body), None)

    def extend(self, body: bytearray, data: bytes | bytearray) -> None:
        """Only what has arrived counts, so a promise that is never kept keeps nobody out."""
        body += data
        if len(body) > limits.SMALL_BODY:
            self._bodies[id(body)] = body
            if sum(map(len, self._bodies.values())) > limits.MAX_LARGE_BODIES:
                most = limits.MAX_LARGE_BODIES >> 20
                message = f"large requests already fill {most} MiB; try again shortly"
                raise JobdError(Code.TOO_MANY, message)


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value) + b"\n", status)


def error_response(error: JobdError) -> Response:
    message, half = error.message, _MAX_MESSAGE // 2
    if len(message) > _MAX_MESSAGE:  # It quotes a huge value, and the cause is at either end.
        message = f"{message[:half]}...{message[-half:]}"
    view = ErrorView(error.code, message, error.item)
    return json_response({"error": view}, STATUS[error.code])


@contextmanager
def unix_socket(path: str, mode: int) -> Iterator[socket.socket]:
    """A listening socket. It takes the place of a dead one, but of nothing else."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with socket_address(path) as address, socket.socket(socket.AF_UNIX) as listener:
        if os.path.lexists(path):
            if not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise OSError(f"{path} exists and is not a socket")
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(address) == 0:
                    raise OSError(f"another daemon is listening on {path}")
            os.unlink(path)
        listener.bind(address)
        os.chmod(path, mode)  # Before it listens, so that nobody slips in.
        listener.listen(socket.SOMAXCONN)
        try:
            yield listener
        finally:
            with suppress(OSError):
                os.unlink(path)


async def serve(listening: socket.socket, reception: Reception) -> None:
    listening.setblocking(False)
    room = _Room()
    async with anyio.create_task_group() as connections:
        while True:
            await anyio.wait_readable(listening)
            try:
                for _ in range(_ACCEPTS_IN_A_TURN):
                    channel = Channel(listening.accept()[0])
                    connections.start_soon(_converse, channel, reception, room)
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:  # Such as running out of descriptors, which passes.
                log.warning("cannot accept a connection: %s", error)
                await anyio.sleep(0.5)


async def _converse(channel: Channel, reception: Reception, room: _Room) -> None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=limits.MAX_HEAD)
    with closing(channel), suppress(OSError):
        try:
            with reception(channel.socket) as visitor:
                while await _exchange(channel, connection, visitor, room):
                    connection.start_next_cycle()
                    await anyio.lowlevel.checkpoint()
                return
        except h11.RemoteProtocolError as error:
            code = Code.TOO_LARGE if error.error_status_hint == 431 else Code.INVALID
            refusal = JobdError(code, str(error))
        except JobdError as error:
            refusal = JobdError(error.code, error.message)  # Its traceback holds the body.
        await _send(channel, connection, error_response(refusal))
        await _let_it_finish(channel)


async def _exchange(
    channel: Channel, connection: h11.Connection, visitor: Visitor, room: _Room
) -> bool:
    """Says whether another request may follow."""
    head = await _next(channel, connection, _patience())
    if not isinstance(head, h11.Request):
        return False
    path, _, query = head.target.decode(errors="replace").partition("?")
    if query.count("&") >= limits.MAX_QUERY_FIELDS:
        raise JobdError(Code.TOO_LARGE, f"a query may have {limits.MAX_QUERY_FIELDS:,} fields")
    request = Request(head.method.decode(), path, parse_qs(query, keep_blank_values=True), b"")
    handle = await visitor.welcome(request)
    promised = int(dict(head.headers).get(b"content-length", 0))
    with room.body() as body:
        deadline = _patience()
        try:
            while max(promised, len(body)) <= visitor.max_body:
                if not isinstance(part := await _next(channel, connection, deadline), h11.Data):
                    break
                room.extend(body, part.data)
                deadline += len(part.data) / limits.SLOWEST_RATE
                if len(body) != promised:  # One read can hold thousands of tiny chunks.
                    await _give_way(deadline)
            else:
                most = format_size(visitor.max_body)
                raise JobdError(Code.TOO_LARGE, f"a request's body may be at most {most}")
        except TimeoutError:
            raise JobdError(Code.INVALID, "the request's body came too slowly") from None
        answer = partial(_answer, handle, request._replace(body=body))
        if visitor.only_waits(request):
            with visitor.waiting():
                response = await _while_there(channel, answer)
        else:
            response = await answer()
        try:
            await _send(channel, connection, response, request.method != "HEAD")
        finally:
            response.then()
    return connection.our_state is h11.DONE


async def _while_there(channel: Channel, answer: Callable[[], Awaitable[Response]]) -> Response:
    """A client that has left would otherwise count against its user's limit for minutes."""
    hang_up, response = select.poll(), None
    hang_up.register(channel.socket, select.POLLHUP)

    async def watch() -> None:
        await anyio.wait_readable(channel.socket)  # Until then, a waiter costs nothing.
        while not hang_up.poll(0):  # noqa: ASYNC110 (one that only stops writing is readable too)
            await anyio.sleep(1)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        response = await answer()
        tasks.cancel_scope.cancel()
    if response is None:
        raise BrokenPipeError
    return response


async def _let_it_finish(channel: Channel) -> None:
    """A client that is still writing would see a broken pipe, and never read its refusal."""
    channel.socket.shutdown(socket.SHUT_WR)
    deadline = anyio.current_time() + 1
    while await channel.receive(deadline):
        await _give_way(deadline)


def _patience() -> float:
    return anyio.current_time() + limits.PATIENCE


async def _give_way(deadline: float) -> None:
    await anyio.lowlevel.checkpoint()
    if anyio.current_time() > deadline:
        raise TimeoutError


def peer(connected: socket.socket) -> tuple[int, int]:
    """The uid and gid at the other end."""
    credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, uid, gid = struct.unpack("iII", credentials)
    return uid, gid


async def _answer(handle: Handler, request: Request) -> Response:
    try:
        return await handle(request)
    except JobdError as error:
        return error_response(error)
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        return error_response(JobdError(Code.INTERNAL, "a fault in jobd; its log has the details"))


async def _next(channel: Channel, connection: h11.Connection, deadline: float) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        if connection.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[])
            await channel.send(connection.send(go_on), deadline)
        connection.receive_data(await channel.receive(deadline))
    return event


async def _send(
    channel: Channel, connection: h11.Connection, response: Response, with_body: bool = True
) -> None:
    with io.BytesIO(response.body) if isinstance(response.body, bytes) else response.body as body:
        size = body.seek(0, os.SEEK_END)
        body.seek(0 if with_body else size)
        headers = [("Content-Type", response.content_type), ("Content-Length", str(size))]
        phrase = HTTPStatus(response.status).phrase
        data = connection.send(
            h11.Response(status_code=response.status, reason=phrase, headers=headers)
        )
        while (chunk := body.read(_CHUNK)) or data:
            if not data:
                await anyio.lowlevel.checkpoint()
            data += connection.send(h11.Data(chunk)) if chunk else b""
            await channel.send(data, _patience())
            data = b""
    connection.send(h11.EndOfMessage())
