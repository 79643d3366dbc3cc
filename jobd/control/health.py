"""The routes about the daemon itself."""

import os

import anyio

from jobd import __version__, metrics
from jobd.control.calls import Call
from jobd.control.http import Response, json_response
from jobd.control.service import Service
from jobd.state import queries
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import State
from jobd.wire.views import BackendStatus, Status


def backend_statuses(service: Service) -> list[BackendStatus]:
    core, now = service.supervisor.core, anyio.current_time()
    statuses = []
    for name, backend in core.backends.items():
        polling, trails = backend.tracker.polling, backend.tracker.trails.values()
        doubts = (trail.doubt_since for trail in trails if trail.doubt_since is not None)
        statuses.append(
            BackendStatus(
                name,
                backend.info.settings.driver,
                polling.up,
                polling.trouble or service.drivers[name].defect(),
                round(now - polling.answered_at, 3),
                round(now - min(doubts, default=now), 3),
                {state: count for state in State if (count := core.books.counts[name, state])},
            )
        )
    return statuses


async def get_status(service: Service, call: Call) -> Status:
    last_event = await service.store.read(queries.last_event())
    backends = backend_statuses(service)
    problems = [f"backend {each.name}: {each.message}" for each in backends if each.message]
    problems += filter(None, [service.supervisor.store_trouble])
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
    )


async def post_stop(service: Service, call: Call) -> Status:
    status = await get_status(service, call)
    service.stop()
    return status


async def get_health(service: Service, call: Call) -> Response:
    if service.supervisor.store_trouble is not None:
        raise JobdError(Code.UNAVAILABLE, service.supervisor.store_trouble)
    return json_response({"status": "ok"})


async def get_metrics(service: Service, call: Call) -> Response:
    return Response(service.metrics.render(), content_type=metrics.CONTENT_TYPE)
