"""Which of a connector's methods are called, and what their traces are taken to mean."""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio
from msgspec.structs import asdict, replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import AGENT_SLACK, BatchDriver, job_name
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    DriverError,
    Gone,
    Lasting,
    Listing,
    Note,
    Observation,
    Phase,
    Present,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
    Vetting,
)
from jobd.drivers.descriptions import Template
from jobd.drivers.directives import identifier
from jobd.drivers.gria import in_job_dir
from jobd.drivers.gria.calls import Call, Result
from jobd.drivers.gria.files import templates_of
from jobd.drivers.plugins.faults import PluginFault
from jobd.host.agents import AgentError
from jobd.jobdirs import frame
from jobd.wire.directives import single_line
from jobd.wire.terms import Resources
from jobd.wire.views import Usage

T = TypeVar("T")
log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 4
_GONE = Gone(blank_failed_is_ours=True)
_PASSED_ON = ("JOBD_ID", "JOBD_ATTEMPT", "JOBD_WORKDIR", "JOBD_APPLICATION_DIR")


class _Memory:
    """Of one attempt. Losing it costs only time."""

    asked_at = 0.0
    exit_seen_at: float | None = None
    over = False  # It has exited and left, so there is nothing more to ask.
    told: Sequence[str] = ()  # What the last jobStatus had for the job's history.


