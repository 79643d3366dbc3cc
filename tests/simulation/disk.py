"""A shared file system whose new files show late, and whose locks may not cross hosts."""

from collections import defaultdict

from jobd.jobdirs.records import (
    Claim,
    Collected,
    Cursor,
    Hindered,
    Maker,
    Markers,
    Partway,
    Ready,
    Staged,
    Trouble,
)
from tests.simulation.clock import Violation

CACHE_TIME = 20.0


class JobDir:
    def __init__(self):
        self.claim = self.exit = None
        self.claim_shows_at = self.exit_shows_at = 0.0
        self.cancel = self.vacate = False
        self.lockers = 0
        self.on_cancel = self.on_vacate = None


class Disk:
    def __init__(self, clock, locks_cross):
        self.clock = clock
        self.locks_cross = locks_cross
        self.dirs = {}
        self.workdirs = set()
        self.processes = {}  # How many each job has alive.
        self.users = defaultdict(list)  # For a job, the others that work in its directory.
        self.being_removed = set()
        self.collected = set()  # Jobs, each with the token of the attempt that made the results.
        self.on_removal = None
        self.mounted = True

    def ended(self, job):
        """One of its processes has."""
        self.processes[job] -= 1
        if not self.processes[job]:
            del self.processes[job]

    def shows_at(self, fault="late or partial marker"):
        late = self.clock.fault(fault, 0.2)
        return self.clock.now + late * self.clock.random.uniform(0, CACHE_TIME)

    def prepare(self, token, jobs):
        if not self.mounted:
            return Trouble("not mounted")
        for job in jobs:
            self.dirs.setdefault((job, token), JobDir())
            self.workdirs.add(job)
        return [Ready(f"inode {job}") for job in jobs]

    def stage(self, transfers):
        for each in transfers:
            if each.job in self.being_removed or self.processes.get(each.job):
                raise Violation(f"the inputs of job {each.job} were copied into a directory in use")
        return [self._setback(each) or Staged(None, []) for each in transfers]

    def collect(self, transfers):
        answers = []
        for each in transfers:
            if self.processes.get(each.job) or each.job not in self.workdirs - self.being_removed:
                raise Violation(f"the results of job {each.job} were collected at the wrong time")
            answers.append(Trouble("given up") if each.give_up else self._setback(each))
            if answers[-1] is None:
                answers[-1] = Collected([])
                self.collected.add((each.job, each.token))
        return answers

    def _setback(self, transfer):
        if not self.mounted or self.clock.fault("full disk", 0.05):
            return Hindered("no room")
        return (
            self.clock.fault("long copy", 0.6 if transfer.cursor else 0.2) and Partway(Cursor(1))
        ) or None

    def inspect(self, inspections):
        return [*map(self._inspect, inspections)] if self.mounted else Trouble("not mounted")

    def _inspect(self, asked):
        if self.clock.fault("read error", 0.01):
            return Trouble("input/output error")
        folder, now = self.dirs[asked.job, asked.token], self.clock.now
        if asked.cancel and not folder.cancel:
            folder.cancel = True
            if folder.on_cancel:
                folder.on_cancel()
        if asked.vacate and not folder.vacate:
            folder.vacate = True
            if folder.on_vacate:
                folder.on_vacate()
        if asked.take_claim:
            # A link is made by the server, so it meets a claim that the cache still hides.
            folder.claim, folder.claim_shows_at = folder.claim or Claim(Maker.DAEMON), now
        return Markers(
            folder.claim if now >= folder.claim_shows_at else None,
            (self.locks_cross and folder.lockers > 0) if asked.probe_lock else None,
            folder.exit if now >= folder.exit_shows_at else None,
        )

    def begin_removal(self, jobs):
        self.being_removed.update(jobs)
        self.on_removal([user for job in jobs for user in self.users.get(job, ())])
        self.require_removals_unused()

    def remove(self, jobs):
        self.require_removals_unused()
        self.being_removed.difference_update(jobs)
        if not self.mounted:
            return Trouble("not mounted")
        self.workdirs.difference_update(jobs)
        return [None] * len(jobs)

    def require_removals_unused(self):
        for job in self.being_removed:
            if any(map(self.processes.get, (job, *self.users.get(job, ())))):
                raise Violation(f"the directory of job {job} was deleted under a live process")
