"""Which of Grid Engine's commands run, and when."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import chunks, job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Booking,
    Capabilities,
    DriverError,
    Management,
    Observation,
    Present,
    Submission,
    SubmitAnswer,
    Tracked,
    Verb,
)
from jobd.drivers.gridengine import controls, jobs, queue, replies, scripts, site, variables
from jobd.drivers.gridengine.history import Ends, key
from jobd.drivers.gridengine.options import Option, booking, last
from jobd.drivers.gridengine.queue import Entry
from jobd.drivers.gridengine.request import GridEngineSettings, request
from jobd.drivers.recall import History, SiteFacts
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import NOT_LISTED, Plan, QueueDriver, Request, plan_each
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_QACCT_TIMEOUT = 5.0  # It reads the whole accounting file, and a listing is waiting.
_TaskKey = tuple[str, int]  # A native id, and the task's number.


class GridEngineDriver(QueueDriver[Entry]):
    Settings = GridEngineSettings
    settings: GridEngineSettings
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=controls.TASKS,
        usage=True,
        directive_prefix="#$",
        directive_pattern=r"#\$\s+-",
    )
    task_separator = "."
    locating_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    dropped_variables = variables.ENCLOSING

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._site = SiteFacts(self._read_site, site.Site())
        self._errors = History(self._read_errors, tries=math.inf)
        timeout = min(_QACCT_TIMEOUT, float(settings.command_timeout))
        self._ends = Ends(partial(self.command, "qacct", timeout=timeout))

    async def version(self) -> str:
        await self._site.read()
        # Everyone's rows are read, since the daemon's user may have none.
        if doubt := (await self._qstat("*")).doubt:
            raise DriverError(doubt)
        name = (await self.command("qconf", "-help")).stdout.partition("\n")[0]
        return f"Grid Engine ({name})"

    async def _read_site(self) -> site.Site:
        configuration = succeeded(await self.command("qconf", "-sconf")).stdout
        return site.read_site(configuration, await self._queue_configuration())

    async def _queue_configuration(self) -> str:
        return succeeded(await self.command("qconf", "-sq", "*")).stdout

    async def refresh_site(self) -> None:
        await self._site.refresh()

    def max_array(self) -> int:
        return self._site.current.max_array

    # Submitting

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        return await super().submit(list(map(self._with_merged_output, submissions)))

    def _with_merged_output(self, submission: Submission) -> Submission:
        """Carries out `-j y`, also where the output is jobd's own log."""
        with suppress(ValueError):  # The base refuses such a submission.
            if (merge := last(self._asked(submission), "j")) and merge.yes:
                launches = [replace(each, stderr=each.stdout) for each in submission.launches]
                return replace(submission, launches=launches)
        return submission

    read_script = staticmethod(scripts.read_script)

    def read_booking(self, resources: Resources) -> Booking:
        return booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request(resources, priority, self.settings)))

    def _asked(self, submission: Submission) -> list[Option]:
        return request(submission.resources, 0, self.settings)

    job_variables = staticmethod(variables.of_launch)

    def setup(self, submission: Submission) -> list[str]:
        return variables.on_the_node(submission.launches)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        asked = self._asked(submission)
        merge = last(asked, "j")
        # The warnings that -notify brings would kill a job that did not ask for them.
        wanted = {launch.notice_signal for launch in submission.launches}
        if last(asked, "notify"):
            wanted |= {"USR1", "USR2"}
        if any(option.resource == "s_rt" for option in asked):
            wanted.add("USR1")
        # The frame has to write its exit marker before Grid Engine's own SIGKILL arrives.
        notify = self._site.current.notify
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), max(notify - 5, notify / 3)),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=variables.SLOT,
            first_slot=1,
            node_variable="HOSTNAME",
            nodes_variable=variables.HOSTS,
            forward_signals=True,
            stop_signals=("TERM", "INT", "HUP", "USR2"),
            unset=variables.HIDDEN,
            ignored_signals=tuple(name for name in ("USR1", "USR2") if name not in wanted),
            follow_suspension=True,
            output_names=variables.output_names(merged=merge is not None and merge.yes),
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        name, count = job_name(submission.token), len(submission.launches)
        # The command line beats directives and sge_request, so neither can undo any of this.
        arguments = [
            "-terse", "-N", name, "-ac", f"{jobs.MARK}={name}", "-r", "n", "-notify", "-sync", "n",
            "-now", "n", "-b", "n", "-S", "/bin/sh", "-C", "#$", "-wd", "/", "-j", "y",
            "-o", "/dev/null",
        ]  # fmt: skip
        if count > 1:
            arguments += ["-t", f"1-{count}"]
        script = await self.save_description(submission, description)
        job = replies.submitted(await self.command("qsub", *arguments, script, uid=submission.uid))
        if not isinstance(job, str):
            return job
        ids = [f"{job}.{slot + 1}" for slot in range(count)] if count > 1 else [job]
        return Accepted({"version": 1, "id": job, "array": count > 1}, ids)

    # Observing

    async def _qstat(self, users: str) -> Rows[Entry]:
        done = await self.command("qstat", "-xml", "-s", "prsz", "-g", "t", "-u", users)
        return queue.read_rows(done, self.context.instance)

    async def _look_up(self, ids_or_names: Iterable[str]) -> dict[str, jobs.JobInfo]:
        found = []
        for some in chunks(sorted(set(map(self.identity, ids_or_names)))):
            done = await self.command("qstat", "-xml", "-j", ",".join(some))
            found += jobs.read_jobs(done, self.context.instance)
        return {job.id: job for job in found}

    async def list_owners(self, uids: Sequence[int]) -> Rows[Entry]:
        return await self._qstat(",".join(map(self.owner_name, uids)))

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Entry]
    ) -> Rows[Entry]:
        wanted = {self.identity(self.job_id(each) or job_name(each.token)) for each in attempts}
        if not all(map(self.job_id, attempts)):
            # One whose id was never heard may have been renamed, and so be any of these.
            live = (row for row in listed if row.progress is not Progress.ENDED)
            wanted |= {row.job for row in live if not row.token}
        return Rows(queue.verified(listed, await self._look_up(wanted)), wanted, listed.doubt)

    def sight(self, row: Row[Entry], attempt: Tracked) -> Observation:
        return queue.sight(row)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Entry]
    ) -> None:
        parked = {
            (sight.native_id or "", attempt.slot + 1): (attempt.job, sight)
            for attempt in attempts
            if isinstance(sight := seen[attempt.job], Present) and "E" in (sight.native_state or "")
        }
        for task, error in (await self._errors.recall(parked)).items():
            if error:
                job, sight = parked[task]
                seen[job] = replace(sight, why=f"{sight.why} (Grid Engine: {error})")
        await self._ends.explain(attempts, seen, self._site.current.accounting_lag)

    async def _tasks(self, wanted: Collection[_TaskKey]) -> dict[_TaskKey, jobs.TaskInfo]:
        """Those that have been started."""
        shown = await self._look_up(native_id for native_id, _ in wanted)
        return {
            (native_id, number): job.tasks[number]
            for native_id, number in wanted
            if (job := shown.get(self.identity(native_id))) and number in job.tasks
        }

    async def _read_errors(self, parked: Collection[_TaskKey]) -> dict[_TaskKey, str | None]:
        tasks = await self._tasks(parked)
        return {each: tasks[each].error if each in tasks else None for each in parked}

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        ended = {key(each, each.native_id): each.job for each in attempts if each.exited}
        records = await self._ends.records.fetch(ended)
        found = {job: records[each].usage for each, job in ended.items() if each in records}
        started = {
            (row.native_id, attempt.slot + 1): attempt.job
            for attempt, row in await self.rows_of([each for each in attempts if not each.exited])
            if row.progress is Progress.STARTED
        }
        tasks = await self._tasks(started)
        return found | {started[each]: task.usage(time.time()) for each, task in tasks.items()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        if (row := await self.row_of(attempt)).progress is Progress.ENDED:
            raise DriverError(NOT_LISTED)
        shown = succeeded(await self.command("qstat", "-j", row.job)).stdout
        fields = {"state": row.facts.state} | jobs.native_fields(shown, (row.slot or 0) + 1)
        # This only asks the scheduler why, and exits 1 if there is a reason.
        if row.facts.state == "qw":
            why = await self.command("qalter", "-w", "p", row.job, uid=attempt.uid)
            fields["verification"] = "; ".join(why.stdout.splitlines())
        return fields

    async def nodes(self) -> Sequence[Node]:
        return site.read_nodes(await self.command("qhost", "-q", "-xml"))

    async def queues(self) -> Sequence[Queue]:
        summary = await self.command("qstat", "-g", "c", "-xml")
        return list(site.read_queues(summary, await self._queue_configuration()))

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Entry], Tracked], listed: Rows[Entry]
    ) -> Plan[Entry]:
        ids = {row.job for row in targets}
        # The listing leaves the tasks of a renamed array folded.
        tasks = Rows(task for row in listed if row.job in ids for task in queue.unfolded(row))
        shared = tasks.shared_arrays(targets)
        shown = await self._look_up(ids) if action.verb is Verb.MODIFY else {}
        return plan_each(
            targets,
            lambda row: controls.requests(action, row, shared, shown.get(row.job), self.settings),
        )

    def command_line(self, request: Request, rows: Sequence[Row[Entry]]) -> Sequence[str]:
        return [*request.argv, *controls.targets(request, rows)]

    check_reply = staticmethod(replies.acted)

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        names = controls.plain_names(order.names)
        if order.task in controls.DRAINS:
            option, prefix = controls.DRAINS[order.task]
            return [["qmod", option, *(prefix + name for name in names)]]
        for user in names:  # Each needs a file, which has to outlast its command.
            await self._give_tickets(user, controls.USER_TICKETS[order.task])
        return []

    async def _give_tickets(self, user: str, tickets: int) -> None:
        shown = (await self.command("qconf", "-suser", user)).stdout
        async with anyio.NamedTemporaryFile("w") as file:  # qconf cannot read from a pipe.
            await file.write(controls.with_tickets(shown, user, tickets))
            await file.flush()
            option = "-Muser" if shown.strip() else "-Auser"
            succeeded(await self.command("qconf", option, str(file.name)))
