"""Knowing a process for what it is. Standard library only, since runners import it."""

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    """What /proc said at one moment. Within a boot, `pid` and `start` name one process for good."""

    pid: int
    start: int  # Clock ticks since the boot.
    parent: int
    group: int
    session: int
    rss: int  # Bytes.
    alive: bool  # False for a zombie.


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def find(pid: int) -> Process | None:
    # The name comes before these fields, and may itself hold spaces and brackets.
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    parent, group, session = map(int, fields[1:4])
    # A process whose first thread has exited shows as a zombie while the others work on.
    alive = fields[0] not in b"ZX" or int(fields[17]) > 1
    rss = int(fields[21]) * _PAGE_SIZE
    return Process(pid, int(fields[19]), parent, group, session, rss, alive)


def everything() -> list[Process]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [process for pid in pids if (process := find(pid))]


def descendants(pids: Iterable[int]) -> list[Process]:
    """Parents come before their children. One that is born or orphaned meanwhile may be missed."""
    children = _children_finder()
    pending = list(pids)
    found: dict[int, Process] = {}
    while pending:
        for child in children(pending.pop()):
            if child.pid not in found:
                found[child.pid] = child
                pending.append(child.pid)
    return list(found.values())


def _children_finder() -> Callable[[int], list[Process]]:
    if os.path.exists("/proc/thread-self/children"):
        return _listed_children
    # This kernel keeps no such lists, so every process has to be read.
    by_parent = defaultdict[int, list[Process]](list)
    for process in everything():
        by_parent[process.parent].append(process)
    return by_parent.__getitem__


def _listed_children(pid: int) -> list[Process]:
    threads = _list(pid, "task")
    listed = b" ".join(_read(pid, f"task/{thread}/children") for thread in threads).split()
    return [child for number in listed if (child := find(int(number))) and child.parent == pid]


def find_again(pid: int, start: int) -> Process | None:
    """That very process, and not a later one with its number."""
    process = find(pid)
    return process if process and process.start == start else None


def send(process: Process, *signals: int) -> None:
    """Signals that very process, if it is still there and may be signalled."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        # The open folder stands for one process for good. A look after the opening proves which.
        folder = os.open(f"/proc/{process.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for number in signals:
                if find_again(process.pid, process.start):
                    _signal(folder, process.pid, number)
        finally:
            os.close(folder)


def _signal(folder: int, pid: int, number: int) -> None:
    try:
        signal.pidfd_send_signal(folder, number)
    except ProcessLookupError:
        raise
    except (AttributeError, OSError):
        # Linux before 5.1 lacks the call, as do some builds of Python, and sandboxes refuse it.
        # To miss, this needs the kernel to have gone through all its pids since the look.
        os.kill(pid, number)


def owner(pid: int) -> int | None:
    """The real uid."""
    return _number_after(b"\nUid:", _read(pid, "status"))


def environment(pid: int) -> list[bytes]:
    """The NAME=VALUE entries that it was started with."""
    return _read(pid, "environ").split(b"\0")


def open_files(pid: int) -> list[str]:
    paths = []
    for number in _list(pid, "fd"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            paths.append(os.readlink(f"/proc/{pid}/fd/{number}"))
    return paths


def memory_share(process: Process) -> int:
    """Resident bytes, with each shared page divided among its users. Dearer to read than `rss`."""
    kilobytes = _number_after(b"\nPss:", _read(process.pid, "smaps_rollup"))
    return 0 if kilobytes is None else kilobytes * 1024


def become_subreaper() -> None:
    """Orphans below this process now become its children, so none can slip away."""
    import ctypes  # Slow to load, and of no use to the daemon.

    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *arguments):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _number_after(label: bytes, text: bytes) -> int | None:
    rest = text.partition(label)[2]
    return int(rest.split(maxsplit=1)[0]) if rest else None


# In these two, other errors are raised: running out of descriptors must not read as "gone".


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _list(pid: int, name: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/{name}")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
