"""From the values that programs give, such as timedeltas and jobs, to those that are sent."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, overload

from msgspec.structs import asdict, replace

from jobd.client.connection import Json
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Operation, Spec
from jobd.wire.units import format_in_order

Seconds = float | timedelta
Duration = str | timedelta

_DURATIONS = ("time_limit", "retry_delay", "grace", "stall_limit")
_DEPENDENCIES = ("after", "after_any", "after_failure", "after_each")


@overload
def seconds(value: Seconds) -> float: ...
@overload
def seconds(value: None) -> None: ...
def seconds(value: Seconds | None) -> float | None:
    return value.total_seconds() if isinstance(value, timedelta) else value


def text(value: Any) -> Any:
    """Writes a timedelta as the daemon reads it, and leaves anything else as it is."""
    if not isinstance(value, timedelta):
        return value
    if value < timedelta(0):
        raise JobdError(Code.INVALID, f"a duration cannot be negative, as {value!r} is")
    return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"


def spec(given: Spec) -> Spec:
    changes = {
        name: text(value) for name in _DURATIONS if (value := getattr(given, name)) is not None
    }
    for name in _DEPENDENCIES:
        if (value := getattr(given, name)) != ():
            changes[name] = _ids(value)
    return replace(given, **changes) if changes else given


def options(operation: Operation) -> Json:
    """Defaults are left out, since a daemon from before an upgrade refuses the newer fields."""
    usual = asdict(type(operation)())
    return {
        name: text(value)
        for name, value in asdict(operation).items()
        if name != "select" and value != usual[name]
    }


def _ids(jobs: Any) -> Any:
    if isinstance(jobs, str) or not isinstance(jobs, Iterable):
        return getattr(jobs, "id", jobs)
    ids: tuple[Any, ...] = tuple(getattr(job, "id", job) for job in jobs)
    return format_in_order(ids) if ids and all(type(each) is int for each in ids) else ids
