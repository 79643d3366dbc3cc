"""The receiving end of a stream of parcels. It takes nothing that the sender says on trust.

A parcel's folder holds one draft, which is renamed once all has arrived. A new receiver first
gives that draft a name of its own, so one that has outlived its link can no longer reach it.
"""

import errno
import os
import stat
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import BinaryIO, NamedTuple

from jobd.host.processes import boot_id
from jobd.jobdirs import removal
from jobd.jobdirs.copying import SLICE
from jobd.jobdirs.files import umask, write_at
from jobd.places.parcels import BLOCK, PIECE, Failed, Kind, Outcome, Parcel, Position, Whole

_WRITE_BACK = 32 * BLOCK
_NOT_NAMES = frozenset((b"", b".", b".."))


class Garbled(Exception):
    """The stream is not one that jobd sends, so the rest of it cannot be read."""


class _Piece(NamedTuple):
    kind: int
    top: int
    mode: int
    offset: int
    size: int
    time: int
    checksum: int
    length: int
    name: bytes
    data: bytes


@cache
def whole_name() -> str:
    """A crash can lose what was not yet on the disk, so after one it counts as a draft again."""
    return f"whole-{boot_id()}"


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def _read(stream: BinaryIO) -> _Piece:
    *facts, name_length, length = PIECE.unpack(read_exactly(stream, PIECE.size))
    if length > BLOCK or not Kind.FILE <= facts[0] <= Kind.STOP:
        raise Garbled("it sent something other than files")
    name = read_exactly(stream, name_length)
    data = b"" if facts[0] == Kind.CHECK else read_exactly(stream, length)
    return _Piece._make((*facts, length, name, data))


class Receiver:
    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._name = f"{removal.DRAFT}{os.urandom(8).hex()}"

    def claim(self, folder: bytes) -> Outcome:
        """Says where a parcel stands that this receiver has not had before."""
        self._beat()
        path = os.fsdecode(folder)
        try:
            with suppress(FileExistsError):
                os.mkdir(path)
            if whole_name() in (names := os.listdir(path)):
                return Whole()
            if not names:
                os.mkdir(f"{path}/{self._name}")
                return Position()
            os.rename(f"{path}/{self._name if self._name in names else names[0]}", self._own(path))
            return Position(checks=bool(os.listdir(self._own(path))))
        except OSError as error:
            return Failed(error.errno or 0, str(error.strerror))

    def _own(self, folder: str) -> str:
        return f"{folder}/{self._name}"

    def receive(self, stream: BinaryIO, parcels: list[Parcel]) -> list[Outcome]:
        """Answers for as many as were sent."""
        outcomes: list[Outcome] = []
        until = time.monotonic() + SLICE
        while (piece := _read(stream)).kind != Kind.STOP:
            if len(outcomes) == len(parcels):
                raise Garbled("it sent more than was asked for")
            with umask((parcel := parcels[len(outcomes)]).umask):
                outcomes.append(self._receive(stream, piece, parcel, until))
        return outcomes

    def _receive(self, stream: BinaryIO, piece: _Piece, parcel: Parcel, until: float) -> Outcome:
        folder = os.fsdecode(parcel.folder)
        draft, takes = _Draft(os.fsencode(self._own(folder)), parcel), True
        try:
            while piece.kind < Kind.WHOLE:
                # Checks cost the sender little, so it may ask for more than there is time for.
                takes = takes and draft.take(piece)
                takes = takes and (piece.kind != Kind.CHECK or time.monotonic() < until)
                self._beat()
                piece = _read(stream)
            draft.close()
            if piece.kind == Kind.FAILED:
                return Failed(piece.mode, piece.data.decode(errors="replace"), piece.name)
            os.utime(folder)  # It is in use, and is not to expire.
            if piece.kind == Kind.PAUSE or not takes:
                return draft.at
            os.rename(self._own(folder), f"{folder}/{whole_name()}")
            return Whole()
        except OSError as error:
            with suppress(OSError):
                removal.discard_draft(self._own(folder))  # Or it would keep a full disk full.
            while piece.kind < Kind.WHOLE:
                self._beat()
                piece = _read(stream)
            return Failed(error.errno or 0, str(error.strerror))
        finally:
            with suppress(OSError):
                draft.close()


