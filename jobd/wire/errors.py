"""Errors as clients see them: a stable code and a sentence."""

from enum import StrEnum


class Code(StrEnum):
    INVALID = "invalid"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not-found"
    METHOD_NOT_ALLOWED = "method-not-allowed"
    CONFLICT = "conflict"
    WRONG_STATE = "wrong-state"
    EXPIRED = "expired"
    TOO_LARGE = "too-large"
    TOO_MANY = "too-many"
    REFUSED = "refused"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"
    UNREACHABLE = "unreachable"  # Never sent: a client's own word for "no daemon answered".

    @classmethod
    def _missing_(cls, value: object) -> "Code":
        """A newer daemon may have more codes, and its sentence is still worth showing."""
        return cls.INTERNAL


class JobdError(Exception):
    """A request that was not carried out. `item` is its position in a list of specs, from 0."""

    def __init__(self, code: Code, message: str, item: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.item = item

    def __reduce__(self) -> tuple[object, ...]:
        # The default would call `__init__` with the message alone, in pickle and multiprocessing.
        return type(self).__new__, (type(self), self.message), vars(self)
