"""Staging: copying a job's inputs, and noting how its results stand before it runs."""

import errno
import os
import stat
from contextlib import suppress

from jobd.host.agent import fenced, unfenced
from jobd.jobdirs import results, stamp, trees
from jobd.jobdirs.caches import Names
from jobd.jobdirs.copying import Copier, in_slices
from jobd.jobdirs.files import make_folder
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Cursor, Hindered, Partway, Staged, Transfer, Transferred, Trouble

_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


def stage(layout: Layout, transfers: list[Transfer]) -> list[Transferred]:
    """Answers for as many as there is time for. A bad input is Trouble; a bad `jobs_dir` is not."""
    stamp.check(layout, make_home=True)
    names = Names()
    return in_slices(transfers, lambda each, until: stage_one(layout, each, until, names))


def stage_one(layout: Layout, transfer: Transfer, until: float, names: Names) -> Transferred:
    try:
        return _stage(layout, transfer, until, names)
    except trees.Unreadable as error:
        return unreadable(error)
    except OSError as error:
        return unwritable(error.errno, unfenced(str(error)))


def unwritable(number: int | None, why: str) -> Trouble | Hindered:
    if number == errno.ENAMETOOLONG:
        return Trouble("an input is nested too deeply to copy")
    lacks_room = number in (errno.ENOSPC, errno.EDQUOT)
    return Hindered(trees.readable(f"jobs_dir cannot be used: {why}"), lacks_room)


def unreadable(error: trees.Unreadable) -> Trouble | Hindered:
    message = trees.readable(f"cannot read the input {error.path}: {error.why}")
    return Hindered(message) if error.errno in _PASSING else Trouble(message)


def are_due(layout: Layout, transfer: Transfer, fingerprint: str | None) -> bool:
    """What an earlier attempt has done to its inputs stands, unless they are to be renewed.

    Without their fingerprint, it says whether they could be due.
    """
    if not transfer.inputs or not os.path.lexists(layout.workdir(transfer.job)):
        return bool(transfer.inputs)
    is_same = fingerprint and transfer.earlier and transfer.earlier.inputs == fingerprint
    return transfer.renews and not is_same


def _stage(layout: Layout, transfer: Transfer, until: float, names: Names) -> Transferred:
    if (cursor := transfer.cursor) is None and (why := results.why_uncollectable(transfer)):
        return Trouble(why)
    # `prepare` gives the copy its name once it is whole.
    folder = layout.workdir(transfer.job)
    if transfer.inputs and not os.path.lexists(folder):
        make_folder(fenced(folder := layout.staging(transfer.job)), fenced(layout.home))
    if cursor is None and are_due(layout, transfer, None):
        if why := objection(transfer, folder, names):
            return Trouble(why)
        fingerprint, total = trees.survey(list(transfer.inputs))
        if are_due(layout, transfer, fingerprint):
            cursor = Cursor(total, fingerprint)
    pairs = [(each, fenced(f"{folder}/{name_of(each)}")) for each in transfer.inputs]
    if cursor and not (copy := Copier(cursor, until)).run(pairs):
        return Partway(copy.cursor)
    try:
        before = results.baseline(transfer.cwd or folder, transfer, names)
    except trees.Unreadable as error:
        return results.unreadable(error)
    if cursor is None:
        return Staged(None, before)
    return Staged(cursor.fingerprint, before, _copies(folder, transfer, names))


def _copies(folder: str, transfer: Transfer, names: Names) -> list[str]:
    """Collecting one that the job has left alone could undo a change to its original."""
    if transfer.cwd is not None or transfer.collect_to is None:
        return []
    tops = {
        n.split("/")[0] for each in transfer.creates for n in results.matches(folder, each, names)
    }
    found = []
    for source in (each for each in transfer.inputs if {".", name_of(each)} & tops):
        for entry, _, status in trees.walk(source):
            if not stat.S_ISDIR(status.st_mode):
                with suppress(FileNotFoundError):
                    copy = trees.below(f"{folder}/{name_of(source)}", entry)
                    found.append(trees.version(os.lstat(copy)))
    return found


def name_of(source: str) -> str:
    return os.path.basename(os.path.normpath(source))


def objection(transfer: Transfer, folder: str, names: Names) -> str | None:
    """Links are followed here, since admission has seen only the paths' text."""
    sources: dict[str, str] = {}
    folder, own = os.path.realpath(folder), os.path.realpath(transfer.uploads or "/")
    every = os.path.dirname(own)
    has_uploads = transfer.uploads is not None and os.path.isdir(every)
    for source in transfer.inputs:
        if sources.setdefault(name_of(source), source) != source:
            return f"the inputs {sources[name_of(source)]} and {source} have the same name"
        with trees.reading(source):
            names.exists(source)  # A job on another host may just have made it.
            real = os.path.realpath(source, strict=True)
        if _holds(real, folder):
            return f"the input {source} contains the job's own working directory"
        if has_uploads and (_holds(real, every) or _holds(every, real)) and not _holds(own, real):
            why = "an upload is private to whoever sent it"
            return f"the input {source} leads to others' uploads, and {why}"
    return None


def _holds(folder: str, path: str) -> bool:
    return os.path.commonpath([folder, path]) == folder


def read_file(path: str, most: int) -> bytes | Trouble:
    """The start of a file that a user has named, such as a script. A pipe cannot hold it up."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode) or path == os.devnull:
                return file.read(most)
    except OSError as error:
        return Trouble(f"cannot read {path}: {error.strerror}")
    return Trouble(f"{path} is not a file")
