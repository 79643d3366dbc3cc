"""Requests to one daemon, which are repeated as `retrying.py` allows."""

import json
import math
import time
from collections.abc import Callable

from jobd.client.actions import BlockingCall, Exchange, Pause
from jobd.client.connection import REPLY_SECONDS, Connection, Json, ReplyLost, Unreachable, target
from jobd.client.discovery import Address
from jobd.client.retrying import Retries, deadline_in, time_left
from jobd.client.steps import Any, Steps, T
from jobd.wire.errors import Code, JobdError

LONG_POLL_SECONDS = 20
PATIENCE_SECONDS = 60  # For a daemon that is restarting.
_CHANGE_SECONDS = 600  # This is time enough for the daemon to store or change a million jobs.
# A request made at the deadline still gets this long, so that a timeout of 0 means "look once".
LAST_REPLY_SECONDS = 2.0
# One request waits this long before another start: after one that worked, and one that failed.
_RESTART_SECONDS, _FAILED_START_SECONDS = 2.0, 60.0


class Link:
    """A link stays with the daemon that it was given, since every daemon has its own job 7.

    Replies are read as plain JSON. The Python clients use `TypedLink`, which reads views.
    """

    # The shared logic reads the replies that it looks into as these types.
    job_page: type = dict
    event_page: type = dict
    wait_result: type = dict
    results: type = dict
    host_view: type = dict
    upload_views: type = list
    versions: type = list

    def __init__(self, address: Address, patience: float = 0) -> None:
        self.address = address
        self.patience = patience
        self.deadline: float | None = None
        # Without a kept connection each request opens its own, so that threads can share a link.
        self.kept_connection: Connection | None = None
        self.start_daemon: Callable[[Address, str], None] | None = None
        self.on_outage: Callable[[JobdError], None] | None = None
        self.on_notice: Callable[[str], None] | None = None

    def persisting(self, timeout: float | None = None) -> "Link":
        """Returns a copy that outlasts any outage, and raises TimeoutError after `timeout`."""
        return self._but(deadline=deadline_in(timeout))

    def with_patience(self, seconds: float) -> "Link":
        """Returns a copy that rides out an outage of at least that long."""
        return self._but(patience=max(self.patience, seconds))

    def _but(self, **changes: float) -> "Link":
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def get(self, route: str, kind: type[T], query: Json | None = None, **options: Any) -> Steps[T]:
        reply = yield from self.exchange("GET", target(route, query or {}), **options)
        return self.decode(reply, kind)

    def post(self, route: str, kind: type[T], body: object = None, **options: Any) -> Steps[T]:
        data = b"" if body is None else self.encode(body)
        return self.decode((yield from self.exchange("POST", route, data, **options)), kind)

    def stop(self, kind: type[T], **options: Any) -> Steps[T]:
        """Stops the daemon. One that has died is not started again either."""
        try:
            return (yield from self.post("/v1/stop", kind, revives=False, **options))
        except Unreachable:
            self.address.forget_run()
            raise

    def pass_on_notices(self, reply: object) -> None:
        notices = reply.get("notices", ()) if isinstance(reply, dict) else field(reply, "notices")
        if self.on_notice:
            for notice in notices:
                self.on_notice(notice)

    def exchange(
        self,
        method: str,
        route: str,
        body: bytes = b"",
        *,
        repeatable: bool = False,
        starts_daemon: bool = False,
        revives: bool = True,
        reply_seconds: float | None = None,
        refusal_seconds: float = math.inf,
        if_lacking: str | None = None,
    ) -> Steps[bytes]:
        """A POST that may have been carried out is made again only if it is `repeatable`.

        The user's own daemon is started again if it has died, unless `revives` is false. With
        `starts_daemon`, it is started even if it was stopped or has never run. `if_lacking` says
        what a daemon cannot do that is too old to have the route.
        """
        address, on_outage = self.address, self.on_outage
        start, next_start = self.start_daemon if revives else None, 0.0
        reply_seconds = reply_seconds or (REPLY_SECONDS if method == "GET" else _CHANGE_SECONDS)
        retries = Retries(address, self.patience, self.deadline, refusal_seconds)
        connection = self.kept_connection or address.socket
        while True:
            limit = min(reply_seconds, time_left(self.deadline) + LAST_REPLY_SECONDS)
            try:
                reply: bytes = yield Exchange(connection, method, route, body, limit)
            except JobdError as error:
                if if_lacking and _lacks_the_route(error):
                    message = f"the daemon is older than this client, and {if_lacking}; restart it"
                    raise JobdError(Code.UNSUPPORTED, message) from None
                is_absent = isinstance(error, Unreachable) and not isinstance(error, ReplyLost)
                is_due = is_absent and time.monotonic() >= next_start
                if is_due and start and address.may_start(unasked=not starts_daemon):
                    starts_daemon = False
                    try:
                        yield BlockingCall(start, address, address.state_dir)
                    except JobdError as failure:
                        if self.deadline is None or not address.seen:
                            raise
                        # The jobs run on, so whoever is waiting for them goes on waiting.
                        next_start = time.monotonic() + _FAILED_START_SECONDS
                        if self.on_outage:
                            self.on_outage(failure)
                            on_outage = None
                    else:
                        next_start = time.monotonic() + _RESTART_SECONDS
                        continue
                pause = retries.pause_after(error, repeatable or method == "GET")
                if on_outage and address.seen:
                    on_outage(error)
                    on_outage = None
                yield Pause(pause)
            else:
                address.seen = True
                return reply

    def encode(self, body: object) -> bytes:
        return json.dumps(body).encode()

    def decode(self, reply: bytes, kind: type[T]) -> T:
        if not isinstance(answer := json.loads(reply), kind):
            raise unexpected_answer(f"it is not a {kind.__name__}")
        return answer


def field(reply: object, name: str) -> Any:
    """Reads one field of a reply, whether that was decoded as plain JSON or as a view."""
    return reply[name] if isinstance(reply, dict) else getattr(reply, name)


def _lacks_the_route(error: JobdError) -> bool:
    return error.code is Code.METHOD_NOT_ALLOWED or error.message.startswith("there is no route")


def unexpected_answer(cause: object) -> JobdError:
    message = f"the daemon's answer is not what this version of jobd expects: {cause}"
    return JobdError(Code.INTERNAL, message)
