"""A small, correct driver for the manual's stand-in. Each decision is a method, to be got wrong.

It and its stand-in use only what the first release had, and so show that such plugins still work.
"""

import re
from typing import NamedTuple

from jobd.plugin import (
    Accepted,
    BatchDriver,
    FrameSettings,
    Gone,
    Listing,
    Phase,
    Present,
    Verb,
    job_name,
    succeeded,
)

PHASES = {"WAIT": Phase.QUEUED, "RUN": Phase.RUNNING, "DYING": Phase.LEAVING}


class Row(NamedTuple):
    id: str
    slot: str
    uid: str
    state: str
    name: str


class Toy(BatchDriver):
    api_version = 1
    template_name = "run.j2"

    async def version(self):
        await self.rows()
        return "Toy 1"

    def directives(self, resources, priority):
        return []

    def frame_settings(self, submission):
        settings = self.settings
        return FrameSettings(
            float(settings.kill_grace), float(settings.poll_interval), slot_variable="MY_SLOT"
        )

    async def send(self, submission, description):
        options = f"--name={job_name(submission.token)}", f"--count={len(submission.launches)}"
        done = succeeded(await self.command("mysub", *options, stdin=description))
        return Accepted({"version": 1, "id": done.stdout.strip()})

    async def observe(self, attempts):
        rows = await self.rows()
        seen = {each.job: self.verdict(each, self.live(each, rows)) for each in attempts}
        return Listing(seen, max_array=10)

    async def control(self, action, attempts):
        if action.verb is not Verb.CANCEL:
            raise self.cannot(action.verb)
        rows = await self.rows()
        if targets := [self.target(row) for each in attempts for row in self.live(each, rows)]:
            succeeded(await self.command("mydel", *targets))

    async def listing(self):
        return succeeded(await self.command("mystat")).stdout

    async def rows(self):
        found = re.findall(r"^(\d+)\.(\d+) (\d+) (\w+) (.*)$", await self.listing(), re.MULTILINE)
        return [Row(*fields) for fields in found]

    def live(self, attempt, rows):
        return [row for row in rows if self.matches(attempt, row) and not self.ended(row)]

    def matches(self, attempt, row):
        wanted = job_name(attempt.token), attempt.slot, attempt.uid
        return (row.name, int(row.slot), int(row.uid)) == wanted

    def ended(self, row):
        return row.state == "DONE"

    def verdict(self, attempt, rows):
        return Present(PHASES.get(rows[0].state, Phase.UNFAMILIAR)) if rows else Gone()

    def target(self, row):
        return f"{row.id}.{row.slot}"
