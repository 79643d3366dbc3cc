"""Going through a file or a tree in a fixed order, and telling later whether it has changed."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from jobd.host.agent import progress
from jobd.jobdirs.files import fresh_status

Entry = tuple[bytes, ...]  # The names that lead to it from the top, which itself has none.


class Unreadable(Exception):
    """The fault lies with what is read, and not with where it is copied to."""

    def __init__(self, path: str, error: OSError) -> None:
        super().__init__(readable(f"cannot read {path}: {error.strerror}"))
        self.path, self.errno, self.why = path, error.errno, error.strerror


def odd(path: str) -> Unreadable:
    return Unreadable(path, OSError(0, "it is not a file, a directory or a link"))


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreadable(path, error) from None


def readable(text: str) -> str:
    """A name inside a tree need not be UTF-8, but a message must be."""
    return os.fsencode(text).decode(errors="replace")


def below(top: str, entry: Entry) -> str:
    return f"{top.rstrip('/')}/{os.fsdecode(b'/'.join(entry))}" if entry else top


def walk(top: str, start: Entry = ()) -> Iterator[tuple[Entry, str, os.stat_result]]:
    """Each entry from `start` on, with its path and status. A folder comes before what it holds.

    If `top` is a link, it is followed. Links inside it are not.
    """
    with reading(top):
        top = os.path.realpath(top, strict=True)
    pending: list[tuple[Entry, str]] = [((), top)]
    while pending:
        entry, path = pending.pop()
        try:
            status = fresh_status(path)
            names = os.listdir(os.fsencode(path)) if stat.S_ISDIR(status.st_mode) else []
        except OSError as error:
            raise Unreadable(path, error) from None
        progress()
        if entry >= start:
            yield entry, path, status
        if names:
            least, folder = start[: len(entry) + 1], path.rstrip("/")
            inside = ((*entry, name) for name in sorted(names, reverse=True))
            pending += [(e, f"{folder}/{os.fsdecode(e[-1])}") for e in inside if e >= least]


def blocks(path: str, offset: int, size: int, most: int) -> Iterator[bytes]:
    """A file from `offset` on, in blocks of at most so many bytes. `size` saves a last read."""
    try:
        # Without blocking, in case a named pipe has taken the file's place.
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            while block := os.pread(file, most, offset):
                yield block
                if (offset := offset + len(block)) == size:
                    return
                progress()
        finally:
            os.close(file)
    except OSError as error:
        raise Unreadable(path, error) from None


def version(status: os.stat_result) -> str:
    """It changes with the file's contents, and not with its folder's name."""
    return f"{status.st_ino:x}.{status.st_size:x}.{status.st_ctime_ns:x}"


def survey(tops: list[str], rewritten: bool = False) -> tuple[str, int]:
    """Their fingerprint, and how many bytes their files hold.

    With `rewritten`, even a folder that was made anew with nothing in it gives another fingerprint.
    """
    digest, size = hashlib.blake2b(digest_size=16), 0
    for top in tops:
        for entry, _, status in walk(top):
            is_folder = stat.S_ISDIR(status.st_mode)
            facts = () if is_folder else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            identity = (status.st_ino, status.st_ctime_ns) if rewritten else ()
            digest.update(repr((entry, facts, identity)).encode())
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
    return digest.hexdigest(), size
