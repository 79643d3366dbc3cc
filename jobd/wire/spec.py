"""What clients send."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from jobd.wire.states import State

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Word = Annotated[str, Meta(min_length=1, max_length=1024)]
Path = Annotated[str, Meta(min_length=1, max_length=4095)]
# A bare number gets this far only so that its refusal can ask for a unit.
WithUnit = str | int | float


class Spec(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """One job, or one array of jobs. With `script`, `command` holds the script's arguments."""

    command: tuple[str, ...] = ()
    script: str | None = None
    # The script is written out in this encoding. Latin-1 carries any bytes unchanged.
    script_encoding: Literal["utf-8", "latin-1"] = "utf-8"
    application: Word | None = None  # A configured one. `command` then holds its arguments.
    name: Word | None = None
    backend: Word | None = None
    cwd: Path | None = None
    scratch: bool = False
    stdout: Path | None = None
    stderr: Path | None = None
    inputs: tuple[Path, ...] = ()
    keep: bool = False
    # The caller's surroundings. `env` wins over it, and `key` does not compare it.
    base_env: dict[str, str] | None = None
    env: dict[str, str] = {}
    labels: Annotated[dict[Word, Annotated[str, Meta(max_length=4096)]], Meta(max_length=256)] = {}
    cpus: Count | None = None
    memory: WithUnit | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    nodes: Count | None = None
    time_limit: WithUnit | None = None
    queue: Word | None = None
    account: Word | None = None
    native: tuple[Word, ...] = ()
    priority: Annotated[int, Meta(ge=-1_000_000, le=1_000_000)] = 0
    array: str | int | None = None
    key: Word | None = None
    dry_run: bool = False


class Batch(Struct, forbid_unknown_fields=True):
    """Many specs, stored all or none. Each is laid over `defaults`; `env` and `labels` merge."""

    jobs: list[dict[str, Any]]
    defaults: dict[str, Any] = {}


class Resources(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a spec asks of a backend. One owner's jobs with equal resources can share an array."""

    cpus: int | None = None  # For each node, as are memory and gpus.
    memory: int | None = None  # Bytes.
    gpus: int = 0
    nodes: int | None = None
    time_limit: float | None = None  # Seconds.
    queue: str | None = None
    account: str | None = None
    native: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()  # A script's own, as its driver's `read_script` kept them.


class Selector(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The jobs that match every field given. A lone id must exist; a range skips missing ones."""

    ids: str | None = None
    state: tuple[State, ...] = ()
    user: str | None = None
    group: str | None = None
    backend: str | None = None
    queue: str | None = None
    host: str | None = None
    name: str | None = None  # A glob pattern, or the exact name.
    labels: dict[str, str] = {}
    since: str | None = None  # Submitted from this RFC 3339 time, or this long ago.
    until: str | None = None


class Operation(Struct, forbid_unknown_fields=True):
    """The part that every change to jobs has."""

    select: Selector | None = None  # Unset where the path names the job.
    dry_run: bool = False


class Cancel(Operation):
    keep: bool = False
    message: Word | None = None


class Keep(Operation):
    off: bool = False


class Remove(Operation):
    pass


class Abandon(Operation):
    message: Word | None = None


class Wait(Struct, forbid_unknown_fields=True):
    select: Selector
    timeout_seconds: Annotated[float, Meta(ge=0, le=300)] = 30
