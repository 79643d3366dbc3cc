"""What a driver is asked, and what it may answer.

This is plain data, which the step can import. The types in `bookings` and `health` are part of it.
"""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct

from jobd.drivers.bookings import Booking as Booking
from jobd.drivers.bookings import Origin as Origin
from jobd.drivers.bookings import ScriptWishes as ScriptWishes
from jobd.drivers.bookings import Vetting as Vetting
from jobd.drivers.health import Health as Health
from jobd.drivers.health import NodeHealth as NodeHealth
from jobd.drivers.health import NodeSurvey as NodeSurvey
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Claim, Exit, Launch, Maker
from jobd.wire.errors import Code
from jobd.wire.states import Reason
from jobd.wire.terms import Resources
from jobd.wire.views import Usage


class DriverError(Exception):
    """A call failed. The message is shown to users, so it names the cause."""

    code = Code.UNAVAILABLE


class NoAnswer(DriverError):
    """A request was made and not answered, so it may or may not have taken effect."""


class Unsupported(DriverError):
    """The batch system has no way to do this."""

    code = Code.UNSUPPORTED


class PartlyRefused(DriverError):
    """The request was made for every attempt but these."""

    def __init__(self, by_job: Mapping[int, str]) -> None:
        super().__init__(next(iter(by_job.values())))
        self.by_job = by_job


# Submitting


class Submission(Struct, frozen=True, kw_only=True):
    """One call to the batch system. A launch's position is its slot; its directories exist."""

    token: str  # `Context.instance`, then more lower-case letters and digits. Never used again.
    layout: Layout
    resources: Resources
    priority: int
    launches: Sequence[Launch]
    environments: Mapping[str, dict[str, str]]
    # For a driver with a queue of its own. `priority` orders one user's jobs, and `rank` all.
    user: str = ""
    rank: int = 0
    # These two are only for a driver that `keeps_arrays`. The launches are then of one jobd array.
    slots: Sequence[int] = ()  # In place of the positions, if `Driver.slots_for` gave any.
    most_running: int | None = None  # For the batch system to enforce.
    worker: str | None = None  # The one that is to run it, on a backend that has them.

    @property
    def uid(self) -> int:
        """Whose it is in the batch system."""
        return self.layout.uid


class Accepted(Struct, frozen=True, tag=True):
    handle: dict[str, Any]  # JSON with a "version". It is stored, and given back in `Tracked`.
    native_ids: Sequence[str] = ()  # One for each launch.
    warning: str | None = None  # What the submit command said besides, for the jobs' histories.


class Lasting(StrEnum):
    FOR_GOOD = "for-good"
    FOR_NOW = "for-now"  # Such as a full queue: jobd keeps trying.
    UNCLEAR = "unclear"  # The words can mean either: jobd tries a few more times.


class Refused(Struct, frozen=True, tag=True):
    message: str
    lasting: Lasting = Lasting.FOR_GOOD
    # With FOR_NOW: the site limits how many jobs the owner may queue, and jobd is to learn that.
    capped: bool = False


class Unknown(Struct, frozen=True, tag=True):
    why: str


SubmitAnswer = Accepted | Refused | Unknown


# Observing


class Tracked(Struct, frozen=True, gc=False):
    """An attempt that was sent, whether or not it arrived."""

    job: int
    token: str
    slot: int
    uid: int
    handle: dict[str, Any] | None = None  # None while the outcome of the submission is unknown.
    native_id: str | None = None
    claim: Claim | None = None
    exited: bool = False  # Its exit marker has been read.
    nodes: tuple[str, ...] = ()  # All that it is known to have run on.
    worker: str | None = None  # As in `Submission`.

    @property
    def started(self) -> bool:
        """Whether it was claimed by what runs the command, and not voided by the daemon."""
        return self.claim is not None and self.claim.maker is not Maker.DAEMON

    @property
    def may_be_running(self) -> bool:
        """Its markers say that it started, and not that it has left."""
        return self.started and not self.exited


