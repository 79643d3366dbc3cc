"""The routes that change jobs. A backend that must agree is asked before anything is stored."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import anyio
from msgspec.structs import replace

from jobd.control.calls import Call
from jobd.control.service import Service
from jobd.drivers.contract import Action, DriverError, PartlyRefused, Tracked, Unsupported, Verb
from jobd.state import queries
from jobd.state.sql import to_json
from jobd.supervisor.common.requests import Caller, Change, Needs
from jobd.supervisor.sending.waiting import dependencies_of
from jobd.supervisor.wishes import resizing
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Operation, Selector
from jobd.wire.states import UNSENT, State
from jobd.wire.terms import Resources
from jobd.wire.views import ErrorView, JobView, Result, Results

_JOBS_IN_A_STEP = 2000
_MOST_TRIES = 10  # For a job that changes between being asked about and being changed.
_SEND_PATIENCE = 120.0
_JOBDS_ALONE = (spec.Cancel, spec.Keep, spec.Remove, spec.Abandon, spec.Vacate)


async def change(kind: type[Operation], service: Service, call: Call) -> Results | JobView:
    operation = call.body(kind)
    if call.job is not None:
        results = await apply(service, call.caller, operation, Selector(ids=str(call.job)))
        if results and (error := results[0].error):
            raise JobdError(error.code, error.message)
        for view in await service.viewer.jobs([call.job]):
            return view
        raise JobdError(Code.NOT_FOUND, f"the record of job {call.job} has just expired")
    if operation.select is None or operation.select == Selector():
        raise JobdError(Code.INVALID, "select: say which jobs, by ids or by a filter")
    return Results(await apply(service, call.caller, operation, operation.select))


async def apply(
    service: Service, caller: Caller, operation: Operation, selector: Selector
) -> list[Result]:
    resizing.check(operation)
    states = await service.store.read(queries.states(service.filter(selector, caller)))
    if isinstance(operation, spec.Retry):
        return await _retry(service, caller, operation, list(states))
    # Later and waiting jobs go first, or the others' leaving would send them, or fail them.
    ids = list(states)
    if isinstance(operation, spec.Cancel | spec.Hold):
        ids.sort(key=lambda job: (states[job] not in UNSENT, -job))
    results = await _in_steps(service, caller, operation, ids)
    if isinstance(operation, spec.Start) and not operation.dry_run:
        results |= await _start_when_queued(service, caller, operation, results)
    return [results[job] for job in sorted(results)]


async def _in_steps(
    service: Service,
    caller: Caller,
    operation: Operation,
    ids: Sequence[int],
    related: Sequence[int] = (),
) -> dict[int, Result]:
    results: dict[int, Result] = {}
    for start in range(0, len(ids), _JOBS_IN_A_STEP):
        chosen = ids[start : start + _JOBS_IN_A_STEP]
        if isinstance(operation, _JOBDS_ALONE):
            results |= await _ask(service, Change(caller, operation, chosen, related))
            continue
        for turn in range(_MOST_TRIES):
            request = Change(caller, operation, chosen, related)
            tried = await _by_agreement(service, request, again=turn > 0)
            results |= tried
            if not (chosen := [job for job, result in tried.items() if _is_conflict(result)]):
                break
    return results


async def _by_agreement(service: Service, request: Change, again: bool) -> dict[int, Result]:
    """Finds what each job needs, has hooks and backends agree to that, and then stores it."""
    needs: list[Needs] = []
    results = await _ask(service, replace(request, needs=needs))
    to_do = [_without_native_settings(need) for need in needs] if again else needs
    refusals = await _consult(service, request.caller, to_do, request.operation.dry_run)
    for job, error in refusals.items():
        results[job].error = replace(error, message=f"job {job}: {error.message}")
    agreed = {need.job: need for need in needs}
    jobs = [job for job, result in results.items() if result.error is None]
    for job, result in (await _ask(service, replace(request, jobs=jobs, agreed=agreed))).items():
        # The backend's own act may already have moved it on, as a signal can.
        acted = job in agreed and agreed[job].actions and not _is_conflict(result)
        is_done = acted and not isinstance(request.operation, spec.Modify)
        results[job] = Result(job, result.state) if is_done else result
    return results


def _without_native_settings(need: Needs) -> Needs:
    """The first try passed them on, and one such as `TimeLimit=+10` would count twice."""
    actions = (replace(action, native={}) for action in need.actions)
    return replace(need, actions=[each for each in actions if each != Action(Verb.MODIFY)])


def _is_conflict(result: Result) -> bool:
    return result.error is not None and result.error.code is Code.CONFLICT


async def _ask(service: Service, request: Change) -> dict[int, Result]:
    answer = (await service.supervisor.ask(request)).answer
    return {result.id: result for result in answer} if isinstance(answer, list) else {}


async def _consult(
    service: Service, caller: Caller, needs: Sequence[Needs], dry_run: bool
) -> dict[int, ErrorView]:
    vetoed = await service.hooks.objections_to_resizing(caller, needs)
    errors = {job: ErrorView(Code.REFUSED, why) for job, why in vetoed.items()}
    objections: dict[tuple[str, Resources], str | None] = {}
    alike = defaultdict[tuple[str, str | None], list[tuple[Action, Tracked]]](list)
    for need in needs:
        if need.job in vetoed:
            continue
        if need.resources is not None:
            key = need.backend, need.resources
            if key not in objections:
                objections[key] = (await service.drivers[key[0]].vet(key[1], None)).objection
            if objection := objections[key]:
                errors[need.job] = ErrorView(Code.REFUSED, objection)
                continue
        if need.attempt is not None and not dry_run:
            for action in need.actions:
                alike[need.backend, to_json(action)].append((action, need.attempt))
    for (backend, _), pairs in alike.items():
        action, attempts = replace(pairs[0][0], privileged=caller.admin), [a for _, a in pairs]
        try:
            await service.drivers[backend].control(action, attempts)
        except PartlyRefused as refused:
            errors |= {job: ErrorView(Code.REFUSED, why) for job, why in refused.by_job.items()}
        except DriverError as error:
            errors |= dict.fromkeys((each.job for each in attempts), view_of(error))
        service.recent.forget(backend)
    return errors


def view_of(error: DriverError) -> ErrorView:
    return ErrorView(
        Code.UNSUPPORTED if isinstance(error, Unsupported) else Code.UNAVAILABLE, str(error)
    )


async def _start_when_queued(
    service: Service, caller: Caller, operation: spec.Start, results: dict[int, Result]
) -> dict[int, Result]:
    sent = [job for job, r in results.items() if not r.error and r.state is State.SUBMITTING]
    supervisor = service.supervisor

    def state_of(number: int) -> State | None:
        job = supervisor.core.books.jobs.get(number)
        return job.state if job else None

    with anyio.move_on_after(_SEND_PATIENCE):
        for number in sent:
            while state_of(number) is State.SUBMITTING:
                await supervisor.next_commit().wait()
    queued = [job for job in sent if state_of(job) in (State.QUEUED, State.BLOCKED)]
    again = await _in_steps(service, caller, operation, queued)
    return {
        job: result
        for job, result in again.items()
        if state_of(job) in (State.QUEUED, State.BLOCKED)
    }


async def _retry(
    service: Service, caller: Caller, operation: spec.Retry, ids: list[int]
) -> list[Result]:
    """Jobs that failed for the sake of these are reopened too, if the caller may control them."""
    owner = service.filter(Selector(), caller).owner
    own, failed = await service.store.read(queries.dependencies(ids, owner))
    related = {job for after in set(own.values()) for job, _ in dependencies_of(after)}
    results = await _in_steps(service, caller, operation, ids, sorted(related))
    reopened = {job for job, result in results.items() if result.error is None}
    awaited = {after: {job for job, _ in dependencies_of(after)} for after in set(failed.values())}
    dependents = []
    for job in sorted(failed.keys() - results.keys()):  # A job depends only on earlier ones.
        if not reopened.isdisjoint(awaited[failed[job]]):
            reopened.add(job)
            dependents.append(job)
    related = set(chain.from_iterable(awaited[after] for after in {failed[j] for j in dependents}))
    plain = spec.Retry(dry_run=operation.dry_run)
    return [
        *results.values(),
        *(await _in_steps(service, caller, plain, dependents, sorted(related))).values(),
    ]
