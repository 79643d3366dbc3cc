"""Slurm's commands that only ask."""

import math
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import anyio

from jobd.drivers.batch import BatchDriver, chunks, succeeded
from jobd.drivers.contract import DriverError, Observation, Tracked, Unknown
from jobd.drivers.roster import id_of
from jobd.drivers.slurm import accounting, cluster, queue, replies
from jobd.wire.views import Node, Queue, Usage

_SITE_LIFETIME = 600.0
_PAUSE_AFTER_FAILURE = 60.0  # For what a listing can do without: the configuration, and sacct.
_SACCT_TIMEOUT = 3.0
_NO_SUCH_JOB = "Invalid job id specified"  # Said only of a lone id.
_EVERY_JOB = ("--all", "--noheader", "--array", "--states=all")


class Client:
    def __init__(self, driver: BatchDriver) -> None:
        self._driver = driver
        self.owners = {os.geteuid()}  # Only their jobs are listed.
        self.site = replies.Site()
        self._site_due = self._sacct_due = -math.inf

    async def read_site(self) -> replies.Site:
        done = await self._driver.command("scontrol", "show", "config")
        return replies.site(succeeded(done).stdout)

    async def refresh_site(self) -> None:
        if anyio.current_time() >= self._site_due:
            self._site_due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            with suppress(DriverError):
                self.site = await self.read_site()
                self._site_due = anyio.current_time() + _SITE_LIFETIME

    async def listing(self, attempts: Sequence[Tracked]) -> queue.Queue:
        self.owners.update(attempt.uid for attempt in attempts)
        return await self._squeue(f"--user={','.join(map(str, sorted(self.owners)))}")

    async def look_up(self, attempts: Sequence[Tracked]) -> dict[int, Observation]:
        """By id, for those that a listing lacks: nothing in one shows that it is whole."""
        by_id = defaultdict[str, list[Tracked]](list)
        for attempt in attempts:
            if known := id_of(attempt):
                by_id[known.partition("_")[0]].append(attempt)
        seen: dict[int, Observation] = {}
        for ids in chunks(by_id):
            asked = [each for job in ids for each in by_id[job]]
            try:
                listed = await self._squeue(f"--jobs={','.join(ids)}")
                seen |= {each.job: listed.observe(each) for each in asked}
            except DriverError as error:
                seen |= {each.job: Unknown(str(error)) for each in asked}
        return seen

    async def _squeue(self, which: str) -> queue.Queue:
        separator, instance = _separator(), self._driver.context.instance
        # Other users can read a command line, but not an environment.
        layout = {"SQUEUE_FORMAT2": queue.listing_format(separator)}
        done = await self._driver.command("squeue", *_EVERY_JOB, which, env=layout)
        if (
            re.fullmatch("--jobs=[0-9]+", which)
            and done.status == 1
            and _NO_SUCH_JOB in done.stderr
        ):
            return queue.Queue("", "", separator, instance)
        return queue.Queue(succeeded(done).stdout, done.stderr, separator, instance)

    async def columns(self, ids: Iterable[str], *fields: str) -> dict[str, list[str]]:
        """By native id, fields that are too seldom needed for the listing, and hold no spaces."""
        lines = []
        for jobs in chunks({native_id.partition("_")[0] for native_id in ids}):
            done = await self._driver.command(
                "squeue", *_EVERY_JOB, f"--jobs={','.join(jobs)}",
                f"--Format=JobArrayID:|,{':|,'.join(fields)}:",
            )  # fmt: skip
            lines += [line.split("|") for line in succeeded(done).stdout.split()]
        return {native_id: values for native_id, *values in lines if len(values) == len(fields)}

    async def sacct(self, keys: list[accounting.Key]) -> dict[accounting.Key, accounting.Record]:
        jobs = {native_id.partition("_")[0] for native_id, _, _ in keys if native_id}
        if not jobs or not self.site.accounting or anyio.current_time() < self._sacct_due:
            return {}
        separator = _separator()
        try:
            done = await self._driver.command(
                "sacct", "--noheader", "--parsable2", "--duplicates", f"--delimiter={separator}",
                f"--format={accounting.FIELDS}", f"--jobs={','.join(next(chunks(jobs)))}",
                env={"SLURM_BITSTR_LEN": "0"},  # Or a long list of tasks is cut short.
                timeout=min(_SACCT_TIMEOUT, float(self._driver.settings.command_timeout)),
            )  # fmt: skip
            return accounting.records(succeeded(done).stdout, separator)
        except DriverError:
            self._sacct_due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            return {}

    async def sstat(self, ids: Iterable[str], uid: int) -> dict[str, Usage]:
        """It complains of a job that has just ended, and still answers for the others."""
        found: dict[str, Usage] = {}
        for jobs in chunks(ids):
            done = await self._driver.command(
                "sstat", "--noheader", "--parsable2", "--allsteps",
                f"--format={accounting.LIVE_FIELDS}", f"--jobs={','.join(jobs)}", uid=uid,
            )  # fmt: skip
            found |= accounting.live_usage(done.stdout)
        return found

    async def reachable_nodes(self) -> dict[str, bool]:
        return replies.reachable_nodes(await self._sinfo(replies.NODE_FORMAT, "--Node"))

    async def nodes(self) -> list[Node]:
        end = _separator()
        return cluster.nodes(await self._sinfo(end.join(cluster.NODE_FIELDS) + end, "--Node"), end)

    async def queues(self) -> list[Queue]:
        end = _separator()
        return cluster.queues(await self._sinfo(end.join(cluster.QUEUE_FIELDS) + end), end)

    async def _sinfo(self, layout: str, *arguments: str) -> str:
        done = await self._driver.command(
            "sinfo", "--all", "--noheader", *arguments, f"--format={layout}"
        )
        return succeeded(done).stdout


def _separator() -> str:
    return f"|{secrets.token_hex(8)}|"
