"""Looking into job directories: leaving word, voiding, probing the lock and reading markers."""

import errno
import fcntl
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import msgspec
from msgspec.structs import replace

from jobd.host.agent import fenced, progress
from jobd.jobdirs import attrs, caches, stamp
from jobd.jobdirs.files import sync
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.markerfiles import (
    ATTRS,
    CANCEL,
    EXITED,
    FAILED,
    KILLED,
    LOCK,
    NEAR_LIMIT,
    REQUEUED,
    STARTED,
    VACATE,
    read_fields,
    read_note,
    take_claim,
)
from jobd.jobdirs.records import Claim, Exit, Inspection, Maker, Markers, Trouble
from jobd.wire.views import Usage

_UNREADABLE = Claim(Maker.FRAME)
_READ = (STARTED, EXITED, FAILED, KILLED, ATTRS, REQUEUED)
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_NO_LOCK_FILE = (errno.ENOENT, errno.EISDIR, errno.ELOOP, errno.ENXIO)
_SYNCS_AT_ONCE = 32
_MAX_NUMBER = 1 << 62
_YEAR_3000 = 32_503_680_000


def inspect(layout: Layout, inspections: list[Inspection]) -> list[Markers | Trouble]:
    """One answer for each, in order. A claim that it took is on the disk when it returns."""
    stamp.check(layout)
    answers: list[Markers | Trouble] = []
    voided: dict[int, str] = {}
    own_cache_time = cache(lambda: caches.cache_time(caches.own_mounts()))
    for inspection in inspections:
        job_dir = layout.job_dir(inspection.job, inspection.token)
        try:
            markers = _inspect(job_dir, inspection, own_cache_time)
            markers = _with_attrs(layout, inspection, markers)
        except OSError as error:
            answers.append(Trouble(f"cannot inspect {job_dir}: {error.strerror}"))
        else:
            # Also when an earlier call took it, since that one may have died before its sync.
            if inspection.take_claim and markers.claim and markers.claim.maker is Maker.DAEMON:
                voided[len(answers)] = job_dir
            answers.append(markers)
        progress()
    if voided:
        # Syncs that wait at the same time share one commit of the file system's journal.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            for position, trouble in zip(voided, pool.map(_sync, voided.values()), strict=True):
                answers[position] = trouble or answers[position]
                progress()
    # Had the mount gone meanwhile, every directory would seem to have vanished.
    stamp.verify(layout.root, layout.stamp)
    return answers


