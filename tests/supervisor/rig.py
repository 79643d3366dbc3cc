"""The production step and SQL, driven by hand: a test says what each effect comes back with."""

import sqlite3
from itertools import count

from jobd.config import BackendSettings, Cleanup, Config, DurationOrNever
from jobd.drivers.contract import (
    Accepted,
    Capabilities,
    Finished,
    Health,
    Listing,
    NodeSurvey,
    Phase,
    Present,
    Started,
    Verb,
)
from jobd.jobdirs.records import Claim, Exit, Maker, Markers, Ready
from jobd.state import reads
from jobd.state.job import Caller
from jobd.state.schema import upgrade_scripts
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Add, Admitted, BackendOrder, Change, Manage
from jobd.supervisor.common.site import BackendInfo, Site, Traits
from jobd.supervisor.core import Core, Found
from jobd.wire.terms import Policy, Resources

CALLER = Caller(1000, 1000, "ann", admin=True, runs_as=1000)
CLAIM = Claim(Maker.FRAME, host="login")
ACCEPTED = Accepted({"version": 1})
A_LISTING_LATER = 3600.0
QUEUED, BLOCKED = Present(Phase.QUEUED), Present(Phase.BLOCKED)
RUNNING, SUSPENDED = Present(Phase.RUNNING), Present(Phase.SUSPENDED)
VOID = Markers(Claim(Maker.DAEMON), lock_held=False)
USUAL, ANY = Policy(), Resources()
CAN = Capabilities(verbs=frozenset(Verb))
SETTINGS = BackendSettings(
    driver="any", blocked_limit=DurationOrNever(600), node_down_after=DurationOrNever(1e5)
)
RECORDS_STAY = DurationOrNever(1e6)


