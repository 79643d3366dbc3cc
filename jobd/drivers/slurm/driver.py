"""Which of Slurm's commands run, and when."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, BatchSettings, job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Booking,
    Capabilities,
    Context,
    DriverError,
    Ending,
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
from jobd.drivers.directives import avoided
from jobd.drivers.slurm import (
    accounting,
    cluster,
    controls,
    options,
    queue,
    replies,
    scripts,
    variables,
)
from jobd.drivers.slurm.client import Client
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_SACCT_TRIES = 3  # sacct's records come late, or never.
_JOBS_PER_COMMAND = 5000  # So that their ids fit in one argument.
_NODE_TASKS = frozenset({Task.DRAIN_NODE, Task.RESUME_NODE, Task.DEAD_NODE})
_QUEUE_TASKS = frozenset({Task.DRAIN_QUEUE, Task.RESUME_QUEUE})


class SlurmSettings(BatchSettings, frozen=True, kw_only=True):
    def check_directives(self) -> None:
        options.permitted(options.parse(self.directives))


class SlurmDriver(BatchDriver):
    Settings = SlurmSettings
    capabilities = Capabilities(
        verbs=frozenset(Verb),
        tasks=_NODE_TASKS | _QUEUE_TASKS,
        usage=True,
        directive_prefix="#SBATCH",
    )
    template_name = "slurm.j2"
    locating_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    dropped_variables = (
        "SLURM_*", "SLURMD_*", "SBATCH_*", "SRUN_*", "SALLOC_*", "PMI_*", "PMIX_*", "JOBD_PAD*",
    )  # fmt: skip

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._slurm = Client(self)
        self._records: dict[accounting.Key, accounting.Record] = {}
        self._sacct_tries = Counter[accounting.Key]()

    async def version(self) -> str:
        site = await self._slurm.read_site()
        return f"Slurm {site.version}, {'with' if site.accounting else 'without'} accounting"

    # Submitting

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        await self._slurm.refresh_site()
        return await super().submit(submissions)

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, options.request(resources, priority, self.settings.directives)))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        return variables.of_launch(launch)

    def setup(self, submission: Submission) -> list[str]:
        return variables.on_the_node(submission.launches)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        # The frame has to write its exit marker before Slurm's own SIGKILL arrives.
        longest_grace = max(self._slurm.site.kill_wait - 5, self._slurm.site.kill_wait / 3)
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), longest_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=variables.INDEX,
            node_variable="SLURMD_NODENAME",
            forward_signals=True,  # Even `scancel --full` misses the command's process group.
            stop_signals=("TERM",),
            unset=variables.HIDDEN,
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        name, count = job_name(submission.token), len(submission.launches)
        uid = submission.uid
        self._slurm.owners.add(uid)
        # The command line beats directives, so no template can undo what supervision rests on.
        arguments = [
            "--parsable", f"--job-name={name}", f"--comment={name}", "--no-requeue",
            "--ignore-pbs", "--export=ALL", "--chdir=/", "--output=/dev/null", "--error=/dev/null",
        ]  # fmt: skip
        if count > 1:
            arguments.append(f"--array=0-{count - 1}")
        if self._wants_early_notice(submission):
            arguments.append("--signal=B:TERM@0")
        arguments += await self._avoidance(submission, arguments, description)
        # The script ignores its argument, which is there to be seen in listings.
        arguments += ["/dev/stdin", name]
        job = replies.submitted(
            await self.command("sbatch", *arguments, uid=uid, stdin=description)
        )
        if not isinstance(job, str):
            return job
        ids = [queue.native_id(job, slot) for slot in range(count)] if count > 1 else [job]
        return Accepted({"version": 1, "id": job, "array": count > 1}, ids)

    async def _avoidance(
        self, submission: Submission, arguments: list[str], description: str
    ) -> list[str]:
        """`--exclude` is a demand, so it is made only where Slurm says that it can be met."""
        if not (nodes := avoided(submission.resources)):
            return []
        request = options.request(submission.resources, 0, self.settings.directives)
        own = [option.value for option in request if option.name == "exclude" and option.value]
        exclude = f"--exclude={','.join([*own[-1:], *nodes])}"
        with suppress(DriverError):
            trial = await self.command(
                "sbatch", "--test-only", *arguments, exclude, "/dev/stdin",
                uid=submission.uid, stdin=description,
            )  # fmt: skip
            return [exclude] if trial.status == 0 else []
        return []

    def _wants_early_notice(self, submission: Submission) -> bool:
        """Only a job with a `--signal` can hear that its GraceTime has begun."""
        request = options.request(submission.resources, 0, self.settings.directives)
        return (
            self._slurm.site.signals_at_grace
            and all(launch.eviction_grace for launch in submission.launches)
            and not any(option.name == "signal" for option in request)
        )

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        listed = await self._slurm.listing(attempts)
        await self._slurm.refresh_site()
        seen = {attempt.job: listed.observe(attempt) for attempt in attempts}
        gone = [each for each in attempts if isinstance(seen[each.job], Gone)]
        seen |= await self._slurm.look_up([each for each in gone if not listed.rows_of(each)])
        ends = [(each, end) for each in attempts if isinstance(end := seen[each.job], Gone)]
        ends = await self._with_accounting(await self._with_preemption(ends))
        seen |= await self._with_nodes(ends)
        strays = listed.strays(attempts, self._slurm.owners)
        return Listing(seen, strays, self._slurm.site.max_array)

    async def _with_preemption(
        self, ends: list[tuple[Tracked, Gone]]
    ) -> list[tuple[Tracked, Gone]]:
        """A job that leaves within its GraceTime is, to Slurm, one that failed."""
        failed = [end.native_id or "" for _, end in ends if end.native_state == "FAILED"]
        times: dict[str, list[str]] = {}
        if self._slurm.site.preempts:
            with suppress(DriverError):
                times = await self._slurm.columns(failed, "PreemptTime")
        preempted = {each for each in failed if times.get(each, [""])[0][:1].isdigit()}
        return [
            (attempt, replace(end, outcome=replace(end.outcome, ending=Ending.PREEMPTED)))
            if end.outcome and end.native_id in preempted
            else (attempt, end)
            for attempt, end in ends
        ]

    async def _with_accounting(
        self, ends: list[tuple[Tracked, Gone]]
    ) -> list[tuple[Tracked, Gone]]:
        """Adds usage, and the outcomes of jobs that the controller has forgotten."""
        keys = [_key(attempt, end.native_id) for attempt, end in ends]
        records, tries = self._records, self._sacct_tries
        wanted = [k for k in keys if k[0] and k not in records and tries[k] < _SACCT_TRIES]
        if wanted:
            tries.update(wanted)
            records = records | await self._slurm.sacct(wanted)
        self._records = {key: records[key] for key in keys if key in records}
        self._sacct_tries = Counter({key: tries[key] for key in keys})
        return [
            (attempt, accounting.explained(end, records.get(key), attempt.started))
            for key, (attempt, end) in zip(keys, ends, strict=True)
        ]

    async def _with_nodes(self, ends: list[tuple[Tracked, Gone]]) -> dict[int, Observation]:
        """Slurm ends the jobs of a silent node, while their processes may live on."""
        seen: dict[int, Observation] = {attempt.job: end for attempt, end in ends}
        unproven = [(each, end) for each, end in ends if each.may_be_running]
        if not unproven:
            return seen
        try:
            nodes = await self._slurm.reachable_nodes()
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its node is up: {error}")
            return seen | {attempt.job: unknown for attempt, _ in unproven}
        for attempt, end in unproven:
            node = attempt.claim and (attempt.claim.node or attempt.claim.host)
            # A claim that names no node could have been made on any.
            up = nodes.get(node, False) if node else all(nodes.values())
            seen[attempt.job] = replace(end, node_down=not up)
        return seen

    # Asking

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        ended = {_key(each, each.native_id): each.job for each in attempts if each.exited}
        records = await self._slurm.sacct(list(ended))
        found = {job: records[key].usage for key, job in ended.items() if key in records}
        if live := [each for each in attempts if not each.exited]:
            found |= await self._live_usage(live)
        return {job: usage for job, usage in found.items() if usage != Usage()}

    async def _live_usage(self, attempts: Sequence[Tracked]) -> dict[int, Usage]:
        listed = await self._slurm.listing(attempts)
        started = {
            row.native_id: attempt
            for attempt in attempts
            for row in listed.live_rows(attempt)
            if row.state in ("RUNNING", "SUSPENDED")
        }
        # sstat knows a task of an array only by the plain id that it got on starting.
        columns = await self._slurm.columns(started, "JobID", "TimeUsed")
        owned: defaultdict[int, list[str]] = defaultdict(list)
        for native_id in started.keys() & columns.keys():
            owned[started[native_id].uid].append(columns[native_id][0])
        steps: dict[str, Usage] = {}
        for uid, ids in owned.items():
            steps |= await self._slurm.sstat(ids, uid)
        found = {}
        for native_id, attempt in started.items():
            with suppress(KeyError, ValueError):
                plain_id, elapsed = columns[native_id]
                used = steps.get(plain_id) or steps.get(native_id, Usage())
                found[attempt.job] = replace(used, wall_seconds=accounting.seconds(elapsed))
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        listed = await self._slurm.listing([attempt])
        if not (rows := listed.live_rows(attempt) or listed.rows_of(attempt)):
            raise DriverError(listed.doubt(attempt.uid) or "Slurm no longer has the job")
        done = await self.command(
            "scontrol", "--oneliner", "show", "job", rows[0].native_id, uid=attempt.uid
        )
        return replies.job_fields(succeeded(done).stdout)

    async def nodes(self) -> Sequence[Node]:
        return await self._slurm.nodes()

    async def queues(self) -> Sequence[Queue]:
        return await self._slurm.queues()

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        request = await self._request(action)
        # A fresh listing is the guard against reused ids. scancel's own filters cannot be: with
        # one, Slurm 22.05 cancels every waiting task of an array when it is asked for a single one.
        listed = await self._slurm.listing(attempts)
        problems: dict[int, str] = {}
        due: defaultdict[int, dict[queue.Row, Tracked]] = defaultdict(dict)
        for attempt in attempts:
            rows = listed.live_rows(attempt)
            uid = attempt.uid if request.as_owner else os.geteuid()
            try:
                if rows:
                    due[uid] |= {row: attempt for row in rows if controls.is_due(action, row)}
                elif why := listed.doubt(attempt.uid) or controls.too_late(action):
                    problems[attempt.job] = why
            except ValueError as error:
                problems[attempt.job] = str(error)
        for uid, owners in due.items():
            for fitted, rows in (await self._fit(action, request, owners)).items():
                refused = await self._ask(action, fitted, rows, uid)
                problems |= {owners[row].job: why for row, why in refused.items()}
        if problems:
            raise PartlyRefused(problems)

    async def _request(self, action: Action) -> controls.Request:
        if action.verb is Verb.SIGNAL and action.signal not in (*controls.SIGNALS, "URG"):
            raise self.cannot(f"send {action.signal}, only {', '.join(controls.SIGNALS)}")
        if action.verb in (Verb.PRIORITY, Verb.FAVOR):
            await self._slurm.refresh_site()
        if action.nodes:
            cluster.require("node", action.nodes, [node.name for node in await self.nodes()])
        try:
            return controls.request(action, self._slurm.site)
        except ValueError as error:
            raise DriverError(str(error)) from None

    async def _fit(
        self, action: Action, request: controls.Request, owners: Mapping[queue.Row, Tracked]
    ) -> dict[controls.Request, list[queue.Row]]:
        """Adds what depends on the job, and groups the jobs that can share a command."""
        if action.verb is not Verb.MODIFY or not action.resources.cpus:
            return {controls.guarded(request, owners): list(owners)}
        shapes = await self._slurm.columns((r.native_id for r in owners), "NumTasks", "NumNodes")
        groups = defaultdict(list)
        for row in owners:
            groups[controls.with_total(request, action, shapes.get(row.native_id, ()))].append(row)
        return groups

    async def _ask(
        self, action: Action, request: controls.Request, rows: Collection[queue.Row], uid: int
    ) -> dict[queue.Row, str]:
        """Returns what went wrong, so that one owner's trouble spares the others' requests."""
        refused: dict[queue.Row, str] = {}
        ordered = sorted(rows, key=lambda row: row.id)
        for start in range(0, len(ordered), _JOBS_PER_COMMAND):
            some = ordered[start : start + _JOBS_PER_COMMAND]
            try:
                done = await self.command(*request.argv(list(queue.targets(some))), uid=uid)
                refused |= controls.refusals(action, done, some)
            except DriverError as error:
                refused |= dict.fromkeys(some, str(error))
        return refused

    async def manage(self, request: Management) -> None:
        if request.task not in self.capabilities.tasks:
            raise self.cannot(request.task)
        if not request.names:
            raise DriverError(f"{request.task} needs at least one name")
        try:
            if request.task in _NODE_TASKS:
                updates = cluster.node_updates(request, await self.nodes())
            else:
                updates = cluster.queue_updates(request, await self.queues())
        except ValueError as error:
            raise DriverError(str(error)) from None
        for settings in updates:
            succeeded(await self.command("scontrol", "update", *settings))


def _key(attempt: Tracked, native_id: str | None) -> accounting.Key:
    return native_id or "", attempt.uid, job_name(attempt.token)
