"""The routes about the daemon itself."""

import os
import time

import anyio

from jobd import __version__, metrics
from jobd.control import workers
from jobd.control.calls import Call
from jobd.control.http import Response, json_response
from jobd.control.service import Service
from jobd.control.viewer import moment
from jobd.host.users import user_name
from jobd.jobdirs.lookout import Fault
from jobd.places.remote import Remote
from jobd.state import queries
from jobd.state.job import Caller
from jobd.state.store import StoreError
from jobd.supervisor.common.books import WORKERS_ON
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import State
from jobd.wire.units import format_duration
from jobd.wire.views import BackendStatus, LinkView, Status

_MOST_FOLDERS_NAMED = 10


def _jobs_of(service: Service, name: str) -> dict[State, int]:
    counts, apart = service.supervisor.core.books.counts, workers.among_jobs(service, name)
    return {state: count for state in State if (count := counts[name, state] - apart[state])}


def jobs_by_backend(service: Service) -> dict[str, dict[State, int]]:
    """Everyone's, under the name that each job's backend had, which may be gone since."""
    names = sorted({name for name, _ in service.supervisor.core.books.counts})
    real = (name for name in names if not name.startswith(WORKERS_ON))
    return {name: jobs for name in real if (jobs := _jobs_of(service, name))}


def _former_backends(service: Service) -> dict[str, dict[State, int]]:
    present = service.supervisor.core.backends
    return {name: jobs for name, jobs in jobs_by_backend(service).items() if name not in present}


def backend_status(service: Service, name: str, caller: Caller | None = None) -> BackendStatus:
    """With no caller it has everyone's caps, which are for counting and not for showing."""
    backend, now = service.backend(name), anyio.current_time()
    polling, has = backend.tracker.polling, backend.info.capabilities
    trails = backend.tracker.trails.values()
    doubts = [trail.doubt_since for trail in trails if trail.doubt_since is not None]
    caps = backend.dispatcher.caps.views()
    place = service.places.of_backend(name)
    link = link_view(place) if isinstance(place, Remote) else None
    outage = link.message if link else None
    return BackendStatus(
        name=name,
        driver=backend.info.settings.driver,
        up=polling.up and not outage,
        message=outage or polling.trouble or service.drivers[name].defect(),
        listing_age_seconds=round(now - polling.answered_at, 3),
        unconfirmed=len(doubts),
        oldest_unconfirmed_seconds=round(now - min(doubts, default=now), 3),
        jobs=_jobs_of(service, name),
        max_active=backend.info.settings.max_active,
        restraints=backend.dispatcher.restraints,
        can=sorted([*has.verbs, *has.tasks]),
        queue_caps=[cap for cap in caps if not caller or caller.admin or cap.user == caller.name],
        workers=workers.summary(service, name),
        link=link,
        remote=backend.info.place is not None,
        default=name == service.config.default_backend,
    )


def link_view(place: Remote) -> LinkView:
    host = place.link.host if place.link else None
    return LinkView(place.name, list(place.settings.hosts), host, place.why_down)


async def post_login(service: Service, call: Call) -> LinkView:
    place = service.places.of_backend(service.backend(call.name).info.name)
    if not isinstance(place, Remote):
        raise JobdError(Code.UNSUPPORTED, f"backend {call.name} is not reached over SSH")
    await place.try_now()
    return link_view(place)


def readings(service: Service) -> metrics.Readings:
    core = service.supervisor.core
    backends = [backend_status(service, name) for name in core.backends]
    return metrics.Readings(
        backends,
        store_up=service.supervisor.store_trouble is None,
        removals_pending=core.cleaner.backlog,
        jobs_dir_up=service.here.lookout.fault is None,
        failing_folders=len(service.here.lookout.folder_faults()),
        former_backends=_former_backends(service),
    )


def _jobs_dir_problems(service: Service, caller: Caller) -> list[str]:
    """One user's folder is no concern of other ordinary users, whose jobs it does not hold up."""

    def problem(subject: str, fault: Fault) -> str:
        lasted = format_duration(max(1, round(anyio.current_time() - fault.since)))
        return f"{subject} has been unusable for {lasted}: {fault.words}"

    if fault := service.here.lookout.fault:
        return [problem("jobs_dir", fault)]
    problems = [
        problem(f"{user_name(uid)}'s own folder in jobs_dir", fault)
        for uid, fault in sorted(service.here.lookout.folder_faults().items())
        if caller.admin or uid == caller.runs_as
    ]
    if more := len(problems[_MOST_FOLDERS_NAMED:]):
        problems[_MOST_FOLDERS_NAMED:] = [f"and the folders of other users, {more:,} in all"]
    return problems


async def get_status(service: Service, call: Call) -> Status:
    last_event = await service.store.read(queries.last_event())
    names = service.supervisor.core.backends
    backends = [backend_status(service, name, call.caller) for name in names]
    problems = [f"backend {each.name}: {each.message}" for each in backends if each.message]
    problems += filter(None, [service.supervisor.store_trouble])
    problems += _jobs_dir_problems(service, call.caller)
    return Status(
        version=__version__,
        pid=os.getpid(),
        host=os.uname().nodename,
        uptime_seconds=round(anyio.current_time() - service.started, 3),
        state_dir=service.config.state_dir,
        jobs_dir=service.config.jobs_dir,
        healthy=not problems,
        problems=problems,
        last_event=last_event,
        backends=backends,
        notices=await service.config_notices(call.caller),
        now=moment(time.time()),
        former_backends=_former_backends(service),
    )


async def post_stop(service: Service, call: Call) -> Response:
    """Stopping any sooner could lose the answer, and the entry in the audit trail."""
    try:
        return json_response(await get_status(service, call))._replace(then=service.stop)
    except StoreError:
        service.stop()  # Mending the database begins with a stop.
        raise


def health_response(service: Service) -> Response:
    if service.supervisor.store_trouble is not None:
        raise JobdError(Code.UNAVAILABLE, service.supervisor.store_trouble)
    return json_response({"status": "ok"})


def metrics_response(service: Service) -> Response:
    return Response(service.metrics.render(), content_type=metrics.CONTENT_TYPE)


async def get_health(service: Service, call: Call) -> Response:
    return health_response(service)


async def get_metrics(service: Service, call: Call) -> Response:
    return metrics_response(service)
