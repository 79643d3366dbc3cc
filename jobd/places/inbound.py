"""Collecting from a remote place. Results come to a draft in `collect_to`, and are renamed from it.

Only what the job declared is let in, and nothing is written through a link: an earlier result
could have put it there.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from jobd.host.agent import progress
from jobd.jobdirs import collection, removal, results, stamp, trees
from jobd.jobdirs.caches import Names
from jobd.jobdirs.copying import in_slices
from jobd.jobdirs.files import sync, sync_file_system, umask
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Collected, Cursor, Missing, Partway, Transfer, Transferred, Trouble
from jobd.places.parcels import Parcel
from jobd.places.receiving import whole_name

_FEW = 32  # So many files are synced one by one. For more, their whole file system is.
_LINKED = "it is a link, and results from another machine are never written through one"


def find(layout: Layout, transfers: list[Transfer]) -> list[Transferred]:
    """Runs there. A job with results to bring is partway. Answers for as many as time allows."""
    stamp.check(layout)
    names = Names()
    answers = in_slices(transfers, lambda each, _: _find(layout, each, names))
    # Had the mount gone meanwhile, every result would seem to be missing.
    stamp.verify(layout.root, layout.stamp)
    return answers


def _find(layout: Layout, transfer: Transfer, names: Names) -> Transferred:
    if transfer.cursor:
        return Partway(transfer.cursor)
    folder = transfer.cwd or layout.workdir(transfer.job)
    try:
        found = collection.find(folder, transfer, names)
        if isinstance(found, Missing):
            return found
        inside = {n: found[n] for n in found if n.split("/")[0] not in ("", "..")}
        if transfer.collect_to is None or not inside:
            return Collected([])
        copies = set(transfer.earlier.copies if transfer.earlier else ())
        untouched = tuple(
            os.fsencode(os.path.normpath(trees.below(name, entry)))
            for name in (inside if copies else ())
            for entry, _, status in trees.walk(os.path.join(folder, name))
            if trees.version(status) in copies
        )
    except trees.Unreadable as error:
        return results.unreadable(error)
    key = hashlib.blake2b(ascii(inside).encode(), digest_size=16).hexdigest()
    total, sources = sum(size for _, size in inside.values()), tuple(map(os.fsencode, inside))
    return Partway(Cursor(total, key, sources, untouched=untouched))


def _draft(transfer: Transfer) -> str:
    return f"{transfer.collect_to}/{removal.DRAFT}{transfer.job}-{transfer.token}"


def _folder(transfer: Transfer, cursor: Cursor) -> str:
    """The fingerprint came from there, so it is not used as a name as it stands."""
    return f"{_draft(transfer)}/{cursor.fingerprint.encode().hex()[:64] or '0'}"


def parcel(layout: Layout, transfer: Transfer, cursor: Cursor) -> Parcel:
    there = os.fsencode(transfer.cwd or layout.workdir(transfer.job))
    tops = [(b"%d" % n, b"%s/%s" % (there, name)) for n, name in enumerate(cursor.sources)]
    return Parcel(os.fsencode(_folder(transfer, cursor)), tops, transfer.umask, is_result=True)


def why_linked(transfer: Transfer) -> str | None:
    """Asked before the job runs, so that its work is not spent in vain."""
    for pattern in transfer.creates if transfer.collect_to else ():
        path = os.path.normpath(pattern)
        while path not in ("", ".") and not os.path.isabs(path):
            if os.path.islink(here := f"{transfer.collect_to}/{path}") and os.path.isdir(here):
                return (
                    f"its results could not be collected to {here}: {_LINKED}. "
                    "Name the folder that it leads to with --collect-to"
                )
            path = os.path.dirname(path)
    return None


def discard(transfers: list[Transfer]) -> None:
    """Runs on this machine."""
    for transfer in transfers:
        with suppress(OSError):
            removal.discard_draft(_draft(transfer))


def deliver(jobs: list[tuple[Transfer, Cursor]]) -> list[Transferred]:
    """Runs on this machine, and puts results that have arrived whole in their places."""
    try:
        _sync(jobs)
    except OSError:
        discard([transfer for transfer, _ in jobs])  # A second sync would not say what was lost.
        raise
    changed: set[str] = set()
    answers = [_deliver(transfer, cursor, changed) for transfer, cursor in jobs]
    for folder in changed:
        sync(folder)
        progress()
    return answers


def _sync(jobs: list[tuple[Transfer, Cursor]]) -> None:
    arrived = (trees.walk(f"{_folder(*job)}/{whole_name()}") for job in jobs)
    some = list(islice(chain.from_iterable(arrived), _FEW + 1))
    if len(some) > _FEW:
        for folder in {transfer.collect_to or "" for transfer, _ in jobs}:
            sync_file_system(folder)
    else:
        for path in (path for _, path, status in some if not stat.S_ISLNK(status.st_mode)):
            sync(path)


def _deliver(transfer: Transfer, cursor: Cursor, changed: set[str]) -> Transferred:
    names, to = [*map(os.fsdecode, cursor.sources)], os.path.normpath(transfer.collect_to or "")
    folder, untouched = _folder(transfer, cursor), set(map(os.fsdecode, cursor.untouched))
    try:
        for name in names:
            if removal.DRAFT in name or not results.is_declared(name, transfer.creates):
                return Trouble(trees.readable(f"{name} was sent, which is not one of its results"))
        # Once something has been taken out of it, it must not pass for whole.
        os.rename(f"{folder}/{whole_name()}", opened := f"{folder}/opened")
        with umask(transfer.umask):
            for position, name in enumerate(names):
                changed.update(_make_way(to, name))
                if os.path.lexists(source := f"{opened}/{position}"):  # A socket is not sent.
                    changed.update(_merge(source, to, name, untouched))
    except OSError as error:
        return collection.unwritable(error.filename2 or error.filename, error)
    finally:
        discard([transfer])
    return Collected([os.fsencode(os.path.normpath(f"{to}/{name}")) for name in names])


def _make_way(folder: str, name: str) -> Iterator[str]:
    """Makes the folders that a result lies in. Yields those that it changes."""
    for part in name.split("/")[:-1]:
        with suppress(FileExistsError):
            os.mkdir(f"{folder}/{part}")
            yield folder
        if os.path.islink(folder := f"{folder}/{part}"):
            raise OSError(errno.ELOOP, _LINKED, folder)


def _merge(top: str, to: str, top_name: str, untouched: set[str]) -> Iterator[str]:
    """Yields the folders that it changes."""
    pending = [(top, top_name)]
    while pending:
        progress()
        source, name = pending.pop()
        final = os.path.normpath(f"{to}/{name}")
        is_folder = stat.S_ISDIR(os.lstat(source).st_mode)
        if name == "." and not is_folder:
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), final)
        if is_folder and name != "." and os.path.islink(final):
            raise OSError(errno.ELOOP, _LINKED, final)
        if is_folder and os.path.isdir(final):
            inside = (each for each in os.listdir(source) if not each.startswith(removal.DRAFT))
            pending += [(f"{source}/{n}", os.path.normpath(f"{name}/{n}")) for n in inside]
        elif name not in untouched or not os.path.lexists(final):
            try:
                os.rename(source, final)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) or not os.path.isdir(final):
                    raise
                pending.append((source, name))  # Another job has just brought the same folder.
            yield os.path.dirname(final)
