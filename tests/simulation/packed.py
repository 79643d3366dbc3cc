"""A simulated site whose users' jobs run in workers."""

from msgspec.structs import replace

from jobd.config import Duration
from jobd.drivers.contract import (
    Accepted,
    Capabilities,
    DriverError,
    Hiring,
    Listing,
    NoAnswer,
)
from jobd.drivers.local.orders import VERBS
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.common.site import BackendInfo, Traits
from jobd.wire import management, spec
from jobd.wire.terms import Policy, Resources
from tests.simulation.clock import Violation
from tests.simulation.daemon import BACKEND, Daemon
from tests.simulation.judge import Judge
from tests.simulation.ports import Call
from tests.simulation.users import CALLER, DESCRIPTIONS, Users
from tests.simulation.workers import MARGIN, SIZE, Cluster, Worker
from tests.simulation.world import World

PACKED = "packed"
MOST_WORKERS = 4
_UNSTARTED_FAILURES = ("dependency", "rejected")
CAN = Capabilities(
    verbs=VERBS,
    worker=Hiring(on=BACKEND, size=SIZE, most=MOST_WORKERS, most_queued=2, margin=MARGIN),
)


class Post:
    """Stands for the driver."""

    capabilities = CAN

    def __init__(self, cluster):
        self._cluster = cluster

    def slots_for(self, indices):
        return None

    async def submit(self, submissions):
        await Call(self._deliver, [(each.worker, Worker.take, each) for each in submissions])
        return [Accepted({"version": 1})] * len(submissions)

    async def observe(self, attempts):
        return Listing({}, max_array=1000)

    async def control(self, action, attempts):
        orders = [(e.worker, Worker.control, action, (e.job, e.token)) for e in attempts]
        await Call(self._deliver, orders, outlives_the_daemon=False)

    async def close_workers(self, uid, workers):
        await Call(self._deliver, [(worker, Worker.close) for worker in workers])

    async def fetch_mail(self, uid, workers, stored):
        return await Call(self._fetch, workers, set(stored))

    def _deliver(self, orders):
        if not self._cluster.disk.mounted:
            raise NoAnswer("not mounted")
        for order in orders:
            self._cluster.write(*order)
        if self._cluster.clock.fault("lost answer about a letter", 0.02):
            raise NoAnswer("timed out")

    def _fetch(self, workers, stored):
        if not self._cluster.disk.mounted:
            raise DriverError("not mounted")
        return self._cluster.fetch(workers, stored)


class PackingDaemon(Daemon):
    frailty = 0.1  # It takes so many more steps that it would seldom live to see a silence out.

    def _backends(self, settings):
        own = replace(settings, driver="workers", min_poll_interval=Duration(0.5))
        info = BackendInfo(PACKED, own, CAN, Traits.of(CAN))
        return [*super()._backends(settings), (info, Post(self.batch))]

    async def _hire(self, asked):
        if self.clock.fault("refused worker", 0.03):
            return "a hook refuses it"
        worker = Admitted(
            user="ann", backend=BACKEND, description="d", policy=Policy(), serves=PACKED,
            resources=replace(SIZE, group=asked.owner.group),
        )  # fmt: skip
        request = Add(CALLER, [worker] * asked.count, DESCRIPTIONS, {"e": b"{}"})
        return await Call(self.ask, request, outlives_the_daemon=False)


class PackingUsers(Users):
    def order(self, asked):
        lifts = isinstance(asked, management.ResumeBackend)
        for backend in (BACKEND, PACKED) if lifts else [self.random.choice((BACKEND, PACKED))]:
            super().order(asked, backend)

    def heard_of(self, added):
        if not added.specs[0].serves or self.clock.fault("user who meddles with a worker", 0.1):
            super().heard_of(added)

    def _spec(self):
        choose = self.random.choice
        resources = Resources(
            cpus=choose((1, 1, 1, 2, 8)),
            time_limit=choose((None, None, 40.0, 200.0)),
            group=choose((None, None, 7)),  # Which makes for a second owner.
        )
        return replace(super()._spec(), backend=PACKED, resources=resources)

    def change(self, operation, jobs):
        # A driver would refuse more time than a worker has.
        if not (isinstance(operation, spec.Modify) and operation.time_limit == "400s"):
            super().change(operation, jobs)


class PackingJudge(Judge):
    def committed(self, requests, answered):
        workers = self._query("SELECT id FROM jobs WHERE serves NOT NULL AND ended_at IS NULL")
        self._cancelled.update(job for (job,) in workers)  # jobd itself may cancel those.
        super().committed(requests, answered)
        if len({job for (job,) in workers} - self.batch.retried) > MOST_WORKERS:
            raise Violation("there are more workers than max_workers")

    def _sent(self, job):
        super()._sent(job)
        [(number, used)] = self._query("SELECT number, retries_used FROM jobs WHERE id = ?", job)
        if max(number - 1, used) > len(self.batch.runs[job]):
            raise Violation(f"job {job} has spent a retry on an attempt that never started")

    def _lie_in(self, job, number, state, reason, *rest):
        [(is_a_worker,)] = self._query("SELECT serves FROM jobs WHERE id = ?", job)
        has_run = any(run.number == number for run in self.batch.runs[job])
        if state == "failed" and not (is_a_worker or has_run or reason in _UNSTARTED_FAILURES):
            return "it had not started, and could have moved to another worker"
        return super()._lie_in(job, number, state, reason, *rest)

    def _told_to_end(self, job, reason, notice):
        """jobd hears late of a suspension in a worker, so it cannot count the time exactly."""

    def _given_a_limit(self, jobs, limit):
        """A letter has been written by then, but need not have been read."""


class PackedWorld(World):
    parts = Cluster, PackingJudge, PackingDaemon, PackingUsers

    def _mishap(self):
        super()._mishap()
        workers = [each for each in self.batch.workers.values() if each.is_well and each.tasks]
        if workers and self.clock.fault("frozen worker", 0.03):
            worker = self.random.choice(workers)
            worker.frozen = True
            self.clock.after(self.random.uniform(1, 200), setattr, worker, "frozen", False)
        if workers and self.clock.fault("worker that loses the file system", 0.02):
            self._for_a_while(self.random.choice(workers), "has_files")

    def _check_agreement(self, deadline):
        """A wish can wait for a worker, so the batch system cannot be made to stand still."""
        self._pass(60)
        self.judge.require_no_extra_signals()

    def _let_everything_go(self):
        super()._let_everything_go()
        orphans = self._query(
            """SELECT jobs.id FROM jobs JOIN submissions USING (token)
               JOIN jobs AS its ON its.id = CAST(worker AS INTEGER)
               WHERE jobs.ended_at IS NULL AND its.state = 'abandoned'"""
        )
        for operation in (spec.Cancel(), spec.Abandon()):
            self.users.change(operation, [job for (job,) in orphans])
