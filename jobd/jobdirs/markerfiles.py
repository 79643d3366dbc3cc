"""The marker files and their format. Standard library only, since runners import it.

A marker is a version line, `key=value` lines, and an end line. A line that starts with a space
continues the value before it. The frame writes the same.
"""

import errno
import os
import stat
from collections.abc import Mapping
from contextlib import suppress

STARTED = ".STARTED"
EXITED = ".EXITED"
FAILED = ".FAILED"
KILLED = ".KILLED"
CANCEL = ".CANCEL"
VACATE = ".VACATE"
NEAR_LIMIT = ".NEAR_LIMIT"
LOCK = ".LOCK"
ATTRS = ".ATTRS"
OPENED = ".OPENED"
REQUEUED = ".REQUEUED"

# Batch systems set these for each job, whatever it inherits from the job that submitted it.
ID_VARIABLES = (
    "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LOADL_STEP_ID", "SGE_JOB_SPOOL_DIR",
    "_CONDOR_JOB_AD",
)  # fmt: skip

_HEAD = "jobd-marker 1\n"
_END = "\nend\n"
_MAX_MARKER = 65536
_MAX_NOTE = 1024


def take_claim(job_dir: str, fields: Mapping[str, object]) -> bool:
    """False if someone else has it. Raises OSError if the directory is missing or unusable."""
    draft = _draft(job_dir, fields)
    try:
        return claim_with(draft, job_dir)
    finally:
        os.unlink(draft)


def claim_with(draft: str, job_dir: str) -> bool:
    """As `take_claim`, with a file that the caller has made by `write_new`."""
    try:
        os.link(draft, f"{job_dir}/{STARTED}")
    except FileExistsError:
        # NFS repeats a request whose reply was lost, and the repeat fails on its own link.
        return os.stat(draft).st_nlink == 2
    return True


def write_exit(job_dir: str, fields: Mapping[str, object]) -> None:
    os.rename(_draft(job_dir, fields), f"{job_dir}/{EXITED}")


def read_fields(job_dir: str, name: str) -> dict[str, str] | None:
    """None if there is no such marker, and empty if it cannot be understood."""
    data = _read(f"{job_dir}/{name}", _MAX_MARKER + 1)
    if data is None:
        return None
    text = data.decode(errors="replace")
    if len(data) > _MAX_MARKER or "\0" in text:
        return {}
    if not (text.startswith(_HEAD) and text.endswith(_END)):
        return {}
    fields = {}
    for line in text[len(_HEAD) : -len(_END)].replace("\n ", "\0").split("\n"):
        key, equals, value = line.partition("=")
        if not equals or key in fields:
            return {}
        fields[key] = value.replace("\0", "\n")
    return fields


def read_note(job_dir: str, name: str) -> str | None:
    """The reason in `.FAILED` or `.KILLED`, which may be empty. None if there is no such file."""
    data = _read(f"{job_dir}/{name}", _MAX_NOTE)
    return None if data is None else data.decode(errors="replace").strip()


def _draft(job_dir: str, fields: Mapping[str, object]) -> str:
    """Writes a marker under a name of its own, so that it can appear whole."""
    path = f"{job_dir}/.draft.{os.urandom(8).hex()}"
    try:
        write_new(path, fields)
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        raise
    return path


def write_new(path: str, fields: Mapping[str, object]) -> None:
    """Raises FileExistsError if there is such a file. After another error, part may be left."""
    lines = [
        f"{key}={value}".replace("\n", "\n ") for key, value in fields.items() if value is not None
    ]
    data = (_HEAD + "\n".join(lines) + _END).encode(errors="replace")
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)  # NFS reports a full disk only here.


def _read(path: str, limit: int) -> bytes | None:
    """None if it is absent. Anything but a regular file reads as empty; I/O errors are raised."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENXIO):  # A link, or a socket.
            return b""
        raise
    try:
        return os.read(file, limit) if stat.S_ISREG(os.fstat(file).st_mode) else b""
    finally:
        os.close(file)
