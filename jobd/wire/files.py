"""What both ends know about copying a job's files. Standard library only."""

import os

MAX_LISTED = 100_000
MAX_PARTS = 1000  # In one read.
MAX_READ = 8 << 20  # Bytes, in one read.


def version(status: os.stat_result) -> str:
    """It differs once the file has been written to or replaced."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def view_of_files() -> str:
    """Two processes with the same one mean the same file by every path. It is "" if unknown."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot, root = file.read().strip(), os.stat("/")
        return f"{boot} {root.st_dev}:{root.st_ino} {os.readlink('/proc/self/ns/mnt')}"
    except OSError:
        return ""
