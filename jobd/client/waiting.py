"""Changing jobs, as a cancel does, and waiting for them, in ways that survive a restart."""

from collections.abc import Callable

from jobd.client.connection import Json
from jobd.client.link import LONG_POLL_SECONDS, Link, field
from jobd.client.retrying import time_left
from jobd.client.steps import Any, Steps


def progress(link: Link, select: Json, seconds: float = 0) -> Steps[Any]:
    """Returns the matching `ids` and their `counts` by state, within that many seconds."""
    body = {"select": select, "timeout_seconds": seconds}
    return link.post("/v1/jobs/wait", link.wait_result, body, repeatable=True)


def until_final(
    link: Link,
    select: Json,
    on_progress: Callable[[Any], None] | None = None,
    poll_seconds: float = LONG_POLL_SECONDS,
) -> Steps[Any]:
    """Returns the last `progress`, which is `done` unless the link's deadline has passed."""
    # The ids are learned at once, since after a restart a filter by state would mean other jobs.
    latest = yield from progress(link, select)
    while not field(latest, "done") and (seconds := min(time_left(link.deadline), poll_seconds)):
        latest = yield from progress(link, {"ids": field(latest, "ids")}, seconds)
        if on_progress and not field(latest, "done"):
            on_progress(latest)
    return latest


def change(
    link: Link, operation: str, select: Json, options: Json, repeatable: bool
) -> Steps[list[Any]]:
    """Asks for an operation, and returns each job's result once it is stored."""
    if repeatable and select.keys() - {"ids"} and not options.get("dry_run"):
        # If the reply is lost, the repeat must mean the same jobs, which may have left the filter.
        select = {"ids": field((yield from progress(link, select)), "ids")}
        if not select["ids"]:
            return []
    route, body = f"/v1/jobs/{operation}", options | {"select": select}
    answer: object = yield from link.post(route, link.results, body, repeatable=repeatable)
    link.pass_on_notices(answer)
    return list(field(answer, "results"))
