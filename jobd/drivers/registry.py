"""Finding the driver that a backend's table names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from itertools import chain

from msgspec.structs import replace

from jobd.config import ConfigError
from jobd.config_file import read_table
from jobd.drivers.base import Context, Driver
from jobd.drivers.plugins.finding import find_plugins
from jobd.drivers.plugins.proxy import Proxy
from jobd.drivers.workers.settings import INHERITED, WorkersSettings
from jobd.places.settings import RemoteSettings
from jobd.wire.decoding import suggestion
from jobd.wire.terms import Resources
from jobd.wire.text import plain_key

BUILT_IN = {
    "local": "LocalDriver",
    "slurm": "SlurmDriver",
    "gridengine": "GridEngineDriver",
    "htcondor": "HTCondorDriver",
    "pbs": "PbsDriver",
    "torque": "TorqueDriver",
    "lsf": "LsfDriver",
    "loadleveler": "LoadLevelerDriver",
    "workers": "WorkersDriver",
}
_NEWER = ("workers",)  # A plugin may have had such a name first, and keeps it.


def make_driver(
    table: dict[str, object],
    context: Context,
    plugin_dirs: Sequence[str] = (),
    others: Mapping[str, Driver] = {},
) -> Driver:
    """`others` are the backends that workers could run on."""
    name, where = str(table["driver"]), f"backends.{context.name}"
    plugins = find_plugins(plugin_dirs)
    if name not in plugins:
        name = next((each for each in (*BUILT_IN, *plugins) if each.lower() == name.lower()), name)
        table = table | {"driver": name}
    if name in plugins and name in BUILT_IN and name not in _NEWER:
        raise ConfigError(f"[{where}] {plugins[name]} has a built-in driver's name; rename it")
    if name in plugins:
        return Proxy(plugins[name], table, context)
    if name not in BUILT_IN:
        known = [*BUILT_IN, *sorted(plugins)]
        hint = suggestion(name, known) or f"; there is {', '.join(known)}"
        searched = f" (no {name}.py in {', '.join(plugin_dirs)})" if plugin_dirs else ""
        raise ConfigError(f"[{where}] there is no driver {name!r}{searched}{hint}")
    kind = _built_in(name)
    settings = read_table(table, kind.Settings, where)
    if isinstance(settings, WorkersSettings):
        parent = _parent_of(settings, others, where)
        taken = (name for name in INHERITED if hasattr(parent.settings, name))
        own = {plain_key(key) for key in table}
        settings = replace(
            settings, **{n: getattr(parent.settings, n) for n in taken if n not in own}
        )
        at = parent.context
        context = replace(
            context, parent=parent, layout=at.layout, agents=at.agents, accounts=at.accounts
        )
    driver = kind(settings, context)
    if why := driver.admit(Resources()):  # Such a job has only the site's own directives.
        raise ConfigError(f"[{where}] directives: {why}")
    return driver


def split_remote(
    backend: str, table: dict[str, object], plugin_dirs: Sequence[str]
) -> tuple[dict[str, object], RemoteSettings | None]:
    """The driver's keys, and those that say where it is. A plugin's keys are all its own."""
    name, where = str(table["driver"]), f"backends.{backend}"
    if (
        "ssh" not in map(plain_key, table)
        or name.lower() not in BUILT_IN
        or name in find_plugins(plugin_dirs)
    ):
        return table, None
    if name.lower() in ("local", "workers"):
        how = (
            "give it to the backend that they run on"
            if name.lower() == "workers"
            else "it is for a batch system"
        )
        raise ConfigError(f"[{where}] ssh: {how}")
    own = {key: table[key] for key in table if plain_key(key) in RemoteSettings.__struct_fields__}
    return {k: v for k, v in table.items() if k not in own}, read_table(own, RemoteSettings, where)


def _parent_of(settings: WorkersSettings, others: Mapping[str, Driver], where: str) -> Driver:
    parent = others.get(settings.on)
    if parent is None or parent.capabilities.worker:
        hint = suggestion(settings.on, others)
        raise ConfigError(f"[{where}] on: there is no batch backend {settings.on!r}{hint}")
    if not isinstance(parent, Proxy) and (why := parent.admit(settings.worker.as_resources())):
        raise ConfigError(f"[{where}] worker: {settings.on} cannot run one, since {why}")
    return parent


def directive_prefix_in(script: str, configured: Iterable[Driver]) -> str | None:
    """How its batch directives begin, if it has any, even those of a system that is not here."""
    built_in = (_built_in(name).capabilities for name in BUILT_IN)
    for declared in chain((driver.capabilities for driver in configured), built_in):
        prefix, pattern = declared.directive_prefix, declared.directive_pattern
        if prefix and re.search("(?m)^" + (pattern or rf"{re.escape(prefix)}\s"), script):
            return prefix
    return None


def _built_in(name: str) -> type[Driver]:
    kind: type[Driver] = getattr(import_module(f"jobd.drivers.{name}.driver"), BUILT_IN[name])
    return kind
