"""Reading the configuration file into settings, and saying where a mistake in it is."""

import os
import re
import tomllib
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from jobd.config import (
    NEVER,
    Access,
    Application,
    BackendSettings,
    Config,
    ConfigError,
    DurationOrNever,
    Hook,
    Size,
)
from jobd.wire import places
from jobd.wire.decoding import convert, respelled, suggestion
from jobd.wire.text import decode_text
from jobd.wire.toml_lines import line_of
from jobd.wire.units import parse_duration, parse_size

T = TypeVar("T")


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
    _check_rights(given.access)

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
        if key in table and not (key == "jobs_dir" and "ssh" in table):
            raise ConfigError(f"[backends.{name}] {key}: move it above the file's first table")
    return table


def runs_jobs_as_callers(access: Access) -> bool:
    # With nothing said, a root daemon runs its administrators' jobs as them.
    by_default = not access.run_as and bool(access.admins) and os.geteuid() == 0
    return access.run_as == "caller" or by_default


def lends_root(access: Access) -> bool:
    """Whether other users' jobs would run as root."""
    return access.run_as == "daemon" and os.geteuid() == 0 and bool(access.users)


def _check_rights(access: Access) -> None:
    if access.run_as == "caller" and os.geteuid() != 0:
        raise ConfigError('access: run_as = "caller" needs a daemon that runs as root')
    if lends_root(access) and "*" in access.users:
        raise ConfigError('access: run_as = "daemon" would let everyone run jobs as root')
