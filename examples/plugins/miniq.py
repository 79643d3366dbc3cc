"""A jobd driver for miniq."""

from collections.abc import Mapping, Sequence

from jobd import plugin

PHASES = {"WAIT": plugin.Phase.QUEUED, "RUN": plugin.Phase.RUNNING}
PROGRESS = {"WAIT": plugin.Progress.WAITING, "DONE": plugin.Progress.ENDED}

# All that this driver keeps of a row, beyond what the skeleton needs, is its state word.
Row = plugin.Row[str]
Rows = plugin.Rows[str]


class MiniqSettings(plugin.BatchSettings, frozen=True, kw_only=True):
    spool: str = "/var/spool/miniq"


class Miniq(plugin.QueueDriver[str]):
    api_version = 1
    template_name = "miniq.j2"
    Settings = MiniqSettings
    settings: MiniqSettings

    def command_variables(self) -> dict[str, str]:
        return {"MQ_SPOOL": self.settings.spool}

    async def version(self) -> str:
        return f"miniq in {self.settings.spool}"

    def directives(self, resources: plugin.Resources, priority: int) -> list[str]:
        if resources.gpus:
            raise ValueError("miniq has no GPUs")
        lines = [*self.settings.directives, *resources.native]
        if resources.queue:
            lines.append(f"queue={plugin.identifier('queue', resources.queue)}")
        return [plugin.single_line("directive", line) for line in lines]

    def frame_settings(self, submission: plugin.Submission) -> plugin.FrameSettings:
        return plugin.FrameSettings(
            kill_grace=float(self.settings.kill_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=None,  # miniq has no arrays.
        )

    async def send(self, submission: plugin.Submission, description: str) -> plugin.SubmitAnswer:
        name = plugin.job_name(submission.token)
        done = await self.command("mqsub", name, uid=submission.uid, stdin=description)
        if not (job := plugin.succeeded(done).stdout.strip()):
            return plugin.Unknown("mqsub printed no id")
        return plugin.Accepted({"version": 1, "id": job}, [job])

    async def list_owners(self, uids: Sequence[int]) -> Rows:
        listing = plugin.succeeded(await self.command("mqstat")).stdout
        lines = [line.split(" ") for line in listing.splitlines()]
        rows = [self.row(*words) for words in lines if len(words) == 4]
        doubt = None if len(rows) == len(lines) else "mqstat printed a line that is not understood"
        return Rows(rows, doubt=doubt)

    async def list_ids(self, ids: Sequence[str], uid: int) -> Rows:
        # mqstat takes no ids. It leaves out no job either, so one that it lacks does not exist.
        listed = await self.list_owners([uid])
        return Rows(listed, absent=set(ids) - {row.job for row in listed}, doubt=listed.doubt)

    def row(self, job: str, owner: str, state: str, name: str) -> Row:
        return Row(
            job=job,
            native_id=job,
            owner=owner,
            token=plugin.token_in(name, self.context.instance),
            certain=True,  # miniq has no way to rename a job.
            progress=PROGRESS.get(state, plugin.Progress.STARTED),
            facts=state,
        )

    def sight(self, row: Row, attempt: plugin.Tracked) -> plugin.Observation:
        if row.progress is plugin.Progress.ENDED:
            return plugin.Gone()
        phase = PHASES.get(row.facts, plugin.Phase.UNFAMILIAR)
        return plugin.Present(phase, row.native_id, row.facts)

    async def plan(
        self, action: plugin.Action, targets: Mapping[Row, plugin.Tracked], listed: Rows
    ) -> dict[Row, list[plugin.Request]]:
        # It declares no verbs, so it is only ever asked to cancel.
        return {row: [plugin.Request(("mqdel",))] for row in targets}
