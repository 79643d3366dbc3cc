"""The routes that change jobs. The loop stores each change, and takes it to the backend."""

from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from jobd.control import revising, rivals
from jobd.control.calls import Call
from jobd.control.service import Service
from jobd.supervisor.common.requests import Admitted, Change, Proposal
from jobd.supervisor.wishes import resizing
from jobd.wire import spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Operation, Selector
from jobd.wire.states import UNSENT, State
from jobd.wire.terms import Resources
from jobd.wire.views import ErrorView, JobView, Result, Results

_JOBS_IN_A_STEP = 2000
_CONFLICT_PATIENCE = 10.0  # For a job that keeps changing between being asked about and changed.


async def change(kind: type[Operation], service: Service, call: Call) -> Results | JobView:
    operation = call.body(kind)
    if call.job is not None:
        results = (await _apply(service, call, operation, Selector(ids=str(call.job)))).results
        if error := next((each.error for each in results if each.id == call.job), None):
            raise JobdError(error.code, error.message)
        for view in await service.viewer.jobs([call.job]):
            return view
        raise JobdError(Code.NOT_FOUND, f"the record of job {call.job} has just expired")
    if operation.select is None or operation.select == Selector():
        raise JobdError(Code.INVALID, "select: say which jobs, by ids or by a filter")
    return await _apply(service, call, operation, operation.select)


async def _apply(service: Service, call: Call, operation: Operation, selector: Selector) -> Results:
    resizing.check(operation)
    states = await service.states(service.filter(selector, call.caller))
    request = Change(call.caller, operation, [], writes=call.audit)
    if isinstance(operation, spec.Retry):
        async with service.reruns[call.caller.runs_as]:
            return await _retry(service, replace(request, jobs=list(states)), operation)
    ids = _in_order(operation, states)
    results: dict[int, Result | None] = dict.fromkeys(states)
    for start in range(0, len(ids), _JOBS_IN_A_STEP):
        part = replace(request, jobs=ids[start : start + _JOBS_IN_A_STEP])
        ask = _with_rulings if isinstance(operation, spec.Modify) else _ask
        results.update(await ask(service, part))
    return Results(list(filter(None, results.values())))


async def _retry(service: Service, request: Change, asked: spec.Retry) -> Results:
    """It is one commit, with all that it reopens."""
    revisions = revising.Revisions(service, request.caller, asked)
    found = await _with_rulings(service, request, revisions if revising.revises(asked) else None)
    reopened = [job for job, result in found.items() if result.error is None]
    stale = [] if asked.refresh else await revising.warnings(service, reopened)
    return Results([found[job] for job in sorted(found)], [*revisions.notices, *stale])


def _in_order(operation: Operation, states: dict[int, State]) -> list[int]:
    """Later and waiting jobs go first, or the others' leaving would send them, or fail them."""
    if not isinstance(operation, spec.Cancel | spec.Hold):
        return list(states)
    unsent = [job for job, state in reversed(states.items()) if state in UNSENT]
    return unsent + [job for job, state in reversed(states.items()) if state not in UNSENT]


async def _ask(service: Service, request: Change) -> dict[int, Result]:
    results = (await service.supervisor.ask(replace(request, results={}))).results
    if not request.only_asks:
        service.recent.forget_jobs()
    return results


async def _with_rulings(
    service: Service, request: Change, revisions: revising.Revisions | None = None
) -> dict[int, Result]:
    """Finds what would change, has hooks and drivers rule on that, and then asks for it."""
    results: dict[int, Result] = {}
    deadline = anyio.current_time() + _CONFLICT_PATIENCE
    while True:
        proposals: list[Proposal] = []
        await _ask(service, replace(request, proposals=proposals))
        if revisions is None:
            ruled = replace(request, rulings=await _rulings(service, request, proposals))
        else:
            ruled = await _revised(service, request, proposals, revisions)
        results |= await _ask(service, ruled)
        again = [job for job in request.jobs if _is_conflict(results.get(job))]
        if not again or anyio.current_time() >= deadline:
            return results
        request = replace(request, jobs=again)


async def _revised(
    service: Service, request: Change, proposals: list[Proposal], revisions: revising.Revisions
) -> Change:
    """The jobs that only follow the named ones stay as they were."""
    named = set(request.jobs)
    found = await revisions.of([each for each in proposals if each.job in named])
    admitted = {job: each for job, each in found.items() if isinstance(each, Admitted)}
    proposals = [
        *(each for each in proposals if each.job not in named),
        *(Proposal(job, each.backend, each.resources, {}) for job, each in admitted.items()),
    ]
    rulings = await _rulings(service, request, proposals)
    rulings |= {job: each for job, each in found.items() if isinstance(each, ErrorView)}
    stored = [] if request.only_asks else revisions.writes()
    return replace(request, rulings=rulings, revisions=admitted, writes=[*request.writes, *stored])


def _is_conflict(result: Result | None) -> bool:
    return result is not None and result.error is not None and result.error.code is Code.CONFLICT


async def _rulings(
    service: Service, request: Change, proposals: Sequence[Proposal]
) -> dict[int, Resources | ErrorView]:
    vetoed = await service.hooks.objections_to_resizing(request.caller, proposals)
    if isinstance(request.operation, spec.Retry):
        vetoed |= await rivals.objections(service, proposals)
    objections: dict[tuple[str, Resources], str | None] = {}
    rulings: dict[int, Resources | ErrorView] = {}
    for job, backend, resources, _ in proposals:
        why = vetoed.get(job)
        if why is None and resources is not None:
            if (backend, resources) not in objections:
                vetting = await service.drivers[backend].vet(resources, None)
                objections[backend, resources] = vetting.objection
            why, rulings[job] = objections[backend, resources], resources
        if why is not None:
            rulings[job] = ErrorView(Code.REFUSED, f"job {job}: {why}")
    return rulings
