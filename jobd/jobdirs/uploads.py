"""Receiving uploads. Each grows as a draft, and gets its name once it matches its digest."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from jobd.host.agent import progress
from jobd.jobdirs import stamp
from jobd.jobdirs.files import fresh_status, make_folder, sync
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.results import LASTING
from jobd.wire import uploads
from jobd.wire.files import version
from jobd.wire.listings import Piece


def are_whole(layout: Layout, owner: int, ids: list[str]) -> list[bool]:
    stamp.check(layout)
    return [os.path.isdir(layout.upload(owner, each)) for each in ids]


def write(layout: Layout, owner: int, pieces: list[Piece], data: bytes) -> str | None:
    """It may be repeated. Returns the reason if a piece does not fit what came before."""
    stamp.check(layout, make_home=True)
    sizes: dict[str, int] = {}
    try:
        return _write_pieces(layout, owner, pieces, memoryview(data), sizes)
    finally:
        for upload, size in sizes.items():
            Path(layout.upload_tally(owner, upload)).write_text(str(size))


def _write_pieces(
    layout: Layout, owner: int, pieces: list[Piece], rest: memoryview, sizes: dict[str, int]
) -> str | None:
    for piece in pieces:
        contents, rest = rest[: piece.length], rest[piece.length :]
        try:
            if not os.path.isdir(layout.upload(owner, piece.upload)):
                make_folder(draft := layout.upload_draft(owner, piece.upload), layout.home)
                if piece.upload not in sizes:
                    sizes[piece.upload] = _tally(layout.upload_tally(owner, piece.upload))
                size = sizes[piece.upload] + _growth(draft, piece)
                if size > uploads.MAX_SIZE:
                    return f"an upload may hold {uploads.MAX_SIZE >> 30} GiB"
                _write(draft, piece, contents)
                sizes[piece.upload] = size
        except OSError as error:
            if error.errno not in (*LASTING, errno.ENOENT):
                raise
            return f"cannot write {piece.path}: {error.strerror}"
        progress()
    return None


def _tally(path: str) -> int:
    """One that a crash has spoiled starts again, and `finish` still holds the limit."""
    with suppress(FileNotFoundError, ValueError):
        return int(Path(path).read_text())
    return 0


def _growth(draft: str, piece: Piece) -> int:
    """A piece that is repeated adds nothing."""
    held = 0
    with suppress(OSError):
        held = os.lstat(f"{draft}/{piece.path}").st_size
    return max(piece.offset + piece.length - held, 0)


def _write(draft: str, piece: Piece, contents: memoryview) -> None:
    *folders, name = piece.path.split("/")
    for folder in folders:
        if os.path.islink(draft := f"{draft}/{folder}"):
            raise OSError(errno.ELOOP, "it lies behind a link")
        with suppress(FileExistsError):
            os.mkdir(draft, 0o700)
    path = f"{draft}/{name}"
    if piece.kind == "link" and 0 in contents:
        raise OSError(errno.EINVAL, "a link cannot hold a NUL character")
    if piece.kind in ("folder", "link"):
        with suppress(FileExistsError):
            os.mkdir(path, 0o700) if piece.kind == "folder" else os.symlink(bytes(contents), path)
        return
    mode = 0o700 if piece.kind == "program" else 0o600
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb") as file:
        if file.seek(0, os.SEEK_END) < piece.offset:
            raise OSError(errno.EINVAL, f"the bytes before {piece.offset:,} have not been sent")
        file.seek(piece.offset)
        file.write(contents)


def finish(layout: Layout, owner: int, ids: list[str]) -> list[str]:
    """Returns those that are not what their ids say."""
    stamp.check(layout)
    wrong = []
    for each in ids:
        final, draft = layout.upload(owner, each), layout.upload_draft(owner, each)
        if os.path.isdir(final):
            continue
        if not (held := _held_in(draft)) or uploads.digest(held, progress) != each:
            wrong.append(each)
            continue
        # A job that is acknowledged must find its inputs after a power cut.
        for path in (*(entry.source for entry in held if entry.kind != "link"), draft):
            sync(path)
            progress()
        Path(layout.upload_tally(owner, each)).unlink(missing_ok=True)
        os.rename(draft, final)
    if len(wrong) < len(ids):
        folder = layout.uploads(owner)
        for path in (folder, os.path.dirname(folder), layout.home, layout.root):
            with suppress(PermissionError):
                sync(path)
    return wrong


def _held_in(draft: str) -> list[uploads.Entry]:
    try:
        tops = {name: f"{draft}/{name}" for name in os.listdir(draft)}
        return [] if any(map(os.path.islink, tops.values())) else uploads.entries(tops)
    except OSError as error:
        if error.errno not in (0, errno.ENOENT):  # The first means that it is past the limits.
            raise
        return []


def versions(paths: list[str]) -> list[str | None]:
    """For a client to compare with its own. It is "" for what is not there, and None if unknown."""
    found: list[str | None] = []
    for path in paths:
        try:
            found.append(version(fresh_status(os.path.realpath(path))))
        except OSError as error:
            found.append("" if error.errno in (errno.ENOENT, errno.ENOTDIR) else None)
        progress()
    return found
