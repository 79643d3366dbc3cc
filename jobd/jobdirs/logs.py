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

# These come from a mount or a host that may recover. Clients retry them, and no other fault.
_TEMPORARY = (
    *(errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EMFILE, errno.ENFILE, errno.ENOMEM),
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ESHUTDOWN),
    *(errno.ECONNABORTED, errno.ECONNREFUSED, errno.ECONNRESET),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
)
_DAEMON_LOG = 2  # The agents that run this module inherit the daemon's stderr.


class Short(Struct, frozen=True, tag=True):
    """This host sees less of the file than the attempt left there, and may yet see more."""

    seen: int
    written: int


def read(path: str, offset: int, limit: int) -> bytes | Trouble:
    """Returns up to `limit` bytes. A file that the job has not made yet reads as empty.

    A fault that will last is returned, and one that may pass is raised.
    """
    found = _read(path, offset, limit)
    if found is None:
        caches.refresh(path)
        found = _read(path, offset, limit)
    return found if isinstance(found, Trouble) else found[0] if found else b""


def read_live(path: str, offset: int, limit: int, job_dir: str) -> bytes | Trouble:
    """Reads a live attempt's output, which is empty while the file holds another run's."""
    truncates = offset == 0 and "truncates" in (read_fields(job_dir, STARTED) or {})
    if truncates and {OPENED, EXITED}.isdisjoint(os.listdir(job_dir)):
        return b""
    return read(path, offset, limit)


def read_ended(
    path: str, offset: int, limit: int, job_dir: str, stream: str
) -> bytes | Trouble | Short:
    """Reads the output of an attempt that has just ended. Only its true end reads as empty."""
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
    """Returns the bytes and the file's size, or None if it seems to be missing."""
    try:
        # The check comes first, since even opening can act on a device or release a pipe's writer.
        if objection := _why_not_output(os.stat(path)):
            return Trouble(f"cannot read {path}: {objection}")
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            # The open file is checked as well, since the job may have swapped a link meanwhile.
            if objection := _why_not_output(os.fstat(file)):
                return Trouble(f"cannot read {path}: {objection}")
            size = fetch_size(file)
            return os.pread(file, limit, offset), size
        finally:
            os.close(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno in _TEMPORARY:
            raise ValueError(error.strerror) from None
        return Trouble(f"cannot read {path}: {error.strerror}")


def _why_not_output(file: os.stat_result) -> str | None:
    """It judges the file and not its name, since any link can lead to /dev/stderr or /proc/self."""
    if stat.S_ISDIR(file.st_mode):
        return "it is a directory, not a regular file"
    if not stat.S_ISREG(file.st_mode):
        return "it is not a regular file"
    if file.st_dev == os.stat("/proc/self").st_dev or os.path.samestat(file, os.fstat(_DAEMON_LOG)):
        return "it leads to the daemon's own log or into /proc, and not to a job's output"
    return None


def _written(job_dir: str, stream: str) -> int:
    """The file's size as the frame last saw it. Other nodes may have added to that."""
    size = (read_fields(job_dir, EXITED) or {}).get(f"{stream}_bytes", "")
    return int(size) if size.isdecimal() and len(size) < 20 else 0


def _is_on_a_network_mount(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return network_file_system(path) is not None
