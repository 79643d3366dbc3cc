"""Between the Python clients' types and the logic that they share with the command line."""

import os
from collections.abc import Iterable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from jobd.client import given, waiting
from jobd.client.connection import Json
from jobd.client.link import Link, unexpected_answer
from jobd.client.steps import Steps, T
from jobd.wire.errors import Code, JobdError
from jobd.wire.listings import HostView, UploadView
from jobd.wire.spec import OPERATIONS, Cancel, Operation, Selector
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids
from jobd.wire.views import EventPage, JobPage, Result, Results, WaitResult

OPERATION_NAMES = {kind: name for name, kind in OPERATIONS.items()}


class HasId(Protocol):
    @property
    def id(self) -> int: ...


# Jobs are chosen by a selector, an id, text such as "3,10-19", a job or its view, or many of those.
Which = Selector | str | int | HasId | Iterable[int | HasId]


class TypedLink(Link):
    """A link that sends specs and operations, and reads replies as views."""

    job_page, event_page, wait_result, results = JobPage, EventPage, WaitResult, Results
    host_view, upload_views, versions = HostView, list[UploadView], list[str | None]

    def encode(self, body: object) -> bytes:
        try:
            return msgspec.json.encode(body, enc_hook=_path_as_text)
        except (TypeError, UnicodeEncodeError) as error:
            raise JobdError(Code.INVALID, f"the request cannot be sent: {error}") from None

    def decode(self, reply: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError as error:
            raise unexpected_answer(error) from None


def selector(which: Which | None) -> Json | None:
    """Returns None for an empty collection, which must never be taken to mean every job."""
    if which is None:
        return {}
    if isinstance(which, Selector):
        which = replace(which, since=given.text(which.since), until=given.text(which.until))
        states = {"state": [*map(str, which.state)]} if which.state else {}
        return dict(msgspec.to_builtins(which, enc_hook=_path_as_text)) | states
    if not isinstance(which, str):
        jobs = which if isinstance(which, Iterable) else [which]
        which = format_ids(job if isinstance(job, int) else job.id for job in jobs)
    return {"ids": which} if which else None


def apply(link: Link, select: Json, operation: Operation) -> Steps[list[Result]]:
    name, options = OPERATION_NAMES[type(operation)], given.options(operation)
    return waiting.change(link, name, select, options, repeatable=isinstance(operation, Cancel))


def wait(link: Link, select: Json | None) -> Steps[WaitResult]:
    if select is None:
        return WaitResult(True, "", {}, [])
    progress: WaitResult = yield from waiting.until_final(link, select)
    if not progress.done:
        counts = (f"{n} {state}" for state, n in progress.counts.items() if state not in FINAL)
        raise TimeoutError(f"timed out with {', '.join(counts)}")
    return progress


def cancel(link: Link, select: Json | None, request: Cancel) -> Steps[WaitResult]:
    if select == {}:
        raise JobdError(Code.INVALID, "say which jobs to cancel, by ids or by a filter")
    results = (yield from apply(link, select, request)) if select else []
    if refused := next((result.error for result in results if result.error), None):
        raise JobdError(refused.code, refused.message)
    progress = yield from wait(link, selector(results))
    if count := progress.counts.get(State.ABANDONED):
        message = f"{count} of the jobs {progress.ids} were abandoned, so they may still be running"
        raise JobdError(Code.WRONG_STATE, message)
    return progress


def _path_as_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"{value!r} is not text, a number or a path")
    return os.fsdecode(value)
