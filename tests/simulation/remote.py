"""A world whose batch system and files are behind a link that breaks.

A call that is under way when the link is lost may never happen, or happen with nobody to hear of
it, or happen long afterwards. Only the next link's fence stops it, and no fence stops a command
that has reached the batch system.
"""

from contextlib import suppress
from types import SimpleNamespace

from msgspec.structs import replace

from jobd.drivers.contract import DriverError, NoAnswer
from jobd.host.agents import AgentError
from jobd.places.place import Places
from tests.simulation.daemon import BACKEND, Daemon
from tests.simulation.world import World


class Link:
    def __init__(self, clock, disk):
        self._clock, self._disk = clock, disk
        self.up = True
        self.number = 0

    def cut(self):
        if self.up:
            self.up = False
            self._clock.after(self._clock.random.uniform(0.1, 60), self._take_over)

    def _take_over(self):
        self.up = True
        self.fence()

    def fence(self):
        self.number += 1
        self.end_removals()

    def end_removals(self):
        self._disk.being_removed.clear()

    def strand(self, call):
        """The far end goes on with it, as it does after ssh has exited."""
        pause = self._clock.random.choice((0, 1, 30, 200)) * self._clock.random.random()
        self._clock.after(pause, self._make_late, call)

    def _make_late(self, call):
        is_beyond_recall = call.outlives_the_daemon and not self.is_file_work(call)
        if call.link == self.number or is_beyond_recall:
            self._clock.faults["late call"] += 1
            with suppress(DriverError):
                call.work(*call.arguments)

    def is_file_work(self, call):
        return getattr(call.work, "__self__", None) is self._disk


class RemoteDaemon(Daemon):
    def __init__(self, clock, disk, *rest):
        self.link = Link(clock, disk)
        super().__init__(clock, disk, *rest)

    def _backends(self, settings):
        return [(replace(info, place=BACKEND), its) for info, its in super()._backends(settings)]

    def _places(self, place):
        """The daemon's own place has only a layout, since no work may be asked of it."""
        place.name, places = BACKEND, Places(SimpleNamespace(layout=place.layout))
        places.remote[BACKEND] = place
        return places

    def crash(self, away=0.0):
        super().crash(away)
        self.link.cut()

    def _send(self, call, effect, core):
        call.link = self.link.number if self.link.up else None
        super()._send(call, effect, core)

    def _make(self, call, effect, core):
        link = self.link
        if link.up and self.clock.fault("link lost in a call", 0.002):
            link.cut()
        if call.link == link.number and link.up:
            return super()._make(call, effect, core)
        if call.link is not None:
            link.strand(call)
        error = (AgentError if link.is_file_work(call) else NoAnswer)("the link is down")
        return self.clock.after(self.clock.delay(0.5), self._resume, effect, core, None, error)


class RemoteWorld(World):
    parts = *World.parts[:2], RemoteDaemon, World.parts[3]

    def _mishap(self):
        super()._mishap()
        if self.clock.fault("lost link", 0.02):
            self.daemon.link.cut()

    def _check_agreement(self, deadline):
        while not self.daemon.link.up:
            self._pass(5)
        super()._check_agreement(deadline)
