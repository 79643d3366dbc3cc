"""Reading a request's body and query string."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from jobd.control.http import Request
from jobd.state.job import Caller
from jobd.state.sql import Write
from jobd.wire.decoding import convert
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_DEPTH, MAX_VALUES
from jobd.wire.spec import END, Selector

T = TypeVar("T")

Cursor = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=1000)]


class JobsQuery(Selector):
    after: Cursor = 0
    limit: Limit = 1000


class EventsQuery(JobsQuery):
    wait: Annotated[float, Meta(ge=0, le=300)] = 0


class SearchQuery(Selector):
    """These fields are only for looking at jobs, since a search is too loose to act on."""

    search: Annotated[str, Meta(max_length=1024)] = ""
    batch: Cursor | None = None
    cause: str | None = None
    active_since: str | None = None  # Only jobs that had not ended by then.


class BrowseQuery(SearchQuery):
    after: Cursor = 0
    before: Cursor | None = None  # With it, the entries come by falling id.
    limit: Limit = 1000


class ActivityQuery(SearchQuery):
    seconds: Annotated[int, Meta(ge=60, le=366 * 86400)] = 3600


class PageQuery(Struct, forbid_unknown_fields=True):
    after: Cursor = 0
    limit: Limit = 1000
    wait: Annotated[float, Meta(ge=0, le=300)] = 0


class UsageQuery(Selector):
    """Here `since` and `until` bound the time at which an attempt ended."""

    by: Annotated[str, Meta(pattern=f"^(user|account|backend|label:.+){END}")] = "user"


class LogsQuery(Struct, forbid_unknown_fields=True):
    stream: Literal["stdout", "stderr"] = "stdout"
    offset: Cursor = 0
    attempt: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class ManyLogsQuery(JobsQuery):
    stream: Literal["stdout", "stderr"] = "stdout"
    attempt: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    tail: Cursor | None = None  # Only so many lines at the end.
    within: Cursor | None = None  # Only so many bytes at the end.


class BatchesQuery(BrowseQuery):
    live: bool = False  # Only submissions with a matching job that is not confirmed gone.
    over: bool = False  # Only the others.
    forecast: bool = False


class Call(NamedTuple):
    request: Request
    caller: Caller
    job: int | None = None  # The id in the path.
    name: str = ""  # Or the backend, hook or user there.
    audit: Sequence[
        Write
    ] = ()  # Its entries in the audit trail, for the commit that carries it out.

    def json(self) -> Any:
        body = self.request.body
        # Counted in the text, since decoding is what would take the time and the memory.
        if len(body) > MAX_VALUES and sum(map(body.count, b",[{")) > MAX_VALUES:
            message = f"a body may hold at most {MAX_VALUES:,} commas and opening brackets"
            raise JobdError(Code.TOO_LARGE, f"{message}; send it in parts, or use an array")
        start = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
        try:
            return _shallow(msgspec.json.decode(memoryview(body)[start:] or b"{}"))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise JobdError(Code.INVALID, f"the body is not valid JSON: {error}") from None
        except RecursionError:
            raise JobdError(Code.TOO_LARGE, f"a body may be nested {MAX_DEPTH} deep") from None

    def body(self, kind: type[T]) -> T:
        return typed(self.json(), kind)

    def query(self, kind: type[T]) -> T:
        fields: dict[str, object] = {}
        for name, values in self.request.query.items():
            if name == "state":
                fields[name] = [word for value in values for word in value.split(",")]
            elif name == "label":
                if bare := [value for value in values if "=" not in value]:
                    raise JobdError(Code.INVALID, f"label: {bare[0]!r} must be KEY=VALUE")
                fields["labels"] = dict(value.split("=", 1) for value in values)
            else:
                fields[name] = values[-1]
        if self.job is not None and issubclass(kind, Selector):
            fields["ids"] = str(self.job)
        return typed(fields, kind, from_text=True)


def _shallow(data: object) -> object:
    """Raises RecursionError here, or else whatever went through the data next might."""
    level: list[Any] = [[data]]
    for _ in range(MAX_DEPTH + 1):
        members = (each.values() if type(each) is dict else each for each in level)
        level = [one for each in members for one in each if type(one) in (dict, list)]
        if not level:
            return data
    raise RecursionError


def typed(data: object, kind: type[T], from_text: bool = False) -> T:
    try:
        return convert(data, kind, from_text=from_text)
    except ValueError as error:
        raise JobdError(Code.INVALID, str(error)) from None
