"""One simulated life of a site: users, faults, and the judge. A seed replays exactly."""

from jobd.drivers.contract import Ending
from jobd.state.job import After, Caller
from jobd.supervisor.common.requests import Add, Admitted, Change, Manage, NodesDead
from jobd.wire import spec
from jobd.wire.terms import Policy, Resources
from tests.simulation.batch import Batch
from tests.simulation.clock import Clock, Violation
from tests.simulation.daemon import BACKEND, Daemon
from tests.simulation.disk import Disk

FAULTY_FOR = 300.0
ADMINISTRATORS_DELAY = 700.0
TIME_TO_SETTLE = 20_000.0
CALLER = Caller(1000, 1000, "user", admin=True, runs_as=1000)
OPERATIONS = (
    *(spec.Cancel(), spec.Vacate()) * 3,
    *(spec.Hold(), spec.Release(), spec.Retry(), spec.Remove()) * 2,
    spec.Keep(),
    spec.Keep(off=True),
    spec.Modify(adjust_priority=1),
    spec.Modify(cpus=2),
    spec.Favor(),
)


class World:
    def __init__(self, seed, often=()):
        """`often` names faults that are to be very common."""
        self.clock = Clock(seed, often)
        self.random = self.clock.random
        self.disk = Disk(self.clock, locks_cross=self.random.random() < 0.6)
        self.batch = Batch(self.clock, self.disk)
        self.daemon = Daemon(self.clock, self.disk, self.batch, self._committed)
        self.acknowledged = []
        self.cancelled = set()
        self._after = {}
        self._judged = 0

    def run(self, time_to_settle=TIME_TO_SETTLE):
        """Raises Violation, or returns once every job has settled."""
        clock = self.clock
        clock.after(0, self._user)
        clock.after(0, self._mishap)
        while clock.now < FAULTY_FOR:
            clock.advance()
        clock.faulty = False
        while self._unsettled():
            if clock.now > time_to_settle:
                raise Violation(f"these never settled: {[tuple(row) for row in self._unsettled()]}")
            held = [row[0] for row in self._query("SELECT id FROM jobs WHERE holds")]
            self.daemon.post(Change(CALLER, spec.Release(), held), self.daemon.core)
            if clock.now > FAULTY_FOR + ADMINISTRATORS_DELAY:
                self._declare_dead(self._nodes_that_need_a_word())
            pause = clock.now + 30
            while clock.now < pause:
                clock.advance()
        stored = {row[0] for row in self._query("SELECT id FROM jobs")}
        if lost := set(self.acknowledged) - stored:
            raise Violation(f"acknowledged jobs were lost: {lost}")
        return self

    def events(self):
        return [tuple(row) for row in self._query("SELECT * FROM events")]

    def _query(self, query, *parameters):
        return self.daemon.database.execute(query, parameters).fetchall()

    def _unsettled(self):
        return self._query(
            """SELECT id, state, reason FROM jobs
               WHERE ended_at IS NULL OR workdir_state = 'removing' LIMIT 5"""
        )

    def _user(self):
        random = self.random
        if not self.acknowledged or random.random() < 0.3:
            before = [random.choice(self.acknowledged)] if self.acknowledged else []
            after = None
            if before and random.random() < 0.2:
                after = After(**{random.choice(("success", "any_end")): str(before[0])})
                self._after[after] = before
            request = Add(CALLER, [self._spec(after)], {"d": "{}"}, {}, related=before)
        else:
            recent = self.acknowledged[-random.choice((10, 60, 1000)) :]
            jobs = sorted(random.sample(recent, min(len(recent), random.randint(1, 12))))
            operation = random.choice(OPERATIONS)
            awaited = [job for before in self._after.values() for job in before]
            request = Change(CALLER, operation, jobs, awaited if operation == spec.Retry() else ())
        self.daemon.post(request, self.daemon.core)
        if self.clock.faulty:
            self.clock.after(random.uniform(0, 4), self._user)

    def _spec(self, after):
        choose = self.random.choice
        return Admitted(
            user=choose(("ann", "bob")),
            backend=BACKEND,
            description="d",
            resources=Resources(
                time_limit=choose((None, None, 40.0)), nodes=choose((None, None, 2, 3))
            ),
            policy=Policy(retries=choose((0, 0, 1)), preemptible=choose((False, True)), grace=10),
            priority=choose((0, 0, 1)),
            after=after,
            indices=list(range(choose((1, 3, 10, 30)))),
            limit=choose((None, None, None, 5)),
        )

    def _mishap(self):
        clock = self.clock
        if clock.fault("crash", 0.05):
            self.daemon.crash()
        if clock.fault("long absence", 0.003):
            self.daemon.crash(away=self.random.uniform(60, 300))
        if clock.fault("outage", 0.02):
            self._for_a_while(self.batch, "answering")
        if clock.fault("lasting false gone", 0.01):
            self._for_a_while(self.batch, "lying", True)
        if clock.fault("unmounted jobs_dir", 0.01):
            self._for_a_while(self.disk, "mounted")
        if clock.fault("node cut off", 0.03):
            self.batch.cut_node(self.batch.nodes.choose(1))
        if clock.fault("node cut off under a rank", 0.02):
            self.batch.cut_node(self.batch.later_nodes())
        if clock.fault("cut that the daemon misses", 0.005) and self.daemon.core is not None:
            self.daemon.crash(away=self.batch.cut_node(self.batch.later_nodes()))
        if clock.fault("crashed node", 0.02):
            self.batch.crash_node()
        if clock.fault("early word on a dead node", 0.1):
            self._declare_dead([node for node in self.batch.nodes.all.values() if node.off])
        if clock.fault("cancel from outside", 0.05):
            self.batch.kill_from_outside(Ending.CANCELLED)
        if clock.fault("eviction", 0.05):
            self.batch.kill_from_outside(Ending.PREEMPTED)
        if clock.fault("clock jump", 0.02):
            clock.offset += self.random.uniform(-1e4, 1e4)
        clock.after(5, self._mishap)

    def _nodes_that_need_a_word(self):
        """Those of stuck jobs, unless the batch system has shown that they have rebooted since."""
        nodes = self.batch.nodes
        stuck = self._query(
            """SELECT value, listed_start FROM jobs
               JOIN attempts ON job = jobs.id AND attempts.token = jobs.token, json_each(nodes)
               WHERE jobs.ended_at IS NULL AND jobs.reason IN ('node-down', 'lock-held')"""
        )
        can_prove = nodes.shows_boots and not nodes.hidden
        return [
            node
            for node, start in ((nodes.all[name], start) for name, start in stuck)
            if nodes.hidden or node.down or node.boots > 1
            if not (can_prove and start and node.booted_at > start)
        ]

    def _declare_dead(self, nodes):
        for node in nodes:
            self.batch.power_off(node, for_good=True)
        self.daemon.post(Manage(NodesDead(BACKEND, [n.name for n in nodes])), self.daemon.core)

    def _for_a_while(self, part, condition, value=False):
        setattr(part, condition, value)
        self.clock.after(self.random.uniform(1, 100), setattr, part, condition, not value)

    # The judge

    def _committed(self, requests):
        for request in requests:
            if isinstance(request, Add):
                self.acknowledged += request.answer[0]
            elif isinstance(request.operation, spec.Cancel):
                self.cancelled.update(request.jobs)
            elif isinstance(request.operation, spec.Retry):
                self.batch.retried.update(request.jobs)
        endings = self._query(
            """SELECT seq, events.job, attempt, state, events.reason, exit_code,
                   (SELECT retention FROM jobs WHERE id = events.job)
               FROM events
               LEFT JOIN attempts
                   ON attempts.job = events.job AND number = attempt AND claimed_by = 'job'
               WHERE seq > ? AND kind = 'state'
                   AND state IN ('succeeded', 'failed', 'cancelled')""",
            self._judged,
        )
        for seq, job, number, state, reason, *rest in endings:
            self._judged = seq
            if lie := self._lie_in(job, number, state, reason, *rest):
                raise Violation(f"job {job} is said to have {state} ({reason}), but {lie}")

    def _lie_in(self, job, number, state, reason, code, retention):
        if self.disk.processes.get(job):
            return "it is still running"
        run = next((run for run in self.batch.runs[job] if run.number == number), None)
        exited = run and run.exit
        if code != (exited.code if exited else None):
            return f"its exit code is given as {code}, for {exited}"
        if state == "succeeded" and not (run and run.did_its_work):
            return f"it ended with {exited}"
        if state != "succeeded" and run and run.did_its_work and not self.batch.disputes(run):
            return "it had exited cleanly"
        if reason == "requested" and job not in self.cancelled:
            return "nobody asked for that"
        unfinished = exited and (exited.stopped or exited.noticed or exited.code == 75)
        if reason == "requested" and exited and not unfinished and not self.batch.disputes(run):
            return "it had exited before the cancel"
        if run and run.did_its_work and retention == "cancelled":
            return "it had done its work, which is to be deleted"
        if reason == "external" and job not in self.batch.cancelled_outside:
            return "nobody cancelled it there"
        return None
