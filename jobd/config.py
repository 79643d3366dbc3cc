"""Typed settings. Each driver extends `BackendSettings`, and so validates its own table."""

import math
import os
import re
import tomllib
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from jobd.wire import places
from jobd.wire.decoding import convert, respelled, suggestion
from jobd.wire.management import HookEvent
from jobd.wire.text import decode_text
from jobd.wire.toml_lines import line_of
from jobd.wire.units import parse_duration, parse_size

T = TypeVar("T")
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

    def __post_init__(self) -> None:
        if self.run_as is None and self.users:
            raise ValueError('with users, run_as must be set to "caller" or "daemon"')
        if self.run_as == "caller" and os.geteuid() != 0:
            raise ValueError('run_as = "caller" needs a daemon that runs as root')
        if self.lends_root and "*" in self.users:
            raise ValueError('run_as = "daemon" would let everyone run jobs as root')

    @property
    def lends_root(self) -> bool:
        return self.run_as == "daemon" and os.geteuid() == 0 and bool(self.users)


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
        return os.path.join(self.state_dir, "jobd.db")


def find(path: str | None) -> str | None:
    """The file that was named, or else the user's own, if there is one."""
    return places.user_config() if path is None and os.path.exists(places.user_config()) else path


def load(path: str | None) -> Config:
    path = find(path)
    if path is None:
        return _complete({}, os.getcwd())
    try:
        return _complete(_tables(_text_of(path)), os.path.dirname(os.path.abspath(path)))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, ConfigError) as error:
        raise ConfigError(located(error, path)) from None


def located(error: Exception, path: str | None) -> str:
    """The complaint about a setting, after the file and line that it is on."""
    path, line = path or places.user_config(), None
    with suppress(OSError, ValueError):
        line = line_of(str(error), _text_of(path))
    return f"{path}, line {line}: {error}" if line else f"{path}: {error}"


def _text_of(path: str) -> str:
    with open(path, "rb") as file:
        return decode_text(file.read())


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        last = text.rstrip().count("\n") + 1
        raise ValueError(str(error).replace("of document", f"of document, line {last}")) from None


def read_table(table: object, kind: type[T], where: str = "") -> T:
    try:
        return convert(respelled(table, kind), kind, _with_unit)
    except ValueError as error:
        raise ConfigError(f"[{where}] {error}" if where else str(error)) from None


def _with_unit(kind: type, value: object) -> object:
    if kind is Size:
        return Size(parse_size(value))
    if kind is DurationOrNever and str(value).strip().lower() == "never":
        return NEVER
    return kind(parse_duration(value))


def _complete(tables: dict[str, Any], folder: str) -> Config:
    """Fills in the defaults that depend on other settings. Relative paths start at `folder`."""
    # One by one, since msgspec does not say which entry of a map is at fault.
    applications = respelled(tables, Config).get("applications")
    for name, table in applications.items() if isinstance(applications, dict) else ():
        read_table(table, Application, f"applications.{name}")
    given = read_table(tables, Config)

    def place(key: str, path: str) -> str:
        if re.search(r"[\x00-\x1f]", path):
            raise ConfigError(f"{key}: the path {path!r} holds a control character")
        if path.startswith("$"):
            raise ConfigError(f"{key}: variables are not filled in; for your home, write ~")
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))

    state_dir = place("state_dir", given.state_dir or places.user_state_dir())
    backends = {name: _backend(name, table) for name, table in given.backends.items()}
    backends = backends or {"local": {"driver": "local"}}
    if given.default_backend is not None and given.default_backend not in backends:
        hint = suggestion(given.default_backend, backends)
        raise ConfigError(f"default_backend: there is no backend {given.default_backend!r}{hint}")
    hooks: dict[str, Hook] = {}
    for number, hook in enumerate(given.hooks):
        name = hook.name or os.path.splitext(os.path.basename(hook.path))[0]
        if name in hooks and not hook.name:
            name = f"{name}-{hook.event}"  # One file can serve several events.
        if name in hooks:
            raise ConfigError(f"hooks[{number}]: two are called {name!r}; give each its own name")
        hooks[name] = replace(hook, name=name, path=place(f"hooks[{number}]", hook.path))
    return replace(
        given,
        hooks=tuple(hooks.values()),
        state_dir=state_dir,
        socket=place("socket", given.socket or os.path.join(state_dir, places.SOCKET_NAME)),
        jobs_dir=place("jobs_dir", given.jobs_dir or os.path.join(state_dir, "jobs")),
        plugin_dirs=tuple(place("plugin_dirs", each) for each in given.plugin_dirs),
        backends=backends,
        applications={
            name: replace(each, dir=place(f"applications.{name}.dir", each.dir))
            for name, each in given.applications.items()
        },
    )


def _backend(name: str, table: object) -> object:
    """Its driver checks the rest of the table."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ConfigError(f"backends: the name {name!r} may hold only letters, digits and _.-")
    try:
        table = respelled(table, BackendSettings)
    except ValueError as error:
        raise ConfigError(f"[backends.{name}] {error}") from None
    if not isinstance(table, dict) or not isinstance(table.get("driver"), str):
        raise ConfigError(f'[backends.{name}] needs a driver, such as driver = "slurm"')
    for key in ("state_dir", "jobs_dir", "plugin_dirs", "default_backend"):
        if key in table:
            raise ConfigError(f"[backends.{name}] {key}: move it above the file's first table")
    return table
