"""msgspec's complaints about a value, put in words for those who wrote the value."""

import re

_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bytes": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys and values",
    "null": "null",
    "datetime": "a date and time",
    "date": "a date",
    "time": "a time of day",
}
_GIVEN = _KINDS | {"int": "a number", "float": "a number with a decimal point"}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_MEMBERS = {"str": "characters", "array": "items", "object": "entries"}


def in_plain_words(complaint: str) -> str:
    if found := re.fullmatch(r"Expected `([^`]+)`, got `([^`]+)`", complaint):
        return _wrong_kind(found[1].split(" | "), found[2])
    if found := re.fullmatch(r"Expected `([^`]+)`", complaint):
        return _wrong_kind(found[1].split(" | "), None)
    if found := re.fullmatch(r"Expected `\w+` ([<>]=?) (\S+)", complaint):
        bound = found[2].removesuffix(".0")
        return f"must be {_BOUNDS[found[1]]} {f'{int(bound):,}' if bound.isdigit() else bound}"
    if re.fullmatch(r"Expected `\w+` of length >= 1", complaint):
        return "must not be empty"
    if found := re.fullmatch(r"Expected `(\w+)` of length (?:([<>]=) )?(\d+).*", complaint):
        bound = _BOUNDS.get(found[2], "exactly")
        return f"must have {bound} {int(found[3]):,} {_MEMBERS.get(found[1], 'items')}"
    if found := re.fullmatch(r"Expected `str` matching regex '(.*)'", complaint):
        return _wrong_form(found[1])
    if found := re.fullmatch(r"Object missing required field `(.*)`", complaint):
        return f"the key {found[1]!r} is missing"
    if complaint.endswith("out of range"):
        return "the number is out of range"
    return complaint[0].lower() + complaint[1:]


def either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _wrong_kind(wanted: list[str], given: str | None) -> str:
    kinds = [_KINDS.get(kind, kind) for kind in wanted if kind != "null" or len(wanted) == 1]
    text = f"must be {either(kinds)}"
    if given is None:
        return text
    text += f", not {_GIVEN.get(given, given)}"
    if given == "str" and {"int", "float", "bool"} & set(wanted):
        return f"{text}; write it without quotes"
    if given == "str" and "array" in wanted:
        return f'{text}; write it as ["one", "two"]'
    if given in ("int", "float", "bool") and "str" in wanted:
        return f"{text}; put it in quotes"
    return text


def _wrong_form(pattern: str) -> str:
    if words := re.match(r"\^\(([\w|:.+]+)\)", pattern):
        return f"must be {either(words[1].replace('.+', 'KEY').split('|'))}"
    if "[0-7]" in pattern:
        return "must be an octal number, such as 022"
    if marks := re.findall(r"\[A-Za-z0-9([^]]*)\]", pattern):
        first = ", and must begin with a letter or digit" if len(marks) > 1 else ""
        return f"may hold only letters, digits and {marks[-1]}{first}"
    return "is not in a form that is allowed here"
