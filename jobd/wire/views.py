"""What the daemon answers. Times are RFC 3339, and what is not known is null."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from jobd.wire.errors import Code
from jobd.wire.spec import Resources
from jobd.wire.states import Reason, State, WorkdirState


class Usage(Struct, frozen=True):
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    max_rss_bytes: int | None = None
    standard_cpu_seconds: float | None = None  # Times the backend's `cpu_factor`.
    reports: dict[str, float] = {}  # From its application, by metric.


class JobView(Struct, kw_only=True):
    id: int
    index: int | None
    name: str
    user: str
    backend: str
    state: State
    reason: Reason | None
    message: str | None
    exit_code: int | None
    signal: int | None
    attempt: int
    native_id: str | None
    native_state: str | None
    host: str | None
    priority: int
    labels: dict[str, str]
    attrs: dict[str, str]
    usage: Usage
    command: tuple[str, ...]
    resources: Resources
    cwd: str
    workdir: str
    workdir_state: WorkdirState | None  # Null until the directory has been made.
    keep: bool
    stdout: str
    stderr: str
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class JobPage(Struct):
    jobs: list[JobView]
    next: int | None  # Pass it as `after` for the next page.


class EventView(Struct):
    seq: int
    at: datetime
    job: int
    attempt: int
    kind: str  # "state" for a move; "note", "workdir" and "keep" leave the state as it was.
    state: State
    reason: Reason | None
    message: str | None


class EventPage(Struct):
    events: list[EventView]
    next: int  # Pass it as `after` to go on with no gap or repeat.


class Plan(Struct):
    """What a dry run would have submitted."""

    name: str
    backend: str
    count: int
    command: tuple[str, ...]
    cwd: str | None
    resources: Resources
    description: str | None  # The text that the batch system would get.


class Receipt(Struct):
    """The answer to a batch, with one entry for each spec."""

    ids: list[str]  # "7", or "7-106" for an array. Empty after a dry run.
    notices: list[str]
    plans: list[Plan]  # Empty unless it was a dry run.


class ErrorView(Struct, omit_defaults=True):
    code: Code
    message: str
    item: int | None = None


class Result(Struct, gc=False):
    id: int
    state: State
    error: ErrorView | None = None


class Results(Struct):
    results: list[Result]


class Progress(Struct):
    """The answer to a wait."""

    done: bool
    ids: str  # What the selector matched. Send these next time, since filters drift.
    counts: dict[State, int]
    jobs: list[JobView]  # Up to 20: the unfinished ones, or once done, those that did not succeed.


class Node(Struct, kw_only=True):
    name: str
    state: Literal["up", "drained", "down"]  # A drained node starts nothing new.
    native_state: str
    reason: str | None = None
    cpus: int | None = None
    cpus_used: int | None = None
    memory_bytes: int | None = None
    queues: tuple[str, ...] = ()


class Queue(Struct, kw_only=True):
    name: str
    accepting: bool
    starting: bool
    native_state: str | None = None
    default: bool = False
    cpus: int | None = None
    cpus_used: int | None = None
    time_limit_seconds: float | None = None


class BackendStatus(Struct):
    name: str
    driver: str
    up: bool
    message: str | None
    listing_age_seconds: float  # Since the last good listing, or else since the daemon started.
    oldest_unconfirmed_seconds: float
    jobs: dict[State, int]


class Status(Struct):
    version: str
    pid: int
    host: str
    uptime_seconds: float
    state_dir: str
    jobs_dir: str
    healthy: bool
    problems: list[str]
    last_event: int
    backends: list[BackendStatus]
