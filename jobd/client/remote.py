"""A daemon behind SSH. What a command would find out beside it, the relay there finds out."""

from contextlib import suppress

from jobd.client import tunnel
from jobd.client.discovery import Address, Sharing
from jobd.wire.errors import JobdError

_START_SECONDS = 150  # It may wait for another client's start, and then make its own.


class RemoteAddress(Address):
    def __init__(self, socket: str, sharing: str = Sharing.NONE) -> None:
        super().__init__(socket)
        self.sharing = sharing
        tunnel.to(socket)  # This checks its form.

    @property
    def _tunnel(self) -> tunnel.Tunnel:
        return tunnel.to(self.socket)

    @property
    def state_dir(self) -> str | None:
        return self._tunnel.absence.get("state_dir")

    def log_in(self) -> None:
        self._tunnel.ask("greet")

    def launch(self) -> int | None:
        pid: int | None = self._tunnel.ask("launch", _START_SECONDS)["pid"]
        return pid

    def meant_to_run_here(self) -> bool:
        return bool(self._tunnel.absence.get("has_died"))

    def may_start(self, unasked: bool) -> bool:
        return bool(self._tunnel.absence.get("may_revive" if unasked else "may_start"))

    def may_return(self) -> bool:
        return bool(self._tunnel.absence.get("may_return"))

    def forget_run(self) -> None:
        with suppress(JobdError):
            self._tunnel.ask("forget")

    def has_process(self, pid: int) -> bool:
        return bool(self._tunnel.ask("look", pid=pid)["is_running"])

    def advice(self) -> str:
        return str(self._tunnel.absence.get("advice", ""))
