"""Taking in a script as people save it."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError
from jobd.drivers.registry import directive_prefix_in

MAX_SCRIPT = 16 * 1024 * 1024
_LINES_SEARCHED = 10_000


class Script(NamedTuple):
    text: str
    data: bytes
    # Named on the command line, so that the script runs from a `noexec` mount too.
    interpreter: tuple[str, ...]
    dialect: str | None  # How its batch directives begin, if it has any.
    notices: tuple[str, ...]


def read_script(text: str, encoding: str, drivers: Iterable[Driver]) -> Script:
    """Raises ValueError for one that cannot be run."""
    if len(text) > MAX_SCRIPT:
        raise ValueError("script: it is larger than 16 MiB; run it from a file instead")
    text = text.removeprefix("\ufeff").removeprefix("\xef\xbb\xbf")
    notices = []
    # Judged by the first line, since a script with Unix line ends may hold a CR on purpose.
    if (end := re.search(r"\r\n?|\n", text)) and end[0] != "\n":
        text = text.replace(end[0], "\n")
        notices.append("the script has DOS or old Mac line ends; jobd's copy has Unix ones")
    if not text.strip():
        raise ValueError("script: it is empty")
    if text.lstrip().startswith("#!"):
        text = text.lstrip()
    first_line = text.partition("\n")[0]
    if "\0" in first_line:
        raise ValueError("script: it is not text; run a program as a command instead")
    interpreter = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    try:
        data = text.encode(encoding)
    except UnicodeEncodeError:
        raise ValueError(f"script: it cannot be written as {encoding}") from None
    return Script(
        text,
        data,
        tuple(interpreter or ["/bin/sh"]),
        directive_prefix_in(text, drivers),
        tuple(notices),
    )


def as_its_caller_reads(
    script: Script, env: Mapping[str, str], drivers: Iterable[Driver]
) -> Script:
    """Its directives may have a prefix that only the caller's variables tell of."""
    for driver in () if script.dialect else drivers:
        prefix = env.get(driver.capabilities.prefix_variable or "")
        if prefix and f"\n{prefix}" in f"\n{script.text}":
            return script._replace(dialect=driver.capabilities.directive_prefix)
    return script


async def line_at_fault(
    vet: Callable[[str], Awaitable[object]], script: Script, complaint: str
) -> str:
    """Such as "line 3: ": the first line without which the driver no longer has that complaint.

    Found by asking again, so that no driver or plugin has to keep count of lines.
    """
    if re.search(r"\bline [0-9]", complaint):
        return ""
    lines = script.text.split("\n", _LINES_SEARCHED)

    async def remains_without(first: int) -> bool:
        try:
            await vet("\n" * first + "\n".join(lines[first:]))
        except (ValueError, DriverError) as error:
            return str(error) == complaint
        return False

    harmless, needed = 0, len(lines)
    while needed - harmless > 1:
        middle = (harmless + needed) // 2
        harmless, needed = (middle, needed) if await remains_without(middle) else (harmless, middle)
    found = needed <= _LINES_SEARCHED and lines[needed - 1].lstrip().startswith("#")
    return f"line {needed}: " if found else ""
