"""The routes that read jobs' output, which only their owners' agents may open."""

import os
import time
from collections import defaultdict
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from jobd.control.calls import Call, JobsQuery, LogsQuery, ManyLogsQuery
from jobd.control.http import Response
from jobd.control.service import Service
from jobd.control.viewer import description_from
from jobd.jobdirs import logs
from jobd.jobdirs.records import Trouble
from jobd.places.place import Place
from jobd.state import summaries
from jobd.state.sql import Row
from jobd.supervisor.sending.launches import paths
from jobd.wire.errors import Code, JobdError
from jobd.wire.excerpts import last_lines
from jobd.wire.limits import LOG_PART
from jobd.wire.spec import Selector
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.views import FailurePage, FailureView, LogPage, LogPart

_LOG_CHUNK = 1024 * 1024
_LOG_PAUSE = 0.25


class _Output(NamedTuple):
    job: int
    uid: int
    file: logs.File
    settled_at: float  # From then on, no cache can explain why some of it is missing.
    place: Place


async def get_logs(service: Service, call: Call) -> Response:
    query, job = call.query(LogsQuery), call.job or 0
    where = service.filter(Selector(ids=str(job)), call.caller)
    row = (await service.store.read(summaries.outputs(where, query.attempt, 0, 1)))[0]
    if (query.attempt or 0) > row["latest"]:
        raise JobdError(Code.NOT_FOUND, f"job {job} has had no attempt {query.attempt}")
    output = _locate(service, row, query.stream, query.attempt)
    data = await _read_chunk(service, output, query.offset) if output else b""
    return Response(data, content_type="application/octet-stream")


async def get_many_logs(service: Service, call: Call) -> LogPage:
    query = call.query(ManyLogsQuery)
    where = service.filter(query, call.caller)
    reading = summaries.outputs(where, query.attempt, query.after, query.limit)
    rows = await service.store.read(reading, where.few_jobs)
    parts = await _read_parts(service, rows, query)
    return LogPage(parts, rows[-1]["id"] if len(rows) == query.limit else None)


async def get_failures(service: Service, call: Call) -> FailurePage:
    query = call.query(JobsQuery)
    if query.state and State.FAILED not in query.state:
        raise JobdError(Code.INVALID, "state: only jobs in the state `failed` are failures")
    where = service.filter(replace(query, state=(State.FAILED,)), call.caller)
    reading = summaries.outputs(where, None, query.after, query.limit)
    rows = await service.store.read(reading, where.few_jobs)
    shown = [row for row in rows if query.ids is not None or not row["replaced"]]
    parts = await _read_parts(service, shown, ManyLogsQuery(stream="stderr", within=LOG_PART))
    failures = [
        FailureView(
            id=row["id"],
            reason=row["reason"] and Reason(row["reason"]),
            message=row["message"],
            exit_code=row["exit_code"],
            signal=row["signal"],
            last_line=next(iter(last_lines(part.data, 1)), None),
            unreadable=part.error,
        )
        for row, part in zip(shown, parts, strict=True)
    ]
    following = rows[-1]["id"] if len(rows) == query.limit else None
    return FailurePage(failures, len(rows) - len(shown), following)


def _locate(service: Service, row: Row, stream: str, attempt: int | None) -> _Output | None:
    # Until it has started, a file of that name holds another run's output, or is not there. To
    # look for it would make this host remember it as missing.
    if row["token"] is None:
        return None
    place = service.places.named(row["place"])
    job, layout, description = row["id"], place.layout(row["uid"]), description_from(row["body"])
    planned = paths(layout, job, attempt or row["latest"], row["array_index"], description)
    path = row[stream] or getattr(planned, stream)
    removed = row["workdir_state"] != WorkdirState.KEPT and path.startswith(f"{planned.workdir}/")
    patience = 0 if removed else _time_to_settle(service, row)
    live = row["confirmed_at"] is None
    file = logs.File(path, layout.job_dir(job, row["token"]), stream, live, patience > 0)
    return _Output(job, row["uid"], file, anyio.current_time() + patience, place)


def _time_to_settle(service: Service, attempt: Row) -> float:
    """For how long this host's view of what an ended attempt wrote may still be an old one."""
    driver = service.drivers.get(attempt["backend"])
    if driver is None or attempt["confirmed_at"] is None:
        return 0
    age: float = max(0.0, time.time() - attempt["confirmed_at"])
    return max(0.0, driver.settings.settle - age)


async def _read_chunk(service: Service, output: _Output, offset: int) -> bytes:
    """Just after an attempt's end, it waits for any output that this host does not see yet."""
    file = output.file
    whose, part = (output.place, output.uid, file.path), (file.path, offset, _LOG_CHUNK)

    async def read() -> bytes | Trouble | logs.Short:
        if file.live:
            return await service.ask(*whose, logs.read_live, *part, file.job_dir)
        if file.just_ended:
            return await service.ask(*whose, logs.read_ended, *part, file.job_dir, file.stream)
        return await service.ask(*whose, logs.read, *part)

    while True:
        overdue = anyio.current_time() >= output.settled_at
        found = await read()
        if isinstance(found, bytes):
            return found
        if isinstance(found, Trouble):
            raise JobdError(Code.REFUSED, found.message)
        if overdue:
            raise JobdError(Code.CONFLICT, _why_short(output, found))
        await anyio.sleep(_LOG_PAUSE)


async def _read_parts(service: Service, rows: list[Row], query: ManyLogsQuery) -> list[LogPart]:
    """Waits as `_read_chunk` does. One file that cannot be read does not hide the others."""
    parts = {row["id"]: LogPart(row["id"], query.attempt or row["latest"]) for row in rows}
    by_user: defaultdict[tuple[int, str | None], list[_Output]] = defaultdict(list)
    for row in rows:
        output = _locate(service, row, query.stream, query.attempt)
        if (query.attempt or 0) > row["latest"]:
            parts[row["id"]].error = f"job {row['id']} has had no attempt {query.attempt}"
        elif output and output.file.path != os.devnull:
            by_user[output.uid, output.place.name].append(output)
    for (uid, _), outputs in by_user.items():
        while outputs:
            asked, outputs, now = outputs, [], anyio.current_time()
            answers = await _parts(
                service, asked[0].place, uid, [each.file for each in asked], query
            )
            for output, found in zip(asked, answers, strict=True):
                part = parts[output.job]
                if isinstance(found, logs.Part):
                    part.offset, part.data, part.size = found.offset, found.data, found.size
                elif isinstance(found, Trouble):
                    part.error = found.message
                elif now >= output.settled_at:
                    part.error = _why_short(output, found)
                else:
                    outputs.append(output)
            await anyio.sleep(_LOG_PAUSE if outputs else 0)
    return [*parts.values()]


async def _parts(
    service: Service, place: Place, uid: int, files: list[logs.File], query: ManyLogsQuery
) -> list[logs.Part | Trouble | logs.Short]:
    how = query.tail, query.within, LOG_PART
    try:
        return await service.ask(place, uid, "its output", logs.read_parts, files, *how)
    except JobdError as error:
        return [Trouble(str(error))] * len(files)


def _why_short(output: _Output, found: logs.Short) -> str:
    return (
        f"job {output.job} left {found.written} bytes in {output.file.path}, but this host sees "
        f"{found.seen}; unless the file has been changed since, raise `settle` above the mount's "
        f"cache time, and try `jobd logs {output.job}` again"
    )
