"""Which commands run, and when."""

import math
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import anyio
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, NotStarted, chunks, job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Booking,
    Capabilities,
    Context,
    DriverError,
    Gone,
    Listing,
    Management,
    Observation,
    PartlyRefused,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.directives import identifier, single_line
from jobd.drivers.pbsfamily import controls, node, options, replies, scripts
from jobd.drivers.pbsfamily.dialect import Dialect, Fields
from jobd.drivers.pbsfamily.queue import JobId, Row, Sightings, host_of
from jobd.drivers.pbsfamily.search import Inquiry, Missing, Search, key
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_SITE_LIFETIME = 600.0
_PAUSE_AFTER_FAILURE = 60.0
_SYSTEMS = {"pbs": "PBS", "torque": "Torque"}


class WrongSystem(DriverError):
    """The commands are those of the other member of the family."""


class FamilyDriver(BatchDriver):
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=frozenset({Task.DRAIN_NODE, Task.RESUME_NODE, Task.DRAIN_QUEUE, Task.RESUME_QUEUE}),
        usage=True,
        directive_prefix="#PBS",
    )
    dialect: ClassVar[Dialect]
    list_nodes: ClassVar[str]  # The option of pbsnodes.

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.site = replies.Site()
        self._site_due = -math.inf
        self._search = Search(self, self.dialect, context.instance)

    # What each of the two supplies

    @abstractmethod
    def listing(self, owners: Sequence[str]) -> list[str]:
        """qstat's arguments for at least these users' unfinished jobs."""

    @abstractmethod
    def inquiries(self) -> list[Inquiry]:
        """The ways to ask about jobs by id, to be tried in turn."""

    @abstractmethod
    def submit_options(self, count: int) -> list[str]:
        """qsub's options for that many launches, beyond those that both systems take."""

    @abstractmethod
    def node(self, name: str, fields: Fields) -> Node: ...

    @abstractmethod
    def node_options(self, drain: bool, reason: str) -> list[str]: ...

    # The site

    async def version(self) -> str:
        return f"{self.dialect.name} {(await self._read_site()).version}"

    async def _read_site(self) -> replies.Site:
        found = replies.flavour(await self.command("qstat", "--version"))
        where = f"[backends.{self.context.name}]"
        if found is None:
            raise DriverError(f"this qstat is not {self.dialect.name}'s; check bin_dir in {where}")
        driver, version = found
        if driver != self.dialect.driver:
            raise WrongSystem(
                f"this is {_SYSTEMS[driver]} {version}, and not {self.dialect.name};"
                f' set driver = "{driver}" in {where}'
            )
        server, queues = await self._server_and_queues()
        self.site = replies.site(version, server, list(queues.values()))
        return self.site

    async def _server_and_queues(self) -> tuple[Fields, dict[str, Fields]]:
        servers = await self._blocks("Server: ", "qstat", "-B", "-f")
        if not servers:
            raise DriverError("`qstat -B -f` shows no server")
        return servers[0][1], dict(await self._blocks("Queue: ", "qstat", "-Q", "-f"))

    async def _blocks(self, heading: str, *command: str) -> list[tuple[str, Fields]]:
        return replies.blocks(succeeded(await self.command(*command)).stdout, heading)

    async def _refresh_site(self) -> None:
        if anyio.current_time() < self._site_due:
            return
        try:
            await self._read_site()
            self._site_due = anyio.current_time() + _SITE_LIFETIME
        except WrongSystem:
            raise  # The same letters mean other things there, so no answer can be believed.
        except DriverError:
            self._site_due = anyio.current_time() + _PAUSE_AFTER_FAILURE

    # Submitting

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script, self.dialect)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(self.dialect, resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        site = self.settings.directives
        return options.as_directives(options.request(resources, priority, site, self.dialect))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        # Scripts often begin with `cd $PBS_O_WORKDIR`, and qsub runs in `/`.
        values = {"PBS_O_WORKDIR": launch.env.get("PBS_O_WORKDIR", launch.cwd)}
        if launch.index is not None:
            values[self.dialect.index_variable] = str(launch.index)
        return values

    def setup(self, submission: Submission) -> list[str]:
        return [node.naming_the_node()]

    def frame_settings(self, submission: Submission) -> FrameSettings:
        # The frame has to write its exit marker before the system's own SIGKILL arrives.
        delay = self.site.kill_delay or self.dialect.kill_delay
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), max(delay - 2, delay / 2)),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=self.dialect.index_variable,
            node_variable=node.NAME,
            unset=(self.dialect.index_variable, node.NAME),
            shared_session=True,
            output_names=scripts.OUTPUT_NAMES,
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        uid, count = submission.uid, len(submission.launches)
        self._search.owners.add(uid)
        # The command line beats directives, so no template can undo what supervision rests on.
        arguments = [
            "-N", job_name(submission.token), "-S", await self._shell(submission),
            "-o", os.devnull, "-e", os.devnull, *self.submit_options(count),
        ]  # fmt: skip
        job = replies.submitted(await self.command("qsub", *arguments, uid=uid, stdin=description))
        if not isinstance(job, str):
            return job
        return Accepted({"version": 1, "id": job}, list(map(JobId.parse(job).part, range(count))))

    async def _shell(self, submission: Submission) -> str:
        if (path := node.shell_path(submission.layout, submission.token)) is None:
            return node.LOGIN_SHELL
        try:
            uid = submission.uid
            await self.context.agents.call(
                uid, FILE_DEADLINE, replace_file, path, node.SHELL, 0o700
            )
        except AgentError as error:
            raise NotStarted(f"cannot write the job's shell: {error}") from None
        return path

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        sightings = await self._search.begin(attempts)
        await self._refresh_site()
        missing = await self._search.follow_up(attempts, sightings)
        self._search.keep_only(attempts)
        seen = {each.job: sightings.observe(each) or missing[key(each)] for each in attempts}
        seen |= await self._with_nodes(attempts, seen)
        return Listing(seen, sightings.strays(attempts, self._search.owners), self.max_array())

    def max_array(self) -> int:
        return 1

    async def _with_nodes(
        self, attempts: Sequence[Tracked], seen: Mapping[int, Observation]
    ) -> dict[int, Observation]:
        """The server can end the jobs of a silent node, while their processes live on."""
        unproven = [
            (each, end)
            for each in attempts
            if isinstance(end := seen[each.job], Gone) and each.may_be_running
        ]
        try:
            nodes = await self._nodes() if unproven else []
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its node is up: {error}")
            return {attempt.job: unknown for attempt, _ in unproven}
        hosts = {each.job: host_of(each) for each, _ in unproven}
        down = {host: replies.is_down(host, nodes) for host in set(hosts.values())}
        return {each.job: replace(end, node_down=down[hosts[each.job]]) for each, end in unproven}

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        # An ended job's figures came with its outcome, and the server never adds to them.
        running = [attempt for attempt in attempts if not attempt.exited]
        if not running:
            return {}
        sightings, _ = await self._find(running)
        return {
            attempt.job: figures
            for attempt in running
            for row in sightings.rows_of(attempt)
            if (figures := replies.usage(row.fields)) != Usage()
        }

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        sightings, missing = await self._find([attempt])
        for row in sightings.live_rows_of(attempt) or sightings.rows_of(attempt):
            return {name: value for name, value in row.fields.items() if name != "Variable_List"}
        raise DriverError(self._why_missing(missing[key(attempt)]))

    async def _find(self, attempts: Sequence[Tracked]) -> tuple[Sightings, Missing]:
        sightings = await self._search.begin(attempts)
        return sightings, await self._search.follow_up(attempts, sightings)

    def _why_missing(self, absence: Gone | Unknown) -> str:
        return absence.why if isinstance(absence, Unknown) else f"it has left {self.dialect.name}"

    async def _nodes(self) -> list[tuple[Node, Fields]]:
        listed = await self._blocks("", "pbsnodes", self.list_nodes)
        return [(self.node(name, fields), fields) for name, fields in listed]

    async def nodes(self) -> Sequence[Node]:
        return [each for each, _ in await self._nodes()]

    async def queues(self) -> Sequence[Queue]:
        server, queues = await self._server_and_queues()
        return [replies.queue(name, fields, server) for name, fields in queues.items()]

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        verb = action.verb
        if verb not in self.capabilities.verbs:
            raise self.cannot(verb)
        # No command can be told to check a name, so a fresh listing guards against reused ids.
        sightings, missing = await self._find(attempts)
        refusals: dict[int, str] = {}
        groups: defaultdict[tuple[int | None, controls.Command], list[tuple[Row, int]]]
        groups = defaultdict(list)
        for attempt in attempts:
            rows, absence = sightings.live_rows_of(attempt), missing.get(key(attempt), Gone())
            if not rows and (verb is not Verb.CANCEL or isinstance(absence, Unknown)):
                refusals[attempt.job] = self._why_missing(absence)
            uid = None if verb in controls.PRIVILEGED else attempt.uid
            try:
                for row in rows:
                    for command in controls.commands(action, row, self.dialect):
                        groups[uid, command].append((row, attempt.job))
            except ValueError as error:
                refusals[attempt.job] = str(error)
        for (uid, command), members in groups.items():
            ids, unreachable = controls.targets(verb, members, sightings)
            failed = await self._request(verb, command, ids, uid)
            refusals |= unreachable | {
                job: why for each, why in failed.items() for job in ids[each]
            }
        if refusals:
            raise PartlyRefused(refusals)

    async def _request(
        self, verb: Verb, command: controls.Command, ids: Iterable[str], uid: int | None
    ) -> dict[str, str]:
        """Returns what went wrong, so that one owner's trouble spares the others' requests."""
        failed: dict[str, str] = {}
        for some in chunks(ids):
            try:
                failed |= controls.failures(
                    verb, await self.command(*command, *some, uid=uid), some
                )
            except DriverError as error:
                failed |= dict.fromkeys(some, str(error))
        return failed

    async def manage(self, request: Management) -> None:
        if request.task not in self.capabilities.tasks:
            raise self.cannot(request.task)
        try:
            names = [identifier("name", name) for name in request.names]
            reason = single_line("reason", request.reason or "")
        except ValueError as error:
            raise DriverError(str(error)) from None
        if not names:
            raise DriverError(f"{request.task} needs at least one name")
        command = {
            Task.DRAIN_NODE: ["pbsnodes", *self.node_options(True, reason)],
            Task.RESUME_NODE: ["pbsnodes", *self.node_options(False, "")],
            Task.DRAIN_QUEUE: ["qstop"],
            Task.RESUME_QUEUE: ["qstart"],
        }[request.task]
        done = await self.command(*command, *names)
        if done.status or done.stderr:
            raise DriverError(done.complaint)
