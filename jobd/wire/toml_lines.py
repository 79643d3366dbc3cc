"""Finding the line of a TOML file that a complaint is about. tomllib keeps no positions."""

import re
import tomllib
from bisect import bisect_left
from contextlib import suppress
from typing import Any

from jobd.wire.text import plain_key

Key = tuple[str | int, ...]


def line_of(complaint: str, text: str) -> int | None:
    """A complaint names its setting from the outside in, as in "[backends.a] cpus: too few"."""
    lines = text.split("\n")
    count, tables = _whole_statements(lines, len(lines))
    if count < len(lines) or not (key := _named(plain_key(complaint), tables)):
        return None
    # The shortest beginning of the file that has the key ends with the statement that sets it.
    last = bisect_left(
        range(len(lines)), True, key=lambda n: _has(_whole_statements(lines, n)[1], key)
    )
    return _whole_statements(lines, last - 1)[0] + 1


def _whole_statements(lines: list[str], most: int) -> tuple[int, dict[str, Any]]:
    """How many of the first lines can be read by themselves, and what they say."""
    for count in range(most, 0, -1):
        with suppress(ValueError, RecursionError):
            return count, tomllib.loads("\n".join(lines[:count]))
    return 0, {}


def _named(complaint: str, value: object) -> Key:
    mentions = [
        (found.start(), -found.end(), name, inner)
        for name, inner in _members(value).items()
        if (found := re.search(_mention(name), complaint))
    ]
    if not mentions:
        return ()
    _, end, name, inner = min(mentions, key=lambda mention: mention[:2])
    return name, *_named(complaint[-end:], inner)


def _mention(name: str | int) -> str:
    return rf"^\[{name}\]" if isinstance(name, int) else rf"\b{re.escape(plain_key(name))}\b"


def _has(value: object, key: Key) -> bool:
    members = _members(value)
    return not key or (key[0] in members and _has(members[key[0]], key[1:]))


def _members(value: object) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}
