"""A correct plugin on the skeleton, for the stand-in that stages all that is optional."""

import re

from jobd import plugin

PHASES = {"WAIT": plugin.Phase.QUEUED, "RUN": plugin.Phase.RUNNING}
PROGRESS = {"WAIT": plugin.Progress.WAITING, "DONE": plugin.Progress.ENDED}


class Thorough(plugin.QueueDriver):
    api_version = 1
    template_name = "run.j2"
    nodes_variable = "MY_NODES"
    sleeping = "the queue is full"

    async def version(self):
        return "Thorough 1"

    def directives(self, resources, priority):
        return []

    def frame_settings(self, submission):
        return plugin.FrameSettings(
            float(self.settings.kill_grace),
            float(self.settings.poll_interval),
            slot_variable=None,
            node_variable="MY_NODE",
            nodes_variable=self.nodes_variable,
        )

    async def send(self, submission, description):
        options = f"--name={plugin.job_name(submission.token)}", "--count=1"
        done = await self.command("mysub", *options, stdin=description, give_up_on=self.sleeping)
        if "the queue is full" in done.stderr:
            return plugin.Refused(done.complaint, plugin.Lasting.FOR_NOW)
        job = plugin.succeeded(done).stdout.strip()
        return plugin.Accepted({"version": 1, "id": job}, [job])

    def owner_name(self, uid):
        return str(uid)

    async def list_owners(self, uids):
        lines = plugin.succeeded(await self.command("mystat")).stdout.splitlines()
        found = [re.fullmatch(r"(\d+)\.0 (\d+) (\w+) (.*)", line) for line in lines]
        rows = [self.row(*match.groups()) for match in found if match]
        return plugin.Rows(rows, doubt=None if all(found) else "mystat is not understood")

    async def list_ids(self, ids, uid):
        everything = await self.list_owners([uid])
        absent = set(ids) - {row.job for row in everything}
        return plugin.Rows(everything, absent, everything.doubt)

    def row(self, job, uid, state, name):
        return plugin.Row(
            job=job,
            native_id=job,
            owner=uid,
            token=plugin.token_in(name, self.context.instance),
            progress=PROGRESS.get(state, plugin.Progress.STARTED),
            facts=state,
        )

    def sight(self, row, attempt):
        if row.progress is plugin.Progress.ENDED:
            return plugin.Gone()
        return plugin.Present(PHASES.get(row.facts, plugin.Phase.UNFAMILIAR))

    async def plan(self, action, targets, listed):
        return {row: [plugin.Request(("mydel",))] for row in targets}

    async def nodes(self):
        lines = plugin.succeeded(await self.command("mynodes")).stdout.splitlines()
        rows = map(str.split, lines)
        return [plugin.Node(name=name, state=word, native_state=word) for name, word in rows]
