"""The class that every driver extends, and what the daemon lends to one.

Every call takes many jobs. An exception from a call, or an item left out of its answer, means
"could not tell". What is asked and answered is in `contract`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    DriverError,
    Health,
    Listing,
    Mail,
    Management,
    NodeSurvey,
    Origin,
    Refused,
    Report,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Tracked,
    Unsupported,
    Vetting,
)
from jobd.host.agents import FILE_DEADLINE, AgentError, Calls
from jobd.jobdirs.layout import Layout
from jobd.places.accounts import OWN_ACCOUNTS, Accounts
from jobd.wire.spec import Spec
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_LONG_SCRIPT = 16 * 1024  # A longer one is read in a thread, to keep the loop free.

T = TypeVar("T")
Reader = Callable[[str], ScriptWishes | None]


class Context(Struct, frozen=True, kw_only=True):
    """What the daemon lends to a driver."""

    name: str  # The backend's.
    instance: str  # Lower-case letters and digits that start every token of this state directory.
    state_dir: str  # The driver's own. It may not exist yet.
    layout: Callable[[int], Layout]  # For a uid.
    agents: Calls
    accounts: Accounts = OWN_ACCOUNTS  # Of the place where those agents are.
    report: Callable[[Report], None]
    parent: "Driver | None" = None  # For workers: the driver of the backend that they run on.
    # For the metrics: a command's name, its seconds, and whether it failed.
    timed: Callable[[str, float, bool], None] = lambda command, seconds, failed: None

    async def work(self, uid: int, failure: str, function: Callable[..., T], *args: object) -> T:
        """Does file work as that user. If the agent cannot, DriverError begins with `failure`."""
        try:
            return await self.agents.call(uid, FILE_DEADLINE, function, *args)
        except AgentError as error:
            raise DriverError(f"{failure}: {error}") from None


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
        return await self._vet(resources, script, self.read_script)

    async def _vet(self, resources: Resources, script: str | None, read: Reader) -> Vetting:
        wishes = None
        if script is not None:
            wishes = await run_sync(read, script) if len(script) > _LONG_SCRIPT else read(script)
        asked = resources
        if wishes:
            asked = replace(resources, directives=wishes.directives, scripted=True)
        try:
            # `native` may override the script, and only the driver can tell whether it does.
            booking = self.read_booking(asked) if asked.native else wishes or Booking()
        except ValueError as error:
            return Vetting(str(error), wishes)
        objection = self.admit(booking.added_to(asked))
        alone = objection is None and self.must_go_alone(asked)
        singleton = alone and self.is_singleton(asked)
        return Vetting(objection, wishes, booking=booking, alone=alone, singleton=singleton)

    async def sketch(self, submission: Submission) -> str | None:
        return self.describe(submission)

    def must_go_alone(self, resources: Resources) -> bool:
        """Whether a job that it admits would be treated differently in an array with others."""
        return False

    def is_singleton(self, resources: Resources) -> bool:
        """Whether a job that must go alone is to wait for earlier ones of the same name."""
        return False

    # The daemon calls the next four only in its own process, so they are not for plugins.

    async def vet_from(self, origin: Origin, resources: Resources, script: str) -> Vetting:
        """As `vet`, for a script that has some system's directives."""
        if read := await self.reader_for(origin):
            return await self._vet(resources, script, read)
        return await self.vet(resources, script)

    async def reader_for(self, origin: Origin) -> Reader | None:
        """A `read_script` that also knows the submit command's defaults for such a caller."""
        return None

    async def rehearse(self, submission: Submission) -> Refused | str | None:
        """Asks the submit command, with no effect, for its refusal or its warning."""
        return None

    def slots_for(self, indices: Sequence[int]) -> Sequence[int] | None:
        """For jobs of one jobd array: the slots that make each task's number its job's index."""
        return None

    # These three are for a driver that has `Capabilities.worker`. A worker is named `JOB-TOKEN`.

    def worker_spec(self) -> Spec:
        raise self.cannot("make workers")

    async def close_workers(self, uid: int, workers: Sequence[str]) -> None:
        raise self.cannot("close workers")

    async def fetch_mail(
        self, uid: int, workers: Sequence[str], stored: Sequence[tuple[str, str]]
    ) -> list[Mail]:
        """Their reports, but for those that have been `stored`, which it deletes."""
        raise self.cannot("read workers' reports")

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

    async def details_of(self, attempts: Sequence[Tracked]) -> Mapping[int, Mapping[str, str]]:
        """By job id: the `details` of the first, and of the others if that takes few commands."""
        return {attempts[0].job: await self.details(attempts[0])}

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
