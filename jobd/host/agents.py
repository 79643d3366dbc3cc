"""Agents: processes that do file work and run commands as a job's owner, under a deadline.

So the daemon never follows a user's link, and a hung mount cannot stall its loop.
"""

import inspect
import os
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from subprocess import PIPE
from typing import Any, ParamSpec, Protocol, TypeVar, cast, get_type_hints

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from jobd.host.agent import HEADER, Call, Reply, frame
from jobd.host.lifeline import Lifeline

P = ParamSpec("P")
T = TypeVar("T")

FILE_DEADLINE = 60.0
_IDLE_SECONDS = 60.0
_MAX_REPLY = 1 << 30
_MOST_STUCK = 2

_Kind = tuple[int, tuple[str, ...]]  # An agent's user, and what it imports before it becomes them.


class AgentError(Exception):
    """The call failed, or its outcome is not known. The message names the cause."""


class Hung(AgentError):
    """The agent gave no answer in time, or earlier ones have given none."""


class Calls(Protocol):
    """Agents, wherever they are."""

    async def call(
        self, uid: int, deadline: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T: ...


class Agents:
    """A pool for each user. Agents import `modules` before they give up the daemon's rights."""

    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._modules = tuple(modules)
        self._idle: defaultdict[_Kind, list[Conversation]] = defaultdict(list)
        # Killed and not yet dead, by user and function, so that a hung mount stops no listing.
        self._stuck: defaultdict[tuple[int, object], list[Conversation]] = defaultdict(list)
        self._busy: dict[Conversation, tuple[int, object]] = {}

    @property
    def stuck(self) -> int:
        """How many agents have been killed, and have not died."""
        return sum(each.is_alive for some in self._stuck.values() for each in some)

    def silences(self, function: object) -> list[tuple[int, float]]:
        """For each call of it that is under way: the user, and when its agent was last heard."""
        busy = self._busy.items()
        return [(uid, agent.heard_at) for agent, (uid, called) in busy if called is function]

    async def call(
        self, uid: int, deadline: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs a fully annotated, module-level function in an agent of that user.

        The agent is killed once it has gone `deadline` seconds without calling `progress()`.
        Callers bound how many calls they make at once, so that hung ones hold up no others.
        """
        stuck = self._stuck[uid, function]
        stuck[:] = [each for each in stuck if each.is_alive]
        if len(stuck) >= _MOST_STUCK:
            raise Hung("earlier agents hang and cannot be killed; a mount may be hung")
        signature, result_type = _signature(function)
        arguments = msgspec.msgpack.encode(signature.bind(*args, **kwargs).args)
        request = frame(Call(function.__module__, function.__name__, msgspec.Raw(arguments)))
        # Another user may be unable to read the installation, so nothing is left to import later.
        at_hand = uid == os.geteuid() or function.__module__ in self._modules
        kind = uid, self._modules if at_hand else (function.__module__,)
        agent = await self._take(kind)
        self._busy[agent] = uid, function
        try:
            reply = await agent.ask(request, deadline)
        except BaseException:
            await agent.kill()
            stuck.append(agent)
            raise
        finally:
            del self._busy[agent]
        self._idle[kind].append(agent)
        if reply.error is not None:
            raise AgentError(reply.error)
        return cast(T, msgspec.msgpack.decode(reply.value, type=result_type))

    async def run(self) -> None:
        """Retires idle agents, and all of them when cancelled."""
        try:
            while True:
                await anyio.sleep(_IDLE_SECONDS)
                await self._retire(anyio.current_time() - _IDLE_SECONDS)
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        await self._retire(float("inf"))

    async def _retire(self, unused_since: float) -> None:
        for pool in list(self._idle.values()):
            while pool and pool[0].heard_at < unused_since:
                await pool.pop(0).kill()

    async def _take(self, kind: _Kind) -> "Conversation":
        pool = self._idle[kind]
        while pool:
            agent = pool.pop()
            if agent.is_alive:
                return agent
            await agent.kill()
        return await self._start(*kind)

    async def _start(self, uid: int, modules: tuple[str, ...]) -> "Conversation":
        env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        return await Agent.start(["-S", "-m", "jobd.host.agent", str(uid), *modules], env)


class Conversation(ABC):
    """Framed messages to and from an agent, wherever it is."""

    def __init__(self, replies: BufferedByteReceiveStream) -> None:
        self.heard_at = 0.0  # Or when it was last asked, if that is later.
        self._replies = replies

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    async def send(self, message: bytes) -> None: ...

    @abstractmethod
    async def kill(self) -> None: ...

    async def ask(self, request: bytes, deadline: float) -> Reply:
        self.heard_at = anyio.current_time()
        try:
            with anyio.fail_after(deadline) as scope:
                await self.send(request)
                # An empty message is a sign of progress.
                while not (body := await self.receive()):
                    self.heard_at = anyio.current_time()
                    scope.deadline = self.heard_at + deadline
                reply = msgspec.msgpack.decode(body, type=Reply)
        except TimeoutError:
            raise Hung(f"no answer within {deadline:g}s") from None
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            raise AgentError("the agent process died") from None
        self.heard_at = anyio.current_time()
        return reply

    async def receive(self) -> bytes:
        size = HEADER.unpack(await self._replies.receive_exactly(HEADER.size))[0]
        if size > _MAX_REPLY:
            raise AgentError(f"an agent's answer of {size} bytes is too large")
        return await self._replies.receive_exactly(size)


class Agent(Conversation):
    """A Python process that exchanges framed messages with this one, and dies with it.

    Otherwise it could finish a stalled removal after the next daemon had used the name again.
    """

    def __init__(self, process: Process, lifeline: Lifeline) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        super().__init__(BufferedByteReceiveStream(process.stdout))
        self.process = process
        self._requests = process.stdin
        self._lifeline = lifeline

    @classmethod
    async def start(cls, arguments: Sequence[str], env: dict[str, str]) -> "Agent":
        # The daemon's own import path, so that agents run the same code however it was started.
        env = env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONUTF8": "1"}
        try:
            with ExitStack() as undo:
                undo.callback((lifeline := Lifeline()).cut)
                process = await anyio.open_process(
                    [sys.executable, "-P", *arguments], stdin=PIPE, stdout=PIPE, stderr=None,
                    cwd="/", env=env, start_new_session=True, pass_fds=[lifeline.for_the_child],
                )  # fmt: skip
                lifeline.tie_to(process.pid)
                undo.pop_all()
        except OSError as error:
            raise AgentError(f"cannot start an agent: {error}") from None
        return cls(process, lifeline)

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None

    async def send(self, message: bytes) -> None:
        await self._requests.send(message)

    async def kill(self) -> None:
        """Ends its whole group, since it may hang in a program that it started."""
        self._lifeline.cut()
        with suppress(ProcessLookupError):  # A fork of this process could still hold the line.
            self.process.kill()
        # On a hung mount even SIGKILL may not take, and closing would wait for it without end.
        with anyio.CancelScope(shield=True):
            with anyio.move_on_after(1):
                await self.process.wait()
            await self._requests.aclose()
            await self._replies.aclose()


@cache
def _signature(function: Callable[..., Any]) -> tuple[inspect.Signature, Any]:
    return inspect.signature(function), get_type_hints(function)["return"]
