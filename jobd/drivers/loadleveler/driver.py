"""Which of LoadLeveler's commands run, and when."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from jobd.drivers.base import Reader
from jobd.drivers.batch import chunks, job_name
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    DriverError,
    Gone,
    Management,
    Observation,
    Origin,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.loadleveler import (
    controls,
    keywords,
    replies,
    request,
    scripts,
    steps,
    surroundings,
)
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.drivers.loadleveler.steps import Step
from jobd.drivers.rows import Row, Rows
from jobd.drivers.skeleton import Plan, QueueDriver, Request, plan_each
from jobd.host.commands import Completed
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.hosts import Hosts
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage


class LoadLevelerDriver(QueueDriver[Step]):
    Settings = LoadLevelerSettings
    settings: LoadLevelerSettings
    capabilities = Capabilities(
        verbs=controls.VERBS,
        tasks=frozenset(Task) - {Task.DEAD_NODE},
        native_operations=frozenset(controls.OPERATIONS),
        usage=True,
        directive_prefix="# @",
        directive_pattern=r"#\s*@\s*(?i:queue)\s*$",
        resources=frozenset({"tasks", "gpu_type", "container", "group"}),
    )
    template_name = "loadleveler.j2"
    locating_variables = ("LOADL_CONFIG",)
    dropped_variables = ("LOADL_*", "LOADLBATCH", "JOBD_LOADL_*")

    def command_variables(self) -> dict[str, str]:
        # Its messages are translated, and it is their English words that are recognised.
        return {"LC_ALL": "C"}

    async def _ask(self, *argv: str, uid: int | None = None) -> str:
        return replies.checked(await self.command(*argv, uid=uid))

    async def version(self) -> str:
        await self._machines()  # The version is printed whether or not the negotiator answers.
        words = (await self._ask("llstatus", "-v")).removeprefix("llstatus").split()
        return " ".join(["LoadLeveler", *words[:1]])

    # Submitting

    read_script = staticmethod(scripts.read_script)

    async def reader_for(self, origin: Origin) -> Reader:
        return partial(scripts.read_script, origin=origin, accounts=self.context.accounts)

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
        # Templates know only the one name. So it is here that the token moves to the step's.
        names = (
            f"# @ job_name = {surroundings.job_name(submission)}\n"
            f"# @ step_name = {steps.step_name(submission.token)}"
        )
        line = rf"(?im)^#[ \t]*@[ \t]*job_name[ \t]*=[ \t]*{step['job_name']}[ \t]*$"
        return text if "step_name" in step else re.sub(line, lambda _: names, text)

    job_variables = staticmethod(surroundings.job_variables)

    def setup(self, submission: Submission) -> list[str]:
        return surroundings.setup(submission, self.settings)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        env = self.command_environment(submission.uid)
        return surroundings.frame_settings(submission, self.settings, env)

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        uid, group = submission.uid, submission.resources.group
        done = await self.command("llsubmit", "-", uid=uid, stdin=description, group=group)
        return replies.submitted(done)

    # Observing

    identity = staticmethod(steps.identity)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Step]:
        done = await self.command("llq", "-u", *map(self.owner_name, uids), "-r", *steps.CODES)
        return steps.rows(done, self.context.instance)

    async def list_ids(self, ids: Sequence[str], uid: int) -> Rows[Step]:
        done = await self.command("llq", "-r", *steps.CODES, *ids, uid=uid)
        return steps.rows(done, self.context.instance, ids)

    def sight(self, row: Row[Step], attempt: Tracked) -> Observation:
        # Taken for queued, a step that still runs would be cancelled as a requeued copy.
        if row.facts.state == steps.NOT_QUEUED and attempt.may_be_running:
            return Unknown("it started, and is now Not Queued: its schedd may be down")
        return steps.sight(row)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Step]
    ) -> None:
        """The negotiator hears of steps from their schedd, so a silent one hides them."""
        unproven = {
            attempt.job: (steps.schedd(step), gone)
            for attempt in attempts
            if attempt.may_be_running or len(attempt.nodes) > 1
            if isinstance(gone := seen[attempt.job], Gone)
            if (step := self.job_id(attempt) or gone.native_id)
        }
        if not unproven:
            return
        try:
            schedds = Hosts((each.node.name, each.has_schedd) for each in await self._machines())
        except DriverError as error:
            seen |= dict.fromkeys(unproven, Unknown(f"cannot tell if its schedd is up: {error}"))
            return
        for job, (schedd, gone) in unproven.items():
            seen[job] = replace(gone, node_down=set(schedds.find(schedd)) != {True})

    async def _machines(self) -> list[replies.Machine]:
        return replies.machines(await self._ask("llstatus", "-r", *replies.MACHINE_CODES))

    async def _long(self, ids: Iterable[str], *flags: str) -> list[dict[str, str]]:
        found = []
        for some in chunks(ids):
            found += replies.blocks(await self._ask("llq", *flags, "-l", *some))
        return found

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        jobs = {(each.token, self.owner_name(each.uid)): each.job for each in attempts}
        found = {}
        for step in await self._long(filter(None, map(self.job_id, attempts)), "-x"):
            names = step.get("Step Name", ""), step.get("Job Name", "")
            job = jobs.get(
                (steps.token(*names, self.context.instance) or "", step.get("Owner", ""))
            )
            if job is not None and (usage := replies.usage(step)) != Usage():
                found[job] = usage
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        row = await self.row_of(attempt)
        for step in await self._long([row.native_id]):
            return {key: value for key, value in step.items() if value and key != "Env"}
        raise DriverError(f"LoadLeveler no longer has step {row.native_id}")

    async def nodes(self) -> Sequence[Node]:
        return [machine.node for machine in await self._machines()]

    async def queues(self) -> Sequence[Queue]:
        return replies.queues(await self._ask("llclass", "-l"))

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Step], Tracked], listed: Rows[Step]
    ) -> Plan[Step]:
        asked = [row.native_id for row in targets] if action.resources.time_limit else []
        blocks = {steps.identity(b.get("Job Step Id", "")): b for b in await self._long(asked)}

        def requests(row: Row[Step]) -> list[Request]:
            if action.verb is not Verb.MODIFY:
                return controls.requests(action, row, targets[row].uid == os.geteuid())
            if asked and row.job not in blocks:
                raise ValueError(f"LoadLeveler no longer has step {row.native_id}")
            return controls.modifications(action, blocks.get(row.job, {}), self.settings)

        return plan_each(targets, requests)

    def check_reply(self, done: Completed) -> None:
        replies.checked(done)

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        return controls.management(order)
