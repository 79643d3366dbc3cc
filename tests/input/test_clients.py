"""Slow and stuck clients. Where a limit is a time or a large size, it is scaled down."""

import socket
from contextlib import ExitStack, asynccontextmanager, contextmanager

import anyio
import pytest

from jobd.control import http
from jobd.control.turns import taking_turns
from jobd.wire import limits
from jobd.wire.errors import JobdError
from jobd.wire.places import socket_address


def head(length):
    return b"POST / HTTP/1.1\r\nHost: j\r\nContent-Length: %d\r\n\r\n" % length


@asynccontextmanager
async def serving(folder, handle):
    """Gives a function that connects."""

    async def welcome(request):
        return handle

    @contextmanager
    def reception(connected):
        yield http.Visitor(welcome)

    path = str(folder / "socket")
    with http.unix_socket(path, 0o600) as listening, socket_address(path) as address:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(http.serve, listening, reception)
            yield lambda: anyio.connect_unix(address)
            tasks.cancel_scope.cancel()


async def measure(request):
    return http.json_response(len(request.body))


@pytest.mark.anyio
@pytest.mark.parametrize("start", [b"POST / HTTP/1.1\r\nX: ", head(10**6)], ids=["head", "body"])
async def test_a_byte_at_a_time_does_not_keep_a_connection(tmp_path, monkeypatch, start):
    monkeypatch.setattr(limits, "PATIENCE", 0.2)

    async def trickle(client):
        await client.send(start)
        while True:
            await client.send(b"x")
            await anyio.sleep(0.01)

    async with serving(tmp_path, measure) as connect, await connect() as client:
        with anyio.fail_after(60), pytest.raises(anyio.BrokenResourceError):
            await trickle(client)


@pytest.mark.anyio
async def test_large_bodies_share_one_allowance_and_small_ones_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BODY", 100)
    monkeypatch.setattr(limits, "MAX_LARGE_BODIES", 1000)
    arrived, may_leave = anyio.Event(), anyio.Event()

    async def handle(request):
        if len(request.body) == 1000:
            arrived.set()
            await may_leave.wait()
        return await measure(request)

    async def status(size):
        async with await connect() as client:
            await client.send(head(size) + b"x" * size)
            return int((await client.receive()).split()[1])

    async with serving(tmp_path, handle) as connect, await connect() as first:
        await first.send(head(1000) + b"x" * 1000)
        await arrived.wait()
        assert [await status(101), await status(100)] == [429, 200]
        may_leave.set()
        await first.receive()
        assert await status(999) == 200


@pytest.mark.anyio
async def test_large_submissions_go_one_at_a_time_and_few_may_wait():
    lock, outcomes = anyio.Lock(), []

    async def submit():
        with taking_turns(lock) as turn:
            try:
                await turn.go_alone()
                outcomes.append("went")
            except JobdError as error:
                outcomes.append(error.code)

    async with anyio.create_task_group() as tasks, lock:
        for _ in range(limits.MAX_LARGE_SUBMISSIONS + 1):
            tasks.start_soon(submit)
        await anyio.wait_all_tasks_blocked()
    assert outcomes == ["too-many", *["went"] * limits.MAX_LARGE_SUBMISSIONS]


def connected(daemon, stack, data):
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    with socket_address(str(daemon.socket)) as address:
        client.connect(address)
    client.sendall(data)
    return client


def test_a_listener_that_never_reads_holds_up_nobody(daemon):
    labels = {f"k{n}": "x" * 4000 for n in range(50)}
    daemon.submit("true", hold=True, array="1-20", labels=labels)  # More than a socket holds.
    with ExitStack() as stack:
        for route in ("jobs", "events?wait=300"):
            request = f"GET /v1/{route} HTTP/1.1\r\nHost: j\r\n\r\n".encode()
            assert connected(daemon, stack, request * 500).recv(1)
        assert daemon.ended(daemon.submit("true"))["state"] == "succeeded"
        daemon.stop()
