"""Sending a batch of specs, also to a daemon that has run since before an upgrade."""

from collections.abc import Callable

from jobd.client.connection import Json
from jobd.client.link import Link
from jobd.client.steps import Steps, T
from jobd.wire.errors import JobdError

# Clients put these in a batch's defaults unasked, so an older daemon must not refuse the jobs.
_NEWER = {"umask", "limits", "group", "submit_dir", "script_name"}
_OLDER = (
    "the daemon is older than this client, so jobs lack your umask, limits and group; restart it"
)


def send(
    link: Link, kind: type[T], batch: Json, say: Callable[[str], None], *, repeatable: bool
) -> Steps[T]:
    def post(body: Json) -> Steps[T]:
        return link.post("/v1/batches", kind, body, repeatable=repeatable, starts_daemon=True)

    try:
        return (yield from post(batch))
    except JobdError as error:
        sent_unasked = _NEWER & batch["defaults"].keys()
        if not any(f"unknown key {name!r}" in error.message for name in sent_unasked):
            raise
    defaults = {name: value for name, value in batch["defaults"].items() if name not in _NEWER}
    receipt = yield from post(batch | {"defaults": defaults})
    say(_OLDER)
    return receipt
