"""The driver contract for jobs in workers. It only carries letters: the step knows the workers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.json import encode
from msgspec.structs import replace

from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    DriverError,
    Finished,
    Hiring,
    Lasting,
    Listing,
    Mail,
    NoAnswer,
    Origin,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Verb,
    Vetting,
)
from jobd.drivers.local import orders
from jobd.drivers.workers import bundle, post, scripts
from jobd.drivers.workers.settings import WorkersSettings
from jobd.drivers.workers.surroundings import Surroundings
from jobd.drivers.workers.systems.choice import system_of
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.wire.spec import WORKER_LABEL, Spec
from jobd.wire.terms import Resources, WorkerName

_MAX_ARRAY = 1000
# An evicted worker leaves with its last job, so the batch system's patience is the real bound.
_GRACE = "1h"
_MAX_NUMBER = 1 << 62


class WorkersDriver(Driver):
    Settings = WorkersSettings
    settings: WorkersSettings

    def __init__(self, settings: WorkersSettings, context: Context) -> None:
        super().__init__(settings, context)
        size = settings.worker.as_resources()
        self.capabilities = Capabilities(
            verbs=orders.VERBS,
            resources=frozenset({"tasks", "container", "group"}),
            worker=Hiring(
                on=settings.on,
                size=size,
                most=settings.max_workers,
                most_queued=settings.max_queued,
                margin=settings.worker.margin,
            ),
        )
        self._script = bundle.script()
        assert context.parent is not None
        self._system = system_of(context.parent)
        self._surroundings = Surroundings(self._system, context.instance)

    async def check(self) -> str:
        settings = self.settings
        try:
            await self._system.parent.check()
        except DriverError:
            raise DriverError(f"its workers run on {settings.on}, which cannot be used") from None
        python = settings.python or self.context.accounts.python
        return f"up to {settings.max_workers} workers on {settings.on}, with {python}"

    def admit(self, resources: Resources) -> str | None:
        return self.settings.refusal(resources)

    async def vet_from(self, origin: Origin, resources: Resources, script: str) -> Vetting:
        return await scripts.vet(self._system, self.settings, origin, resources, script)

    def worker_spec(self) -> Spec:
        settings, size = self.settings, self.settings.worker
        told = {
            "idle": float(settings.idle),
            "kill_grace": float(settings.kill_grace),
            "settle": float(settings.settle),
            "passed_on": self._surroundings.passed_on,
        }
        # A remote place may not have been reached yet, but its jobs are told of its Python.
        usual = "" if self.context.accounts.is_remote else self.context.accounts.python
        return Spec(
            script=self._script,
            command=(settings.python or usual, encode(told).decode()),
            name=f"jobd-worker-{self.context.name}",
            labels={WORKER_LABEL: self.context.name},
            backend=settings.on,
            grace=_GRACE,
            cpus=size.cpus,
            memory=size.memory and f"{size.memory:d}B",
            gpus=size.gpus,
            time_limit=size.time_limit and f"{size.time_limit:f}s",
            queue=size.queue,
            account=size.account,
            native=size.native,
        )

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        answers: list[SubmitAnswer] = []
        letters = defaultdict[int, dict[str, list[object]]](dict)
        for each in submissions:
            # The settings may have shrunk since it was admitted.
            if why := self.admit(each.resources):
                answers.append(Refused(why))
            elif each.worker is None:
                answers.append(Refused("no worker could take it", Lasting.FOR_NOW))
            else:
                letters[each.uid].setdefault(each.worker, []).append(self._run_message(each))
                answers.append(Accepted({"version": 1}))
        await self._deliver(letters)
        return answers

    def _run_message(self, submission: Submission) -> dict[str, object]:
        submission = self._surroundings.adapted(submission)
        made = (
            (each, orders.make_order(submission, each, self.settings))
            for each in submission.launches
        )
        return {
            "kind": "run",
            "token": submission.token,
            "sender": (submission.user, submission.rank, submission.priority),
            "gpus": submission.resources.gpus,
            "environments": submission.environments,
            "orders": [
                {**order, "environment": each.environment, "eviction_grace": each.eviction_grace}
                for each, order in made
            ],
        }

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        """The step fills it in, from the workers' reports and their own states."""
        return Listing({}, max_array=_MAX_ARRAY)

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        is_for_the_pool = action.verb in (Verb.CANCEL, Verb.START) and not action.nodes
        request = {"kind": action.verb} if is_for_the_pool else orders.request_for(action)
        if request is None:
            raise self.cannot(
                orders.ONLY_THE_LIMIT if action.verb is Verb.MODIFY else "choose a node"
            )
        letters = defaultdict[int, dict[str, list[object]]](dict)
        for each in attempts:
            message = {**request, "job": each.job, "token": each.token}
            if each.worker:
                letters[each.uid].setdefault(each.worker, []).append(message)
        await self._deliver(letters)

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        return {"worker": str(WorkerName.of(attempt.worker).job)} if attempt.worker else {}

    async def close_workers(self, uid: int, workers: Sequence[str]) -> None:
        await self._deliver({uid: {worker: [{"kind": "close"}] for worker in workers}})

    async def _deliver(self, letters: Mapping[int, Mapping[str, list[object]]]) -> None:
        for uid, by_worker in letters.items():
            written = [(worker, encode(messages)) for worker, messages in by_worker.items()]
            layout = self.context.layout(uid)
            try:
                await self.context.agents.call(uid, FILE_DEADLINE, post.deliver, layout, written)
            except AgentError as error:
                raise NoAnswer(f"cannot write to its worker: {error}") from None

    async def fetch_mail(
        self, uid: int, workers: Sequence[str], stored: Sequence[tuple[str, str]]
    ) -> list[Mail]:
        layout, call = self.context.layout(uid), self.context.agents.call
        found = await call(uid, FILE_DEADLINE, post.fetch, layout, list(workers), list(stored))
        return [replace(each, finished=[*filter(_is_sane, each.finished)]) for each in found]


def _is_sane(report: Finished) -> bool:
    """A user can write anything in a report, and the store takes only so large a number."""
    ended, usage = report.exit, report.exit.usage
    numbers = ended.code, ended.signal, usage.max_rss_bytes, usage.cpu_seconds, usage.wall_seconds
    times = ended.at, report.claim.at
    return all(0 <= (each or 0) < _MAX_NUMBER for each in (*numbers, *times))
