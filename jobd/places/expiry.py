"""Removing what has lain unused in the caches at the far end. This runs there."""

import os
import sys
from contextlib import suppress
from re import fullmatch

from jobd.jobdirs import removal
from jobd.places.far_boot import CACHE

# As `shipping` and `far_boot` name them. Other things share their folder.
_BUNDLE = r"(jobd|msgspec)-[0-9a-f]{20}|draft-\w{8}"


def expire_code(age: float) -> None:
    """Every link marks its own bundles as in use here, so none goes under any daemon's agents."""
    cache = os.path.expanduser(CACHE)
    for path in sys.path:
        if os.path.dirname(path) == cache:
            os.utime(path)
    expire(cache, age, _BUNDLE)


def expire(folder: str, age: float, pattern: str = ".*") -> None:
    """Removes each thing with such a name that nothing has marked for so many seconds."""
    os.utime(folder)
    cutoff = os.stat(folder).st_mtime - age  # By the file server's clock, which set the others.
    for name in os.listdir(folder):
        path = f"{folder}/{name}"
        with suppress(FileNotFoundError):
            if name.startswith(removal.DRAFT):
                removal.discard_draft(path)
            elif fullmatch(pattern, name) and os.lstat(path).st_mtime < cutoff:
                # It goes in one step, so that nobody takes the half of it for the whole.
                os.rename(path, gone := f"{folder}/{removal.DRAFT}{name}")
                if os.lstat(gone).st_mtime < cutoff:
                    removal.discard_draft(gone)
                else:  # Someone came to use it just then.
                    os.rename(gone, path)
