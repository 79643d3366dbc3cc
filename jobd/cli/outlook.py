"""What a submission has to know of its daemon before it can say where its jobs run."""

from collections.abc import Callable
from functools import cache

from jobd.cli.connect import Daemon, connect
from jobd.client import sharing
from jobd.client.connection import Unreachable
from jobd.client.discovery import Sharing
from jobd.client.link import Link
from jobd.client.steps import Steps, T, run

_failures: list[Unreachable] = []
_connect = cache(connect)


def daemon() -> Daemon:
    """The one that was asked. If it did not answer, that is raised now, after any bad option."""
    if _failures:
        raise _failures[0]
    return _connect()


@cache
def is_far() -> bool:
    """Whether the daemon has none of this machine's files."""
    return _ask(sharing.of) == Sharing.NONE


def is_remote(backend: object) -> bool:
    if not isinstance(backend, str | None):
        return False
    return bool(_ask(lambda link: sharing.is_remote(link, backend)))


def _ask(question: Callable[[Link], Steps[T]]) -> T | None:
    try:
        return run(question(daemon().link))
    except Unreachable as error:
        _failures.append(Unreachable(error.message))  # No reply to a submission has been lost.
        return None
