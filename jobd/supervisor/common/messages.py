"""What goes into the step, and what comes out. An effect's result comes back as an input."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobd.drivers.contract import (
    Action,
    Capabilities,
    Gone,
    Listing,
    Mail,
    NodeSurvey,
    Report,
    Stray,
    SubmitAnswer,
    Tracked,
)
from jobd.jobdirs.records import (
    Cursor,
    Inspection,
    Markers,
    Purpose,
    Ready,
    Transferred,
    Trouble,
    WrapperOutput,
)
from jobd.state.reads import Cutoffs
from jobd.state.writes import EventRow
from jobd.supervisor.common.requests import Request
from jobd.wire.hosts import merged_hosts
from jobd.wire.terms import Resources
from jobd.wire.views import ErrorView, Usage


class Now(NamedTuple):
    wall: float  # For what is stored and shown.
    steady: float  # For deadlines, which a change of the clock must not move.


# Effects, which run only after the step's commit


class Parcel(Struct, frozen=True):
    """The jobs of one submission, each with the number of its attempt."""

    token: str
    uid: int
    resources: Resources
    priority: int
    jobs: Sequence[tuple[int, int]]
    user: str = ""
    rank: int = 0
    slots: Sequence[int] = ()  # These two are as in `contract.Submission`.
    most_running: int | None = None
    worker: str | None = None


class Prepare(Struct, frozen=True):
    backend: str
    parcel: Parcel


class Errand(NamedTuple):
    job: int
    attempt: int
    token: str
    cursor: Cursor | None
    give_up: bool
    cancelled: bool


class Copy(Struct, frozen=True, eq=False):
    """One slice of staging some jobs' inputs, or of collecting their results."""

    backend: str
    uid: int
    collects: bool
    errands: Sequence[Errand]
    began: float


class Notify(Struct, frozen=True):
    name: str
    job: int  # The first of its jobs, whose history hears of a failure.


class Owner(NamedTuple):
    """Jobs share workers only if they have this in common."""

    uid: int
    group: int | None


class Hire(Struct, frozen=True):
    """So many workers are to be submitted."""

    backend: str
    owner: Owner
    count: int
    needs: Sequence[Resources] = ()  # Of the jobs that they are for.


class CloseWorkers(Struct, frozen=True):
    backend: str
    uid: int
    workers: Sequence[str]


class FetchMail(Struct, frozen=True):
    backend: str
    uid: int
    workers: Sequence[str]
    stored: Sequence[tuple[str, str]]  # The reports whose news is in a commit, and which may go.


class Submit(Struct, frozen=True):
    backend: str
    parcels: Sequence[Parcel]


class Observe(Struct, frozen=True):
    backend: str
    attempts: Sequence[Tracked]
    began: float
    # The jobs whose nodes are to be asked about as well, if they are listed as gone.
    nodes_matter: frozenset[int] = frozenset()

    def to_survey(self, listing: Listing | Trouble) -> list[Tracked]:
        seen = listing.observations if isinstance(listing, Listing) else {}
        return [
            replace(asked, nodes=merged_hosts(asked.nodes, gone.nodes))
            for asked in self.attempts
            if asked.job in self.nodes_matter and isinstance(gone := seen.get(asked.job), Gone)
        ]


class Inspect(Struct, frozen=True):
    backend: str
    uid: int
    inspections: Sequence[Inspection]


class Control(Struct, frozen=True):
    backend: str
    action: Action
    attempts: Sequence[Tracked]


class Account(Struct, frozen=True):
    backend: str
    attempts: Sequence[Tracked]


class CancelStrays(Struct, frozen=True):
    backend: str
    strays: Sequence[Stray]


class RunWrappers(Struct, frozen=True):
    backend: str
    purpose: Purpose
    attempt: Tracked


class Rank(Struct, frozen=True):
    backend: str
    urgent: int
    candidates: Sequence[int]


class Folder(NamedTuple):
    uid: int
    shard: int | None  # Its first job id. None is the folder of attribute files.


class Watch(Struct, frozen=True):
    backend: str
    folders: frozenset[Folder]


class Discard(Struct, frozen=True):
    """Submissions' frames, and jobs' attribute files."""

    uid: int
    tokens: Sequence[str]
    jobs: Sequence[int]
    place: str | None = None


class Remove(Struct, frozen=True):
    jobs: Sequence[int]
    place: str | None = None


class FindExpired(Struct, frozen=True):
    cutoffs: Cutoffs
    limit: int


class Measure(Struct, frozen=True, gc=False):
    metric: str
    value: float = 1
    labels: tuple[str, ...] = ()


class Logged(Struct, frozen=True):
    events: Sequence[EventRow]


class Answer(Struct, frozen=True):
    """The client that made this request may now be told."""

    request: Request


Effect = (
    Prepare
    | Copy
    | Notify
    | Hire
    | CloseWorkers
    | FetchMail
    | Submit
    | Observe
    | Inspect
    | Control
    | Account
    | CancelStrays
    | Watch
    | Discard
    | Remove
    | FindExpired
    | RunWrappers
    | Rank
    | Measure
    | Logged
    | Answer
)


# Their results. `Trouble` in place of a whole answer means that nothing could be told.


class Prepared(Struct, frozen=True):
    effect: Prepare
    answer: Sequence[Ready | Trouble] | Trouble


class Copied(Struct, frozen=True):
    effect: Copy
    answer: Sequence[Transferred] | Trouble  # For as many of them as there was time for.


class Notified(Struct, frozen=True):
    effect: Notify
    answer: str | Trouble | None  # Text says how the command failed, once it had been started.


class Hired(Struct, frozen=True):
    effect: Hire
    answer: str | Trouble | None  # Text is why they were refused.


class MailFetched(Struct, frozen=True):
    effect: FetchMail
    answer: Sequence[Mail] | Trouble


class Submitted(Struct, frozen=True):
    effect: Submit
    answer: Sequence[SubmitAnswer]


class Observed(Struct, frozen=True):
    effect: Observe
    answer: Listing | Trouble
    capabilities: Capabilities | None = None
    survey: NodeSurvey | Trouble | None = None


class Inspected(Struct, frozen=True):
    effect: Inspect
    answer: Sequence[Markers | Trouble] | Trouble


class Controlled(Struct, frozen=True):
    effect: Control
    # The jobs for which it was certainly not done. After `Trouble`, it may have been for any.
    answer: Mapping[int, ErrorView] | Trouble | None


class Accounted(Struct, frozen=True):
    effect: Account
    answer: Mapping[int, Usage] | Trouble


class Discarded(Struct, frozen=True):
    effect: Discard
    answer: Trouble | None


class Removed(Struct, frozen=True):
    answer: Mapping[int, Trouble | None]


class Expired(Struct, frozen=True):
    jobs: Sequence[int]
    events_through: int = 0


class WrappersRan(Struct, frozen=True):
    effect: RunWrappers
    answer: WrapperOutput | Trouble


class Ranked(Struct, frozen=True):
    effect: Rank
    order: Sequence[int] | None  # None if the hook failed.


# News that nobody asked for


class Reported(Struct, frozen=True, gc=False):
    backend: str
    report: Report


class Touched(Struct, frozen=True):
    """These jobs' markers may have changed."""

    jobs: set[int]


News = (
    Prepared
    | Copied
    | Notified
    | Hired
    | MailFetched
    | Submitted
    | Observed
    | Inspected
    | Controlled
    | Accounted
    | Discarded
    | Removed
    | Expired
    | WrappersRan
    | Ranked
    | Reported
    | Touched
)
