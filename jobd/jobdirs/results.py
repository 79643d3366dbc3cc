"""Finding a job's declared results, and telling new ones from old. No clocks are compared."""

import errno
import glob
import os
import re
from fnmatch import fnmatchcase

from msgspec import Struct

from jobd.host.agent import progress
from jobd.jobdirs import trees
from jobd.jobdirs.caches import Names
from jobd.jobdirs.files import fresh_status
from jobd.jobdirs.records import Hindered, Transfer, Trouble

# Waiting would not mend these, as it could a full disk or a file server that is away.
LASTING = (
    errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENOTEMPTY,
    errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EFBIG,
)  # fmt: skip


class Traces(Struct, frozen=True):
    """What a job that has succeeded read and wrote."""

    inputs: tuple[str, ...]
    fingerprint: str | None
    made: list[bytes]


def matches(folder: str, pattern: str, names: Names | None = None) -> list[str]:
    """What exists of one result, relative to the folder unless the pattern is absolute.

    A file that has exactly that name counts, although its name could be read as a pattern.
    """
    names, whole = names or Names(), os.path.join(folder, pattern)
    if names.exists(os.path.normpath(whole)):
        return [os.path.normpath(pattern)]
    if not (wild := re.search(r"[*?[]", pattern)):
        return []
    if not names.exists(os.path.dirname(os.path.join(folder, pattern[: wild.start()]))):
        return []
    found = glob.glob(pattern, root_dir=folder, recursive=True)
    kept: dict[str, None] = {}
    for each in sorted(map(os.path.normpath, found)):
        # `**` matches a folder and all that is in it, which is not to be copied twice.
        parts = each.split("/")
        is_inside = any("/".join(parts[:depth]) in kept for depth in range(1, len(parts)))
        if not is_inside and os.path.exists(os.path.join(folder, each)):
            kept[each] = None
    return list(kept)


def is_declared(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether `matches` could give it for one of them, inside the folder. It reads no files."""
    parts = [] if name == "." else name.split("/")
    if {"", ".", ".."}.intersection(parts) or "\0" in name:
        return False
    return any(name == each or _fits(parts, each) for each in map(os.path.normpath, patterns))


def _fits(parts: list[str], pattern: str) -> bool:
    reached = {0}  # How many of the parts the pattern so far can stand for.
    for wanted in pattern.split("/"):
        shown = {n for n, part in enumerate(parts) if part[0] != "." or wanted[:1] == "."}
        if wanted == "**":
            for n in sorted(shown):
                reached |= {n + 1} if n in reached else set()
        else:
            reached = {n + 1 for n in reached & shown if fnmatchcase(parts[n], wanted)}
    return len(parts) in reached


def fingerprints(folder: str, pattern: str, names: Names) -> dict[str, tuple[str, int]]:
    """Each match, with its fingerprint and its size."""
    found = {}
    with trees.reading(os.path.join(folder, pattern)):
        for name in matches(folder, pattern, names):
            path = os.path.normpath(os.path.join(folder, name))
            digest, size = trees.survey([path], rewritten=True)
            # A link can be made anew, and lead to the same old file.
            found[name] = f"{digest}.{fresh_status(path).st_ctime_ns:x}", size
    return found


def baseline(folder: str, transfer: Transfer, names: Names) -> list[str]:
    each = (fingerprints(folder, pattern, names).values() for pattern in transfer.creates)
    return [fingerprint for found in each for fingerprint, _ in found]


def unreadable(error: trees.Unreadable) -> Trouble | Hindered:
    message = trees.readable(f"cannot read the result {error.path}: {error.why}")
    return Trouble(message) if error.errno in LASTING else Hindered(message)


def why_uncollectable(transfer: Transfer) -> str | None:
    """Asked before the job runs, so that its work is not spent in vain."""
    if (folder := transfer.collect_to) is None:
        return None
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
        return None
    return (
        f"its results could not be collected, since {folder} is not a folder that it may write in"
    )


def what_changed(jobs: list[Traces]) -> list[str | None]:
    """For each, why it is out of date. It raises if it cannot tell."""
    names, seen = Names(), dict[tuple[str, ...], str | None]()

    def why(traces: Traces) -> str | None:
        progress()
        for path in map(os.fsdecode, traces.made):
            if not names.exists(path):
                return trees.readable(f"its result {path} is missing")
        if (inputs := traces.inputs) and inputs not in seen:
            there = all(map(names.exists, inputs))
            seen[inputs] = trees.survey(list(inputs))[0] if there else None
        if inputs and seen[inputs] != traces.fingerprint:
            return (
                f"its input {inputs[0]} has changed" if len(inputs) == 1 else "an input has changed"
            )
        return None

    return [*map(why, jobs)]
