"""Reading a job's output."""

import errno
import os
import stat
from collections.abc import Callable
from functools import cache, partial

from msgspec import Struct

from jobd.host.agent import progress
from jobd.host.lock import network_file_system
from jobd.jobdirs import caches
from jobd.jobdirs.files import fetch_size
from jobd.jobdirs.markerfiles import EXITED, OPENED, STARTED, read_fields
from jobd.jobdirs.records import Trouble
from jobd.jobdirs.soundings import nearest

# These come from a mount or a host that may recover. Clients retry them, and no other fault.
_TEMPORARY = (
    *(errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EMFILE, errno.ENFILE, errno.ENOMEM),
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ESHUTDOWN),
    *(errno.ECONNABORTED, errno.ECONNREFUSED, errno.ECONNRESET),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
)
_BLOCK = 64 << 10
_DAEMON_LOG = 2  # The agents that run this module inherit the daemon's stderr.


class Short(Struct, frozen=True, tag=True):
    """This host sees less of the file than the attempt left there, and may yet see more."""

    seen: int
    written: int


class File(Struct, frozen=True):
    """One stream of one attempt."""

    path: str
    job_dir: str
    stream: str
    live: bool
    just_ended: bool  # So this host may still have an old view of it.


class Part(Struct, frozen=True, tag=True):
    offset: int = 0
    data: bytes = b""
    size: int = 0  # Of the whole file.


def read(path: str, offset: int, limit: int) -> bytes | Trouble:
    """Returns up to `limit` bytes. A file that the job has not made yet reads as empty.

    A fault that will last is returned, and one that may pass is raised.
    """
    found = _read(path, offset, limit)
    if found is None:
        caches.refresh(path)
        found = _read(path, offset, limit)
    return found if isinstance(found, Trouble) else found.data if found else b""


def read_live(path: str, offset: int, limit: int, job_dir: str) -> bytes | Trouble:
    """Reads a live attempt's output, which is empty while the file holds another run's."""
    return b"" if offset == 0 and _is_another_runs(job_dir) else read(path, offset, limit)


def read_ended(
    path: str, offset: int, limit: int, job_dir: str, stream: str
) -> bytes | Trouble | Short:
    """Reads the output of an attempt that has just ended. Only its true end reads as empty."""
    caches.refresh(path)
    found = _read(path, offset, limit)
    if isinstance(found, Trouble):
        return found
    if found and found.data:
        return found.data
    seen = min(found.size, offset) if found else None
    return _shortfall(path, seen, _written(job_dir, stream)) or b""


def read_parts(
    files: list[File], lines: int | None, within: int | None, limit: int
) -> list[Part | Trouble | Short]:
    """The first `limit` bytes of each file's last `lines` lines, in its last `within` bytes."""
    start = partial(_start_of_tail, lines, within)
    # A folder is listed once, and whole, since it may hold a file for every job of a sweep.
    refresh = cache(lambda folder: caches.refresh(os.path.join(folder, "")))

    def read_part(file: File) -> Part | Trouble | Short:
        if file.live and _is_another_runs(file.job_dir):
            return Part()
        found = None if file.just_ended else _read(file.path, start, limit)
        if found is None:
            refresh(os.path.dirname(file.path))
            found = _read(file.path, start, limit)
        if isinstance(found, Trouble):
            return found
        written = _written(file.job_dir, file.stream) if file.just_ended else 0
        return _shortfall(file.path, found.size if found else None, written) or found or Part()

    parts: list[Part | Trouble | Short] = []
    for file in files:
        progress()
        try:
            parts.append(read_part(file))
        except (OSError, ValueError) as error:
            parts.append(Trouble(f"cannot read {file.path}: {error}"))
    return parts


def _start_of_tail(lines: int | None, within: int | None, file: int, size: int) -> int:
    """Reads backwards, so that the cost is that of the tail and not of the file."""
    floor = 0 if within is None else max(0, size - within)
    if not lines:
        return floor if lines is None else size
    end = size - 1  # A newline there ends the last line, and starts no other.
    while end > floor:
        start = max(floor, end - _BLOCK)
        block = os.pread(file, end - start, start)
        if (found := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - found, start
    return floor


def _is_another_runs(job_dir: str) -> bool:
    truncates = "truncates" in (read_fields(job_dir, STARTED) or {})
    return truncates and {OPENED, EXITED}.isdisjoint(os.listdir(job_dir))


def _shortfall(path: str, seen: int | None, written: int) -> Short | Trouble | None:
    """`seen` is None for a file that seems to be missing."""
    if (seen or 0) >= written:
        return None
    if _is_on_a_network_mount(path):
        return Short(seen or 0, written)
    if seen is None:
        return Trouble(f"the job wrote {written} bytes to {path}, which this host does not have")
    return None  # No cache is in the way, so the file has been changed since.


def _read(path: str, offset: int | Callable[[int, int], int], limit: int) -> Part | Trouble | None:
    """Returns None if it seems to be missing. `offset` may go by the open file and its size."""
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
            start = offset if isinstance(offset, int) else offset(file, size)
            return Part(start, os.pread(file, limit, start), size)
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
    return network_file_system(nearest(path)) is not None
