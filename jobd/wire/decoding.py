"""Turning people's JSON and TOML into typed values, with errors that name the cause."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from jobd.wire.text import plain_key
from jobd.wire.wording import either, in_plain_words

T = TypeVar("T")


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The word that this is a slip for, or the beginning of. A far-fetched guess misleads."""
    typed = word[:100].lower().lstrip("-")
    words = {each.lower().lstrip("-"): each for each in known}
    found = (
        difflib.get_close_matches(typed, words, n=1, cutoff=0.72)
        or [each for each in words if len(typed) > 2 and each.startswith(typed)]
        or [each for each in words if sorted(each) == sorted(typed)]
    )
    return words[found[0]] if found else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word."""
    meant = nearest(word, known)
    return f"; did you mean {meant!r}?" if meant else ""


def convert(
    data: object,
    kind: type[T],
    hook: Callable[[type, Any], Any] | None = None,
    from_text: bool = False,
) -> T:
    """Raises ValueError, with the path of the bad value first. `from_text` reads "5" as 5."""
    try:
        return msgspec.convert(data, kind, dec_hook=hook, strict=not from_text)
    except msgspec.ValidationError as error:
        text, _, place = str(error).partition(" - at `")
        path = place.replace("key` in `", "").strip("$.`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.DOTALL):
            keys = _fields(_type_at(kind, path))
            text = f"unknown key {unknown[1]!r}{suggestion(unknown[1], keys)}"
        elif wrong := re.fullmatch(r"Invalid enum value (.*)", text, re.DOTALL):
            choices = either([*map(repr, _choices(_type_at(kind, path)))])
            text = f"must be {choices}, not {wrong[1]}" if choices else f"cannot be {wrong[1]}"
        else:
            text = ("a key " if place.startswith("key`") else "") + in_plain_words(text)
        raise ValueError(f"{path}: {text}" if path else text) from None


def respelled(data: Any, kind: type) -> Any:
    """With the keys and fixed words of `kind` in their usual case. Names are left as they are."""
    return _respelled(data, msgspec.inspect.type_info(kind), "")


def _respelled(data: Any, info: msgspec.inspect.Type, path: str) -> Any:
    match info, data:
        case msgspec.inspect.StructType(), dict():
            fields, table = _fields(info), {}
            for given, value in data.items():
                key = given if given in fields else plain_key(given)
                if key not in fields:
                    table[given] = value
                elif key in table:
                    raise ValueError(f"{path}{key}: it is given twice, in different spellings")
                else:
                    table[key] = _respelled(value, fields[key], f"{path}{key}.")
            return table
        case msgspec.inspect.UnionType(types=[first, *_]), _:
            return _respelled(data, first, path)
        case msgspec.inspect.CollectionType(item_type=item), list():
            return [_respelled(each, item, path) for each in data]
        case msgspec.inspect.LiteralType(values=words), str():
            return next((word for word in words if plain_key(str(word)) == plain_key(data)), data)
    return data


def _type_at(kind: type, path: str) -> msgspec.inspect.Type:
    info = msgspec.inspect.type_info(kind)
    for name in re.findall(r"[a-z_]+", path):
        info = _fields(info).get(name, msgspec.inspect.AnyType())
    return info


def _choices(info: msgspec.inspect.Type) -> list[object]:
    match info:
        case msgspec.inspect.LiteralType():
            return list(info.values)
        case msgspec.inspect.EnumType():
            return [member.value for member in info.cls]
        case msgspec.inspect.UnionType():
            return [choice for each in info.types for choice in _choices(each)]
        case msgspec.inspect.CollectionType():
            return _choices(info.item_type)
    return []


def _fields(info: msgspec.inspect.Type) -> dict[str, msgspec.inspect.Type]:
    match info:
        case msgspec.inspect.StructType():
            return {field.encode_name: field.type for field in info.fields}
        case msgspec.inspect.UnionType():
            return _fields(info.types[0])
        case msgspec.inspect.CollectionType():
            return _fields(info.item_type)
    return {}
