"""Copying files and trees for a slice of time, and going on from there in a later call.

So a large copy takes turns with the others, shows its progress, and can be given up.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from jobd.jobdirs import trees
from jobd.jobdirs.files import write_at
from jobd.jobdirs.records import Cursor
from jobd.jobdirs.trees import Entry, reading

T = TypeVar("T")
A = TypeVar("A")

_BLOCK = 1 << 20
SLICE = 1.0  # Seconds for one call.
FIRST_LOOK = 0.1  # And for each job in it, if it has several.


def in_slices(transfers: list[T], work: Callable[[T, float], A]) -> list[A]:
    """Answers for the first of them, and for as many more as there is time for."""
    answers: list[A] = []
    end = time.monotonic() + SLICE
    for transfer in transfers:
        until = time.monotonic() + FIRST_LOOK if len(transfers) > 1 else end
        answers.append(work(transfer, until))
        if time.monotonic() >= end:
            break
    return answers


class Copier:
    """Copies straight to the final names, for its owner alone. It passes over what is there."""

    def __init__(self, cursor: Cursor, until: float) -> None:
        self.cursor = cursor
        self._until = until

    def run(self, pairs: Sequence[tuple[str, str]]) -> bool:
        """Copies each source to its target, and says whether it has finished."""
        has_begun = False  # Every slice gets somewhere, however long it took to find its place.
        for position in range(self.cursor.source, len(pairs)):
            source, target = pairs[position]
            for entry, path, status in self._walk(source, target):
                if entry != self.cursor.entry:
                    self.cursor = replace(self.cursor, entry=entry, offset=0)
                if has_begun and self._is_late():
                    return False
                has_begun = True
                place = self._place(target, entry, status)
                if place and not self._copy(path, status, place):
                    return False
            self._finish(target)
            self.cursor = replace(self.cursor, source=self.cursor.source + 1, entry=(), offset=0)
        return True

    def _is_late(self) -> bool:
        return time.monotonic() >= self._until

    def _walk(self, source: str, target: str) -> Iterator[tuple[Entry, str, os.stat_result]]:
        return trees.walk(source, self.cursor.entry)

    def _place(self, target: str, entry: Entry, status: os.stat_result) -> str | None:
        """Where that entry is to be written, if it is to be."""
        return trees.below(target, entry)

    def _finish(self, target: str) -> None:
        """All of one source has been copied."""

    def _mode(self, status: os.stat_result) -> int:
        return 0o700 if stat.S_ISDIR(status.st_mode) or status.st_mode & 0o111 else 0o600

    def _written(self, file: int) -> None:
        """All of one file has been copied."""

    def _odd(self, path: str) -> None:
        raise trees.odd(path)

    def _copy(self, path: str, status: os.stat_result, target: str) -> bool:
        if stat.S_ISREG(status.st_mode):
            return self._copy_file(path, status, target)
        with suppress(FileExistsError):
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target, self._mode(status))
            elif stat.S_ISLNK(status.st_mode):
                with reading(path):
                    link = os.readlink(path)
                os.symlink(link, target)
            else:
                self._odd(path)
        return True

    def _copy_file(self, path: str, status: os.stat_result, target: str) -> bool:
        version, copied = (status.st_size, status.st_mtime_ns), self.cursor.copied
        if (opened := self._open(target, status)) is None:
            self.cursor = replace(self.cursor, copied=copied + status.st_size)
            return True
        copy, offset = opened
        try:
            for block in trees.blocks(path, offset, status.st_size, _BLOCK):
                write_at(copy, block, offset)
                offset, copied = offset + len(block), copied + len(block)
                self.cursor = replace(self.cursor, copied=copied, offset=offset, version=version)
                if offset < status.st_size and self._is_late():
                    return False
            self._written(copy)
        finally:
            os.close(copy)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        return True

    def _open(self, target: str, status: os.stat_result) -> tuple[int, int] | None:
        """The copy, and how much of it there is. None if it is whole."""
        new, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode(status)
        try:
            return os.open(target, new, mode), 0
        except FileExistsError:
            there, cursor = os.lstat(target), self.cursor
        # The time is set last, so it marks a copy that is whole.
        if (there.st_size, there.st_mtime_ns) == (version := (status.st_size, status.st_mtime_ns)):
            return None
        if (there.st_size, version) == (cursor.offset, cursor.version) and cursor.offset:
            return os.open(target, os.O_WRONLY | os.O_NOFOLLOW), cursor.offset
        os.unlink(target)
        return os.open(target, new, mode), 0
