"""Copying a job's inputs, and telling a bad input from a bad `jobs_dir`."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jobd.host.agent import progress

_BLOCK = 1 << 20
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class BadInput(Exception):
    """Trying again would not help."""

    def __init__(self, message: str) -> None:
        # A name inside a tree need not be UTF-8, but the message must be.
        super().__init__(os.fsencode(message).decode(errors="replace"))


def copy_inputs(inputs: Sequence[str], folder: str) -> None:
    """Copies files and trees by base name, and carries on from where an earlier call stopped.

    An input that is a link is followed. Links inside a tree are copied as links.
    """
    sources: dict[str, str] = {}
    for source in inputs:
        name = os.path.basename(os.path.normpath(source))
        if sources.setdefault(name, source) != source:
            raise BadInput(f"the inputs {sources[name]} and {source} have the same name")
        # All are looked for first, so that a mistyped one does not wait for a long copy.
        with _reading(source):
            real = os.path.realpath(source, strict=True)
        if os.path.commonpath([real, os.path.realpath(folder)]) == real:
            raise BadInput(f"the input {source} contains the job's own working directory")
    pending = [(os.path.realpath(source), f"{folder}/{name}") for name, source in sources.items()]
    while pending:
        source, target = pending.pop()
        try:
            names = _copy(source, target)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise BadInput(f"the input {source} is nested too deeply to copy") from None
            raise
        pending += [(f"{source}/{name}", f"{target}/{name}") for name in names]
        progress()


def _copy(source: str, target: str) -> list[str]:
    """Copies one entry. For a folder, answers with the names inside it."""
    with _reading(source):
        status = os.lstat(source)
        names = os.listdir(source) if stat.S_ISDIR(status.st_mode) else []
        link = os.readlink(source) if stat.S_ISLNK(status.st_mode) else None
    if stat.S_ISDIR(status.st_mode):
        with suppress(FileExistsError):
            os.mkdir(target, 0o700)
    elif link is not None:
        with suppress(FileExistsError):
            os.symlink(link, target)
    elif stat.S_ISREG(status.st_mode):
        _copy_file(source, target, status)
    else:
        raise BadInput(f"the input {source} is not a file, a directory or a link")
    return names


def _copy_file(source: str, target: str, status: os.stat_result) -> None:
    with suppress(FileNotFoundError):
        # The time is set last, so it marks a copy that is whole.
        copied = os.lstat(target)
        if (copied.st_size, copied.st_mtime_ns) == (status.st_size, status.st_mtime_ns):
            return
        os.unlink(target)
    mode = 0o700 if status.st_mode & 0o111 else 0o600
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as copy:
        for block in _blocks(source):
            copy.write(block)
            progress()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _blocks(source: str) -> Iterator[bytes]:
    with _reading(source), open(source, "rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            yield block


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        raise BadInput(f"cannot read the input {source}: {error.strerror}") from None
