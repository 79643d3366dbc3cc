"""What clients ask of the step. It fills in `answer`, which counts only after the commit."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from jobd.wire.errors import JobdError
from jobd.wire.spec import Operation, Resources
from jobd.wire.views import Result


class Caller(NamedTuple):
    uid: int
    gid: int


class Admitted(Struct, frozen=True, kw_only=True, gc=False):
    """A spec that has been checked and given a backend."""

    backend: str
    description: str  # Its digest.
    resources: Resources
    priority: int
    keep: bool
    indices: Sequence[int | None]  # One job for each.
    limit: int | None
    key: str | None
    fingerprint: str
    uses: frozenset[int]  # The jobs whose working directories it names.


class Add(Struct, eq=False):
    caller: Caller
    specs: Sequence[Admitted]
    descriptions: dict[str, str]
    blobs: dict[str, bytes]
    answer: list[range] | JobdError | None = None


class Change(Struct, eq=False):
    caller: Caller
    operation: Operation
    jobs: Sequence[int]
    answer: list[Result] | JobdError | None = None


Request = Add | Change
