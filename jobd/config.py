"""Typed settings. Each driver extends `BackendSettings`, and so validates its own table."""

import math
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from jobd.wire.management import HookEvent

Positive = Annotated[int, Meta(ge=1)]


class ConfigError(Exception):
    """A setting that jobd cannot use. The message names it, with its tables first."""


class Duration(float):
    """Seconds, written with a unit."""


class DurationOrNever(float):
    """Seconds, or infinity for "never"."""


class Size(int):
    """Bytes, written with a unit."""


NEVER = DurationOrNever(math.inf)


class Table(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """A table of the configuration file."""


class BackendSettings(Table, frozen=True, kw_only=True):
    """What the supervisor needs to know of every backend."""

    driver: str
    poll_interval: Duration = Duration(30)
    min_poll_interval: Duration = Duration(1)
    command_timeout: Duration = Duration(60)
    kill_grace: Duration = Duration(10)
    settle: Duration = Duration(90)
    shared_locks: bool = False
    node_down_after: DurationOrNever = NEVER
    max_active: Positive = 5000
    max_active_per_user: Positive | None = None
    max_waiting: Positive | None = None
    blocked_limit: DurationOrNever = NEVER
    cpu_factor: Annotated[float, Meta(gt=0, le=1e6)] = 1.0

    def __post_init__(self) -> None:
        for name in ("poll_interval", "min_poll_interval", "command_timeout"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be longer than 0s")


class Cleanup(Table, frozen=True, kw_only=True):
    """How long a working directory stays after each kind of confirmed end."""

    cancelled: DurationOrNever = DurationOrNever(0)
    succeeded: DurationOrNever = NEVER
    failed: DurationOrNever = NEVER
    # And how long the store keeps these.
    events: DurationOrNever = NEVER
    records: DurationOrNever = NEVER


class Access(Table, frozen=True, kw_only=True):
    """Besides the daemon's own user. "*" is everyone, and "@name" a group."""

    users: tuple[str, ...] = ()
    admins: tuple[str, ...] = ()
    run_as: Literal["caller", "daemon"] | None = None
    allow_notify: bool = False  # Their `notify` commands would run on the daemon's host.

    def __post_init__(self) -> None:
        if self.run_as is None and self.users:
            raise ValueError('with users, run_as must be set to "caller" or "daemon"')


class Limits(Table, frozen=True, kw_only=True):
    max_waiting: Positive = 1_000_000
    max_waiting_per_user: Positive | None = None
    max_active_per_user: Positive | None = None
    max_connections: Positive = 1000
    max_connections_per_user: Positive = 250
    # Above this, an ordinary user's priority orders only that user's own jobs.
    max_shared_priority: int = 0


class Preemption(Table, frozen=True, kw_only=True):
    spare_above: Annotated[float, Meta(ge=0, le=100)] = 80
    stalled_after: DurationOrNever = DurationOrNever(600)


class MetricsListener(Table, frozen=True, kw_only=True):
    listen: str | None = None

    def __post_init__(self) -> None:
        self.address()

    def address(self) -> tuple[str, int] | None:
        if self.listen is None:
            return None
        host, _, port = self.listen.rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise ValueError(f"listen: {self.listen!r} is not like '127.0.0.1:9817'")
        return host.strip("[]") or "127.0.0.1", int(port)


class Application(Table, frozen=True, kw_only=True):
    dir: str
    start: str = ""  # By default, the `startJob` in `dir`.
    check_interval: Duration = Duration(30)


class Hook(Table, frozen=True, kw_only=True):
    event: HookEvent
    path: str
    name: str = ""  # By default, the file's.
    order: Annotated[int, Meta(ge=1, le=1000)] = 1
    timeout: Duration = Duration(30)


class Config(Table, frozen=True, kw_only=True):
    socket: str = ""
    state_dir: str = ""
    jobs_dir: str = ""
    plugin_dirs: tuple[str, ...] = ()
    default_backend: str | None = None
    cache_time: Duration | None = None  # By default, it follows from the hosts' mounts.
    cleanup: Cleanup = field(default_factory=Cleanup)
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    preemption: Preemption = field(default_factory=Preemption)
    metrics: MetricsListener = field(default_factory=MetricsListener)
    hooks: tuple[Hook, ...] = ()
    backends: dict[str, Any] = {}
    applications: dict[str, Application] = {}

    @property
    def database(self) -> str:
        return f"{self.state_dir}/jobd.db"
