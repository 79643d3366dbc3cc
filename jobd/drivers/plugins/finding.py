"""Which plugins there are. Nothing here imports one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import entry_points

from msgspec import Struct

GROUP = "jobd.drivers"


class Source(Struct, frozen=True):
    name: str
    place: str  # An absolute path, or an entry point's `module:Class`.

    @property
    def is_file(self) -> bool:
        return os.path.isabs(self.place)

    def __str__(self) -> str:
        return f"plugin {self.name} ({self.place})"


def find_plugins(folders: Sequence[str]) -> dict[str, Source]:
    """By name. As on a PATH the first wins, and files come before entry points."""
    sources = []
    for folder in folders:
        with suppress(OSError):
            files = sorted(file for file in os.listdir(folder) if file.endswith(".py"))
            sources += [Source(file[:-3], os.path.abspath(f"{folder}/{file}")) for file in files]
    sources += [Source(point.name, point.value) for point in entry_points(group=GROUP)]
    return {source.name: source for source in reversed(sources)}
