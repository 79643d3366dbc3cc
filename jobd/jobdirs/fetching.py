"""Listing and reading the files in a job's directory, and none outside it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from jobd.host.agent import progress
from jobd.jobdirs.files import fetch_size
from jobd.jobdirs.results import matches
from jobd.wire.files import MAX_LISTED, version
from jobd.wire.listings import FileView, Listing, Part


class BadPart(Struct, frozen=True):
    position: int
    message: str


class _Unfit(Exception):
    """It is there, but is not to be had."""


def list_files(folder: str, paths: list[str]) -> Listing | str:
    """`paths` may be patterns. If there can be no listing, it returns the reason."""
    root, listing = os.path.realpath(folder), Listing([], [], [])
    if not os.path.isdir(root):
        return f"the job's directory {folder} is not there"
    pending: list[str] = []
    for path in paths:
        try:
            pending += _named(folder, path)
        except _Unfit as error:
            listing.troubles.append(_sentence(path, error))
    named, seen = set(pending), set(pending)
    pending = sorted(named, reverse=True)
    while pending:
        path = pending.pop()
        try:
            inside = set(_add(listing, root, path, path in named)) - seen
        except (OSError, _Unfit) as error:
            listing.troubles.append(_sentence(path, error))
            continue
        seen |= inside
        pending += sorted(inside, reverse=True)
        if len(seen) > MAX_LISTED:
            return f"that is more than {MAX_LISTED:,} files and folders; name fewer"
        progress()
    return listing


def read_parts(folder: str, parts: tuple[Part, ...]) -> bytes | BadPart:
    root, pieces = os.path.realpath(folder), []
    for position, part in enumerate(parts):
        try:
            pieces.append(_read(root, part))
        except (OSError, _Unfit) as error:
            return BadPart(position, _sentence(part.path, error))
        progress()
    return b"".join(pieces)


def _named(folder: str, path: str) -> list[str]:
    """What the path or pattern stands for, from the job's directory."""
    relative = os.path.relpath(os.path.join(folder, path), folder)
    if relative.split("/")[0] == "..":
        raise _Unfit("it is outside the job's directory")
    if relative == ".":
        return [relative]
    if not (found := matches(folder, relative)):
        raise _Unfit("there is no such file")
    return found


def _add(listing: Listing, root: str, path: str, was_named: bool) -> list[str]:
    """Enters one thing in the listing. For a folder, returns the paths in it."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise _Unfit("its name is not valid UTF-8") from None
    with _held(root, path) as (held, status):
        if stat.S_ISDIR(status.st_mode):
            if not was_named and os.path.islink(f"{root}/{path}"):  # It could lead in a circle.
                raise _Unfit("it is a link to a folder, which is followed only if you name it")
            names = os.listdir(held)
            if not names and path != ".":
                listing.folders.append(path)
            return [os.path.normpath(f"{path}/{name}") for name in names]
        os.close(_open(held, status))  # So that one which cannot be read costs no failed request.
    mode = status.st_mode & 0o777
    listing.files.append(FileView(path, status.st_size, mode, status.st_mtime, version(status)))
    return []


def _read(root: str, part: Part) -> bytes:
    with _held(root, part.path) as (held, status), open(_open(held, status), "rb") as file:
        file.seek(part.offset)
        data = file.read(part.length)
        if version(os.fstat(file.fileno())) != part.version:
            raise _Unfit("it changed while it was being copied")
    if len(data) < part.length:
        raise _Unfit(f"it ends before byte {part.offset + part.length:,}")
    return data


@contextmanager
def _held(root: str, path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields a name that stays with the file which was checked, though the job swaps a link.

    O_PATH does not open the file itself, so no pipe waits and no device acts.
    """
    handle = os.open(os.path.join(root, path), os.O_PATH)
    try:
        held = f"/proc/self/fd/{handle}"
        if os.path.commonpath([root, os.path.join("/", os.readlink(held))]) != root:
            raise _Unfit("it leads outside the job's directory")
        fetch_size(handle)
        yield held, os.fstat(handle)
    finally:
        os.close(handle)


def _open(held: str, status: os.stat_result) -> int:
    if not stat.S_ISREG(status.st_mode) or status.st_dev == os.stat("/proc/self").st_dev:
        raise _Unfit("it is not a regular file")
    return os.open(held, os.O_RDONLY | os.O_NONBLOCK)


def _sentence(path: str, error: Exception) -> str:
    name = os.fsencode(path).decode(errors="backslashreplace")
    return f"cannot fetch {name}: {error.strerror if isinstance(error, OSError) else error}"
