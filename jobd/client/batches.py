"""Sending a batch of specs, also to a daemon that has run since before an upgrade."""

from collections.abc import Callable

from jobd.client import sharing
from jobd.client.connection import Json, ReplyLost, Unreachable
from jobd.client.link import Link
from jobd.client.steps import Steps, T
from jobd.wire.errors import JobdError

# Clients put these in a batch's defaults unasked, so an older daemon must not refuse the jobs.
_NEWEST = {"script_path"}  # Only a retry would miss it, so it is dropped in silence.
_NEWER = {"umask", "limits", "group", "submit_dir", "script_name", *_NEWEST}
_OLDER = (
    "the daemon is older than this client, so jobs lack your umask, limits and group; restart it"
)


def send(
    link: Link, kind: type[T], batch: Json, say: Callable[[str], None], *, repeatable: bool
) -> Steps[T]:
    try:
        batch = yield from sharing.with_uploads(link, batch)
    except ReplyLost as error:  # It must not seem that the jobs may have been stored.
        raise Unreachable(error.message) from None
    lacks_surroundings = False
    while True:
        try:
            receipt = yield from link.post(
                "/v1/batches", kind, batch, repeatable=repeatable, starts_daemon=True
            )
            break
        except JobdError as error:
            sent_unasked = _NEWER & batch["defaults"].keys()
            if not (unknown := {n for n in sent_unasked if f"unknown key {n!r}" in error.message}):
                raise
        lacks_surroundings = not unknown <= _NEWEST
        dropped = _NEWER if lacks_surroundings else _NEWEST
        batch = batch | {
            "defaults": {k: v for k, v in batch["defaults"].items() if k not in dropped}
        }
    if lacks_surroundings:
        say(_OLDER)
    return receipt
