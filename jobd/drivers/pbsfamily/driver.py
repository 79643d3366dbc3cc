"""Which commands run, and when."""

import os
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context, Reader
from jobd.drivers.batch import chunks, job_name, native_name, noticing_a_rerun, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Booking,
    Capabilities,
    DriverError,
    Gone,
    Management,
    NodeSurvey,
    Observation,
    Origin,
    Present,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.directives import identifier
from jobd.drivers.pbsfamily import (
    controls,
    node,
    options,
    outputs,
    queue,
    replies,
    scripts,
    states,
    variables,
)
from jobd.drivers.pbsfamily.dialect import Dialect, Fields, Options, Submitter
from jobd.drivers.pbsfamily.queue import JobId
from jobd.drivers.printed import seconds
from jobd.drivers.recall import SiteFacts
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import Plan, QueueDriver, Request
from jobd.host.commands import Completed
from jobd.host.users import group_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.directives import single_line
from jobd.wire.placeholders import variable
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_SYSTEMS = {"pbs": "PBS", "torque": "Torque"}
# PBS takes no others. Torque does, but hands its arguments to a submit filter through a shell.
_UNSAFE_IN_A_NAME = "[^A-Za-z0-9_.+-]|^-"
_SITE_PATIENCE = 5.0  # For how long a script's submitter waits for a server that has yet to answer.


