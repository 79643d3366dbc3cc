"""Management: what administrators ask, and the record that hooks and the audit trail get."""

from datetime import datetime
from enum import IntEnum, IntFlag
from typing import Annotated, Literal

from msgspec import Meta, Struct

from jobd.wire.spec import NodeName, WithUnit, Word

HookEvent = Literal[
    "submit", "pre_modify", "pre_cleanup", "pre_management", "transition", "management",
    "preempt_rank",
]  # fmt: skip


class Cmd(IntEnum):
    CREATE = 0
    DELETE = 1
    SET = 2
    UNSET = 3
    IMPORT = 7
    EXPORT = 8


class ObjType(IntEnum):
    SERVER = 0
    QUEUE = 1
    JOB = 2
    NODE = 3
    HOOK = 8
    BACKEND = 20
    USER = 21


class ReplyCode(IntEnum):
    """The number of each error code, and OK."""

    OK = 0
    INVALID = 1
    FORBIDDEN = 2
    NOT_FOUND = 3
    CONFLICT = 4
    WRONG_STATE = 5
    TOO_LARGE = 6
    REFUSED = 7
    UNSUPPORTED = 8
    UNAVAILABLE = 9
    INTERNAL = 10
    TOO_MANY = 11


class Op(IntEnum):
    SET = 0
    UNSET = 1
    INCR = 2
    DECR = 3


class Flag(IntFlag):
    SET = 1  # It has a value now.
    MODIFY = 2  # That differs from the old one.


class Attrib(Struct, frozen=True, kw_only=True):
    name: str
    resource: str | None = None  # The part after a dot: `limits.max_active` has `max_active`.
    value: str = ""
    old_value: str | None = None
    op: Op = Op.SET
    flags: int = 0  # Of `Flag`.
    sisters: tuple[str, ...] = ()  # The names of the attributes that were set along with it.


class ManagementEvent(Struct, kw_only=True):
    operation: str  # In jobd's own words, such as "backend drain".
    cmd: Cmd
    objtype: ObjType
    objname: str
    request_time: datetime
    requestor: str
    requestor_uid: int
    requestor_host: str
    attribs: list[Attrib] = []
    reply_code: ReplyCode = ReplyCode.OK
    reply_auxcode: int = 0  # How many of the jobs that it named were refused.
    reply_text: str | None = None


# Requests


class Request(Struct, forbid_unknown_fields=True):
    """One that needs no more than its path."""


class Drain(Request):
    starts: bool | None = None  # By default, unless only `intake` is asked for.
    intake: bool = False
    queues: tuple[Word, ...] = ()  # None named: all of the backend's jobs.


class Sweeping(Request, kw_only=True):
    """One that acts on jobs without naming them, so the caller may want to see which first."""

    dry_run: bool = False


class Flush(Sweeping):
    grace: WithUnit | None = None


class ResumeBackend(Sweeping):
    queues: tuple[Word, ...] = ()


class Names(Request):
    """Nodes or queues of a batch system."""

    names: Annotated[tuple[NodeName, ...], Meta(min_length=1)]
    reason: Word | None = None


class DeadNodes(Names):
    dry_run: bool = False


class Native(Request):
    operation: Word
    hosts: tuple[NodeName, ...] = ()
    all_hosts: bool = False
    queues: tuple[NodeName, ...] = ()


class FavorUser(Request):
    off: bool = False


class ImportHook(Request):
    event: HookEvent
    source: Annotated[str, Meta(max_length=1 << 20)]
    order: Annotated[int, Meta(ge=1, le=1000)] = 1
    timeout: WithUnit = "30s"
