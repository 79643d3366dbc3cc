"""A jobd driver for miniq."""

from collections.abc import Sequence
from typing import NamedTuple

from jobd import plugin

PHASES = {"WAIT": plugin.Phase.QUEUED, "RUN": plugin.Phase.RUNNING}


class Row(NamedTuple):
    id: str
    owner: str
    state: str
    name: str


class MiniqSettings(plugin.BatchSettings, frozen=True, kw_only=True):
    spool: str = "/var/spool/miniq"


class Miniq(plugin.BatchDriver):
    api_version = 1
    template_name = "miniq.j2"
    Settings = MiniqSettings
    settings: MiniqSettings

    async def version(self) -> str:
        await self.unfinished()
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
        output = await self.miniq("mqsub", name, uid=submission.uid, stdin=description)
        if not (job := output.strip()):
            return plugin.Unknown("mqsub printed no id")
        return plugin.Accepted({"version": 1, "id": job}, [job])

    async def observe(self, attempts: Sequence[plugin.Tracked]) -> plugin.Listing:
        rows = await self.unfinished()
        seen: dict[int, plugin.Observation] = {}
        for attempt in attempts:
            if row := rows.get(key(attempt)):
                phase = PHASES.get(row.state, plugin.Phase.UNFAMILIAR)
                seen[attempt.job] = plugin.Present(phase, row.id, row.state)
            else:
                seen[attempt.job] = plugin.Gone()
        return plugin.Listing(seen)

    async def control(self, action: plugin.Action, attempts: Sequence[plugin.Tracked]) -> None:
        if action.verb is not plugin.Verb.CANCEL:
            raise self.cannot(action.verb)
        rows = await self.unfinished()  # Afresh, since an old id may be someone else's by now.
        for attempt in attempts:
            if row := rows.get(key(attempt)):
                await self.miniq("mqdel", row.id, uid=attempt.uid)

    async def unfinished(self) -> dict[tuple[str, str], Row]:
        lines = [line.split(" ") for line in (await self.miniq("mqstat")).splitlines()]
        if any(len(words) != 4 for words in lines):
            raise plugin.DriverError("mqstat printed a line that is not understood")
        rows = (Row(*words) for words in lines)
        return {(row.owner, row.name): row for row in rows if row.state != "DONE"}

    async def miniq(self, *argv: str, uid: int | None = None, stdin: str = "") -> str:
        env = {"MQ_SPOOL": self.settings.spool}
        return plugin.succeeded(await self.command(*argv, uid=uid, stdin=stdin, env=env)).stdout


def key(attempt: plugin.Tracked) -> tuple[str, str]:
    """Anyone can copy a job's name, so it is known by its owner too."""
    return plugin.user_name(attempt.uid), plugin.job_name(attempt.token)
