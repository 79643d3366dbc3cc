"""The modules that a connector imports. They exist only in the process of one of its calls."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partialmethod
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar

from jobd.jobdirs.applications import LAST_USAGE, find_script
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.markerfiles import FAILED

API_VERSION = 1


class _ThisCall:
    templates: Mapping[str, str]  # Filled in, by name.


class ScriptNotFound(Exception):
    """The job's application has no such script, or the job has no application."""


class Reports(list[str]):
    """Fragments of XML. GRIA's guide gives them no type, so text can be added as well as lists."""

    def __add__(self, more: Iterable[Any]) -> Any:
        return Reports([*self, *([more] if isinstance(more, str) else more)])

    __iadd__ = __add__

    def __str__(self) -> str:
        return "\n".join(map(str, self))


class Logger:
    def __init__(self, write: Callable[[int, str], None]) -> None:
        self._write = write

    def log(self, level: int, text: object, *values: object) -> None:
        self._write(level, str(text) % values if values else str(text))

    debug = partialmethod(log, logging.DEBUG)
    info = partialmethod(log, logging.INFO)
    warn = warning = partialmethod(log, logging.WARNING)
    error = partialmethod(log, logging.ERROR)


class RMConnector:
    MIN_API_VERSION: ClassVar[int | None] = None

    def submit(self, job: SimpleNamespace) -> None:
        for name, text in _ThisCall.templates.items():
            replace_file(name, text.encode(), 0o700 if name.endswith(".frame") else 0o600)

    def jobStatus(self) -> None:
        """Leaves it to the exit marker."""

    # jobd itself runs an application's scripts, on every backend, before it calls a connector.

    def jobUsage(self, appWrapperDir: str) -> Reports:
        try:
            return Reports([Path(LAST_USAGE).read_text()])
        except FileNotFoundError:
            return Reports()

    def killJob(self, appWrapperDir: str) -> None:
        if not (os.path.isdir(appWrapperDir) and find_script(appWrapperDir, "killJob")):
            raise ScriptNotFound("the job has no killJob script")

    def canRunJob(self, job: SimpleNamespace) -> tuple[bool, str | None]:
        return True, None


def install(logsys: Logger, loguser: Logger, templates: Mapping[str, str]) -> None:
    def write_to_file(name: str, text: str) -> None:
        if os.path.basename(name) == FAILED and text.strip():
            # With a reason in it, the marker would fail even a job that has succeeded.
            loguser.log(logging.INFO, text)
            text = ""
        Path(name).write_text(text)

    _ThisCall.templates = templates
    modules: dict[str, dict[str, object]] = {
        "RMConnector": {"RMConnector": RMConnector, "ScriptNotFound": ScriptNotFound},
        "Logger": {"logsys": logsys, "loguser": loguser},
        "platformUtils": {"writeToFile": write_to_file},
    }
    for name, members in modules.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members)
