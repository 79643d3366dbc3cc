"""Finding the directives in a script."""

import re
from collections import namedtuple

from jobd.wire.limits import MAX_DIRECTIVE, MAX_DIRECTIVES


# A command starts a tenth faster without `typing`, so this is no NamedTuple.
class Directive(namedtuple("Directive", "line text late")):
    line: int
    text: str  # What follows the prefix.
    late: bool  # It comes after the first command, where most systems have stopped reading.


def find_directives(script: str, prefix: str) -> list[Directive]:
    """The lines that start with `prefix`, which is a regular expression."""
    start = re.compile(prefix)
    found: list[Directive] = []
    late = False
    for number, line in enumerate(script.split("\n"), 1):
        if match := start.match(line):
            if len(line) > MAX_DIRECTIVE or len(found) == MAX_DIRECTIVES:
                most = f"{MAX_DIRECTIVES:,} directives of {MAX_DIRECTIVE >> 10} KiB each"
                raise ValueError(f"line {number}: a script may have at most {most}")
            found.append(Directive(number, line[match.end() :].strip(), late))
        elif line.strip() and not line.lstrip().startswith("#"):
            late = True
    return found


def late_notices(directives: list[Directive], prefix: str) -> list[str]:
    late = [directive.line for directive in directives if directive.late]
    if not late:
        return []
    return [f"{prefix} lines after the first command are ignored, from line {late[0]} on"]


def single_line(what: str, value: str) -> str:
    """A line break would end the directive, and start another or a command."""
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise ValueError(f"the {what} {value!r} holds a line break or another control character")
    return value
