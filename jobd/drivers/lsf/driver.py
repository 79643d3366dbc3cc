"""Which of LSF's commands run, and when."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context, Reader
from jobd.drivers.batch import job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Booking,
    Capabilities,
    DriverError,
    Gone,
    Management,
    Observation,
    Origin,
    Present,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.lsf import controls, jobs, options, replies, request, scripts, sending
from jobd.drivers.lsf.jobs import Record
from jobd.drivers.lsf.sending import Sending
from jobd.drivers.lsf.settings import LsfSettings
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import Plan, QueueDriver, plan_each
from jobd.host.commands import Completed
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage


class LsfDriver(QueueDriver[Record]):
    """Only a script's array is a native one, since its jobs share `LSB_JOBID`."""

    Settings = LsfSettings
    settings: LsfSettings
    capabilities = Capabilities(
        verbs=frozenset(Verb),
        tasks=controls.TASKS,
        usage=True,
        directive_prefix="#BSUB",
        resources=frozenset({"tasks", "gpu_type", "container", "group"}),
        rehearses=True,
        time_limit_unit=60,
        announces_time_limits=True,
        packs=False,
        keeps_arrays=True,
        throttles_arrays=True,
    )
    task_separator = "["
    locating_variables = ("LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR")
    dropped_variables = (
        "LSB_*", "LS_SUBCWD", "LS_EXEC*", "LS_JOBPID", "LSFUSER", "LSF_EAUTH_*", "LSF_JOB_*",
        "JOBD_LSF_*",
    )  # fmt: skip

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        if not self.settings.max_priority:
            self.capabilities = replace(self.capabilities, verbs=frozenset(Verb) - {Verb.PRIORITY})

    def command_variables(self) -> dict[str, str]:
        # Without this, every command waits for the master for ever.
        return {"LSB_NTRIES": self.settings.env.get("LSB_NTRIES", "2")}

    async def check(self) -> str:
        # The usual listing shows only jobd's jobs, and a new site has none to parse.
        if doubt := (await self._bjobs("-u", self.owner_name(os.geteuid()))).doubt:
            raise DriverError(doubt)
        return await super().check()

    async def version(self) -> str:
        await self.queues()  # lsid asks another daemon than the one that has the jobs.
        return replies.version(succeeded(await self.command("lsid")).stdout)

    # Submitting

    read_script = staticmethod(scripts.read_script)

    async def reader_for(self, origin: Origin) -> Reader:
        return partial(scripts.read_script, origin=origin, accounts=self.context.accounts)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request.for_bsub(resources, priority, self.settings)))

    job_variables = staticmethod(sending.job_variables)

    def max_array(self) -> int:
        return self.settings.max_array

    def slots_for(self, indices: Sequence[int]) -> Sequence[int] | None:
        fit = min(indices) >= 1 and max(indices) <= self.settings.max_array
        return [index - 1 for index in indices] if fit else None

    def setup(self, submission: Submission) -> list[str]:
        return Sending(submission, self.settings).setup()

    def frame_settings(self, submission: Submission) -> FrameSettings:
        env = self.command_environment(submission.uid)
        return Sending(submission, self.settings).frame_settings(env)

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        sent = Sending(submission, self.settings)
        done = await self.command(
            "bsub", *sent.arguments(), uid=submission.uid, stdin=description, env=sent.variables(),
            give_up_on=replies.SLEEPING, group=submission.resources.group, umask=sent.umask,
        )  # fmt: skip
        return replies.submitted(done, sent.indices)

    async def rehearse(self, submission: Submission) -> Refused | str:
        asked = request.stated(submission.resources, self.settings)
        if words := [word for each in asked if each.name == "R" for word in each.words]:
            done = await self.command(
                "bsub", "-H", "-o", os.devnull, *words, "true", uid=submission.uid,
                env={"BSUB_CHK_RESREQ": "1"}, give_up_on=replies.SLEEPING,
            )  # fmt: skip
            if isinstance(taken := replies.submitted(done), Accepted):
                # A site's wrapper around bsub has dropped the variable.
                await self.command("bkill", *taken.native_ids, uid=submission.uid)
            elif refusal := replies.checked(done):
                return refusal
        return "bsub can check only the syntax of -R, so it may yet refuse a job"

    # Observing

    def job_id(self, attempt: Tracked) -> str | None:
        job = super().job_id(attempt)
        return job and self.identity(job)

    async def _bjobs(
        self, *selection: str, fields: str = jobs.FIELDS, uid: int | None = None
    ) -> Rows[Record]:
        done = await self.command("bjobs", "-a", "-json", "-o", fields, *selection, uid=uid)
        return jobs.rows(done, self.context.instance)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Record]:
        user = self.owner_name(uids[0]) if len(uids) == 1 else "all"  # -u takes only one.
        return await self._bjobs("-u", user, "-Jd", f"{job_name(self.context.instance)}*")

    async def list_ids(self, ids: Sequence[str], uid: int) -> Rows[Record]:
        return await self._bjobs(*ids, uid=uid)

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Record]
    ) -> Rows[Record]:
        answers = [await super().look_again(attempts, uid, listed)]
        if any(map(self._runs_without_an_id, attempts)):
            # By IBM's manual, -Jd finds only the jobs of the user who asks.
            answers.append(await self._bjobs("-u", self.owner_name(uid), uid=uid))
        return Rows.joined(answers)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Record]
    ) -> None:
        """A site's esub can replace the mark, and then such an attempt could be any running job."""
        lost = [a for a in attempts if self._runs_without_an_id(a) and seen[a.job] == Gone()]
        for uid in {each.uid for each in lost}:
            rows = await self._bjobs("-u", self.owner_name(uid), uid=uid)
            why = rows.doubt
            if any(row.token is None and row.progress is Progress.STARTED for row in rows):
                why = "bsub never gave its id, and its owner has a running job without jobd's mark"
            if why:
                seen |= {each.job: Unknown(why) for each in lost if each.uid == uid}

    def _runs_without_an_id(self, attempt: Tracked) -> bool:
        return attempt.may_be_running and self.job_id(attempt) is None

    def sight(self, row: Row[Record], attempt: Tracked) -> Present | Gone:
        return jobs.sight(row.facts, attempt.claim is not None and attempt.claim.run is not None)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        found = {each.job: jobs.usage(row.facts) for each, row in await self.rows_of(attempts)}
        return {job: usage for job, usage in found.items() if usage != Usage()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        row = await self.row_of(attempt)
        for whole in await self._bjobs(row.native_id, fields=jobs.DETAILS, uid=attempt.uid):
            return {name.lower(): value for name, value in whole.facts.items() if value}
        raise DriverError(f"LSF no longer has job {row.native_id}")

    async def nodes(self) -> Sequence[Node]:
        # Without -X, a group of hosts can be shown as one.
        return replies.nodes(succeeded(await self.command("bhosts", "-w", "-X")).stdout)

    async def queues(self) -> Sequence[Queue]:
        return replies.queues(succeeded(await self.command("bqueues", "-w")).stdout)

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Record], Tracked], listed: Rows[Record]
    ) -> Plan[Record]:
        if action.verb is not Verb.MODIFY:
            return plan_each(targets, lambda row: controls.requests(action, row, self.settings))
        records = {}
        if controls.reshapes(action):
            for row, attempt in targets.items():
                for whole in await self._bjobs(row.native_id, fields=jobs.DETAILS, uid=attempt.uid):
                    records[row] = whole.facts
        return plan_each(
            targets, lambda row: controls.modifications(action, records.get(row), self.settings)
        )

    def failures(
        self, action: Action, done: Completed, rows: Sequence[Row[Record]]
    ) -> Mapping[Row[Record], str]:
        by_id = replies.failures(done, [row.native_id for row in rows], action.verb is Verb.CANCEL)
        return {row: by_id[row.native_id] for row in rows if row.native_id in by_id}

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        return [controls.badmin(order)]
