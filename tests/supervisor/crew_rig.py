"""A rig with a workers backend. Its surroundings answer by themselves, as a test has set them."""

from collections import defaultdict

from msgspec.structs import replace

from jobd.config import Duration
from jobd.drivers.contract import Capabilities, Finished, Gone, Hiring, Mail, Started
from jobd.drivers.local.orders import VERBS
from jobd.jobdirs.records import Claim, Exit, Maker, Markers, Ready
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.common.site import BackendInfo, Traits
from jobd.wire.terms import Resources
from tests.supervisor.rig import ACCEPTED, CALLER, CLAIM, QUEUED, RUNNING, SETTINGS, USUAL, Rig

SIZE = Resources(cpus=2, time_limit=1000.0)
TERMS = Hiring(on="hpc", size=SIZE, most=3, most_queued=2, margin=100)
_BY_A_RUNNER = Claim(Maker.RUNNER, host="n1")
_QUICK = replace(SETTINGS, poll_interval=Duration(1), min_poll_interval=Duration(0.05))


class CrewRig(Rig):
    def __init__(self, **terms):
        self.terms = replace(TERMS, **terms)
        self.refusal = None  # Of admission, for workers.
        self.answer = ACCEPTED  # Of the batch system.
        self.hires, self.closed, self.parcels = [], [], []
        self.listed = defaultdict(lambda: QUEUED)  # By a worker's id.
        self.markers = {}  # By job and token.
        self.speaking = {}  # For a worker that sends reports, when its time runs out.
        self.letters = defaultdict(list)
        super().__init__("hpc", "packed")

    def _info(self, name):
        can = Capabilities(verbs=VERBS, worker=self.terms) if name == "packed" else self._can
        return BackendInfo(name, _QUICK, can, Traits.of(can))

    def reload(self, **config):
        self.restart("hpc", "packed", **config)

    def list_all(self, observation, **listing):
        self.list_each(self.listed.__getitem__)

    # What a test does

    def submit(self, count=1, policy=USUAL, resources=None, **terms):
        resources = resources or Resources()
        first = self.add("packed", policy, resources, indices=range(count), **terms)
        self.run()
        return list(range(first, first + count))

    def run(self, seconds=1.0, pace=0.25):
        for _ in range(round(seconds / pace)):
            self.step(after=pace)
            self._answer_everything()

    def boot(self, *workers):
        for worker in workers:
            self.listed[worker], self.speaking[worker] = RUNNING, self.time + SIZE.time_limit
            self.markers[self._key(worker)] = Markers(CLAIM)
        self.run(2)

    def end(self, worker, exited, outcome=None):
        self.speaking.pop(worker, None)
        self.listed[worker] = Gone(outcome)
        self.markers[self._key(worker)] = Markers(CLAIM, False, exited)
        self.run(2)

    def tell(self, worker, **news):
        self.letters[worker].append(news)
        self.run(1.5)

    def begin(self, *jobs):
        for job in jobs:
            self.markers[self._key(job)] = Markers(_BY_A_RUNNER)
            started = Started(*self._key(job), _BY_A_RUNNER)
            self.letters[self.worker_of(job)].append({"started": [started]})
        self.run(1.5)

    def complete(self, *jobs, **how):
        for job in jobs:
            finished = Finished(*self._key(job), _BY_A_RUNNER, Exit(**{"code": 0, **how}))
            self.letters[self.worker_of(job)].append({"finished": [finished]})
        self.run(1.5)

    def leave_marker(self, job, exited):
        self.markers[self._key(job)] = Markers(_BY_A_RUNNER, False, exited)

    # What it sees

    def workers(self):
        query = "SELECT id FROM jobs WHERE serves NOT NULL AND ended_at IS NULL"
        return [job for (job,) in self.database.execute(query)]

    def worker_of(self, job):
        query = "SELECT CAST(worker AS INTEGER) FROM submissions WHERE token = ?"
        found = self.database.execute(query, (self.row(job)["token"],)).fetchone()
        return found and found[0]

    def why(self, job):
        return self.core.backends["packed"].why(self.core.books.jobs[job])

    def _key(self, job):
        return job, self.row(job)["token"]

    # The surroundings

    def _answer_everything(self):
        for effect in self.take(messages.Hire):
            self._hire(effect)
        for effect in self.take(messages.Prepare):
            self.step(messages.Prepared(effect, [Ready("inode")] * len(effect.parcel.jobs)))
        for effect in self.take(messages.Submit):
            answer = self.answer if effect.backend == "hpc" else ACCEPTED
            self.parcels += effect.parcels
            self.step(messages.Submitted(effect, [answer] * len(effect.parcels)))
        for effect in self.take(messages.FetchMail):
            mail = [letter for name in effect.workers for letter in self._mail(name)]
            self.step(messages.MailFetched(effect, mail))
        for effect in self.take(messages.CloseWorkers):
            self.closed += [int(name.partition("-")[0]) for name in effect.workers]
        for effect in self.take(messages.Control):
            if effect.backend == "hpc":
                unstarted = [e.job for e in effect.attempts if self.listed[e.job] is not RUNNING]
                self.listed |= dict.fromkeys(unstarted, Gone())
            self.step(messages.Controlled(effect, None))
        self.list_all(None)
        for effect in self.take(messages.Inspect):
            self.step(messages.Inspected(effect, [*map(self._inspect, effect.inspections)]))
        self.take(messages.Measure | messages.Logged)

    def _hire(self, effect):
        self.hires.append(self.time)
        if self.refusal is None:
            worker = Admitted(
                user="ann", backend="hpc", description="d", policy=USUAL, serves="packed",
                resources=replace(self.terms.size, group=effect.owner.group),
            )  # fmt: skip
            self.step(Add(CALLER, [worker] * effect.count, {"d": "{}"}, {}))
        self.step(messages.Hired(effect, self.refusal))

    def _mail(self, name):
        worker = int(name.partition("-")[0])
        letters = self.letters.pop(worker, [{}] * (worker in self.speaking))
        remaining = self.speaking[worker] - self.time if worker in self.speaking else None
        return [Mail(worker=name, **{"remaining": remaining, **news}) for news in letters]

    def _inspect(self, asked):
        if asked.take_claim:
            self.markers.setdefault((asked.job, asked.token), Markers(Claim(Maker.DAEMON)))
        found = self.markers.get((asked.job, asked.token), Markers())
        return replace(found, lock_held=False if asked.probe_lock else None)
