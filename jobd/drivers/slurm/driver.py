"""Which of Slurm's commands run, and when."""

import math
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, BatchSettings, chunks, job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    Context,
    DriverError,
    Gone,
    Listing,
    Observation,
    ScriptWishes,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
)
from jobd.drivers.slurm import accounting, options, queue, replies, scripts, variables
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.spec import Resources
from jobd.wire.views import Usage

_SITE_LIFETIME = 600.0
_PAUSE_AFTER_FAILURE = 60.0  # For what a listing can do without: the configuration, and sacct.
_SACCT_TIMEOUT = 3.0
_SACCT_TRIES = 3  # Its records come late, or never.


class SlurmSettings(BatchSettings, frozen=True, kw_only=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            options.permitted(options.parse(self.directives))
        except ValueError as error:
            raise ValueError(f"directives: {error}") from None


class SlurmDriver(BatchDriver):
    Settings = SlurmSettings
    capabilities = Capabilities(usage=True)
    template_name = "slurm.j2"
    locating_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    dropped_variables = (
        "SLURM_*", "SLURMD_*", "SBATCH_*", "SRUN_*", "SALLOC_*", "PMI_*", "PMIX_*", "JOBD_PAD*",
    )  # fmt: skip

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._owners = {os.geteuid()}  # Only their jobs are listed.
        self._site = replies.Site()
        self._site_due = self._sacct_due = -math.inf
        self._records: dict[accounting.Key, accounting.Record] = {}
        self._sacct_tries = Counter[accounting.Key]()

    async def version(self) -> str:
        site = await self._read_site()
        return f"Slurm {site.version}, {'with' if site.accounting else 'without'} accounting"

    async def _read_site(self) -> replies.Site:
        return replies.site(succeeded(await self.command("scontrol", "show", "config")).stdout)

    async def _refresh_site(self) -> None:
        if anyio.current_time() >= self._site_due:
            self._site_due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            with suppress(DriverError):
                self._site = await self._read_site()
                self._site_due = anyio.current_time() + _SITE_LIFETIME

    # Submitting

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        await self._refresh_site()
        return await super().submit(submissions)

    def read_script(self, script: str) -> ScriptWishes | None:
        return scripts.read_script(script)

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return list(map(str, options.request(resources, priority, self.settings.directives)))

    def job_variables(self, launch: Launch) -> dict[str, str]:
        return variables.of_launch(launch)

    def setup(self, submission: Submission) -> list[str]:
        return variables.on_the_node(submission.launches)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        request = options.request(submission.resources, 0, self.settings.directives)
        # The frame has to write its exit marker before Slurm's own SIGKILL arrives.
        longest_grace = max(self._site.kill_wait - 5, self._site.kill_wait / 3)
        return FrameSettings(
            kill_grace=min(float(self.settings.kill_grace), longest_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=variables.INDEX,
            node_variable="SLURMD_NODENAME",
            forward_signals=options.signals_only_the_script(request),
            unset=variables.HIDDEN,
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        name, count = job_name(submission.token), len(submission.launches)
        uid = submission.layout.uid
        self._owners.add(uid)
        # The command line beats directives, so no template can undo what supervision rests on.
        arguments = [
            "--parsable", f"--job-name={name}", f"--comment={name}", "--no-requeue",
            "--ignore-pbs", "--export=ALL", "--chdir=/", "--output=/dev/null", "--error=/dev/null",
        ]  # fmt: skip
        if count > 1:
            arguments.append(f"--array=0-{count - 1}")
        # The script ignores its argument, which is there to be seen in listings.
        arguments += ["/dev/stdin", name]
        job = replies.submitted(
            await self.command("sbatch", *arguments, uid=uid, stdin=description)
        )
        if not isinstance(job, str):
            return job
        ids = [queue.native_id(job, slot) for slot in range(count)] if count > 1 else [job]
        return Accepted({"version": 1, "id": job, "array": count > 1}, ids)

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        listed = await self._list(attempts)
        await self._refresh_site()
        seen = {attempt.job: listed.observe(attempt) for attempt in attempts}
        ends = [(each, end) for each in attempts if isinstance(end := seen[each.job], Gone)]
        seen |= await self._with_nodes(await self._with_accounting(ends))
        return Listing(seen, listed.strays(attempts, self._owners), self._site.max_array)

    async def _list(self, attempts: Sequence[Tracked]) -> queue.Queue:
        self._owners.update(attempt.uid for attempt in attempts)
        users, separator = ",".join(map(str, sorted(self._owners))), _separator()
        done = await self.command(
            "squeue", "--all", "--noheader", "--array", "--states=all", f"--user={users}",
            # Other users can read a command line, but not an environment.
            env={"SQUEUE_FORMAT2": queue.listing_format(separator)},
        )  # fmt: skip
        return queue.Queue(succeeded(done).stdout, done.stderr, separator, self.context.instance)

    async def _with_accounting(
        self, ends: list[tuple[Tracked, Gone]]
    ) -> list[tuple[Tracked, Gone]]:
        """Adds usage, and the outcomes of jobs that the controller has forgotten."""
        keys = [_key(attempt, end.native_id) for attempt, end in ends]
        records, tries = self._records, self._sacct_tries
        wanted = [k for k in keys if k[0] and k not in records and tries[k] < _SACCT_TRIES]
        if wanted:
            tries.update(wanted)
            records = records | await self._sacct(wanted)
        self._records = {key: records[key] for key in keys if key in records}
        self._sacct_tries = Counter({key: tries[key] for key in keys})
        return [
            (attempt, accounting.explained(end, records.get(key), queue.claimed(attempt)))
            for key, (attempt, end) in zip(keys, ends, strict=True)
        ]

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        jobs = {_key(each, each.native_id): each.job for each in attempts if each.exited}
        records = await self._sacct(list(jobs))
        return {
            job: records[key].usage
            for key, job in jobs.items()
            if key in records and records[key].usage != Usage()
        }

    async def _sacct(self, keys: list[accounting.Key]) -> dict[accounting.Key, accounting.Record]:
        jobs = {native_id.partition("_")[0] for native_id, _, _ in keys if native_id}
        if not jobs or not self._site.accounting or anyio.current_time() < self._sacct_due:
            return {}
        separator = _separator()
        try:
            done = await self.command(
                "sacct", "--noheader", "--parsable2", "--duplicates", f"--delimiter={separator}",
                f"--format={accounting.FIELDS}", f"--jobs={','.join(next(chunks(jobs)))}",
                env={"SLURM_BITSTR_LEN": "0"},  # Or a long list of tasks is cut short.
                timeout=min(_SACCT_TIMEOUT, float(self.settings.command_timeout)),
            )  # fmt: skip
            return accounting.records(succeeded(done).stdout, separator)
        except DriverError:
            self._sacct_due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            return {}

    async def _with_nodes(self, ends: list[tuple[Tracked, Gone]]) -> dict[int, Observation]:
        """Slurm ends the jobs of a silent node, while their processes may live on."""
        seen: dict[int, Observation] = {attempt.job: end for attempt, end in ends}
        unproven = [(each, end) for each, end in ends if queue.claimed(each) and not each.exited]
        if not unproven:
            return seen
        try:
            done = await self.command(
                "sinfo", "--all", "--noheader", "--Node", f"--format={replies.NODE_FORMAT}"
            )
            nodes = replies.reachable_nodes(succeeded(done).stdout)
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its node is up: {error}")
            return seen | {attempt.job: unknown for attempt, _ in unproven}
        for attempt, end in unproven:
            node = attempt.claim and (attempt.claim.node or attempt.claim.host)
            # A claim that names no node could have been made on any.
            up = nodes.get(node, False) if node else all(nodes.values())
            seen[attempt.job] = replace(end, node_down=not up)
        return seen

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        # A fresh listing is the guard against reused ids. scancel's own filters cannot be: with
        # one, Slurm 22.05 cancels every waiting task of an array when it is asked for a single one.
        listed = await self._list(attempts)
        rows: defaultdict[int, dict[queue.Row, str]] = defaultdict(dict)
        for attempt in attempts:
            for row in listed.rows_of(attempt):
                if not row.final:
                    rows[row.uid][row] = attempt.token
        problems = [listed.doubt(uid) for uid in {attempt.uid for attempt in attempts}]
        for uid, tokens in rows.items():
            problems += await self._cancel(uid, tokens)
        if problem := next(filter(None, problems), None):
            raise DriverError(problem)

    async def _cancel(self, uid: int, tokens: dict[queue.Row, str]) -> list[str]:
        """Returns what went wrong, so that one owner's trouble spares the others' requests."""
        (row, token), *others = tokens.items()
        lone = not others and row.task is None and not row.renamed
        guard = [f"--name={job_name(token)}"] if lone else []
        problems = []
        for targets in chunks(queue.cancel_targets(tokens)):
            try:
                done = await self.command("scancel", *guard, *targets, uid=uid)
                if not replies.only_too_late(done):
                    succeeded(done)
            except DriverError as error:
                problems.append(str(error))
        return problems


def _key(attempt: Tracked, native_id: str | None) -> accounting.Key:
    return native_id or "", attempt.uid, job_name(attempt.token)


def _separator() -> str:
    return f"|{secrets.token_hex(8)}|"
