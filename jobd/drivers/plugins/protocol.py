"""What the daemon and a plugin's worker say to each other.

Arguments and results are JSON, read by the contract's own annotations. So whatever a plugin
returns reaches the supervisor with the right types, or not at all.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cache
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct

from jobd.drivers.base import Driver
from jobd.drivers.contract import Capabilities, Changed, Note
from jobd.drivers.plugins.finding import Source
from jobd.jobdirs.layout import Layout

LOAD = "load"  # The first request. Every other one names a method of `Driver`.


class Setup(Struct, frozen=True):
    source: Source
    table: dict[str, Any]
    backend: str
    instance: str
    state_dir: str
    layout: Layout  # Any user's.


class Request(Struct, frozen=True):
    number: int
    method: str
    arguments: list[bytes]


class Traits(Struct, frozen=True):
    """What the daemon needs to know of the driver without asking."""

    capabilities: Capabilities = Capabilities()
    reads_scripts: bool = True


class Returned(Struct, frozen=True, tag=True):
    number: int
    value: bytes
    traits: Traits


class Kind(StrEnum):
    DRIVER_ERROR = "driver-error"
    NO_ANSWER = "no-answer"
    UNSUPPORTED = "unsupported"
    PARTLY_REFUSED = "partly-refused"
    BAD_SCRIPT = "bad-script"
    FAULT = "fault"


class Raised(Struct, frozen=True, tag=True):
    number: int
    kind: Kind
    message: str
    by_job: dict[int, str] = {}


class Logged(Struct, frozen=True, tag=True):
    level: int
    text: str


class Timed(Struct, frozen=True, tag=True):
    command: str
    seconds: float
    failed: bool


class Ready(Struct, frozen=True, tag=True):
    """jobd's own code is loaded, so from here on any delay is the plugin's."""


class Outdated(Struct, frozen=True, tag=True):
    """One of the plugin's files has changed."""


Message = Returned | Raised | Changed | Note | Logged | Timed | Ready | Outdated


def doing(method: str) -> str:
    """What a request is called in messages to the plugin's author."""
    return {LOAD: "loading it", "vet": "admitting a job", "sketch": "describe"}.get(method, method)


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of an answer")


def arguments_of(request: Request) -> list[Any]:
    kinds = (kind for name, kind in _hints(request.method).items() if name != "return")
    pairs = zip(request.arguments, kinds, strict=True)
    return [msgspec.json.decode(argument, type=kind) for argument, kind in pairs]


def result_of(method: str, reply: Returned) -> Any:
    kind = _hints(method)["return"]
    return None if kind is type(None) else msgspec.json.decode(reply.value, type=kind)


@cache
def _hints(method: str) -> dict[str, Any]:
    if method == LOAD:
        return {"setup": Setup, "return": type(None)}
    return get_type_hints(getattr(Driver, method))
