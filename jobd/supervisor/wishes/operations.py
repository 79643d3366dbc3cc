"""What each operation does to one job, and when it is refused."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jobd.drivers.contract import Action, Verb
from jobd.state import machine
from jobd.state.job import Attempt, Caller, Holds, Job, Stage
from jobd.state.machine import Event
from jobd.supervisor.common.books import Books
from jobd.supervisor.ending.cleanup import Cleaner
from jobd.supervisor.following.steering import Steering
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.supervisor.wishes import resizing
from jobd.supervisor.wishes.backend import Backend
from jobd.supervisor.wishes.plans import MAY_STILL_RUN, Plan, wrong_state
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import CONFIRMED_GONE, FINAL, STARTED, UNSENT, Reason, State, WorkdirState
from jobd.wire.terms import Resources
from jobd.wire.units import parse_duration, parse_signal

_IN_QUEUE = (State.QUEUED, State.BLOCKED)
_UNSTARTED = (*UNSENT, State.SUBMITTING, *_IN_QUEUE)
_AT_WORK = (*STARTED, State.VACATING)


class Operations:
    """`plan` calls the method that has the operation's name. A retry is in `retrying`."""

    def __init__(
        self, books: Books, backends: Mapping[str, Backend], waiting: WaitingRoom, cleaner: Cleaner
    ) -> None:
        self._books = books
        self._backends = backends
        self._waiting = waiting
        self._cleaner = cleaner

    def plan(
        self, job: Job, asked: spec.Operation, caller: Caller, stage: Stage = Stage.STORED
    ) -> Plan:
        """Raises JobdError to refuse. `stage` is how far a wish for this has got."""
        name = type(asked).__name__.lower().removeprefix("system")
        planner: Callable[[Job, Any, Caller], Plan] = getattr(self, name)
        plan = planner(job, asked, caller)
        for action in plan.actions:
            self._require(job, action.verb)
        # What the backend may already have done is stored, even if a drain came meanwhile.
        if plan.moves and plan.resources is not None and stage is Stage.STORED:
            self.require_intake(job, plan.resources)
        if name == "start" and plan.apply and stage is not Stage.STORED:
            raise JobdError(Code.REFUSED, f"could not be sent: {job.message}")
        return plan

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

    def require_intake(self, job: Job, resources: Resources, to: str | None = None) -> None:
        if to is not None and to not in self._backends:
            raise JobdError(Code.NOT_FOUND, f"cannot go to {to}, since there is no such backend")
        if to is not None and job.serves and self._backends[to].crew:
            raise JobdError(Code.REFUSED, f"is a worker, and cannot go to {to}, a workers backend")
        closed = (self._backends[to] if to else self._backend(job)).dispatcher.restraints.intake
        if "*" in closed or resources.queue in closed:
            raise JobdError(Code.REFUSED, f"cannot go there while {to or job.backend} is drained")

    def _require_thaw(self, job: Job, caller: Caller) -> None:
        if self._backend(job).dispatcher.restraints.suspended and not caller.admin:
            raise JobdError(Code.FORBIDDEN, f"is on {job.backend}, which has been suspended")

    # Ending, and what is left

    def cancel(self, job: Job, asked: spec.Cancel, caller: Caller) -> Plan:
        if not machine.allows(job.state, Event.STOP):
            raise JobdError(Code.WRONG_STATE, MAY_STILL_RUN)

        def apply() -> None:
            if asked.keep and job.workdir_state in (None, WorkdirState.KEPT):
                self._set_keep(job, True)
            if job.state not in FINAL and not job.cancelled:
                by_other = f"cancelled by {caller.name}" if caller.name != job.user else None
                self._backend(job).cancel(job, asked.message or by_other)

        return Plan(apply)

    def abandon(self, job: Job, asked: spec.Abandon, caller: Caller) -> Plan:
        if job.state is State.ABANDONED:
            return Plan()
        if job.state in CONFIRMED_GONE:
            raise wrong_state(job, "it is confirmed gone, so there is nothing to abandon")
        if job.is_collecting:
            raise wrong_state(job, "it is confirmed gone, and a cancel stops its collection")
        if not machine.allows(job.state, Event.ABANDON):
            raise wrong_state(job, "cancel it first, and abandon it if that cannot be confirmed")
        message = asked.message or "jobd stopped waiting for it; it may still be running"
        return Plan(lambda: self._backend(job).abandon(job, message))

    def keep(self, job: Job, asked: spec.Keep, caller: Caller) -> Plan:
        # Tidying takes only an empty directory, and leaves logs that may be worth keeping.
        is_only_tidied = job.untidy or (job.retention is None and not job.purge)
        if not (asked.off or is_only_tidied) and job.workdir_state not in (None, WorkdirState.KEPT):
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
            raise JobdError(Code.WRONG_STATE, f"{MAY_STILL_RUN}; jobd deletes nothing of it")
        if job.state not in CONFIRMED_GONE:
            raise wrong_state(job, "only a job that is confirmed gone can be removed")
        return Plan(lambda: self._cleaner.remove(job, purge=True))

    # Before the start

    def hold(self, job: Job, asked: spec.Hold, caller: Caller) -> Plan:
        if job.state not in _UNSTARTED:
            raise wrong_state(job, "only a job that has not started can be held")
        # Some batch systems keep one hold for a job, so a second takes it back after all.
        hold, verb = (Holds.SYSTEM, Verb.SYSTEM_HOLD) if asked.system else (Holds.USER, Verb.HOLD)
        natively = asked.in_queue and _stays_in_queue(job) and job.holds in hold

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
            return Plan(apply, [Action(verb)] * _stays_in_queue(job), note="released")
        if job.holds and job.state not in FINAL:
            how = "with" if Holds.SYSTEM in job.holds else "without"
            whose = "an administrator's" if Holds.SYSTEM in job.holds else "its owner's"
            raise wrong_state(job, f"that is {whose} hold, which is released {how} --system")
        if _stays_in_queue(job) and (job.state is State.BLOCKED or self._can(job, verb)):
            return Plan(None, [Action(verb)], note="released in the batch system")
        raise wrong_state(job, "it is not held")

    def favor(self, job: Job, asked: spec.Favor, caller: Caller) -> Plan:
        if job.state in FINAL:
            raise wrong_state(job, "it is too late to favor it")
        verb = Verb.UNFAVOR if asked.off else Verb.FAVOR
        natively = _stays_in_queue(job) and self._can(job, verb)

        def apply() -> None:
            with self._waiting.changing(job):
                job.favored = not asked.off
            if self._backend(job).info.traits.shares_cpus:
                self._steering(job).withdraw(job)

        return Plan(apply, [Action(verb, priority=job.priority)] * natively, note=f"{verb}ed")

    def start(self, job: Job, asked: spec.Start, caller: Caller) -> Plan:
        """A waiting job is sent first, and its start is planned again once it is in the queue."""
        self._require(job, Verb.START)
        if _stays_in_queue(job) and not job.holds:
            return Plan(None, [Action(Verb.START, nodes=asked.nodes)], note="started")
        if job.state in (State.SUBMITTING, *_IN_QUEUE) and not job.holds:
            return Plan(wait=True)
        reason, why = self._waiting.why(job) or (Reason.BACK_OFF, "")
        if job.state is not State.WAITING or reason is not Reason.BACK_OFF:
            raise wrong_state(job, why or "only a job that is waiting to run can be started")

        def apply() -> None:
            self._waiting.let_go_at_once(job)
            self._backend(job).dispatcher.send_now(job)

        return Plan(apply, wait=True)

    # While it runs

    def suspend(self, job: Job, asked: spec.Suspend, caller: Caller) -> Plan:
        return self._freezing(job, caller, Verb.SUSPEND, "suspended")

    def resume(self, job: Job, asked: spec.Resume, caller: Caller) -> Plan:
        self._require_thaw(job, caller)
        return self._freezing(job, caller, Verb.RESUME, "resumed")

    def _freezing(self, job: Job, caller: Caller, verb: Verb, done: str) -> Plan:
        # Batch systems refuse this to owners, so it would be done with the daemon's rights.
        if not (caller.admin or self._backend(job).info.traits.owners_suspend):
            raise JobdError(
                Code.FORBIDDEN, f"is on a cluster, where only administrators {verb} jobs"
            )
        if job.state not in _AT_WORK:
            raise wrong_state(job, f"only a job that is running can be {done}")
        if job.state is State.VACATING and verb is Verb.SUSPEND and not caller.admin:
            raise wrong_state(job, "to suspend it would stop its grace, so only administrators may")
        if self._steering(job).is_surely(job, frozen=verb is Verb.SUSPEND):
            return Plan(overrules_sweep=True)
        return Plan(None, [Action(verb)], note=done, overrules_sweep=True)

    def signal(self, job: Job, asked: spec.Signal, caller: Caller) -> Plan:
        if job.state not in _AT_WORK:
            raise wrong_state(job, "only a job that is running can be signalled")
        if (name := parse_signal(asked.signal)) == "CONT":
            self._require_thaw(job, caller)
        return Plan(None, [Action(Verb.SIGNAL, signal=name)], note=f"sent SIG{name}")

    def vacate(self, job: Job, asked: spec.Vacate, caller: Caller) -> Plan:
        if not machine.allows(job.state, Event.NOTICE):
            raise wrong_state(job, "only a job that is running can be given notice")
        grace = None if asked.grace is None else parse_duration(asked.grace)
        steering, message = self._steering(job), f"{caller.name} gave it notice"
        return Plan(lambda: steering.vacate(job, Reason.VACATED, message, grace))

    def modify(self, job: Job, asked: spec.Modify, caller: Caller) -> Plan:
        has, attempt = job.granted, job.attempt
        wanted, asks_for = resizing.resized(has, asked), resizing.asked_after(job, asked)
        policy = resizing.policy_after(job.policy, asked)
        priority = resizing.priority_after(job.priority, asked)
        resized, reordered = wanted != has, priority != job.priority
        changes_terms = resized or reordered or (asks_for, policy) != (job.resources, job.policy)
        if (resized or asked.native) and job.state not in (*_UNSTARTED, *STARTED):
            raise wrong_state(job, "its resources cannot be changed now")
        if changes_terms and job.state in FINAL:
            raise wrong_state(job, "only its attributes can be changed; see `jobd retry`")
        if asked.native and not (_stays_in_queue(job) or job.state in STARTED):
            raise wrong_state(job, "native settings are for a job that the batch system has")
        resizing.require_room_for(job.attrs or {}, asked.attrs)
        moved, resources = wanted.queue != has.queue, wanted if resized else None
        steering = self._steering(job) if job.state not in FINAL else None
        if resized and not asked.native and steering and attempt and _could_start(attempt):
            # Only taking the claim shows whether the new resources are for this attempt.
            withdraw = None if attempt.withdrawn else partial(steering.withdraw, job)
            return Plan(withdraw, resources=resources, moves=moved, wait=True)
        actions = []
        if in_place := bool(asked.native) or (resized and job.state in STARTED):
            new = resizing.difference(has, wanted)
            actions.append(Action(Verb.MODIFY, resources=new, native=asked.native))
        natively = _stays_in_queue(job) and not resized and self._can(job, Verb.PRIORITY)
        if reordered and natively:
            actions.append(Action(Verb.PRIORITY, priority=priority))
        # Otherwise a job that has not started is taken back, and sent again on its new terms.
        resend = (resized and not in_place) or (reordered and not natively)
        resend |= moved and self._backend(job).dispatcher.is_drained(wanted)

        def apply() -> None:
            if changes_terms:
                if attempt is not None and (in_place or attempt.granted):
                    attempt.granted = wanted
                    if wanted.time_limit != has.time_limit:
                        attempt.sent_limit = wanted.time_limit
                    self._books.save_attempt(attempt)
                with self._waiting.changing(job):
                    job.resources, job.policy, job.priority = asks_for, policy, priority
                    job.trusted = caller.admin if reordered else job.trusted
            if asked.attrs:
                self._books.set_attrs(job, asked.attrs)
            if steering is not None:
                steering.modified(job, asked.attrs, resend)

        return Plan(apply, actions, resources, f"modified ({resizing.summary(asked)})", moved)


def _stays_in_queue(job: Job) -> bool:
    """Whether the batch system has it, has not started it, and is to keep it."""
    return job.state in _IN_QUEUE and not (job.attempt and job.attempt.withdrawn)


def _could_start(attempt: Attempt) -> bool:
    """Whether it has been sent, and nobody is known to have its claim."""
    return attempt.submission.sent and attempt.claimed_by is None
