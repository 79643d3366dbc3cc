"""The requests and answers of the routes that list and read a job's files, and take uploads."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from jobd.wire.files import MAX_PARTS, MAX_READ
from jobd.wire.spec import END, Bounded, Path, Word
from jobd.wire.uploads import MAX_UPLOADS, MAX_WRITE

UploadId = Annotated[str, Meta(pattern=f"^[0-9a-f]{{64}}{END}")]


class ListFiles(Struct, forbid_unknown_fields=True):
    """With no `paths`, it means the declared results, or else all of a scratch directory."""

    paths: Annotated[tuple[Path, ...], Bounded] = ()  # Files, folders or patterns.


class FileView(Struct):
    path: str  # From the job's directory.
    size: int
    mode: int
    modified: float  # Seconds since 1970.
    version: str


class Listing(Struct):
    files: list[FileView]
    folders: list[str]  # The empty ones. The others follow from the files' paths.
    troubles: list[str]  # A sentence for each thing that was asked for and cannot be had.


class Part(Struct, forbid_unknown_fields=True):
    path: Path
    version: Word
    length: Annotated[int, Meta(ge=0, le=MAX_READ)]
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


class ReadFiles(Struct, forbid_unknown_fields=True):
    """The answer is these parts' bytes, one after another."""

    parts: Annotated[tuple[Part, ...], Meta(max_length=MAX_PARTS)]


class HostView(Struct):
    """By this a client tells whether it has the daemon's files."""

    name: str
    view: str  # Three words, for its boot, its root and its mounts.
    stamp_file: str
    stamp: str  # What that holds.
    python: str
    user: str  # Who the caller is there.


class HostFiles(Struct, forbid_unknown_fields=True):
    paths: Annotated[tuple[Path, ...], Meta(max_length=MAX_PARTS)]


class Uploads(Struct, forbid_unknown_fields=True):
    ids: Annotated[tuple[UploadId, ...], Meta(max_length=MAX_UPLOADS)]


class UploadView(Struct):
    id: str
    path: str  # Of its folder. A spec's `inputs` name what is in that.
    whole: bool


class Piece(Struct, forbid_unknown_fields=True):
    upload: UploadId
    path: Path
    kind: Literal["file", "program", "folder", "link"] = "file"
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0
    length: Annotated[int, Meta(ge=0, le=MAX_WRITE)] = 0


class WriteUploads(Struct, forbid_unknown_fields=True):
    """The body's first line. These pieces' bytes follow it, one after another."""

    pieces: Annotated[tuple[Piece, ...], Meta(max_length=MAX_PARTS)]
