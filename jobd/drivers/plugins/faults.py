"""Saying in one line what a plugin did wrong."""

import signal
import traceback
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from jobd.drivers.contract import NoAnswer

T = TypeVar("T", bound=type)

_LONGEST = 1000


class PluginFault(NoAnswer):
    """The plugin is at fault, and neither the job nor the batch system."""


def blame(error: BaseException, folder: str) -> str:
    """The error, with the last line of the plugin's own that led to it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    stack = traceback.extract_tb(error.__traceback__)
    if own := [entry for entry in stack if entry.filename.startswith(f"{folder}/")]:
        words += f" ({own[-1].filename.removeprefix(f'{folder}/')}, line {own[-1].lineno})"
    return printable(" ".join(words.split()))


def printable(text: str) -> str:
    return text[:_LONGEST].encode(errors="replace").decode()


def death(status: int) -> str:
    """For a process's return code."""
    if status >= 0:
        return f"exited with status {status}"
    return f"died of signal {-status} ({signal.strsignal(-status)})"


def only_subclass(module: Mapping[str, Any], base: T) -> T:
    """The class that a plugin's file is about. It may define bases for that one too."""
    classes = {each for each in module.values() if isinstance(each, type)}
    own = {each for each in classes if each.__module__ == module["__name__"]}
    own = {each for each in own if issubclass(each, base)}
    leaves = own - {parent for each in own for parent in each.__bases__}
    if len(leaves) != 1:
        found = " and ".join(sorted(each.__name__ for each in leaves)) or "none"
        raise PluginFault(f"it must define one subclass of {base.__name__}, and has {found}")
    return cast(T, leaves.pop())
