"""Finding the driver that a backend's table names."""

from collections.abc import Sequence
from importlib import import_module

from jobd.config import ConfigError, read_table
from jobd.drivers.contract import Context, Driver
from jobd.wire.decoding import suggestion

BUILT_IN = {
    "local": "LocalDriver",
    "slurm": "SlurmDriver",
    "gridengine": "GridEngineDriver",
    "htcondor": "HTCondorDriver",
    "pbs": "PbsDriver",
    "torque": "TorqueDriver",
    "lsf": "LsfDriver",
    "loadleveler": "LoadLevelerDriver",
}


def make_driver(
    table: dict[str, object], context: Context, plugin_dirs: Sequence[str] = ()
) -> Driver:
    name, where = str(table["driver"]), f"backends.{context.name}"
    if name not in BUILT_IN:
        hint = suggestion(name, BUILT_IN) or f"; there is {', '.join(BUILT_IN)}"
        raise ConfigError(f"[{where}] there is no driver {name!r}{hint}")
    kind: type[Driver] = getattr(import_module(f"jobd.drivers.{name}"), BUILT_IN[name])
    return kind(read_table(table, kind.Settings, where), context)
