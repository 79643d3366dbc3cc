"""What every place offers, and the daemon's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jobd.host.agents import FILE_DEADLINE, AgentError, Agents, Calls
from jobd.jobdirs import collection, inputs
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.lookout import Lookout
from jobd.jobdirs.records import Transfer, Transferred
from jobd.places.accounts import OWN_ACCOUNTS, Accounts

P = ParamSpec("P")
T = TypeVar("T")


class Place(ABC):
    """Every call raises AgentError for "could not tell"."""

    name: str | None = None  # That of the backend whose table describes it. None is this machine.
    accounts: Accounts = OWN_ACCOUNTS
    agents: Calls

    @abstractmethod
    def layout(self, uid: int) -> Layout: ...

    async def run(self, on_link: Callable[[], None]) -> None:  # noqa: B027
        """Background work, for as long as it is in the configuration. It tells of each new link."""

    async def work(
        self, uid: int, job: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Does file work under its `jobs_dir`. `job` is one of those that the work is for."""
        return await self.agents.call(uid, FILE_DEADLINE, function, *args, **kwargs)

    # Inputs and `collect_to` are always on this machine. Each answers for a slice of the work.

    @abstractmethod
    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]: ...

    @abstractmethod
    async def collect(self, uid: int, transfers: list[Transfer]) -> list[Transferred]: ...


class Here(Place):
    agents: Agents

    def __init__(self, agents: Agents, layout: Callable[[int], Layout]) -> None:
        self.agents = agents
        self._layout = layout
        self.lookout = Lookout(agents, layout)

    def layout(self, uid: int) -> Layout:
        return self._layout(uid)

    async def work(
        self, uid: int, job: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.lookout.call(uid, job, function, *args, **kwargs)

    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        return await self.work(uid, transfers[0].job, inputs.stage, self.layout(uid), transfers)

    async def collect(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        layout = self.layout(uid)
        return await self.work(uid, transfers[0].job, collection.collect, layout, transfers)


class _Forgotten(Place):
    """Stored jobs name it, and the configuration no longer does."""

    def __init__(self, name: str) -> None:
        self.name, self.agents = name, self
        self._why = f"its files are on {name}, which is no longer a remote backend"

    def layout(self, uid: int) -> Layout:
        return Layout(f"{self.name}:", "", uid)

    async def call(
        self, uid: int, deadline: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        raise AgentError(self._why)

    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        raise AgentError(self._why)

    collect = stage


class Places:
    """It is one object for good, so that all see a reload."""

    def __init__(self, own: Place) -> None:
        self.own = own
        self.remote: dict[str, Place] = {}  # By backend. Workers share the place of their parent.

    def of_backend(self, backend: str) -> Place:
        return self.remote.get(backend, self.own)

    def named(self, name: str | None) -> Place:
        if name is None:
            return self.own
        place = self.remote.get(name)
        return place if place is not None and place.name == name else _Forgotten(name)