def _inspect(job_dir: str, inspection: Inspection, own_cache_time: Callable[[], float]) -> Markers:
    try:
        os.close(os.open(job_dir, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
    except (FileNotFoundError, NotADirectoryError):
        return Markers(_UNREADABLE, False if inspection.probe_lock else None, lockless=True)
    if inspection.cancel:
        _leave_word(job_dir, CANCEL)
    if inspection.near_limit:
        _leave_word(job_dir, NEAR_LIMIT)
    if inspection.vacate:
        _leave_word(job_dir, VACATE)
    if inspection.take_claim and STARTED not in _listed(job_dir):
        take_claim(job_dir, {"maker": Maker.DAEMON, "seal": inspection.seal})
    held = _probe(job_dir) if inspection.probe_lock else False
    ended = None
    if EXITED in (names := _listed(job_dir)):
        ended = _exit(read_fields(job_dir, EXITED), own_cache_time())
        names = _listed(job_dir)  # The exit is written last, so now all the rest is there.
    notes = {name: read_note(job_dir, name) for name in (FAILED, KILLED) if name in names}
    if None in notes.values():
        ended = None  # This host still takes the note for missing, and it may spell failure.
    started = read_fields(job_dir, STARTED) if STARTED in names else None
    claim = None if started is None else _claim(started)
    void = claim is not None and claim.maker is Maker.DAEMON
    imitated = void and (started or {}).get("seal", "") != inspection.seal
    if imitated or (ended and (claim is None or void)):
        claim = _UNREADABLE  # It ran, and then lost its claim. Calling it void would run it twice.
    return Markers(
        claim=claim,
        lock_held=bool(held) if inspection.probe_lock else None,
        exit=ended,
        failed=notes.get(FAILED),
        killed=notes.get(KILLED),
        lockless=held is None or (started or {}).get("locked") == "no",
        requeued=REQUEUED in names,
    )


def _with_attrs(layout: Layout, inspection: Inspection, markers: Markers) -> Markers:
    """Comes after the markers, so that an exit is never seen without the job's last words."""
    path, changes, failure = layout.attrs(inspection.job), inspection.set_attrs, None
    job_dir, paths = layout.job_dir(inspection.job, inspection.token), [path]
    if markers.exit and ATTRS in _listed(job_dir):
        # The frame's link to the same file, under a name of which no host has an old view.
        paths.append(f"{job_dir}/{ATTRS}")
    elif markers.exit or changes:
        caches.refresh(path)
    if changes:
        try:
            for each in paths:
                attrs.update(fenced(each), changes)
        except OSError as error:  # The job's end must still be seen.
            failure = f"cannot write the attribute file: {error.strerror}"
    values, trouble = attrs.read(paths[-1])
    # The daemon merges what it is told, so a key that is merely missing would stay.
    if removed := {key: "" for key, value in changes.items() if not value}:
        values = removed | (values or {})
    return replace(markers, attrs=values, attrs_trouble=failure or trouble)


def _listed(job_dir: str) -> set[str]:
    """The markers that are there. Only those are opened.

    A host remembers a name that it looked up too early as missing, but it lists afresh.
    """
    with os.scandir(job_dir) as entries:
        return {entry.name for entry in entries if entry.name in _READ}


def _leave_word(job_dir: str, marker: str) -> None:
    try:
        os.close(os.open(f"{job_dir}/{marker}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        # The job that filled the disk must still be seen to end. The driver can still cancel it.
        if error.errno not in (errno.EEXIST, errno.ENOSPC, errno.EDQUOT):
            raise


def _probe(job_dir: str) -> bool | None:
    """Whether anything holds the lock, or None where there is no lock to test."""
    try:
        # For writing, since NFS grants an exclusive lock to no other kind of descriptor.
        lock = os.open(f"{job_dir}/{LOCK}", os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in _NO_LOCK_FILE:
            return None  # If a job removed it, that job may still hold it.
        raise
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return None
        raise
    finally:
        os.close(lock)
    return False


def _sync(job_dir: str) -> Trouble | None:
    try:
        sync(f"{job_dir}/{STARTED}")
        sync(job_dir)
    except OSError as error:
        return Trouble(f"cannot make the claim in {job_dir} durable: {error.strerror}")
    return None


def _claim(fields: dict[str, str]) -> Claim:
    try:
        return msgspec.convert({**fields, "at": _number(fields, "at")}, Claim, strict=False)
    except msgspec.ValidationError:
        return _UNREADABLE


def _exit(fields: dict[str, str] | None, own_cache_time: float) -> Exit | None:
    if not fields:
        return None
    rss = _number(fields, "max_rss_bytes")
    usage = Usage(
        cpu_seconds=_number(fields, "cpu_seconds"),
        wall_seconds=_number(fields, "wall_seconds"),
        max_rss_bytes=None if rss is None else int(rss),
    )
    cache_time = None
    if mounts := fields.get("mounts"):
        cache_time = max(caches.cache_time(mounts.split("\n")), own_cache_time)
    worked_out = {"usage": usage, "at": _number(fields, "at"), "cache_time": cache_time}
    try:
        ended = msgspec.convert(fields | worked_out, Exit, strict=False)
    except msgspec.ValidationError:
        return None
    has_cause = ended.stopped or ended.error or ended.noticed
    if ended.code is None and ended.signal is None and not has_cause:
        return None
    return ended if 0 <= (ended.code or 0) <= 255 and 0 <= (ended.signal or 0) <= 127 else None


def _number(fields: dict[str, str], key: str) -> float | None:
    """A figure that is only for showing, so a bad one does not spoil its marker."""
    with suppress(KeyError, ValueError):
        value = float(fields[key])
        if 0 <= value < (_YEAR_3000 if key == "at" else _MAX_NUMBER):
            return value
    return None
