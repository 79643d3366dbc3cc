"""The inside of a worker: hosts one plugin's driver, and answers many calls at once."""

import inspect
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import anyio
from msgspec.structs import replace

from jobd.drivers.base import Context, Driver
from jobd.drivers.batch import AGENT_MODULES
from jobd.drivers.contract import (
    Changed,
    DriverError,
    NoAnswer,
    Note,
    PartlyRefused,
    Refused,
    Report,
    Submission,
    SubmitAnswer,
    Unsupported,
)
from jobd.drivers.gria import in_job_dir
from jobd.drivers.plugins import protocol
from jobd.drivers.plugins.faults import PluginFault, blame, printable
from jobd.drivers.plugins.loading import Plugin
from jobd.drivers.plugins.protocol import Kind, Message, Raised, Request, Returned, Setup, Traits
from jobd.host import agent
from jobd.host.agents import AgentError, Agents
from jobd.wire.terms import Resources

_LOOK_FOR_CHANGES = 1.0


class Worker(logging.Handler):
    """It is also the handler that takes the plugin's log to the daemon's."""

    _plugin: Plugin
    _driver: Driver

    def __init__(self, replies: BinaryIO) -> None:
        super().__init__()
        self._replies = replies
        self._sending = threading.Lock()
        self._agents = Agents((*AGENT_MODULES, in_job_dir.__name__))

    async def serve(self, requests: Iterator[Request]) -> None:
        self._send(protocol.Ready())
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._agents.run)
            while request := await anyio.to_thread.run_sync(next, requests, None):
                self._tasks.start_soon(self._answer, request)
            self._tasks.cancel_scope.cancel()

    async def _answer(self, request: Request) -> None:
        own = {protocol.LOAD: self._load, "check": self._check, "submit": self._submit}
        try:
            method: Any = own.get(request.method) or getattr(self._driver, request.method)
            value = method(*protocol.arguments_of(request))
            if inspect.isawaitable(value):
                value = await value
            self._send(Returned(request.number, protocol.encode(value), self._traits()))
        except (Exception, SystemExit) as error:
            self._send(self._raised(request, error))

    def _load(self, setup: Setup) -> None:
        context = Context(
            name=setup.backend,
            instance=setup.instance,
            state_dir=setup.state_dir,
            layout=lambda uid: replace(setup.layout, uid=uid),
            agents=self._agents,
            report=self._report,
            timed=lambda *timing: self._send(protocol.Timed(*timing)),
        )
        self._plugin = Plugin(setup.source)
        self._driver = self._plugin.load(setup.table, context)
        self._tasks.start_soon(self._look_for_changes)

    async def _check(self) -> str:
        """Also tries the other calls that change nothing."""
        words = await self._driver.check()
        await self._driver.vet(Resources(), None)
        if trouble := (await self._driver.observe([])).trouble:
            raise DriverError(trouble)
        return words

    async def _submit(self, submissions: Sequence[Submission]) -> list[SubmitAnswer]:
        """Jobs that came while the plugin was down have not been admitted yet."""
        objections = [self._driver.admit(each.resources) for each in submissions]
        admitted = [each for each, why in zip(submissions, objections, strict=True) if why is None]
        answers = list(await self._driver.submit(admitted)) if admitted else []
        if len(answers) != len(admitted):
            raise PluginFault(f"submit gave {len(answers)} answers to {len(admitted)} submissions")
        return [answers.pop(0) if why is None else Refused(why) for why in objections]

    def _traits(self) -> Traits:
        driver = self._driver
        if driver.capabilities.slots is not None:
            # The supervisor would trust such a driver's jobs to die with this host.
            raise PluginFault("a plugin cannot have the capability `slots`")
        return Traits(driver.capabilities, type(driver).read_script is not Driver.read_script)

    def _raised(self, request: Request, error: BaseException) -> Raised:
        number, words = request.number, printable(str(error))
        match error:
            case PluginFault():
                return Raised(number, Kind.FAULT, words)
            case PartlyRefused():
                return Raised(number, Kind.PARTLY_REFUSED, words, dict(error.by_job))
            case Unsupported():
                return Raised(number, Kind.UNSUPPORTED, words)
            case NoAnswer() | AgentError():
                return Raised(number, Kind.NO_ANSWER, words)
            case DriverError():
                return Raised(number, Kind.DRIVER_ERROR, words)
            case ValueError() if request.method == "vet":
                return Raised(number, Kind.BAD_SCRIPT, words)
        raised = blame(error, self._plugin.folder)
        return Raised(number, Kind.FAULT, f"{protocol.doing(request.method)} raised {raised}")

    async def _look_for_changes(self) -> None:
        while not self._plugin.outdated():  # noqa: ASYNC110
            await anyio.sleep(_LOOK_FOR_CHANGES)
        self._send(protocol.Outdated())

    def _report(self, report: Report) -> None:
        # A plugin's word that a job has finished confirms nothing. It only hastens a listing.
        if isinstance(report, Note):
            self._send(replace(report, text=printable(report.text)))
        else:
            self._send(Changed())

    def emit(self, record: logging.LogRecord) -> None:
        self._send(protocol.Logged(record.levelno, printable(self.format(record))))

    def _send(self, message: Message) -> None:
        with self._sending:
            agent.send(self._replies, agent.frame(message))


def main() -> None:
    requests, replies = agent.take_channel()
    worker = Worker(replies)
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[worker])
    anyio.run(worker.serve, agent.received(requests, Request), backend="trio")


if __name__ == "__main__":
    main()
