"""Noticing that the configuration's file is no longer what the daemon read."""

import os
import threading

import anyio
import anyio.to_thread

from jobd.state.job import Caller
from jobd.wire import places

_PATIENCE = 1.0  # A home that hangs holds a submission up for no longer than this.


class ConfigWatch:
    """Make one before reading the settings, so that an edit in between is not missed."""

    def __init__(self, path: str | None) -> None:
        self._path = path or places.user_config()
        self._reading = threading.Lock()
        self._content = self._latest = self._read()
        self._looked: anyio.Event | None = None  # While a look is under way.

    def accept(self, newer: "ConfigWatch") -> None:
        """What the newer one read is now in force."""
        self._content = self._latest = newer._content

    async def notices(self, caller: Caller) -> list[str]:
        """For those who can reload. The file is read afresh, since its times can mislead."""
        if not caller.admin or (content := await self._look()) == self._content:
            return []
        what = "changed"
        if None in (content, self._content):
            what = "been removed" if content is None else "been created"
        return [
            f"{self._path} has {what} since the daemon read its configuration, so the old"
            " settings are still in force; `jobd reload` applies the change"
        ]

    async def _look(self) -> bytes | None:
        """Requests that come together share one."""
        if self._looked is not None:
            await self._looked.wait()
            return self._latest
        self._looked = anyio.Event()
        try:
            with anyio.move_on_after(_PATIENCE):
                self._latest = await anyio.to_thread.run_sync(self._reread, abandon_on_cancel=True)
        finally:
            self._looked.set()
            self._looked = None
        return self._latest

    def _reread(self) -> bytes | None:
        # One thread at most stays behind on a hung mount.
        if not self._reading.acquire(timeout=_PATIENCE):
            return self._content
        try:
            return self._read()
        finally:
            self._reading.release()

    def _read(self) -> bytes | None:
        # A pipe, as from `--config <(...)`, can be read only once, and that is for the settings.
        if not os.path.isfile(self._path):
            return None
        try:
            with open(self._path, "rb") as file:
                return file.read()
        except OSError:
            return None
