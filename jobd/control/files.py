"""The routes that list and read a job's files."""

import os
from collections.abc import Iterable

from jobd.control.calls import Call
from jobd.control.http import Response
from jobd.control.jobs import get_job
from jobd.control.service import Service
from jobd.jobdirs import fetching
from jobd.places.place import Place
from jobd.state import queries, summaries
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import MAX_READ
from jobd.wire.listings import ListFiles, Listing, ReadFiles
from jobd.wire.states import WorkdirState
from jobd.wire.units import format_size
from jobd.wire.views import JobView

_FILES = "the job's files"


async def list_files(service: Service, call: Call) -> Listing:
    named = call.body(ListFiles).paths
    _check(named)
    job, uid, place = await _job_and_owner(service, call)
    if not (named or job.creates or job.cwd == job.workdir):
        message = f"job {job.id} declared no results and worked in {job.cwd}; name what to fetch"
        raise JobdError(Code.INVALID, message)
    paths = list(named or job.creates or ["."])
    found = await service.ask(place, uid, _FILES, fetching.list_files, job.cwd, paths)
    if isinstance(found, str):
        raise JobdError(Code.REFUSED, found)
    return found


async def read_files(service: Service, call: Call) -> Response:
    job, uid, place = await _job_and_owner(service, call)
    parts = call.body(ReadFiles).parts
    _check(part.path for part in parts)
    if sum(part.length for part in parts) > MAX_READ:
        raise JobdError(Code.TOO_LARGE, f"one read may ask for {format_size(MAX_READ)} in all")
    found = await service.ask(place, uid, _FILES, fetching.read_parts, job.cwd, parts)
    if isinstance(found, fetching.BadPart):
        raise JobdError(Code.CONFLICT, found.message, found.position)
    return Response(found, content_type="application/octet-stream")


def _check(paths: Iterable[str]) -> None:
    if any("\0" in path for path in paths):
        raise JobdError(Code.INVALID, "a path cannot hold a NUL character")


async def _job_and_owner(service: Service, call: Call) -> tuple[JobView, int, Place]:
    job = await get_job(service, call)
    [row] = await service.store.read(summaries.outputs(queries.among([job.id]), None, 0, 1))
    uid: int = row["uid"]
    # A job's directory is often its owner's home, which is more than an administrator may see.
    if call.caller.runs_as != uid and call.caller.uid != os.geteuid():
        raise JobdError(Code.FORBIDDEN, f"only {job.user} may fetch the files of job {job.id}")
    if job.started_at is None and job.attempt <= 1:
        raise JobdError(Code.WRONG_STATE, f"job {job.id} has not run, so it has left no files")
    if job.cwd == job.workdir and job.workdir_state is not WorkdirState.KEPT:
        message = f"the working directory of job {job.id} has been removed"
        if job.collect_to:
            message += f"; any results that were collected are in {job.collect_to}"
        raise JobdError(Code.EXPIRED, message)
    return job, uid, service.places.named(row["place"])
