"""A batch system that misbehaves in the ways that real ones were seen to, and its frames.

It stays within the promises' stated limit: a process that holds no lock that the daemon can see
is one that the batch system does track, or whose node it reports as down or unable to kill.
"""

import math
from collections import defaultdict

from jobd.drivers.contract import (
    Accepted,
    DriverError,
    Ending,
    Gone,
    Health,
    Lasting,
    Listing,
    Outcome,
    Phase,
    Present,
    Refused,
    Stray,
    Unknown,
)
from jobd.jobdirs.records import Claim, Exit, Maker, Stopped, Trouble
from tests.simulation.clock import Violation
from tests.simulation.controls import Controls
from tests.simulation.entries import Entry, Run
from tests.simulation.nodes import Nodes

GRACE = 5.0
WAITING = (Phase.QUEUED, Phase.BLOCKED)
# After so long an absence, a node's processes can outlive its return, though not by `settle`.
LONG_AWAY, LINGERING = 70.0, 20.0


class Batch:
    def __init__(self, clock, disk):
        self.clock, self.disk, self.random = clock, disk, clock.random
        self.entries = defaultdict(list)  # By token and slot.
        self.queue = {}  # Those that have not left.
        self.runs = defaultdict(list)  # By job.
        self.nodes = Nodes(clock)
        self.cap = self.random.choice((None, None, None, 12, 60))
        self.answering = True
        self.lying = False
        self.cancelled_outside = set()
        self.requeued = set()
        self.retried = set()  # By their users.
        self.controls = Controls(self)
        self.on_start = None
        self.still = False  # While it is, no job starts or finishes by itself.
        self._put_off = []
        self._next_id = 0

    # What a driver would do

    def submit(self, submission):
        clock = self.clock
        if not self.answering:
            return Unknown("no answer")
        if clock.fault("full queue", 0.03):
            return Refused("the queue is full", Lasting.FOR_NOW)
        if self.cap and len(self.queue) + len(submission.launches) > self.cap:
            return Refused("too many jobs", Lasting.FOR_NOW, capped=True)
        if clock.fault("refusal", 0.005):
            return Refused("no such queue")
        if clock.fault("late submission", 0.05):
            clock.after(self.random.uniform(0, 20), self._enqueue, submission)
            return Unknown("timed out")
        if clock.fault("forgotten submission", 0.03):
            return Accepted({"version": 1})
        ids = self._enqueue(submission)
        if clock.fault("doubled submission", 0.03):
            self._enqueue(submission)
        if clock.fault("lost answer", 0.05):
            return self.random.choice((Unknown("timed out"), Refused("busy", Lasting.UNCLEAR)))
        return Accepted({"version": 1}, ids)

    def observe(self, attempts):
        if not self.answering:
            return Trouble("no answer")
        lying = self.lying or self.clock.fault("false gone", 0.05)
        seen = {asked.job: self._observe(asked, lying) for asked in attempts}
        known = {(asked.token, asked.slot) for asked in attempts}
        strays = [
            Stray(entry.token, entry.slot, entry.native_id)
            for entry in self.queue
            if entry.phase in WAITING and (entry.token, entry.slot) not in known
        ]
        return Listing(seen, strays, max_array=250 if "big array" in self.clock.often else 25)

    def _observe(self, asked, lying):
        if self.clock.fault("row that may be another's", 0.01):
            return Unknown("it has been renamed")
        entries = self.entries[asked.token, asked.slot]
        for entry in entries:
            may_lie = self.disk.locks_cross and not entry.tracked_to_the_end
            if entry.phase is not None and not (lying and may_lie):
                return Present(
                    entry.phase, entry.native_id, **self._place(entry),
                    time_limit=entry.terms.listed_limit,
                    run_time=entry.run and math.floor(entry.run.run_time),
                )  # fmt: skip
        if entries and entries[0].outcome:
            return Gone(entries[0].outcome, **self._place(entries[0]))
        left = entries and all(entry.phase is None for entry in entries)
        ran_or_was_cancelled = asked.job in self.cancelled_outside or any(e.run for e in entries)
        listed = any(entry.token == asked.token for entry in self.queue) if left else False
        return Gone(array_listed=listed and ran_or_was_cancelled)

    def _place(self, entry):
        return {"nodes": tuple(node.name for node in entry.nodes), "started_at": entry.started_at}

    def survey(self):
        if not self.answering or self.clock.fault("failed survey", 0.05):
            return Trouble("no answer")
        return self.nodes.survey()

    def cancel(self, attempts):
        if not self.answering or self.clock.fault("lost cancel", 0.1):
            raise DriverError("no answer")
        for asked in attempts:
            for entry in self.entries[asked.token, asked.slot]:
                self.kill(entry, Ending.CANCELLED)

    # The queue

    def _enqueue(self, submission):
        self._next_id = 1 if self.clock.fault("reused ids", 0.05) else self._next_id + 1
        ids = []
        for slot in range(len(submission.launches)):
            entry = Entry(f"{self._next_id}_{slot}", submission, slot)
            entry.tracked_to_the_end = self.random.random() < 0.5
            self.entries[submission.token, slot].append(entry)
            self.queue[entry] = None
            self.start_soon(entry)
            ids.append(entry.native_id)
        return ids

    def span(self, usual):
        usual *= 0.05 if "brief job" in self.clock.often else 1
        return self.random.random() * usual * self.random.choice((0.02, 1, 1, 5))

    def _leave(self, entry, ending):
        if entry.phase is None:
            return
        if entry.run and self.clock.fault("requeue", 0.03):
            self.requeued.add(entry.run)
            entry.phase, entry.run, entry.ending = Phase.QUEUED, None, None
            self.clock.after(self.span(60), self._start, entry)
            return
        entry.phase = None
        del self.queue[entry]
        if not self.clock.fault("purged record", 0.2):
            entry.outcome = Outcome(entry.ending or ending)

    def kill(self, entry, ending):
        if entry.phase in WAITING:
            self._leave(entry, ending)
        elif entry.phase in (Phase.RUNNING, Phase.SUSPENDED):
            entry.phase, entry.ending = Phase.LEAVING, ending
            if entry.run:
                entry.run.set_frozen(False)
                self.clock.after(self.clock.delay(0.1), self._tell, entry.run, Stopped.SIGNAL)

    def kill_from_outside(self, ending):
        if self.queue:
            entry = self.random.choice(list(self.queue))
            self.cancelled_outside.add(entry.job)
            self.kill(entry, ending)

    def disputes(self, run):
        """Whether the batch system may have said anything but "completed" of it."""
        # It keeps one record for a job, so a copy that it has requeued gives that its ending.
        copy_was_cancelled = run in self.requeued and run.entry.outcome == Outcome(Ending.CANCELLED)
        return bool(run.entry.ending) or copy_was_cancelled or run.job in self.cancelled_outside

    # Nodes

    def _runs_on(self, node):
        runs = (run for of_job in self.disk.processes for run in self.runs[of_job][-1:])
        return [run for run in runs if (run.alive and run.node is node) or node in run.ranks]

    def _write_off(self, run):
        """As Slurm does: the rest of the job is told to end, and then it leaves the queue."""
        entry = run.entry
        if entry.run is not run or entry.phase is None:
            return
        entry.ending = entry.ending or Ending.NODE_FAILURE
        if run.node.down:
            self._leave(entry, Ending.NODE_FAILURE)
        else:
            self.kill(entry, entry.ending)

    def later_nodes(self):
        """Those that hold a rank of a job whose frame is elsewhere."""
        runs = (self.runs[job][-1] for job in self.disk.processes)
        return [node for run in runs for node in run.ranks]

    def cut_node(self, candidates):
        """Its jobs are written off at once, and live until about when it is back.

        Returns how long that takes.
        """
        if not candidates or (node := self.random.choice(candidates)).down:
            return 0.0
        away = self.random.uniform(1, 300)
        node.down, node.due_back = True, self.clock.now + away
        self.clock.after(away, self._bring_back, node)
        for run in self._runs_on(node):
            self._write_off(run)
            self.clock.after(away * self.random.random(), self._die_soon, run, node)
        return away

    def _die_soon(self, run, node):
        # jobd can know of the absence only if it lasts for a while after the job has left.
        left = run.entry.phase is None and run not in self.requeued
        if left and self.clock.now + LONG_AWAY < node.due_back and self.random.random() < 0.5:
            pause = node.due_back - self.clock.now + LINGERING * self.random.random()
            self.clock.after(pause, self._end_on, run, node)
        else:
            self._end_on(run, node)

    def _bring_back(self, node):
        node.down = node.retired

    def crash_node(self):
        """It stays off, or reboots and stays down, or reboots and returns."""
        [node], fate = self.nodes.choose(1), self.random.choice(("off", "down", "back"))
        if node.down:
            return
        self.power_off(node, for_good=fate == "off")
        if fate == "down":
            self.nodes.retire(node)
        if fate != "off":
            self.clock.after(self.random.uniform(1, 100), self._boot, node)

    def power_off(self, node, for_good):
        node.down, node.off = True, for_good
        if for_good:
            self.nodes.retire(node)
        for run in self._runs_on(node):
            run.folder.lockers += run.node is node  # The file server keeps a dead host's lock.
            self._write_off(run)
            self._end_on(run, node)

    def _boot(self, node):
        if not node.off:
            node.booted_at, node.boots = self.clock.now, node.boots + 1
            self._bring_back(node)

    def _end_on(self, run, node):
        if node is run.node:
            self._die(run)
        elif node in run.ranks:
            run.ranks.remove(node)
            self.disk.ended(run.job)

    def _fail_to_kill(self, run, node):
        def let_go():
            self._end_on(run, node)
            node.unkilled -= 1

        node.unkilled += 1
        self.clock.after(self.random.uniform(1, 200), let_go)

    # The frame

    def start_soon(self, entry):
        self.clock.after(self.span(10), self._start, entry)

    def _start(self, entry):
        if entry.phase is not Phase.QUEUED or self._is_put_off(self._start, entry):
            return
        nodes = self.nodes.choose(entry.width)
        if any(node.health is not Health.UP for node in nodes):
            self.start_soon(entry)
            return
        entry.phase, entry.nodes, entry.started_at = Phase.RUNNING, nodes, self.clock.now
        self.clock.after(self.clock.delay(0.05), self._claim, entry)

    def _is_put_off(self, *action):
        if self.still:
            self._put_off.append(action)
        return self.still

    def move_again(self):
        self.still = False
        for action in self._put_off:
            self.clock.after(self.span(10), *action)

    def _claim(self, entry):
        folder = self.disk.dirs[entry.job, entry.token]
        lost = any(node.down or node.booted_at > entry.started_at for node in entry.nodes)
        if folder.claim is not None or lost:
            self._leave(entry, Ending.COMPLETED)
            return
        first, names = entry.nodes[0], ",".join(node.name for node in entry.nodes)
        folder.claim = Claim(Maker.FRAME, first.name, first.name, f"{first.boots}", nodes=names)
        run = entry.run = Run(entry, folder, self.clock)
        self.begin(run)
        folder.on_cancel = lambda: self.clock.after(self.span(10), self._tell, run, Stopped.CANCEL)
        folder.on_vacate = lambda: self.clock.after(self.span(5), self._give_notice, run)
        self._work(run)
        if entry.phase is Phase.LEAVING:
            self._tell(run, Stopped.SIGNAL)
        if self.clock.fault("killed frame", 0.03):
            self.clock.after(self.span(30), self._die, run)

    def begin(self, run):
        """It has won its claim."""
        run.folder.claim_shows_at = self.disk.shows_at()
        run.folder.lockers += 1
        if self.disk.processes.get(run.job):
            raise Violation(f"two attempts of job {run.job} overlap")
        if any(earlier.number == run.number for earlier in self.runs[run.job]):
            raise Violation(f"attempt {run.number} of job {run.job} ran twice")
        last = self.runs[run.job][-1] if self.runs[run.job] else None
        if last and last.did_its_work and not self.disputes(last) and run.job not in self.retried:
            raise Violation(f"job {run.job} ran again after it had succeeded")
        if run.job not in self.disk.workdirs:
            raise Violation(f"job {run.job} started after its directory was deleted")
        self.runs[run.job].append(run)
        self.disk.processes[run.job] = run.entry.width
        self.disk.require_removals_unused()
        self.on_start(run)

    def _work(self, run):
        self._finish(run, self.span(30), self.random.choice((0, 0, 0, 1, 7)))

    def _finish(self, run, work, code):
        """`work` is the time for which it has to run."""
        if not run.alive or self._is_put_off(self._finish, run, work, code):
            return
        if run.frozen:
            run.after_the_thaw.append((self._finish, run, work, code))
        elif run.run_time < work:
            self.clock.after(work - run.run_time + 1e-6, self._finish, run, work, code)
        else:
            self._exit(run, code)

    def _give_notice(self, run):
        run.noticed = self.random.random() < 0.7  # The others chose to get no signal.
        self.clock.after(self.span(10), self._exit, run, self.random.choice((75, 75, 0)))

    def _tell(self, run, why):
        if run.alive and run.told is None and not run.node.down:
            run.told = why
            self.clock.after(self.span(GRACE), self._exit, run, self.random.choice((0, None)))

    def _exit(self, run, code):
        if not run.alive or run.node.down:
            return
        if run.frozen:
            run.after_the_thaw.append((self._exit, run, code))
            return
        if run.told is None and any(node.down for node in run.ranks):
            return  # It waits for that rank.
        stopped = Stopped.CANCEL if run.folder.cancel else run.told
        signal = 9 if code is None else None
        run.exit = run.folder.exit = Exit(code, signal, stopped, noticed=run.noticed)
        run.folder.exit_shows_at = max(self.disk.shows_at(), run.folder.claim_shows_at)
        self._end(run, Ending.COMPLETED if code == 0 else Ending.FAILED)

    def _die(self, run):
        if run.alive:
            self._end(run, Ending.FAILED)

    def _end(self, run, ending):
        run.alive = False
        run.folder.lockers -= 1
        for node in [node for node in run.ranks if not node.down]:
            if run.told and self.clock.fault("unkillable rank", 0.05):
                self._fail_to_kill(run, node)
            else:
                self._end_on(run, node)
        listed = run.entry.run is run and run.entry.phase is not None
        # Such as a task on another node: it has no lock, and only the batch system knows of it.
        if listed and run.entry.tracked_to_the_end and self.clock.fault("straggler", 0.25):
            self.clock.after(
                self.span(200 if "brief job" in self.clock.often else 10),
                self._last_process_ends,
                run,
                ending,
            )
        else:
            self._last_process_ends(run, ending)

    def _last_process_ends(self, run, ending):
        self.disk.ended(run.job)
        self.clock.after(self.clock.delay(0.2), self._notice_the_end, run, ending)

    def _notice_the_end(self, run, ending):
        if run.entry.run is run:
            self._leave(run.entry, ending)
