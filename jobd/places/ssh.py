"""Logins, which are OpenSSH's shared connections. Only `Logins.make` ever authenticates."""

import os
import re
import tempfile
from contextlib import suppress
from subprocess import DEVNULL
from typing import NamedTuple

import anyio

from jobd.host.agents import AgentError
from jobd.places.words import last_words
from jobd.wire import login

START_SECONDS = 120.0  # Start-up files on a busy login host can be this slow.
_ASKING_SECONDS = 10.0


class LoginRefused(AgentError):
    """Trying again soon could get the account or this machine locked out."""


class NoSession(AgentError):
    """The login has as many sessions as the server allows."""

    WORDS = "allows no more sessions on the login that stands"

    @classmethod
    def raise_if_in(cls, printed: bytes, host: str) -> None:
        if b"Session open refused" in printed:
            raise cls(f"{host} {cls.WORDS}")


class Login(NamedTuple):
    host: str
    socket: str  # From the backend's folder.


class Logins:
    def __init__(self, backend: str, folder: str) -> None:
        self._backend = backend
        self.folder = folder

    async def find(self, host: str) -> Login | None:
        """One that stands: jobd's, or else the user's own."""
        if await self._stands(ours := login.socket_name(host)):
            return Login(host, ours)
        _, settings = await self._run(["ssh", "-G", "--", host], _ASKING_SECONDS)
        theirs = re.search(rb"(?m)^controlpath (.+)$", settings)
        if theirs and await self._stands(socket := os.fsdecode(theirs[1])):
            return Login(host, socket)
        return None

    async def make(self, host: str) -> Login:
        status, printed = await self._run(login.log_in(host, "BatchMode=yes"), START_SECONDS)
        if await self._stands(socket := login.socket_name(host)):
            return Login(host, socket)
        words = last_words(printed) or ("no answer" if status is None else f"ssh exited {status}")
        mend = f"run `jobd login {self._backend}`"
        if b"Host key verification failed" in printed:
            raise AgentError(f"the host key of {host} is unknown or has changed; {mend} to see it")
        if login.is_refusal(printed.decode(errors="replace")):
            raise LoginRefused(f"{host} refused the login ({words}); {mend}")
        raise AgentError(f"cannot log in to {host}: {words}")

    async def insist_on_room(self, via: Login) -> None:
        """For one more session, which whoever else uses that login may have taken."""
        _, printed = await self._run([*login.through(via.socket, "-T"), "exit"], START_SECONDS)
        NoSession.raise_if_in(printed, via.host)

    def owns(self, via: Login) -> bool:
        """One that is only linked to is another daemon's."""
        is_linked = os.path.islink(os.path.join(self.folder, via.socket))
        return via.socket == login.socket_name(via.host) and not is_linked

    async def give_up(self, host: str) -> None:
        """Ends jobd's login, or lets go of another daemon's."""
        socket = login.socket_name(host)
        if self.owns(Login(host, socket)):
            await self._run(login.through(socket, "-O", "exit"), _ASKING_SECONDS)
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, socket))

    async def _stands(self, socket: str) -> bool:
        if not os.access(os.path.join(self.folder, socket), os.F_OK):
            return False
        status, _ = await self._run(login.through(socket, "-O", "check"), _ASKING_SECONDS)
        return status == 0

    async def _run(self, argv: list[str], seconds: float) -> tuple[int | None, bytes]:
        """Its status, or None if it took too long, and the end of what it printed."""
        status = None
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            # Not a pipe, which a jump host's `ssh` would hold open for as long as the login lasts.
            with tempfile.TemporaryFile(dir=self.folder) as output:
                with anyio.move_on_after(seconds):
                    done = await anyio.run_process(
                        argv, stdin=DEVNULL, stdout=output, stderr=output, check=False,
                        cwd=self.folder, env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
                        start_new_session=True,
                    )  # fmt: skip
                    status = done.returncode
                output.seek(max(0, output.seek(0, os.SEEK_END) - (1 << 16)))
                return status, output.read(1 << 16)
        except OSError as error:
            raise AgentError(f"cannot run ssh: {error}") from None
