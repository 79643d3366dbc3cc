"""What the daemon answers. Times are RFC 3339, and what is not known is null."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from jobd.wire.errors import Code
from jobd.wire.management import ManagementEvent
from jobd.wire.states import Reason, State, WorkdirState


class Usage(Struct, frozen=True):
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    max_rss_bytes: int | None = None
    standard_cpu_seconds: float | None = None  # Times the backend's `cpu_factor`.
    reports: dict[str, float] = {}  # From its application, by metric.


class ResourcesView(Struct, frozen=True, kw_only=True):
    """What it asks of its backend."""

    cpus: int | None  # For each node, as are memory and GPUs. With `tasks`, for each task.
    memory_bytes: int | None
    gpus: int
    nodes: int | None
    time_limit_seconds: float | None
    queue: str | None
    account: str | None
    native: tuple[str, ...]
    directives: tuple[str, ...]  # Its script's own.
    avoid_nodes: tuple[str, ...]  # Where earlier attempts failed.
    tasks: int | None = None
    gpu_type: str | None = None
    container: str | None = None


class PolicyView(Struct, frozen=True, kw_only=True):
    """What happens if it fails, stalls or is in the way."""

    retries: int
    retry_on: tuple[Reason, ...]  # None named: every reason that a new attempt could mend.
    retry_delay_seconds: float
    retry_memory: float
    retry_time: float
    retry_elsewhere: bool
    preemptible: bool
    notice_signal: str | None
    grace_seconds: float
    stall_limit_seconds: float | None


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
    host: str | None  # Where its command was started.
    nodes: tuple[str, ...] = ()  # That one, and all the others.
    worker: int | None = None  # The id of the one that it was given to.
    priority: int
    labels: dict[str, str]
    attrs: dict[str, str]
    usage: Usage
    command: tuple[str, ...]  # With a script, its arguments.
    script: str | None = None  # The path that it was read from, or "" if that is not known.
    resources: ResourcesView
    policy: PolicyView
    retries_used: int
    holds: list[str]  # "user" and "system".
    favored: bool
    after: str | None
    after_any: str | None
    after_failure: str | None = None
    batch: int | None = None  # The first id among the jobs that were submitted together with it.
    creates: tuple[str, ...] = ()
    collect_to: str | None = None
    cwd: str
    workdir: str
    workdir_state: WorkdirState | None  # Null until the directory has been made.
    keep: bool
    stdout: str
    stderr: str
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class AttemptView(Struct, kw_only=True):
    attempt: int
    native_id: str | None
    native_state: str | None
    host: str | None
    nodes: tuple[str, ...] = ()
    worker: int | None = None
    reason: Reason | None
    message: str | None
    exit_code: int | None
    signal: int | None
    usage: Usage
    resources: ResourcesView
    stdout: str
    stderr: str
    started_at: datetime | None
    ended_at: datetime | None


class NativeView(Struct):
    """What the batch system says of a live job now."""

    fields: dict[str, str]
    usage: Usage


class UsageRow(Struct):
    """The attempts of one group that ended in the period: what they used, and had asked for."""

    key: str | None
    jobs: int
    attempts: int
    wall_seconds: float
    requested_wall_seconds: float | None  # Over the attempts that had a time limit.
    cpu_seconds: float
    requested_cpu_seconds: float  # CPUs asked for, times wall time.
    standard_cpu_seconds: float
    requested_gpu_seconds: float
    max_rss_bytes: int | None
    max_requested_memory_bytes: int | None
    # Workers are in none of the figures above, which have their jobs.
    workers: int = 0
    worker_cpu_seconds: float = 0.0  # Their CPUs, times how long they have run.
    worker_used_cpu_seconds: float = 0.0  # The part of `requested_cpu_seconds` that was in them.


class JobPage(Struct):
    jobs: list[JobView]
    next: int | None  # Pass it as `after` for the next page.


class BatchView(Struct):
    """The jobs of one submission that a selector matches."""

    id: int  # Their `batch`.
    ids: str
    name: str  # If the first and last differ, what they share and a `*`.
    counts: dict[State, int]
    first: JobView
    seconds_left: float | None = None  # With `forecast`, once there is something to go by.


class BatchPage(Struct):
    batches: list[BatchView]
    next: int | None


class Counts(Struct):
    jobs: dict[State, int]
    all_users: bool  # The caller sees everyone's jobs, and not only their own.


class CauseView(Struct, kw_only=True):
    """The failed jobs that have the same reason, exit code and signal."""

    cause: str  # Pass it as `cause` to look at these jobs alone.
    reason: Reason | None
    message: str | None  # Of the one that failed last.
    exit_code: int | None
    signal: int | None
    count: int
    replaced: int  # How many of them later jobs have been submitted to do again.
    ids: str  # The highest 1,000.
    last_at: datetime


class Activity(Struct):
    """Counts of jobs at `since`, and at each step after it. The last are those of now."""

    since: datetime
    step_seconds: float
    running: list[int]
    waiting: list[int]


class LogPart(Struct):
    """The start of what was asked for of one job's output."""

    id: int
    attempt: int
    offset: int = 0  # Where `data` begins in the file.
    data: bytes = b""
    size: int = 0  # Of the whole file.
    error: str | None = None  # Why it could not be read.


