"""Which of LSF's commands run, and when."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import job_name, succeeded
from jobd.drivers.contract import (
    Action,
    Booking,
    Capabilities,
    Context,
    DriverError,
    Management,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Tracked,
    Verb,
)
from jobd.drivers.lsf import controls, jobs, options, replies, request, scripts
from jobd.drivers.lsf.settings import LsfSettings
from jobd.drivers.roster import Entry, Request, Roster, RosterDriver, id_of, on_silent_hosts
from jobd.host.commands import Completed
from jobd.host.users import user_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_HOST = "JOBD_LSF_HOST"


class LsfDriver(RosterDriver):
    """It makes no native arrays: their jobs share `LSB_JOBID`, which scripts name files after."""

    Settings = LsfSettings
    settings: LsfSettings
    capabilities = Capabilities(
        verbs=frozenset(Verb), tasks=controls.TASKS, usage=True, directive_prefix="#BSUB"
    )
    template_name = "lsf.j2"
    locating_variables = ("LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR")
    dropped_variables = (
        "LSB_*", "LS_SUBCWD", "LS_EXEC*", "LS_JOBPID", "LSFUSER", "LSF_EAUTH_*", "LSF_JOB_*",
    )  # fmt: skip

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        if not self.settings.max_priority:
            self.capabilities = replace(self.capabilities, verbs=frozenset(Verb) - {Verb.PRIORITY})

    def _environment(self, uid: int) -> dict[str, str]:
        # Without this, every command waits for the master for ever.
        return {"LSB_NTRIES": "2"} | super()._environment(uid)

    async def version(self) -> str:
        await self.queues()  # lsid asks another daemon than the one that has the jobs.
        return replies.version(succeeded(await self.command("lsid")).stdout)

    # Submitting

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script)

    def read_booking(self, resources: Resources) -> Booking:
        return options.booking(resources.directives, resources.native)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, request.for_bsub(resources, priority, self.settings)))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        # Scripts often begin with `cd $LS_SUBCWD`, and bsub runs in `/`.
        return {"LS_SUBCWD": launch.cwd, "LSB_JOBINDEX": str(launch.index or 0)}

    def setup(self, submission: Submission) -> list[str]:
        return [f'export {_HOST}="${{LSB_MCPU_HOSTS%% *}}"']

    def frame_settings(self, submission: Submission) -> FrameSettings:
        # bkill sends INT, TERM and KILL, and the exit marker has to be written before the last.
        longest_grace = 1.5 * self.settings.terminate_interval
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), longest_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=None,
            node_variable=_HOST,
            forward_signals=True,
            unset=(_HOST, "LSB_NTRIES"),
            follow_suspension=True,
            output_names=("{env:LSB_JOBID}.out", "{env:LSB_JOBID}.err"),
        )

    async def enter(self, submission: Submission, description: str) -> SubmitAnswer:
        name = job_name(submission.token)
        # The command line beats directives, so no template can undo what supervision rests on.
        done = await self.command(
            "bsub", "-J", name, "-Jd", name, "-rn", "-cwd", "/", "-o", "/dev/null",
            "-e", "/dev/null", uid=submission.uid, stdin=description,
        )  # fmt: skip
        return replies.submitted(done)

    # Observing

    async def _bjobs(
        self, *selection: str, fields: str = jobs.FIELDS, uid: int | None = None
    ) -> jobs.Answer:
        done = await self.command("bjobs", "-a", "-json", "-o", fields, *selection, uid=uid)
        return jobs.answer(done)

    async def _named(self, users: Collection[str]) -> jobs.Answer:
        user = next(iter(users)) if len(users) == 1 else "all"  # -u takes only one.
        return await self._bjobs("-u", user, "-J", f"{job_name(self.context.instance)}*")

    async def list_users(self, users: Sequence[str]) -> Roster:
        return jobs.roster(await self._named(users), self.context.instance)

    async def list_ids(self, ids: Sequence[str], uid: int) -> Roster:
        return jobs.roster(await self._bjobs(*ids, uid=uid), self.context.instance)

    async def cut_off(self, attempts: Sequence[Tracked]) -> Collection[int]:
        hosts = [(node.name, node.state != "down") for node in await self.nodes()]
        return on_silent_hosts(attempts, hosts)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        wanted = {(id_of(each), each.token, user_name(each.uid)): each for each in attempts}
        found = {}
        for record in (await self._named({user for _, _, user in wanted})).records:
            token = jobs.token(record, self.context.instance) or ""
            attempt = wanted.get((record.get("JOBID"), token, record.get("USER", "")))
            if attempt and (usage := jobs.usage(record)) != Usage():
                found[attempt.job] = usage
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        record = await self._record(await self.entry_of(attempt), attempt.uid)
        return {name.lower(): value for name, value in record.items() if value}

    async def _record(self, entry: Entry, uid: int) -> jobs.Record:
        answer = await self._bjobs(entry.id, fields=jobs.DETAILS, uid=uid)
        if not answer.records:
            raise DriverError(answer.doubt or f"LSF no longer has job {entry.id}")
        return answer.records[0]

    async def nodes(self) -> Sequence[Node]:
        # Without -X, a group of hosts can be shown as one.
        return replies.nodes(succeeded(await self.command("bhosts", "-w", "-X")).stdout)

    async def queues(self) -> Sequence[Queue]:
        return replies.queues(succeeded(await self.command("bqueues", "-w")).stdout)

    # Controlling

    async def requests(self, action: Action, entry: Entry, uid: int) -> Sequence[Request]:
        if action.verb is not Verb.MODIFY:
            return controls.requests(action, entry, self.settings)
        change = action.resources
        reshaped = change.cpus or change.nodes or change.memory
        record = await self._record(entry, uid) if reshaped else {}
        return controls.modifications(action, record, self.settings)

    def failures(self, action: Action, done: Completed, ids: Sequence[str]) -> Mapping[str, str]:
        return replies.failures(done, ids, cancelling=action.verb is Verb.CANCEL)

    async def manage(self, request: Management) -> None:
        if request.task not in controls.TASKS:
            raise self.cannot(request.task)
        try:
            argv = controls.badmin(request)
        except ValueError as error:
            raise DriverError(str(error)) from None
        succeeded(await self.command(*argv))
