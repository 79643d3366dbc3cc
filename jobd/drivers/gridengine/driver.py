"""Which of Grid Engine's commands run, and when."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, chunks, job_name, succeeded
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
    Present,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.gridengine import (
    controls,
    history,
    jobs,
    queue,
    replies,
    scripts,
    site,
    variables,
)
from jobd.drivers.gridengine.options import Option, booking, last
from jobd.drivers.gridengine.request import GridEngineSettings, request
from jobd.host.users import user_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_SITE_LIFETIME = 600.0
_SITE_RETRY = 60.0
_QACCT_TIMEOUT = 5.0  # It reads the whole accounting file, and a listing is waiting.


class GridEngineDriver(BatchDriver):
    Settings = GridEngineSettings
    settings: GridEngineSettings
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=controls.TASKS,
        usage=True,
        directive_prefix="#$",
        directive_pattern=r"#\$\s+-",
    )
    template_name = "gridengine.j2"
    locating_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    dropped_variables = variables.ENCLOSING

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._owners = {os.geteuid()}  # Only their jobs are listed.
        self._site = site.Site()
        self._site_due = -math.inf
        self._errors: dict[str | None, str | None] = {}  # Why each parked job could not start.
        timeout = min(_QACCT_TIMEOUT, float(settings.command_timeout))
        self._history = history.History(partial(self.command, "qacct", timeout=timeout))

    async def version(self) -> str:
        await self._read_site()
        name = (await self.command("qconf", "-help")).stdout.partition("\n")[0]
        return f"Grid Engine ({name})"

    async def _read_site(self) -> site.Site:
        configuration = succeeded(await self.command("qconf", "-sconf")).stdout
        return site.read_site(configuration, await self._queue_configuration())

    async def _queue_configuration(self) -> str:
        return succeeded(await self.command("qconf", "-sq", "*")).stdout

    async def _refresh_site(self) -> None:
        if anyio.current_time() >= self._site_due:
            self._site_due = anyio.current_time() + _SITE_RETRY
            with suppress(DriverError):
                self._site = await self._read_site()
                self._site_due = anyio.current_time() + _SITE_LIFETIME

    # Submitting

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        await self._refresh_site()
        return await super().submit(list(map(self._with_merged_output, submissions)))

    def _with_merged_output(self, submission: Submission) -> Submission:
        """Carries out `-j y`, also where the output is jobd's own log."""
        with suppress(ValueError):  # The base refuses such a submission.
            if (merge := last(self._asked(submission), "j")) and merge.yes:
                launches = [replace(each, stderr=each.stdout) for each in submission.launches]
                return replace(submission, launches=launches)
        return submission

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script)

    def read_booking(self, resources: Resources) -> Booking:
        return booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request(resources, priority, self.settings)))

    def _asked(self, submission: Submission) -> list[Option]:
        return request(submission.resources, 0, self.settings)

    def job_variables(self, launch: Launch) -> dict[str, str]:
        return variables.of_launch(launch)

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
        longest_grace = max(self._site.notify - 5, self._site.notify / 3)
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), longest_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=variables.SLOT,
            first_slot=1,
            node_variable="HOSTNAME",
            forward_signals=True,
            stop_signals=("TERM", "INT", "HUP", "USR2"),
            unset=variables.HIDDEN,
            ignored_signals=tuple(name for name in ("USR1", "USR2") if name not in wanted),
            follow_suspension=True,
            output_names=variables.output_names(merged=merge is not None and merge.yes),
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        name, count = job_name(submission.token), len(submission.launches)
        uid = submission.uid
        self._owners.add(uid)
        # The command line beats directives and sge_request, so neither can undo any of this.
        arguments = [
            "-terse", "-N", name, "-ac", f"{jobs.MARK}={name}", "-r", "n", "-notify", "-sync", "n",
            "-now", "n", "-b", "n", "-S", "/bin/sh", "-C", "#$", "-wd", "/", "-j", "y",
            "-o", "/dev/null",
        ]  # fmt: skip
        if count > 1:
            arguments += ["-t", f"1-{count}"]
        job = replies.submitted(await self.command("qsub", *arguments, uid=uid, stdin=description))
        if not isinstance(job, str):
            return job
        ids = [queue.native_id(job, slot + 1) for slot in range(count)] if count > 1 else [job]
        return Accepted({"version": 1, "id": job, "array": count > 1}, ids)

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        listed = await self._list(attempts)
        seen = {attempt.job: listed.observe(attempt) for attempt in attempts}
        await self._refresh_site()
        await self._add_errors(attempts, seen, listed)
        outcomes = await self._history.outcomes(attempts, seen, listed, self._site.accounting_lag)
        for job, end in seen.items():
            if isinstance(end, Gone):
                seen[job] = replace(end, outcome=outcomes.get(job))
        await self._add_nodes(attempts, seen)
        return Listing(seen, listed.strays(attempts), self._site.max_array)

    async def _list(self, attempts: Sequence[Tracked]) -> queue.Queue:
        self._owners.update(attempt.uid for attempt in attempts)
        users = ",".join(sorted(map(user_name, self._owners)))
        done = await self.command("qstat", "-xml", "-s", "prsz", "-u", users)
        listed = queue.Queue(done, self.context.instance)
        # A new name, or a filter in sge_qstat, hides a live job from the listing without a word.
        try:
            await self._look_up([each for each in attempts if not listed.rows_of(each)], listed)
        except DriverError as error:
            listed.doubt = str(error)
        return listed

    async def _look_up(self, attempts: Iterable[Tracked], listed: queue.Queue) -> None:
        for keys in chunks(sorted(set(map(queue.lookup_key, attempts)))):
            listed.add(jobs.read_jobs(await self.command("qstat", "-xml", "-j", ",".join(keys))))

    async def _add_errors(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: queue.Queue
    ) -> None:
        parked = [
            (attempt, sight)
            for attempt in attempts
            if isinstance(sight := seen[attempt.job], Present) and "E" in (sight.native_state or "")
        ]
        known, self._errors = self._errors, {}
        with suppress(DriverError):
            await self._look_up((a for a, sight in parked if sight.native_id not in known), listed)
        for attempt, sight in parked:
            if info := listed.info(attempt):
                task = info.tasks.get(attempt.slot + 1)
                known[sight.native_id] = task.error if task else None
            if sight.native_id in known:
                error = self._errors[sight.native_id] = known[sight.native_id]
                if error:
                    seen[attempt.job] = replace(sight, why=f"{sight.why} (Grid Engine: {error})")

    async def _add_nodes(self, attempts: Sequence[Tracked], seen: dict[int, Observation]) -> None:
        """`qdel -f` drops the jobs of a silent node, while their processes may live on."""
        unproven = [
            (attempt.job, claim.node or claim.host, end)
            for attempt in attempts
            if isinstance(end := seen[attempt.job], Gone) and attempt.may_be_running
            if (claim := attempt.claim)
        ]
        if not unproven:
            return
        try:
            up = {node.name.partition(".")[0]: node.state != "down" for node in await self.nodes()}
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its node is up: {error}")
            seen |= {job: unknown for job, _, _ in unproven}
            return
        for job, node, end in unproven:
            # A claim that names no node could have been made on any.
            answers = up.get(node.partition(".")[0], False) if node else all(up.values())
            seen[job] = replace(end, node_down=not answers)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        ended = {history.key(each, each.native_id): each.job for each in attempts if each.exited}
        records = await self._history.records(ended) or {}
        found = {job: records[key].usage for key, job in ended.items() if key in records}
        if running := [attempt for attempt in attempts if not attempt.exited]:
            listed = await self._list(running)
            await self._look_up(running, listed)
            for attempt in running:
                if (info := listed.info(attempt)) and (task := info.tasks.get(attempt.slot + 1)):
                    found[attempt.job] = task.usage(time.time())
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        if not (rows := (await self._list([attempt])).rows_of(attempt)):
            raise DriverError("Grid Engine no longer lists it")
        row = rows[0]
        shown = succeeded(await self.command("qstat", "-j", row.id)).stdout
        fields = {"state": row.state} | jobs.native_fields(shown, row.task or 1)
        if row.state == "qw":  # This only asks the scheduler why, and exits 1 if there is a reason.
            why = await self.command("qalter", "-w", "p", row.id, uid=attempt.uid)
            fields["verification"] = "; ".join(why.stdout.splitlines())
        return fields

    async def nodes(self) -> Sequence[Node]:
        return site.read_nodes(await self.command("qhost", "-q", "-xml"))

    async def queues(self) -> Sequence[Queue]:
        summary = await self.command("qstat", "-g", "c", "-xml")
        return list(site.read_queues(summary, await self._queue_configuration()))

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        if action.verb not in self.capabilities.verbs:
            raise self.cannot(action.verb)
        listed = await self._list(attempts)  # The guard against reused ids.
        rows = {row: attempt for attempt in attempts for row in listed.rows_of(attempt)}
        refused = {
            attempt.job: sight.why
            for attempt in attempts
            if isinstance(sight := listed.observe(attempt), Unknown)
        }
        for row, why in controls.objections(action.verb, rows, listed).items():
            refused[rows.pop(row).job] = why
        if action.verb is Verb.MODIFY:
            await self._look_up(rows.values(), listed)
        batches: defaultdict[tuple[int, tuple[str, ...]], list[queue.Row]] = defaultdict(list)
        for row, attempt in rows.items():
            try:
                for step in controls.steps(action, row, listed.info(attempt), self.settings):
                    batches[attempt.uid if step.as_owner else os.geteuid(), step.command].append(
                        row
                    )
            except ValueError as error:
                refused[attempt.job] = str(error)
        # In reverse, qmod comes before qdel.
        for (uid, command), batch in sorted(batches.items(), reverse=True):
            try:
                for ids in chunks(controls.targets(action.verb, batch)):
                    replies.acted(await self.command(*command, *ids, uid=uid))
            except DriverError as error:
                refused |= {rows[row].job: str(error) for row in batch}
        if refused:
            raise PartlyRefused(refused)

    async def manage(self, request: Management) -> None:
        if request.task not in self.capabilities.tasks:
            raise self.cannot(request.task)
        names = controls.plain_names(request.names)
        if request.task in controls.USER_TICKETS:
            for user in names:
                await self._give_tickets(user, controls.USER_TICKETS[request.task])
        else:
            option, prefix = controls.DRAINS[request.task]
            succeeded(await self.command("qmod", option, *(prefix + name for name in names)))

    async def _give_tickets(self, user: str, tickets: int) -> None:
        shown = (await self.command("qconf", "-suser", user)).stdout
        async with anyio.NamedTemporaryFile("w") as file:  # qconf cannot read from a pipe.
            await file.write(controls.with_tickets(shown, user, tickets))
            await file.flush()
            option = "-Muser" if shown.strip() else "-Auser"
            succeeded(await self.command("qconf", option, str(file.name)))
