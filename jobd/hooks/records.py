"""JSON objects as hooks see them: dictionaries whose keys are also attributes."""

from typing import Any, NoReturn

from jobd.wire.decoding import suggestion


class Record(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no field {name!r}{suggestion(name, self)}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


class ReadOnly(Record):
    """A change that would have no effect is an error, so that its author finds out."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this part of the event is read-only")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[Record], tuple[dict[str, Any]]]:
        """`copy.deepcopy` gives a record that can be changed."""
        return Record, (dict(self),)


class Entry(ReadOnly):
    """One of `attribs`. Its sisters are found on demand, since a cycle could not be printed."""

    __slots__ = ("_family",)

    def __init__(self, fields: dict[str, Any], family: list["Entry"]) -> None:
        super().__init__({key: value for key, value in fields.items() if key != "sisters"})
        object.__setattr__(self, "_family", family)

    def __missing__(self, key: str) -> list["Entry"]:
        if key != "sisters":
            raise KeyError(key)
        return [entry for entry in self._family if entry is not self]


def wrap(value: Any, kind: type[Record]) -> Any:
    """A copy, with every object in it made a record of that kind."""
    if isinstance(value, dict):
        return kind({key: wrap(each, kind) for key, each in value.items()})
    if isinstance(value, list):
        return [wrap(each, kind) for each in value]
    return value
