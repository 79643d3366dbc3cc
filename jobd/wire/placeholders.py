"""The little language of `{id}`, `{index}`, `{attempt}` and `{env:NAME}`.

Text passes through stages: the command line fills in a row's cells, the daemon the job's numbers,
and the node its variables. Each stage takes only its own words, and a second pair of braces round
one of them makes it literal.
"""

import re
from collections.abc import Iterator, Mapping

NUMBERS = "id|index|attempt"
VARIABLE = "env:[A-Za-z_][A-Za-z0-9_]*"


def pieces(text: str, words: str) -> Iterator[tuple[str, str | None]]:
    """Literal text, each piece with the placeholder after it. `words` is a regular expression."""
    literal, at = "", 0
    for found in re.finditer(rf"\{{({words})\}}", text):
        start, end = found.span()
        if start > at and text[start - 1] == "{" and text[end : end + 1] == "}":
            literal, at = literal + text[at : start - 1] + found[0], end + 1
        else:
            yield literal + text[at:start], found[1]
            literal, at = "", end
    yield literal + text[at:], None


def escape(text: str) -> str:
    """What the daemon and the node will turn into exactly this text."""
    return re.sub(rf"\{{(?:{NUMBERS}|{VARIABLE})\}}", r"{\g<0>}", text) if "{" in text else text


def with_numbers(text: str, job: int | str, attempt: int, index: int | None) -> str:
    if "{" not in text:
        return text
    values: Mapping[str | None, object] = {"id": job, "attempt": attempt, "index": index or 0}
    return "".join(f"{literal}{values.get(word, '')}" for literal, word in pieces(text, NUMBERS))
