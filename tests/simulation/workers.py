"""Workers in the simulated batch system, the jobs inside them, and the letters between."""

from collections import defaultdict

from msgspec.structs import replace

from jobd.drivers.contract import Ending, Finished, Mail, Phase, Started, Verb
from jobd.jobdirs.records import Cause, Claim, Exit, Maker, Stopped
from jobd.wire.terms import Resources
from tests.simulation.batch import GRACE, Batch
from tests.simulation.disk import CACHE_TIME
from tests.simulation.entries import Entry, Run

SIZE = Resources(cpus=8, time_limit=300.0)
MARGIN, IDLE = 30.0, 20.0


class Task(Run):
    """One runner that won its claim."""

    def __init__(self, entry, folder, clock):
        super().__init__(entry, folder, clock)
        self.was_cut_off = False

    @property
    def did_its_work(self):
        return super().did_its_work and not self.was_cut_off


class Worker:
    def __init__(self, cluster, run):
        self.cluster, self.run = cluster, run
        self.clock, self.disk, self.random = cluster.clock, cluster.disk, cluster.random
        self.name = f"{run.job}-{run.entry.token}"
        self.tasks = {}  # By job and token, like the queue.
        self.closing = self.is_dead = False
        self.frozen = False  # Its own process is. Its jobs go on.
        self.has_files = True
        self._queue = {}
        self._news = defaultdict(list)
        self._letters = 0
        self._active_at, self._ends_at = self.clock.now, self.clock.now + SIZE.time_limit
        self._tick()

    @property
    def is_well(self):
        return self.has_files and not (self.is_dead or self.frozen or self.run.frozen)

    @property
    def _remaining(self):
        return self._ends_at - self.clock.now

    def _tick(self):
        if self.is_dead:
            return
        self.clock.after(self.random.uniform(0.5, 2), self._tick)
        if not self.is_well:
            return
        self._read_orders()
        is_idle = not (self.tasks or self._queue) and self.clock.now - self._active_at > IDLE
        self.closing |= is_idle or self._remaining < MARGIN or self.run.told is not None
        self._start_what_fits()
        self._report()
        if self.closing and not self.tasks:
            self.cluster.let_leave(self.run)

    def _report(self):
        self._letters += 1
        letter = Mail(
            worker=self.name, name=f"{self._letters}", closing=self.closing,
            remaining=self._remaining, cache_time=CACHE_TIME, **self._news,
        )  # fmt: skip
        self.cluster.reports[self.name].append((self.disk.shows_at("late letter"), letter))
        self._news = defaultdict(list)

    def _read_orders(self):
        orders = self.cluster.orders[self.name]
        while orders and orders[0][0] <= self.clock.now:
            _, obey, arguments = orders.pop(0)
            obey(self, *arguments)
            self._active_at = self.clock.now

    # Orders

    def take(self, submission):
        self._news["heard"].append(submission.token)
        for slot, launch in enumerate(submission.launches):
            self._queue[launch.job, submission.token] = Entry(None, submission, slot)

    def close(self):
        self.closing = True

    def control(self, action, key):
        if action.verb is Verb.CANCEL and self._queue.pop(key, None):
            self._news["returned"].append(key)
        if (task := self.tasks.get(key)) is None:
            return
        if action.verb is Verb.CANCEL:
            self._tell(task, Stopped.CANCEL)
        elif action.verb in (Verb.SUSPEND, Verb.RESUME) and task.told is None:
            task.set_frozen(action.verb is Verb.SUSPEND)
            self._news["suspended"].append((*key, task.frozen))
        elif action.verb is Verb.SIGNAL and action.signal != "URG":
            self.cluster.controls.signals[task.job] += 1

    # Jobs

    def _start_what_fits(self):
        for key, entry in sorted(self._queue.items(), key=lambda each: -each[1].terms.priority):
            used = sum(task.entry.terms.cpus for task in self.tasks.values())
            if self.closing or (entry.terms.limit or 0) > self._remaining:
                self._news["returned"].append(key)
            elif used + entry.terms.cpus > SIZE.cpus:
                return
            elif self.disk.dirs[key].claim is None:
                self._start(key, entry)
            del self._queue[key]

    def _start(self, key, entry):
        folder, node = self.disk.dirs[key], self.run.node
        folder.claim = Claim(Maker.RUNNER, node.name, boot_id=f"{node.boots}")
        entry.phase, entry.nodes = None, [node]
        task = entry.run = self.tasks[key] = Task(entry, folder, self.clock)
        self.cluster.begin(task)
        self._news["started"].append(Started(*key, folder.claim))
        folder.on_cancel = lambda: self._tell(task, Stopped.CANCEL)
        folder.on_vacate = lambda: self._exit_soon(task, self.random.choice((75, 0)), noticed=True)
        work = self.cluster.span(150 if self.clock.fault("long job", 0.02) else 8)
        self.clock.after(work, self._exit, task, self.random.choice((0, 0, 0, 1)))

    def _tell(self, task, why):
        if task.told is None:
            task.told = why
            task.set_frozen(False)
            self._exit_soon(task, self.random.choice((0, None)))

    def _exit_soon(self, task, code, noticed=False):
        task.noticed |= noticed
        self.clock.after(self.cluster.span(GRACE), self._exit, task, code)

    def _exit(self, task, code):
        if not task.alive:
            return
        if task.frozen or self.run.frozen or not self.has_files:
            self.clock.after(2, self._exit, task, code)
            return
        signal = 9 if code is None else None
        task.exit = task.folder.exit = Exit(code, signal, task.told, noticed=task.noticed)
        task.folder.exit_shows_at = max(self.disk.shows_at(), task.folder.claim_shows_at)
        told = replace(task.exit, cause=Cause.WORKER_ENDED) if task.was_cut_off else task.exit
        self._news["finished"].append(Finished(task.job, task.entry.token, task.folder.claim, told))
        self._end(task)

    def _end(self, task):
        del self.tasks[task.job, task.entry.token]
        task.alive, self._active_at = False, self.clock.now
        task.folder.lockers -= 1
        self.disk.ended(task.job)

    # Its end

    def hear_of_its_end(self):
        for task in list(self.tasks.values()):
            trapped = self.is_well and not (task.frozen or task.told or task.noticed)
            if trapped and self.clock.fault("job that is signalled before its runner", 0.2):
                task.was_cut_off = True  # Its marker shows a success, and only the report does not.
                task.entry.ending = self.run.entry.ending or Ending.CANCELLED
                self._exit(task, 0)
                self._report()
            else:
                self._tell(task, Stopped.SIGNAL)

    def kill_its_jobs(self):
        self.is_dead = True
        for task in list(self.tasks.values()):
            self._end(task)


