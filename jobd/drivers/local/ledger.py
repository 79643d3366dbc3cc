"""Which runners exist and what each is running, kept where jobs cannot write.

A runner makes its own entry before it gives up the daemon's rights. The name says which process
it is, and the first line which attempt it has in hand. Nothing is synced, since no runner
outlives a boot. Standard library only, since runners import it.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from jobd.drivers.local.protocol import VERSION, Order
from jobd.host.processes import boot_id
from jobd.jobdirs.markerfiles import ID_VARIABLES

_SUFFIX = ".runner"


class Record(NamedTuple):
    """Every version of jobd must be able to read the fields that have no default."""

    version: int  # Of the protocol that the runner speaks.
    job: int
    token: str
    cpus: int
    memory: int
    devices: tuple[str, ...]
    cgroup: str | None
    suspended: bool
    native_ids: Sequence[str] = ()  # As NAME=VALUE, if it was submitted from inside a batch job.

    @classmethod
    def of(cls, order: Order, cgroup: str | None = None, suspended: bool = False) -> "Record":
        share = order["cpus"], order["memory"], order["devices"]
        sources = order["env"], order["base_env"]
        ids = [f"{name}={env[name]}" for env in sources for name in ID_VARIABLES if name in env]
        return cls(VERSION, order["job"], order["token"], *share, cgroup, suspended, ids)


class Entry(NamedTuple):
    folder: str
    pid: int
    start: int
    uid: int

    @property
    def name(self) -> str:
        return f"{self.pid}-{self.start}-{self.uid}"

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}{_SUFFIX}"

    @property
    def socket(self) -> str:
        """Where the runner listens for a later daemon."""
        return f"{self.folder}/{self.name}.sock"

    def read(self) -> Record | None:
        """None if the runner has no attempt. Raises OSError or ValueError if that is not known."""
        line = self._first_line()
        while (again := self._first_line()) != line:  # A read can overlap the runner's write.
            line = again
        if not line:
            return None
        try:
            fields = json.loads(line)
            return Record(**{name: fields[name] for name in Record._fields if name in fields})
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self.path} is damaged") from None

    def is_missing(self) -> bool:
        return not os.path.exists(self.path)

    def remove(self) -> None:
        for path in (self.socket, self.path):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _first_line(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                return file.readline().strip()
        except FileNotFoundError:
            return b""


class Pen:
    """A runner's means of writing its entry, with one system call for each change."""

    def __init__(self, entry: Entry, cgroup: str | None) -> None:
        self._file = os.open(entry.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._cgroup = cgroup

    def write(self, order: Order, *, suspended: bool = False) -> None:
        record = Record.of(order, self._cgroup, suspended)
        os.pwrite(self._file, json.dumps(record._asdict()).encode() + b"\n", 0)

    def clear(self) -> None:
        os.pwrite(self._file, b"\n", 0)


def open_folder(state_dir: str) -> str:
    """Makes the folder for this boot's entries, and removes those of this host's earlier boots.

    Other hosts' folders stay: a home directory may be shared, and their runners alive.
    """
    host = os.uname().nodename
    names = os.listdir(state_dir) if os.path.isdir(state_dir) else []
    # Looked up by the boot alone, since a host can be renamed while it runs.
    current = next((name for name in names if name.startswith(boot_id())), f"{boot_id()}@{host}")
    for name in names:
        if name != current and name.endswith(f"@{host}"):
            for file in os.listdir(f"{state_dir}/{name}"):
                os.unlink(f"{state_dir}/{name}/{file}")
            os.rmdir(f"{state_dir}/{name}")
    os.makedirs(f"{state_dir}/{current}", mode=0o700, exist_ok=True)
    return f"{state_dir}/{current}"


def entries(folder: str) -> list[Entry]:
    names = (name.removesuffix(_SUFFIX) for name in os.listdir(folder) if name.endswith(_SUFFIX))
    return [Entry(folder, *map(int, name.split("-"))) for name in names]
