"""Which of LSF's commands run, and when."""

import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import job_name, succeeded
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    DriverError,
    Gone,
    Management,
    Present,
    Submission,
    SubmitAnswer,
    Tracked,
    Verb,
)
from jobd.drivers.lsf import controls, jobs, options, replies, request, scripts
from jobd.drivers.lsf.jobs import Record
from jobd.drivers.lsf.settings import LsfSettings
from jobd.drivers.rows import Row, Rows
from jobd.drivers.skeleton import Plan, QueueDriver, plan_each
from jobd.host.commands import Completed
from jobd.host.users import user_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_HOST, _HOSTS = "JOBD_LSF_HOST", "JOBD_LSF_HOSTS"


class LsfDriver(QueueDriver[Record]):
    """It makes no native arrays: their jobs share `LSB_JOBID`, which scripts name files after."""

    Settings = LsfSettings
    settings: LsfSettings
    capabilities = Capabilities(
        verbs=frozenset(Verb), tasks=controls.TASKS, usage=True, directive_prefix="#BSUB"
    )
    locating_variables = ("LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR")
    dropped_variables = (
        "LSB_*", "LS_SUBCWD", "LS_EXEC*", "LS_JOBPID", "LSFUSER", "LSF_EAUTH_*", "LSF_JOB_*",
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
        if doubt := (await self._bjobs("-u", user_name(os.geteuid()))).doubt:
            raise DriverError(doubt)
        return await super().check()

    async def version(self) -> str:
        await self.queues()  # lsid asks another daemon than the one that has the jobs.
        return replies.version(succeeded(await self.command("lsid")).stdout)

    # Submitting

    read_script = staticmethod(scripts.read_script)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request.for_bsub(resources, priority, self.settings)))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        # Scripts often begin with `cd $LS_SUBCWD`, and bsub runs in `/`.
        return {"LS_SUBCWD": launch.cwd, "LSB_JOBINDEX": str(launch.index or 0)}

    def setup(self, submission: Submission) -> list[str]:
        # Each host is followed by its count of slots. LSB_HOSTS is unset for a large job.
        hosts = """$(printf '%s %.0s' ${LSB_MCPU_HOSTS-})"""
        return [f'export {_HOST}="${{LSB_MCPU_HOSTS%% *}}" {_HOSTS}="{hosts}"']

    def frame_settings(self, submission: Submission) -> FrameSettings:
        # bkill sends INT, TERM and KILL, and the exit marker has to be written before the last.
        longest_grace = 1.5 * self.settings.terminate_interval
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), longest_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=None,
            node_variable=_HOST,
            nodes_variable=_HOSTS,
            forward_signals=True,
            unset=(_HOST, _HOSTS, "LSB_NTRIES"),
            follow_suspension=True,
            output_names=("{env:LSB_JOBID}.out", "{env:LSB_JOBID}.err"),
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        name = job_name(submission.token)
        # The command line beats directives, so no template can undo what supervision rests on.
        done = await self.command(
            "bsub", "-J", name, "-Jd", name, "-rn", "-cwd", "/", "-o", "/dev/null",
            "-e", "/dev/null", uid=submission.uid, stdin=description, give_up_on=replies.SLEEPING,
        )  # fmt: skip
        return replies.submitted(done)

    # Observing

    async def _bjobs(
        self, *selection: str, fields: str = jobs.FIELDS, uid: int | None = None
    ) -> Rows[Record]:
        done = await self.command("bjobs", "-a", "-json", "-o", fields, *selection, uid=uid)
        return jobs.rows(done, self.context.instance)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Record]:
        user = user_name(uids[0]) if len(uids) == 1 else "all"  # -u takes only one.
        return await self._bjobs("-u", user, "-J", f"{job_name(self.context.instance)}*")

    async def list_ids(self, ids: Sequence[str], uid: int) -> Rows[Record]:
        return await self._bjobs(*ids, uid=uid)

    def sight(self, row: Row[Record], attempt: Tracked) -> Present | Gone:
        return jobs.sight(row.facts)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        found = {each.job: jobs.usage(row.facts) for each, row in await self.rows_of(attempts)}
        return {job: usage for job, usage in found.items() if usage != Usage()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        row = await self.row_of(attempt)
        for whole in await self._bjobs(row.job, fields=jobs.DETAILS, uid=attempt.uid):
            return {name.lower(): value for name, value in whole.facts.items() if value}
        raise DriverError(f"LSF no longer has job {row.job}")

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
                for whole in await self._bjobs(row.job, fields=jobs.DETAILS, uid=attempt.uid):
                    records[row] = whole.facts
        return plan_each(
            targets, lambda row: controls.modifications(action, records.get(row), self.settings)
        )

    def failures(
        self, action: Action, done: Completed, rows: Sequence[Row[Record]]
    ) -> Mapping[Row[Record], str]:
        by_id = replies.failures(done, [row.job for row in rows], action.verb is Verb.CANCEL)
        return {row: by_id[row.job] for row in rows if row.job in by_id}

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        return [controls.badmin(order)]
