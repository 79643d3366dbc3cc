"""A job, its attempts and their submissions, as the supervisor holds and stores them."""

from enum import IntEnum, IntFlag, StrEnum
from typing import Any, NamedTuple

from msgspec import Struct, convert

from jobd.wire.spec import OPERATIONS, Operation
from jobd.wire.states import FINAL, Reason, State, WorkdirState
from jobd.wire.terms import Policy, Resources
from jobd.wire.units import merged, parse_ids
from jobd.wire.views import Usage


class Caller(NamedTuple):
    uid: int
    gid: int
    name: str
    admin: bool
    runs_as: int


class Description(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a job runs. It stays in the store until dispatch, and an array's jobs share one."""

    name: str
    command: tuple[str, ...]  # With a script, its arguments.
    interpreter: tuple[str, ...] = ()
    cwd: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    append: bool = False
    makes_folders: bool = False  # Those that its output files are in.
    stdin: str | None = None
    notes: dict[str, str] = {}  # What its driver kept when it read the script.
    inputs: tuple[str, ...] = ()  # These two take the job's numbers, as its output paths do.
    creates: tuple[str, ...] = ()
    collect_to: str | None = None
    templated: bool = False  # So do its command and the values in `env`.
    # Where its script came from, and the `cwd` and `submit_dir` with which that was read.
    script_path: str | None = None
    origin: tuple[str | None, str | None] | None = None
    sbatch: tuple[str, ...] | None = None  # As in `Spec`.
    labels: dict[str, str] = {}
    application: str | None = None  # Its directory.
    array: tuple[int, int, int, int] | None = None  # Count, lowest and highest index, and step.
    # Digests of blobs, which are large or private.
    script: str | None = None
    base_env: str
    env: str | None = None
    surroundings: str | None = None

    @property
    def blobs(self) -> list[str]:
        return [digest for name in BLOB_FIELDS if (digest := getattr(self, name))]


BLOB_FIELDS = ("script", "base_env", "env", "surroundings")


class Surroundings(Struct, frozen=True, omit_defaults=True):
    umask: int | None = None
    limits: dict[str, int] = {}  # Soft ones. -1 is unlimited.


class Submission(Struct, eq=False, gc=False, kw_only=True):
    """One call to a batch system."""

    token: str
    backend: str
    driver: str
    uid: int
    resources: Resources
    cpu_factor: float
    boot_id: str
    created_at: float
    # Committed before the call is made: until then, no attempt of it can possibly run.
    sent: bool = False
    handle: dict[str, Any] | None = None
    has_files: bool = False  # Its frame is still to be discarded.
    place: str | None = None  # As in `Job`.
    worker: str | None = None  # It was given to this one, which is named `JOB-TOKEN`.


class ClaimedBy(StrEnum):
    JOB = "job"
    DAEMON = "daemon"


class Notice(Struct, frozen=True, gc=False):
    """The stored order that an attempt save its work and leave."""

    reason: Reason
    message: str
    at: float
    grace: float


class SweepMark(StrEnum):
    """Where an attempt stands towards an order for its whole backend."""

    SPARED = "spared"  # An administrator has suspended or resumed it since the order.
    TO_THAW = "to-thaw"  # The backend has been resumed, and it has yet to be seen running.


class Attempt(Struct, eq=False, gc=False, kw_only=True):
    job: int
    number: int  # A voided attempt never ran, so its successor takes the same number.
    submission: Submission
    slot: int = 0
    claimed_by: ClaimedBy | None = None
    has_copy: bool = False  # The batch system queued it again, so its word is about the copy.
    withdrawn: bool = False  # It is to be voided, unless it has started.
    notice: Notice | None = None
    attrs_due: dict[str, str] = {}  # Set from outside, and not yet in its file.
    native_id: str | None = None
    native_state: str | None = None
    host: str | None = None  # Where its frame ran.
    nodes: tuple[str, ...] = ()  # That one, and the others that its claim or a listing has named.
    dead_nodes: tuple[str, ...] = ()  # Someone has vouched for these, or they have rebooted.
    listed_start: float | None = None  # By the clock of the batch system's controller.
    outcome: str | None = None  # The batch system's, as JSON: it may forget before jobd is done.
    exit_code: int | None = None
    signal: int | None = None
    usage: Usage = Usage()
    stdout: str | None = None  # Where only the frame could work out the path.
    stderr: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    # For the time limit: by the daemon's clock alone, and without time spent suspended.
    running_since: float | None = None
    ran_before: float = 0.0
    confirmed_at: float | None = None
    reason: Reason | None = None
    message: str | None = None
    # What it really has, once that has been changed by `modify` or in the batch system.
    granted: Resources | None = None
    sent_limit: float | None = None  # The time limit that `modify` last passed on.
    sweep_mark: SweepMark | None = None


class Stage(StrEnum):
    STORED = "stored"
    BEGUN = "begun"  # jobd has taken a step of its own, and waits for the job to move.
    SENT = "sent"  # A call to the backend has been made, or is about to be.


class Wish(Struct, eq=False):
    """A control that has been stored, and that the backend has yet to carry out or refuse."""

    name: str  # A key of `OPERATIONS`.
    options: dict[str, Any]
    caller: Caller
    approved: Resources | None = None  # Hooks and the driver have agreed to these.
    standing: bool = False  # It follows from an order for the whole backend.
    token: str | None = None  # It is meant for the attempt with this token alone.
    stage: Stage = Stage.STORED

    @property
    def operation(self) -> Operation:
        return convert(self.options, OPERATIONS[self.name])


class Stop(Struct, frozen=True, gc=False):
    """The stored order that a job end."""

    reason: Reason
    at: float
    message: str | None = None
    late: bool = False  # The job had already been seen to end.
    unmarked: bool = False  # The batch system was told before `.CANCEL` could be written.


class Retention(StrEnum):
    """Which `[cleanup]` setting applies to a final job's working directory."""

    CANCELLED = "cancelled"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Throttle(Struct, frozen=True, gc=False):
    array: int  # The first id of the array or request that it limits. Below zero if it has a key.
    limit: int


class Holds(IntFlag):
    NONE = 0
    USER = 1
    SYSTEM = 2


class Files(IntFlag):
    """What a job has that needs staging."""

    NONE = 0
    INPUTS = 1
    RESULTS = 2


class Need(IntEnum):
    """What a job needs of others that it runs after, besides that all of them have ended."""

    NOTHING = 0
    SUCCESS = 1  # Of each.
    FAILURE = 2  # Of any one, in any of its spans with this need.


class Span(NamedTuple):
    """Ids in a row that some job runs after."""

    first: int
    last: int
    need: Need


class After(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The jobs that must end first, as `parse_ids` reads them."""

    success: str | None = None
    any_end: str | None = None
    failure: str | None = None

    def spans(self) -> list[Span]:
        return [
            Span(ids[0], ids[-1], need)
            for text, need in zip((self.any_end, self.success, self.failure), Need, strict=True)
            for ids in (merged(parse_ids(text)) if text else ())
        ]


class Job(Struct, eq=False, gc=False, kw_only=True):
    """Only what scheduling needs, so that very many fit in memory."""

    id: int
    uid: int  # It runs as this one.
    user: str  # Whose it is, for limits and fair shares.
    backend: str
    submitted_at: float
    array_id: int | None = None  # The id of its array's first job.
    throttle: Throttle | None = None
    after: After | None = None
    application: str | None = None  # Its name.
    files: Files = Files.NONE
    place: str | None = None  # Where its files are, unless that is the daemon's own machine.
    serves: str | None = None  # It is a worker, and runs the jobs of this backend.

    # Its terms, which seldom change.
    resources: Resources  # What it asks for. See also `granted`.
    policy: Policy
    priority: int = 0
    trusted: bool = False  # An administrator set its priority, so it counts among users in full.
    favored: bool = False
    holds: Holds = Holds.NONE
    attrs: dict[str, str] | None = None
    retries_used: int = 0
    not_before: float | None = None
    unproven: bool = False  # An attempt left no exit marker, and its lock could not be seen.
    wishes: tuple[Wish, ...] = ()  # In the order in which they are to be carried out.
    attrs_logged: int = 0  # About how many bytes its attributes fill in the event log.

    state: State = State.WAITING
    reason: Reason | None = None
    message: str | None = None
    number: int = 1  # Of the current attempt, or of the next.
    attempt: Attempt | None = None
    setbacks: int = 0  # Attempts in a row that got nowhere. They count towards giving up.
    stop: Stop | None = None
    keep: bool = False
    workdir_identity: str | None = None
    workdir_state: WorkdirState | None = None
    retention: Retention | None = None  # None: only `jobd remove` may delete the directory.
    purge: bool = False  # Its removal takes the logs and job directories too.
    untidy: bool = False  # Its markers are to go, and its working directory if that is empty.
    ended_at: float | None = None

    def leave_attempt(self) -> None:
        """Makes ready for the next one."""
        if self.attempt is not None and self.attempt.claimed_by is ClaimedBy.JOB:
            self.number += 1
        self.attempt = self.stop = None

    @property
    def cancelled(self) -> bool:
        """Whether someone has asked for its end, which no retry or notice may then undo."""
        return self.stop is not None and self.stop.reason is Reason.REQUESTED

    @property
    def granted(self) -> Resources:
        """What its current attempt really has, or what the next will ask for."""
        return (self.attempt and self.attempt.granted) or self.resources

    @property
    def is_collecting(self) -> bool:
        """Its attempt has succeeded and is gone, and its results are not safe yet."""
        confirmed = self.attempt is not None and self.attempt.confirmed_at is not None
        return confirmed and self.state not in FINAL

    @property
    def at_rest(self) -> bool:
        """Nothing is due, so it need not be in memory."""
        return self.state in FINAL and self.workdir_state is not WorkdirState.REMOVING


class Notification(Struct, frozen=True):
    command: str
    cwd: str | None
    env: dict[str, str]


class Flush(Struct, frozen=True):
    """The standing order that every job seen running on a backend be given notice."""

    caller: Caller
    grace: str | float | None = None  # As it was asked for.


class Setting(StrEnum):
    """The kinds of row in the table `settings`."""

    RESTRAINTS = "restraints"  # By backend.
    FAVORED = "favored"  # By user.
    FLUSH = "flush"  # By backend: the standing order, until the backend is resumed.
    CACHE_TIME = "cache-time"  # By backend: the longest that its nodes have lately reported.
    AUDIT = "audit"  # The entries of management operations that have yet to be answered.
    HOOK = "hook"  # Imported ones.
    HOOK_OFF = "hook-off"
    CURSOR = "cursor"  # The last event that a hook has been told of.
