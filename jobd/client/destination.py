"""Writing fetched files below one folder, whatever names the daemon gives them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobd.client.connection import Json
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import version

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY  # Only Linux has O_PATH.


class Destination:
    """Files arrive one after another, each in order. One gets its name only when it is whole."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.whole: list[str] = []  # The paths of the files that are here now.
        self.troubles: list[str] = []
        self.failed: set[str] = set()
        self._draft = f".jobd-fetch-{os.urandom(8).hex()}"
        self._begun: str | None = None  # The file that the draft is of.

    def prepare(self, listing: Json) -> None:
        """Makes the empty folders, and notes the files that need no copy."""
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            message = f"cannot make the folder {self.folder}: {error.strerror}"
            raise JobdError(Code.REFUSED, message) from None
        for path in listing["folders"]:
            with self._noting_failure(path), self._parent(f"{path}/{self._draft}"):
                pass
        for file in listing["files"]:
            # To replace a file with a copy of itself would cut off a job that is writing to it.
            with suppress(OSError, ValueError):
                if version(os.stat(os.path.join(self.folder, file["path"]))) == file["version"]:
                    self.whole.append(file["path"])

    def write(self, parts: list[tuple[Json, int, int]], data: bytes) -> None:
        """Each part is a file of the listing, an offset and a length. `data` has their bytes."""
        rest = memoryview(data)
        for file, offset, length in parts:
            piece, rest = rest[:length], rest[length:]
            with self._noting_failure(file["path"]):
                self._write(file, offset, piece)

    def give_up(self, path: str, why: str) -> None:
        self.failed.add(path)
        self.troubles.append(why)
        if self._begun == path:
            self.drop_draft()

    def drop_draft(self) -> None:
        path, self._begun = self._begun, None
        if path is not None:
            with suppress(OSError), self._parent(path) as parent:
                os.unlink(self._draft, dir_fd=parent)

    def _write(self, file: Json, offset: int, piece: memoryview) -> None:
        path, is_last = file["path"], offset + len(piece) == file["size"]
        flags = os.O_WRONLY | os.O_NOFOLLOW | (os.O_APPEND if offset else os.O_CREAT | os.O_EXCL)
        with self._parent(path) as parent:
            self._begun = path
            mode = file["mode"] & 0o777 | 0o600
            with open(os.open(self._draft, flags, mode, dir_fd=parent), "wb") as draft:
                draft.write(piece)
                draft.flush()
                if not is_last:
                    return
                os.utime(draft.fileno(), (file["modified"], file["modified"]))
                os.fsync(draft.fileno())  # Or a power cut could leave the name with half a file.
            os.rename(self._draft, os.path.basename(path), src_dir_fd=parent, dst_dir_fd=parent)
        self._begun = None
        self.whole.append(path)

    @contextmanager
    def _parent(self, path: str) -> Iterator[int]:
        """Opens the folder that the file belongs in, making what is missing and taking no link."""
        names = path.split("/")
        if "\0" in path or not {"", ".", ".."}.isdisjoint(names):
            raise JobdError(Code.INTERNAL, f"the daemon named the file {path!r}, which is unsafe")
        folder = os.open(self.folder, _FOLDER)
        try:
            for name in names[:-1]:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                try:
                    inner = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                except NotADirectoryError as error:
                    raise OSError(error.errno, f"{name} is a link or a file") from None
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.give_up(path, f"cannot write {os.path.join(self.folder, path)}: {error.strerror}")
