"""The routes for clients that have other files than the daemon, and the expiry of their uploads."""

import logging
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio

from jobd.config_file import runs_jobs_as_callers
from jobd.control.calls import Call
from jobd.control.http import Response
from jobd.control.service import Service, unavailable
from jobd.host.agents import AgentError
from jobd.jobdirs import removal, uploads
from jobd.jobdirs.layout import STAMP, Layout
from jobd.state import uploads as rows
from jobd.state.job import Caller
from jobd.state.store import StoreError
from jobd.wire import placeholders
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import view_of_files
from jobd.wire.listings import HostFiles, HostView, Uploads, UploadView, WriteUploads
from jobd.wire.placeholders import NUMBERS
from jobd.wire.uploads import MAX_SIZE, MAX_WRITE, UNUSED_SECONDS

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600
_DONE = Response(b"", content_type="application/octet-stream")


async def get_host(service: Service, call: Call) -> HostView:
    layout = service.here.layout(call.caller.runs_as)
    stamp = f"{layout.root}/{STAMP}", layout.stamp
    return HostView(os.uname().nodename, view_of_files(), *stamp, sys.executable, call.caller.name)


async def post_host_files(service: Service, call: Call) -> list[str | None]:
    paths = call.body(HostFiles).paths
    if any("\0" in path or not path.startswith("/") for path in paths):
        raise JobdError(Code.INVALID, "paths: each must be absolute, and hold no NUL character")
    uid = call.caller.runs_as
    return await service.ask(service.here, uid, "the daemon's files", uploads.versions, list(paths))


async def begin(service: Service, call: Call) -> list[UploadView]:
    ids, owner = list(call.body(Uploads).ids), call.caller.uid
    async with _holding(service, call.caller, ids) as layout:
        whole = await service.here.work(layout.uid, 0, uploads.are_whole, layout, owner, ids)
    paths = (layout.upload(owner, each) for each in ids)
    return [*map(UploadView, ids, paths, whole)]


async def write(service: Service, call: Call) -> Response:
    head, _, data = bytes(call.request.body).partition(b"\n")
    pieces = list(call._replace(request=call.request._replace(body=head)).body(WriteUploads).pieces)
    if len(data) > MAX_WRITE:
        raise JobdError(Code.TOO_LARGE, f"one write may hold {MAX_WRITE >> 20} MiB")
    if (length := sum(piece.length for piece in pieces)) != len(data):
        raise JobdError(Code.INVALID, f"the pieces have {length:,} bytes, but {len(data):,} came")
    for piece in pieces:
        if "\0" in piece.path or not {"", ".", ".."}.isdisjoint(piece.path.split("/")):
            raise JobdError(Code.INVALID, f"{piece.path!r} is not a plain path inside an upload")
        if piece.offset + piece.length > MAX_SIZE:
            raise JobdError(Code.TOO_LARGE, f"an upload may hold {MAX_SIZE >> 30} GiB")
    owner = call.caller.uid
    async with _holding(service, call.caller, {piece.upload for piece in pieces}) as layout:
        why = await service.here.work(layout.uid, 0, uploads.write, layout, owner, pieces, data)
    if why:
        raise JobdError(Code.CONFLICT, why)
    return _DONE


async def finish(service: Service, call: Call) -> Response:
    ids, owner = list(call.body(Uploads).ids), call.caller.uid
    async with _holding(service, call.caller, ids) as layout:
        if wrong := await service.here.work(layout.uid, 0, uploads.finish, layout, owner, ids):
            await service.here.work(layout.uid, 0, removal.discard_uploads, layout, owner, wrong)
            message = "what was sent does not match the upload's id, or is past its limits"
            raise JobdError(Code.CONFLICT, message, ids.index(wrong[0]))
    return _DONE


