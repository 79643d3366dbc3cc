"""The ways in which commands reach the daemon."""

import time
from collections.abc import Iterator
from functools import cache

from jobd.cli.command import Exit
from jobd.cli.output import say
from jobd.client import discovery, waiting
from jobd.client.connection import Connection, Json, Unreachable
from jobd.client.link import LAST_REPLY_SECONDS, PATIENCE_SECONDS, Link
from jobd.client.retrying import time_left
from jobd.client.steps import iterate, run
from jobd.wire.errors import Code, JobdError


class Daemon:
    """The clients' shared logic as blocking calls, whose replies are plain JSON."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.connection = link.kept_connection = Connection(link.address.socket)
        link.start_daemon = start_daemon
        link.on_notice = cache(say)  # A request that is first tried as a dry run has them twice.

    def get(self, route: str, query: Json | None = None, timeout: float | None = None) -> Json:
        return run(self.link.get(route, dict, query, reply_seconds=timeout))

    def get_list(
        self, route: str, query: Json | None = None, timeout: float | None = None
    ) -> list[Json]:
        return run(self.link.get(route, list, query, reply_seconds=timeout))

    def post(self, route: str, body: Json, timeout: float | None = None) -> Json:
        return run(self.link.post(route, dict, body, reply_seconds=timeout))

    def post_for_list(self, route: str, body: Json) -> list[Json]:
        return run(self.link.post(route, list, body))

    def change(self, operation: str, select: Json, **options: object) -> list[Json]:
        # Only commands whose operation is safe to repeat connect patiently, which sets a deadline.
        repeatable = self.link.deadline is not None
        return run(waiting.change(self.link, operation, select, options, repeatable))

    def jobs(self, select: Json) -> Iterator[Json]:
        from jobd.client import paging

        return iterate(paging.jobs(self.link, select))

    def progress(self, select: Json, seconds: float = 0) -> Json:
        return dict(run(waiting.progress(self.link, select, seconds)))

    def pause(self, seconds: float) -> bool:
        """Sleeps between two polls. Returns False instead if the deadline has passed."""
        time.sleep(seconds := min(seconds, time_left(self.link.deadline)))
        return seconds > 0


def connect(*, revive: bool = True, logs_in: bool = True) -> Daemon:
    """Each request is made once, and fails at once if there is no daemon and none has died."""
    daemon = Daemon(Link(discovery.find(logs_in=logs_in)))
    if not revive:
        daemon.link.start_daemon = None
    return daemon


def connect_patiently(timeout: float | None = None, *, must_be_up: bool = True) -> Daemon:
    """Requests go on through restarts. With `must_be_up`, a daemon has to be there now."""
    address = discovery.find()
    link = Link(address, PATIENCE_SECONDS).persisting(timeout)
    link.on_outage = lambda error: say(f"{error.message}; still trying")
    daemon = Daemon(link)
    if must_be_up:
        try:
            daemon.connection.open(LAST_REPLY_SECONDS + min(time_left(link.deadline), 60))
        except Unreachable as error:
            if not address.state_dir or not address.may_start(unasked=True):
                raise Unreachable(address.with_advice(error)) from None
            start_daemon(address, address.state_dir)
        address.seen = True
    return daemon


def start_daemon(address: discovery.Address, state_dir: str, config: str | None = None) -> None:
    from jobd.client.launch import LaunchError, launch

    why = "your daemon had died; " if address.meant_to_run_here() else ""
    try:
        pid = launch(address, state_dir, config)
    except LaunchError as error:
        if error.status == Exit.USAGE:
            raise JobdError(Code.INVALID, str(error)) from None
        raise Unreachable(str(error)) from None
    if pid is not None:
        say(f"{why}started a daemon for you (pid {pid}, in {state_dir}); `jobd stop` stops it")
