"""Slurm's commands that only ask."""

import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress

from msgspec.structs import replace

from jobd.drivers.batch import BatchDriver, chunks, succeeded
from jobd.drivers.contract import DriverError, NodeHealth
from jobd.drivers.recall import SiteFacts
from jobd.drivers.rows import Row, Rows
from jobd.drivers.slurm import accounting, cluster, queue, replies
from jobd.drivers.slurm.queue import Job
from jobd.wire.views import Node, Queue, Usage

_SACCT_TIMEOUT = 3.0
_EPOCH_TIMES = {"SLURM_TIME_FORMAT": "%s"}


class Client:
    def __init__(self, driver: BatchDriver) -> None:
        self._driver = driver
        self._scripts: dict[tuple[str, str], str | None] = {}
        self.site = SiteFacts(self._read_site, replies.Site())

    async def _output(self, *argv: str) -> str:
        return succeeded(await self._driver.command(*argv, env=_EPOCH_TIMES)).stdout

    async def _read_site(self) -> replies.Site:
        site = replies.site(await self._output("scontrol", "show", "config"))
        if not site.accounting:  # A federation needs it.
            return site
        members = await self._output("scontrol", "show", "federation")
        return replace(site, siblings=tuple(re.findall(r"^Sibling: *([^:\s]+):", members, re.M)))

    async def squeue(self, *which: str, strict: bool = False) -> Rows[Job]:
        """If `strict`, any error on stderr is a doubt, though some sites always print one."""
        # Only this cluster's failure is reported, and it keeps a row for as long as a sibling has
        # the job. So only its answer can show an absence.
        listed = await self._squeue("--local", *which, strict=strict)
        if any(row.token and row.facts.state == "REVOKED" for row in listed):
            with suppress(DriverError):
                return queue.with_siblings(listed, await self._squeue("--sibling", *which))
        return listed

    async def _squeue(self, *which: str, strict: bool = False) -> Rows[Job]:
        separator = _separator()
        # Other users can read a command line, but not an environment.
        env = {"SQUEUE_FORMAT2": queue.listing_format(separator), **_EPOCH_TIMES}
        done = await self._driver.command(
            "squeue", "--all", "--noheader", "--states=all", *which, env=env
        )
        by_id = any(word.startswith("--jobs=") for word in which)
        if by_id and done.status == 1 and "Invalid job id specified" in done.stderr:
            return Rows()
        instance = self._driver.context.instance
        listed = queue.read(succeeded(done).stdout, separator, instance, self._scripts)
        if strict and (error := re.search(r"^.*\b(error|fatal)\b.*$", done.stderr, re.MULTILINE)):
            listed.doubt = listed.doubt or error[0]
        return listed

    async def read_script(self, row: Row[Job]) -> None:
        """Finds out whose an unmarked job is, for later listings, from the frame that it runs."""
        done = await self._driver.command("scontrol", "write", "batch_script", row.job, "-")
        if done.status == 0 and done.stdout.startswith("#!"):  # It can fail with status 0.
            instance = self._driver.context.instance
            found = re.search(f"/submissions/({instance}[a-z0-9]*)/frame", done.stdout)
            self._scripts[row.job, row.facts.submit_time] = found[1] if found else None

    async def sacct(
        self, keys: Collection[accounting.Key]
    ) -> dict[accounting.Key, accounting.Record]:
        jobs = {native_id.partition("_")[0] for native_id, _, _ in keys if native_id}
        site, separator = self.site.current, _separator()
        if not jobs or not site.accounting:
            return {}
        done = await self._driver.command(
            "sacct", "--noheader", "--parsable2", "--duplicates", f"--delimiter={separator}",
            f"--format={accounting.fields(site.version)}", f"--jobs={','.join(next(chunks(jobs)))}",
            *(["--federation"] if site.siblings else []),
            env={"SLURM_BITSTR_LEN": "0"},  # Or a long list of tasks is cut short.
            timeout=min(_SACCT_TIMEOUT, float(self._driver.settings.command_timeout)),
        )  # fmt: skip
        return accounting.records(succeeded(done).stdout, separator)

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

    async def node_health(self, *where: str) -> list[NodeHealth]:
        """sinfo has no times of boot, and leaves out a node that is in no partition."""
        argv = ("scontrol", *where, "--all", "--oneliner", "show", "node")
        return cluster.health(await self._output(*argv))

    async def nodes(self) -> list[Node]:
        end = _separator()
        return cluster.nodes(await self._sinfo(end.join(cluster.NODE_FIELDS) + end, "--Node"), end)

    async def queues(self) -> list[Queue]:
        end = _separator()
        return cluster.queues(await self._sinfo(end.join(cluster.QUEUE_FIELDS) + end), end)

    async def _sinfo(self, layout: str, *arguments: str) -> str:
        return await self._output("sinfo", "--all", "--noheader", *arguments, f"--format={layout}")


def _separator() -> str:
    return f"|{secrets.token_hex(8)}|"
