"""Staging for a remote place. Inputs go to a cache there, and each job's are copied from that."""

import functools
import hashlib
import os
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from jobd.jobdirs import inputs, results, stamp, trees
from jobd.jobdirs.caches import Names
from jobd.jobdirs.copying import in_slices
from jobd.jobdirs.files import make_folder
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Cursor, Hindered, Partway, Transfer, Transferred, Trouble
from jobd.places import expiry, inbound
from jobd.places.parcels import Parcel
from jobd.places.receiving import whole_name


class Survey(Struct, frozen=True):
    """What this machine has to say of a job's files."""

    cursor: Cursor
    fault: Trouble | Hindered | None = None  # It matters only if the inputs are to be copied.
    refusal: Trouble | None = None


def parcels(cache: str, transfer: Transfer, cursor: Cursor) -> dict[str, Parcel]:
    """Those that the job waits for, by their keys."""
    return {
        key: Parcel(
            os.fsencode(f"{cache}/{key}"),
            [(os.fsencode(inputs.name_of(source)), os.fsencode(source))],
        )
        for key, source in zip(cursor.keys, transfer.inputs, strict=False)
        if key in cursor.awaited
    }


def survey(transfers: list[Transfer]) -> list[Survey]:
    """Runs on this machine. Answers for as many as there is time for."""
    names = Names()

    @functools.cache
    def look(sources: tuple[str, ...]) -> tuple[str, int]:
        return trees.survey(list(sources))

    def key(source: str) -> str:
        # Two files that were made in one tick of the clock can have the same fingerprint.
        with trees.reading(source):
            which = inputs.name_of(source), os.path.realpath(source), os.stat(source).st_ino
        return hashlib.blake2b(ascii((which, look((source,)))).encode(), digest_size=16).hexdigest()

    def work(transfer: Transfer, until: float) -> Survey:
        if transfer.cursor:
            return Survey(transfer.cursor)
        if why := results.why_uncollectable(transfer) or inbound.why_linked(transfer):
            return Survey(Cursor(0), refusal=Trouble(why))
        try:
            if why := inputs.objection(transfer, "/", names):
                return Survey(Cursor(0), Trouble(why))
            fingerprint, total = look(transfer.inputs)
            return Survey(Cursor(total, fingerprint, keys=tuple(map(key, transfer.inputs))))
        except trees.Unreadable as error:
            return Survey(Cursor(0), inputs.unreadable(error))

    return in_slices(transfers, work)


def stage(layout: Layout, cache: str, jobs: list[tuple[Transfer, Survey]]) -> list[Transferred]:
    """Runs there. A job whose inputs have yet to come is partway, and says what it awaits."""
    stamp.check(layout, make_home=True)
    make_folder(cache, layout.home)
    names = Names()
    return in_slices(jobs, lambda job, until: _stage(layout, cache, *job, until, names))


def _stage(
    layout: Layout, cache: str, transfer: Transfer, seen: Survey, until: float, names: Names
) -> Transferred:
    if seen.refusal:
        return seen.refusal
    cursor = seen.cursor
    if not transfer.cursor and not inputs.are_due(layout, transfer, cursor.fingerprint):
        return inputs.stage_one(layout, replace(transfer, inputs=(), collect_to=None), until, names)
    if seen.fault:
        return seen.fault
    if awaited := _missing(cache, cursor):
        return Partway(replace(cursor, awaited=awaited))
    cached = tuple(
        f"{cache}/{key}/{whole_name()}/{inputs.name_of(source)}"
        for key, source in zip(cursor.keys, transfer.inputs, strict=True)
    )
    if cursor.awaited:
        cursor = replace(cursor, awaited=(), copied=0)
    answer = inputs.stage_one(layout, replace(transfer, inputs=cached, cursor=cursor), until, names)
    if isinstance(answer, Trouble) and (awaited := _missing(cache, cursor)):
        return Partway(replace(cursor, awaited=awaited))  # They expired just as it began.
    return answer


def _missing(cache: str, cursor: Cursor) -> tuple[str, ...]:
    """It also marks the others as in use."""
    missing = []
    for key in dict.fromkeys(cursor.keys):
        with suppress(FileNotFoundError):
            os.utime(f"{cache}/{key}")
        if not os.path.isdir(f"{cache}/{key}/{whole_name()}"):
            missing.append(key)
    return tuple(missing)


def expire(layout: Layout, folder: str, age: float) -> None:
    """Runs there, and removes the inputs that no job has asked for in so many seconds."""
    stamp.check(layout)
    if os.path.isdir(folder):
        expiry.expire(folder, age)
