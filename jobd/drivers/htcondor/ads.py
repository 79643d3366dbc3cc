"""ClassAds, in which HTCondor describes jobs and machines: reading them, and writing values."""

import json
import re
from collections.abc import Iterable

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import DriverError
from jobd.host.commands import Completed


class Ad:
    """A job's owner can give most attributes any value, so one of the wrong type reads as unset."""

    def __init__(self, attributes: dict[str, object]) -> None:
        self._attributes = attributes
        self._values = {name.lower(): value for name, value in attributes.items()}

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        return value if isinstance(value, str) else None

    def number(self, name: str) -> float | None:
        value = self._values.get(name.lower())
        return value if isinstance(value, int | float) else None

    def whole(self, name: str) -> int | None:
        value = self.number(name)
        return None if value is None else int(value)

    def shown(self) -> dict[str, str]:
        """Every attribute as text."""
        return {
            name: re.sub(r"^/Expr\((.*)\)/$", r"\1", value)
            if isinstance(value, str)
            else json.dumps(value)
            for name, value in self._attributes.items()
        }


def read(done: Completed) -> list[Ad]:
    """The answer to a `-json` query. An empty one prints nothing, just as a failed one does."""
    succeeded(done)
    if re.search(r"\b(error|failed)\b", done.stderr, re.IGNORECASE):
        raise DriverError(done.complaint)
    try:
        found = json.loads(done.stdout.strip() or "[]", strict=False)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise DriverError(
            f"cannot understand {done.program}'s answer, which ends in {done.stdout[-80:]!r}"
        )
    return [Ad(each) for each in found]


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def among(attribute: str, values: Iterable[str]) -> str:
    """A constraint, from values that are already written as literals."""
    return f"member({attribute}, {{{','.join(values)}}})"
