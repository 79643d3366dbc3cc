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
    Lasting,
    Management,
    Observation,
    Origin,
    Present,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Vetting,
)
from jobd.drivers.gridengine import (
    controls,
    defaults,
    jobs,
    queue,
    replies,
    scripts,
    sending,
    site,
    variables,
)
from jobd.drivers.gridengine.history import Ends, given_name
from jobd.drivers.gridengine.marks import Mark, Marks
from jobd.drivers.gridengine.options import Option, asks_for_mail, booking, is_on, last
from jobd.drivers.gridengine.queue import Entry
from jobd.drivers.gridengine.request import GridEngineSettings, request
from jobd.drivers.recall import History, SiteFacts
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import (
    NOT_LISTED,
    Finding,
    Plan,
    QueueDriver,
    Request,
    plan_each,
    suits_an_ended_job,
)
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_QACCT_TIMEOUT = 5.0  # It reads the whole accounting file, and a listing is waiting.
_ADMISSION_PATIENCE = 3.0  # For the site's configuration, if it has never been read.
_MOST_NEW_MARKS = 500  # For one listing, since their owner may have thousands of other jobs.
_RESOURCES = frozenset({"tasks", "gpu_type", "container"})
_TaskKey = tuple[str, int]  # A native id, and the task's number.


