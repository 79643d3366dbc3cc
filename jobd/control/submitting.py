"""The routes that make jobs."""

from collections.abc import Sequence
from typing import Any

import anyio.lowlevel

from jobd.control.calls import Call, typed
from jobd.control.service import Service, description_from
from jobd.state.reads import Content
from jobd.supervisor import launches
from jobd.supervisor.admission import Admission
from jobd.supervisor.messages import Parcel
from jobd.supervisor.requests import Add, Admitted
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Batch, Spec
from jobd.wire.views import JobView, Plan, Receipt

_MOST_VIEWS = 100_000
_SPECS_IN_A_TURN = 200


async def post_jobs(service: Service, call: Call) -> JobView | list[JobView] | list[Plan]:
    given = call.json()
    many = isinstance(given, list)
    try:
        admission, dry_run = await _admit(service, call, given if many else [given], {})
    except JobdError as error:
        raise JobdError(error.code, error.message, error.item if many else None) from None
    specs = admission.request.specs
    if dry_run:
        return [await _plan(service, admission.request, spec) for spec in specs]
    if sum(len(spec.indices) for spec in specs) > _MOST_VIEWS:
        raise JobdError(Code.TOO_LARGE, f"for over {_MOST_VIEWS:,} jobs, use POST /v1/batches")
    spans = await _store(service, admission.request)
    views = await service.views_of([job for span in spans for job in span])
    return views if many or specs[0].indices[0] is not None else views[0]


async def post_batch(service: Service, call: Call) -> Receipt:
    batch = call.body(Batch)
    admission, dry_run = await _admit(service, call, batch.jobs, batch.defaults)
    request, notices = admission.request, list(admission.notices)
    if dry_run:
        return Receipt([], notices, [await _plan(service, request, spec) for spec in request.specs])
    spans = await _store(service, request)
    ids = [str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans]
    return Receipt(ids, notices, [])


async def _admit(
    service: Service, call: Call, given: Sequence[Any], defaults: dict[str, Any]
) -> tuple[Admission, bool]:
    admission = Admission(call.request.caller, service.drivers, service.config.default_backend)
    # Checked once and then shared, since it is most of each spec's size.
    base = typed(defaults, Spec)
    defaults = {name: value for name, value in defaults.items() if name != "base_env"}
    dry_runs = set()
    for item, fields in enumerate(given):
        try:
            spec = typed(defaults | fields if isinstance(fields, dict) else fields, Spec)
            spec.env, spec.labels = base.env | spec.env, base.labels | spec.labels
            if spec.base_env is None:
                spec.base_env = base.base_env
            if "cwd" in fields and "scratch" not in fields:
                spec.scratch = False
            dry_runs.add(spec.dry_run)
            if len(dry_runs) > 1:
                raise JobdError(Code.INVALID, "dry_run must be set for all the specs, or for none")
            await admission.admit(spec)
        except JobdError as error:
            raise JobdError(error.code, error.message, item) from None
        if item % _SPECS_IN_A_TURN == _SPECS_IN_A_TURN - 1:
            await anyio.lowlevel.checkpoint()
    return admission, True in dry_runs


async def _store(service: Service, request: Add) -> list[range]:
    answer = (await service.supervisor.ask(request)).answer
    if isinstance(answer, JobdError):
        raise answer
    return answer or []


async def _plan(service: Service, request: Add, spec: Admitted) -> Plan:
    description = description_from(request.descriptions[spec.description])
    shown = dict(enumerate(spec.indices[:1000], start=1))
    content = Content({job: (index, description) for job, index in shown.items()}, request.blobs)
    uid = request.caller.uid
    parcel = Parcel("dryrun", uid, spec.resources, spec.priority, [(job, 1) for job in shown])
    submission = launches.submission(parcel, service.layout(uid), content)
    return Plan(
        description.name,
        spec.backend,
        len(spec.indices),
        description.command,
        description.cwd,
        spec.resources,
        await service.drivers[spec.backend].sketch(submission),
    )
