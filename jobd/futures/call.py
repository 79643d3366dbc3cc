"""One call's journey: into a job's script or an input, and back through its standard output.

The daemon carries all three, so the client needs no access to the job's files, and a log outlives
the working directory. The job runs this module.
"""

import base64
import hashlib
import io
import os
import pickle
import shlex
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

import cloudpickle  # type: ignore[import-untyped]

from jobd.wire.errors import JobdError
from jobd.wire.units import format_size

T = TypeVar("T")

MAX_IN_SCRIPT = 11 << 20  # In base64, this stays within the daemon's limit on a script.
MAX_PICKLE = 4 << 30  # Both ends hold a pickle in memory, beside what it stands for.
_MOUNT_SECONDS = 120  # Twice what NFS caches for by default.
# Only a job on a remote backend has these variables, and jobd need not be installed there.
_LIBRARY = '[ -z "$JOBD_LIBRARY" ] || export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$JOBD_LIBRARY"'


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a job. Its text is the traceback there."""


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


def pickled(value: object, what: str) -> bytes:
    data: bytes = cloudpickle.dumps(value)
    if len(data) > MAX_PICKLE:
        raise ValueError(
            f"the {what} takes {format_size(len(data))} when pickled, and a job can carry "
            f"{format_size(MAX_PICKLE)}; put large data in a file, and pass its path"
        )
    return data


def by_way_of_input(name: str, data: bytes) -> bytes:
    """A small call that makes the large one, which the job gets as the input of that name."""
    return pickle.dumps(partial(_call_input, name, hashlib.sha256(data).digest()))


def _call_input(name: str, digest: bytes) -> object:
    folder, deadline = os.environ["JOBD_WORKDIR"], time.monotonic() + _MOUNT_SECONDS
    while (function := _load_if_whole(folder, name, digest)) is None:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the call's file {folder}/{name} is missing or damaged")
        time.sleep(0.5)
    return function()


def _load_if_whole(folder: str, name: str, digest: bytes) -> Callable[[], object] | None:
    """A node's mount may not show the file yet, or only its start. A listing refreshes it."""
    if name not in os.listdir(folder):
        return None
    with open(f"{folder}/{name}", "rb") as file:
        if hashlib.file_digest(file, "sha256").digest() != digest:
            return None
        file.seek(0)
        function: Callable[[], object] = pickle.load(file)
        return function


def script(python: str | None, function: bytes, python_there: str | None = None) -> str:
    """A shell script whose last line, which the shell never reaches, is the call.

    `python_there` is that of a daemon which has none of this machine's files.
    """
    # The call is pickled twice, since the function's modules are found only once the path is set.
    path = [] if python_there else [os.path.abspath(folder) for folder in sys.path]
    data = pickle.dumps((path, sys.version_info[:2], function))
    # Whatever is printed goes to stderr, which leaves the real stdout for the outcome.
    start = f'exec "$python" -P -m {__name__} "$0" 3>&1 >&2'
    choice = f"python={shlex.quote(python or python_there or sys.executable)}"
    if python is None:
        choice += "\npython=${JOBD_PYTHON:-$python}"
    return f"#!/bin/sh\n{choice}\n{_LIBRARY}\n{start}\n{base64.b64encode(data).decode()}\n"


def each(function: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [function(*row) for row in rows]


def outcome(output: IO[bytes]) -> Outcome | None:
    """Returns None if the job did not write a whole outcome."""
    try:
        data, trace = pickle.load(output)
    except JobdError:
        raise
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
    if "JOBD_LIBRARY" in os.environ:  # The caller's folders are on another machine.
        path = [os.getcwd(), os.environ["JOBD_WORKDIR"]]
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    return pickle.loads(function)()


class _Bare(NamedTuple):
    """Unpickles as the exception, without calling its `__init__`."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self.error), self.error.args), vars(self.error)


def _rebuild(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _pickled_error(error: BaseException) -> bytes:
    # An exception whose `__init__` differs from its base's can be pickled, but not loaded.
    for form in (error, _Bare(error)):
        with suppress(Exception):
            data: bytes = cloudpickle.dumps(form)
            pickle.loads(data)
            return data
    return pickle.dumps(pickle.PicklingError(f"{error!r} was raised, and cannot be pickled"))


def _main() -> int:
    os.set_inheritable(3, False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Or a kill would lose what was printed.
    try:
        data, trace = pickled(_run(sys.argv[1]), "result"), None
    except BaseException as error:
        trace = traceback.format_exc()
        print(trace, end="", file=sys.stderr)
        data = _pickled_error(error)
    with open(3, "wb") as output:
        pickle.dump((data, trace), output)
    return 0 if trace is None else 1


if __name__ == "__main__":
    sys.exit(_main())
