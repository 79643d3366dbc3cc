"""Files on their way to another machine: the stream that carries them, and its sending end."""

import errno
import os
import stat
import struct
import time
import zlib
from enum import IntEnum
from typing import BinaryIO

from msgspec import Struct

from jobd.jobdirs import trees
from jobd.jobdirs.copying import FIRST_LOOK, SLICE

BLOCK = 1 << 18
# A piece's kind, top, mode, offset, file size, time, checksum, and the lengths of name and data.
PIECE = struct.Struct("!BIHQQqIHI")


class Kind(IntEnum):
    FILE = 1  # One block of it.
    CHECK = 2  # The same without the data, which the receiver is thought to have.
    FOLDER = 3
    LINK = 4
    # Each parcel ends with one of these three.
    WHOLE = 5
    PAUSE = 6
    FAILED = 7  # Its mode is an errno, its name a path, and its data the reason.
    STOP = 8  # There was no time for the other parcels.


class Position(Struct, frozen=True, tag=True):
    """The last thing that is known to have arrived."""

    checks: bool = False  # A transfer was broken off, and what it left is still being compared.
    copied: int = 0
    top: int = 0
    entry: tuple[bytes, ...] | None = None
    offset: int = 0
    version: tuple[int, int] = (0, 0)  # That file's size and time.


class Parcel(Struct, frozen=True):
    """Files and trees that arrive together or not at all."""

    folder: bytes  # At the receiving end. Its name changes whenever they do.
    tops: list[tuple[bytes, bytes]]  # Each one's name in that folder, and its path at the sender.
    umask: int = 0o077
    is_result: bool = (
        False  # A socket or a pipe among them is passed over, and they will be synced.
    )
    at: Position = Position()


class Whole(Struct, frozen=True, tag=True):
    pass


class Failed(Struct, frozen=True, tag=True):
    errno: int
    why: str
    unread: bytes | None = None  # Set where the fault lies with what was to be sent.

    def unreadable(self) -> trees.Unreadable:
        return trees.Unreadable(os.fsdecode(self.unread or b""), OSError(self.errno, self.why))


Outcome = Position | Whole | Failed


def send(out: BinaryIO, parcels: list[Parcel]) -> None:
    """Sends for a slice of time. One that has not begun gets only a little of it."""
    end = time.monotonic() + SLICE
    for parcel in parcels:
        is_brief = len(parcels) > 1 and parcel.at.entry is None
        try:
            is_whole = _send(out, parcel, time.monotonic() + FIRST_LOOK if is_brief else end)
        except trees.Unreadable as error:
            why = str(error.why).encode()
            _put(out, Kind.FAILED, 0, error.errno or 0, os.fsencode(error.path), why)
        else:
            _put(out, Kind.WHOLE if is_whole else Kind.PAUSE)
        if time.monotonic() >= end:
            break
    _put(out, Kind.STOP)
    out.flush()


def _put(
    out: BinaryIO, kind: Kind, top: int = 0, mode: int = 0, name: bytes = b"", data: bytes = b""
) -> None:
    checksum = zlib.crc32(data, zlib.crc32(name))
    out.write(PIECE.pack(kind, top, mode, 0, 0, 0, checksum, len(name), len(data)) + name + data)


def _send(out: BinaryIO, parcel: Parcel, until: float) -> bool:
    at, has_begun = parcel.at, False  # Every slice gets somewhere.
    for top in range(at.top, len(parcel.tops)):
        last = at.entry if top == at.top else None
        for entry, path, status in trees.walk(os.fsdecode(parcel.tops[top][1]), last or ()):
            offset, mode, name = 0, status.st_mode, b"/".join(entry)
            if entry == last and not stat.S_ISREG(mode):
                continue
            if entry == last and (status.st_size, status.st_mtime_ns) == at.version:
                offset = at.offset
                if offset == status.st_size:
                    continue
            if has_begun and time.monotonic() >= until:
                return False
            if stat.S_ISREG(mode):
                if not _send_file(out, at.checks, top, name, path, status, offset, until):
                    return False
            elif stat.S_ISDIR(mode):
                _put(out, Kind.FOLDER, top, mode & 0o777, name)
            elif stat.S_ISLNK(mode):
                with trees.reading(path):
                    link = os.readlink(os.fsencode(path))
                _put(out, Kind.LINK, top, 0, name, link)
            elif not parcel.is_result:
                raise trees.odd(path)
            else:
                continue
            has_begun = True
    return True


def _send_file(
    out: BinaryIO, checks: bool, top: int, name: bytes, path: str, status: os.stat_result,
    offset: int, until: float,
) -> bool:  # fmt: skip
    kind, size, mode = Kind.CHECK if checks else Kind.FILE, status.st_size, status.st_mode & 0o777
    when = status.st_mtime_ns
    for block in trees.blocks(path, offset, size, BLOCK) if size else [b""]:
        data = block[: size - offset]  # It may have grown.
        checksum = zlib.crc32(data, zlib.crc32(name))
        out.write(PIECE.pack(kind, top, mode, offset, size, when, checksum, len(name), len(data)))
        out.write(name)
        if not checks:
            out.write(data)
        if (offset := offset + len(data)) == size:
            return True
        if time.monotonic() >= until:
            return False
    raise trees.Unreadable(path, OSError(errno.EAGAIN, "it changed while it was being copied"))
