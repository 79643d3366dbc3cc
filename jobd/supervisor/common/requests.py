"""What clients ask of the step. It fills in the answer, which counts only after a commit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobd.state.job import After, Caller, Files, Notification
from jobd.state.sql import Write
from jobd.wire import management
from jobd.wire.errors import JobdError
from jobd.wire.spec import Operation
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import ErrorView, Result


class Request(Struct, eq=False, kw_only=True):
    # These join the request's own first commit, unless it is refused whole. An audit entry is one.
    writes: Sequence[Write] = ()
    refusal: JobdError | None = None
    results: dict[int, Result] = {}  # By job.
    open_wishes: int = 0  # The answer waits until a backend has dealt with so many.
    committed: bool = False  # The loop sets this once the step that began on it is on disk.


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
    indices: Sequence[int | None] = (None,)  # One job for each. `resume` may have left none.
    each: Sequence[int] = ()  # For each of those, one more job that has to succeed first.
    limit: int | None = None  # For its own jobs.
    max_running: int | None = None  # For all of the request's that have this value.
    throttle: int | None = None  # With that, the number of one that earlier jobs have too.
    files: Files = Files.NONE
    deed: int | None = None
    serves: str | None = None  # As in `Job`.
    key: str | None = None
    fingerprint: str = ""
    fields: str | None = None  # With a key: a checksum for each, as a JSON object.
    uses: tuple[int, ...] = ()  # The jobs whose working directories it names.

    def after_of(self, position: int) -> After | None:
        if not self.each:
            return self.after
        after, own = self.after or After(), str(self.each[position])
        return replace(after, success=f"{after.success},{own}" if after.success else own)

    def afters(self) -> Iterator[After | None]:
        return map(self.after_of, range(len(self.each) or min(len(self.indices), 1)))


class ToNotify(NamedTuple):
    command: Notification
    items: list[int]  # The positions of the specs whose jobs it waits for.
    earlier: list[int]  # And the jobs that `resume` found in place of some of theirs.


class Add(Request, eq=False):
    caller: Caller
    specs: Sequence[Admitted]
    descriptions: dict[str, str]
    blobs: dict[str, bytes]
    notifications: Sequence[ToNotify] = ()
    ids: list[range] = []  # The answer, with a range for each spec.
    repeated: list[int] = []  # And the positions of those whose keys were known.


class Proposal(NamedTuple):
    """A change to one job that hooks and its driver have to agree to before it is stored."""

    job: int
    backend: str
    resources: Resources | None
    native: Mapping[str, str]


class Change(Request, eq=False):
    caller: Caller
    operation: Operation
    jobs: Sequence[int]
    # If `proposals` is a list, the step changes no job, and appends what it would change.
    proposals: list[Proposal] | None = None
    # What came of those, by job: the resources that were agreed to, or the objection.
    rulings: Mapping[int, Resources | ErrorView] = {}
    revisions: Mapping[int, Admitted] = {}  # For a retry that has passed admission again.

    @property
    def only_asks(self) -> bool:
        return self.operation.dry_run or self.proposals is not None


Order = management.Drain | management.Sweeping  # A plain `Sweeping` is a suspension.


class BackendOrder(NamedTuple):
    backend: str
    caller: Caller
    asked: Order


class FavorUser(NamedTuple):
    user: str
    favored: bool


class NodesDead(NamedTuple):
    backend: str
    names: Sequence[str]


class Manage(Request, eq=False):
    order: BackendOrder | FavorUser | NodesDead | None = None
