"""The base for batch systems that are driven from the command line.

It runs commands, writes the frame and fills in the job description. A driver adds what its system
is told (`directives`, `frame_settings`, `send`), and reads what it answers (`observe`, `control`).
"""

import inspect
import math
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from shlex import quote
from typing import ClassVar

import anyio
from msgspec import field
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context, Driver
from jobd.drivers.containers import ContainerSettings, contained
from jobd.drivers.contract import (
    DriverError,
    Lasting,
    NoAnswer,
    Refused,
    Submission,
    SubmitAnswer,
    Unknown,
)
from jobd.drivers.descriptions import Template
from jobd.host import commands
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.jobdirs import frame
from jobd.jobdirs.records import Launch
from jobd.wire.sbatch.lookalikes import without_look_alikes
from jobd.wire.terms import Resources

# What a batch driver calls in agents, which may be unable to import it once they are another user.
AGENT_MODULES = (commands.__name__, frame.__name__)

_SUBMITS_AT_ONCE = 4
AGENT_SLACK = 10.0  # So that a command's own deadline, with its better message, comes first.
_OF_THE_ACCOUNT = ("PATH", "HOME", "USER", "LOGNAME", "SHELL")
_ALWAYS_PASSED = ("PATH", "LD_LIBRARY_PATH", "TZ", "KRB5CCNAME")
# A batch system sets these for the job's own node and devices.
NEVER_INHERITED = (
    "HOSTNAME",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)


class BatchSettings(ContainerSettings, frozen=True, kw_only=True):
    bin_dir: str | None = None
    env: dict[str, str] = field(default_factory=dict)  # For the batch system's commands.
    template: str | None = None  # A file that replaces the driver's own.
    prologue: str = ""  # Shell text.
    epilogue: str = ""
    directives: tuple[str, ...] = ()  # For every job, as `--native` takes them.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, path in (("bin_dir", self.bin_dir), ("template", self.template)):
            if path is not None and not os.path.isabs(path):
                raise ValueError(f"{name} must be an absolute path, not {path!r}")
        try:
            self.check_directives()
        except ValueError as error:
            raise ValueError(f"directives: {error}") from None

    def check_directives(self) -> None:
        """Raises ValueError for one that the system's own rules, or supervision, forbid."""


class NotStarted(DriverError):
    """The command never ran, so it had no effect."""


