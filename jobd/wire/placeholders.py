"""The little language of `{id}`, `{index}`, `{attempt}` and `{env:NAME}`.

Text passes through stages: the command line fills in a row's cells, the daemon the job's numbers,
and the node its variables. Each stage takes only its own words, and a second pair of braces round
one of them makes it literal.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

NUMBERS = "id|index|attempt"
VARIABLE = "env:[A-Za-z_][A-Za-z0-9_]*"
ALL = f"{NUMBERS}|{VARIABLE}"
INDEX = "{index}"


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


def words_in(text: str, words: str = ALL) -> list[str]:
    return [word for _, word in pieces(text, words) if word] if "{" in text else []


def escape(text: str, words: str = ALL) -> str:
    """What the stages that take those words will turn into exactly this text."""
    return re.sub(rf"\{{(?:{words})\}}", r"{\g<0>}", text) if "{" in text else text


def spelled(parts: Iterable[tuple[str, str | None]], words: str) -> str:
    """The reverse of `pieces`. Raises ValueError for what the language cannot say."""
    wanted = list(parts)
    text = "".join(escape(part, words) + (f"{{{word}}}" if word else "") for part, word in wanted)
    if len(words_in(text, words)) != sum(word is not None for _, word in wanted):
        raise ValueError(f"the braces round a placeholder in {text!r} would make it literal")
    return text


def variable(name: str) -> str:
    """The placeholder for that variable's value where the job runs."""
    return f"{{env:{name}}}"


def variable_pieces(text: str) -> list[tuple[str, str | None]]:
    """Literal text, each piece with the name of the variable after it."""
    return [(part, word and word.removeprefix("env:")) for part, word in pieces(text, VARIABLE)]


def with_variables(
    text: str, value: Callable[[str], str], literal: Callable[[str], str] = str
) -> str:
    return "".join(
        literal(part) + (value(name) if name else "") for part, name in variable_pieces(text)
    )


def is_final(path: str) -> bool:
    """Whether the node will take it as it stands."""
    return variable_pieces(path) == [(path, None)]


def with_numbers(text: str, job: int | str, attempt: int, index: int | None) -> str:
    if "{" not in text:
        return text
    values: Mapping[str | None, object] = {"id": job, "attempt": attempt, "index": index or 0}
    return "".join(f"{literal}{values.get(word, '')}" for literal, word in pieces(text, NUMBERS))
