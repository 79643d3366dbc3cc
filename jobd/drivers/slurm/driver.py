"""Which of Slurm's commands run, and when."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context, Reader
from jobd.drivers.batch import BatchSettings, job_name, succeeded
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    DriverError,
    Gone,
    Health,
    Listing,
    Management,
    NodeHealth,
    NodeSurvey,
    Observation,
    Origin,
    Refused,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Verb,
    Vetting,
)
from jobd.drivers.printed import seconds
from jobd.drivers.recall import History
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import Finding, Plan, QueueDriver, plan_each
from jobd.drivers.slurm import (
    accounting,
    cluster,
    controls,
    exports,
    options,
    queue,
    replies,
    scripts,
    sending,
    variables,
)
from jobd.drivers.slurm.client import Client
from jobd.drivers.slurm.queue import Job
from jobd.drivers.slurm.sbatch import Sbatch
from jobd.host.commands import MAX_OUTPUT
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.inputs import read_file
from jobd.jobdirs.records import Launch, Trouble
from jobd.wire.sbatch import environment
from jobd.wire.sbatch.lookalikes import NATIVE_SLURM
from jobd.wire.sbatch.request import PREFIX
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_SACCT_TRIES = 3  # sacct's records come late, or never.
_SCRIPTS_AT_ONCE = 4  # Each takes a command.
_POLLS_PER_TABLE = 10  # How seldom the whole cluster's table is searched for strays of root's.
_MOST_QUESTIONS = 4  # More than these cost the controller about as much as its whole table.
_NO_JOB = "67108863"  # Above the highest MaxJobId. Asking for it shows that the controller answers.
_NODE_TASKS = frozenset({Task.DRAIN_NODE, Task.RESUME_NODE, Task.DEAD_NODE})
_QUEUE_TASKS = frozenset({Task.DRAIN_QUEUE, Task.RESUME_QUEUE})


class SlurmSettings(BatchSettings, frozen=True, kw_only=True):
    keep_local: bool = False  # In a federation, no job goes to a sibling.


class SlurmDriver(QueueDriver[Job]):
    Settings = SlurmSettings
    settings: SlurmSettings
    capabilities = Capabilities(
        verbs=frozenset(Verb),
        tasks=_NODE_TASKS | _QUEUE_TASKS,
        usage=True,
        time_limit_unit=60,
        reports_failed_kills=True,
        directive_prefix="#SBATCH",
        directive_pattern=f"(?:{PREFIX})",
        resources=frozenset({"tasks", "gpu_type", "container", "group"}),
        rehearses=True,
        keeps_arrays=True,
        throttles_arrays=True,
        spare_tasks=1,
        announces_time_limits=True,
    )
    lists_ended_jobs = True
    task_separator = "_"
    locating_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    dropped_variables = (
        "SLURM_*", "SLURMD_*", "SBATCH_*", "SRUN_*", "SALLOC_*", "PMI_*", "PMIX_*", "JOBD_PAD*",
    )  # fmt: skip

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._slurm = Client(self)
        self._history = History(self._slurm.sacct, _SACCT_TRIES)
        self._for_root: list[str] = []  # Any question for root's attempts among those at hand.
        self._table_due = self._resting_until = -math.inf
        self._sibling_nodes: dict[str, list[NodeHealth]] = {}

    @property
    def _site(self) -> replies.Site:
        return self._slurm.site.current

    async def refresh_site(self) -> None:
        await self._slurm.site.refresh()

    def max_array(self) -> int:
        return self._site.max_array

    async def version(self) -> str:
        site = await self._slurm.site.read()
        # Everyone's rows are read, since the daemon's user may have none.
        if doubt := (await self._slurm.squeue()).doubt:
            raise DriverError(doubt)
        return f"Slurm {site.version}, {'with' if site.accounting else 'without'} accounting"

    # Submitting

    read_script = staticmethod(scripts.read_script)

    async def reader_for(self, origin: Origin) -> Reader:
        return partial(scripts.read_script, origin=origin)

    async def vet_from(self, origin: Origin, resources: Resources, script: str) -> Vetting:
        vetting = await super().vet_from(origin, resources, script)
        if vetting.wishes is None or not (path := vetting.wishes.notes.get("export_file")):
            return vetting
        failure = "cannot read the file of --export-file"
        data = await self.context.work(origin.uid, failure, read_file, path, MAX_OUTPUT)
        if isinstance(data, Trouble):
            raise ValueError(f"--export-file: {data.message}")
        env = environment.from_file(data.decode(errors="replace")) | vetting.wishes.inherited
        return replace(vetting, wishes=replace(vetting.wishes, inherited=env, inherits=False))

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, options.request(resources, priority, self.settings.directives)))

    def must_go_alone(self, resources: Resources) -> bool:
        return sending.must_go_alone(dict(options.request(resources, 0, self.settings.directives)))

    def is_singleton(self, resources: Resources) -> bool:
        request = dict(options.request(resources, 0, self.settings.directives))
        return "singleton" in (request.get("dependency") or "").lower()

    def slots_for(self, indices: Sequence[int]) -> Sequence[int] | None:
        return sending.slots_for(indices, self._site.index_bound)

    def _sending(self, submission: Submission) -> sending.Sending:
        return sending.Sending(submission, self._site, self.settings.directives)

    job_variables = staticmethod(variables.of_launch)

    def inheritable(self, env: Mapping[str, str], resources: Resources) -> dict[str, str]:
        kept = exports.for_slurms_commands(env) if resources.scripted else {}
        return super().inheritable(env, resources) | kept

    def on_site(self, launch: Launch, resources: Resources) -> Launch:
        return sending.on_site(launch, self._site, resources.scripted)

    def command_variables(self) -> dict[str, str]:
        return {NATIVE_SLURM: "1"}

    def setup(self, submission: Submission) -> list[str]:
        return self._sending(submission).setup()

    def frame_settings(self, submission: Submission) -> FrameSettings:
        grace, poll = float(self.settings.kill_grace), float(self.settings.poll_interval)
        env = self.command_environment(submission.uid)
        return self._sending(submission).frame_settings(grace, poll, env)

    def _sbatch(self, submission: Submission) -> Sbatch:
        return Sbatch(self, self._sending(submission), self.settings.keep_local)

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        return await self._sbatch(submission).send(description)

    async def rehearse(self, submission: Submission) -> Refused | str | None:
        return await self._sbatch(submission).rehearse()

    # Observing

    def owner_name(self, uid: int) -> str:
        return str(self.context.accounts.user_id(uid))

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        await anyio.sleep_until(self._resting_until)
        return await super().observe(attempts)

    async def find(
        self, attempts: Sequence[Tracked], more_owners: Iterable[int] = ()
    ) -> tuple[list[Finding[Job]], Rows[Job]]:
        await self.await_accounts()
        roots = [each for each in attempts if self.context.accounts.user_id(each.uid) == 0]
        self._for_root = [_question(roots, 0)] if roots else []
        return await super().find(attempts, more_owners)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Job]:
        """The controller filters by one id, or by one user but root. Otherwise it sends all."""
        now, poll = anyio.current_time(), self.settings.poll_interval
        uids = list(dict.fromkeys(map(self.context.accounts.user_id, uids)))
        questions = [f"--user={uid}" for uid in uids if uid != 0] + self._for_root
        too_many = len(questions) > _MOST_QUESTIONS or "--user=0" in questions
        if too_many or (0 in uids and now >= self._table_due):
            questions = [f"--user={','.join(map(str, uids))}"]
            self._table_due = now + _POLLS_PER_TABLE * poll
            self._resting_until = now + too_many * min(5 * self.settings.min_poll_interval, poll)
        questions = questions or [f"--jobs={_NO_JOB}"]
        return Rows.joined([await self._slurm.squeue("--array", each) for each in questions])

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Job]
    ) -> Rows[Job]:
        ids = {self.identity(job) for job in map(self.job_id, attempts) if job}
        unmarked = {
            row.job: row
            for job in ids
            for row in listed.in_job(job)
            if row.owner == self.owner_name(uid) and row.progress is not Progress.ENDED
            if not (row.token or row.certain)
        }
        for row in list(unmarked.values())[:_SCRIPTS_AT_ONCE]:
            await self._slurm.read_script(row)
        question = _question(attempts, self.context.accounts.user_id(uid))
        again = await self._slurm.squeue("--array", question, strict=True)
        again.absent.update(ids)
        return again

    sight = staticmethod(queue.sight)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Job]
    ) -> None:
        """Adds usage, and the outcomes of jobs that the controller has forgotten."""
        ends = [(each, end) for each in attempts if isinstance(end := seen[each.job], Gone)]
        records = await self._history.recall([self._key(each, end.native_id) for each, end in ends])
        for attempt, end in ends:
            record = records.get(self._key(attempt, end.native_id))
            seen[attempt.job] = accounting.explained(end, record, attempt.started)
        await self._cancel_spares(attempts, listed)

    async def _cancel_spares(self, attempts: Sequence[Tracked], listed: Rows[Job]) -> None:
        """This only saves them an allocation, so a failure does not matter."""
        packs = {
            (each.uid, each.token, each.handle["id"], each.handle["spare"])
            for each in attempts
            if each.handle and "spare" in each.handle
        }
        needless = defaultdict[int, list[str]](list)
        for uid, token, job, spare in packs:
            for row in listed.in_job(job):
                if (row.slot, row.token) == (spare, token) and queue.is_needless(row, listed):
                    needless[uid].append(row.native_id)
        for uid, ids in needless.items():
            with suppress(DriverError):
                await self.command("scancel", *ids, uid=uid)

    async def node_health(self, attempts: Sequence[Tracked]) -> NodeSurvey:
        try:
            nodes = await self._slurm.node_health()
        except DriverError as error:
            if "Access/permission denied" in str(error):
                return NodeSurvey(hidden=str(error))
            raise
        for name in () if self.settings.keep_local else self._site.siblings:
            try:
                self._sibling_nodes[name] = await self._slurm.node_health(f"--clusters={name}")
                nodes += self._sibling_nodes[name]
            except DriverError:
                # Or a node here with the same name would answer for one of those.
                silent = self._sibling_nodes.get(name, ())
                nodes += [NodeHealth(each.name, Health.UNKNOWN) for each in silent]
        return NodeSurvey(nodes)

    # Asking

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        ended = {self._key(each, each.native_id): each.job for each in attempts if each.exited}
        records = await self._history.fetch(ended)
        found = {job: records[key].usage for key, job in ended.items() if key in records}
        if live := [each for each in attempts if not each.exited]:
            found |= await self._live_usage(live)
        return {job: usage for job, usage in found.items() if usage != Usage()}

    def _key(self, attempt: Tracked, native_id: str | None) -> accounting.Key:
        return native_id or "", self.context.accounts.user_id(attempt.uid), job_name(attempt.token)

    async def _live_usage(self, attempts: Sequence[Tracked]) -> dict[int, Usage]:
        findings, _ = await self.find(attempts)
        owned = defaultdict[int, dict[int, Job]](dict)
        for attempt, rows in zip(attempts, findings, strict=True):
            if isinstance(rows, list) and rows[0].facts.state in ("RUNNING", "SUSPENDED"):
                owned[attempt.uid][attempt.job] = rows[0].facts
        found = {}
        for uid, jobs in owned.items():
            steps = await self._slurm.sstat([job.plain_id for job in jobs.values()], uid)
            for number, job in jobs.items():
                used = steps.get(job.plain_id) or steps.get(job.array_id, Usage())
                found[number] = replace(used, wall_seconds=seconds(job.time_used))
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        row = await self.row_of(attempt)
        done = await self.command(
            "scontrol", "--oneliner", "show", "job", row.native_id, uid=attempt.uid
        )
        return replies.job_fields(succeeded(done).stdout)

    async def details_of(self, attempts: Sequence[Tracked]) -> Mapping[int, Mapping[str, str]]:
        """scontrol shows one job or array, or else all that the cluster has."""
        rows = await self.rows_of(attempts) if len(attempts) > 1 else []
        found: dict[int, Mapping[str, str]] = {}
        if jobs := list({row.job for _, row in rows}):
            argv = ("scontrol", "--oneliner", "show", "job", *(jobs if len(jobs) == 1 else ()))
            records = replies.job_records((await self.command(*argv, uid=attempts[0].uid)).stdout)
            found = {a.job: shown for a, row in rows if (shown := records.get(row.facts.plain_id))}
        return found if attempts[0].job in found else await super().details_of(attempts)

    async def nodes(self) -> Sequence[Node]:
        return await self._slurm.nodes()

    async def queues(self) -> Sequence[Queue]:
        return await self._slurm.queues()

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Job], Tracked], listed: Rows[Job]
    ) -> Plan[Job]:
        if action.verb is Verb.SIGNAL and action.signal not in (*controls.SIGNALS, "URG"):
            raise self.cannot(f"send {action.signal}, only {', '.join(controls.SIGNALS)}")
        if action.verb in (Verb.PRIORITY, Verb.FAVOR):
            await self.refresh_site()
        if action.nodes:
            cluster.require("node", action.nodes, [node.name for node in await self.nodes()])
        try:
            request = controls.request(action, self._site)
        except ValueError as error:
            raise DriverError(str(error)) from None
        return plan_each(targets, lambda row: controls.fitted(request, action, row.facts))

    command_line = staticmethod(controls.command_line)
    failures = staticmethod(controls.refusals)

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        if order.task in _NODE_TASKS:
            updates = cluster.node_updates(order, await self.nodes())
        else:
            updates = cluster.queue_updates(order, await self.queues())
        return [["scontrol", "update", *settings] for settings in updates]


def _question(attempts: Sequence[Tracked], uid: int) -> str:
    job, *others = {each.handle and each.handle["id"] for each in attempts}
    return f"--jobs={job}" if job and not others else f"--user={uid}"
