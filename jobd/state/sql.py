"""The shapes of reads and writes: plain data, so that any SQLite connection can run them."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")
Row: TypeAlias = Any  # A `sqlite3.Row`.

# Yields a query with its parameters, is sent the rows, and returns what it made of them.
Reading: TypeAlias = Generator[tuple[str, Sequence[object]], list[Row], T]

# Any number of values as one parameter, which is their JSON array.
EACH = "(SELECT value FROM json_each(?))"

# Spelled as in the index `jobs_unconfirmed`, or SQLite would not use it.
UNCONFIRMED = "(jobs.ended_at IS NULL OR jobs.state = 'abandoned')"


# A huge submission's jobs do not exist for anyone until all of them are stored.
REVEALED = """jobs.id NOT BETWEEN (SELECT hidden_first FROM identity)
                              AND (SELECT hidden_last FROM identity)"""

# Joins each `[first, last]` in a JSON array, as `span`, with the jobs in that range.
JOBS_IN_SPANS = """json_each(?) AS span CROSS JOIN jobs
    ON jobs.id BETWEEN json_extract(span.value, '$[0]') AND json_extract(span.value, '$[1]')"""


class Write(NamedTuple):
    statement: str
    rows: Iterable[Sequence[object]]


def to_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()
