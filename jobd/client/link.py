"""Typed requests to one daemon, and the rules for when a request is made again."""

import math
import os
import time
from typing import TypeVar

import msgspec

from jobd.client import discovery
from jobd.client.connection import REPLY_SECONDS, Json, ReplyLost, Unreachable, target
from jobd.client.needs import Exchange, Pause, StartDaemon
from jobd.client.patience import FIRST_CONTACT_SECONDS, LAST_REPLY_SECONDS, PASSING
from jobd.client.steps import Steps
from jobd.wire.errors import Code, JobdError

T = TypeVar("T")

STORE_SECONDS = 600  # Time enough for the daemon to store the largest submission.


def deadline_in(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)


def time_left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


class Link:
    """It stays with the daemon that it found first, since every daemon has its own job 7."""

    def __init__(self, socket: str | os.PathLike[str] | None, start: bool, patience: float) -> None:
        found = discovery.find() if socket is None else discovery.Address(os.fspath(socket))
        self.address = discovery.Address(os.path.abspath(found.socket), found.state_dir)
        self._start = start
        self._patience = patience
        self._known_to_exist = False

    def get(
        self, route: str, kind: type[T], query: Json | None = None, deadline: float | None = None
    ) -> Steps[T]:
        reply = yield from self.exchange("GET", target(route, query or {}), deadline=deadline)
        return decode(reply, kind)

    def post(
        self,
        route: str,
        kind: type[T],
        body: object = None,
        *,
        repeatable: bool = False,
        deadline: float | None = None,
        starts: bool = False,
    ) -> Steps[T]:
        data = b"" if body is None else _encode(body)
        reply = yield from self.exchange("POST", route, data, repeatable, deadline, starts)
        return decode(reply, kind)

    def exchange(
        self,
        method: str,
        route: str,
        body: bytes = b"",
        repeatable: bool = True,
        deadline: float | None = None,
        starts: bool = False,
        reply_seconds: float = REPLY_SECONDS,
    ) -> Steps[bytes]:
        """With a `deadline`, it outlasts any outage until then, and raises TimeoutError.

        A request that may have been carried out is made again only if it is `repeatable`.
        """
        lost: ReplyLost | None = None
        pause, failed_at = 0.02, math.inf
        while True:
            limit = reply_seconds if method == "GET" else STORE_SECONDS
            if deadline is not None:
                limit = min(limit, time_left(deadline) + LAST_REPLY_SECONDS)
            try:
                reply: bytes = yield Exchange(self.address.socket, method, route, body, limit)
            except JobdError as error:
                if not isinstance(error, Unreachable):
                    if deadline is None or error.code not in PASSING:
                        raise
                elif isinstance(error, ReplyLost):
                    lost = error
                    if not repeatable:
                        raise
                elif starts and self._start and self.address.state_dir:
                    starts = False
                    yield StartDaemon(self.address, self.address.state_dir)
                    continue
                failed_at = min(failed_at, time.monotonic())
                self._give_up_if_due(lost or error, time.monotonic() - failed_at, deadline)
                yield Pause(pause)
                pause = min(pause * 2, 0.5)
            else:
                self._known_to_exist = True
                return reply

    def _give_up_if_due(self, error: JobdError, outage: float, deadline: float | None) -> None:
        self._known_to_exist = self._known_to_exist or self.address.may_return()
        if deadline is not None and not time_left(deadline):
            raise TimeoutError(error.message) from None
        patience = self._patience if deadline is None else math.inf
        if not self._known_to_exist:
            patience = min(self._patience, FIRST_CONTACT_SECONDS)
        if outage >= patience:
            if isinstance(error, ReplyLost):
                raise error from None
            raise Unreachable(f"{error.message}; {self.address.advice()}") from None


def decode(reply: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(reply, type=kind)
    except msgspec.DecodeError as error:
        message = f"the daemon's answer is not what this version of jobd expects: {error}"
        raise JobdError(Code.INTERNAL, message) from None


def _encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body, enc_hook=_path)
    except (TypeError, UnicodeEncodeError) as error:
        raise JobdError(Code.INVALID, f"the request cannot be sent: {error}") from None


def _path(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"{value!r} is not text, a number or a path")
    return os.fsdecode(value)
