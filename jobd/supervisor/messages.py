"""What goes into the step, and what comes out. An effect's result comes back as an input."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jobd.drivers.contract import Action, Listing, Report, Stray, SubmitAnswer, Tracked
from jobd.jobdirs.prepare import Ready
from jobd.jobdirs.records import Inspection, Markers, Trouble
from jobd.state.job import Retention
from jobd.wire.spec import Resources
from jobd.wire.views import Usage


class Now(NamedTuple):
    wall: float  # For what is stored and shown.
    steady: float  # For deadlines, which a change of the clock must not move.


# Effects, which run only after the step's commit


class Parcel(Struct, frozen=True):
    """The jobs of one submission in order of slot, each with the number of its attempt."""

    token: str
    uid: int
    resources: Resources
    priority: int
    jobs: Sequence[tuple[int, int]]


class Prepare(Struct, frozen=True):
    backend: str
    parcel: Parcel


class Submit(Struct, frozen=True):
    backend: str
    parcels: Sequence[Parcel]


class Observe(Struct, frozen=True):
    backend: str
    attempts: Sequence[Tracked]
    began: float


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


class Watch(Struct, frozen=True):
    backend: str
    shards: frozenset[tuple[int, int]]  # An owner, and the first job id of the shard.


class Discard(Struct, frozen=True):
    uid: int
    tokens: Sequence[str]


class Remove(Struct, frozen=True):
    jobs: Sequence[int]


class FindExpired(Struct, frozen=True):
    cutoffs: Mapping[Retention, float]
    limit: int


class Measure(Struct, frozen=True, gc=False):
    metric: str
    value: float = 1
    labels: tuple[str, ...] = ()


Effect = (
    Prepare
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
    | Measure
)


# Their results. `Trouble` in place of a whole answer means that nothing could be told.


class Prepared(Struct, frozen=True):
    effect: Prepare
    answer: Sequence[Ready | Trouble] | Trouble


class Submitted(Struct, frozen=True):
    effect: Submit
    answer: Sequence[SubmitAnswer]


class Observed(Struct, frozen=True):
    effect: Observe
    answer: Listing | Trouble


class Inspected(Struct, frozen=True):
    effect: Inspect
    answer: Sequence[Markers | Trouble] | Trouble


class Controlled(Struct, frozen=True):
    effect: Control
    answer: Trouble | None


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


# News that nobody asked for


class Reported(Struct, frozen=True, gc=False):
    backend: str
    report: Report


class Touched(Struct, frozen=True):
    """These jobs' markers may have changed."""

    jobs: set[int]


News = (
    Prepared
    | Submitted
    | Observed
    | Inspected
    | Controlled
    | Accounted
    | Discarded
    | Removed
    | Expired
    | Reported
    | Touched
)
