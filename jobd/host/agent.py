"""The inside of an agent: becomes its user, then answers calls until the daemon hangs up."""

import importlib
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO, TypeVar, get_type_hints

import msgspec

from jobd.host.users import become

T = TypeVar("T")

HEADER = struct.Struct("!I")
FENCED = "this link's name has gone from jobs_dir"


class Call(msgspec.Struct):
    module: str
    function: str
    arguments: msgspec.Raw


class Reply(msgspec.Struct):
    value: msgspec.Raw = msgspec.Raw(b"\xc0")  # Nil.
    error: str | None = None


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return HEADER.pack(len(body)) + body


class _Channel:
    replies: BinaryIO | None = None
    progress_at = 0.0
    fence: str | None = None


def set_fence(path: str | None) -> None:
    """At the far end of a link: the name that the next link takes away before it does any work."""
    _Channel.fence = path


def check_fence() -> None:
    """Exits if a later link has taken over, without tidying up, which could undo its work."""
    if _Channel.fence is None:
        return
    folder, name = os.path.split(_Channel.fence)
    with suppress(OSError):
        if name in os.listdir(folder):  # A mount's cache would go on answering for the name alone.
            return
    if _Channel.replies is not None:
        send(_Channel.replies, frame(Reply(error=FENCED)))
    os._exit(1)


def fenced(path: str, parent: int | None = None) -> str:
    """The same file, by a way through the fence. It leads nowhere once a later link has taken over.

    So the kernel checks the fence in the very call that acts, and no freeze can come between the
    two. `path` is absolute, or else lies in the open folder `parent`.
    """
    if _Channel.fence is None:
        return path
    return _detour(_Channel.fence) + (path if parent is None else f"/proc/self/fd/{parent}/{path}")


def unfenced(message: str) -> str:
    """For people, who have no use for the detour in the paths that it names."""
    return message.replace(fenced(""), "")


@cache
def _detour(fence: str) -> str:
    real = os.path.realpath(fence)
    return real + "/.." * real.count("/")


def progress() -> None:
    """Restarts the call's deadline. Long work calls it often; outside an agent it does nothing."""
    if time.monotonic() - _Channel.progress_at > 0.2:
        _Channel.progress_at = time.monotonic()
        if _Channel.replies is not None:
            send(_Channel.replies, HEADER.pack(0))
        check_fence()


def send(replies: BinaryIO, data: bytes) -> None:
    try:
        replies.write(data)
        replies.flush()
    except BrokenPipeError:
        os._exit(0)  # The daemon has died, and its successor will ask again.


@cache
def _find(module: str, name: str) -> tuple[Callable[..., Any], list[Any]]:
    function = getattr(importlib.import_module(module), name)
    return function, [kind for key, kind in get_type_hints(function).items() if key != "return"]


def _answer(call: Call) -> Reply:
    try:
        function, kinds = _find(call.module, call.function)
        given = msgspec.msgpack.decode(call.arguments, type=list[msgspec.Raw])
        values = [msgspec.msgpack.decode(v, type=k) for v, k in zip(given, kinds, strict=False)]
        check_fence()
        return Reply(msgspec.Raw(msgspec.msgpack.encode(function(*values))))
    except Exception as error:
        check_fence()  # The cause may be that a path through it leads nowhere now.
        return Reply(error=unfenced(str(error) or repr(error)).encode(errors="replace").decode())


def take_channel() -> tuple[BinaryIO, BinaryIO]:
    """Moves stdin and stdout aside, so that nothing that is printed or read can damage them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def received(requests: BinaryIO, kind: type[T]) -> Iterator[T]:
    with suppress(struct.error, msgspec.DecodeError):  # The daemon died in mid-sentence.
        while header := requests.read(HEADER.size):
            yield msgspec.msgpack.decode(requests.read(HEADER.unpack(header)[0]), type=kind)


def main(uid: str, *modules: str) -> None:
    requests, replies = take_channel()
    for module in modules:
        importlib.import_module(module)
    if int(uid) != os.geteuid():
        # Or a job whose output is /dev/stderr would have the daemon's log read out to its owner.
        os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(nowhere, 2)
    become(int(uid))
    serve(requests, replies)


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    _Channel.replies = replies
    for call in received(requests, Call):
        send(replies, frame(_answer(call)))


if __name__ == "__main__":
    # By its proper name, so that `progress` is the one that other modules import.
    importlib.import_module("jobd.host.agent").main(*sys.argv[1:])
