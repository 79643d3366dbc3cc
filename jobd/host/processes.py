"""Knowing a process for what it is. Standard library only, since runners import it."""

from functools import cache


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
