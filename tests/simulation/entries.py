"""One job in the simulated queue, and one run of its command."""

from jobd.drivers.contract import Phase
from tests.simulation.controls import Terms


class Run:
    """One frame that won its claim, and so ran the command."""

    def __init__(self, entry, folder, clock):
        self.entry, self.folder, self.clock = entry, folder, clock
        self.job, self.number = entry.job, entry.number
        self.node, *others = entry.nodes
        self.alive = True  # The frame is.
        self.ranks = others  # The other nodes where it has a process.
        self.told = None  # Why it was told to stop.
        self.noticed = False
        self.exit = None
        self.after_the_thaw = []
        self._ran_before, self._running_since = 0.0, clock.now

    @property
    def frozen(self):
        return self._running_since is None

    @property
    def run_time(self):
        return self._ran_before + (0 if self.frozen else self.clock.now - self._running_since)

    def set_frozen(self, frozen):
        self._ran_before, self._running_since = self.run_time, None if frozen else self.clock.now
        while self.after_the_thaw and not frozen:
            self.clock.after(self.clock.random.uniform(0, 2), *self.after_the_thaw.pop())

    @property
    def did_its_work(self):
        ended = self.exit
        return ended is not None and (ended.code, ended.stopped, ended.noticed) == (0, None, False)


class Entry:
    def __init__(self, native_id, submission, slot):
        self.native_id, self.token, self.slot = native_id, submission.token, slot
        self.job, self.number = submission.launches[slot].job, submission.launches[slot].attempt
        self.terms = Terms(submission)
        self.phase = Phase.QUEUED  # None once it has left the queue.
        self.width, self.nodes, self.started_at = submission.resources.nodes or 1, [], None
        self.outcome = self.run = None
        self.ending = None  # What the batch system itself did to it.
        self.tracked_to_the_end = False