class FamilyDriver(QueueDriver[Fields]):
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=frozenset({Task.DRAIN_NODE, Task.RESUME_NODE, Task.DRAIN_QUEUE, Task.RESUME_QUEUE}),
        usage=True,
        directive_prefix=scripts.PREFIX,
        directive_pattern=scripts.PATTERN,
        resources=frozenset({"tasks", "gpu_type", "container", "group"}),
    )
    dialect: Dialect

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.site = SiteFacts(self._read_site, replies.Site())
        # Confirming an end takes several listings, so its answer is kept here, by token and id.
        self._ends: dict[tuple[str, str | None], Rows[Fields]] = {}

    # The site

    async def version(self) -> str:
        site = await self.site.read()
        await self.refresh_site()
        return f"{self.dialect.name} {site.version}"

    async def refresh_site(self) -> None:
        await self.site.refresh()
        # The same letters mean other things in the other system, so no answer can be believed.
        if mismatch := self.site.current.mismatch:
            raise DriverError(mismatch)

    async def _read_site(self) -> replies.Site:
        found = replies.flavour(await self.command("qstat", "--version"))
        where = f"[backends.{self.context.name}]"
        if found is None:
            raise DriverError(f"this qstat is not {self.dialect.name}'s; check bin_dir in {where}")
        driver, version = found
        if driver != self.dialect.driver:
            return replies.Site(
                mismatch=f"this is {_SYSTEMS[driver]} {version}, and not {self.dialect.name};"
                f' set driver = "{driver}" in {where}'
            )
        name, server, queues = await self._server_and_queues()
        return replies.site(version, name, server, list(queues.values()))

    async def _server_and_queues(self) -> tuple[str, Fields, dict[str, Fields]]:
        servers = await self._blocks("Server: ", "qstat", "-B", "-f")
        if not servers:
            raise DriverError("`qstat -B -f` shows no server")
        return *servers[0], dict(await self._blocks("Queue: ", "qstat", "-Q", "-f"))

    async def _blocks(self, heading: str, *command: str) -> list[tuple[str, Fields]]:
        return replies.blocks(succeeded(await self.command(*command)).stdout, heading)

    # Submitting

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script, self.dialect)

    async def reader_for(self, origin: Origin) -> Reader:
        if self.site.current.server is None:
            with anyio.move_on_after(_SITE_PATIENCE), suppress(DriverError):
                await self.site.read()
        accounts = self.context.accounts
        site, env = self.site.current, {**accounts.environ, **self.settings.env}
        servers = (site.server, env.get("PBS_DEFAULT"), env.get("PBS_SERVER"))
        who = Submitter(
            origin=origin,
            login=await run_sync(accounts.login_environment, origin.uid),
            servers=[name for name in servers if name],
            defaults=site.qsub_defaults if site.server or not self.dialect.has_defaults else None,
        )
        return partial(scripts.read_script, dialect=self.dialect, who=who)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(self.dialect, resources.directives, resources.native)

    def request(self, resources: Resources, priority: int = 0) -> Options:
        return options.request(resources, priority, self.settings.directives, self.dialect)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return options.as_directives(self.request(resources, priority))

    def inheritable(self, env: Mapping[str, str], resources: Resources) -> dict[str, str]:
        replaced = self.dialect.node_variables if resources.scripted else ()
        return {k: v for k, v in super().inheritable(env, resources).items() if k not in replaced}

    def on_site(self, launch: Launch, resources: Resources) -> Launch:
        if (shell := launch.notes.get("shell")) is None:
            return launch
        if launch.index is not None and self.dialect.indexed_names:
            launch = replace(launch, name=f"{launch.name}-{launch.index}")
        if resources.container:  # An image has its own surroundings, and may lack the shell.
            return launch
        return replace(launch, argv=node.after_login(shell, launch.argv, "sandbox" in launch.notes))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        # Scripts begin with `cd $PBS_O_WORKDIR`, and name files after the job. qsub runs in `/`.
        usual = {"PBS_O_WORKDIR": launch.cwd, "PBS_JOBNAME": launch.name.replace("/", "_")}
        values = {name: launch.env.get(name, value) for name, value in usual.items()}
        if launch.index is not None:
            values[self.dialect.index_variable] = str(launch.index)
        return values

    def setup(self, submission: Submission) -> list[str]:
        lines = [node.NAMING_THE_NODES, node.RESTORING_THE_SHELL]
        if submission.resources.scripted:
            lines.append(node.naming_the_output(native_name(submission, _UNSAFE_IN_A_NAME)))
        if "reruns" in submission.launches[0].notes:
            # Neither system tells a job that it has run before.
            lines.append(noticing_a_rerun(submission, "$PBS_JOBID", node.RERUN))
        return lines

    def frame_settings(self, submission: Submission) -> FrameSettings:
        # The frame has to write its exit marker before the system's own SIGKILL arrives.
        delay = self.site.current.kill_delay or self.dialect.kill_delay
        index_variable = self.dialect.index_variable
        settings = FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), max(delay - 2, delay / 2)),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=index_variable,
            node_variable=node.NAME,
            nodes_variable=node.NAMES,
            unset=(index_variable, *node.FOR_THE_FRAME),
            shared_session=True,
            output_names=outputs.PACKED_NAMES,
        )
        if not submission.resources.scripted:
            return settings
        first = submission.launches[0]  # A script shares a submission only with its own array.
        index = None if first.index is None else variable(index_variable)
        out, err = (
            outputs.name_in_a_folder(first.notes.get("joined", each), index, self.dialect)
            for each in "oe"
        )
        return replace(
            settings,
            unset=(*settings.unset, *variables.COPIES),
            output_names=(out, err),
            limits=(),  # qsub sends none, and a login host's are often below the node's.
            run_variable=node.RERUN if "reruns" in first.notes else None,
        )

    def submit_options(self, submission: Submission) -> list[str]:
        """Those that differ between the systems, and between one job and an array."""
        return ["-r", "y" if "reruns" in submission.launches[0].notes else "n"]

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        shell = node.shell_for(await self.save_description(submission, node.SHELL))
        name = native_name(submission, _UNSAFE_IN_A_NAME)
        # The command line beats directives, so no template can undo what supervision rests on.
        arguments = [
            "-S", shell, "-N", job_name(submission.token) if shell == node.LOGIN_SHELL else name,
            "-o", os.devnull, "-e", os.devnull, *self.submit_options(submission),
            *await self._group_option(submission.resources),
        ]  # fmt: skip
        done = await self.command("qsub", *arguments, uid=submission.uid, stdin=description)
        job = replies.submitted(done, self.dialect)
        if not isinstance(job, str):
            return job
        whole, slots = JobId.parse(job), submission.slots or range(len(submission.launches))
        handle = {"version": 1, "id": job, "array": whole.array}
        return Accepted(handle, list(map(whole.part, slots)), " ".join(done.stderr.split()) or None)

    async def _group_option(self, resources: Resources) -> list[str]:
        if resources.group is None or "-W group_list" in self.request(resources):
            return []
        return ["-W", f"group_list={await run_sync(group_name, resources.group)}"]

    # Observing

    def job_id(self, attempt: Tracked) -> str | None:
        return (name := super().job_id(attempt)) and JobId.parse(name).part()

    def identity(self, job_id: str) -> str:
        return JobId.parse(job_id).number

    async def list_owners(self, uids: Sequence[int], uid: int | None = None) -> Rows[Fields]:
        arguments = self.dialect.listing(list(map(self.owner_name, uids)))
        done = succeeded(await self.command("qstat", *arguments, uid=uid))
        if done.stderr.strip():  # Some failures show nowhere else.
            raise DriverError(done.complaint)
        return Rows(queue.rows(done.stdout, self.dialect, self.context.instance))

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Fields]
    ) -> Rows[Fields]:
        """A server can hide jobs from all but their owner, and lists none that has moved."""
        await self.refresh_site()  # It says whether there is a history to ask.
        keys = {(attempt.token, self.job_id(attempt)) for attempt in attempts}
        answers = [self._ends[key] for key in keys if key in self._ends]
        keys -= self._ends.keys()
        own: list[Row[Fields]] = []
        if keys and uid != os.geteuid():
            marks = {(token, self.owner_name(uid)) for token, _ in keys}
            own = [r for r in await self.list_owners([uid], uid) if (r.token, r.owner) in marks]
        shown = {(row.token, row.job) for row in own}
        asked = [(t, name) for t, name in keys if name and (t, self.identity(name)) not in shown]
        told, complaint = await self._inquire(sorted({name for _, name in asked}), uid)
        # A failure casts doubt on all of these attempts, so it counts only if none has an answer.
        if complaint and not told and not answers and len(asked) == len(keys):
            raise DriverError(complaint)
        for token, name in asked:
            if name in told and all(row.progress is Progress.ENDED for row in told[name]):
                self._ends[token, name] = told[name]
        return Rows.joined([Rows(own), *answers, *told.values()])

    async def _inquire(
        self, names: list[str], uid: int
    ) -> tuple[dict[str, Rows[Fields]], str | None]:
        """The server's word on each id that it answers for, and any complaint besides."""
        told: dict[str, Rows[Fields]] = {}
        complaint = None
        for arguments, most_ids in self.dialect.inquiries(self.site.current.history):
            names = [name for name in names if name not in told]
            # They are drawn by lot, so that ids which never get an answer cannot keep out the rest.
            some = random.sample(names, most_ids) if most_ids and len(names) > most_ids else names
            if not (ids := next(chunks(some), None)):
                break
            done = await self.command("qstat", *arguments, *ids, uid=uid)
            shown = Rows(queue.rows(done.stdout, self.dialect, self.context.instance))
            # The exit status tells of only one id.
            denied = set(map(self.identity, re.findall(self.dialect.denial, done.stderr)))
            for name, job in zip(ids, map(self.identity, ids), strict=True):
                if job in denied or shown.in_job(job):
                    told[name] = Rows(shown.in_job(job), denied & {job})
            if done.status and not denied:
                complaint = done.complaint
        return told, complaint

    def sight(self, row: Row[Fields], attempt: Tracked) -> Observation:
        if why := queue.unlisted_subjob(row):
            return Unknown(why)
        state, nodes = row.facts.get("job_state", ""), queue.hosts(row.facts)
        if row.progress is Progress.ENDED:
            outcome = self.dialect.outcome(row.facts, attempt.started)
            return Gone(outcome, row.native_id, state, nodes=nodes)
        phase, why = states.phase(row.facts)
        limit = seconds(row.facts.get("Resource_List.walltime"))
        return Present(phase, row.native_id, state, why, nodes, time_limit=limit)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Fields]
    ) -> None:
        """Has nothing to add, and forgets the ends that no attempt rests on any longer."""
        gone = {(a.token, self.job_id(a)) for a in attempts if isinstance(seen[a.job], Gone)}
        self._ends = {key: rows for key, rows in self._ends.items() if key in gone}

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        # An ended job's figures came with its outcome, and the server never adds to them.
        running = await self.rows_of([attempt for attempt in attempts if not attempt.exited])
        found = {attempt.job: replies.usage(row.facts) for attempt, row in running}
        return {job: usage for job, usage in found.items() if usage != Usage()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        return _without_environment((await self.row_of(attempt)).facts)

    async def details_of(self, attempts: Sequence[Tracked]) -> Mapping[int, Mapping[str, str]]:
        found = {a.job: _without_environment(row.facts) for a, row in await self.rows_of(attempts)}
        return found if attempts[0].job in found else await super().details_of(attempts)

    async def nodes(self) -> Sequence[Node]:
        return [
            self.dialect.node(*each)
            for each in await self._blocks("", "pbsnodes", self.dialect.list_nodes)
        ]

    async def node_health(self, attempts: Sequence[Tracked]) -> NodeSurvey:
        return replies.survey(await self.command("pbsnodes", self.dialect.list_nodes))

    async def queues(self) -> Sequence[Queue]:
        _, server, queues = await self._server_and_queues()
        return [replies.queue(name, fields, server) for name, fields in queues.items()]

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Fields], Tracked], listed: Rows[Fields]
    ) -> Plan[Fields]:
        if action.verb is not Verb.CANCEL:  # The rest of an array matters, even if it is hidden.
            subjobs = (row for row in targets if row.slot is not None)
            for uid in {targets[row].uid for row in subjobs if not listed.in_job(row.job)}:
                listed = Rows.joined([listed, await self.list_owners([uid], uid)])
        return controls.plan(action, targets, listed, self.dialect)

    def command_line(self, request: Request, rows: Sequence[Row[Fields]]) -> Sequence[str]:
        return [*request.argv, *controls.targets(request.argv[0], rows)]

    def failures(
        self, action: Action, done: Completed, rows: Sequence[Row[Fields]]
    ) -> Mapping[Row[Fields], str]:
        ids = controls.targets(done.program, rows)
        failed = controls.failures(action.verb, done, list(ids))
        return {row: why for name, why in failed.items() for row in ids[name]}

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        reason = single_line("reason", order.reason or "")
        command = {
            Task.DRAIN_NODE: ["pbsnodes", "-o", self.dialect.note_on_node, reason],
            Task.RESUME_NODE: ["pbsnodes", self.dialect.resume_node, self.dialect.note_on_node, ""],
            Task.DRAIN_QUEUE: ["qstop"],
            Task.RESUME_QUEUE: ["qstart"],
        }[order.task]
        return [[*command, *(identifier("name", name) for name in order.names)]]

    def check_reply(self, done: Completed) -> None:
        if done.status or done.stderr:
            raise DriverError(done.complaint)


def _without_environment(job: Fields) -> dict[str, str]:
    return {name: value for name, value in job.items() if name != "Variable_List"}
