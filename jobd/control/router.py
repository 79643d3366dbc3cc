"""From a request to its route's answer, by way of the caller's rights."""

import re
from contextlib import suppress
from urllib.parse import unquote

from jobd.control import audit, intents
from jobd.control.access import Stranger
from jobd.control.calls import Call
from jobd.control.http import Request, Response, json_response
from jobd.control.routes import PUBLIC, ROUTES, Route
from jobd.control.service import Service
from jobd.drivers.contract import DriverError
from jobd.state.job import Caller
from jobd.state.store import StoreError
from jobd.wire import management
from jobd.wire.errors import Code, JobdError

_PATHS = {name.split()[1] for name in ROUTES}


async def handle(service: Service, caller: Caller, request: Request) -> Response:
    route, call = _find(caller, request)
    refusal = None
    if route.admin_only and not caller.admin:
        what = route.audit.operation if route.audit else request.path
        refusal = JobdError(Code.FORBIDDEN, f"{what} is for administrators")
    return _response(await _audited(service, route, call, refusal))


def only_waits(request: Request) -> bool:
    return request.path == "/v1/jobs/wait" or (request.method == "GET" and "wait" in request.query)


async def note_refusal(service: Service, stranger: Stranger, head: Request) -> None:
    """Enters it in the audit trail, if it was a management operation."""
    with suppress(JobdError):
        await _audited(service, *_find(stranger.caller, head), stranger)


async def _audited(service: Service, route: Route, call: Call, refusal: JobdError | None) -> object:
    if route.audit is not None and (events := await intents.events(service, route.audit, call)):
        return await audit.managed(
            service, events, refusal, lambda draft: _run(service, route, call._replace(audit=draft))
        )
    if refusal is not None:
        raise refusal
    return await _run(service, route, call)


async def handle_public(service: Service, request: Request) -> Response:
    if request.path not in PUBLIC:
        raise JobdError(Code.NOT_FOUND, f"only {' and '.join(PUBLIC)} are served here")
    if request.method not in ("GET", "HEAD"):
        raise JobdError(Code.METHOD_NOT_ALLOWED, "this listener is read-only")
    return PUBLIC[request.path](service)


def _find(caller: Caller, request: Request) -> tuple[Route, Call]:
    path, call = request.path, Call(request, caller)
    if found := re.fullmatch(r"/v1/jobs/([0-9]{1,18})(/.*)?", path):
        path, call = "/v1/jobs/{id}" + (found[2] or ""), call._replace(job=int(found[1]))
    elif found := re.fullmatch(r"(/v1/(?:backends|hooks|users))/([^/\0]{1,1024})(/.*)", path):
        path, call = f"{found[1]}/{{name}}{found[3]}", call._replace(name=unquote(found[2]))
    if path not in _PATHS or "{id}" in request.path:
        raise JobdError(Code.NOT_FOUND, f"there is no route {request.path}")
    if (route := ROUTES.get(f"{request.method} {path}")) is None:
        raise JobdError(Code.METHOD_NOT_ALLOWED, f"{path} does not take {request.method}")
    return route, call


async def _run(service: Service, route: Route, call: Call) -> object:
    if route.shape.takes is management.Request:
        call.body(management.Request)  # Or `dry_run` would be passed over, and the thing done.
    try:
        return await route.handler(service, call)
    except DriverError as error:
        raise JobdError(error.code, str(error)) from None
    except StoreError as error:
        raise JobdError(Code.UNAVAILABLE, str(error)) from None


def _response(answer: object) -> Response:
    return answer if isinstance(answer, Response) else json_response(answer)
