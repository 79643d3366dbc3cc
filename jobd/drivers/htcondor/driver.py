"""Which of HTCondor's commands run, and when."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import BatchSettings, chunks, succeeded
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    DriverError,
    Gone,
    Health,
    Management,
    NodeSurvey,
    Observation,
    Present,
    Refused,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Verb,
)
from jobd.drivers.directives import avoided, identifier
from jobd.drivers.htcondor import ads, controls, machines, queue, replies, states, submitting
from jobd.drivers.htcondor.ads import Ad
from jobd.drivers.recall import History
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import Plan, QueueDriver, plan_each
from jobd.host.commands import Completed
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.directives import single_line
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_TIME_TO_RECORD = 10.0  # Between the frame's SIGKILL and HTCondor's, for the exit marker.
_HISTORY_TIMEOUT = 10.0
_HISTORY_TRIES = 2
_TASKS = (Task.DRAIN_NODE, Task.RESUME_NODE, Task.FAVOR_USER, Task.UNFAVOR_USER)
# Never with -global, which calls the queue empty when the schedd is down.
_CONDOR_Q = ("condor_q", "-allusers")


class HTCondorSettings(BatchSettings, frozen=True, kw_only=True):
    max_array: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    owners: dict[str, str] = field(default_factory=dict)  # Accounts that the pool renames.

    def __post_init__(self) -> None:
        super().__post_init__()
        for owner in self.owners.values():
            identifier("owner", owner)


class HTCondorDriver(QueueDriver[Ad]):
    Settings = HTCondorSettings
    settings: HTCondorSettings
    capabilities = Capabilities(
        verbs=frozenset(controls.CONTROLS),
        tasks=frozenset(_TASKS),
        usage=True,
        resources=frozenset({"tasks", "gpu_type", "container"}),
        rehearses=True,
    )
    task_separator = "."
    template_name = "htcondor.j2"
    locating_variables = ("CONDOR_CONFIG",)
    dropped_variables = ("_CONDOR_*", "_condor_*", "_CHIRP_*", "BATCH_SYSTEM", "JOBD_CONDOR_*")

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._history = History(self._read_history, _HISTORY_TRIES)

    async def version(self) -> str:
        # Anyone's rows are read, since this daemon may have none.
        if doubt := (await self._rows(*_CONDOR_Q, "-limit", "100")).doubt:
            raise DriverError(doubt)
        words = succeeded(await self.command("condor_version")).stdout.split()
        return f"HTCondor {words[1] if len(words) > 1 else 'of an unknown version'}"

    def max_array(self) -> int:
        return self.settings.max_array

    def owner_name(self, uid: int) -> str:
        name = super().owner_name(uid)
        return self.settings.owners.get(name, name)

    # Submitting

    def directives(self, resources: Resources, priority: int) -> list[str]:
        return submitting.commands(resources, priority, self.settings.directives)

    def admit(self, resources: Resources) -> str | None:
        return super().admit(resources) or submitting.misplaced(resources.native)

    def job_variables(self, launch: Launch) -> dict[str, str]:
        return {"_CONDOR_JOB_IWD": launch.cwd}

    def frame_settings(self, submission: Submission) -> FrameSettings:
        return FrameSettings(
            kill_grace=float(self.settings.kill_grace),
            poll_interval=float(self.settings.poll_interval),
            slot_variable=submitting.SLOT,
            node_variable=submitting.NODE,
            forward_signals=True,  # HTCondor signals only the top process.
            unset=(submitting.SLOT, submitting.NODE),
            progress_command=submitting.PUBLISH_PROGRESS,
            limits=submitting.inherited_limits(self.directives(submission.resources, 0)),
            baseline={"PATH": submitting.PATH},
        )

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        return await super().submit(list(map(_with_own_thread_counts, submissions)))

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        uid, count = submission.uid, len(submission.launches)
        path = await self.save_description(submission, description)
        text = await self._submit_file(submission, description, path)
        done = await self.command("condor_submit", "-terse", "-", uid=uid, stdin=text)
        cluster = replies.submitted(done, count)
        if not isinstance(cluster, int):
            return cluster
        ids = [f"{cluster}.{slot}" for slot in range(count)]
        return Accepted({"version": 1, "cluster": cluster}, ids, replies.warning(done))

    async def rehearse(self, submission: Submission) -> Refused | str | None:
        first = replace(submission, launches=submission.launches[:1])
        text = await self._submit_file(first, self.describe(submission), os.devnull)
        argv = ("condor_submit", "-dry-run", "-", "-")
        return replies.rehearsed(await self.command(*argv, uid=submission.uid, stdin=text))

    async def _submit_file(self, submission: Submission, description: str, path: str) -> str:
        grace = max(launch.eviction_grace or 0 for launch in submission.launches)
        return submitting.submit_file(
            submission, description, path, self.owner_name(submission.uid),
            vacate_time=grace + self.settings.kill_grace + _TIME_TO_RECORD,
            avoid=await self._avoidable(avoided(submission.resources)),
        )  # fmt: skip

    async def _avoidable(self, unwanted: list[str]) -> list[str]:
        """None of them, unless another machine is taking jobs."""
        with suppress(DriverError):
            nodes = await self.nodes() if unwanted else ()
            if any(node.state == "up" and node.name not in unwanted for node in nodes):
                return unwanted
        return []

    # Observing

    def job_id(self, attempt: Tracked) -> str | None:
        return str(attempt.handle["cluster"]) if attempt.handle else attempt.native_id

    def _key(self, attempt: Tracked) -> queue.Key:
        cluster = self.job_id(attempt) if attempt.handle else None
        return queue.Key(attempt.token, self.owner_name(attempt.uid), attempt.slot, cluster)

    async def _rows(self, *argv: str, timeout: float | None = None) -> Rows[Ad]:
        done = await self.command(*argv, "-attributes", queue.ATTRIBUTES, "-json", timeout=timeout)
        return queue.read_rows(ads.read(done), self.context.instance)

    async def list_owners(self, uids: Sequence[int]) -> Rows[Ad]:
        return await self._rows(*_CONDOR_Q, "-constraint", queue.marked(self.context.instance))

    async def look_again(self, attempts: Sequence[Tracked], uid: int, listed: Rows[Ad]) -> Rows[Ad]:
        """An empty queue prints nothing, as a lost answer does, so one absence is not enough."""
        constraint = queue.marked(self.context.instance)
        if ids := {int(self.identity(job)) for job in map(self.job_id, attempts) if job}:
            # Naming them all would cost the schedd far more.
            owner = ads.quoted(self.owner_name(uid))
            constraint += f" || Owner =?= {owner} && ClusterId >= {min(ids)}"
            constraint += f" && ClusterId <= {max(ids)}"
        again = await self._rows(*_CONDOR_Q, "-constraint", constraint)
        again.absent.update(map(str, ids))
        return again

    def sight(self, row: Row[Ad], attempt: Tracked) -> Present | Gone:
        word = states.word(row.facts)
        if row.progress is Progress.ENDED:
            return _gone(row, attempt)
        phase, why = states.phase(row.facts)
        return Present(phase, row.native_id, word, why)

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Ad]
    ) -> None:
        ends = {each.job: end for each in attempts if isinstance(end := seen[each.job], Gone)}
        gone = {self._key(each): each for each in attempts if each.job in ends}
        records = await self._history.recall(
            [key for key in gone if not ends[gone[key].job].outcome]
        )
        for key, attempt in gone.items():
            end = _gone(records[key], attempt) if key in records else ends[attempt.job]
            # Silent machines are not listed, so nothing clears an attempt that names none.
            unplaced = attempt.may_be_running and not (attempt.nodes or end.nodes)
            seen[attempt.job] = replace(end, node_down=unplaced)

    async def _read_history(self, keys: Collection[queue.Key]) -> dict[queue.Key, Row[Ad]]:
        timeout = min(_HISTORY_TIMEOUT, float(self.settings.command_timeout))
        rows: list[Row[Ad]] = []
        for constraint, count in queue.of_records(keys, self.context.instance):
            # It reads from the newest record back, and stops once it has them all.
            rows += await self._rows(
                "condor_history", "-match", str(count), "-constraint", constraint, timeout=timeout
            )
        return queue.by_key(rows)

    async def node_health(self, attempts: Sequence[Tracked]) -> NodeSurvey:
        """HTCondor gives up on the jobs of a silent machine, while their processes may live on."""
        names = sorted({name for attempt in attempts for name in attempt.nodes})
        gone = {(attempt.native_id, self.owner_name(attempt.uid)) for attempt in attempts}
        pool = await self._machines(names)
        return NodeSurvey([pool.health(name, gone) for name in names], unlisted=Health.DOWN)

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
        rows = dict(await self._history.fetch([self._key(a) for a in attempts if a.exited]))
        if not all(attempt.exited for attempt in attempts):
            rows |= queue.by_key(await self.list_owners(()))
        found = {
            a.job: states.usage(row.facts) for a in attempts if (row := rows.get(self._key(a)))
        }
        return {job: used for job, used in found.items() if used != Usage()}

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        key, instance = self._key(attempt), self.context.instance
        [(constraint, _)] = queue.of_records([key], instance)
        for argv in (_CONDOR_Q, ("condor_history", "-match", "1")):
            done = await self.command(*argv, "-constraint", constraint, "-json")
            if row := queue.by_key(queue.read_rows(ads.read(done), instance)).get(key):
                shown = row.facts.shown().items()
                return {name: value for name, value in shown if name not in ("Env", "Environment")}
        raise DriverError("HTCondor has no record of it")

    async def nodes(self) -> Sequence[Node]:
        return (await self._machines()).nodes()

    async def queues(self) -> Sequence[Queue]:
        raise self.cannot("list queues, since HTCondor has none")

    # Controlling

    async def plan(
        self, action: Action, targets: Mapping[Row[Ad], Tracked], listed: Rows[Ad]
    ) -> Plan[Ad]:
        return plan_each(targets, lambda row: controls.requests(action, row.facts, row.owner))

    def failures(
        self, action: Action, done: Completed, rows: Sequence[Row[Ad]]
    ) -> Mapping[Row[Ad], str]:
        by_id = replies.refusals(done, [row.native_id for row in rows], action.verb is Verb.CANCEL)
        return {row: by_id[row.native_id] for row in rows if row.native_id in by_id}

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        on_nodes = order.task in (Task.DRAIN_NODE, Task.RESUME_NODE)
        return await (self._drains(order) if on_nodes else self._favors(order))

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


def _with_own_thread_counts(submission: Submission) -> Submission:
    """What the machine sets wins over the submitter's variables, but not over a launch's own."""
    counts = {
        key: {name: each[name] for name in submitting.THREAD_COUNTS & each.keys()}
        for key, each in submission.environments.items()
    }
    launches = [replace(one, env=counts[one.environment] | one.env) for one in submission.launches]
    return replace(submission, launches=launches)


def _gone(record: Row[Ad], attempt: Tracked) -> Gone:
    ad = record.facts
    # A slot need not be named after its machine, so this serves only if the claim was unreadable.
    machine = states.machine(ad) if attempt.started and not attempt.nodes else ""
    outcome, nodes = states.outcome(ad, attempt.started), (machine,) if machine else ()
    return Gone(outcome, record.native_id, states.word(ad), nodes=nodes)
