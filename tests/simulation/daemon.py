"""The production step, SQL and effects, on the simulated clock and with the simulated world."""

import math
import sqlite3
from functools import cache, partial
from itertools import count

from jobd.config import BackendSettings, Cleanup, Config, Duration, DurationOrNever
from jobd.drivers.contract import DriverError, Verb
from jobd.jobdirs.layout import Layout
from jobd.places.place import Here, Places
from jobd.state import reads
from jobd.state.schema import upgrade_scripts
from jobd.supervisor.common import messages
from jobd.supervisor.common.requests import Request
from jobd.supervisor.common.site import BackendInfo, Site
from jobd.supervisor.core import Core, Found
from jobd.supervisor.io.effects import Effects
from tests.simulation import ports
from tests.simulation.clock import Violation
from tests.simulation.disk import CACHE_TIME

BACKEND = "cluster"
_NEED_NO_WORLD = messages.Measure | messages.Watch | messages.Logged | messages.Answer


class Daemon:
    frailty = 1.0  # This scales the chance of a crash at each commit and effect.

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
            blocked_limit=DurationOrNever(choose((math.inf, 200))),
            max_active=choose((40, 5000, 5000)),
        )
        backends = self._backends(settings)
        self.site = Site(
            host="login",
            boot_id="boot",
            backends={info.name: info for info, _ in backends},
            config=Config(
                cleanup=Cleanup(
                    succeeded=DurationOrNever(choose((0, 60))), failed=DurationOrNever(0)
                )
            ),
            new_token=lambda: f"t{next(tokens)}",
        )
        files, nobody = ports.Files(disk), ports.Nobody()
        here = Here(files, cache(partial(Layout, "/jobs", "stamp")))
        here.lookout = files
        self._effects = Effects(
            ports.Store(self.read), self._places(here), {info.name: its for info, its in backends},
            nobody, nobody, self._hire,
        )  # fmt: skip
        self.core = None
        self.start()

    def _backends(self, settings):
        """Each with its driver."""
        return [(BackendInfo(BACKEND, settings, ports.CAN), ports.Driver(self.batch))]

    def _places(self, place):
        return Places(place)

    async def _hire(self, asked):
        raise Violation("a worker was asked for, on a site that has none")

    def read(self, reading):
        try:
            query = next(reading)
            while True:
                query = reading.send(self.database.execute(*query).fetchall())
        except StopIteration as done:
            return done.value

    def start(self):
        self.core = Core(self.site, self.read(reads.snapshot()), self.clock.read())
        self._inbox, self._step_at, self._clients = [], math.inf, {}
        self._calls = 0  # For wishes, and under way.
        self._wake(self.clock.now)

    def crash(self, away=0.0):
        if self.core is not None:
            self.core = None
            self.disk.being_removed.clear()
            self.clock.after(away + self.clock.delay(1), self.start)

    def ask(self, request, then=None):
        """`then` gets the request once it has been answered."""
        self._clients[request] = then
        self.post(request, self.core)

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
        reading = core.to_read(inputs)
        writes, effects = core.step(
            inputs, self.read(reading) if reading else Found(), self.clock.read()
        )
        answered = [each.request for each in effects if isinstance(each, messages.Answer)]
        if writes:
            if self.clock.fault("failed commit", 0.005 * self.frailty):
                return self.crash()
            self.database.execute("BEGIN")
            for statement, rows in writes:
                self.database.executemany(statement, rows)
            self.database.execute("COMMIT")
            self.on_commit([item for item in inputs if isinstance(item, Request)], answered)
        for request in answered:
            if then := self._clients.pop(request):
                then(request)
        for effect in effects:
            if not isinstance(effect, _NEED_NO_WORLD):
                if self.clock.fault("crash between a commit and its effect", 0.004 * self.frailty):
                    return self.crash()
                self._count_call(effect, 1)
                self._resume(self._effects.perform(effect), core)
        return self._wake(core.books.timers.earliest())

    def _count_call(self, effect, change):
        action = effect.action if isinstance(effect, messages.Control) else None
        is_for_the_batch_system = action and effect.backend == BACKEND
        if is_for_the_batch_system and action.verb is not Verb.CANCEL and action.signal != "URG":
            self._calls += change
            if self._calls > 2:
                raise Violation("the batch system got more than two controls at once")

    def _resume(self, effect, core, answer=None, error=None):
        if core is not self.core:
            effect.close()
            return
        try:
            call = effect.throw(error) if error else effect.send(answer)
        except StopIteration as done:
            if done.value is not None:
                self._count_call(getattr(done.value, "effect", None), -1)
                self.post(done.value, core)
        else:
            self._send(call, effect, core)

    def _send(self, call, effect, core):
        self.clock.after(self.clock.delay(0.05), self._make, call, effect, core)

    def _make(self, call, effect, core):
        answer = error = None
        if core is self.core or call.outlives_the_daemon:
            try:
                answer = call.work(*call.arguments)
            except DriverError as failure:
                error = failure
        self.clock.after(self.clock.delay(call.usual), self._resume, effect, core, answer, error)