class _Draft:
    def __init__(self, path: bytes, parcel: Parcel) -> None:
        self.at = parcel.at
        self._path, self._tops, self._is_result = path, parcel.tops, parcel.is_result
        self._file: int | None = None
        self._parent = path  # The last folder that was found to be one, as were all above it.

    def close(self) -> None:
        if (file := self._file) is not None:
            self._file = None
            os.close(file)

    def take(self, piece: _Piece) -> bool:
        """False at the first thing that an earlier transfer has not left as it should be."""
        at, entry = self.at, tuple(piece.name.split(b"/")) if piece.name else ()
        path = self._place(piece, entry)
        if piece.kind != Kind.CHECK and not _fits(piece, piece.data):
            raise OSError(errno.EIO, "a file was damaged on its way")
        if piece.kind == Kind.FOLDER:
            with suppress(FileExistsError):
                os.mkdir(path, piece.mode & 0o777 | 0o700)
        elif piece.kind == Kind.LINK:
            if self._is_result and _may_lead_out(piece.data, len(entry) - 1):
                link = os.fsdecode(b"/".join((self._tops[piece.top][1], *entry)))
                raise OSError(errno.EXDEV, f"the link {link!r} leads out of its result")
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.symlink(piece.data, path)
        elif not self._take_block(piece, path, entry):
            self.at = Position(False, at.copied, at.top, at.entry, at.offset, at.version)
            return False
        length, version = piece.length if piece.size else 0, (piece.size, piece.time)
        self.at = Position(
            at.checks, at.copied + length, piece.top, entry, piece.offset + length, version
        )
        return True

    def _place(self, piece: _Piece, entry: tuple[bytes, ...]) -> bytes:
        is_bad = not _NOT_NAMES.isdisjoint(entry) or b"\0" in piece.name
        if is_bad or piece.top >= len(self._tops) or (piece.kind == Kind.LINK and not entry):
            raise OSError(errno.EINVAL, "a name was sent that leads out of its folder")
        names = (self._path, self._tops[piece.top][0], *entry)
        if (parent := b"/".join(names[:-1])) != self._parent:
            for depth in range(2, len(names)):
                if not stat.S_ISDIR(os.lstat(b"/".join(names[:depth])).st_mode):
                    raise OSError(errno.ELOOP, "a name was sent that leads through a link")
            self._parent = parent
        return b"/".join(names)

    def _take_block(self, piece: _Piece, path: bytes, entry: tuple[bytes, ...]) -> bool:
        at, is_new = self.at, piece.kind == Kind.FILE and not piece.offset
        if not piece.offset:
            self.close()
        elif (piece.top, entry, piece.offset) != (at.top, at.entry, at.offset):
            raise OSError(errno.EIO, "a part of a file was lost on its way")
        if self._file is None:
            try:
                self._file = _create(path, piece.mode) if is_new else _open(path, piece.offset)
            except FileNotFoundError:
                if piece.kind == Kind.CHECK:
                    return False
                raise
        file, data, offset = self._file, piece.data, piece.offset
        if piece.kind == Kind.CHECK and not _fits(piece, os.pread(file, piece.length, offset)):
            return False
        write_at(file, data, offset)
        if self._is_result and offset and not offset % _WRITE_BACK:
            # This starts the disk on it, so that the sync at the end has little left to wait for.
            os.posix_fadvise(file, offset - _WRITE_BACK, _WRITE_BACK, os.POSIX_FADV_DONTNEED)
        if piece.offset + piece.length >= piece.size:
            if not is_new:
                os.ftruncate(file, piece.size)
            os.utime(file, ns=(piece.time, piece.time))
            self.close()
        return True


def _may_lead_out(target: bytes, depth: int) -> bool:
    """Here it would lead to this machine's files, which a later job could send away or replace.

    A `..` after a name is not followed up, since that name may be another link.
    """
    names = [name for name in target.split(b"/") if name not in (b"", b".")]
    ups = names.count(b"..")
    return target.startswith(b"/") or ups > depth or b".." in names[ups:]


def _fits(piece: _Piece, data: bytes) -> bool:
    return (len(data), zlib.crc32(data, zlib.crc32(piece.name))) == (piece.length, piece.checksum)


def _create(path: bytes, mode: int) -> int:
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777 | 0o600
    try:
        return os.open(path, flags, mode)
    except FileExistsError:
        os.unlink(path)
        return os.open(path, flags, mode)


def _open(path: bytes, offset: int) -> int:
    if os.lstat(path).st_size < offset:
        raise OSError(errno.EIO, "a part of a file was lost after it had arrived")
    return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
