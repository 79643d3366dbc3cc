"""Wishes: controls that are stored first, and then sent to the backend as ordinary effects.

One job's wishes are carried out in order. The first is planned afresh whenever it is looked at, so
it always fits the job as it is then. Wishes that come to the same action share a call.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from jobd.drivers.contract import Action, Verb
from jobd.jobdirs.records import Trouble
from jobd.state.job import Caller, Job, Stage, Wish
from jobd.state.sql import to_json
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Control, Controlled
from jobd.supervisor.common.requests import Change, Proposal, Request
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.wishes import resizing
from jobd.supervisor.wishes.backend import Backend
from jobd.supervisor.wishes.operations import Operations
from jobd.supervisor.wishes.plans import Plan, error_for, require_approval
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_WISHES
from jobd.wire.terms import Resources
from jobd.wire.views import ErrorView, Result

MOST_CALLS = 2  # Under way at once, for each backend.
_MOST_REPEATS = 5  # Of a call that got no answer. A repeat waits until listings work.
_NAMES = {kind: name for name, kind in spec.OPERATIONS.items()}
# These never need the backend's agreement, and must not wait behind a wish that does.
_AT_ONCE = (spec.Cancel, spec.Keep, spec.Remove, spec.Abandon, spec.Vacate)
_FOR_ONE_ATTEMPT = (spec.Signal, spec.Suspend, spec.Resume)
_STORED = "jobd has stored the request, and carries it out once the backend answers"


class _Progress(Struct):
    """What memory knows of a wish besides what is stored."""

    asker: Request | None = None
    done: list[tuple[str, Action | None]] = []  # Each with the token of its attempt.
    in_doubt: bool = False  # A call got no answer, so it may have taken effect.
    unrepeated: bool = False  # A part of that call was left out, since it must not come twice.
    failures: int = 0


class _Call(Struct):
    effect: Control
    wishes: list[tuple[Job, Wish]]


def _repeatable(action: Action) -> Action | None:
    """A signal would come twice, and a setting such as `TimeLimit=+10` would count twice."""
    rest = replace(action, native={})
    is_empty = rest.verb is Verb.MODIFY and rest.resources == Resources()
    return None if is_empty or action.verb is Verb.SIGNAL else rest


def _token_of(job: Job) -> str | None:
    return job.attempt.submission.token if job.attempt else None


def _resources_after_wishes(job: Job, operation: spec.Operation) -> Resources | None:
    """What a change comes to if the changes ahead of it are carried out, where there are any."""
    ahead = next((wish.approved for wish in reversed(job.wishes) if wish.approved), None)
    if ahead is None or not isinstance(operation, spec.Modify):
        return None
    return wanted if (wanted := resizing.resized(ahead, operation)) != ahead else None


class Controls:
    def __init__(self, books: Books, backends: Mapping[str, Backend], planner: Operations) -> None:
        self._books = books
        self._backends = backends
        self._planner = planner
        self._progress: dict[Wish, _Progress] = {}
        self._to_plan: dict[Job, None] = {}
        self._resting = defaultdict[str, dict[Job, None]](dict)  # Until their backend is up.
        self._ready = defaultdict[str, dict[str | None, list[Job]]](dict)  # By backend and action.
        self._calls = defaultdict[str, list[_Call]](list)

    @property
    def busy(self) -> bool:
        return any(self._calls.values()) or any(self._ready.values())

    def adopt(self, job: Job) -> None:
        """Takes up the wishes that were stored before a restart."""
        for wish in job.wishes:
            self._progress[wish] = _Progress(in_doubt=wish.stage is Stage.SENT)
        self._resting[job.backend][job] = None

    # Asking

    def change(self, request: Change) -> None:
        operation, caller = request.operation, request.caller
        for job in filter(None, map(self._books.jobs.get, request.jobs)):
            if isinstance(ruling := request.rulings.get(job.id), ErrorView):
                request.results[job.id] = Result(job.id, job.state, ruling)
            elif request.only_asks:
                self.preview(job, operation, caller, request, request.proposals)
            else:
                self.ask(job, operation, caller, request, ruling)

    def preview(
        self,
        job: Job,
        operation: spec.Operation,
        caller: Caller,
        asker: Request,
        proposals: list[Proposal] | None = None,
    ) -> None:
        """Answers as `ask` would, short of what only the backend can tell. It changes nothing."""
        try:
            plan = self._planner.plan(job, operation, caller)
            resources = _resources_after_wishes(job, operation) or plan.resources
        except JobdError as refusal:
            asker.results[job.id] = Result(job.id, job.state, error_for(job, refusal))
            return
        native = {name: value for each in plan.actions for name, value in each.native.items()}
        if proposals is not None and (resources or native):
            proposals.append(Proposal(job.id, job.backend, resources, native))
        asker.results[job.id] = Result(job.id, job.state)

    def ask(
        self,
        job: Job,
        operation: spec.Operation,
        caller: Caller,
        asker: Request | None = None,
        approved: Resources | None = None,
    ) -> None:
        """What needs no backend is done at once. Anything else is stored as a wish."""
        standing, error = not isinstance(asker, Change), None
        try:
            if job.wishes and not isinstance(operation, _AT_ONCE):
                plan = Plan(resources=_resources_after_wishes(job, operation), wait=True)
            else:
                plan = self._planner.plan(job, operation, caller)
            require_approval(plan, approved)
            if plan.actions or plan.wait:
                options = to_builtins(replace(operation, select=None))
                wish = Wish(_NAMES[type(operation)], options, caller, approved, standing)
                wish.token = _token_of(job) if isinstance(operation, _FOR_ONE_ATTEMPT) else None
                self._store(job, wish, asker)
                return
            self._carry_out(job, plan, caller, standing)
        except JobdError as refusal:
            error = error_for(job, refusal)
        if asker is not None:
            asker.results[job.id] = Result(job.id, job.state, error)

    def _store(self, job: Job, wish: Wish, asker: Request | None) -> None:
        if len(job.wishes) >= MAX_WISHES:
            raise JobdError(Code.TOO_MANY, f"has {MAX_WISHES} requests waiting for its backend")
        job.wishes = (*job.wishes, wish)
        self._books.save_terms(job)
        progress = self._progress[wish] = _Progress()
        if len(job.wishes) == 1:
            self._to_plan[job] = None
        if asker is not None:
            # This is the answer if the client's patience runs out first.
            error = ErrorView(Code.UNAVAILABLE, f"job {job.id}: {_STORED}")
            asker.results[job.id] = Result(job.id, job.state, error)
            if not self._progress[job.wishes[0]].in_doubt:
                progress.asker = asker
                asker.open_wishes += 1

    # Sending

    def advance(self, ended: Iterable[Job]) -> None:
        """This runs before dispatch, so that a withdrawn job is sent again on its new terms."""
        for job in ended:
            if job.wishes:
                self._drop_all(job)
        for name, jobs in self._resting.items():
            if jobs and self._backends[name].tracker.polling.up:
                self._to_plan |= jobs
                jobs.clear()
        jobs, self._to_plan = self._to_plan, {}
        for job in jobs:
            self._file(job, self._next_action(job))
        for name, ready in self._ready.items():
            while ready and len(self._calls[name]) < MOST_CALLS:
                key = next(iter(ready))
                self._send(name, key, ready.pop(key))

    def _file(self, job: Job, action: Action | None) -> None:
        if action is not None:
            self._ready[job.backend].setdefault(to_json(action), []).append(job)

    def _next_action(self, job: Job) -> Action | None:
        """Settles the job's wishes in turn, until one needs the backend or has to wait."""
        while job.wishes:
            wish = job.wishes[0]
            try:
                if wish.token not in (None, _token_of(job)):
                    raise JobdError(Code.WRONG_STATE, "has left the attempt that this was for")
                plan = self._planner.plan(job, wish.operation, wish.caller, wish.stage)
                require_approval(plan, wish.approved)
            except JobdError as refusal:
                self._settle(job, wish, self._unless_done(job, wish, error_for(job, refusal)))
                continue
            if plan.wait:
                if plan.apply is not None:
                    plan.apply()
                self._mark(job, wish, Stage.BEGUN)
                self._to_plan[job] = None
                return None
            if action := self._first_undone(job, wish, plan):
                return action
            if plan.note and self._progress[wish].unrepeated:
                plan = plan._replace(note=f"perhaps {plan.note}")
            self._carry_out(job, plan, wish.caller, wish.standing)
            self._settle(job, wish)
        return None

    def _first_undone(self, job: Job, wish: Wish, plan: Plan) -> Action | None:
        progress, token = self._progress[wish], _token_of(job)
        for planned in plan.actions:
            whole = replace(planned, privileged=wish.caller.admin)
            action = _repeatable(whole) if wish.stage is Stage.SENT else whole
            progress.unrepeated |= progress.in_doubt and action != whole
            if action is not None and (token, action) not in progress.done:
                return action
        return None

    def _send(self, name: str, key: str | None, jobs: list[Job]) -> None:
        action, chosen, tracker = None, [], self._backends[name].tracker
        for job in jobs:  # They may have moved since they were filed.
            if to_json(due := self._next_action(job)) == key:
                action = due
                chosen.append((job, job.wishes[0]))
            else:
                self._file(job, due)
        if action is None:
            return
        for job, wish in chosen:
            self._mark(job, wish, Stage.SENT)
            if action.verb is Verb.SUSPEND:
                tracker.trails[job.id].clock.stop()
        effect = Control(name, action, [tracker.trails[job.id].tracked() for job, _ in chosen])
        self._calls[name].append(_Call(effect, chosen))
        self._books.effects.append(effect)

    def _mark(self, job: Job, wish: Wish, stage: Stage) -> None:
        if wish.stage not in (stage, Stage.SENT):
            wish.stage = stage
            self._books.save_terms(job)

    # Hearing the answer

    def answered(self, news: Controlled) -> None:
        calls, action, answer = self._calls[news.effect.backend], news.effect.action, news.answer
        if (call := next((each for each in calls if each.effect is news.effect), None)) is None:
            return  # It was a cancel, or a frame was asked to look at its markers.
        calls.remove(call)
        for (job, wish), asked in zip(call.wishes, news.effect.attempts, strict=True):
            progress = self._progress[wish]
            if isinstance(answer, Trouble):
                self._unanswered(job, wish, action, answer.message)
            elif answer is not None and (error := answer.get(job.id)):
                self._refused(job, wish, replace(error, message=f"job {job.id}: {error.message}"))
            else:
                progress.done.append((asked.token, _repeatable(action)))
                progress.in_doubt = False
                # This cannot wait, since the step's next news may be the end that it caused.
                self._file(job, self._next_action(job))
            if wish not in job.wishes and wish in self._progress:  # Its job has ended meanwhile.
                self._settle(job, wish, self._unless_done(job, wish, _too_late(job)))

    def _unanswered(self, job: Job, wish: Wish, action: Action, why: str) -> None:
        outlook = _STORED
        if _repeatable(action) != action:
            outlook = "it may have taken effect, so jobd does not repeat it"
        self._progress[wish].in_doubt = True
        self._tell(job, wish, ErrorView(Code.UNAVAILABLE, f"job {job.id}: {why}; {outlook}"))
        self._repeat_later(job, wish, ErrorView(Code.UNAVAILABLE, f"job {job.id}: {why}"))

    def _refused(self, job: Job, wish: Wish, error: ErrorView) -> None:
        if not self._progress[wish].in_doubt:
            self._settle(job, wish, error)
            self._to_plan[job] = None
        elif error.code is Code.UNAVAILABLE:
            self._repeat_later(job, wish, error)
        else:
            self._give_up(job, wish, error)

    def _repeat_later(self, job: Job, wish: Wish, error: ErrorView) -> None:
        progress = self._progress[wish]
        progress.failures += 1
        if progress.failures > _MOST_REPEATS:
            self._give_up(job, wish, error)
            return
        for behind in job.wishes:
            self._tell(job, behind, ErrorView(Code.UNAVAILABLE, f"job {job.id}: {_STORED}"))
        rest = partial(self._resting[job.backend].__setitem__, job, None)
        self._books.timers.set(wish, self._books.now.steady + back_off(progress.failures), rest)

    def _give_up(self, job: Job, wish: Wish, error: ErrorView) -> None:
        """Nobody knows what the backend has done, so a job that has not started is sent afresh."""
        self._to_plan[job] = None
        if wish in job.wishes and job.attempt is not None and job.attempt.started_at is None:
            # Once it is being taken back, the wish needs nothing more of the backend.
            self._backends[job.backend].tracker.steering.withdraw(job)
        else:
            self._settle(job, wish, error)

    # Settling

    def _carry_out(self, job: Job, plan: Plan, caller: Caller, standing: bool) -> None:
        if plan.note is not None:
            self._books.record(job, "control", f"{plan.note} by {caller.name}")
        if plan.apply is not None:
            plan.apply()
        if plan.overrules_sweep and not standing:
            self._backends[job.backend].tracker.steering.overrule_sweep(job, caller.admin)

    def _unless_done(self, job: Job, wish: Wish, refusal: ErrorView) -> ErrorView | None:
        """What was done for the wish may itself have moved the job on, as a signal can."""
        has_started = job.attempt is not None and job.attempt.started_at is not None
        acted = (wish.stage is Stage.BEGUN and has_started) or self._progress[wish].done
        moved_on = refusal.code is Code.WRONG_STATE and wish.name != "modify"
        return None if acted and moved_on else refusal

    def _drop_all(self, job: Job) -> None:
        """A wish whose call is under way is settled when that returns."""
        under_way = {wish for call in self._calls[job.backend] for _, wish in call.wishes}
        for wish in job.wishes:
            if wish not in under_way:
                self._settle(job, wish, self._unless_done(job, wish, _too_late(job)))
        job.wishes = ()
        self._books.save_terms(job)

    def _settle(self, job: Job, wish: Wish, error: ErrorView | None = None) -> None:
        if wish in job.wishes:
            job.wishes = tuple(each for each in job.wishes if each is not wish)
            self._books.save_terms(job)
            note = None
            if error is not None and self._progress[wish].asker is None:
                note = f"{wish.name} was not carried out: {error.message}"
            self._backends[job.backend].tracker.steering.controlled(job, note)
        self._books.timers.cancel(wish)
        self._tell(job, wish, error)
        del self._progress[wish]

    def _tell(self, job: Job, wish: Wish, error: ErrorView | None) -> None:
        progress = self._progress[wish]
        asker, progress.asker = progress.asker, None
        if asker is not None and asker.open_wishes:  # With none, its time has run out already.
            asker.results[job.id] = Result(job.id, job.state, error)
            asker.open_wishes -= 1
            self._books.answer(asker)


def _too_late(job: Job) -> ErrorView:
    return ErrorView(Code.WRONG_STATE, f"job {job.id} ended before that could be done")
