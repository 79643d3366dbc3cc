"""What a submission would send, and what its batch system would say to that."""

from contextlib import suppress

import anyio

from jobd.admission.request import Admission
from jobd.control.service import Service
from jobd.control.turns import Turn
from jobd.control.viewer import description_from, resources_view
from jobd.drivers.contract import DriverError, Refused, Submission
from jobd.state.reads import Content, Recipe
from jobd.supervisor.common.messages import Parcel
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.sending import launches
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_BODY, MAX_VIEWS
from jobd.wire.terms import Resources
from jobd.wire.views import Plan

_MOST_REHEARSALS = 10  # Of unlike requests, since each costs the batch system a command.
_PATIENCE = 10.0


async def plans(service: Service, admission: Admission, turn: Turn) -> list[Plan]:
    """Raises JobdError for a job that its batch system would refuse. Adds to the notices."""
    request, found, size = admission.request, list[Plan](), 0
    rehearsed: set[tuple[str, Resources]] = set()
    deadline = anyio.current_time() + _PATIENCE
    for item, spec in enumerate(request.specs):
        if not spec.indices:  # `resume` has found all of its jobs.
            continue
        description = description_from(request.descriptions[spec.description])
        driver, submission = service.drivers[spec.backend], _submission(service, request, spec)
        found.append(
            Plan(
                description.name, spec.backend, len(spec.indices), description.command,
                description.cwd, resources_view(spec.resources), await driver.sketch(submission),
                description.creates,
            )
        )  # fmt: skip
        size += len(request.descriptions[spec.description])
        if len(found) > MAX_VIEWS or size > MAX_BODY:
            message = f"a dry run may show at most {MAX_VIEWS:,} specs or {MAX_BODY >> 20} MiB"
            raise JobdError(Code.TOO_LARGE, message)
        if (kind := (spec.backend, spec.resources)) not in rehearsed:
            rehearsed.add(kind)
            in_time = deadline if len(rehearsed) <= _MOST_REHEARSALS else 0
            answer = await _rehearse(service, spec.backend, submission, in_time)
            if isinstance(answer, Refused):
                message = f"backend {spec.backend} would refuse it: {answer.message}"
                raise JobdError(Code.REFUSED, message, item)
            admission.notices |= {answer: None} if answer else {}
        await turn.give_way()
    return found


async def _rehearse(
    service: Service, backend: str, submission: Submission, deadline: float
) -> Refused | str | None:
    driver = service.drivers[backend]
    if not driver.capabilities.rehearses:
        return None
    with anyio.CancelScope(deadline=deadline), suppress(DriverError):
        async with service.rehearsing:
            return await driver.rehearse(submission)
    return f"backend {backend} has not checked all of this, so it may yet refuse a job"


def _submission(service: Service, request: Add, spec: Admitted) -> Submission:
    description = description_from(request.descriptions[spec.description])
    shown = dict(enumerate(spec.indices[:1000], start=1))
    recipes = {job: Recipe(description, spec.policy, 1, index) for job, index in shown.items()}
    uid, jobs = request.caller.runs_as, [(job, 1) for job in shown]
    slots = launches.slots(service.drivers[spec.backend], list(recipes.values())) or ()
    parcel = Parcel("dryrun", uid, spec.resources, spec.priority, jobs, slots=slots)
    layout = service.places.of_backend(spec.backend).layout(uid)
    return launches.submission(parcel, layout, Content(recipes, request.blobs), {})
