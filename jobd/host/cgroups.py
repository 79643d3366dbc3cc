"""Groups in the cgroup2 hierarchy. Standard library only, since runners import it."""

import os
from contextlib import suppress


class Cgroup:
    def __init__(self, path: str) -> None:
        self.path = path

    def child(self, name: str) -> "Cgroup":
        return Cgroup(f"{self.path}/{name}")

    def why_unusable(self) -> str | None:
        """Why groups cannot be made below this one, or None if they can."""
        if not self._has("cgroup.controllers"):
            return f"{self.path} is not a cgroup2 directory"
        if not self._has("cgroup.events"):
            return f"{self.path} is the machine's root cgroup; name one below it"
        if not os.access(self.path, os.W_OK):
            return f"this user cannot write to {self.path}"
        return None

    def create(self) -> None:
        os.mkdir(self.path)

    def delegate(self, uid: int) -> None:
        """Lets that user make groups below this one, and move processes among them."""
        for path in (self.path, f"{self.path}/cgroup.procs"):
            os.chown(path, uid, -1)

    def enter(self) -> None:
        """Moves this process here. Its later children are born here."""
        self._write("cgroup.procs", 0)

    def offer_memory_control(self) -> None:
        """Lets the groups below this one have memory limits, if that can be done."""
        with suppress(OSError):  # The controller is missing, or this group holds processes.
            self._write("cgroup.subtree_control", "+memory")

    def limit_memory(self, size: int) -> None:
        self._write("memory.oom.group", 1)
        if self._has("memory.swap.max"):
            self._write("memory.swap.max", 0)
        self._write("memory.max", size)

    def ran_out_of_memory(self) -> bool:
        counts = dict(line.split() for line in self._read("memory.events").splitlines())
        return counts.get("oom_kill", "0") != "0"

    def pids(self) -> list[int]:
        """Of this group and those below it."""
        groups = (Cgroup(folder) for folder, _, _ in os.walk(self.path))
        return [int(pid) for group in groups for pid in group._read("cgroup.procs").split()]

    def kill(self) -> None:
        """Kills them all at once, which no forking outruns. Does nothing before Linux 5.14."""
        with suppress(OSError):
            self._write("cgroup.kill", 1)

    def remove(self) -> None:
        """Removes this group and those below it, except any that still hold processes."""
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)

    def _has(self, name: str) -> bool:
        return os.path.exists(f"{self.path}/{name}")

    def _read(self, name: str) -> str:
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                return file.read().decode()
        except FileNotFoundError:
            return ""

    def _write(self, name: str, value: object) -> None:
        file = os.open(f"{self.path}/{name}", os.O_WRONLY)
        try:
            os.write(file, str(value).encode())
        finally:
            os.close(file)


def own() -> Cgroup | None:
    """The group that this process is in, if cgroup2 is mounted where systemd puts it."""
    with open("/proc/self/cgroup", encoding="utf-8") as file:
        paths = [line[3:].rstrip("\n") for line in file if line.startswith("0::")]
    for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        if paths and os.path.exists(f"{mount}/cgroup.controllers"):
            return Cgroup(mount + paths[0])
    return None
