"""Typed settings. Each driver extends `BackendSettings`, and so validates its own table."""

import math
import os
import re
import tomllib
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from jobd.wire import places
from jobd.wire.decoding import convert, suggestion
from jobd.wire.management import HookEvent
from jobd.wire.text import decode_text
from jobd.wire.units import parse_duration, parse_size

T = TypeVar("T")


class ConfigError(Exception):
    """A setting that jobd cannot use. The message names it."""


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
    max_active: Annotated[int, Meta(ge=1)] = 5000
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


class Application(Table, frozen=True, kw_only=True):
    dir: str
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
    cleanup: Cleanup = field(default_factory=Cleanup)
    backends: dict[str, Any] = {}
    applications: dict[str, Application] = {}


def load(path: str | None) -> Config:
    """The settings in `path`, or else in the user's own file, if there is one."""
    if path is None and os.path.exists(places.user_config()):
        path = places.user_config()
    if path is None:
        return _complete({}, os.getcwd())
    try:
        with open(path, "rb") as file:
            tables = tomllib.loads(decode_text(file.read()))
        return _complete(tables, os.path.dirname(os.path.abspath(path)))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None


def read_table(table: object, kind: type[T], where: str = "") -> T:
    try:
        return convert(table, kind, _with_unit)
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
    given = read_table(tables, Config)

    def place(path: str) -> str:
        if re.search(r"[\x00-\x1f]", path):
            raise ConfigError(f"the path {path!r} holds a control character")
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))

    state_dir = place(given.state_dir or places.user_state_dir())
    backends = given.backends or {"local": {"driver": "local"}}
    for name, table in backends.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise ConfigError(f"the backend name {name!r} may hold only letters, digits and _.-")
        if not isinstance(table, dict) or not isinstance(table.get("driver"), str):
            raise ConfigError(f'[backends.{name}] needs a driver, such as driver = "slurm"')
    if given.default_backend is not None and given.default_backend not in backends:
        hint = suggestion(given.default_backend, backends)
        raise ConfigError(f"default_backend: there is no backend {given.default_backend!r}{hint}")
    return replace(
        given,
        state_dir=state_dir,
        socket=place(given.socket or os.path.join(state_dir, places.SOCKET_NAME)),
        jobs_dir=place(given.jobs_dir or os.path.join(state_dir, "jobs")),
        plugin_dirs=tuple(map(place, given.plugin_dirs)),
        backends=backends,
        applications={
            name: replace(each, dir=place(each.dir)) for name, each in given.applications.items()
        },
    )
