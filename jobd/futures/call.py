"""One call's journey: into a job's script, and back through its standard output.

Both travel through the daemon, so the client needs no access to the job's files, and a log
outlives the working directory. The job runs this module.
"""

import base64
import os
import pickle
import shlex
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import cloudpickle  # type: ignore[import-untyped]

from jobd.wire.units import format_size

T = TypeVar("T")

_MAX_CALL = 11 << 20  # In base64, this stays within the daemon's limit on a script.


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a job. Its text is the traceback there."""


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


def script(python: str, function: Callable[[], object]) -> str:
    """A shell script whose last line, which the shell never reaches, is the call."""
    # The call is pickled twice, since the function's modules are found only once the path is set.
    path = [os.path.abspath(folder) for folder in sys.path]
    data = pickle.dumps((path, sys.version_info[:2], cloudpickle.dumps(function)))
    if len(data) > _MAX_CALL:
        raise ValueError(
            f"the call takes {format_size(len(data))} when pickled, and a job can carry "
            f"{format_size(_MAX_CALL)}; put large arguments in a file, and pass its path"
        )
    # Whatever is printed goes to stderr, which leaves the real stdout for the outcome.
    start = f'exec {shlex.quote(python)} -P -m {__name__} "$0" 3>&1 >&2'
    return f"#!/bin/sh\n{start}\n{base64.b64encode(data).decode()}\n"


def each(function: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [function(*row) for row in rows]


def outcome(output: bytes) -> Outcome | None:
    """Returns None if the job did not write a whole outcome."""
    try:
        data, trace = pickle.loads(output)
    except Exception:  # Damaged data can make the unpickler raise nearly anything.
        return None
    try:
        value = pickle.loads(data)
    except Exception as problem:
        what = "result" if trace is None else "exception"
        value = pickle.UnpicklingError(f"the function's {what} cannot be unpickled: {problem!r}")
        if trace is None:
            return Outcome(error=value)
    if trace is None:
        return Outcome(value)
    value.__cause__ = RemoteTraceback(f"\n{trace.rstrip()}")
    return Outcome(error=value)


def _run(script_path: str) -> object:
    with open(script_path, "rb") as file:
        path, version, function = pickle.loads(base64.b64decode(file.readlines()[-1]))
    if version != sys.version_info[:2]:  # Another version's bytecode could crash this one.
        wanted = ".".join(map(str, version))
        raise RuntimeError(f"the call needs Python {wanted}, but {sys.executable} is {sys.version}")
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    return pickle.loads(function)()


class _Bare(NamedTuple):
    """Unpickles as the exception, without calling its `__init__`."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self.error), self.error.args), vars(self.error)


def _rebuild(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _pickled(error: BaseException) -> bytes:
    # An exception whose `__init__` differs from its base's can be pickled, but not loaded.
    for form in (error, _Bare(error)):
        with suppress(Exception):
            data: bytes = cloudpickle.dumps(form)
            pickle.loads(data)
            return data
    return pickle.dumps(pickle.PicklingError(f"{error!r} was raised, and cannot be pickled"))


def _main() -> int:
    os.set_inheritable(3, False)
    try:
        data, trace = cloudpickle.dumps(_run(sys.argv[1])), None
    except BaseException as error:
        trace = traceback.format_exc()
        print(trace, end="", file=sys.stderr)
        data = _pickled(error)
    with open(3, "wb") as output:
        pickle.dump((data, trace), output)
    return 0 if trace is None else 1


if __name__ == "__main__":
    sys.exit(_main())
