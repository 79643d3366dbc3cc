"""Which of LoadLeveler's commands run, and when."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from jobd.drivers.batch import chunks, job_name
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    DriverError,
    Listing,
    Management,
    Present,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.loadleveler import controls, keywords, replies, request, scripts, steps
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.drivers.roster import (
    Entry,
    Request,
    Roster,
    RosterDriver,
    first_label,
    id_of,
    on_silent_hosts,
)
from jobd.host.commands import Completed
from jobd.host.users import user_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage


class LoadLevelerDriver(RosterDriver):
    Settings = LoadLevelerSettings
    settings: LoadLevelerSettings
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=frozenset(Task) - {Task.DEAD_NODE},
        native_operations=frozenset(controls.OPERATIONS),
        usage=True,
        directive_prefix="# @",
        directive_pattern=r"#\s*@\s*(?i:queue)\s*$",
    )
    template_name = "loadleveler.j2"
    locating_variables = ("LOADL_CONFIG",)
    dropped_variables = ("LOADL_*", "LOADLBATCH", scripts.JOB_NUMBER)

    def _environment(self, uid: int) -> dict[str, str]:
        # Its messages are translated, and it is their English words that are recognised.
        return super()._environment(uid) | {"LC_ALL": "C"}

    async def _ask(self, *argv: str, uid: int | None = None) -> str:
        return replies.checked(await self.command(*argv, uid=uid))

    async def version(self) -> str:
        await self._machines()  # The version is printed whether or not the negotiator answers.
        words = (await self._ask("llstatus", "-v")).removeprefix("llstatus").split()
        return " ".join(["LoadLeveler", *words[:1]])

    # Submitting

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script)

    def read_booking(self, resources: Resources) -> Booking:
        return keywords.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return keywords.lines(request.for_llsubmit(resources, priority, self.settings))

    def describe(self, submission: Submission) -> str:
        """llsubmit has no options that could overrule a site's template, so it is checked."""
        text = super().describe(submission)
        try:
            step = keywords.only_step(text) or {}
        except ValueError as error:
            raise DriverError(f"the job description cannot be used: {error}") from None
        if step.get("job_name") != job_name(submission.token) or step.get("restart") != "no":
            needed = "job_name = {{ name }}, restart = no and queue"
            raise DriverError(f"template {self.settings.template}: it must have {needed}")
        return text

    def job_variables(self, launch: Launch) -> dict[str, str]:
        # Scripts often begin with `cd $LOADL_STEP_INITDIR`, and the step starts in `/`.
        return {"LOADL_STEP_INITDIR": launch.cwd}

    def setup(self, submission: Submission) -> list[str]:
        return ["jobd_job=${LOADL_STEP_ID%.*}", f"export {scripts.JOB_NUMBER}=${{jobd_job##*.}}"]

    def frame_settings(self, submission: Submission) -> FrameSettings:
        return FrameSettings(
            kill_grace=float(self.settings.kill_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=None,
            forward_signals=True,
            unset=(scripts.JOB_NUMBER,),
            follow_suspension=True,
        )

    async def enter(self, submission: Submission, description: str) -> SubmitAnswer:
        uid = submission.uid
        return replies.submitted(await self.command("llsubmit", "-", uid=uid, stdin=description))

    # Observing

    def identity(self, native_id: str) -> str:
        return steps.identity(native_id)

    async def list_users(self, users: Sequence[str]) -> Roster:
        done = await self.command("llq", "-u", *users, "-r", *steps.CODES)
        return steps.roster(done, self.context.instance)

    async def list_ids(self, ids: Sequence[str], uid: int) -> Roster:
        done = await self.command("llq", "-r", *steps.CODES, *ids, uid=uid)
        return steps.roster(done, self.context.instance, ids)

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        listing = await super().observe(attempts)
        # Taken for queued, a step that still runs would be cancelled as a requeued copy.
        unsure = {
            attempt.job: Unknown("it started, and is now Not Queued: its schedd may be down")
            for attempt in attempts
            if attempt.may_be_running
            if isinstance(seen := listing.observations[attempt.job], Present)
            if seen.native_state == steps.NOT_QUEUED
        }
        return replace(listing, observations={**listing.observations, **unsure})

    async def _machines(self) -> list[replies.Machine]:
        return replies.machines(await self._ask("llstatus", "-r", *replies.MACHINE_CODES))

    async def cut_off(self, attempts: Sequence[Tracked]) -> Collection[int]:
        machines = await self._machines()
        hosts = [(each.node.name, each.node.state != "down") for each in machines]
        # The negotiator hears of steps from their schedd, so a silent one hides them too.
        schedds = {first_label(each.node.name) for each in machines if each.has_schedd}
        return on_silent_hosts(attempts, hosts) | {
            attempt.job
            for attempt in attempts
            if (step := id_of(attempt)) and steps.schedd(step) not in schedds
        }

    async def _long(self, ids: Iterable[str], *flags: str) -> list[dict[str, str]]:
        found = []
        for some in chunks(ids):
            found += replies.blocks(await self._ask("llq", *flags, "-l", *some))
        return found

    async def _block(self, entry: Entry) -> dict[str, str]:
        if not (found := await self._long([entry.id])):
            raise DriverError(f"LoadLeveler no longer has step {entry.id}")
        return found[0]

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        jobs = {(job_name(each.token), user_name(each.uid)): each.job for each in attempts}
        found = {}
        for step in await self._long(filter(None, map(id_of, attempts)), "-x"):
            job = jobs.get((step.get("Job Name", ""), step.get("Owner", "")))
            if job is not None and (usage := replies.usage(step)) != Usage():
                found[job] = usage
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        step = await self._block(await self.entry_of(attempt))
        return {key: value for key, value in step.items() if value and key != "Env"}

    async def nodes(self) -> Sequence[Node]:
        return [machine.node for machine in await self._machines()]

    async def queues(self) -> Sequence[Queue]:
        return replies.queues(await self._ask("llclass", "-l"))

    # Controlling

    async def requests(self, action: Action, entry: Entry, uid: int) -> Sequence[Request]:
        if action.verb is not Verb.MODIFY:
            return controls.requests(action, entry, owner_is_daemon=uid == os.geteuid())
        step = await self._block(entry) if action.resources.time_limit else {}
        return controls.modifications(action, step, self.settings)

    def failures(self, action: Action, done: Completed, ids: Sequence[str]) -> Mapping[str, str]:
        replies.checked(done)  # It never says which of the steps it means.
        return {}

    async def manage(self, request: Management) -> None:
        if request.task not in self.capabilities.tasks:
            raise self.cannot(request.task)
        try:
            commands = controls.management(request)
        except ValueError as error:
            raise DriverError(str(error)) from None
        problems = []
        for argv in commands:  # One host's trouble spares the others.
            try:
                await self._ask(*argv)
            except DriverError as error:
                problems.append(f"{' '.join(argv)}: {error}")
        if problems:
            raise DriverError("; ".join(problems))
