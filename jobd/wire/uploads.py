"""What both ends know about uploads. Standard library only.

An upload is a folder, and its id is a digest of all that it holds. So one that is unchanged is not
sent again and keeps its path, by which `resume` knows the job.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator

MAX_UPLOADS = 1000  # In one request.
MAX_WRITE = 8 << 20  # Bytes, in one request.
MAX_ENTRIES = 100_000  # In one upload.
MAX_SIZE = 100 << 30
UNUSED_SECONDS = 86400  # How long one stays that no job names.

_BLOCK = 1 << 20


class Entry:
    """`path` leads to it in the upload, and `source` on this machine."""

    def __init__(self, path: str, source: str, status: os.stat_result) -> None:
        self.path, self.source, self.size, self.target = path, source, 0, b""
        if stat.S_ISDIR(status.st_mode):
            self.kind = "folder"
        elif stat.S_ISLNK(status.st_mode):
            self.kind, self.target = "link", os.fsencode(os.readlink(source))
            self.size = len(self.target)
        elif stat.S_ISREG(status.st_mode):
            self.kind, self.size = "program" if status.st_mode & 0o111 else "file", status.st_size
        else:
            raise OSError(0, "it is not a file, a directory or a link", source)

    def blocks(self) -> Iterator[bytes]:
        """An empty entry has one, which is empty."""
        if self.kind in ("folder", "link"):
            yield self.target
            return
        with open(self.source, "rb") as file:
            yield file.read(_BLOCK)
            while block := file.read(_BLOCK):
                yield block


def entries(sources: dict[str, str]) -> list[Entry]:
    """All that lies in those, by path in the upload. Only they themselves are followed if links."""
    found: dict[str, Entry] = {}
    pending = [Entry(path, source, os.stat(source)) for path, source in sources.items()]
    size = 0
    while pending:
        entry = pending.pop()
        found[entry.path], size = entry, size + entry.size
        if len(found) > MAX_ENTRIES or size > MAX_SIZE:
            limits = f"{MAX_ENTRIES:,} files and folders, and {MAX_SIZE >> 30} GiB"
            raise OSError(0, f"an upload may hold {limits}", entry.source)
        for name in os.listdir(entry.source) if entry.kind == "folder" else ():
            source = f"{entry.source}/{name}"
            pending.append(Entry(f"{entry.path}/{name}", source, os.lstat(source)))
    return sorted(found.values(), key=lambda each: os.fsencode(each.path))


def digest(held: Iterable[Entry], on_progress: Callable[[], None] = lambda: None) -> str:
    whole = hashlib.sha256()
    for entry in held:
        contents = hashlib.sha256()
        for block in entry.blocks():
            contents.update(block)
            on_progress()
        whole.update(os.fsencode(f"{entry.kind} {contents.hexdigest()} {entry.path}\0"))
    return whole.hexdigest()