class Phase(StrEnum):
    QUEUED = "queued"
    BLOCKED = "blocked"  # Parked: held, in an error state, or asking for the impossible.
    RUNNING = "running"
    SUSPENDED = "suspended"
    LEAVING = "leaving"  # Being torn down, with processes that may be alive.
    UNFAMILIAR = "unfamiliar"  # A state word that the driver does not know.


class Present(Struct, frozen=True, tag=True, gc=False):
    phase: Phase
    native_id: str | None = None
    native_state: str | None = None
    why: str | None = None  # What it waits for, or what parked it. It should not change each time.
    nodes: tuple[str, ...] = ()  # All of them, once it has started.
    started_at: float | None = None  # By the clock that `NodeHealth.booted_at` is read from.
    time_limit: float | None = None  # In seconds, as the system has it now. Infinity is none.
    run_time: float | None = None  # To the second as of this listing, without time spent suspended.
    requeued: bool = False  # This is a later run than the one that made the claim.
    held: bool = False  # With that: whoever requeued it does not want it to run yet.


class Ending(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIME_LIMIT = "time-limit"
    OUT_OF_MEMORY = "out-of-memory"
    NODE_FAILURE = "node-failure"
    PREEMPTED = "preempted"
    WORKER_ENDED = "worker-ended"  # That says nothing of a job that had exited by then.


class Outcome(Struct, frozen=True):
    """How the batch system says that the frame ended."""

    ending: Ending
    exit_code: int | None = None
    signal: int | None = None
    message: str | None = None
    usage: Usage = Usage()
    workers_reason: Reason | None = None  # With WORKER_ENDED, why the worker's own attempt did.


class Gone(Struct, frozen=True, tag=True, gc=False):
    """A form of absence that the driver positively recognises."""

    outcome: Outcome | None = None
    native_id: str | None = None
    native_state: str | None = None
    # Its processes may be alive, whatever `node_health` says: it was written off by force, say.
    node_down: bool = False
    # An empty `.FAILED` is how this driver hears that a job has left, and says no more than that.
    blank_failed_is_ours: bool = False
    nodes: tuple[str, ...] = ()  # These two are as in `Present`.
    started_at: float | None = None
    # The rest of its array is listed, so it was not forgotten. Unless it ran, it was cancelled.
    array_listed: bool = False
    requeued: bool = False  # As in `Present`. The outcome is then that of the copy.


Observation = Present | Gone | Unknown


class Stray(Struct, frozen=True):
    """A waiting entry in the queue with one of this daemon's tokens, which nobody asked about."""

    token: str
    slot: int
    native_id: str


class Listing(Struct, frozen=True):
    observations: Mapping[int, Observation]  # By job id.
    strays: Sequence[Stray] = ()
    max_array: int = 1  # The most launches that one submission may have.
    # Why it could not be read whole. The observations count, but the backend shows as down.
    trouble: str | None = None


# Reports, from a driver that sees events itself and need not be polled for them


class Started(Struct, frozen=True, gc=False):
    job: int
    token: str
    claim: Claim


class Finished(Struct, frozen=True, gc=False):
    """No process of the attempt is left. This is the confirmation, so nothing else is checked."""

    job: int
    token: str
    claim: Claim
    exit: Exit
    failed: str | None = None  # As in `Markers`.
    killed: str | None = None
    attrs: dict[str, str] | None = None


class Changed(Struct, frozen=True, tag=True):
    """A listing would now say something new."""


class Note(Struct, frozen=True, tag=True):
    """A line for the job's history."""

    job: int
    token: str
    text: str


Report = Started | Finished | Changed | Note


class Mail(Struct, frozen=True, kw_only=True):
    """One of a worker's reports. Every one says how the worker stands, even if it has no news."""

    worker: str = ""
    name: str = ""  # Of its file.
    closing: bool = False  # It starts no more jobs.
    remaining: float | None = None  # Seconds until its time limit.
    cache_time: float = 0.0
    trouble: str | None = None
    heard: list[str] = []  # The tokens of submissions that have reached it.
    started: list[Started] = []
    finished: list[Finished] = []
    returned: list[tuple[int, str]] = []  # It will not start these.
    suspended: list[tuple[int, str, bool]] = []
    attrs: list[tuple[int, str, dict[str, str]]] = []


# Controlling


class Verb(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"  # As its owner would.
    RELEASE = "release"  # Also clears an error state that parks the job.
    SYSTEM_HOLD = "system-hold"  # As an administrator would.
    SYSTEM_RELEASE = "system-release"
    SUSPEND = "suspend"
    RESUME = "resume"
    SIGNAL = "signal"
    PRIORITY = "priority"
    FAVOR = "favor"
    UNFAVOR = "unfavor"
    MODIFY = "modify"
    START = "start"  # Now, ahead of the scheduler.


class Action(Struct, frozen=True):
    verb: Verb
    signal: str | None = None  # Such as "USR1". It is to reach the frame or the command.
    priority: int = 0  # As in a spec: higher goes first, and 0 is usual.
    resources: Resources = Resources()  # For MODIFY: only the fields that change are set.
    native: Mapping[str, str] = {}  # For MODIFY: settings by the system's own names.
    privileged: bool = False  # An administrator asks, so the owner's limits need not apply.
    nodes: Sequence[str] = ()  # For START. None leaves the choice to the system.


class Task(StrEnum):
    """What administrators ask of the batch system itself."""

    DRAIN_NODE = "drain-node"
    RESUME_NODE = "resume-node"
    DEAD_NODE = "dead-node"  # Nothing runs there any more, so its jobs are to leave the queue.
    DRAIN_QUEUE = "drain-queue"  # It still takes jobs, and starts none.
    RESUME_QUEUE = "resume-queue"
    FAVOR_USER = "favor-user"
    UNFAVOR_USER = "unfavor-user"
    NATIVE = "native"  # One of `Capabilities.native_operations`, on the named hosts.


class Management(Struct, frozen=True):
    task: Task
    names: Sequence[str]  # Nodes, queues or users. An empty list never means all of them.
    reason: str | None = None
    operation: str | None = None  # For NATIVE, as are the next two.
    queues: Sequence[str] = ()
    all_hosts: bool = False


# What a driver declares


class Hiring(Struct, frozen=True, kw_only=True):
    """How a backend gets its workers."""

    on: str  # The backend whose jobs they are.
    size: Resources
    most: int
    most_queued: int
    margin: float = 0.0  # No job may ask for this last part of a worker's time.


class Capabilities(Struct, frozen=True, kw_only=True):
    verbs: frozenset[Verb] = frozenset({Verb.CANCEL})
    tasks: frozenset[Task] = frozenset()
    native_operations: frozenset[str] = frozenset()
    usage: bool = False  # Whether `Driver.usage` is worth asking.
    time_limit_unit: int = 1  # The driver rounds limits up to a multiple of so many seconds.
    reports_failed_kills: bool = False  # Whether `node_health` can say COULD_NOT_KILL.
    # Set where jobs run on the daemon's own host: how many can run at once. Only a short queue
    # is then sent ahead, the driver enforces time limits, and claims do not survive a reboot.
    slots: int | None = None
    memory: int = 0  # With `slots`, what those jobs share.
    gpus: int = 0
    worker: Hiring | None = None  # Only jobd's own driver for workers sets this.
    # How its directives begin, such as "#SBATCH". A script that has them is sent to such a backend.
    directive_prefix: str | None = None
    # A regular expression for the start of such a line, if the prefix and a space would not do.
    directive_pattern: str | None = None
    prefix_variable: str | None = None  # With it, a caller chooses another prefix.
    resources: frozenset[str] = frozenset()  # Of "tasks", "gpu_type", "container" and "group".
    rehearses: bool = False  # Whether `Driver.rehearse` is worth asking.
    keeps_arrays: bool = False  # A jobd array shares a native one with no other job.
    throttles_arrays: bool = False  # With that, it heeds `Submission.most_running`.
    packs: bool = True  # Or else only the jobs of a script's array share a submission.
    spare_tasks: int = 0  # What it adds to a native array of unrelated jobs.
    # The system says so in a script's output, so jobd leaves it a limit of whole units to enforce.
    announces_time_limits: bool = False

    def __post_init__(self) -> None:
        re.compile(self.directive_pattern or "")
