"""The daemon's hold on a plugin's worker: it starts one, times its calls, and replaces it."""

import itertools
import logging
import math
import os
from contextlib import suppress
from typing import NoReturn

import anyio
import msgspec

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.contract import Changed, Note
from jobd.drivers.plugins import protocol
from jobd.drivers.plugins.faults import PluginFault, death
from jobd.drivers.plugins.protocol import LOAD, Kind, Raised, Request, Returned, Setup, Traits
from jobd.host.agent import frame
from jobd.host.agents import Agent, AgentError
from jobd.wire.units import format_duration

log = logging.getLogger(__name__)

_START_DEADLINE = 60.0
_COMMANDS_IN_A_CALL = 5  # So that a command's own deadline, with its better message, comes first.
_SLACK = 5.0  # For starting agents on a busy host.
_FIRST_PAUSE = 1.0
_RUN = "run"  # The driver's background work: the one call with no deadline.

_decode = msgspec.msgpack.Decoder(protocol.Message).decode


class _Call:
    reply: Returned | Raised

    def __init__(self, request: Request) -> None:
        self.request = request
        self.sent = False
        self.answered = anyio.Event()


class Link:
    def __init__(self, setup: Setup, settings: BackendSettings, context: Context) -> None:
        self._setup = setup
        self._settings = settings
        self._report = context.report
        self._timed = context.timed
        self.traits = Traits()
        self.trouble: str | None = None  # Set from a fault until the plugin has loaded again.
        self._numbers = itertools.count()
        self._calls: dict[int, _Call] = {}
        self._stirred = anyio.Event()
        self._sending = anyio.Lock()
        self._outdated = False

    async def call(self, method: str, *arguments: object) -> Returned | Raised:
        """A call keeps its deadline even if its caller stops waiting."""
        call = self.post(method, *arguments)
        await call.answered.wait()
        return call.reply

    def post(self, method: str, *arguments: object) -> _Call:
        call = self._new_call(method, *arguments)
        if self.trouble is not None:
            self._settle(Raised(call.request.number, Kind.FAULT, self.trouble))
        return call

    async def call_alone(self, method: str, *arguments: object) -> Returned | Raised:
        """With a worker that lasts for this call only."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.keep_up, False)
            reply = await self.call(method, *arguments)
            tasks.cancel_scope.cancel()
        return reply

    async def keep_up(self, background: bool) -> NoReturn:
        """With `background`, each worker also does its driver's `run`."""
        pause = _FIRST_PAUSE
        while True:
            began = anyio.current_time()
            try:
                await self._use_one_worker(background)
            except* (PluginFault, AgentError) as faults:
                self.trouble = str(faults.exceptions[0])
            if self.trouble is None:
                log.info("%s has changed, and is loaded again", self._setup.source)
                continue
            for number in list(self._calls):
                self._settle(Raised(number, Kind.FAULT, self.trouble))
            self._report(Changed())
            longest = max(_FIRST_PAUSE, self._settings.poll_interval)
            pause = _FIRST_PAUSE if anyio.current_time() - began > 2 * longest else pause
            await anyio.sleep(pause)
            pause = min(2 * pause, longest)

    async def _use_one_worker(self, background: bool) -> None:
        """Returns when the plugin's files have changed, and no call is under way."""
        worker = await Agent.start(["-m", "jobd.drivers.plugins.worker"], dict(os.environ))
        self._outdated = False
        try:
            with anyio.move_on_after(_START_DEADLINE) as starting:
                await self._receive(worker)
            if starting.cancelled_caught:
                raise PluginFault("its process did not start")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen, worker)
                load = self._new_call(LOAD, self._setup)
                load.sent = True
                await self._carry(worker, load)
                if self.trouble is not None:
                    self.trouble = None
                    self._report(Changed())
                if background:
                    self._new_call(_RUN)
                while True:
                    self._stirred = anyio.Event()
                    for call in self._calls.values():
                        if not call.sent:
                            call.sent = True
                            tasks.start_soon(self._carry, worker, call)
                    if self._outdated and not self._under_way():
                        break
                    await self._stirred.wait()
                self._calls.clear()
                tasks.cancel_scope.cancel()
        finally:
            await worker.kill()

    def _new_call(self, method: str, *arguments: object) -> _Call:
        request = Request(next(self._numbers), method, list(map(protocol.encode, arguments)))
        call = self._calls[request.number] = _Call(request)
        self._stirred.set()
        return call

    def _under_way(self) -> list[str]:
        methods = (call.request.method for call in self._calls.values() if call.sent)
        return sorted({protocol.doing(method) for method in methods if method != _RUN})

    async def _carry(self, worker: Agent, call: _Call) -> None:
        method, timeout = call.request.method, float(self._settings.command_timeout)
        deadline = _SLACK + timeout * {LOAD: 1, _RUN: math.inf}.get(method, _COMMANDS_IN_A_CALL)
        with anyio.move_on_after(deadline):
            async with self._sending:
                with suppress(anyio.BrokenResourceError):  # The listener will say how it died.
                    await worker.send(frame(call.request))
            await call.answered.wait()
        if not call.answered.is_set():
            doing = protocol.doing(method)
            raise PluginFault(f"{doing} did not end within {format_duration(deadline)}")
        if method in (LOAD, _RUN) and isinstance(call.reply, Raised):
            raise PluginFault(call.reply.message)

    async def _listen(self, worker: Agent) -> None:
        while True:
            match message := await self._receive(worker):
                case Returned():
                    self.traits = message.traits
                    self._settle(message)
                case Raised():
                    self._settle(message)
                case Changed() | Note():
                    self._report(message)
                case protocol.Logged(level, text):
                    log.log(level, "backend %s: %s", self._setup.backend, text)
                case protocol.Timed(command, seconds, failed):
                    self._timed(command, seconds, failed)
                case protocol.Outdated():
                    self._outdated = True
                    self._stirred.set()

    async def _receive(self, worker: Agent) -> protocol.Message:
        try:
            message: protocol.Message = _decode(await worker.receive())
        except (msgspec.DecodeError, UnicodeError) as error:
            raise PluginFault(f"it sent something that jobd cannot read: {error}") from None
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            during = f" during {', '.join(doing)}" if (doing := self._under_way()) else ""
            raise PluginFault(f"its process {death(await worker.process.wait())}{during}") from None
        return message

    def _settle(self, reply: Returned | Raised) -> None:
        if call := self._calls.pop(reply.number, None):
            call.reply = reply
            call.answered.set()
            self._stirred.set()
