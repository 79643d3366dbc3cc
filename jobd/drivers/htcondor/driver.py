"""Which of HTCondor's commands run, and when."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated

import anyio
from msgspec import Meta, field
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, BatchSettings, NotStarted, chunks, job_name, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    Context,
    DriverError,
    Gone,
    Listing,
    Management,
    Observation,
    PartlyRefused,
    Present,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.directives import avoided, identifier, single_line
from jobd.drivers.htcondor import ads, controls, machines, queue, replies, states, submitting
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.host.users import user_name
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_TIME_TO_RECORD = 10.0  # Between the frame's SIGKILL and HTCondor's, for the exit marker.
_HISTORY_TIMEOUT = 10.0
_HISTORY_TRIES = 2
_PAUSE_AFTER_FAILURE = 60.0
_TASKS = (Task.DRAIN_NODE, Task.RESUME_NODE, Task.FAVOR_USER, Task.UNFAVOR_USER)


class HTCondorSettings(BatchSettings, frozen=True, kw_only=True):
    max_array: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    owners: dict[str, str] = field(default_factory=dict)  # Accounts that the pool renames.

    def __post_init__(self) -> None:
        super().__post_init__()
        for owner in self.owners.values():
            identifier("owner", owner)

    def check_directives(self) -> None:
        submitting.commands(Resources(), 0, self.directives)


class HTCondorDriver(BatchDriver):
    Settings = HTCondorSettings
    settings: HTCondorSettings
    capabilities = Capabilities(
        verbs=frozenset(controls.CONTROLS), tasks=frozenset(_TASKS), usage=True
    )
    template_name = "htcondor.j2"
    locating_variables = ("CONDOR_CONFIG",)
    dropped_variables = ("_CONDOR_*", "_condor_*", "_CHIRP_*", "BATCH_SYSTEM", "JOBD_CONDOR_*")

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._uids = {os.geteuid()}  # Only their jobs can be strays.
        # By token and slot, for attempts that are gone but not yet confirmed.
        self._records: dict[tuple[str, int], queue.Row] = {}
        self._history_tries: dict[tuple[str, int], int] = {}
        self._history_due = -math.inf

    async def version(self) -> str:
        await self._list()
        words = succeeded(await self.command("condor_version")).stdout.split()
        return f"HTCondor {words[1] if len(words) > 1 else 'of an unknown version'}"

    def _owner(self, uid: int) -> str:
        return self.settings.owners.get(user_name(uid), user_name(uid))

    # Submitting

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return submitting.commands(resources, priority, self.settings.directives)

    def frame_settings(self, submission: Submission) -> FrameSettings:
        return FrameSettings(
            kill_grace=float(self.settings.kill_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=submitting.SLOT,
            node_variable=submitting.NODE,
            forward_signals=True,  # HTCondor signals only the top process.
            unset=(submitting.SLOT, submitting.NODE),
            progress_command=submitting.PUBLISH_PROGRESS,
        )

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        uid, count = submission.uid, len(submission.launches)
        self._uids.add(uid)
        path = f"{submission.layout.submission(submission.token)}/description"
        try:
            await self.context.agents.call(
                uid, FILE_DEADLINE, replace_file, path, description.encode(), 0o700
            )
        except AgentError as error:
            raise NotStarted(f"cannot write the job description: {error}") from None
        grace = max(launch.eviction_grace or 0 for launch in submission.launches)
        text = submitting.submit_file(
            description, path, job_name(submission.token), self._owner(uid), count,
            vacate_time=grace + self.settings.kill_grace + _TIME_TO_RECORD,
            avoid=await self._avoidable(avoided(submission.resources)),
        )  # fmt: skip
        done = await self.command("condor_submit", "-terse", "-", uid=uid, stdin=text)
        cluster = replies.submitted(done, count)
        if not isinstance(cluster, int):
            return cluster
        ids = [f"{cluster}.{slot}" for slot in range(count)]
        return Accepted({"version": 1, "cluster": cluster}, ids)

    async def _avoidable(self, unwanted: list[str]) -> list[str]:
        """None of them, unless another machine is taking jobs."""
        with suppress(DriverError):
            nodes = await self.nodes() if unwanted else ()
            if any(node.state == "up" and node.name not in unwanted for node in nodes):
                return unwanted
        return []

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        self._uids.update(attempt.uid for attempt in attempts)
        listed = await self._list()
        rows = {attempt.job: listed.row_of(attempt) for attempt in attempts}
        absent = [attempt for attempt in attempts if rows[attempt.job] is None]
        await self._recall(absent)
        seen: dict[int, Observation] = {}
        # An empty queue prints nothing, as a lost answer does, so one absence is not enough.
        if unexplained := [each for each in absent if _key(each) not in self._records]:
            try:
                again = await self._list()  # Naming them all would cost the schedd far more.
                rows |= {each.job: again.row_of(each) for each in unexplained}
            except DriverError as error:
                seen = {each.job: Unknown(str(error)) for each in unexplained}
        ends: list[tuple[Tracked, queue.Row | None]] = []
        for attempt in [each for each in attempts if each.job not in seen]:
            if (row := rows[attempt.job]) is None or row.status == states.Status.COMPLETED:
                ends.append((attempt, row))
            else:
                phase, why = states.phase(row.ad)
                seen[attempt.job] = Present(phase, row.native_id, states.word(row.ad), why)
        gone = [(each, _gone(each, row or self._records.get(_key(each)))) for each, row in ends]
        seen |= await self._with_machines(gone)
        return Listing(seen, listed.strays(attempts, self._uids), self.settings.max_array)

    async def _list(self) -> queue.Queue:
        # Never with -global, which calls the queue empty when the schedd is down.
        return await self._query(
            "condor_q", "-allusers", "-constraint", queue.of_instance(self.context.instance),
            "-attributes", queue.ATTRIBUTES,
        )  # fmt: skip

    async def _query(self, *argv: str, timeout: float | None = None) -> queue.Queue:
        done = await self.command(*argv, "-json", timeout=timeout)
        return queue.Queue(ads.read(done), self.context.instance, self._owner)

    async def _recall(self, gone: list[Tracked]) -> None:
        """Brings `_records` up to date, asking only about attempts that have just left."""
        tries = {key: self._history_tries.get(key, 0) for key in map(_key, gone)}
        records = {key: row for key, row in self._records.items() if key in tries}
        wanted = [a for a in gone if _key(a) not in records and tries[_key(a)] < _HISTORY_TRIES]
        for attempt in wanted:
            tries[_key(attempt)] += 1
        found = await self._history(wanted)
        records |= {_key(each): found[each.job] for each in wanted if each.job in found}
        self._records, self._history_tries = records, tries

    async def _history(self, attempts: Sequence[Tracked]) -> dict[int, queue.Row]:
        """It explains ends and never decides one, so its failure is no error."""
        found: dict[int, queue.Row] = {}
        if anyio.current_time() < self._history_due:
            return found
        try:
            for constraint, count in queue.of_attempts(attempts, self._owner):
                # It reads from the newest record back, and stops once it has them all.
                past = await self._query(
                    "condor_history", "-match", str(count), "-constraint", constraint,
                    "-attributes", queue.ATTRIBUTES,
                    timeout=min(_HISTORY_TIMEOUT, float(self.settings.command_timeout)),
                )  # fmt: skip
                found |= {each.job: row for each in attempts if (row := past.row_of(each))}
        except DriverError:
            self._history_due = anyio.current_time() + _PAUSE_AFTER_FAILURE
        return found

    async def _with_machines(self, ends: list[tuple[Tracked, Gone]]) -> dict[int, Observation]:
        """HTCondor gives up on the jobs of a silent machine, while their processes may live on."""
        seen: dict[int, Observation] = {attempt.job: end for attempt, end in ends}
        unproven = [(each, end) for each, end in ends if each.may_be_running]
        if not unproven:
            return seen
        where = {each.job: _machine(each, self._records.get(_key(each))) for each, _ in unproven}
        try:
            pool = await self._machines(list(where.values()))
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its machine is up: {error}")
            return seen | {attempt.job: unknown for attempt, _ in unproven}
        for attempt, end in unproven:
            up = pool.has_let_go(where[attempt.job], end.native_id, self._owner(attempt.uid))
            seen[attempt.job] = replace(end, node_down=not up)
        return seen

    async def _machines(self, names: Sequence[str] | None = None) -> machines.Machines:
        constraints = ["true"]
        if names is not None:
            constraints = [ads.among("Machine", run) for run in chunks(map(ads.quoted, {*names}))]
        slots = []
        for constraint in constraints:
            done = await self.command(
                "condor_status", "-constraint", constraint, "-attributes", machines.ATTRIBUTES,
                "-json",
            )  # fmt: skip
            slots += ads.read(done)
        return machines.Machines(slots)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        rows = await self._history([attempt for attempt in attempts if attempt.exited])
        if live := [attempt for attempt in attempts if not attempt.exited]:
            listed = await self._list()
            rows |= {attempt.job: row for attempt in live if (row := listed.row_of(attempt))}
        return {job: used for job, row in rows.items() if (used := states.usage(row.ad)) != Usage()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        [(constraint, _)] = queue.of_attempts([attempt], self._owner)
        for argv in (("condor_q", "-allusers"), ("condor_history", "-match", "1")):
            if row := (await self._query(*argv, "-constraint", constraint)).row_of(attempt):
                shown = row.ad.shown().items()
                return {name: value for name, value in shown if name not in ("Env", "Environment")}
        raise DriverError("HTCondor has no record of it")

    async def nodes(self) -> Sequence[Node]:
        return (await self._machines()).nodes()

    async def queues(self) -> Sequence[Queue]:
        raise self.cannot("list queues, since HTCondor has none")

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        if action.verb not in controls.CONTROLS:
            raise self.cannot(f"{action.verb} a job")
        needless = controls.CONTROLS[action.verb].needless
        listed = await self._list()  # The guard against reused ids.
        refused: dict[int, str] = {}
        targets: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for attempt in attempts:
            if why := controls.objection(action, listed.row_of(attempt)):
                refused[attempt.job] = why
                continue
            for row in listed.rows_of(attempt):
                if row.status not in needless:
                    targets[attempt.uid][row.native_id] = attempt.job
        for uid, jobs in targets.items():
            for ids in chunks(jobs):
                refusals = await self._act(action, uid, ids)
                refused |= {jobs[native_id]: why for native_id, why in refusals.items()}
        if refused:
            raise PartlyRefused(refused)

    async def _act(self, action: Action, uid: int, ids: list[str]) -> dict[str, str]:
        """Returns what went wrong, so that one owner's trouble spares the others' requests."""
        try:
            edits = controls.edits(action, self._owner(uid))
            done = await self.command(*controls.CONTROLS[action.verb].argv, *ids, *edits, uid=uid)
        except (ValueError, DriverError) as error:
            return dict.fromkeys(ids, str(error))
        return replies.refusals(done, ids, cancelling=action.verb is Verb.CANCEL)

    async def manage(self, request: Management) -> None:
        if request.task not in _TASKS:
            raise self.cannot(request.task)
        if not request.names:
            raise DriverError(f"{request.task} needs at least one name")
        on_nodes = request.task in (Task.DRAIN_NODE, Task.RESUME_NODE)
        try:
            argvs = await (self._drains(request) if on_nodes else self._favors(request))
        except ValueError as error:
            raise DriverError(str(error)) from None
        for argv in argvs:
            succeeded(await self.command(*argv))

    async def _drains(self, request: Management) -> list[list[str]]:
        pool = await self._machines([identifier("machine", name) for name in request.names])
        if unknown := [name for name in request.names if not pool.startds(name)]:
            raise DriverError(f"the pool has no machine {unknown[0]}")
        options = ["-cancel"]
        if request.task is Task.DRAIN_NODE:
            options = ["-graceful", "-reason", single_line("reason", request.reason or "jobd")]
        startds = [startd for name in request.names for startd in pool.startds(name)]
        return [["condor_drain", *options, startd] for startd in startds]

    async def _favors(self, request: Management) -> list[list[str]]:
        done = await self.command("condor_config_val", "UID_DOMAIN", "DEFAULT_PRIO_FACTOR")
        domain, usual = succeeded(done).stdout.split()
        factor = "1" if request.task is Task.FAVOR_USER else usual  # The lower, the better.
        users = [identifier("user", self.settings.owners.get(name, name)) for name in request.names]
        return [["condor_userprio", "-setfactor", f"{user}@{domain}", factor] for user in users]


def _key(attempt: Tracked) -> tuple[str, int]:
    return attempt.token, attempt.slot


def _machine(attempt: Tracked, record: queue.Row | None) -> str:
    """By its claim, or by the history if the claim could not be read."""
    slot = (record and (record.ad.text("RemoteHost") or record.ad.text("LastRemoteHost"))) or ""
    return (attempt.claim and attempt.claim.node) or slot.rpartition("@")[2]


def _gone(attempt: Tracked, record: queue.Row | None) -> Gone:
    if record is None:
        return Gone(native_id=attempt.native_id)
    outcome = states.outcome(record.ad, attempt.started)
    return Gone(outcome, record.native_id, states.word(record.ad))
