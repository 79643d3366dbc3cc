"""Reading a job's output."""

import errno
import os
import stat

from msgspec import Struct

from jobd.host.lock import network_file_system
from jobd.jobdirs import caches
from jobd.jobdirs.files import fetch_size
from jobd.jobdirs.markerfiles import EXITED, OPENED, STARTED, read_fields
from jobd.jobdirs.records import Trouble

_LASTING = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR)


class Short(Struct, frozen=True, tag=True):
    """This host sees less of the file than the attempt left there, and may yet see more."""

    seen: int
    written: int


def read(path: str, offset: int, limit: int) -> bytes | Trouble:
    """Up to `limit` bytes. A file that the job has not made yet reads as empty.

    A fault that will last is returned, and one that may pass is raised.
    """
    found = _read(path, offset, limit)
    if found is None:
        caches.refresh(path)
        found = _read(path, offset, limit)
    return found if isinstance(found, Trouble) else found[0] if found else b""


def read_live(path: str, offset: int, limit: int, job_dir: str) -> bytes | Trouble:
    """For an attempt that may still run. It is empty while the file holds another run's output."""
    truncates = offset == 0 and "truncates" in (read_fields(job_dir, STARTED) or {})
    if truncates and {OPENED, EXITED}.isdisjoint(os.listdir(job_dir)):
        return b""
    return read(path, offset, limit)


def read_ended(
    path: str, offset: int, limit: int, job_dir: str, stream: str
) -> bytes | Trouble | Short:
    """For an attempt that has just ended. It is empty only at the true end of the output."""
    caches.refresh(path)
    found = _read(path, offset, limit)
    if isinstance(found, Trouble):
        return found
    data, seen = found or (b"", 0)
    if data or min(seen, offset) >= (written := _written(job_dir, stream)):
        return data
    if _is_on_a_network_mount(path):
        return Short(seen, written)
    if found is None:
        return Trouble(f"the job wrote {written} bytes to {path}, which this host does not have")
    return b""  # No cache is in the way, so the file has been changed since.


def _read(path: str, offset: int, limit: int) -> tuple[bytes, int] | Trouble | None:
    """The bytes and the file's size, or None if it seems to be missing."""
    try:
        # Before opening, since even that can act on a device or release a pipe's writer.
        if not stat.S_ISREG(os.stat(path).st_mode):
            return Trouble(f"cannot read {path}: it is not a regular file")
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            size = fetch_size(file)
            return os.pread(file, limit, offset), size
        finally:
            os.close(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno in _LASTING:
            return Trouble(f"cannot read {path}: {error.strerror}")
        raise ValueError(error.strerror) from None


def _written(job_dir: str, stream: str) -> int:
    """The file's size as the frame last saw it. Other nodes may have added to that."""
    size = (read_fields(job_dir, EXITED) or {}).get(f"{stream}_bytes", "")
    return int(size) if size.isdecimal() and len(size) < 20 else 0


def _is_on_a_network_mount(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return network_file_system(path) is not None
