"""The judge. It holds what jobd has stored and answered against what really happened."""

import json
from collections import Counter

from jobd.drivers.contract import Phase
from jobd.state.job import Files, Need
from jobd.supervisor.common.requests import Add, BackendOrder, Change, Manage
from jobd.wire import management, spec
from jobd.wire.units import parse_duration
from tests.simulation.clock import Violation

# Nobody could know of a change that came after the last listing, which may take this long.
LISTING_TIME = 11.0
CLOCK_ERROR = 7.5  # The listed run time is in whole seconds, and from some moment of that listing.
NOTICE = 10.0


class Judge:
    def __init__(self, clock, disk, batch, query):
        self.clock, self.disk, self.batch, self._query = clock, disk, batch, query
        self.acknowledged = []
        self._cancelled, self._signals = set(), Counter()
        self._after = {}  # By job: the ids that it runs after, and whether each must succeed.
        self._last_resize = {}
        self._judged = 0
        batch.on_start = self._started

    def committed(self, requests, answered):
        for request in requests:
            if isinstance(request, Change) and isinstance(request.operation, spec.Cancel):
                self._cancelled.update(request.jobs)
            elif isinstance(request, Change) and isinstance(request.operation, spec.Signal):
                self._signals.update(request.jobs)
            elif isinstance(request, Change) and isinstance(request.operation, spec.Resize):
                self._last_resize |= dict.fromkeys(
                    () if request.only_asks else request.jobs, request
                )
            elif isinstance(request, Manage) and isinstance(request.order, BackendOrder):
                self._ordered(request.order, request.results)
        for request in (each for each in answered if each.refusal is None):
            if isinstance(request, Add):
                self._added(request.specs[0], request.ids[0])
            elif isinstance(request, Change) and not request.only_asks:
                done = [job for job, result in request.results.items() if result.error is None]
                if isinstance(request.operation, spec.Retry):
                    self._retried(done, request.results)
                elif isinstance(request.operation, spec.Modify) and request.operation.time_limit:
                    done = [job for job in done if self._last_resize[job] is request]
                    self._given_a_limit(done, parse_duration(request.operation.time_limit))
        moves = self._query(
            """SELECT events.job, attempt, state, events.reason, exit_code,
                   (SELECT retention FROM jobs WHERE id = events.job)
               FROM events
               LEFT JOIN attempts
                   ON attempts.job = events.job AND number = attempt AND claimed_by = 'job'
               WHERE seq > ? AND kind = 'state' AND state IN
                   ('succeeded', 'failed', 'cancelled', 'submitting', 'cancelling', 'vacating')""",
            self._judged,
        )
        [(self._judged,)] = self._query("SELECT coalesce(max(seq), 0) FROM events")
        for job, number, state, reason, *rest in moves:
            if state == "submitting":
                self._sent(job)
            elif state in ("cancelling", "vacating"):
                self._told_to_end(job, reason, NOTICE * (state == "vacating"))
            elif lie := self._lie_in(job, number, state, reason, *rest):
                raise Violation(f"job {job} is said to have {state} ({reason}), but {lie}")

    def _added(self, admitted, ids):
        self.acknowledged += ids
        spans = admitted.after.spans() if admitted.after else ()
        before = [
            (job, s.need is Need.SUCCESS) for s in spans for job in range(s.first, s.last + 1)
        ]
        self._after |= dict.fromkeys(ids if before else (), before)
        for directory in admitted.uses:
            self.disk.users[directory] += ids

    def _lie_in(self, job, number, state, reason, code, retention):
        if self.disk.processes.get(job):
            return "it is still running"
        run = next((run for run in self.batch.runs[job] if run.number == number), None)
        exited = run and run.exit
        if code != (exited.code if exited else None):
            return f"its exit code is given as {code}, for {exited}"
        if state == "succeeded" and not (run and run.did_its_work):
            return f"it ended with {exited}"
        [(files,)] = self._query("SELECT files FROM jobs WHERE id = ?", job)
        did_its_work = run and run.did_its_work and not self.batch.disputes(run)
        has_results = files & Files.RESULTS and did_its_work
        if has_results and state == "cancelled" and job in self._cancelled and retention is None:
            return None  # The cancel has stopped its collection, and its directory stays.
        if has_results and (job, run.entry.token) not in self.disk.collected:
            return "its results are not safe"
        if state != "succeeded" and did_its_work:
            return "it had exited cleanly"
        if reason == "requested" and job not in self._cancelled:
            return "nobody asked for that"
        unfinished = exited and (exited.stopped or exited.noticed or exited.code == 75)
        if reason == "requested" and exited and not unfinished and not self.batch.disputes(run):
            return "it had exited before the cancel"
        if run and run.did_its_work and retention == "cancelled":
            return "it had done its work, which is to be deleted"
        if reason == "external" and job not in self.batch.cancelled_outside:
            return "nobody cancelled it there"
        return None

    # Dependencies

    def _ends_before(self, job):
        """The stored state of each job that it runs after, and whether that is as it must be."""
        for other, must_succeed in self._after.get(job, ()):
            [(state,)] = self._query("SELECT state FROM jobs WHERE id = ?", other)
            gone = state in ("failed", "cancelled")
            yield other, state, state == "succeeded" or (gone and not must_succeed)

    def _has_failed_before(self, job):
        over = ("failed", "cancelled", "abandoned")
        return [other for other, state, met in self._ends_before(job) if state in over and not met]

    def _sent(self, job):
        for other, state, met in self._ends_before(job):
            if not met:
                raise Violation(f"job {job} was sent while its dependency {other} was {state}")

    def _started(self, run):
        for other, must_succeed in self._after.get(run.job, ()):
            last = self.batch.runs[other][-1:]
            if self.disk.processes.get(other) or self._claimable(other):
                raise Violation(f"job {run.job} started while its dependency {other} ran again")
            if must_succeed and not (last and last[0].did_its_work):
                raise Violation(f"job {run.job} started after its dependency {other} had failed")

    def _claimable(self, job):
        entries = (entry for entry in self.batch.queue if entry.job == job)
        return [entry for entry in entries if self.disk.dirs[job, entry.token].claim is None]

    def _retried(self, jobs, results):
        self.batch.retried.update(jobs)
        just_moved = self._just_moved()
        for job in jobs:
            if failed := set(self._has_failed_before(job)) - just_moved:
                raise Violation(
                    f"job {job} is to run again, but its dependency {failed} has failed"
                )
        query = "SELECT id FROM jobs WHERE state = 'failed' AND reason = 'dependency'"
        for job in {job for (job,) in self._query(query)} - results.keys() - just_moved:
            others = {other for other, _ in self._after[job]}
            if not (
                others.isdisjoint(jobs)
                or (others & just_moved) - {*jobs}
                or self._has_failed_before(job)
            ):
                raise Violation(f"job {job} stays failed, though its dependency has been retried")

    # Limits and terms

    def _told_to_end(self, job, reason, notice):
        runs = self.batch.runs[job]
        if reason != "time-limit" or not runs[-1].alive or runs[-1].entry.run is not runs[-1]:
            return
        terms, lately = runs[-1].entry.terms, self.clock.now - LISTING_TIME
        limit = min(
            [terms.limit, *(old for at, old in terms.earlier_limits if at > lately and old)]
        )
        if (ran := runs[-1].run_time) < limit - notice - CLOCK_ERROR:
            raise Violation(f"job {job} was ended after {ran:.0f} s of its limit of {limit:.0f} s")

    def _given_a_limit(self, jobs, limit):
        for job in jobs:
            running = [run.entry for run in self.batch.runs[job] if run.alive]
            for entry in (*running, *self._claimable(job)):
                if entry.phase is not None and entry.terms.sent_limit != limit:
                    raise Violation(f"job {job} was said to have a limit that it never got")

    def _ordered(self, order, results):
        states = {management.Sweeping: "vacating", management.Flush: "suspended"}
        rows = self._query(
            """SELECT id FROM jobs JOIN attempts ON job = id AND attempts.token = jobs.token
               WHERE state = ? AND backend = ?
                   AND attempts.ended_at IS NULL AND jobs.ended_at IS NULL""",
            states.get(type(order.asked)),
            order.backend,
        )
        if skipped := {job for (job,) in rows} - results.keys() - self._just_moved():
            raise Violation(f"an order for the whole backend skipped {skipped}")

    def _just_moved(self):
        query = "SELECT job FROM events WHERE seq > ? AND kind = 'state'"
        return {job for (job,) in self._query(query, self._judged)}

    def require_agreement(self):
        """For when the faults have stopped, and jobd has had time to see and say everything."""
        self.require_no_extra_signals()
        orders = {
            kind: json.loads(value)
            for kind, value in self._query("SELECT kind, value FROM settings")
        }
        rows = self._query(
            """SELECT *, coalesce(granted, resources) AS has
               FROM jobs JOIN attempts ON job = id AND attempts.token = jobs.token
               WHERE jobs.ended_at IS NULL AND stop IS NULL AND NOT has_copy"""
        )
        for row in rows:
            for entry in self.batch.entries[row["token"], row["slot"]][:1]:
                if differences := [*self._differences(row, entry, orders)]:
                    what = ", ".join(differences)
                    raise Violation(
                        f"jobd and the batch system disagree on job {row['id']}: {what}"
                    )

    def require_no_extra_signals(self):
        if twice := self.batch.controls.signals - self._signals:
            raise Violation(f"more signals arrived than were sent, for {twice}")

    def _differences(self, row, entry, orders):
        has, terms, folder = (
            json.loads(row["has"]),
            entry.terms,
            self.disk.dirs[entry.job, entry.token],
        )
        waiting = folder.claim is None and entry.phase in (Phase.QUEUED, Phase.BLOCKED)
        started = entry.run and entry.run.alive and entry.phase in (Phase.RUNNING, Phase.SUSPENDED)
        if not (waiting or started) or (
            started and len(self.batch.entries[entry.token, entry.slot]) > 1
        ):
            return
        if waiting and bool(row["holds"]) != (entry.phase is Phase.BLOCKED):
            yield "its hold"
        if waiting and row["priority"] != terms.priority:
            yield "its priority"
        if (has.get("cpus"), has.get("time_limit")) != (terms.cpus, terms.limit):
            yield "its resources"
        frozen = entry.phase is Phase.SUSPENDED
        if started and row["state"] != "vacating" and frozen != (row["state"] == "suspended"):
            yield "its suspension"
        if started and row["sweep_mark"] != "spared":
            if orders.get("restraints", {}).get("suspended"):
                yield from ["it runs on a suspended backend"] * (not frozen)
            elif "flush" in orders and (frozen or row["state"] != "vacating"):
                yield "it stays on a flushed backend"
