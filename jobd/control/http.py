"""HTTP/1.1 on a stream socket, within fixed limits."""

import logging
import os
import socket
import stat
import struct
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qs

import anyio
import h11
import msgspec
from anyio.abc import SocketAttribute, SocketListener, SocketStream

from jobd.supervisor.requests import Caller
from jobd.wire.errors import Code, JobdError
from jobd.wire.places import socket_address
from jobd.wire.views import ErrorView

log = logging.getLogger(__name__)

MAX_BODY = 256 * 1024 * 1024
_MAX_HEAD = 1024 * 1024
_PATIENCE = 60.0  # For a client that is silent, or does not read.
_CHUNK = 1024 * 1024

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
    Code.INTERNAL: 500,
    Code.UNSUPPORTED: 501,
    Code.UNAVAILABLE: 503,
}


class Request(NamedTuple):
    caller: Caller
    method: str
    path: str
    query: dict[str, list[str]]
    body: bytes


class Response(NamedTuple):
    body: bytes
    status: int = 200
    content_type: str = "application/json"


Handler = Callable[[Request], Awaitable[Response]]


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value) + b"\n", status)


def error_response(error: JobdError) -> Response:
    view = ErrorView(error.code, error.message, error.item)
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


async def serve(listening: socket.socket, handle: Handler) -> None:
    listener = await SocketListener.from_socket(listening.dup())
    async with listener, anyio.create_task_group() as connections:
        while True:
            try:
                connections.start_soon(_converse, await listener.accept(), handle)
            except OSError as error:  # Such as running out of descriptors, which passes.
                log.warning("cannot accept a connection: %s", error)
                await anyio.sleep(0.5)


async def _converse(stream: SocketStream, handle: Handler) -> None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD)
    async with stream:
        with suppress(TimeoutError, anyio.BrokenResourceError, OSError):
            caller = _peer(stream)
            try:
                while request := await _receive(stream, connection, caller):
                    response = await _answer(handle, request)
                    await _send(stream, connection, response, request.method != "HEAD")
                    if connection.our_state is not h11.DONE:
                        break
                    connection.start_next_cycle()
            except h11.RemoteProtocolError as error:
                code = Code.TOO_LARGE if error.error_status_hint in (413, 431) else Code.INVALID
                await _send(stream, connection, error_response(JobdError(code, str(error))))


def _peer(stream: SocketStream) -> Caller:
    raw = stream.extra(SocketAttribute.raw_socket)
    _, uid, gid = struct.unpack("iII", raw.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return Caller(uid, gid)


async def _answer(handle: Handler, request: Request) -> Response:
    try:
        return await handle(request)
    except JobdError as error:
        return error_response(error)
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        return error_response(JobdError(Code.INTERNAL, "a fault in jobd; its log has the details"))


async def _receive(
    stream: SocketStream, connection: h11.Connection, caller: Caller
) -> Request | None:
    head, body = None, bytearray()
    too_large = f"a request may be at most {MAX_BODY >> 20} MiB"
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            with anyio.fail_after(_PATIENCE):
                if connection.they_are_waiting_for_100_continue:
                    go_on = h11.InformationalResponse(status_code=100, headers=[])
                    await stream.send(connection.send(go_on))
                try:
                    connection.receive_data(await stream.receive(_CHUNK))
                except anyio.EndOfStream:
                    connection.receive_data(b"")
        elif isinstance(event, h11.Request):
            head = event
            if int(dict(head.headers).get(b"content-length", 0)) > MAX_BODY:
                raise h11.RemoteProtocolError(too_large, 413)
        elif isinstance(event, h11.Data):
            body += event.data
            if len(body) > MAX_BODY:
                raise h11.RemoteProtocolError(too_large, 413)
        elif isinstance(event, h11.EndOfMessage) and head is not None:
            path, _, query = head.target.decode(errors="replace").partition("?")
            fields = parse_qs(query, keep_blank_values=True)
            return Request(caller, head.method.decode(), path, fields, bytes(body))
        else:
            return None


async def _send(
    stream: SocketStream, connection: h11.Connection, response: Response, with_body: bool = True
) -> None:
    head = h11.Response(
        status_code=response.status,
        reason=HTTPStatus(response.status).phrase,
        headers=[
            ("Content-Type", response.content_type),
            ("Content-Length", str(len(response.body))),
        ],
    )
    body = [h11.Data(response.body)] if with_body else []
    data = b"".join(connection.send(part) or b"" for part in (head, *body, h11.EndOfMessage()))
    for start in range(0, len(data), _CHUNK):
        with anyio.fail_after(_PATIENCE):
            await stream.send(data[start : start + _CHUNK])
