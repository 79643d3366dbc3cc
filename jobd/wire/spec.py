"""What clients send."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from jobd.wire.limits import MAX_ARGUMENTS, MAX_ITEMS, MAX_RANGES
from jobd.wire.states import Reason, State

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Word = Annotated[str, Meta(min_length=1, max_length=1024)]
Path = Annotated[str, Meta(min_length=1, max_length=4095)]
# A bare number gets this far only so that its refusal can ask for a unit.
WithUnit = str | int | float
if TYPE_CHECKING:  # The Python clients send one of these as text.
    from datetime import timedelta

    Duration = WithUnit | timedelta
else:
    Duration = WithUnit
Priority = Annotated[int, Meta(ge=-1_000_000, le=1_000_000)]
Factor = Annotated[float, Meta(ge=1, le=100)]
Gpus = Annotated[int, Meta(ge=0, le=1024)]
Ids = int | str | Annotated[tuple[int | str, ...], Meta(max_length=MAX_RANGES)]
Bounded = Meta(max_length=MAX_ITEMS)
Variables = Annotated[dict[str, str], Bounded]
END = r"$(?!\n)"  # Python's `$` allows a last line break, and JSON Schema has no `\Z`.
NodeName = Annotated[str, Meta(pattern=f"^[A-Za-z0-9_][A-Za-z0-9_.@-]*{END}", max_length=255)]
Umask = Annotated[int, Meta(ge=0, le=0o777)] | Annotated[str, Meta(pattern=f"^0?[0-7]{{1,3}}{END}")]
Limit = Annotated[int, Meta(ge=0, le=2**63 - 1)] | Literal["unlimited"]
Gid = Annotated[int, Meta(ge=0, lt=2**32 - 1)]

WORKER_LABEL = "jobd.worker"  # Its value is the backend that the worker serves.

# The fields that say where a spec was sent from. `key` does not compare them.
SURROUNDINGS = ("base_env", "umask", "limits", "group", "submit_dir", "script_name", "script_path")


class Spec(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """One job, or one array of jobs. With `script`, `command` holds the script's arguments."""

    command: Annotated[tuple[str, ...], Meta(max_length=MAX_ARGUMENTS)] = ()
    shell: str | None = None  # Text for `sh -c`. `command` then holds its arguments, from $1.
    script: str | None = None
    # The script is written out in this encoding. Latin-1 carries any bytes unchanged.
    script_encoding: Literal["utf-8", "latin-1"] = "utf-8"
    script_name: Word | None = None  # The name of its file, after which a job may be named.
    script_path: Path | None = None  # That file, which a retry compares and can read again.
    # From the `sbatch` look-alike: options that stand in for the script's lines, on any backend.
    sbatch: Annotated[tuple[str, ...], Bounded] | None = None
    application: Word | None = None  # A configured one. `command` then holds its arguments.
    name: Word | None = None
    backend: Word | None = None
    cwd: Path | None = None
    # Where the caller is. A `cwd` that only repeats it gives way to a batch system's default.
    submit_dir: Path | None = None
    scratch: bool = False
    stdout: Path | None = None
    stderr: Path | None = None
    inputs: Annotated[tuple[Path, ...], Bounded] = ()
    creates: Annotated[tuple[Path, ...], Bounded] = ()  # Its results: files, folders or patterns.
    collect_to: Path | None = None  # For a scratch directory, it is `submit_dir` by default.
    templated: bool = False  # `command` and `env` take {id}, {index} and {attempt}, as paths do.
    keep: bool = False
    base_env: Variables | None = None  # The caller's variables. `env` wins over them.
    umask: Umask | None = None  # Text is octal.
    limits: Annotated[dict[str, Limit], Bounded] | None = None  # Soft ones, as setrlimit has them.
    group: bool | Gid | Word | None = None  # The primary one. True is that of the calling process.
    env: Variables = {}
    labels: Annotated[dict[Word, Annotated[str, Meta(max_length=4096)]], Meta(max_length=256)] = {}
    cpus: Count | None = None
    memory: WithUnit | None = None
    gpus: Gpus = 0
    gpu_type: Word | None = None
    nodes: Count | None = None
    tasks: Count | None = None
    container: Path | None = None
    time_limit: Duration | None = None
    queue: Word | None = None
    account: Word | None = None
    native: Annotated[tuple[Word, ...], Meta(max_length=256)] = ()
    priority: Priority = 0
    hold: bool = False
    after: Ids = ()
    after_any: Ids = ()
    after_failure: Ids = ()
    # Each of the next three spans all the specs of a request that give it the same value.
    after_each: Ids = ()
    max_running: Count | None = None
    notify: Annotated[str, Meta(min_length=1, max_length=65536)] | None = None
    max_running_key: Word | None = None  # The jobs of requests with the same one count together.
    resume: bool = False
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    retry_on: Annotated[tuple[Reason, ...], Bounded] = ()
    retry_delay: Duration | None = None
    retry_memory: Factor = 1.0
    retry_time: Factor = 1.0
    retry_elsewhere: bool = False
    preemptible: bool = False
    notice_signal: str | int = "TERM"
    grace: Duration | None = None
    stall_limit: Duration | None = None
    for_user: Word | None = None
    array: str | int | None = None
    key: Word | None = None
    dry_run: bool = False


