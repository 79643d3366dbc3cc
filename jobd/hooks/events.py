"""The event that a hook is given, and what it may change in it."""

from typing import Any, NoReturn

import msgspec

from jobd.hooks.records import Entry, ReadOnly, Record, wrap
from jobd.wire.decoding import convert
from jobd.wire.management import Cmd, Flag, ObjType, Op, ReplyCode
from jobd.wire.spec import Spec

Item = dict[str, Any]

_CHANGEABLE = {"submit": "spec", "preempt_rank": "candidates"}


class Decided(BaseException):
    """Ends the hook. It is not an `Exception`, so that the hook's own handlers let it pass."""

    def __init__(self, rejected: str | None) -> None:
        self.rejected = rejected


class Event:
    """Besides these names, it has the event's data as attributes and by key."""

    type: str
    hook_name: str
    _data: Record

    def __init__(self, event: str, hook_name: str, item: Item) -> None:
        vars(self).update(type=event, hook_name=hook_name, _data=_shown(event, item))

    def accept(self) -> NoReturn:
        """Ends the hook, as returning does."""
        raise Decided(None)

    def reject(self, why: object = "") -> NoReturn:
        """Ends the hook, and skips those of a higher order."""
        raise Decided(str(why) or f"hook {self.hook_name} refused it")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data, name)

    def __getitem__(self, key: str) -> Any:
        return self._data[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key != _CHANGEABLE.get(self.type):
            raise TypeError(f"{key} of a {self.type} event is read-only")
        vars(self)["_data"] = ReadOnly(self._data | {key: value})

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return f"<{self.type} event {self._data}>"


# A spec's JSON leaves out what was not asked for, and a hook should find the default there.
_SPEC: Item = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(Spec())))


def _shown(event: str, item: Item) -> ReadOnly:
    shown = {key: _shown_field(key, value) for key, value in item.items()}
    if event in ("pre_management", "management"):
        shown["cmd"], shown["objtype"] = Cmd(item["cmd"]), ObjType(item["objtype"])
        shown["reply_code"] = ReplyCode(item["reply_code"])
    return ReadOnly(shown)


def _shown_field(key: str, value: Any) -> Any:
    match key:
        case "spec":
            return wrap(_SPEC | value, Record)
        case "candidates":
            return [wrap(job, ReadOnly) for job in value]
        case "attribs":
            family: list[Entry] = []
            for each in value:
                codes = {"op": Op(each["op"]), "flags": Flag(each["flags"])}
                family.append(Entry(each | codes, family))
            return tuple(family)
    return wrap(value, ReadOnly)


def changes(event: Event, item: Item) -> Item:
    """The fields of `item` that the hook has replaced. Raises ValueError for unusable ones."""
    match event.type:
        case "submit" if event.spec != _SPEC | item["spec"]:
            return {"spec": _changed_spec(event.spec, item["spec"])}
        case "preempt_rank":
            return {"candidates": _ranked(event.candidates, item["candidates"])}
    return {}


def _changed_spec(changed: object, original: Item) -> Item:
    try:
        spec = msgspec.json.decode(msgspec.json.encode(changed))
        convert(spec, Spec)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"it left a spec that is not valid: {error}") from None
    return {key: value for key, value in spec.items() if key in original or value != _SPEC[key]}


def _ranked(chosen: Any, offered: list[Item]) -> list[Item]:
    unused = {job["id"]: job for job in offered}
    try:
        return [unused.pop(job["id"]) for job in chosen]
    except (TypeError, KeyError):
        raise ValueError("it may only reorder or shorten the candidates") from None
