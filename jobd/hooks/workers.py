"""Workers from the outside: starting them, hearing them under a deadline, and killing them."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import msgspec

from jobd.hooks.protocol import Turn, Verdict
from jobd.host.agent import frame
from jobd.host.agents import Agent, AgentError
from jobd.host.users import login_environment

WORKERS_PER_EVENT = 4
_START_SECONDS = 60.0
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "TZ", "LANG")


class HookError(Exception):
    """A hook could not be loaded, or gave no verdict. The message names the cause."""


class TimedOut(HookError):
    pass


class Worker:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @classmethod
    async def start(cls) -> "Worker":
        env = login_environment(os.geteuid())
        env |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            worker = cls(await Agent.start(["-m", "jobd.hooks.worker"], env))
        except AgentError as error:
            raise HookError(str(error)) from None
        try:
            await worker.hear(_START_SECONDS)
        except BaseException:
            await worker.kill()
            raise
        return worker

    @property
    def alive(self) -> bool:
        return self._agent.process.returncode is None

    async def begin(self, turn: Turn) -> None:
        """Returns once the hook is loaded. Its verdicts can then be heard."""
        loaded = await self.hear(turn.hook.timeout, frame(turn))
        if loaded.error is not None:
            raise HookError(loaded.error)

    async def hear(self, timeout: float, request: bytes = b"") -> Verdict:
        with anyio.move_on_after(timeout):
            try:
                if request:
                    await self._agent.send(request)
                return msgspec.msgpack.decode(await self._agent.receive(), type=Verdict)
            except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
                status = await self._agent.process.wait()
                how = f"died of signal {-status}" if status < 0 else f"exited {status}"
                raise HookError(f"its process {how}") from None
            except (msgspec.DecodeError, AgentError):
                raise HookError("it wrote to a descriptor that is not its own") from None
        raise TimedOut(f"it timed out after {timeout:g}s")

    async def kill(self) -> None:
        await self._agent.kill()


class Pool:
    """One event's workers. They are started on demand, and lent in the order of asking."""

    def __init__(self) -> None:
        self._places = anyio.Semaphore(WORKERS_PER_EVENT)
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._outdated: set[Worker] = set()
        self._closed = False

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Worker]:
        """After an exception the worker could be in any state, so it is killed."""
        async with self._places:
            worker = await self._take()
            self._busy.add(worker)
            try:
                if self._closed:
                    raise HookError("the daemon is stopping")
                yield worker
            except BaseException:
                self._outdated.add(worker)
                raise
            finally:
                self._busy.remove(worker)
                self._idle.append(worker)
                await self.sweep()

    async def _take(self) -> Worker:
        await self.sweep()
        return self._idle.pop() if self._idle else await Worker.start()

    def outdate(self) -> None:
        """The hooks have changed: no present worker is lent again."""
        self._outdated.update(self._idle, self._busy)

    async def sweep(self) -> None:
        """Kills the idle workers that are of no more use."""
        while unfit := [each for each in self._idle if each in self._outdated or not each.alive]:
            self._idle.remove(unfit[0])
            self._outdated.discard(unfit[0])
            await unfit[0].kill()

    async def aclose(self) -> None:
        self._closed = True
        self.outdate()
        for worker in list(self._busy):
            await worker.kill()
        await self.sweep()
