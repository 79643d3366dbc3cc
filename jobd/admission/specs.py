"""Reading one spec's fields. Each function raises ValueError, with the field and the cause."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TypeVar

from jobd.state.job import After, Surroundings
from jobd.supervisor.ending.retries import MENDABLE
from jobd.supervisor.sending.launches import OWN_VARIABLES
from jobd.wire.limits import MAX_ARRAY_SIZE
from jobd.wire.placeholders import NUMBERS, escape
from jobd.wire.spec import Ids, Spec
from jobd.wire.surroundings import LIMITS
from jobd.wire.terms import Policy, Resources
from jobd.wire.units import (
    parse_duration,
    parse_ids,
    parse_signal,
    parse_size,
)

T = TypeVar("T")

_MAX_STRING = 128 * 1024 - 1  # The kernel takes no more as one argument or variable.
_USUAL = Policy()
_TEXTS = (
    "name", "shell", "script_name", "script_path", "cwd", "collect_to", "submit_dir", "stdout",
    "stderr", "key", "for_user", "notify",
)  # fmt: skip
_texts_of = attrgetter(*_TEXTS)
_STANDARD_STREAM = re.compile(r"/+(?:dev/std(out|err)|(?:dev|proc/(?:thread-)?self)/fd/([12]))")
_OF_THE_OPENER = re.compile(r"/+(?:dev/(?:stdin|fd)|proc/(?:thread-)?self)(?:/|$)")


def resources(spec: Spec) -> Resources:
    memory = field("memory", parse_size, spec.memory) if spec.memory is not None else None
    limit = (
        None if spec.time_limit is None else field("time_limit", parse_duration, spec.time_limit)
    )
    for name, value in (("memory", memory), ("time_limit", limit)):
        if value == 0:
            raise ValueError(f"{name}: must be more than zero; leave it out to ask for no amount")
    if spec.gpu_type and not spec.gpus:
        raise ValueError("gpu_type: say how many GPUs as well, as in --gpus a100:2")
    if spec.tasks and spec.tasks < (spec.nodes or 1):
        raise ValueError(f"tasks: {spec.tasks} cannot fill {spec.nodes} nodes")
    if spec.container and not re.fullmatch(r"(/|[a-z][a-z-]*:)[^\0]+", spec.container):
        raise ValueError(f"container: {spec.container!r} is neither an absolute path nor a URI")
    return Resources(
        spec.cpus, memory, spec.gpus, spec.nodes, limit, spec.queue, spec.account, spec.native,
        tasks=spec.tasks, gpu_type=spec.gpu_type, container=spec.container,
    )  # fmt: skip


def surroundings(umask: int | str | None, limits: Mapping[str, int | str] | None) -> Surroundings:
    if odd := sorted((limits or {}).keys() - LIMITS.keys()):
        raise ValueError(f"limits: {odd[0]!r} is not one of {', '.join(LIMITS)}")
    numbers = {name: -1 if isinstance(n, str) else n for name, n in (limits or {}).items()}
    return Surroundings(int(umask, 8) if isinstance(umask, str) else umask, numbers)


def check(spec: Spec) -> None:
    """Refuses a bad spec, and resolves outputs such as /dev/stdout in a good one, in place."""
    if spec.script is not None and spec.application is not None:
        raise ValueError("a job is a script or an application, not both")
    if spec.sbatch is not None and spec.script is None:
        raise ValueError("sbatch: these options are for a script")
    if spec.shell is not None and not (spec.script is None and spec.application is None):
        raise ValueError("shell: it stands in place of a script or an application")
    if spec.shell is not None and not spec.shell.strip():
        raise ValueError("shell: it is empty")
    if spec.script is None and spec.application is None and not any(command(spec)[:1]):
        raise ValueError("a job needs a command or a script")
    if spec.resume and spec.key:
        raise ValueError("resume: a key would give the earlier job whatever came of it; drop one")
    if spec.max_running_key and not spec.max_running:
        raise ValueError("max_running_key: it needs max_running")
    _check_strings("command", spec.command)
    _check_strings("creates", spec.creates)
    _check_strings("sbatch", spec.sbatch or ())
    check_variables("env", spec.env)
    if reserved := sorted(OWN_VARIABLES & spec.env.keys()):
        raise ValueError(f"env: jobd sets {reserved[0]} itself")
    for name, text in zip(_TEXTS, _texts_of(spec), strict=True):
        if text is not None:
            _check_strings(name, [text])
    if spec.inputs:
        _check_inputs(spec.inputs)
    if spec.stdout or spec.stderr:
        spec.stdout, spec.stderr = _output_file(spec, "stdout"), _output_file(spec, "stderr")


def command(spec: Spec) -> tuple[str, ...]:
    if spec.shell is None:
        return spec.command
    text = escape(spec.shell, NUMBERS) if spec.templated else spec.shell
    return ("/bin/sh", "-c", text, *(("sh", *spec.command) if spec.command else ()))


def _output_file(spec: Spec, stream: str) -> str | None:
    """Returns the file for a stream, or None for the job's own log of it.

    A name such as /dev/stdout means another file to each process that opens it, so it is never
    passed on. It stands for the file that the spec gives that stream, if there is one.
    """
    path: str | None = getattr(spec, stream)
    if meant := _stream_named(path):
        path = getattr(spec, meant)
        return None if _stream_named(path) else path
    if path and _OF_THE_OPENER.match(os.path.normpath(path)):
        raise ValueError(
            f"{stream}: {path} belongs to the process that opens it, and a job does not share"
            " yours; name a file, or leave it out and use `jobd logs`"
        )
    return path


def _stream_named(path: str | None) -> str | None:
    if not (found := path and _STANDARD_STREAM.fullmatch(os.path.normpath(path))):
        return None
    return "stdout" if (found[1] or found[2]) in ("out", "1") else "stderr"


def check_absolute(field: str, path: str) -> None:
    if not path.startswith("/"):
        raise ValueError(f"{field}: {path!r} must be an absolute path")


def _check_inputs(inputs: Sequence[str]) -> None:
    _check_strings("inputs", inputs)
    for path in inputs:
        check_absolute("inputs", path)
    copies = [_base_name(path) for path in inputs]
    if len(set(copies)) < len(copies):
        twice = Counter(copies).most_common(1)[0][0]
        raise ValueError(f"inputs: two of them would be copied to {twice!r}")


def check_variables(field: str, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise ValueError(f"{field}: {name!r} cannot be the name of a variable")
        _check_strings(f"{field}.{name}", [f"{name}={value}"])


def _check_strings(field: str, strings: Iterable[str]) -> None:
    for text in strings:
        if "\0" in text:
            raise ValueError(f"{field}: a NUL character cannot be passed to a program")
        if len(text) > _MAX_STRING // 4 and len(text.encode()) > _MAX_STRING:
            raise ValueError(f"{field}: a value is longer than the system's limit of 128 KiB")


def field(name: str, parse: Callable[[str], T], value: object) -> T:
    try:
        return parse(str(value))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _base_name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))[:1024] or path


def name(spec: Spec, in_script: str | None) -> str:
    """A name that only repeats that of the script's file gives way to the script's own."""
    if spec.name and spec.name != spec.script_name:
        return spec.name
    if spec.script is not None:
        return in_script or spec.script_name or "script"
    if spec.shell is not None and not spec.name:
        program = re.search(r"(?:^|\s)([\w./-]+)(?:\s|$)", spec.shell[:1024])
        return _base_name(program[1]) if program else "sh"
    return spec.name or spec.application or _base_name(spec.command[0])


def array_facts(indices: Sequence[int]) -> tuple[int, int, int, int]:
    count, lowest, highest = len(indices), min(indices), max(indices)
    step = (highest - lowest) // (count - 1) if count > 1 else 1
    regular = sorted(indices) == list(range(lowest, highest + 1, step))
    return count, lowest, highest, step if regular else 1


def policy(spec: Spec) -> Policy:
    def seconds(name: str) -> float | None:
        value = getattr(spec, name)
        return getattr(_USUAL, name) if value is None else field(name, parse_duration, value)

    if odd := [reason for reason in spec.retry_on if reason not in MENDABLE]:
        raise ValueError(f"retry_on: {odd[0]} is not one of {', '.join(MENDABLE)}")
    if (stall_limit := seconds("stall_limit")) == 0:
        raise ValueError("stall_limit: must be more than zero")
    silent = str(spec.notice_signal).lower() == "none"
    signal = None if silent else field("notice_signal", parse_signal, spec.notice_signal)
    if signal in ("KILL", "STOP"):
        raise ValueError(f"notice_signal: a job cannot act on {signal}")
    return Policy(
        spec.retries,
        spec.retry_on,
        seconds("retry_delay") or 0.0,
        spec.retry_memory,
        spec.retry_time,
        spec.retry_elsewhere,
        spec.preemptible,
        signal,
        seconds("grace") or 0.0,
        stall_limit,
    )


def after(spec: Spec) -> After | None:
    if spec.after == spec.after_any == spec.after_failure == ():
        return None
    return After(*(_ids(n, getattr(spec, n)) for n in ("after", "after_any", "after_failure")))


def each(given: Ids) -> str:
    return _ids("after_each", given) or ""


@lru_cache(maxsize=4)  # All the rows of a sweep have the same, and it can be long.
def _ids(name: str, given: Ids) -> str | None:
    if given == ():
        return None
    text = ",".join(map(str, given)) if isinstance(given, tuple) else str(given)
    if sum(map(len, field(name, parse_ids, text))) > MAX_ARRAY_SIZE:
        raise ValueError(f"{name}: a job may run after at most {MAX_ARRAY_SIZE:,} others")
    return text
