"""The production step and SQL, with effects that act on the simulated world."""

import math
import sqlite3
from itertools import count

from jobd.config import BackendSettings, Cleanup, Config, Duration, DurationOrNever
from jobd.drivers.contract import Action, Capabilities, Tracked, Verb
from jobd.jobdirs.records import Trouble
from jobd.state import reads
from jobd.state.schema import upgrade_scripts
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Add, Change
from jobd.supervisor.common.site import BackendInfo, Site
from jobd.supervisor.core import Core, Found
from tests.simulation.disk import CACHE_TIME

BACKEND = "cluster"


class Daemon:
    def __init__(self, clock, disk, batch, on_commit):
        self.clock, self.disk, self.batch, self.on_commit = clock, disk, batch, on_commit
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        self.database.row_factory = sqlite3.Row
        for script in upgrade_scripts(0):
            self.database.executescript(script)
        tokens, choose = count(), clock.random.choice
        settings = BackendSettings(
            driver="simulated",
            poll_interval=Duration(choose((5, 30))),
            settle=Duration(1.5 * CACHE_TIME),
            shared_locks=disk.locks_cross,
            node_down_after=DurationOrNever(choose((math.inf, math.inf, 600))),
            max_active=choose((40, 5000, 5000)),
        )
        self.site = Site(
            host="login",
            boot_id="boot",
            backends={BACKEND: BackendInfo(BACKEND, settings, Capabilities())},
            config=Config(
                cleanup=Cleanup(
                    succeeded=DurationOrNever(choose((0, 60))), failed=DurationOrNever(0)
                )
            ),
            new_token=lambda: f"t{next(tokens)}",
        )
        self.core = None
        self.start()

    def read(self, reading):
        try:
            query = next(reading)
            while True:
                query = reading.send(self.database.execute(*query).fetchall())
        except StopIteration as done:
            return done.value

    def start(self):
        self.core = Core(self.site, self.read(reads.snapshot()), self.clock.read())
        self._inbox, self._step_at = [], math.inf
        self._wake(self.clock.now)

    def crash(self, away=0.0):
        if self.core is not None:
            self.core = None
            self.clock.after(away + self.clock.delay(1), self.start)

    def post(self, item, core):
        """A result is lost if the daemon that asked for it has died."""
        if core is not None and core is self.core:
            self._inbox.append(item)
            self._wake(self.clock.now + 0.1)

    def _wake(self, when):
        if when < self._step_at:
            self._step_at = when
            self.clock.after(max(0.0, when - self.clock.now) + 1e-6, self._step, self.core, when)

    def _step(self, core, due):
        if core is not self.core or due != self._step_at:
            return None
        inputs, self._inbox, self._step_at = self._inbox, [], math.inf
        needs = core.needs(inputs)
        writes, effects = core.step(
            inputs, self.read(needs) if needs else Found(), self.clock.read()
        )
        if writes:
            if self.clock.fault("failed commit", 0.005):
                return self.crash()
            self.database.execute("BEGIN")
            for statement, rows in writes:
                self.database.executemany(statement, rows)
            self.database.execute("COMMIT")
            self.on_commit([item for item in inputs if isinstance(item, Add | Change)])
        for effect in effects:
            if self.clock.fault("crash between a commit and its effect", 0.002):
                return self.crash()
            if not isinstance(effect, messages.Measure | messages.Watch | messages.Logged):
                # Like a real command, it goes on even if the daemon dies.
                self.clock.after(self.clock.delay(0.05), self._perform, effect, core)
        return self._wake(core.books.timers.earliest())

    def _perform(self, effect, core):
        if (result := self._result(effect)) is not None:
            self.clock.after(self.clock.delay(0.05), self.post, result, core)

    def _result(self, effect):
        match effect:
            case messages.Prepare(_, parcel):
                return messages.Prepared(effect, self.disk.prepare(parcel))
            case messages.Submit(_, parcels):
                return messages.Submitted(effect, [*map(self.batch.submit, parcels)])
            case messages.Observe(_, attempts):
                listing = self.batch.observe(attempts)
                survey = self.batch.survey() if effect.to_survey(listing) else None
                return messages.Observed(effect, listing, survey=survey)
            case messages.Inspect(_, _, inspections):
                return messages.Inspected(effect, self.disk.inspect(inspections))
            case messages.Control(_, Action(Verb.CANCEL), attempts):
                return messages.Controlled(effect, self.batch.cancel(attempts))
            case messages.CancelStrays(_, strays):
                self.batch.cancel([Tracked(0, stray.token, stray.slot, 0) for stray in strays])
            case messages.Discard():
                return messages.Discarded(effect, None)
            case messages.FindExpired(cutoffs, limit):
                return messages.Expired(*self.read(reads.expired(cutoffs, limit)))
            case messages.Remove(jobs):
                allowed, refused = self.read(reads.removable(jobs))
                results = {job: Trouble(why) for job, why in refused.items()}
                return messages.Removed(results | {r.job: self.disk.remove(r.job) for r in allowed})
        return None
