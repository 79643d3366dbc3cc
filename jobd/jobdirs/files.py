"""Making private files and folders, and knowing a folder again."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_libc = ctypes.CDLL(None, use_errno=True)
_statx = getattr(_libc, "statx", None)
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _AT_STATX_FORCE_SYNC = 0x100, 0x1000, 0x2000
_STATX_TYPE, _STATX_INO, _STATX_SIZE, _STATX_BTIME = 0x1, 0x100, 0x200, 0x800
_STATX_BASIC_STATS = 0x7FF
# Of `struct statx`: mask, mode, inode, and the birth time's seconds and nanoseconds.
_STATX = struct.Struct("=I24xH2xQ40xqI164x")


def make_folder(path: str, home: str) -> None:
    """Makes it, and its parents below `home`. Whatever already has that name is left alone."""
    with suppress(FileExistsError):
        try:
            os.mkdir(path, 0o700)
        except FileNotFoundError:
            # Making `home` again could fill the mount point of a file system that just left.
            if (parent := os.path.dirname(path)) == home:
                raise
            make_folder(parent, home)
            os.mkdir(path, 0o700)


def replace_file(path: str, data: bytes, mode: int = 0o600) -> None:
    """By rename, since a shell may be part of the way through an earlier copy."""
    draft = f"{path}.{os.getpid()}.draft"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
        os.rename(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def write_at(file: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written


def sync(path: str) -> None:
    """Flushes a file, or a folder's entries, to the disk."""
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fsync(file)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems have nothing to flush.
            raise
    finally:
        os.close(file)


def sync_file_system(folder: str) -> None:
    """For thousands of files, this is many times quicker than flushing each."""
    file = os.open(folder, os.O_RDONLY)
    try:
        if _libc.syncfs(file):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    finally:
        os.close(file)


@contextmanager
def umask(mask: int) -> Iterator[None]:
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def fetch_size(file: int) -> int:
    """Asks the file server, where the kernel can, since reads stop at the size that it knows."""
    if _statx:
        answer = ctypes.create_string_buffer(_STATX.size)
        _statx(file, b"", _AT_EMPTY_PATH | _AT_STATX_FORCE_SYNC, _STATX_SIZE, answer)
    return os.fstat(file).st_size


def fresh_status(path: str) -> os.stat_result:
    """As `os.lstat`, but it asks the file server, and not this host's cache."""
    if _statx:
        answer = ctypes.create_string_buffer(_STATX.size)
        flags = _AT_SYMLINK_NOFOLLOW | _AT_STATX_FORCE_SYNC
        _statx(_AT_FDCWD, os.fsencode(path), flags, _STATX_BASIC_STATS, answer)
    return os.lstat(path)


def identify(path: str, parent: int = _AT_FDCWD) -> str | None:
    """A folder's inode number and birth time, or None for anything else, such as a link.

    The device number is left out because it can change at each mount. The birth time, where the
    file system has one, tells a folder from a later one that was given the same inode.
    """
    answer = ctypes.create_string_buffer(_STATX.size)
    wanted = _STATX_TYPE | _STATX_INO | _STATX_BTIME
    if _statx and _statx(parent, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, wanted, answer) == 0:
        given, mode, inode, seconds, nanoseconds = _STATX.unpack(answer)
        birth = f"{seconds}.{nanoseconds:09}" if given & _STATX_BTIME else ""
    else:  # An old system, or an error that this will raise properly.
        status = os.lstat(path, dir_fd=parent)
        mode, inode, birth = status.st_mode, status.st_ino, ""
    return f"{inode}:{birth}" if stat.S_ISDIR(mode) else None


def same_identity(one: str, other: str) -> bool:
    """Birth times count only if both have one, since an upgrade can start to report them."""
    inode, _, birth = one.partition(":")
    other_inode, _, other_birth = other.partition(":")
    return inode == other_inode and (birth == other_birth or not birth or not other_birth)
