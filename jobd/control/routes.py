"""The table of routes."""

import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from jobd.control import health, jobs, openapi, submitting
from jobd.control.calls import Call, EventsQuery, JobsQuery, LogsQuery
from jobd.control.http import Request, Response, json_response
from jobd.control.service import Service
from jobd.drivers.contract import DriverError, Unsupported
from jobd.host.users import user_name
from jobd.state.store import StoreError
from jobd.wire import spec, views
from jobd.wire.errors import Code, JobdError


class Route(NamedTuple):
    handler: Callable[[Service, Call], Awaitable[object]]
    shape: openapi.Shape


def _route(
    handler: Callable[[Service, Call], Awaitable[object]], summary: str, **types: Any
) -> Route:
    return Route(handler, openapi.Shape(summary, **types))


async def _get_openapi(service: Service, call: Call) -> object:
    return openapi.document({name: route.shape for name, route in ROUTES.items()})


_OPERATIONS: dict[str, type[spec.Operation]] = {
    "cancel": spec.Cancel,
    "keep": spec.Keep,
    "remove": spec.Remove,
    "abandon": spec.Abandon,
}

ROUTES = {
    "POST /v1/jobs": _route(
        submitting.post_jobs,
        "Submit, and get the jobs",
        takes=spec.Spec | list[spec.Spec],
        gives=(views.JobView, list[views.JobView], list[views.Plan]),
    ),
    "POST /v1/batches": _route(
        submitting.post_batch, "Submit, and get the ids", takes=spec.Batch, gives=(views.Receipt,)
    ),
    "GET /v1/jobs": _route(jobs.get_jobs, "List jobs", query=JobsQuery, gives=(views.JobPage,)),
    "GET /v1/jobs/{id}": _route(jobs.get_job, "Show a job", gives=(views.JobView,)),
    "GET /v1/jobs/{id}/events": _route(
        jobs.get_events, "A job's history", query=EventsQuery, gives=(views.EventPage,)
    ),
    "GET /v1/jobs/{id}/logs": _route(jobs.get_logs, "A job's output", query=LogsQuery),
    "POST /v1/jobs/wait": _route(
        jobs.wait, "Wait until jobs are final", takes=spec.Wait, gives=(views.Progress,)
    ),
    **{
        f"POST {path}/{name}": _route(
            partial(jobs.change, kind), f"{name.capitalize()} {what}", takes=kind, gives=(gives,)
        )
        for name, kind in _OPERATIONS.items()
        for path, what, gives in (
            ("/v1/jobs", "the selected jobs", views.Results),
            ("/v1/jobs/{id}", "a job", views.JobView),
        )
    },
    "GET /v1/events": _route(
        jobs.get_events, "Read the event log", query=EventsQuery, gives=(views.EventPage,)
    ),
    "GET /v1/status": _route(health.get_status, "Version and health", gives=(views.Status,)),
    "POST /v1/stop": _route(health.post_stop, "Stop the daemon", gives=(views.Status,)),
    "GET /v1/openapi.json": _route(_get_openapi, "This description", gives=(dict[str, Any],)),
    "GET /healthz": _route(health.get_health, "Whether it can store", gives=(dict[str, str],)),
    "GET /metrics": _route(health.get_metrics, "Prometheus metrics"),
}


async def handle(service: Service, request: Request) -> Response:
    if request.caller.uid != os.geteuid():
        raise JobdError(Code.FORBIDDEN, f"this daemon serves only {user_name(os.geteuid())}")
    path, job = request.path, None
    if named := re.fullmatch(r"/v1/jobs/([0-9]{1,18})(/.*)?", path):
        path, job = "/v1/jobs/{id}" + (named[2] or ""), int(named[1])
    route = ROUTES.get(f"{request.method} {path}") if "{" not in request.path else None
    if route is None:
        if any(name.split()[1] == path for name in ROUTES if "{" not in request.path):
            raise JobdError(Code.METHOD_NOT_ALLOWED, f"{path} does not take {request.method}")
        raise JobdError(Code.NOT_FOUND, f"there is no route {request.path}")
    try:
        answer = await route.handler(service, Call(request, job))
    except Unsupported as error:
        raise JobdError(Code.UNSUPPORTED, str(error)) from None
    except (StoreError, DriverError) as error:
        raise JobdError(Code.UNAVAILABLE, str(error)) from None
    return answer if isinstance(answer, Response) else json_response(answer)
