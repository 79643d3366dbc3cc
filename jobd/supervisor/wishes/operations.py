"""What each operation does to one job, and when it is refused."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jobd.drivers.contract import Action, Verb
from jobd.state import machine
from jobd.state.job import Holds, Job
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import Caller, Change, Needs
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.sending.arrivals import excess
from jobd.supervisor.sending.waiting import WaitingRoom, dependencies_of
from jobd.supervisor.wishes import resizing
from jobd.supervisor.wishes.backend import Backend
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import CONFIRMED_GONE, FINAL, STARTED, UNSENT, Reason, State, WorkdirState
from jobd.wire.terms import Resources
from jobd.wire.units import parse_duration, parse_signal
from jobd.wire.views import ErrorView, Result

_IN_QUEUE = (State.QUEUED, State.BLOCKED)
_UNSTARTED = (*UNSENT, State.SUBMITTING, *_IN_QUEUE)
_MAY_STILL_RUN = "was abandoned, so it may still be running"


class Plan(NamedTuple):
    apply: Callable[[], object] | None = None
    actions: Sequence[Action] = ()  # The backend is to have carried these out first.
    resources: Resources | None = None  # And to have admitted these.
    note: str | None = None  # For the history, where no change of state will tell.
    moves: bool = False  # The resources name another queue, which must be taking jobs.

    def is_covered_by(self, agreed: Needs | None) -> bool:
        actions, resources = (agreed.actions, agreed.resources) if agreed else ((), None)
        return all(each in actions for each in self.actions) and self.resources in (None, resources)


class Operations:
    """Each method is named for its operation. It changes nothing, and returns what would."""

    def __init__(
        self, books: Books, backends: Mapping[str, Backend], waiting: WaitingRoom, cleaner: Cleaner
    ) -> None:
        self._books = books
        self._backends = backends
        self._waiting = waiting
        self._cleaner = cleaner

    def apply(self, request: Change) -> list[Result]:
        operation, caller = request.operation, request.caller
        name = type(operation).__name__.lower().removeprefix("system")
        planner: Callable[[Job, Any, Caller], Plan] = getattr(self, name)
        results = []
        for job in filter(None, map(self._books.jobs.get, request.jobs)):
            try:
                plan = planner(job, operation, caller)
                self._vet(job, plan, request.agreed)
            except JobdError as refusal:
                error = ErrorView(refusal.code, f"job {job.id} {refusal.message}")
                results.append(Result(job.id, job.state, error))
                continue
            if request.needs is None and not operation.dry_run:
                self._carry_out(job, plan, caller)
            elif request.needs is not None and (plan.actions or plan.resources):
                trail = self._backend(job).tracker.trails.get(job.id)
                tracked = trail.tracked() if trail else None
                request.needs.append(
                    Needs(job.id, job.backend, plan.resources, plan.actions, tracked)
                )
            results.append(Result(job.id, job.state))
        return results

    def _vet(self, job: Job, plan: Plan, agreements: Mapping[int, Needs] | None) -> None:
        agreed = agreements.get(job.id) if agreements else None
        for action in plan.actions:
            self._require(job, action.verb)
        # What the backend has already done is stored, even if a drain came meanwhile.
        if plan.moves and plan.resources is not None and not (agreed and agreed.actions):
            self._require_intake(job, plan.resources)
        if agreements is not None and not plan.is_covered_by(agreed):
            raise JobdError(Code.CONFLICT, "kept changing meanwhile; try again")

    def _carry_out(self, job: Job, plan: Plan, caller: Caller) -> None:
        if plan.note is not None:
            self._books.record(job, "control", f"{plan.note} by {caller.name}")
        if plan.apply is not None:
            plan.apply()
        if plan.actions:
            self._steering(job).expect_news(job)

    def _backend(self, job: Job) -> Backend:
        if job.backend not in self._backends:
            raise JobdError(Code.REFUSED, f"ran on {job.backend}, which is no longer configured")
        return self._backends[job.backend]

    def _steering(self, job: Job) -> Steering:
        return self._backend(job).tracker.steering

    def _can(self, job: Job, verb: Verb) -> bool:
        return verb in self._backend(job).info.capabilities.verbs

    def _require(self, job: Job, verb: Verb) -> None:
        if not self._can(job, verb):
            raise JobdError(Code.UNSUPPORTED, f"is on {job.backend}, which cannot {verb} jobs")

    def _require_intake(self, job: Job, resources: Resources) -> None:
        closed = self._backend(job).dispatcher.restraints.intake
        if "*" in closed or resources.queue in closed:
            raise JobdError(Code.REFUSED, f"cannot go there while {job.backend} is drained")

    def _require_thaw(self, job: Job, caller: Caller) -> None:
        if self._backend(job).dispatcher.restraints.suspended and not caller.admin:
            raise JobdError(Code.FORBIDDEN, f"is on {job.backend}, which has been suspended")

    # Ending, and what is left

    def cancel(self, job: Job, asked: spec.Cancel, caller: Caller) -> Plan:
        if not machine.allows(job.state, Event.STOP):
            raise JobdError(Code.WRONG_STATE, _MAY_STILL_RUN)

        def apply() -> None:
            if asked.keep and job.workdir_state in (None, WorkdirState.KEPT):
                self._set_keep(job, True)
            if job.state not in FINAL and not (job.stop and job.stop.reason is Reason.REQUESTED):
                by_other = f"cancelled by {caller.name}" if caller.name != job.user else None
                self._backend(job).cancel(job, asked.message or by_other)

        return Plan(apply)

    def abandon(self, job: Job, asked: spec.Abandon, caller: Caller) -> Plan:
        if job.state is State.ABANDONED:
            return Plan()
        if job.state in CONFIRMED_GONE:
            raise _wrong(job, "it is confirmed gone, so there is nothing to abandon")
        if not machine.allows(job.state, Event.ABANDON):
            raise _wrong(job, "cancel it first, and abandon it if that cannot be confirmed")
        message = asked.message or "jobd stopped waiting for it; it may still be running"
        return Plan(lambda: self._backend(job).abandon(job, message))

    def keep(self, job: Job, asked: spec.Keep, caller: Caller) -> Plan:
        if not asked.off and job.workdir_state not in (None, WorkdirState.KEPT):
            message = f"cannot be kept: its working directory is already {job.workdir_state}"
            raise JobdError(Code.WRONG_STATE, message)
        return Plan(lambda: self._set_keep(job, not asked.off))

    def _set_keep(self, job: Job, keep: bool) -> None:
        if job.keep != keep:
            job.keep = keep
            self._books.record(job, "keep", "exempt from clean-up" if keep else "no longer exempt")
            self._cleaner.review(job)

    def remove(self, job: Job, asked: spec.Remove, caller: Caller) -> Plan:
        if job.state is State.ABANDONED:
            raise JobdError(Code.WRONG_STATE, f"{_MAY_STILL_RUN}; jobd deletes nothing of it")
        if job.state not in CONFIRMED_GONE:
            raise _wrong(job, "only a job that is confirmed gone can be removed")
        return Plan(lambda: self._cleaner.remove(job, purge=True))

    def retry(self, job: Job, asked: spec.Retry, caller: Caller) -> Plan:
        if job.state is State.ABANDONED:
            raise JobdError(Code.WRONG_STATE, _MAY_STILL_RUN)
        if not machine.allows(job.state, Event.RETRY):
            raise _wrong(job, "only a job that is confirmed gone can be retried")
        if job.workdir_state is WorkdirState.REMOVING:
            raise _wrong(job, "its directory is being removed, so try again when that is done")
        resources, never_ran = (
            resizing.resized(job.resources, asked),
            job.reason is Reason.DEPENDENCY,
        )
        self._require_intake(job, resources)
        for other, must_succeed in dependencies_of(job.after) if never_ran and job.after else ():
            if must_succeed and other not in self._books.jobs:
                raise _wrong(job, f"it runs after job {other}, whose record has expired")
        if full := excess(self._books, Counter([job.user]), Counter([job.backend])):
            raise JobdError(Code.TOO_MANY, f"cannot be retried now, since {full}")

        def apply() -> None:
            job.leave_attempt()
            if job.workdir_state is WorkdirState.REMOVED:
                job.workdir_state = None
            if not never_ran:  # It may be reopened for another's sake, unknown to its owner.
                job.holds &= Holds.SYSTEM
            job.resources, job.not_before = resources, None
            job.retention, job.purge, job.retries_used, job.setbacks = None, False, 0, 0
            self._books.save_terms(job)
            self._waiting.reopened(job)
            self._books.move(job, Event.RETRY, None, f"retried by {caller.name}")
            self._waiting.place(job)

        return Plan(apply, resources=resources)

    # Before the start

    def hold(self, job: Job, asked: spec.Hold, caller: Caller) -> Plan:
        if job.state not in _UNSTARTED:
            raise _wrong(job, "only a job that has not started can be held")
        # Some batch systems keep one hold for a job, so a second takes it back after all.
        hold, verb = (Holds.SYSTEM, Verb.SYSTEM_HOLD) if asked.system else (Holds.USER, Verb.HOLD)
        natively = asked.in_queue and job.state in _IN_QUEUE and job.holds in hold

        def apply() -> None:
            with self._waiting.changing(job):
                job.holds |= hold
            if not natively:
                self._steering(job).withdraw(job)

        note = "held for the system" if asked.system else "held"
        return Plan(apply, [Action(verb)] * natively, note=note)

    def release(self, job: Job, asked: spec.Release, caller: Caller) -> Plan:
        hold = Holds.SYSTEM if asked.system else Holds.USER
        verb = Verb.SYSTEM_RELEASE if asked.system else Verb.RELEASE

        def apply() -> None:
            with self._waiting.changing(job):
                job.holds &= ~hold

        if hold in job.holds and job.state not in FINAL:
            natively = job.state in _IN_QUEUE and not (job.attempt and job.attempt.withdrawn)
            return Plan(apply, [Action(verb)] * natively, note="released")
        if job.holds and job.state not in FINAL:
            how = "with" if Holds.SYSTEM in job.holds else "without"
            whose = "an administrator's" if Holds.SYSTEM in job.holds else "its owner's"
            raise _wrong(job, f"that is {whose} hold, which is released {how} --system")
        if job.state is State.BLOCKED or (job.state is State.QUEUED and self._can(job, verb)):
            return Plan(None, [Action(verb)], note="released in the batch system")
        raise _wrong(job, "it is not held")

    def favor(self, job: Job, asked: spec.Favor, caller: Caller) -> Plan:
        if job.state in FINAL:
            raise _wrong(job, "it is too late to favor it")
        verb = Verb.UNFAVOR if asked.off else Verb.FAVOR
        natively = job.state in _IN_QUEUE and self._can(job, verb)

        def apply() -> None:
            with self._waiting.changing(job):
                job.favored = not asked.off
            if self._backend(job).info.local:
                self._steering(job).withdraw(job)

        return Plan(apply, [Action(verb, priority=job.priority)] * natively, note=f"{verb}ed")

    def start(self, job: Job, asked: spec.Start, caller: Caller) -> Plan:
        """A waiting job is only sent. The caller asks again once it is in the queue."""
        self._require(job, Verb.START)
        if job.state in _IN_QUEUE and not job.holds:
            return Plan(None, [Action(Verb.START, nodes=asked.nodes)], note="started")
        if job.state is State.SUBMITTING:
            return Plan()
        reason, why = self._waiting.why(job) or (Reason.BACK_OFF, "")
        if job.state is not State.WAITING or reason is not Reason.BACK_OFF:
            raise _wrong(job, why or "only a job that is waiting to run can be started")

        def apply() -> None:
            self._waiting.leave(job)
            self._backend(job).dispatcher.send_now(job)

        return Plan(apply)

    # While it runs

    def suspend(self, job: Job, asked: spec.Suspend, caller: Caller) -> Plan:
        return self._freezing(job, caller, Verb.SUSPEND, State.SUSPENDED, "suspended")

    def resume(self, job: Job, asked: spec.Resume, caller: Caller) -> Plan:
        self._require_thaw(job, caller)
        return self._freezing(job, caller, Verb.RESUME, State.RUNNING, "resumed")

    def _freezing(self, job: Job, caller: Caller, verb: Verb, goal: State, done: str) -> Plan:
        # Batch systems refuse this to owners, so it would be done with the daemon's rights.
        if not (caller.admin or self._backend(job).info.local):
            raise JobdError(
                Code.FORBIDDEN, f"is on a cluster, where only administrators {verb} jobs"
            )
        if job.state not in STARTED:
            raise _wrong(job, f"only a job that is running can be {done}")
        # Just after the opposite request, the state may only not have been seen to change yet.
        if job.state is goal and not self._steering(job).expects_news(job):
            return Plan()
        return Plan(None, [Action(verb)], note=done)

    def signal(self, job: Job, asked: spec.Signal, caller: Caller) -> Plan:
        if job.state not in (*STARTED, State.VACATING):
            raise _wrong(job, "only a job that is running can be signalled")
        if (name := parse_signal(asked.signal)) == "CONT":
            self._require_thaw(job, caller)
        return Plan(None, [Action(Verb.SIGNAL, signal=name)], note=f"sent SIG{name}")

    def vacate(self, job: Job, asked: spec.Vacate, caller: Caller) -> Plan:
        if not machine.allows(job.state, Event.NOTICE):
            raise _wrong(job, "only a job that is running can be given notice")
        grace = None if asked.grace is None else parse_duration(asked.grace)
        steering, message = self._steering(job), f"{caller.name} gave it notice"
        return Plan(lambda: steering.vacate(job, Reason.VACATED, message, grace))

    def modify(self, job: Job, asked: spec.Modify, caller: Caller) -> Plan:
        resources = resizing.resized(job.resources, asked)
        policy = resizing.policy_after(job.policy, asked)
        priority = resizing.priority_after(job.priority, asked)
        resized, reordered = resources != job.resources, priority != job.priority
        changes_terms = resized or reordered or policy != job.policy
        if (resized or asked.native) and job.state not in (*_UNSTARTED, *STARTED):
            raise _wrong(job, "its resources cannot be changed now")
        if changes_terms and job.state in FINAL:
            raise _wrong(job, "only its attributes can be changed; see `jobd retry`")
        if asked.native and job.state not in (*_IN_QUEUE, *STARTED):
            raise _wrong(job, "native settings are for a job that the batch system has")
        moved = resources.queue != job.resources.queue
        actions = []
        if asked.native or (resized and job.state in STARTED):
            new = resizing.difference(job.resources, resources)
            actions.append(Action(Verb.MODIFY, resources=new, native=asked.native))
        natively = job.state in _IN_QUEUE and not resized and self._can(job, Verb.PRIORITY)
        if reordered and natively:
            actions.append(Action(Verb.PRIORITY, priority=priority))
        # Otherwise a job that has not started is taken back, and sent again on its new terms.
        resend = (resized and not asked.native) or (reordered and not natively)
        resend |= moved and self._backend(job).dispatcher.is_drained(resources)

        def apply() -> None:
            if changes_terms:
                with self._waiting.changing(job):
                    job.resources, job.policy, job.priority = resources, policy, priority
                    job.trusted = caller.admin if reordered else job.trusted
            if asked.attrs:
                self._books.set_attrs(job, asked.attrs)
            if job.state not in FINAL:
                self._steering(job).modified(job, asked.attrs, resend)

        note = f"modified ({resizing.summary(asked)})"
        return Plan(apply, actions, resources if resized else None, note, moves=moved)


def _wrong(job: Job, why: str) -> JobdError:
    return JobdError(Code.WRONG_STATE, f"is {job.state}; {why}")
