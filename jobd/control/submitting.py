"""The routes that make jobs."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from textwrap import shorten
from typing import Any

import anyio
from msgspec import to_builtins
from msgspec.structs import asdict, replace

from jobd.admission.request import Admission
from jobd.control import dry_runs, uploads
from jobd.control.calls import Call, typed
from jobd.control.resuming import Resumption
from jobd.control.service import Service
from jobd.control.turns import Turn, taking_turns
from jobd.state import queries
from jobd.state.job import After, Caller
from jobd.supervisor.common.requests import Add
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_ARRAY_SIZE, MAX_BODY, MAX_VIEWS, SMALL_BODY, SMALL_SUBMISSION
from jobd.wire.spec import WORKER_LABEL, Batch, Selector, Spec
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids, format_in_order, parse_ids
from jobd.wire.views import JobView, Plan, Receipt

_LIVE = tuple(state for state in State if state not in FINAL)
_SPECS_FOR_A_HOOK_CALL = 200


async def post_jobs(service: Service, call: Call) -> JobView | list[JobView] | list[Plan]:
    async with _turn_for(service, call) as turn:
        return await _post_jobs(service, call, turn)


async def _post_jobs(
    service: Service, call: Call, turn: Turn
) -> JobView | list[JobView] | list[Plan]:
    given = call.json()
    many = isinstance(given, list)
    try:
        admission, dry_run = await _admit(service, call, turn, given if many else [given], {})
    except JobdError as error:
        raise JobdError(error.code, error.message, error.item if many else None) from None
    if not dry_run and _too_much_to_show(admission.request):
        message = f"for over {MAX_VIEWS:,} jobs or {MAX_BODY >> 20} MiB, use POST /v1/batches"
        raise JobdError(Code.TOO_LARGE, message)
    is_array = bool(given) and admission.request.specs[0].indices[0] is not None
    receipt = await _submit(service, call, turn, admission, dry_run)
    if dry_run:
        return receipt.plans
    spans = (span for text in receipt.ids for span in parse_ids(text))
    views = await service.viewer.jobs([job for span in spans for job in span])
    return views if many or is_array else views[0]


async def post_batch(service: Service, call: Call) -> Receipt:
    notices = await service.config_notices(call.caller)
    async with _turn_for(service, call) as turn:
        batch = call.body(Batch)
        admission, dry_run = await _admit(service, call, turn, batch.jobs, batch.defaults)
        receipt = await _submit(service, call, turn, admission, dry_run)
    receipt.notices[:0] = notices
    return receipt


async def _submit(
    service: Service, call: Call, turn: Turn, admission: Admission, dry_run: bool
) -> Receipt:
    request, resumption = admission.request, Resumption(service, admission, turn)
    async with service.reruns[call.caller.runs_as] if admission.resumed else AsyncExitStack():
        if admission.resumed:
            await resumption.decide(admission.specs)
        await _look_up_names(service, call, admission)
        if not dry_run:
            # The lock has to outlast the commit, even if the client does not.
            with anyio.CancelScope(shield=bool(admission.resumed)):
                await service.supervisor.ask(request)
    plans = await dry_runs.plans(service, admission, turn) if dry_run else []
    ids = [_text(resumption.ids_of(item, made)) for item, made in enumerate(request.ids)]
    notices = [*admission.notices, *await _say_what_keys_gave(service, request)]
    return Receipt(ids, notices, plans, resumption.counts(with_reasons=dry_run))


async def _say_what_keys_gave(service: Service, request: Add) -> list[str]:
    if not (ids := [job for item in request.repeated for job in request.ids[item]]):
        return []
    counts = Counter((await service.states(queries.among(ids))).values())
    if len(ids) == 1:
        found = f"job {ids[0]}, which is {next(iter(counts), 'expired')}"
    else:
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        found = f"jobs {shorten(format_ids(ids).replace(',', ', '), 60)} ({states})"
    keys = "its key was" if len(request.repeated) == 1 else f"{len(request.repeated):,} keys were"
    return [f"{keys} used before, which gives {found}; that was not submitted again"]


@asynccontextmanager
async def _turn_for(service: Service, call: Call) -> AsyncIterator[Turn]:
    with taking_turns(service.large_submission) as turn:
        if len(call.request.body) > SMALL_BODY:
            await turn.go_alone()
        yield turn


def _too_much_to_show(request: Add) -> bool:
    sizes = [(len(s.indices), len(request.descriptions[s.description])) for s in request.specs]
    return sum(n for n, _ in sizes) > MAX_VIEWS or sum(n * size for n, size in sizes) > MAX_BODY


async def _admit(
    service: Service, call: Call, turn: Turn, given: list[Any], defaults: dict[str, Any]
) -> tuple[Admission, bool]:
    """Blanks `given` on the way, since specs as they came take more memory than their jobs."""
    if len(given) > MAX_ARRAY_SIZE:
        raise JobdError(Code.TOO_LARGE, f"a request may make at most {MAX_ARRAY_SIZE:,} jobs")
    admission = new_admission(service, call.caller)
    # These two are checked once and then shared, since they are most of each spec's size.
    base = typed(defaults, Spec)
    defaults = {name: defaults[name] for name in defaults if name not in ("base_env", "limits")}
    is_dry, inputs = set(), set[str]()
    for first in range(0, len(given), _SPECS_FOR_A_HOOK_CALL):
        specs = []
        for item, fields in enumerate(given[first : first + _SPECS_FOR_A_HOOK_CALL], first):
            with _at(item):
                specs.append(_laid_over(base, defaults, fields))
                given[item] = None
                is_dry.add(specs[-1].dry_run)
                if len(is_dry) > 1:
                    raise JobdError(Code.INVALID, "dry_run must be set for every spec, or for none")
            await turn.give_way()
        changed = await through_hooks(service, call.caller, specs, first)
        for item, (spec, asked) in enumerate(zip(changed, specs, strict=True), first):
            with _at(item):
                if WORKER_LABEL in spec.labels or WORKER_LABEL in asked.labels:
                    raise JobdError(Code.INVALID, f"labels: {WORKER_LABEL} is only for workers")
                await admission.admit(spec, asked)
            inputs.update(spec.inputs)
            if admission.jobs > SMALL_SUBMISSION or admission.stored > SMALL_BODY:
                await turn.go_alone()
            await turn.give_way()
    admission.finish()
    await _check_dependencies(service, call, admission)
    if True not in is_dry:
        await uploads.require(service, call.caller, inputs)
    return admission, True in is_dry


def new_admission(service: Service, caller: Caller) -> Admission:
    backends = service.supervisor.core.backends
    closed = {name: each.dispatcher.restraints.intake for name, each in backends.items()}
    return Admission(caller, service.config, dict(service.drivers), closed)


@contextmanager
def _at(item: int) -> Iterator[None]:
    try:
        yield
    except JobdError as error:
        raise JobdError(error.code, error.message, item) from None


def _laid_over(base: Spec, defaults: dict[str, Any], fields: Any) -> Spec:
    spec = typed(defaults | fields if isinstance(fields, dict) else fields, Spec)
    spec.env, spec.labels = base.env | spec.env, base.labels | spec.labels
    if spec.base_env is None:
        spec.base_env = base.base_env
    if spec.limits is None:
        spec.limits = base.limits
    if "cwd" in fields and "scratch" not in fields:
        spec.scratch = False
    return spec


async def through_hooks(
    service: Service, caller: Caller, specs: list[Spec], first: int
) -> list[Spec]:
    if not service.hooks.runner.has("submit"):
        return specs
    who = {"user": caller.name, "uid": caller.uid}
    shown = (to_builtins(asdict(replace(spec, base_env=None))) for spec in specs)
    results = await service.hooks.runner.fire("submit", [who | {"spec": each} for each in shown])
    changed = []
    for item, (spec, result) in enumerate(zip(specs, results, strict=True), first):
        with _at(item):
            if result.rejected is not None:
                raise JobdError(Code.REFUSED, result.rejected)
            changed.append(typed(result.data["spec"], Spec))
        if changed[-1].base_env is None:
            changed[-1].base_env = spec.base_env
    return changed


async def _look_up_names(service: Service, call: Call, admission: Admission) -> None:
    """A batch system looks a name up once, and would miss a job that still waits in jobd."""
    found: dict[tuple[str, str, str], list[int]] = {}
    for item, patterns in admission.after_names.items():
        spec = admission.request.specs[item]
        for pattern in patterns:
            if (key := (spec.user, spec.backend, pattern)) not in found:
                wanted = Selector(user=spec.user, backend=spec.backend, name=pattern, state=_LIVE)
                found[key] = list(await service.states(service.filter(wanted, call.caller)))
            admission.run_after(item, found[key])


async def _check_dependencies(service: Service, call: Call, admission: Admission) -> None:
    """Every one must exist and be the caller's, since a missing one could pass for a success."""
    first_naming = {After(ids): items[0] for ids, items in admission.together.after_each.items()}
    for item, spec in enumerate(admission.specs):
        if spec.after is not None:
            first_naming.setdefault(spec.after, item)
    spans: dict[range, int] = {}
    awaited = 0
    for after, item in first_naming.items():
        for ids in {range(span.first, span.last + 1) for span in after.spans()} - spans.keys():
            spans[ids], awaited = item, awaited + len(ids)
        if awaited > MAX_ARRAY_SIZE:
            message = f"a request's jobs may run after at most {MAX_ARRAY_SIZE:,} others in all"
            raise JobdError(Code.TOO_LARGE, message, item)
    owner = service.filter(Selector(), call.caller).owner
    if spans and (gappy := await service.store.read(queries.first_missing(list(spans), owner))):
        with _at(spans[gappy]):
            found = await service.states(service.filter(Selector(ids=_text(gappy)), call.caller))
            missing = next((job for job in gappy if job not in found), gappy[0])
            raise JobdError(Code.NOT_FOUND, f"you have no job {missing} to run after")


def _text(ids: Sequence[int]) -> str:
    return f"{ids[0]}-{ids[-1]}" if isinstance(ids, range) and ids[1:] else format_in_order(ids)