class Rig:
    def __init__(self, *backends, can=CAN):
        self._can = can
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        self.database.row_factory = sqlite3.Row
        for script in upgrade_scripts(0):
            self.database.executescript(script)
        self.time = 0.0
        self.max_array = 1
        self.survey, self.surveys = NodeSurvey(unlisted=Health.UP), 0
        self._tokens = count()
        self.restart(*backends)

    def restart(self, *backends, seen=QUEUED, **config):
        site = Site(
            host="login",
            boot_id="boot",
            config=Config(cleanup=Cleanup(records=RECORDS_STAY), **config),
            backends={name: self._info(name) for name in backends},
            new_token=lambda: f"t{next(self._tokens)}",
        )
        self.core = Core(site, self.read(reads.snapshot()), self._now())
        self._effects = []
        self.step()
        self.list_all(seen)

    def _info(self, name):
        return BackendInfo(name, SETTINGS, self._can, Traits.of(self._can))

    def _now(self):
        return messages.Now(self.wall, self.time)

    @property
    def wall(self):
        return 1.8e9 + self.time

    def read(self, reading):
        try:
            query = next(reading)
            while True:
                query = reading.send(self.database.execute(*query).fetchall())
        except StopIteration as done:
            return done.value

    def step(self, *inputs, after=0.0):
        self.time += after
        reading = self.core.to_read(inputs)
        found = self.read(reading) if reading else Found()
        writes, effects = self.core.step(inputs, found, self._now())
        for statement, rows in writes:
            self.database.executemany(statement, rows)
        self._effects += effects

    def take(self, kind):
        """The effects of that kind which have not been taken yet."""
        taken = [effect for effect in self._effects if isinstance(effect, kind)]
        self._effects = [effect for effect in self._effects if not isinstance(effect, kind)]
        return taken

    def row(self, job):
        query = """SELECT * FROM jobs LEFT JOIN attempts ON job = id AND attempts.token = jobs.token
                   WHERE id = ?"""
        return self.database.execute(query, (job,)).fetchone()

    def state(self, job):
        return self.row(job)["state"]

    def add(self, backend, policy=USUAL, resources=ANY, **terms):
        spec = Admitted(
            user="ann",
            backend=backend,
            description="d",
            resources=resources,
            policy=policy,
            **terms,
        )
        self.step(request := Add(CALLER, [spec], {"d": "{}"}, {}))
        if request.refusal:
            raise request.refusal
        return request.ids[0][0]

    def ask(self, operation, *jobs, caller=CALLER):
        """As the route does, with hooks and a driver that agree. Returns the request."""
        self.step(preview := Change(caller, operation, jobs, proposals=[]))
        rulings = {each.job: each.resources for each in preview.proposals}
        self.step(request := Change(caller, operation, jobs, rulings=rulings))
        return request

    def change(self, operation, job, caller=CALLER):
        """The backend does whatever it is asked. Returns the job's result."""
        request = self.ask(operation, job, caller=caller)
        self.obey()
        return request.results[job]

    def order(self, asked, backend="one"):
        self.step(request := Manage(BackendOrder(backend, CALLER, asked)))
        return request

    def calls(self):
        """The calls for wishes that have been made, and not taken yet."""
        others = [
            each
            for each in self._effects
            if not isinstance(each, messages.Control)
            or each.action.verb is Verb.CANCEL
            or each.action.signal == "URG"
        ]
        calls = [each for each in self._effects if not any(each is other for other in others)]
        self._effects = others
        return calls

    def obey(self, answer=None):
        """Answers those calls until there are no more, and returns their actions."""
        actions = []
        while calls := self.calls():
            actions += [each.action for each in calls]
            self.step(*(messages.Controlled(each, answer) for each in calls))
        return actions

    def queued(self, backend="one", **terms):
        job = self.add(backend, **terms)
        self.send()
        assert self.state(job) == "queued"
        return job

    def running(self, **terms):
        job = self.queued(**terms)
        self.start(job, CLAIM)
        return job

    def history(self, job, kind):
        query = "SELECT message FROM events WHERE job = ? AND kind = ?"
        return [message for (message,) in self.database.execute(query, (job, kind))]

    def send(self, answer=ACCEPTED):
        """Prepares and submits whatever has been dispatched. Says whether anything had."""
        sent = False
        while preparing := self.take(messages.Prepare):
            for effect in preparing:
                self.step(messages.Prepared(effect, [Ready("inode")] * len(effect.parcel.jobs)))
            for effect in self.take(messages.Submit):
                answers = [answer] * len(effect.parcels)
                self.step(messages.Submitted(effect, answers))
                sent = True
        return sent

    def list_all(self, observation, **listing):
        self.list_each(lambda job: observation, **listing)

    def list_each(self, observe, **listing):
        for effect in self.take(messages.Observe):
            seen = {asked.job: observe(asked.job) for asked in effect.attempts}
            listed = Listing(seen, **{"max_array": self.max_array, **listing})
            survey = self.survey if effect.to_survey(listed) else None
            self.surveys += survey is not None
            self.step(messages.Observed(effect, listed, survey=survey))

    def look(self, observation, markers, after=A_LISTING_LATER):
        """Time passes, and every attempt is listed and read. Returns the inspections."""
        self.step(after=after)
        while self.answer_inspections(markers):
            pass
        self.list_all(observation)
        return self.answer_inspections(markers)

    def answer_inspections(self, found):
        effects = self.take(messages.Inspect)
        for effect in effects:
            self.step(messages.Inspected(effect, [found] * len(effect.inspections)))
        return [inspection for effect in effects for inspection in effect.inspections]

    def start(self, number, claim):
        job = self.core.books.jobs[number]
        report = Started(number, job.attempt.submission.token, claim)
        self.step(messages.Reported(job.backend, report))

    def finish(self, number, **how):
        job = self.core.books.jobs[number]
        report = Finished(number, job.attempt.submission.token, CLAIM, Exit(**how))
        self.step(messages.Reported(job.backend, report))
