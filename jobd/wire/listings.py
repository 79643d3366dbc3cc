"""The requests and answers of the routes that list and read a job's files."""

from typing import Annotated

from msgspec import Meta, Struct

from jobd.wire.files import MAX_PARTS, MAX_READ
from jobd.wire.spec import Bounded, Path, Word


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
