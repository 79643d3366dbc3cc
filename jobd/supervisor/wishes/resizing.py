"""The terms that `modify` and `retry` ask for, laid over a job's own. Pure."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import asdict, replace

from jobd.state.job import Job
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_ATTR_KEY, MAX_ATTR_VALUE, MAX_ATTRS, MAX_ATTRS_SIZE
from jobd.wire.terms import Policy, Resources
from jobd.wire.units import parse_duration, parse_signal, parse_size

_MOST_PRIORITY = 1_000_000
_QUALIFIERS = {"cpus": "tasks", "memory": "tasks", "gpus": "gpu_type"}
_PARSERS = {
    "memory": parse_size,
    "time_limit": parse_duration,
    "add_time": parse_duration,
    "grace": parse_duration,
    "signal": parse_signal,
}


def check(operation: msgspec.Struct) -> None:
    """Refuses values that could apply to no job, so that nothing later has to."""
    for name, parse in _PARSERS.items():
        if (value := getattr(operation, name, None)) is not None:
            try:
                if not parse(value) and name != "grace":
                    raise ValueError("must be more than zero")
            except ValueError as error:
                raise JobdError(Code.INVALID, f"{name}: {error}") from None
    if isinstance(operation, spec.Modify):
        if not summary(operation):
            raise JobdError(Code.INVALID, "say what is to be changed")
        for key, text in operation.attrs.items():
            if not re.fullmatch(r"[^\s=#\0][^\s=\0]*", key) or re.search(r"[\r\n\0]", text):
                message = f"attrs: {key!r} must be one word, and its value one line"
                raise JobdError(Code.INVALID, message)
            if text and (len(key) > MAX_ATTR_KEY or len(text.encode()) > MAX_ATTR_VALUE):
                most = f"{MAX_ATTR_KEY} characters, and its value {MAX_ATTR_VALUE >> 10} KiB"
                raise JobdError(Code.TOO_LARGE, f"attrs: a key may have at most {most}")


def resized(old: Resources, asked: spec.Resize) -> Resources:
    limit = old.time_limit if asked.time_limit is None else parse_duration(asked.time_limit)
    if asked.add_time is not None:
        if limit is None:
            raise JobdError(Code.REFUSED, "has no time limit of jobd's to add to")
        limit += parse_duration(asked.add_time)
    return replace(
        old,
        cpus=asked.cpus or old.cpus,
        memory=old.memory if asked.memory is None else parse_size(asked.memory),
        gpus=old.gpus if asked.gpus is None else asked.gpus,
        time_limit=limit,
        queue=asked.queue or old.queue,
        account=asked.account or old.account,
    )


def asked_after(job: Job, asked: spec.Resize) -> Resources:
    """What later attempts ask for. Time is added to the limit that the current one really has."""
    limit = job.granted.time_limit if asked.add_time is not None else job.resources.time_limit
    return resized(replace(job.resources, time_limit=limit), asked)


def require_room_for(old: Mapping[str, str], given: Mapping[str, str]) -> None:
    """Attributes that are set from outside have to fit in the job's attribute file."""
    new = {key: value for key, value in {**old, **given}.items() if value} if given else {}
    if len(new) > MAX_ATTRS:
        raise JobdError(Code.TOO_LARGE, f"may have at most {MAX_ATTRS} attributes")
    if _size(new) > max(MAX_ATTRS_SIZE, _size(old)):
        raise JobdError(
            Code.TOO_LARGE, f"may have at most {MAX_ATTRS_SIZE >> 10} KiB of attributes"
        )


def _size(attrs: Mapping[str, str]) -> int:
    return sum(len(f"{key}={value}\n".encode()) for key, value in attrs.items())


def difference(old: Resources, new: Resources) -> Resources:
    """What has changed, with whatever that cannot be understood without."""
    changed = {k: value for k, value in asdict(new).items() if value != getattr(old, k)}
    changed |= {name: getattr(new, name) for key, name in _QUALIFIERS.items() if key in changed}
    return Resources(**changed)


def policy_after(old: Policy, asked: spec.Modify) -> Policy:
    return old if asked.preemptible is None else replace(old, preemptible=asked.preemptible)


def priority_after(old: int, asked: spec.Modify) -> int:
    priority = (old if asked.priority is None else asked.priority) + (asked.adjust_priority or 0)
    return max(-_MOST_PRIORITY, min(priority, _MOST_PRIORITY))


def summary(asked: spec.Modify) -> str:
    return ", ".join(
        f"{name} {' '.join(value) if isinstance(value, dict) else value}"
        for name, value in asdict(asked).items()
        if name not in spec.Operation.__struct_fields__ and value not in (None, {})
    )
