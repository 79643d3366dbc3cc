"""One call to a connector, in a process of its own. This blocks, so it runs in an agent.

The process is a fork of the agent. A new interpreter would cost ten times as much, for each job at
each listing, and the job's owner may be unable to read jobd's code.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from types import ModuleType, SimpleNamespace
from typing import IO, Any, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobd.drivers.gria import api
from jobd.drivers.plugins.faults import PluginFault, blame, death, only_subclass, printable
from jobd.host.commands import die_with_parent
from jobd.jobdirs.applications import parse_reports
from jobd.wire.units import format_duration

_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
_MOST_LINES = 100
_MOST_OUTPUT = 4000


class Call(Struct, frozen=True, kw_only=True):
    path: str
    source: bytes  # Sent along, so that only the daemon's user needs to read the file.
    method: str | None  # None only loads the connector.
    folder: str
    env: dict[str, str]
    timeout: float
    job: dict[str, Any] = {}
    templates: dict[str, str] = {}


class Line(Struct, frozen=True, tag=True):
    for_user: bool
    level: int
    text: str


class Result(Struct, frozen=True, tag=True):
    value: Any = None
    error: str | None = None
    broken: bool = False  # The error is no answer of the connector's: it hung, died or is unusable.
    lines: list[Line] = []


def perform(call: Call) -> Result:
    # Files and not pipes, which a job that the connector starts itself could hold open.
    with TemporaryFile() as news, TemporaryFile() as output:
        if (child := os.fork()) == 0:
            _in_the_child(call, news.fileno(), output.fileno())
        ending = _wait(child, call.timeout)
        lines, result = _read(news)
        output.seek(0)
        printed = output.read(_MOST_OUTPUT).decode(errors="replace").splitlines()
    result = result or Result(error=f"{call.method or 'loading it'} {ending}", broken=True)
    return replace(result, lines=lines + [Line(False, logging.INFO, text) for text in printed])


def _wait(child: int, timeout: float) -> str:
    """How the process ended, in words."""
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE
    while time.monotonic() < deadline:  # By looking, since Linux before 5.3 has no pidfds.
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return death(os.waitstatus_to_exitcode(status))
    os.kill(child, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return f"did not end within {format_duration(timeout)}"


def _read(news: IO[bytes]) -> tuple[list[Line], Result | None]:
    lines: list[Line] = []
    news.seek(0)
    with suppress(msgspec.DecodeError):  # It was killed in mid-sentence.
        for text in news:
            item = msgspec.json.decode(text, type=Line | Result)
            if isinstance(item, Result):
                return lines, item
            if len(lines) < _MOST_LINES:
                lines.append(item)
    return lines, None


def _in_the_child(call: Call, news: int, output: int) -> NoReturn:
    def tell(item: Line | Result) -> None:
        os.write(news, msgspec.json.encode(item) + b"\n")

    def logger(for_user: bool) -> api.Logger:
        return api.Logger(lambda level, text: tell(Line(for_user, level, printable(text))))

    try:
        os.setsid()
        die_with_parent()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, news)  # The agent's channel.
        os.environ.clear()
        os.environ.update(call.env)
        api.install(logger(False), logger(True), call.templates)
        result = _answer(call)
        sys.stdout.flush()
        tell(result)
    finally:
        os._exit(1)  # Whatever happened, this must not go on as a second agent.


def _answer(call: Call) -> Result:
    home = os.path.dirname(call.path)
    try:
        os.chdir(call.folder)
    except OSError as error:
        return Result(error=f"cannot enter {call.folder}: {error.strerror}")
    try:
        connector = _load(call)
    except PluginFault as fault:
        return Result(error=str(fault), broken=True)
    except BaseException as error:
        return Result(error=f"loading it raised {blame(error, home)}", broken=True)
    if call.method is None:
        return Result()
    job, application = SimpleNamespace(**call.job), call.env.get("JOBD_APPLICATION_DIR", "")
    methods: dict[str, Callable[[], object]] = {
        "submit": lambda: _native_id(connector.submit(job)),
        "jobStatus": lambda: connector.jobStatus() and None,
        "jobUsage": lambda: _metrics(connector.jobUsage(application)),
        "killJob": lambda: connector.killJob(application) and None,
        "canRunJob": lambda: _objection(*connector.canRunJob(job)),
    }
    try:
        return Result(methods[call.method]())
    except BaseException as error:
        return Result(error=f"{call.method} raised {blame(error, home)}")


def _load(call: Call) -> Any:
    sys.dont_write_bytecode = True
    sys.path.append(os.path.dirname(call.path))
    module = sys.modules["jobd_connector"] = ModuleType("jobd_connector")
    module.__file__ = call.path
    exec(compile(call.source, call.path, "exec"), vars(module))
    kind = only_subclass(vars(module), api.RMConnector)
    if kind.MIN_API_VERSION is None:
        raise PluginFault(f"{kind.__name__} must set MIN_API_VERSION = {api.API_VERSION}")
    if kind.MIN_API_VERSION > api.API_VERSION:
        raise PluginFault(
            f"its MIN_API_VERSION is {kind.MIN_API_VERSION}, and this jobd has {api.API_VERSION}"
        )
    return kind()


def _native_id(returned: object) -> str | None:
    return printable(returned.strip()) or None if isinstance(returned, str) else None


def _metrics(reports: Any) -> dict[str, float]:
    return parse_reports(str(api.Reports() + (reports or "")))


def _objection(can: object, reason: object) -> str | None:
    return None if can else printable(str(reason or "its connector cannot run the job"))
