"""What a driver is asked, and what it may answer.

Every call takes many jobs. An exception from a call, or an item left out of its answer, means
"could not tell". The types in `bookings` and `health` are part of it, and are imported from here.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, ClassVar

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.bookings import Booking as Booking
from jobd.drivers.bookings import ScriptWishes as ScriptWishes
from jobd.drivers.bookings import Vetting as Vetting
from jobd.drivers.health import Health as Health
from jobd.drivers.health import NodeHealth as NodeHealth
from jobd.drivers.health import NodeSurvey as NodeSurvey
from jobd.host.agents import Agents
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Claim, Exit, Launch, Maker
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_LONG_SCRIPT = 16 * 1024  # A longer one is read in a thread, to keep the loop free.


class DriverError(Exception):
    """A call failed. The message is shown to users, so it names the cause."""


class Unsupported(DriverError):
    """The batch system has no way to do this."""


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

    @property
    def uid(self) -> int:
        """Whose it is in the batch system."""
        return self.layout.uid


class Accepted(Struct, frozen=True, tag=True):
    handle: dict[str, Any]  # JSON with a "version". It is stored, and given back in `Tracked`.
    native_ids: Sequence[str] = ()  # By slot.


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


class Ending(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIME_LIMIT = "time-limit"
    OUT_OF_MEMORY = "out-of-memory"
    NODE_FAILURE = "node-failure"
    PREEMPTED = "preempted"


class Outcome(Struct, frozen=True):
    """How the batch system says that the frame ended."""

    ending: Ending
    exit_code: int | None = None
    signal: int | None = None
    message: str | None = None
    usage: Usage = Usage()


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


# The driver


class Capabilities(Struct, frozen=True, kw_only=True):
    verbs: frozenset[Verb] = frozenset({Verb.CANCEL})
    tasks: frozenset[Task] = frozenset()
    native_operations: frozenset[str] = frozenset()
    usage: bool = False  # Whether `Driver.usage` is worth asking.
    reports_failed_kills: bool = False  # Whether `node_health` can say COULD_NOT_KILL.
    # Set where jobs run on the daemon's own host: how many can run at once. Only a short queue
    # is then sent ahead, the driver enforces time limits, and claims do not survive a reboot.
    slots: int | None = None
    memory: int = 0  # With `slots`, what those jobs share.
    gpus: int = 0
    # How its directives begin, such as "#SBATCH". A script that has them is sent to such a backend.
    directive_prefix: str | None = None
    # A regular expression for the start of such a line, if the prefix and a space would not do.
    directive_pattern: str | None = None

    def __post_init__(self) -> None:
        re.compile(self.directive_pattern or "")


class Context(Struct, frozen=True, kw_only=True):
    """What the daemon lends to a driver."""

    name: str  # The backend's.
    instance: str  # Lower-case letters and digits that start every token of this state directory.
    state_dir: str  # The driver's own. It may not exist yet.
    layout: Callable[[int], Layout]  # For a uid.
    agents: Agents
    report: Callable[[Report], None]
    # For the metrics: a command's name, its seconds, and whether it failed.
    timed: Callable[[str, float, bool], None] = lambda command, seconds, failed: None


class Driver(ABC):
    """Making one does no I/O, so that a configuration can be checked beside a running daemon."""

    Settings: ClassVar[type[BackendSettings]] = BackendSettings
    capabilities: Capabilities = Capabilities()
    # A node that `nodes` does not list is left to `Gone.node_down`, since its name may only differ.
    unlisted_nodes: ClassVar[Health] = Health.UP

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        self.settings = settings
        self.context = context

    async def run(self) -> None:  # noqa: B027
        """Background work, cancelled when the daemon stops. Other calls may come before it."""

    def wind_down(self) -> None:  # noqa: B027
        """The daemon is about to stop: let go of attempts that would not outlive it."""

    def defect(self) -> str | None:
        """Something wrong with the driver that its listings do not show, for `jobd status`."""
        return None

    @abstractmethod
    async def check(self) -> str:
        """A few words on the batch system, such as its version. Raises if it cannot be used."""

    @abstractmethod
    def admit(self, resources: Resources) -> str | None:
        """Why such a job cannot run here, or None if it can. Does no I/O."""

    def read_script(self, script: str) -> ScriptWishes | None:
        """None if it has no directives for this system. Raises ValueError to refuse one."""
        return None

    def read_booking(self, resources: Resources) -> Booking:
        """From `directives`, with `native` laid over them. Raises ValueError for a bad option."""
        return Booking()

    def describe(self, submission: Submission) -> str | None:
        """The job description that `submit` would send. Does no I/O."""
        return None

    # The daemon reaches the four above through these two, so that a driver can be elsewhere.

    async def vet(self, resources: Resources, script: str | None) -> Vetting:
        """Raises ValueError to refuse the script."""
        wishes = None
        if script is not None:
            long = len(script) > _LONG_SCRIPT
            wishes = await run_sync(self.read_script, script) if long else self.read_script(script)
        asked = replace(resources, directives=wishes.directives) if wishes else resources
        try:
            # `native` may override the script, and only the driver can tell whether it does.
            booking = self.read_booking(asked) if asked.native else wishes or Booking()
        except ValueError as error:
            return Vetting(str(error), wishes)
        return Vetting(self.admit(booking.added_to(asked)), wishes, booking=booking)

    async def sketch(self, submission: Submission) -> str | None:
        return self.describe(submission)

    @abstractmethod
    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        """One answer for each, in order."""

    @abstractmethod
    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        """Asks afresh. With no attempts it still asks, since that is the health check."""

    @abstractmethod
    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        """Makes the request. Returning proves nothing about its effect."""

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        """By job id, for those that it has figures for: so far, or final if they have `exited`.

        Accounting lags, so this is asked a few times after an end that came without them.
        """
        return {}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        """The system's own fields for one attempt, leaving out its environment."""
        raise self.cannot("show a job's native fields")

    async def nodes(self) -> Sequence[Node]:
        raise self.cannot("list nodes")

    async def node_health(self, attempts: Sequence[Tracked]) -> NodeSurvey:
        """Asks afresh about at least their nodes. They have just been listed as gone."""
        try:
            return NodeSurvey.of(await self.nodes(), self.unlisted_nodes)
        except Unsupported:
            return NodeSurvey(unlisted=Health.UP)

    async def queues(self) -> Sequence[Queue]:
        raise self.cannot("list queues")

    async def manage(self, request: Management) -> None:
        """Acts with the daemon's own rights."""
        raise self.cannot(request.task)

    def cannot(self, what: str) -> Unsupported:
        return Unsupported(f"backend {self.context.name} ({self.settings.driver}) cannot {what}")
