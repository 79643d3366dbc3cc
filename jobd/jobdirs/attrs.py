"""A job's attribute file: `key=value` lines. Standard library only, since runners import it."""

import codecs
import errno
import os
import re
import stat
from collections.abc import Mapping
from typing import NamedTuple

from jobd.jobdirs.files import replace_file
from jobd.wire.limits import MAX_ATTR_KEY, MAX_ATTR_VALUE, MAX_ATTRS, MAX_ATTRS_SIZE

_LINE_END = re.compile(r"\r\n?|\n")
# Told by how the file starts: a byte-order mark, or the zeros beside a first letter. They are
# looked up now, since a runner may be unable to load a codec once it is the job's owner.
_WIDE_ENCODINGS = (
    (re.compile(rb"(\xff\xfe|[^\0]\0)\0\0"), codecs.lookup("utf-32-le")),
    (re.compile(rb"\0\0(\xfe\xff|\0[^\0])"), codecs.lookup("utf-32-be")),
    (re.compile(rb"\xff\xfe|[^\0]\0"), codecs.lookup("utf-16-le")),
    (re.compile(rb"\xfe\xff|\0[^\0]"), codecs.lookup("utf-16-be")),
)
_WINDOWS = codecs.lookup("cp1252")


class Reading(NamedTuple):
    values: dict[str, str] | None  # None if there is no file. An empty value removes its key.
    trouble: str | None = None  # What was left out, and why.


_ABSENT = Reading(None)
_NOT_A_FILE = Reading({}, "the attribute file is not a regular file")


def read(path: str) -> Reading:
    """Raises OSError only for a fault of the file system, never for what a job did."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return _ABSENT
    except PermissionError:
        return Reading({}, "the attribute file may not be read by its owner")
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENXIO):  # A link, or a socket.
            return _NOT_A_FILE
        raise
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            return _NOT_A_FILE
        if status.st_size <= MAX_ATTRS_SIZE:
            return parse(os.read(file, MAX_ATTRS_SIZE))
        # A job that keeps appending has its news at the end. No wide character is cut in two.
        start = (status.st_size - MAX_ATTRS_SIZE + 3) // 4 * 4
        lines = _lines(os.pread(file, MAX_ATTRS_SIZE, start), head=os.pread(file, 4, 0))
    finally:
        os.close(file)
    trouble = f"the attribute file is over {MAX_ATTRS_SIZE // 1024} KiB, so only its end was read"
    return Reading(_understand(lines[1:]).values, trouble)


def parse(data: bytes) -> Reading:
    return _understand(_lines(data, head=data[:4]))


def update(path: str, changes: Mapping[str, str]) -> None:
    """Lays `changes` over the file, where an empty value removes its key. Raises OSError."""
    before = read(path).values or {}
    after = {key: value for key, value in (before | dict(changes)).items() if value}
    # A needless rename could lose what the job is writing at this moment.
    if any(before.get(key, "") != value for key, value in changes.items()):
        lines = (_LINE_END.sub(" ", f"{key}={value}") + "\n" for key, value in after.items())
        replace_file(path, "".join(lines).encode(errors="replace"))


def _lines(data: bytes, head: bytes) -> list[str]:
    for start, codec in _WIDE_ENCODINGS:
        if start.match(head):
            return _LINE_END.split(codec.decode(data, "replace")[0])
    # Each by itself, since different programs may have appended them.
    return [_decode(line) for line in data.splitlines()]


def _decode(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return _WINDOWS.decode(line, "replace")[0]


def _understand(lines: list[str]) -> Reading:
    values: dict[str, str] = {}
    troubles = []
    for number, raw in enumerate(lines, 1):
        line = raw.lstrip("\ufeff").strip()
        if not line or line.startswith("#"):
            continue
        key, equals, value = (part.strip() for part in line.partition("="))
        if key.lower() == "progress":  # The one key that means something to jobd.
            key, value = "progress", value.partition("#")[0].strip(" \t\"'")
        if why := _objection(key, value, values) if equals else "it is not key=value":
            troubles.append(f"line {number} of the attribute file was left out: {why}")
        else:
            values[key] = value
    if len(troubles) > 1:
        return Reading(values, f"{troubles[0]} (and {len(troubles) - 1} more)")
    return Reading(values, troubles[0] if troubles else None)


def _objection(key: str, value: str, earlier: Mapping[str, str]) -> str | None:
    if not key:
        return "it has no key"
    if not key.isprintable() or "\0" in value:
        return "it is not text"
    if len(key) > MAX_ATTR_KEY:
        return f"its key is over {MAX_ATTR_KEY} characters"
    if len(value.encode()) > MAX_ATTR_VALUE:
        return f"its value is over {MAX_ATTR_VALUE // 1024} KiB"
    if len(earlier) >= MAX_ATTRS and key not in earlier:
        return f"there are more than {MAX_ATTRS} keys"
    return None
