"""Knowing whether `jobs_dir` works, with or without jobs. It informs people, and judges no job.

The daemon's own agent sounds the whole of it every few seconds. A user's folder is sounded only
once work there has failed or been slow, and then until it passes.
"""

import logging
import os
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

import anyio
from anyio.abc import TaskGroup

from jobd.host.agents import FILE_DEADLINE, AgentError, Agents, Hung
from jobd.jobdirs import markers, soundings
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.stamp import CHECK_THE_MOUNT

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_PAUSE = 2.0
_HUNG_AFTER = 5.0
# A call into a mount that was replaced never returns, so only a new one can find the new mount.
_SOUNDING_DEADLINE = 20.0
# These two outlast the pauses between tries at sending a job, and at reading its markers.
_SUSPECT_FOR = 900.0
_STALLED_FOR = 40.0
_MOST_CALLS_IN_A_HANG = 8


class Fault(NamedTuple):
    since: float  # On the steady clock.
    words: str  # What is wrong, and what to do.


def no_answer(path: str) -> str:
    return f"{path} does not answer. {CHECK_THE_MOUNT}"


class _Subject:
    """A folder, and what its soundings have shown."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.found: Fault | None = None
        self.asked_at: float | None = None  # Of the sounding that is under way.

    @property
    def fault(self) -> Fault | None:
        if self.asked_at is not None and anyio.current_time() - self.asked_at >= _HUNG_AFTER:
            return Fault(self.found.since if self.found else self.asked_at, no_answer(self.path))
        return self.found

    @property
    def hangs(self) -> bool:
        return (fault := self.fault) is not None and fault.words == no_answer(self.path)

    def settle(self, words: str | None) -> None:
        assert self.asked_at is not None
        before, since = self.found, self.found.since if self.found else self.asked_at
        self.found, self.asked_at = Fault(since, words) if words else None, None
        if words and not (before and before.words == words):
            log.warning("jobs_dir: %s", words)
        elif before and not words:
            log.info("jobs_dir: %s works again", self.path)


class _Work(NamedTuple):
    uid: int
    job: int
    at: float


class Lookout:
    def __init__(self, agents: Agents, layout: Callable[[int], Layout]) -> None:
        self._agents = agents
        self._layout = layout
        self._root = _Subject(layout(os.geteuid()).root)
        self._root_passed_at = 0.0  # When its last good sounding began.
        self._under_way: list[_Work] = []
        self._suspects: dict[int, _Work] = {}  # Each owner's latest work that failed or was slow.
        self._homes: dict[int, _Subject] = {}
        # By owner: since when markers could not be read, and when that was last seen.
        self._stalls: dict[int, tuple[float, float]] = {}

    @property
    def fault(self) -> Fault | None:
        """What is wrong with the whole of `jobs_dir`."""
        return self._root.fault

    def folder_faults(self) -> dict[int, Fault]:
        """By owner, and only those that the rest of `jobs_dir` has been seen not to share."""
        faults = {
            uid: Fault(since, no_answer(self._layout(uid).home))
            for uid, (since, _) in self._stalls.items()
        }
        faults |= {uid: fault for uid, home in self._homes.items() if (fault := home.fault)}
        own = {uid: each for uid, each in faults.items() if each.since < self._root_passed_at}
        return {} if self.fault else own

    async def call(
        self, uid: int, job: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Does file work in an owner's agent. `job` is one of those that the work is for."""
        waiting = len(self._under_way) + self._agents.stuck
        if self._root.hangs and waiting >= _MOST_CALLS_IN_A_HANG:
            # Otherwise each user with a job would add agents that may be beyond killing.
            raise AgentError(no_answer(self._root.path))
        self._under_way.append(work := _Work(uid, job, anyio.current_time()))
        try:
            result = await self._agents.call(uid, FILE_DEADLINE, function, *args, **kwargs)
        except AgentError:
            self._suspect(work)
            raise
        finally:
            self._under_way.remove(work)
        if function is markers.inspect:
            self._stalls.pop(uid, None)
        return result

    async def run(self) -> None:
        own = self._layout(os.geteuid())
        async with anyio.create_task_group() as tasks:
            while True:
                self._root.asked_at = began = anyio.current_time()
                await self._sound(self._root, own.uid, soundings.sound_root, own.root, own.stamp)
                if self._root.found or anyio.current_time() - began >= _HUNG_AFTER:
                    # Whatever users met meanwhile was not their own folders' fault.
                    self._stalls.clear()
                    for home in self._homes.values():
                        home.found = None
                else:
                    self._root_passed_at = began
                    self._note_stalls()
                    self._sound_suspects(tasks)
                await anyio.sleep(_PAUSE)

    def _suspect(self, work: _Work) -> None:
        self._suspects[work.uid] = work._replace(at=anyio.current_time())

    def _note_stalls(self) -> None:
        """One file can hang while its folder answers, as when one of several servers is down."""
        now = anyio.current_time()
        stalls = {uid: at for uid, at in self._stalls.items() if now - at[1] < _STALLED_FOR}
        for uid, since in self._agents.silences(markers.inspect):
            if now - since >= _HUNG_AFTER:
                stalls[uid] = stalls.get(uid, (since, now))[0], now
        self._stalls = stalls

    def _sound_suspects(self, tasks: TaskGroup) -> None:
        now = anyio.current_time()
        for work in self._under_way:
            if now - work.at >= _PAUSE:
                self._suspect(work)
        for uid, work in list(self._suspects.items()):
            home = self._homes.setdefault(uid, _Subject(self._layout(uid).home))
            if home.asked_at is not None:
                continue
            if now - work.at < _SUSPECT_FOR:
                home.asked_at = now
                tasks.start_soon(self._sound_home, home, work)
            else:
                del self._suspects[uid], self._homes[uid]

    async def _sound_home(self, home: _Subject, work: _Work) -> None:
        await self._sound(home, work.uid, soundings.sound_home, self._layout(work.uid), work.job)
        if home.found is None:
            del self._suspects[work.uid], self._homes[work.uid]

    async def _sound(
        self,
        subject: _Subject,
        uid: int,
        sounding: Callable[P, str | None],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> None:
        try:
            words = await self._agents.call(uid, _SOUNDING_DEADLINE, sounding, *args, **kwargs)
        except Hung:
            words = no_answer(subject.path)
        except AgentError as error:
            words = f"{subject.path} cannot be tried: {error}. The daemon's log may say why"
        subject.settle(words)
