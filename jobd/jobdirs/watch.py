"""Hastening news of markers and attributes. Nothing depends on it: the supervisor also scans."""

import logging
import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from subprocess import PIPE

import anyio
from anyio.abc import TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 60.0
_MAX_LINE = 1 << 26


class Watcher:
    """Runs `notifier` in a child process, since adding a watch on a hung mount never returns."""

    def __init__(self, changed: Callable[[set[int]], None], uid: int | None = None) -> None:
        self._changed = changed
        self._uid = os.geteuid() if uid is None else uid
        self._folders: frozenset[str] = frozenset()
        self._current: anyio.CancelScope | None = None
        self._warned = False

    def watch(self, folders: frozenset[str]) -> None:
        """Replaces the set of shards and attribute folders. What they hold is reported afresh."""
        if folders != self._folders:
            self._folders = folders
            if self._current:
                self._current.cancel()

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._current:
                await (self._keep_listening() if self._folders else anyio.sleep_forever())

    async def _keep_listening(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = anyio.current_time()
            failure = await self._listen()
            if not self._warned:
                self._warned = True
                log.warning("cannot watch job directories, so news will come by scans: %s", failure)
            if anyio.current_time() - began > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _listen(self) -> str:
        """Passes on one child's reports until it fails, and says why it did."""
        command = [
            sys.executable,
            "-SP",
            "-m",
            "jobd.jobdirs.notifier",
            str(self._uid),
            *self._folders,
        ]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            process = await anyio.open_process(
                command, stdin=PIPE, stdout=PIPE, stderr=None, cwd="/", env=env,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            return str(error)
        assert process.stdin is not None
        assert process.stdout is not None
        lines = BufferedByteReceiveStream(process.stdout)
        try:
            while not (line := await lines.receive_until(b"\n", _MAX_LINE)).startswith(b"!"):
                self._changed({int(job) for job in line.split()})
            return line[1:].decode(errors="replace")
        except (anyio.IncompleteRead, anyio.DelimiterNotFound):
            return "the watching process died"
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(1):  # On a hung mount even SIGKILL may not take.
                    await process.wait()
                await process.stdin.aclose()
                await lines.aclose()


class Watchers:
    """One for each owner, with that owner's rights, since a watch follows links."""

    def __init__(self, changed: Callable[[set[int]], None], tasks: TaskGroup) -> None:
        self._changed = changed
        self._tasks = tasks
        self._by_owner: dict[int, Watcher] = {}

    def watch(self, folders: Mapping[int, Collection[str]]) -> None:
        for uid in folders.keys() - self._by_owner.keys():
            self._by_owner[uid] = Watcher(self._changed, uid)
            self._tasks.start_soon(self._by_owner[uid].run)
        for uid, watcher in self._by_owner.items():
            watcher.watch(frozenset(folders.get(uid, ())))