class Cluster(Batch):
    """A batch system whose jobs are all workers."""

    def __init__(self, clock, disk):
        super().__init__(clock, disk)
        self.workers = {}  # The live ones, by their runs.
        # By a worker's name. Each letter comes with the time at which it shows.
        self.orders, self.reports = defaultdict(list), defaultdict(list)

    # What the driver for workers would do

    def write(self, worker, order, *arguments):
        self.orders[worker].append((self.disk.shows_at("late letter"), order, arguments))

    def fetch(self, workers, stored):
        """One listing shows a folder as it was, so no letter overtakes another."""
        found = []
        for name in workers:
            letters = self.reports[name]
            letters[:] = [each for each in letters if (name, each[1].name) not in stored]
            for shows_at, letter in letters:
                if shows_at > self.clock.now:
                    break
                found.append(letter)
        return found

    # What becomes of a worker's frame

    def _work(self, run):
        self.workers[run] = Worker(self, run)
        self.clock.after(SIZE.time_limit, self._reach_the_limit, run)

    def _reach_the_limit(self, run):
        if run.entry.run is run and run.entry.phase in (Phase.RUNNING, Phase.SUSPENDED):
            self.clock.faults["worker at its limit"] += 1
            self.kill(run.entry, Ending.TIME_LIMIT)

    def let_leave(self, run):
        self._exit(run, 0)

    def _tell(self, run, why):
        had_been_told = run.told
        super()._tell(run, why)
        if run.told and not had_been_told:
            self.workers[run].hear_of_its_end()

    def _exit(self, run, code):
        worker = self.workers.get(run)
        if worker and (worker.is_dead or not worker.has_files) and not run.node.down:
            self._end(run, Ending.FAILED)
        else:
            super()._exit(run, code)

    def _die(self, run):
        """Unless the node has gone too, its jobs live on, and hold its lock."""
        if not run.alive or run.node.down or run.entry.ending:
            super()._die(run)
            return
        self.workers[run].is_dead = True
        if self.disk.locks_cross and not run.entry.tracked_to_the_end:
            self._leave(run.entry, Ending.FAILED)
        self._outwait_its_jobs(run, self.clock.now + self.span(60))

    def _outwait_its_jobs(self, run, until):
        if run.alive and self.workers[run].tasks and self.clock.now < until:
            self.clock.after(1, self._outwait_its_jobs, run, until)
        else:
            super()._die(run)

    def _end(self, run, ending):
        self.workers.pop(run).kill_its_jobs()
        super()._end(run, ending)

    def _runs_on(self, node):
        return [run for run in self.workers if run.node is node]

    def power_off(self, node, for_good):
        for run in self._runs_on(node):
            for task in self.workers[run].tasks.values():
                task.folder.lockers += 1
        super().power_off(node, for_good)
