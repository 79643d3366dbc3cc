"""Checking that a job has made its results, and copying them out of its directory.

A file or a new folder is copied to a draft beside its place, and renamed once it is whole and on
the disk. A folder that is there already is merged in that way, an entry at a time.
"""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from jobd.jobdirs import removal, results, stamp, trees
from jobd.jobdirs.caches import Names
from jobd.jobdirs.copying import Copier, in_slices
from jobd.jobdirs.files import sync, umask
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import (
    Collected,
    Cursor,
    Hindered,
    Missing,
    Partway,
    Staged,
    Transfer,
    Transferred,
    Trouble,
)
from jobd.jobdirs.trees import Entry

_LEAST_TIME = 0.05  # A slice copies for so long, however long it took to find the results.


def collect(layout: Layout, transfers: list[Transfer]) -> list[Transferred]:
    """Answers for as many as there is time for."""
    stamp.check(layout)
    names = Names()
    answers = in_slices(transfers, lambda each, until: _collect(layout, each, until, names))
    # Had the mount gone meanwhile, every result would seem to be missing.
    stamp.verify(layout.root, layout.stamp)
    return answers


def _collect(layout: Layout, transfer: Transfer, until: float, names: Names) -> Transferred:
    folder = transfer.cwd or layout.workdir(transfer.job)
    try:
        if (cursor := transfer.cursor) is None:
            found = find(folder, transfer, names)
            if isinstance(found, Missing):
                return found
            total = sum(size for _, size in found.values())
            cursor = Cursor(total, sources=tuple(map(os.fsencode, found)))
        to, names_found = transfer.collect_to or folder, map(os.fsdecode, cursor.sources)
        pairs = [(os.path.join(folder, name), os.path.join(to, name)) for name in names_found]
        if to != folder and (unfinished := _Delivery(transfer, cursor, until).deliver(pairs)):
            return unfinished
        return Collected([os.fsencode(os.path.normpath(target)) for _, target in pairs])
    except trees.Unreadable as error:
        return results.unreadable(error)
    except OSError as error:
        return unwritable(error.filename2 or transfer.collect_to, error)


def unwritable(where: str | None, error: OSError) -> Trouble | Hindered:
    message = trees.readable(f"cannot write its results to {where}: {error.strerror}")
    lasts = error.errno in (*results.LASTING, errno.EXDEV)
    return Trouble(message) if lasts else Hindered(message)


def find(folder: str, transfer: Transfer, names: Names) -> dict[str, tuple[str, int]] | Missing:
    """Its results, each with its fingerprint and size."""
    staged, found = transfer.earlier or Staged(None, []), dict[str, tuple[str, int]]()
    before, copies = set(staged.before), set(staged.copies)
    for pattern in transfer.creates:
        there = results.fingerprints(folder, pattern, names)
        new = {name for name, (fingerprint, _) in there.items() if fingerprint not in before}
        if not new:
            how = "is still the one from before it ran" if there else "is missing"
            return Missing(f"it exited with code 0, but its result {pattern} {how}")
        # What it made before a retry is its work too, but an input that it left alone is not.
        own = (
            n
            for n in there
            if not copies or trees.version(os.lstat(os.path.join(folder, n))) not in copies
        )
        found |= {name: there[name] for name in own}
    return found


class _Delivery(Copier):
    def __init__(self, transfer: Transfer, cursor: Cursor, until: float) -> None:
        super().__init__(cursor, until)
        self._transfer = transfer
        self._copies = set(transfer.earlier.copies if transfer.earlier else ())
        self._unsynced: set[str] = set()
        self._until = max(until, time.monotonic() + _LEAST_TIME)

    def deliver(self, pairs: list[tuple[str, str]]) -> Partway | Trouble | None:
        """None once all of them are safe."""
        try:
            if self._transfer.give_up:
                self._discard(pairs)
                return Trouble("it was given up")
            with umask(self._transfer.umask):
                done = self.run(pairs)
            for folder in self._unsynced:
                sync(folder)
        except (OSError, trees.Unreadable):
            self._discard(pairs)  # Or the draft would keep a full disk full.
            raise
        return None if done else Partway(self.cursor)

    def _discard(self, pairs: list[tuple[str, str]]) -> None:
        if self.cursor.draft is not None:
            with suppress(OSError):
                removal.discard_draft(self._draft(pairs[self.cursor.source][1], self.cursor.draft))

    def _draft(self, target: str, entry: Entry) -> str:
        """A copy that starts again after a crash comes to the same name, and clears it."""
        folder = os.path.dirname(os.path.normpath(trees.below(target, entry)))
        return f"{folder}/{removal.DRAFT}{self._transfer.job}-{self._transfer.token}"

    def _walk(self, source: str, target: str) -> Iterator[tuple[Entry, str, os.stat_result]]:
        """A result that was named in full, or is a link to its place, is there already."""
        is_there = os.path.realpath(source) == os.path.realpath(target)
        return iter(()) if is_there else super()._walk(source, target)

    def _place(self, target: str, entry: Entry, status: os.stat_result) -> str | None:
        draft, final = self.cursor.draft, os.path.normpath(trees.below(target, entry))
        if draft is not None and entry[: len(draft)] == draft:
            return trees.below(self._draft(target, draft), entry[len(draft) :])
        self._finish(target)
        if stat.S_ISDIR(status.st_mode) and os.path.isdir(final):
            return final
        if trees.version(status) in self._copies and os.path.lexists(final):
            return None
        os.makedirs(os.path.dirname(final), exist_ok=True)
        self.cursor = replace(self.cursor, draft=entry)
        removal.discard_draft(path := self._draft(target, entry))
        return path

    def _finish(self, target: str) -> None:
        if (entry := self.cursor.draft) is not None:
            if os.path.lexists(draft := self._draft(target, entry)):
                os.rename(draft, os.path.normpath(trees.below(target, entry)))
                self._unsynced.add(os.path.dirname(draft))
            self.cursor = replace(self.cursor, draft=None)

    def _mode(self, status: os.stat_result) -> int:
        """Its owner has to be able to fill it."""
        return status.st_mode & 0o777 | (0o700 if stat.S_ISDIR(status.st_mode) else 0o200)

    def _written(self, file: int) -> None:
        os.fsync(file)

    def _odd(self, path: str) -> None:
        """A socket or a pipe that the job has left behind holds nothing."""