async def require(service: Service, caller: Caller, inputs: Iterable[str]) -> None:
    """Refuses uploads that are not the caller's or not whole, and keeps the rest from expiring."""
    layout = service.here.layout(caller.runs_as)
    many_accounts = runs_jobs_as_callers(service.config.access)
    named = {_named_by(path, layout, caller.uid, many_accounts) for path in inputs}
    if not (ids := [*filter(None, named)]):
        return
    async with _holding(service, caller, ids) as layout:
        whole = await service.here.work(layout.uid, 0, uploads.are_whole, layout, caller.uid, ids)
    if not all(whole):
        message = f"inputs: the upload {ids[whole.index(False)]} has expired or was not finished"
        raise JobdError(Code.EXPIRED, message)


def _named_by(pattern: str, layout: Layout, owner: int, many_accounts: bool) -> str | None:
    """The id of the upload that an input leads into. Raises if it could reach another's."""
    names = _names_in(pattern)
    own = _names_in(layout.uploads(owner))
    *root, account, folder, _ = own
    # A path that ends at the number may be a user's own folder. Another account's is closed anyway.
    if many_accounts and len(names) > len(root) + 1:
        name = placeholders.with_numbers(names[len(root)], 0, 0, None)
        account = name if name.isdigit() else account
    if len(names) < len(root) or not all(map(_may_be, names, (*root, account, folder))):
        return None
    *start, last = (placeholders.with_numbers(name, 0, 0, None) for name in names[: len(own) + 1])
    is_fixed = not any(placeholders.words_in(name, NUMBERS) for name in names[: len(own) + 1])
    if is_fixed and start == own and re.fullmatch("[0-9a-f]{64}", last):
        return last
    why = "an upload is private to whoever sent it, and is named by its own full path"
    raise JobdError(Code.FORBIDDEN, f"inputs: {pattern} could hold others' uploads; {why}")


def _names_in(path: str) -> list[str]:
    return [*filter(None, os.path.normpath(path).split("/"))]


def _may_be(pattern: str, name: str) -> bool:
    if "{" not in pattern:
        return pattern == name
    parts = placeholders.pieces(pattern, NUMBERS)
    wild = "".join(re.escape(text) + ("[0-9]+" if word else "") for text, word in parts)
    return re.fullmatch(wild, name) is not None


async def expire(service: Service) -> None:
    """Runs for as long as the daemon does."""
    while True:
        try:
            await _sweep(service, time.time() - UNUSED_SECONDS)
        except StoreError as error:
            log.warning("cannot expire uploads: %s", error)
        await anyio.sleep(_SWEEP_SECONDS)


async def _sweep(service: Service, cutoff: float) -> None:
    if not (unused := await service.store.read(rows.unused_since(cutoff), False)):
        return
    # A job that is stored after this has first made its uploads recent, which `doom` respects.
    paths = await service.store.read(rows.inputs_of_jobs(), False)
    # The start of a path is not compared, since `jobs_dir` may have had another name.
    named = {pair for path in paths for pair in pairwise(_names_in(path))}
    due = defaultdict(list)
    for uid, owner, each in unused:
        if (str(owner), each) not in named:
            due[uid, owner].append(each)
    for (uid, owner), ids in due.items():
        try:
            async with service.uploading[owner]:
                await service.store.commit([rows.doom(owner, ids, cutoff)])
                await _remove_doomed(service, service.here.layout(uid), owner, ids)
        except AgentError as error:
            log.warning("cannot expire the uploads of uid %d: %s", owner, error)


async def _remove_doomed(
    service: Service, layout: Layout, owner: int, ids: Collection[str]
) -> None:
    if doomed := await service.store.read(rows.doomed_among(owner, ids)):
        await service.here.work(layout.uid, 0, removal.discard_uploads, layout, owner, doomed)
        await service.store.commit([rows.removed(owner, doomed)])


@asynccontextmanager
async def _holding(service: Service, caller: Caller, ids: Collection[str]) -> AsyncIterator[Layout]:
    """Notes that they are in use. What is half removed goes first, or it could pass for whole."""
    layout = service.here.layout(caller.runs_as)
    with unavailable("cannot use the daemon's files"):
        async with service.uploading[caller.uid]:
            await _remove_doomed(service, layout, caller.uid, ids)
            await service.store.commit([rows.wanted(layout.uid, caller.uid, ids, time.time())])
            yield layout