class BatchDriver(Driver):
    Settings: ClassVar[type[BackendSettings]] = BatchSettings
    settings: BatchSettings

    template_name: ClassVar[str] = "directives.j2"  # A file in `templates`, or beside the driver.
    # Commands get only these of the daemon's variables, since others can filter a listing.
    locating_variables: ClassVar[tuple[str, ...]] = ()
    # Patterns for a caller's variables that describe an enclosing job, or change defaults.
    dropped_variables: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        folder = os.path.dirname(inspect.getfile(type(self)))
        self._template = Template(self.template_name, self.settings.template, folder)
        self._submitting = anyio.Semaphore(_SUBMITS_AT_ONCE)
        patterns = (*NEVER_INHERITED, *self.dropped_variables)
        self._dropped = re.compile("|".join(map(translate, patterns)))

    # What each driver supplies

    @abstractmethod
    async def version(self) -> str:
        """The system's name and version. Raises DriverError if it cannot be used."""

    @abstractmethod
    def directives(self, resources: Resources, priority: int) -> list[str]:
        """The request, with the site's own directives, as lines without their prefix.

        Raises ValueError for a value that is unsafe in one, or that would break supervision.
        """

    @abstractmethod
    def frame_settings(self, submission: Submission) -> frame.FrameSettings: ...

    @abstractmethod
    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        """Runs the submit command as the owner. It need not catch what `command` raises."""

    def job_variables(self, launch: Launch) -> dict[str, str]:
        """The system's own variables, where it would give them values that are not the job's."""
        return {}

    def inheritable(self, env: Mapping[str, str], resources: Resources) -> dict[str, str]:
        """Those of the caller's variables that reach the job."""
        return {name: value for name, value in env.items() if not self._dropped.match(name)}

    def on_site(self, launch: Launch, resources: Resources) -> Launch:
        """Adapts it to settings of the system that were not known when the job was admitted."""
        return launch

    def setup(self, submission: Submission) -> list[str]:
        """Lines of shell that come before the frame, for what is known only on the node."""
        return []

    def command_variables(self) -> dict[str, str]:
        """What every command needs in its environment. These win over the site's `env`."""
        return {}

    # The contract

    async def check(self) -> str:
        await self.await_accounts()
        self.describe(self._sample())
        return await self.version()

    def admit(self, resources: Resources) -> str | None:
        try:
            self.directives(resources, 0)
        except ValueError as error:
            return str(error)
        return None

    def describe(self, submission: Submission) -> str:
        try:
            # The job's own lines go as written. jobd's version of one can differ, as by a margin.
            asked = self.read_booking(submission.resources).taken_from(submission.resources)
            directives = self.directives(asked, submission.priority)
        except ValueError as error:
            raise DriverError(str(error)) from None
        return self._template.fill(
            frame.entry(submission.layout, submission.token),
            name=job_name(submission.token),
            count=len(submission.launches),
            resources=submission.resources,
            prefix=self.capabilities.directive_prefix or "#",
            directives=directives,
            setup=self.setup(submission),
            prologue=self.settings.prologue.strip(),
            epilogue=self.settings.epilogue.strip(),
        )

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        answers: dict[str, SubmitAnswer] = {}

        async def answer(submission: Submission) -> None:
            async with self._submitting:
                answers[submission.token] = await self._submit_one(submission)

        async with anyio.create_task_group() as tasks:
            for submission in submissions:
                tasks.start_soon(answer, submission)
        return [answers[submission.token] for submission in submissions]

    async def _submit_one(self, submission: Submission) -> SubmitAnswer:
        try:
            description = self.describe(submission)
            await self._write_frame(submission)
        except DriverError as error:
            return Refused(str(error), Lasting.UNCLEAR)
        except AgentError as error:
            return Refused(f"cannot write the frame: {error}", Lasting.FOR_NOW)
        try:
            return await self.send(submission, description)
        except NotStarted as error:
            return Refused(str(error), Lasting.FOR_NOW)
        except DriverError as error:
            return Unknown(str(error))

    async def _write_frame(self, submission: Submission) -> None:
        launches = [self.on_site(launch, submission.resources) for launch in submission.launches]
        launches = [replace(each, env=each.env | self.job_variables(each)) for each in launches]
        launches = [contained(launch, submission, self.settings) for launch in launches]
        environments = {
            key: self.inheritable(each, submission.resources)
            for key, each in submission.environments.items()
        }
        layout, settings = submission.layout, self.frame_settings(submission)
        await self.context.agents.call(
            layout.uid, FILE_DEADLINE,
            frame.write, layout, submission.token, launches, environments, settings,
            submission.slots,
        )  # fmt: skip

    def _sample(self) -> Submission:
        launch = Launch(
            job=1, attempt=1, index=None, argv=("true",), cwd="/", stdout=os.devnull,
            stderr=os.devnull, truncate=False, environment="", env={},
        )  # fmt: skip
        return Submission(
            token=self.context.instance,
            layout=self.context.layout(os.geteuid()),
            resources=Resources(),
            priority=0,
            launches=[launch],
            environments={"": {}},
        )

    # Commands

    async def await_accounts(self) -> None:
        """Comes before asking who or where jobs are, which a remote place has to be told first."""
        try:
            await self.context.accounts.ready()
        except AgentError as error:
            raise NotStarted(str(error)) from None

    async def command(
        self,
        program: str,
        *arguments: str,
        uid: int | None = None,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        give_up_on: str | None = None,
        group: int | None = None,
        umask: int | None = None,
    ) -> commands.Completed:
        """Every command goes through here. Raises DriverError unless it runs to its end.

        `give_up_on` is a regular expression for the words with which it begins to sleep and retry.
        It is killed there, and what it has printed is returned. `group` is its primary group.
        """
        await self.await_accounts()
        uid = os.geteuid() if uid is None else uid
        timeout = timeout or float(self.settings.command_timeout)
        argv = [os.path.join(self.settings.bin_dir or "", program), *arguments]
        environment = self.command_environment(uid) | dict(env or {})
        # An agent that has become the user could no longer choose a group.
        agent, identity = (uid, None) if group is None else (os.geteuid(), (uid, group))
        began, failed = anyio.current_time(), True
        try:
            result = await self.context.agents.call(
                agent, timeout + AGENT_SLACK, commands.run,
                argv, environment, timeout, stdin, commands.MAX_OUTPUT, give_up_on, identity, umask,
            )  # fmt: skip
            failed = not isinstance(result, commands.Completed) or result.status != 0
        except AgentError as error:
            raise NoAnswer(f"{program}: {error}") from None
        finally:
            self.context.timed(os.path.basename(program), anyio.current_time() - began, failed)
        if isinstance(result, commands.Completed):
            return result
        if result.started:
            raise NoAnswer(result.message)
        raise NotStarted(f"{result.message}; check bin_dir in [backends.{self.context.name}]")

    def command_environment(self, uid: int) -> dict[str, str]:
        passed = (*_ALWAYS_PASSED, *self.locating_variables)
        login, own = self.context.accounts.login_environment(uid), self.context.accounts.environ
        environment = {name: login[name] for name in _OF_THE_ACCOUNT if name in login}
        environment |= {name: own[name] for name in passed if name in own}
        environment |= self.settings.env | self.command_variables()
        environment["PATH"] = without_look_alikes(environment["PATH"])
        if self.settings.bin_dir:
            environment["PATH"] = f"{self.settings.bin_dir}:{environment['PATH']}"
        return environment


