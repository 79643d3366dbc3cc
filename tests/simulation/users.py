"""What the site's users and administrators ask for, at random."""

from msgspec.json import decode, encode

from jobd.state.job import After, Caller, Description, Files
from jobd.supervisor.common.requests import Add, Admitted, BackendOrder, Change, Manage
from jobd.wire import management, spec
from jobd.wire.terms import Policy, Resources
from tests.simulation.daemon import BACKEND

CALLER = Caller(1000, 1000, "user", admin=True, runs_as=1000)
DESCRIPTIONS = {"d": encode(Description(name="d", command=("true",), base_env="e")).decode()}
# By the name under which each can be made common.
OPERATIONS = {
    "cancel": (spec.Cancel(), spec.Cancel(), spec.Vacate()),
    "retry": (spec.Retry(),),
    "remove": (spec.Remove(), spec.Remove(), spec.Retry(), spec.Keep(), spec.Keep(off=True)),
    "hold": (
        *(spec.Hold(), spec.Hold(in_queue=True), spec.Release()) * 2,
        spec.SystemHold(in_queue=True),
        spec.SystemRelease(),
    ),
    "reorder": (
        spec.Modify(adjust_priority=1), spec.Modify(priority=5), spec.Modify(priority=9),
        spec.Favor(), spec.Start(),
    ),
    "resize": (
        spec.Modify(cpus=2), spec.Modify(time_limit="100s"), spec.Modify(time_limit="400s"),
        spec.Modify(add_time="10s"),
    ),
    "freeze": (spec.Suspend(), spec.Resume(), spec.Signal("USR1")),
    "abandon": (spec.Abandon(), spec.Cancel(), spec.Vacate()),
}  # fmt: skip
ORDERS = (management.Sweeping(), management.Flush(), management.Drain())


class Users:
    def __init__(self, clock, daemon):
        self.clock, self.random, self.daemon = clock, clock.random, daemon
        self.arrays = []  # The ids of each submission that has been acknowledged.
        self._kinds = [*OPERATIONS, *(kind for kind in clock.often * 4 if kind in OPERATIONS)]

    def act(self):
        random, clock = self.random, self.clock
        if not clock.faulty:
            return
        if not self.arrays or random.random() < 0.3:
            self.daemon.ask(Add(CALLER, [self._spec()], DESCRIPTIONS, {"e": b"{}"}))
        else:
            recent = [job for ids in self.arrays[-random.choice((1, 2, 6, 100)) :] for job in ids]
            jobs = sorted(random.sample(recent, min(len(recent), random.randint(1, 12))))
            # Two clients can ask at the same moment.
            operations = OPERATIONS[random.choice(self._kinds)]
            for _ in range(random.choice((1, 1, 2))):
                self.change(random.choice(operations), jobs)
        if clock.fault("retry under a queued dependent", 0.03):
            rows = self.daemon.database.execute("SELECT after FROM jobs WHERE state = 'queued'")
            afters = sorted({after for (after,) in rows if after})[:3]
            self.change(
                spec.Retry(), [decode(each, type=After).spans()[0].first for each in afters]
            )
        if clock.fault("order for the whole backend", 0.004):
            self.order(random.choice(ORDERS))
            clock.after(random.uniform(1, 60), self._lift_order)
        clock.after(random.uniform(0, 4), self.act)

    def change(self, operation, jobs):
        """As the route does, with hooks and a driver that agree to everything."""

        def approved(preview):
            rulings = {each.job: each.resources for each in preview.proposals}
            self.daemon.ask(Change(CALLER, operation, jobs, rulings=rulings))

        if isinstance(operation, spec.Resize):
            self.daemon.ask(Change(CALLER, operation, jobs, proposals=[]), then=approved)
        elif jobs:
            self.daemon.ask(Change(CALLER, operation, jobs))

    def removal_begun(self, users):
        """`users` are the jobs that work in a directory that is going."""
        if users and self.clock.fault("retry during a removal", 0.06):
            self.change(spec.Retry(), sorted(set(users)))

    def heard_of(self, added):
        self.arrays.append(added.ids[0])

    def order(self, asked, backend=BACKEND):
        self.daemon.ask(Manage(BackendOrder(backend, CALLER, asked)))

    def _lift_order(self):
        if self.clock.faulty:
            self.order(management.ResumeBackend())

    def _spec(self):
        choose, after, uses = self.random.choice, None, ()
        if self.arrays and self.random.random() < (
            0.7 if "dependency" in self.clock.often else 0.2
        ):
            ids, other = choose(self.arrays[-4:]), choose(choose(self.arrays))
            text = choose((f"{choose(ids)}", f"{ids[0]}-{ids[:3][-1]}", f"{ids[0]},{other}"))
            after = After(**{choose(("success", "any_end")): text})
        if self.arrays and self.clock.fault("job in another's directory", 0.05):
            uses = tuple(choose(self.arrays[-2:])[:3])
        return Admitted(
            user=choose(("ann", "bob")),
            backend=BACKEND,
            description="d",
            resources=Resources(time_limit=choose((None, 40.0)), nodes=choose((None, None, 2, 3))),
            policy=Policy(retries=choose((0, 0, 1)), preemptible=choose((False, True)), grace=10),
            priority=choose((0, 0, 1)),
            after=after,
            indices=list(
                range(choose((1, 3, 10, 30)) * (10 if "big array" in self.clock.often else 1))
            ),
            limit=choose((None, None, None, 5)),
            uses=uses,
            files=Files(choose((1, 2, 3)) * self.clock.fault("job with files", 0.2)),
        )
