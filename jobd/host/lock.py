"""One daemon for each state directory."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "fuse")


class Locked(Exception):
    def __init__(self, message: str, elsewhere: bool) -> None:
        super().__init__(message)
        self.elsewhere = elsewhere


def network_file_system(path: str) -> str | None:
    """The type of the mount that `path` is on, if other hosts may share it."""
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            mount, _, source = line.partition(" - ")
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                kind = source.split()[0]
                return kind if kind.startswith(_NETWORK_FILE_SYSTEMS) else None
    return None


@contextmanager
def hold_lock(state_dir: str) -> Iterator[None]:
    path, here = os.path.join(state_dir, "daemon.lock"), os.uname().nodename
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            host, pid = _holder(file)
            if host not in (None, here):
                message = f"a daemon for {state_dir} runs on {host} (pid {pid}); use that host"
                raise Locked(message, elsewhere=True) from None
            message = f"a daemon for {state_dir} is already running" + (f" (pid {pid})" * bool(pid))
            raise Locked(message, elsewhere=False) from None
        host, pid = _holder(file)
        # On some shared file systems a lock does not cross hosts, so the note in it must do.
        if host not in (None, here) and network_file_system(state_dir):
            raise Locked(
                f"a daemon for {state_dir} runs on {host} (pid {pid}), or did not stop cleanly"
                f" there; use that host, or if you are sure that it has gone, delete {path}",
                elsewhere=True,
            )
        _note(file, path, json.dumps({"host": here, "pid": os.getpid()}))
        try:
            yield
        finally:
            _note(file, path, "")


def _holder(file: TextIO) -> tuple[str | None, int | None]:
    try:
        holder = json.loads(file.read())
        return holder["host"], holder["pid"]
    except (ValueError, KeyError, TypeError):
        return None, None


def _note(file: TextIO, path: str, text: str) -> None:
    try:
        os.pwrite(file.fileno(), data := text.encode(), 0)
        os.ftruncate(file.fileno(), len(data))
        os.fsync(file.fileno())
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