class Batch(Struct, forbid_unknown_fields=True):
    """Many specs, stored all or none. Each is laid over `defaults`; `env` and `labels` merge."""

    jobs: list[dict[str, Any]]
    defaults: dict[str, Any] = {}


class Selector(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The jobs that match every field given. A lone id must exist; a range skips missing ones."""

    ids: str | None = None
    state: Annotated[tuple[State, ...], Bounded] = ()
    user: str | None = None
    group: str | None = None
    backend: str | None = None
    queue: str | None = None
    account: str | None = None
    host: str | None = None
    native_id: str | None = None
    name: Annotated[str, Meta(max_length=1024)] | None = None  # A glob pattern, or the exact name.
    labels: Annotated[dict[str, str], Meta(max_length=256)] = {}
    since: str | None = None  # Submitted from this RFC 3339 time, or this long ago.
    until: str | None = None


class Wait(Struct, forbid_unknown_fields=True):
    select: Selector
    timeout_seconds: Annotated[float, Meta(ge=0, le=300)] = 30


# Operations on jobs


class Operation(Struct, forbid_unknown_fields=True, kw_only=True):
    """The part that every change to jobs has."""

    select: Selector | None = None  # Unset where the path names the job.
    dry_run: bool = False


class Cancel(Operation, kw_only=True):
    keep: bool = False
    message: Word | None = None


class Keep(Operation, kw_only=True):
    off: bool = False


class Remove(Operation):
    pass


class Abandon(Operation, kw_only=True):
    message: Word | None = None


class Hold(Operation, kw_only=True):
    system: ClassVar[bool] = False
    in_queue: bool = False  # Ask the batch system to hold it, so that it keeps its place there.


class SystemHold(Hold):
    system = True


class Release(Operation):
    system: ClassVar[bool] = False


class SystemRelease(Release):
    system = True


class Suspend(Operation):
    pass


class Resume(Operation):
    pass


class Vacate(Operation, kw_only=True):
    grace: Duration | None = None


class Signal(Operation):
    signal: str | int = "TERM"


class Favor(Operation, kw_only=True):
    off: bool = False


class Start(Operation, kw_only=True):
    nodes: tuple[NodeName, ...] = ()


class Resize(Operation, kw_only=True):
    """The changes to resources that `modify` and `retry` share."""

    cpus: Count | None = None
    memory: WithUnit | None = None
    gpus: Gpus | None = None
    time_limit: Duration | None = None
    add_time: Duration | None = None
    queue: Word | None = None
    account: Word | None = None


class Retry(Resize, kw_only=True):
    """With any of these, the job passes admission and the `submit` hooks again."""

    refresh: bool = False  # Read its script's file again, and take `base_env` if that is given.
    base_env: Variables | None = None
    env: Variables = {}
    to: Word | None = None  # Another backend.


class Modify(Resize, kw_only=True):
    priority: Priority | None = None
    adjust_priority: Priority | None = None
    preemptible: bool | None = None
    attrs: Annotated[dict[Word, Annotated[str, Meta(max_length=4096)]], Meta(max_length=256)] = {}
    native: Annotated[dict[Word, Word], Meta(max_length=256)] = {}  # By the system's own names.


# By the last word of their routes.
OPERATIONS: dict[str, type[Operation]] = {
    "cancel": Cancel, "keep": Keep, "remove": Remove, "abandon": Abandon, "retry": Retry,
    "hold": Hold, "release": Release, "system-hold": SystemHold, "system-release": SystemRelease,
    "suspend": Suspend, "resume": Resume, "vacate": Vacate, "signal": Signal,
    "favor": Favor, "start": Start, "modify": Modify,
}  # fmt: skip
