"""What a host's mounts may hide of another host's writes, and how to look past that."""

import math
import os
import re
from contextlib import suppress

# Lustre, GPFS, CephFS and their like are not here: their servers call back what clients cache.
_CACHING = re.compile(r"nfs4?|cifs|smb3|9p|virtiofs|beegfs|pvfs2|fuse(\..*)?")
# These show the host's own state, and no job's files.
_NOT_SHARED = ("fuse.lxcfs", "fuse.gvfsd-fuse", "fuse.portal")
_NFS_DEFAULT = 60
_CANNOT_LIST = (FileNotFoundError, NotADirectoryError, PermissionError)


def own_mounts() -> list[str]:
    """This host's, as a frame reports a node's: each a type, a space, and the options."""
    with open("/proc/self/mounts", errors="replace") as mounts:
        return [" ".join(line.split(" ")[2:4]) for line in mounts]


def cache_time(mounts: list[str]) -> float:
    """The longest that any of them can show old files. It is infinite if one does not say."""
    return max(map(_cache_time_of, mounts), default=0.0)


def _cache_time_of(mount: str) -> float:
    kind, _, options = mount.partition(" ")
    if not _CACHING.fullmatch(kind) or kind in _NOT_SHARED or options.startswith("ro"):
        return 0.0
    if not kind.startswith("nfs"):
        return math.inf
    # The kernel shows these only where they differ from the default, and `noac` as zeros.
    given = dict(re.findall(r",ac(reg|dir)max=([0-9]{1,10})", options))
    return max(float(given.get(each, _NFS_DEFAULT)) for each in ("reg", "dir"))


def refresh(path: str) -> None:
    """Lists the folder as far as that name, which makes this host forget what it knew of it."""
    folder, name = os.path.split(path)
    with suppress(*_CANNOT_LIST), os.scandir(folder) as entries:
        any(entry.name == name for entry in entries)


class Names:
    """Tells whether files exist, although this host may remember their names as missing.

    It lists each folder at most once, so one serves a single call to an agent.
    """

    def __init__(self) -> None:
        self._may_be_stale = cache_time(own_mounts()) > 0
        self._listed: set[str] = set()

    def exists(self, path: str) -> bool:
        """Raises OSError if it cannot tell. A link to nothing does not exist."""
        if _exists(path):
            return True
        folder = os.path.dirname(path)
        if not self._may_be_stale or folder in self._listed or not self.exists(folder):
            return False
        self._listed.add(folder)
        refresh(f"{folder}/")
        return _exists(path)


def _exists(path: str) -> bool:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
