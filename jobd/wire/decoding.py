"""Turning people's JSON and TOML into typed values, with errors that name the cause."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from jobd.wire.text import plain_key

T = TypeVar("T")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word."""
    nearest = difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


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
            text = f"unknown key {unknown[1]!r}{suggestion(unknown[1], _keys(kind, path))}"
        text = text[0].lower() + text[1:]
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


def _keys(kind: type, path: str) -> list[str]:
    """The keys allowed in the table at `path`."""
    fields = _fields(msgspec.inspect.type_info(kind))
    for name in re.findall(r"[a-z_]+", path):
        fields = _fields(fields[name]) if name in fields else {}
    return list(fields)


def _fields(info: msgspec.inspect.Type) -> dict[str, msgspec.inspect.Type]:
    match info:
        case msgspec.inspect.StructType():
            return {field.encode_name: field.type for field in info.fields}
        case msgspec.inspect.UnionType():
            return _fields(info.types[0])
        case msgspec.inspect.CollectionType():
            return _fields(info.item_type)
    return {}
