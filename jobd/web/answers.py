"""All that the page may ask, and how each question is put to the daemon."""

import json
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from jobd.client.command_lines import command_words
from jobd.client.connection import Connection, Json, target
from jobd.client.failures import grouped, likeness
from jobd.client.next_steps import next_step
from jobd.client.paging import data_of
from jobd.wire.errors import Code, JobdError
from jobd.wire.excerpts import last_lines
from jobd.wire.limits import LOG_PART

_ID = "[0-9]{1,18}"
_WHICH = ("search", "batch", "label")
_PAGE = ("after", "before", "limit")
_OUTPUT_LINES = 20
_STATUS_SECONDS = 10  # The page soon says so if the daemon hangs, but a search may take longer.


def _pass_on(daemon: Connection, name: str, query: Json) -> bytes:
    route = target(f"/{name}", query)
    return daemon.exchange("GET", route, b"", _STATUS_SECONDS if name == "v1/status" else 60)


def _panel(daemon: Connection, name: str, query: Json) -> bytes:
    job = daemon.get(f"/v1/jobs/{name.removeprefix('panel/')}")
    answer = {"job": job, "command": shlex.join(command_words(job)), "next_step": next_step(job)}
    return json.dumps(answer).encode()


def _output(daemon: Connection, name: str, query: Json) -> bytes:
    ends = {}
    for stream in ("stderr", "stdout"):
        asked = {"ids": name.removeprefix("output/"), "stream": stream, "within": LOG_PART}
        [part] = daemon.get("/v1/logs", asked)["logs"]
        lines = [line.expandtabs() for line in last_lines(data_of(part), _OUTPUT_LINES)]
        ends[stream] = {"lines": lines, "error": part["error"]}
    return json.dumps(ends).encode()


def _last_lines(daemon: Connection, name: str, query: Json) -> bytes:
    groups = grouped(daemon.get("/v1/failures", query)["failures"])
    # The key keeps a row, and the focus in it, while its jobs change.
    return json.dumps([each | {"key": repr(likeness(each))} for each in groups]).encode()


class _Question(NamedTuple):
    path: str
    parameters: tuple[str, ...] = ()
    put: Callable[[Connection, str, Json], bytes] = _pass_on
    shows_output: bool = False


_QUESTIONS = (
    _Question("v1/status"),
    _Question("v1/(counts|causes)", _WHICH),
    _Question("v1/activity", (*_WHICH, "seconds")),
    _Question("v1/batches", (*_WHICH, *_PAGE, "live", "over", "forecast")),
    _Question("v1/jobs", (*_WHICH, *_PAGE, "state", "cause", "ids")),
    _Question(f"v1/jobs/{_ID}"),
    _Question(f"v1/jobs/{_ID}/events", ("after", "limit")),
    _Question(f"panel/{_ID}", put=_panel),
    _Question(f"output/{_ID}", put=_output, shows_output=True),
    _Question("last-lines", ("ids",), put=_last_lines, shows_output=True),
)


def answer(daemon: Connection, name: str, query: Json, logs: bool) -> bytes:
    """Returns JSON. Without `logs`, none of it comes from a job's output."""
    if name == "options":
        return json.dumps({"logs": logs}).encode()
    question = next((each for each in _QUESTIONS if re.fullmatch(each.path, name)), None)
    if question is None:
        raise JobdError(Code.NOT_FOUND, f"the status page has no /{name}")
    if question.shows_output and not logs:
        raise JobdError(Code.FORBIDDEN, "jobs' output is shown only by `jobd web --logs`")
    if unknown := query.keys() - question.parameters:
        raise JobdError(Code.INVALID, f"the status page does not pass on {min(unknown)!r}")
    return question.put(daemon, name, query)
