"""Copying a job's files, for `jobd fetch` and the Python clients."""

from collections.abc import Iterator, Sequence

from jobd.client.actions import BlockingCall
from jobd.client.connection import Json
from jobd.client.destination import Destination
from jobd.client.link import Link, unexpected_answer
from jobd.client.steps import Steps, T
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import MAX_PARTS, MAX_READ

_Part = tuple[Json, int, int]  # A file of the listing, an offset and a length.


def list_files(link: Link, job: int, paths: Sequence[object], kind: type[T]) -> Steps[T]:
    route, body = f"/v1/jobs/{job}/files", {"paths": paths}
    return link.post(route, kind, body, repeatable=True, if_lacking="cannot fetch files")


def copy(link: Link, job: int, listing: Json, folder: str) -> Steps[Destination]:
    """Copies all that it can. What it cannot is in the `troubles` of what it returns."""
    destination = Destination(folder)
    destination.troubles += listing["troubles"]
    yield BlockingCall(destination.prepare, listing)
    here = set(destination.whole)
    files = [file for file in listing["files"] if file["path"] not in here]
    try:
        for parts in _in_reads(files, destination.failed):
            yield from _read(link, f"/v1/jobs/{job}/files/read", parts, destination)
    finally:
        destination.drop_draft()
    return destination


def _in_reads(files: list[Json], failed: set[str]) -> Iterator[list[_Part]]:
    """Small files share a read, and a large one begins a read, so that one draft is enough."""
    parts: list[_Part] = []
    room = MAX_READ
    for file in files:
        for offset in range(0, file["size"] or 1, MAX_READ):
            length = min(MAX_READ, file["size"] - offset)
            if length > room or len(parts) == MAX_PARTS:
                yield parts
                parts, room = [], MAX_READ
            if file["path"] in failed:
                break
            parts.append((file, offset, length))
            room -= length
    yield parts


def _read(link: Link, route: str, parts: list[_Part], destination: Destination) -> Steps[None]:
    while parts:
        asked = [
            {"path": file["path"], "version": file["version"], "offset": offset, "length": length}
            for file, offset, length in parts
        ]
        try:
            body = link.encode({"parts": asked})
            data = yield from link.exchange("POST", route, body, repeatable=True)
        except JobdError as error:
            if error.code is not Code.CONFLICT or error.item is None or error.item >= len(parts):
                raise
            destination.give_up(parts.pop(error.item)[0]["path"], error.message)
            continue
        if len(data) != sum(length for _, _, length in parts):
            raise unexpected_answer("it has the wrong number of bytes")
        yield BlockingCall(destination.write, parts, data)
        return
