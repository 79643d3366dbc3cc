"""Importing a plugin and making its driver. This runs only in a worker."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint

from jobd.config import BackendSettings, ConfigError
from jobd.config_file import read_table
from jobd.drivers.base import Context, Driver
from jobd.drivers.gria.driver import GriaDriver
from jobd.drivers.gria.files import TEMPLATE_SUFFIXES, is_connector
from jobd.drivers.plugins import API_VERSION
from jobd.drivers.plugins.faults import PluginFault, only_subclass
from jobd.drivers.plugins.finding import GROUP, Source

_TEMPLATE_SUFFIXES = (".j2", *TEMPLATE_SUFFIXES)


class Plugin:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.folder = os.path.dirname(source.place)  # Empty for an entry point, until it is found.
        self._seen: dict[str, tuple[int, int] | None] = {}

    def load(self, table: dict[str, object], context: Context) -> Driver:
        # Cached bytecode would hide a mend that keeps a file's size and comes within a second.
        sys.dont_write_bytecode = True
        file = self._source.place if self._source.is_file else self._locate_module()
        self._watch(file)
        make: Callable[[BackendSettings, Context], Driver]
        if self._source.is_file and is_connector(file):
            kind: type[Driver] = GriaDriver
            make = partial(GriaDriver, path=file)
        else:
            make = kind = self._import_driver()
        try:
            settings = read_table(table, kind.Settings, f"backends.{context.name}")
        except ConfigError as error:
            raise PluginFault(str(error)) from None
        _check_defaults(settings, table)
        return make(settings, context)

    def outdated(self) -> bool:
        return any(_version_of(path) != version for path, version in self._seen.items())

    def _watch(self, file: str) -> None:
        self.folder = os.path.dirname(file)
        templates = [name for name in os.listdir(self.folder) if name.endswith(_TEMPLATE_SUFFIXES)]
        for path in (file, *(os.path.join(self.folder, name) for name in templates)):
            self._seen[path] = _version_of(path)

    def _locate_module(self) -> str:
        module = self._entry_point().module
        spec = importlib.util.find_spec(module)
        if spec is None or spec.origin is None:
            raise PluginFault(f"there is no module {module}")
        return spec.origin

    def _entry_point(self) -> EntryPoint:
        return EntryPoint(self._source.name, self._source.place, GROUP)

    def _import_driver(self) -> type[Driver]:
        before = set(sys.modules)
        kind = self._import_file() if self._source.is_file else self._entry_point().load()
        for name in sys.modules.keys() - before:
            path = vars(sys.modules[name]).get("__file__") or ""
            if path.startswith(f"{self.folder}/"):
                self._seen.setdefault(path, _version_of(path))
        if not (inspect.isclass(kind) and issubclass(kind, Driver)):
            raise PluginFault("it is not a subclass of jobd.plugin.Driver")
        version = getattr(kind, "api_version", None)
        if version is None:
            raise PluginFault(f"{kind.__name__} must set api_version = {API_VERSION}")
        if version != API_VERSION:
            raise PluginFault(
                f"it is written for API version {version!r}, and this jobd has {API_VERSION}"
            )
        return kind

    def _import_file(self) -> type[Driver]:
        # Last on the path and under a name of its own, so that a `queue.py` replaces nothing.
        sys.path.append(self.folder)
        name = f"jobd_plugin_{self._source.name}"
        spec = importlib.util.spec_from_file_location(name, self._source.place)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return only_subclass(vars(module), Driver)


def _check_defaults(settings: BackendSettings, table: dict[str, object]) -> None:
    """The daemon reads the common settings itself, and would never learn of another default."""
    usual = BackendSettings(driver=settings.driver)
    for name in usual.__struct_fields__:
        if name not in table and getattr(settings, name) != getattr(usual, name):
            raise PluginFault(f"it changes the default of {name}; set that in the configuration")


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