class GriaDriver(BatchDriver):
    capabilities = Capabilities(usage=True)
    template_name = "gria.j2"

    def __init__(self, settings: BackendSettings, context: Context, path: str) -> None:
        super().__init__(settings, context)
        self._path = path
        self._source = Path(path).read_bytes()
        names = templates_of(path, self._source)
        self._templates = {name: Template(name, None, os.path.dirname(path)) for name in names}
        self._timeout = float(settings.command_timeout)
        self._memories: dict[str, _Memory] = {}  # By token, since there are no arrays.

    async def version(self) -> str:
        self._fill(self._job(self._sample()))
        await self._without_a_job(None)
        return "an RM Connector"

    # Submitting

    def directives(self, resources: Resources, priority: int) -> list[str]:
        for what, name in (("queue", resources.queue), ("account", resources.account)):
            if name is not None:
                identifier(what, name)
        lines = (*self.settings.directives, *resources.native)
        return [single_line("directive", line) for line in lines]

    async def vet(self, resources: Resources, script: str | None) -> Vetting:
        if objection := self.admit(resources):
            return Vetting(objection)
        job = self._job(replace(self._sample(), resources=resources))
        return Vetting(await self._without_a_job("canRunJob", job))

    async def sketch(self, submission: Submission) -> str | None:
        filled = self._fill(self._job(submission))
        return "\n".join(f"==> {name} <==\n{text}" for name, text in filled.items()) or None

    def frame_settings(self, submission: Submission) -> frame.FrameSettings:
        grace, interval = float(self.settings.kill_grace), float(self.settings.poll_interval)
        return frame.FrameSettings(grace, interval, slot_variable=None)

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        [launch] = submission.launches
        attempt = Tracked(launch.job, submission.token, 0, submission.uid)
        job = self._job(submission)
        # Never JOBD_TOKEN: the frame ends whatever carries that.
        variables = {name: launch.env[name] for name in _PASSED_ON if name in launch.env}
        program = description if self._wrapped else None
        try:
            call = replace(self._call("canRunJob", attempt), job=job, templates=self._fill(job))
            result = await self._in_agent(
                attempt, in_job_dir.before_the_start, call, variables, program
            )
        except DriverError as error:
            return Refused(str(error), Lasting.FOR_NOW)
        self._pass_on(attempt, result)
        if result.error is not None:
            return Refused(self._words(result), Lasting.FOR_NOW)
        if result.value is not None:
            return Refused(result.value)
        result = await self._in_agent(
            attempt, in_job_dir.call_connector, replace(call, method="submit")
        )
        self._pass_on(attempt, result)
        if result.broken:  # As the proxy does for a worker that hangs or dies.
            return Refused(self._words(result), Lasting.FOR_NOW)
        if result.error is not None:
            return Unknown(self._words(result))
        return Accepted({"version": 1}, [result.value] if result.value else [])

    @property
    def _wrapped(self) -> bool:
        return bool(self.settings.prologue or self.settings.epilogue or self.settings.template)

    def _job(self, submission: Submission) -> dict[str, Any]:
        """The fields of `job`, which are also the templates' variables."""
        layout, token, launch = submission.layout, submission.token, submission.launches[0]
        job_dir = layout.job_dir(launch.job, token)
        resources = asdict(submission.resources)
        del resources["native"]
        return resources | {
            "executableName": f"{job_dir}/frame" if self._wrapped else frame.entry(layout, token),
            "arguments": [],
            "name": job_name(token),
            "jobDir": job_dir,
            "directives": self.directives(submission.resources, submission.priority),
        }

    def _fill(self, job: dict[str, Any]) -> dict[str, str]:
        return {name: each.render(job=job, **job) for name, each in self._templates.items()}

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        await self._without_a_job(None)
        self._memories = {a.token: self._memories.get(a.token) or _Memory() for a in attempts}
        memories, hung = self._memories, []

        async def look(attempt: Tracked) -> Observation:
            memory = memories[attempt.token]
            # A connector may have no record of a failed submit. That is safe to overlook when no
            # command can be running: it has exited, or the supervisor will take the claim first.
            never_accepted = attempt.handle is None and (attempt.exited or not attempt.started)
            if memory.over or never_accepted:
                return _GONE
            memory.asked_at = anyio.current_time()
            status = await self._in_agent(
                attempt, in_job_dir.status, self._call("jobStatus", attempt)
            )
            memory.told = self._pass_on(attempt, status.result, memory.told)
            if status.result.broken:
                hung.append(status.result.error)
            return self._meaning(attempt, status, memory)

        longest_unasked_first = sorted(attempts, key=lambda each: memories[each.token].asked_at)
        seen = await self._for_each(longest_unasked_first, look)
        if hung and all(isinstance(each, Unknown) for each in seen):
            raise PluginFault(hung[0])
        return Listing({a.job: each for a, each in zip(longest_unasked_first, seen, strict=True)})

    def _meaning(self, attempt: Tracked, status: in_job_dir.Status, memory: _Memory) -> Observation:
        if status.result.error is not None:
            return Unknown(self._words(status.result))
        if not status.exited:
            # Connectors write `.KILLED` without looking, so it counts only where it can be tested.
            testable = not attempt.started or (status.holds_a_lock and self._sees_lock(attempt))
            if status.not_running or (status.killed and testable):
                return _GONE
            return Present(Phase.RUNNING if attempt.started else Phase.QUEUED)
        # The command has left. A connector need not remark on that, so its silence means at most
        # that a wrapper is finishing.
        memory.exit_seen_at = memory.exit_seen_at or anyio.current_time()
        settled = anyio.current_time() - memory.exit_seen_at >= self.settings.settle
        memory.over = status.not_running or status.killed or settled
        return _GONE if memory.over else Present(Phase.LEAVING)

    def _sees_lock(self, attempt: Tracked) -> bool:
        here = attempt.claim is not None and attempt.claim.host == os.uname().nodename
        return here or self.settings.shared_locks

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        async def measure(attempt: Tracked) -> Usage:
            metrics = await self._value(attempt, in_job_dir.call_connector, "jobUsage")
            rss = metrics.pop("max_rss_bytes", None)
            cpu, wall = metrics.pop("cpu_seconds", None), metrics.pop("wall_seconds", None)
            return Usage(cpu, wall, rss and int(rss), reports=metrics)

        found = zip(attempts, await self._for_each(attempts, measure), strict=True)
        return {attempt.job: each for attempt, each in found if isinstance(each, Usage)}

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        if action.verb is not Verb.CANCEL:
            raise self.cannot(action.verb)
        answers = await self._for_each(
            attempts, lambda a: self._value(a, in_job_dir.kill, "killJob")
        )
        if failures := [each.why for each in answers if isinstance(each, Unknown)]:
            raise DriverError(failures[0])

    # Calls

    async def _for_each(
        self, attempts: Sequence[Tracked], work: Callable[[Tracked], Awaitable[T]]
    ) -> list[T | Unknown]:
        """As many as can be begun within one call's time, so that slow ones add up to no hang."""
        answers: list[T | Unknown] = [Unknown("the connector had no time for it")] * len(attempts)
        waiting, last_start = enumerate(attempts), anyio.current_time() + self._timeout

        async def take_turns() -> None:
            for position, attempt in waiting:
                try:
                    answers[position] = await work(attempt)
                except DriverError as error:
                    answers[position] = Unknown(str(error))
                if anyio.current_time() > last_start:
                    return

        async with anyio.create_task_group() as tasks:
            for _ in range(_CALLS_AT_ONCE):
                tasks.start_soon(take_turns)
        return answers

    def _call(self, method: str | None, attempt: Tracked | None = None) -> Call:
        uid = attempt.uid if attempt else os.geteuid()
        folder = self.context.layout(uid).job_dir(attempt.job, attempt.token) if attempt else ""
        env = self.command_environment(uid) | ({"JOBD_DIR": folder} if attempt else {})
        return Call(
            path=self._path, source=self._source, method=method, folder=folder, env=env,
            timeout=self._timeout,
        )  # fmt: skip

    async def _in_agent(
        self, attempt: Tracked | None, work: Callable[..., T], *arguments: Any
    ) -> T:
        uid = attempt.uid if attempt else os.geteuid()
        try:
            return await self.context.agents.call(
                uid, self._timeout + AGENT_SLACK, work, *arguments
            )
        except AgentError as error:
            raise DriverError(f"cannot call the connector: {error}") from None

    async def _value(self, attempt: Tracked, work: Callable[[Call], Result], method: str) -> Any:
        result = await self._in_agent(attempt, work, self._call(method, attempt))
        self._pass_on(attempt, result)
        if result.error is not None:
            raise DriverError(self._words(result))
        return result.value

    async def _without_a_job(self, method: str | None, job: dict[str, Any] | None = None) -> Any:
        call = replace(self._call(method), job=job or {})
        result = await self._in_agent(None, in_job_dir.without_a_job, call)
        for line in result.lines if method else ():  # A mere load comes with every listing.
            log.log(line.level, "%s", line.text)
        if result.error is not None:
            raise PluginFault(result.error)
        return result.value

    def _pass_on(self, attempt: Tracked, result: Result, told: Sequence[str] = ()) -> list[str]:
        """Sends the connector's log where it belongs, and returns what was for the user."""
        for line in result.lines:
            if not line.for_user:
                log.log(line.level, "job %d: %s", attempt.job, line.text)
            elif line.text not in told:
                self.context.report(Note(attempt.job, attempt.token, line.text))
        return [line.text for line in result.lines if line.for_user]

    def _words(self, result: Result) -> str:
        return f"plugin {self.settings.driver}: {result.error}"
