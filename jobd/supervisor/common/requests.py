"""What clients ask of the step. It fills in `answer`, which counts only after the commit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jobd.drivers.contract import Action, Tracked
from jobd.state.job import After
from jobd.state.sql import Write
from jobd.wire.errors import JobdError
from jobd.wire.spec import Operation
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import Restraints, Result


class Caller(NamedTuple):
    uid: int
    gid: int
    name: str
    admin: bool
    runs_as: int


class Admitted(Struct, frozen=True, kw_only=True, gc=False):
    """A spec that has been checked and given a backend."""

    user: str
    backend: str
    description: str  # Its digest.
    resources: Resources
    policy: Policy
    application: str | None = None
    priority: int = 0
    keep: bool = False
    hold: bool = False
    after: After | None = None
    indices: Sequence[int | None] = (None,)  # One job for each.
    limit: int | None = None
    key: str | None = None
    fingerprint: str = ""
    uses: tuple[int, ...] = ()  # The jobs whose working directories it names.


class Add(Struct, eq=False):
    caller: Caller
    specs: Sequence[Admitted]
    descriptions: dict[str, str]
    blobs: dict[str, bytes]
    related: Sequence[int] = ()  # The jobs that these depend on.
    answer: list[range] | JobdError | None = None


class Needs(Struct, gc=False):
    """What a backend must agree to before a change to one job is made."""

    job: int
    backend: str
    resources: Resources | None
    actions: Sequence[Action]
    attempt: Tracked | None


class Change(Struct, eq=False):
    caller: Caller
    operation: Operation
    jobs: Sequence[int]
    related: Sequence[int] = ()
    # If this is a list, nothing is changed, and it is filled in instead.
    needs: list[Needs] | None = None
    # What came of those, by job. One that has since come to need more is refused as a conflict.
    agreed: Mapping[int, Needs] | None = None
    answer: list[Result] | JobdError | None = None


class Restrain(NamedTuple):
    backend: str
    restraints: Restraints


class FavorUser(NamedTuple):
    user: str
    favored: bool


class NodesDead(NamedTuple):
    backend: str
    names: Sequence[str]


class Manage(Struct, eq=False):
    order: Restrain | FavorUser | NodesDead | None = None
    writes: Sequence[Write] = ()  # What the step itself has no use for, such as the audit trail.
    answer: JobdError | None = None


Request = Add | Change | Manage
