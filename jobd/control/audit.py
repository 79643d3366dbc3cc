"""Management operations: asked of `pre_management` first, and recorded whatever comes of them.

An operation's entry is stored as a draft in the very commit that carries it out, and enters the
trail with its outcome. A draft that a crash leaves behind enters it at the next start.
"""

import hashlib
import logging
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import anyio
from msgspec import to_builtins

from jobd.control.service import Service
from jobd.control.viewer import moment
from jobd.state import reads, writes
from jobd.state.job import Caller, Setting
from jobd.state.sql import Write, to_json
from jobd.state.store import Store
from jobd.supervisor.common.requests import Manage
from jobd.wire.errors import Code, JobdError
from jobd.wire.management import Attrib, Cmd, Flag, ManagementEvent, ObjType, Op, ReplyCode
from jobd.wire.views import Results

T = TypeVar("T")
log = logging.getLogger(__name__)

_LONGEST_VALUE = 1000
_LONGEST_NAME = 200


def event(
    caller: Caller,
    operation: str,
    cmd: Cmd,
    objtype: ObjType,
    objname: str,
    new: Mapping[str, object],
    old: Mapping[str, object],
) -> ManagementEvent:
    """`new` has what was asked for, with None for what is unset."""
    attribs = []
    for key in new:
        name, _, resource = key[:_LONGEST_NAME].partition(".")
        value, before = _text(new[key]), _text(old.get(key))
        attribs.append(
            Attrib(
                name=name,
                resource=resource or None,
                value=value or "",
                old_value=before,
                op=Op.UNSET if value is None else Op.SET,
                flags=Flag.SET * (value is not None) | Flag.MODIFY * (value != before),
                sisters=tuple(other[:_LONGEST_NAME] for other in new if other != key),
            )
        )
    return ManagementEvent(
        operation=operation,
        cmd=cmd,
        objtype=objtype,
        objname=objname[:_LONGEST_VALUE],
        request_time=moment(time.time()),
        requestor=caller.name,
        requestor_uid=caller.uid,
        requestor_host=os.uname().nodename,
        attribs=attribs,
    )


def digest(source: str) -> str:
    """Stands for a hook's code, which is too long to record, and may hold secrets."""
    return f"sha256:{hashlib.sha256(source.encode()).hexdigest()}"


def _text(value: object) -> str | None:
    text = value if isinstance(value, str) else to_json(value)
    return text and text[:_LONGEST_VALUE]


async def managed(
    service: Service,
    events: Sequence[ManagementEvent],
    refusal: JobdError | None,
    work: Callable[[Sequence[Write]], Awaitable[T]],
) -> T:
    """One request can name several objects, and each has its event. `work` is given the draft."""
    name = secrets.token_hex(8)
    try:
        if refusal is not None:
            raise refusal
        await ask_hooks(service, events)
        answer = await work([writes.setting(Setting.AUDIT, name, events)])
        if isinstance(answer, Results):
            _note_refusals(events, answer)
    except Exception as error:
        code = error.code if isinstance(error, JobdError) else Code.INTERNAL
        for each in events:
            each.reply_code, each.reply_text = ReplyCode[code.name], _text(str(error))
        raise
    finally:
        with anyio.move_on_after(5, shield=True):
            await record(service, events, draft=name)
    return answer


async def ask_hooks(service: Service, events: Sequence[ManagementEvent]) -> None:
    asked = [each for each in events if not _is_the_way_out(service, each)]
    for result in await service.hooks.runner.fire("pre_management", to_builtins(asked)):
        if result.rejected is not None:
            raise JobdError(Code.REFUSED, result.rejected)


def _is_the_way_out(service: Service, asked: ManagementEvent) -> bool:
    """A broken hook would otherwise refuse its own removal, and all else, for good."""
    return (
        asked.requestor_uid == os.geteuid()
        and asked.operation in ("hook disable", "hook delete")
        and asked.objname in service.hooks.runner.names("pre_management")
    )


def _note_refusals(events: Sequence[ManagementEvent], answer: Results) -> None:
    errors = [result.error for result in answer.results if result.error]
    for each in events if errors else ():
        each.reply_auxcode, each.reply_text = len(errors), errors[0].message
        if len(errors) == len(answer.results):
            each.reply_code = ReplyCode[errors[0].code.name]


async def record(
    service: Service, events: Sequence[ManagementEvent], draft: str | None = None
) -> None:
    with suppress(JobdError):  # With the store down, the daemon's log is all that there is.
        await service.supervisor.ask(Manage(writes=_entered(events, draft)))


async def record_interrupted(store: Store) -> None:
    """This is for the start, when no operation is under way."""
    drafts = await store.read(reads.settings(Setting.AUDIT, list[ManagementEvent]))
    for name, events in drafts.items():
        for each in events:
            each.reply_text = "it was stored, but the daemon stopped before it could answer"
        await store.commit(_entered(events, name))


def _entered(events: Sequence[ManagementEvent], draft: str | None) -> list[Write]:
    rows = []
    for each in events:
        result = each.reply_code.name.lower().replace("_", "-")
        fields = {"user": each.requestor, "object": each.objname or None, "result": result}
        log.info("%s", each.operation, extra={"fields": fields | {"error": each.reply_text}})
        message = " ".join(filter(None, (each.requestor + ":", each.operation, each.objname)))
        row = (time.time(), None, None, "management", None, None, f"{message}: {result}")
        rows.append(writes.EventRow(*row, to_json(each)))
    return [writes.events(rows), *([writes.setting(Setting.AUDIT, draft, None)] if draft else [])]