class GridEngineDriver(QueueDriver[Entry]):
    Settings = GridEngineSettings
    settings: GridEngineSettings
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=controls.TASKS,
        usage=True,
        directive_prefix="#$",
        directive_pattern=scripts.DIRECTIVE,
        resources=_RESOURCES,
        rehearses=True,
        keeps_arrays=True,
        throttles_arrays=True,
    )
    task_separator = "."
    locating_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    dropped_variables = variables.ENCLOSING

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._site = SiteFacts(self._read_site, site.Site())
        self._reading_site = anyio.Lock()
        self._marks = Marks()
        self._errors = History(self._read_errors, tries=math.inf)
        timeout = min(_QACCT_TIMEOUT, float(settings.command_timeout))
        qacct = partial(self.command, "qacct", timeout=timeout)
        self._ends = Ends(qacct, self._marks, context.accounts)

    async def version(self) -> str:
        await self._site.read()
        # Everyone's rows are read, since the daemon's user may have none.
        if doubt := (await self._qstat("*")).doubt:
            raise DriverError(doubt)
        name = (await self.command("qconf", "-help")).stdout.partition("\n")[0]
        return f"Grid Engine ({name})"

    async def _read_site(self) -> site.Site:
        configuration = succeeded(await self.command("qconf", "-sconf")).stdout
        found = site.read_site(configuration, await self._queue_configuration())
        resources = _RESOURCES | {"group"} if found.honours_group else _RESOURCES
        self.capabilities = replace(self.capabilities, resources=resources)
        return found

    async def _queue_configuration(self) -> str:
        return succeeded(await self.command("qconf", "-sq", "*")).stdout

    async def refresh_site(self) -> None:
        async with self._reading_site:
            await self._site.refresh()

    def max_array(self) -> int:
        return self._site.current.max_array

    # Admitting

    read_script = staticmethod(scripts.read_script)

    async def _known_site(self) -> site.Site:
        if not self._site.current.shells:
            with anyio.move_on_after(_ADMISSION_PATIENCE):
                await self.refresh_site()
        return self._site.current

    async def vet(self, resources: Resources, script: str | None) -> Vetting:
        if resources.group is not None:
            await self._known_site()
        return await super().vet(resources, script)

    async def vet_from(self, origin: Origin, resources: Resources, script: str) -> Vetting:
        if not scripts.has_directives(script):
            return await self.vet(resources, script)
        env = self.command_environment(origin.uid)
        home = env.get("HOME", "/")
        cwd, files = origin.cwd or home, defaults.request_files(env, home, origin.cwd)
        wanted = [*files, *defaults.included(script, cwd)]
        failure = "cannot read qsub's default options"
        texts = await self.context.work(origin.uid, failure, defaults.read, wanted, cwd)
        setting = scripts.Setting(
            origin=origin,
            accounts=self.context.accounts,
            site=await self._known_site(),
            request_files=files,
            texts=texts,
            site_directives=self.settings.directives,
            queue=resources.queue,
            contained=resources.container is not None,
        )
        return await self._vet(resources, script, partial(scripts.read_script, setting=setting))

    def read_booking(self, resources: Resources) -> Booking:
        return booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request(resources, priority, self.settings)))

    def must_go_alone(self, resources: Resources) -> bool:
        # A script counts on a whole number for its id, and others wait for it by its name.
        return resources.scripted or asks_for_mail(request(resources, 0, self.settings))

    async def rehearse(self, submission: Submission) -> Refused | str | None:
        asked = self._asked(submission)
        arguments = [*sending.arguments(submission, asked), "-w", "v"]
        done = await self.command(
            "qsub", *arguments, uid=submission.uid, stdin=self.describe(submission)
        )
        if done.status == 0:
            return replies.warning(done)
        if not isinstance(answer := replies.submitted(done), Refused):
            raise DriverError(done.complaint)
        if "no suitable queues" in done.stderr and last(asked, "w") != Option("w", "e"):
            return f"as its queues are now, Grid Engine would never start it: {answer.message}"
        return answer if answer.lasting is Lasting.FOR_GOOD else answer.message

    # Submitting

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        return await super().submit(list(map(self._with_merged_output, submissions)))

    def _with_merged_output(self, submission: Submission) -> Submission:
        with suppress(ValueError):  # The base refuses such a submission.
            if is_on(self._asked(submission), "j"):
                return sending.merged(submission)
        return submission

    def _asked(self, submission: Submission) -> list[Option]:
        return request(submission.resources, 0, self.settings)

    job_variables = staticmethod(variables.of_launch)
    setup = staticmethod(variables.on_the_node)
    slots_for = staticmethod(sending.slots_for)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        asked = self._asked(submission)
        return sending.frame_settings(submission, asked, self.settings, self._site.current)

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        arguments = sending.arguments(submission, self._asked(submission))
        arguments += sending.array_arguments(submission)
        script = await self.save_description(submission, description)
        uid, group = submission.uid, submission.resources.group
        done = await self.command("qsub", *arguments, script, uid=uid, group=group)
        if not isinstance(job := replies.submitted(done), str):
            return job
        name, tasks = sending.name(submission), sending.tasks(submission)
        self._marks.note(job, Mark(self.owner_name(uid), name, submission.token, checked=True))
        handle = {
            "version": 1, "id": job, "array": bool(tasks), "name": name, "token": submission.token,
            "sent_at": int(time.time()),
        }  # fmt: skip
        ids = [f"{job}.{task}" for task in tasks] or [job]
        return Accepted(handle, ids, replies.warning(done))

    # Observing

    async def _qstat(self, users: str) -> Rows[Entry]:
        done = await self.command("qstat", "-xml", "-s", "prsz", "-g", "t", "-u", users)
        return queue.read_rows(done)

    async def _look_up(self, ids_or_names: Iterable[str]) -> dict[str, jobs.JobInfo]:
        found: dict[str, jobs.JobInfo] = {}
        for some in chunks(sorted(set(map(self.identity, ids_or_names)))):
            done = await self.command("qstat", "-xml", "-j", ",".join(some))
            found |= {job.id: job for job in jobs.read_jobs(done, self.context.instance)}
        self._marks.learn(found)
        return found

    async def find(
        self, attempts: Sequence[Tracked], more_owners: Iterable[int] = ()
    ) -> tuple[list[Finding[Entry]], Rows[Entry]]:
        for each in {each.token: each for each in attempts}.values():
            if handle := each.handle:
                token = handle.get("token", each.token)
                mark = Mark(self.owner_name(each.uid), given_name(each), token, checked=False)
                self._marks.note(str(handle["id"]), mark)
        return await super().find(attempts, more_owners)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Entry]:
        listed = await self._qstat(",".join(map(self.owner_name, uids)))
        with suppress(DriverError):  # An attempt that then lacks its row is asked for again.
            await self._look_up(self._marks.unchecked(listed)[:_MOST_NEW_MARKS])
        return self._marks.applied(listed)

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Entry]
    ) -> Rows[Entry]:
        wanted = {self.identity(self.job_id(each) or job_name(each.token)) for each in attempts}
        if unheard := [each for each in attempts if not self.job_id(each)]:
            wanted |= set(self._marks.unchecked(listed))
        # One that is running, and that a filter hides, could be any job at all.
        anywhere = any(each.may_be_running for each in unheard)
        shown = await self._look_up(["*"] if anywhere else wanted)
        return Rows(queue.verified(listed, shown), wanted, listed.doubt)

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
        found = await self._ends.usage([each for each in attempts if each.exited])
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
        shown = await self._look_up(ids)

        def requests(row: Row[Entry]) -> Sequence[Request]:
            # The row's mark may only have been remembered, and its id be another job's by now.
            if (job := shown.get(row.job)) and (job.token, job.owner) == (row.token, row.owner):
                return controls.requests(action, row, shared, job, self.settings)
            if not suits_an_ended_job(action):
                raise ValueError(NOT_LISTED)
            return []

        return plan_each(targets, requests)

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
