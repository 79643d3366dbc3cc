"""What is known of a far account, which is noted so that it is known while the link is down."""

import os
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from msgspec import Struct

from jobd.host.agents import AgentError
from jobd.jobdirs.files import replace_file, sync
from jobd.places.accounts import Accounts


class Facts(Struct, frozen=True):
    """As `far_boot` gives them. The defaults stand in until the first contact."""

    user: str = ""
    uid: int = -1
    home: str = "~"
    cache: str = ""  # Where bundles go.
    library: str = ""  # The one of them that holds jobd.
    host: str = ""
    environment: dict[str, str] = {}
    python: str = ""
    version: tuple[int, int] = (0, 0)
    extension: str = ""  # How its Python's compiled modules are named, which tells their ABI.
    machine: str = ""
    libc: tuple[str, str] = ("", "")

    def expand(self, path: str) -> str:
        return os.path.normpath(self.home + path[1:] if path.startswith("~/") else path)


class Notes(Struct):
    instance: str
    facts: Facts = Facts()
    stamped: str | None = None  # The far `jobs_dir`, once it has been.
    # Logins that were refused in a row, so that restarts of the daemon make no burst of them.
    refusals: int = 0
    refused_at: float = 0.0
    refused_by: str = ""
    refusal: str = ""

    @classmethod
    def read(cls, folder: str, instance: str) -> "Notes":
        """Another database's count for nothing. With an empty `instance`, any will do."""
        try:
            with open(f"{folder}/place.json", "rb") as file:
                notes = msgspec.json.decode(file.read(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls(instance)
        return notes if instance in ("", notes.instance) else cls(instance)

    def write(self, folder: str) -> None:
        replace_file(path := f"{folder}/place.json", msgspec.json.encode(self))
        sync(path)
        sync(folder)


class FarAccounts(Accounts):
    """There is one, whoever the job's owner is here."""

    is_remote = True

    def __init__(
        self, notes: Notes, linked: Callable[[], Awaitable[None]], why: Callable[[], str | None]
    ) -> None:
        self._notes, self._linked, self._why = notes, linked, why

    async def ready(self) -> None:
        if not self._notes.facts.user:
            await self._linked()

    @property
    def facts(self) -> Facts:
        """Never a guess, since a listing under a wrong name would read as "gone"."""
        if not self._notes.facts.user:
            raise AgentError(self._why())
        return self._notes.facts

    def user_name(self, uid: int) -> str:
        return self.facts.user

    def user_id(self, uid: int) -> int:
        return self.facts.uid

    def login_environment(self, uid: int) -> dict[str, str]:
        return {"PATH": os.defpath} | self.facts.environment

    @property
    def environ(self) -> Mapping[str, str]:
        return self.facts.environment

    @property
    def host(self) -> str:
        return self.facts.host

    @property
    def python(self) -> str:
        return self.facts.python

    @property
    def library(self) -> str:
        return self.facts.library