def succeeded(done: commands.Completed) -> commands.Completed:
    """For commands where any status but 0 means "could not tell"."""
    if done.status != 0:
        raise DriverError(done.complaint)
    return done


def job_name(token: str) -> str:
    return f"jobd-{token}"


def native_name(submission: Submission, unsafe: str = "", longest: int = 200) -> str:
    """What people see in the queue. Whatever matches the pattern `unsafe` becomes `_`."""
    first, *others = dict.fromkeys(each.name or "job" for each in submission.launches)
    # A cancel by one job's name should not take the others with it.
    suffix = f"+{len(others)}" if others else ""
    name = "".join(each if each.isprintable() else "_" for each in first)
    name = name.encode()[: longest - len(suffix)].decode(errors="ignore") + suffix
    name = re.sub(unsafe, "_", name) if unsafe else name
    return re.sub("^jobd-(?=[0-9a-f]{8})", "jobd_", name)  # It must never be read as a mark.


def token_in(name: str, instance: str) -> str | None:
    """The token, if this is a name that this daemon gives. Anyone can copy one: check the owner."""
    return name[5:] if re.fullmatch(f"jobd-{instance}[a-z0-9]*", name) else None


def chunks(words: Iterable[str], size: int = 100_000) -> Iterator[list[str]]:
    """Runs of words that fit on a command line, even when joined into one argument."""
    chunk: list[str] = []
    used = 0
    for word in words:
        if chunk and used + len(word) + 1 > size:
            yield chunk
            chunk, used = [], 0
        chunk.append(word)
        used += len(word) + 1
    if chunk:
        yield chunk


def covering(numbers: Sequence[int]) -> range:
    """The shortest even run that has all of these, for systems whose arrays can be no other."""
    first = min(numbers)
    return range(first, max(numbers) + 1, math.gcd(*(each - first for each in numbers)) or 1)


def noticing_a_rerun(submission: Submission, native_id: str, variable: str) -> str:
    """Shell that sets the variable in a job that has run before. `native_id` is shell text too."""
    mark = f'{quote(submission.layout.submission(submission.token))}/"ran.{native_id}"'
    return f"[ ! -e {mark} ] || export {variable}=1; true >>{mark}"