class LogPage(Struct):
    logs: list[LogPart]
    next: int | None


class FailureView(Struct, kw_only=True):
    id: int
    reason: Reason | None
    message: str | None
    exit_code: int | None
    signal: int | None
    last_line: str | None  # Of its standard error.
    unreadable: str | None  # Why that could not be read.


class FailurePage(Struct):
    failures: list[FailureView]
    replaced: int  # How many this page leaves out, since later jobs do the same.
    next: int | None


class EventView(Struct):
    seq: int
    at: datetime
    job: int | None  # Null, as are `attempt` and `state`, for a management event.
    attempt: int | None
    kind: str  # "state" for a move; or "note", "attrs", "control", "workdir", "keep", "management".
    state: State | None
    reason: Reason | None
    message: str | None
    attrs: dict[str, str] | None = None  # Those that changed. A removed one is empty.
    management: ManagementEvent | None = None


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
    resources: ResourcesView
    description: str | None  # The text that the batch system would get.
    creates: tuple[str, ...] = ()


class Decision(Struct, gc=False):
    """What `resume` makes of one job of a request."""

    item: int  # Its spec's position.
    index: int | None
    kind: Literal["done", "live", "again", "new"]
    job: int | None  # The earlier one that did the same.
    why: str


class Resumed(Struct):
    done: int = 0
    live: int = 0
    again: int = 0
    new: int = 0
    decisions: list[Decision] = []  # Empty unless it was a dry run.


class Receipt(Struct, omit_defaults=True):
    """The answer to a batch, with one entry for each spec."""

    # "7", or "7-106" for an array. Those of a resumed array are in the order of its indices, such
    # as "7-9,120,11-106". Empty after a dry run.
    ids: list[str]
    notices: list[str]
    plans: list[Plan]  # Empty unless it was a dry run. With `resume`, only of what would run.
    resumed: Resumed | None = None


class ErrorView(Struct, omit_defaults=True):
    code: Code
    message: str
    item: int | None = None


class Result(Struct, gc=False):
    id: int
    state: State
    error: ErrorView | None = None


class Results(Struct, omit_defaults=True):
    results: list[Result]
    notices: list[str] = []  # What did not go as it might have, in a request that took effect.


class WaitResult(Struct):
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
    jobs: tuple[int, ...] = ()  # Of jobd's that the caller may see. Not for drivers to fill in.
    workers: tuple[int, ...] = ()  # Likewise. They are not among `jobs`.


class Queue(Struct, kw_only=True):
    name: str
    accepting: bool
    starting: bool
    native_state: str | None = None
    default: bool = False
    cpus: int | None = None
    cpus_used: int | None = None
    time_limit_seconds: float | None = None


class Restraints(Struct, frozen=True):
    """How a backend is held back. The lists name queues, and "*" stands for every job."""

    starts: tuple[str, ...] = ()
    intake: tuple[str, ...] = ()
    suspended: bool = False


class QueueCap(Struct, frozen=True):
    """A limit on one user's queued jobs, learned from the batch system's refusals."""

    user: str
    queue: str | None
    account: str | None
    jobs: int
    message: str  # The batch system's words.


class WorkersView(Struct, frozen=True, kw_only=True):
    """All of a backend's workers, whoever's they are."""

    on: str  # The backend whose jobs they are.
    running: int
    queued: int
    max_workers: int
    cpus: int  # Of those that are running.
    cpus_used: int


class LinkView(Struct):
    backend: str  # Whose link it is. Workers share that of the backend that they run on.
    hosts: list[str]  # As `ssh` takes them.
    host: str | None  # The one that it is connected to. Null while it is down.
    message: str | None  # Why it is down.


class BackendStatus(Struct, kw_only=True):
    name: str
    driver: str
    up: bool
    message: str | None
    listing_age_seconds: float  # Since the last good listing, or else since the daemon started.
    unconfirmed: int
    oldest_unconfirmed_seconds: float
    jobs: dict[State, int]
    max_active: int
    restraints: Restraints
    can: list[str]  # The controls and tasks that its driver has.
    queue_caps: list[QueueCap] = []
    workers: WorkersView | None = None
    link: LinkView | None = None
    remote: bool = False  # It is reached over SSH, so a job's `cwd` is a path there.
    default: bool = False  # The configuration names it for jobs that name none.


class HookView(Struct):
    name: str
    event: str
    order: int
    timeout_seconds: float
    enabled: bool
    path: str | None  # Null for one that was imported.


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
    notices: list[str] = []  # What is no fault but needs saying, such as an edited configuration.
    now: datetime | None = None  # By the daemon's clock.
    # The jobs of backends that have been renamed, or taken out of the configuration.
    former_backends: dict[str, dict[State, int]] = {}
