"""One simulated life of a site: its faults, and the calm after them. A seed replays exactly."""

from jobd.drivers.contract import Ending
from jobd.supervisor.common.requests import Add, Manage, NodesDead
from jobd.wire import management, spec
from tests.simulation.batch import Batch
from tests.simulation.clock import Clock, Violation
from tests.simulation.daemon import BACKEND, Daemon
from tests.simulation.disk import Disk
from tests.simulation.judge import LISTING_TIME, Judge
from tests.simulation.users import ORDERS, Users

FAULTY_FOR = 300.0
ADMINISTRATORS_DELAY = 700.0
TIME_TO_SETTLE = 20_000.0


class World:
    parts = Batch, Judge, Daemon, Users

    def __init__(self, seed, often=()):
        """`often` names faults that are to be very common."""
        self.clock = Clock(seed, often)
        self.random = self.clock.random
        self.disk = Disk(self.clock, locks_cross=self.random.random() < 0.6)
        batch, judge, daemon, users = self.parts
        self.batch = batch(self.clock, self.disk)
        self.judge = judge(self.clock, self.disk, self.batch, self._query)
        self.daemon = daemon(self.clock, self.disk, self.batch, self._committed)
        self.users = users(self.clock, self.daemon)
        self.disk.on_removal = self.users.removal_begun
        self.acknowledged = self.judge.acknowledged

    def run(self, time_to_settle=TIME_TO_SETTLE):
        """Raises Violation, or returns once every job has settled."""
        clock = self.clock
        clock.after(0, self.users.act)
        clock.after(0, self._mishap)
        self._pass(FAULTY_FOR)
        if clock.fault("order that still stands", 0.06):
            self.users.order(self.random.choice(ORDERS[:2]))
        clock.faulty = False
        self._check_agreement(time_to_settle)
        while self._unsettled():
            if clock.now > time_to_settle:
                raise Violation(f"these never settled: {[tuple(row) for row in self._unsettled()]}")
            self._let_everything_go()
            if clock.now > FAULTY_FOR + ADMINISTRATORS_DELAY:
                self._declare_dead(self._nodes_that_need_a_word())
            self._pass(30)
        stored = {row[0] for row in self._query("SELECT id FROM jobs")}
        if lost := set(self.acknowledged) - stored:
            raise Violation(f"acknowledged jobs were lost: {lost}")
        return self

    def _pass(self, seconds):
        until = self.clock.now + seconds
        while self.clock.now < until:
            self.clock.advance()

    def _check_agreement(self, deadline):
        """The batch system stands still while jobd sends its last controls and sees them done."""
        self.batch.still = True
        while self.clock.now < deadline and not (
            self.daemon.core and self.batch.answering and self.disk.mounted and not self.batch.lying
            and not self._query("SELECT id FROM jobs WHERE wishes NOT NULL")
        ):  # fmt: skip
            self._pass(5)
        self._pass(LISTING_TIME + self.daemon.site.backends[BACKEND].settings.poll_interval + 15)
        self.batch.move_again()
        self.judge.require_agreement()

    def _let_everything_go(self):
        def jobs(condition):
            query = f"SELECT id FROM jobs WHERE ended_at IS NULL AND {condition}"
            return [job for (job,) in self._query(query)]

        self.users.order(management.ResumeBackend())
        self.users.change(spec.SystemRelease(), jobs("holds & 2"))
        self.users.change(spec.Release(), jobs("holds & 1"))
        self.users.change(spec.Resume(), jobs("state IN ('suspended', 'vacating')"))

    def _committed(self, requests, answered):
        self.judge.committed(requests, answered)
        for request in answered:
            if isinstance(request, Add) and request.ids:
                self.users.heard_of(request)

    def events(self):
        return [tuple(row) for row in self._query("SELECT * FROM events")]

    def _query(self, query, *parameters):
        return self.daemon.database.execute(query, parameters).fetchall()

    def _unsettled(self):
        return self._query(
            """SELECT id, state, reason FROM jobs AS its
               WHERE ended_at IS NULL OR workdir_state = 'removing' AND NOT EXISTS (
                   SELECT * FROM uses JOIN jobs ON id BETWEEN first_job AND last_job
                   WHERE workdir_of = its.id AND state = 'abandoned')
               LIMIT 5"""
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
        if clock.fault("suspension from outside", 0.03):
            self.batch.controls.meddle("suspend")
        if clock.fault("limit extended from outside", 0.03):
            self.batch.controls.meddle("extend")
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
        self.daemon.ask(Manage(NodesDead(BACKEND, [node.name for node in nodes])))

    def _for_a_while(self, part, condition, value=False):
        setattr(part, condition, value)
        self.clock.after(self.random.uniform(1, 100), setattr, part, condition, not value)
