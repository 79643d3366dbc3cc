"""From a request to its route's answer, by way of the caller's rights."""

import re
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from msgspec import to_builtins

from jobd.control import admin, audit, backends, changes
from jobd.control.calls import Call
from jobd.control.http import Request, Response, json_response
from jobd.control.routes import PUBLIC, ROUTES, Audit, Route
from jobd.control.service import Service
from jobd.drivers.contract import DriverError
from jobd.state.sql import to_json
from jobd.state.store import StoreError
from jobd.supervisor.requests import Caller
from jobd.wire.errors import Code, JobdError
from jobd.wire.management import ManagementEvent, ObjType

_PATHS = {name.split()[1] for name in ROUTES}


async def handle(service: Service, caller: Caller, request: Request) -> Response:
    route, call = _find(caller, request)
    refusal = None
    if route.admin_only and not caller.admin:
        what = route.audit.operation if route.audit else request.path
        refusal = JobdError(Code.FORBIDDEN, f"{what} is for administrators")
    if route.audit is not None and (events := _events(service, route.audit, call)):
        return _response(
            await audit.managed(service, events, refusal, partial(_run, service, route, call))
        )
    if refusal is not None:
        raise refusal
    return _response(await _run(service, route, call))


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
    try:
        return await route.handler(service, call)
    except DriverError as error:
        raise JobdError(changes.view_of(error).code, str(error)) from None
    except StoreError as error:
        raise JobdError(Code.UNAVAILABLE, str(error)) from None


def _response(answer: object) -> Response:
    return answer if isinstance(answer, Response) else json_response(answer)


def _events(service: Service, what: Audit, call: Call) -> list[ManagementEvent]:
    """Made from the body as it came, so that a request that is refused is recorded too."""
    asked: dict[str, Any] = {}
    with suppress(JobdError):
        asked = dict(body) if isinstance(body := call.json(), dict) else {}
    if asked.pop("dry_run", None) is True and what.objtype is ObjType.JOB:
        return []
    names, old = [call.name], dict[str, Any]()
    if what.objtype is ObjType.JOB:
        select = asked.pop("select", None)
        ids = select.get("ids") if isinstance(select, dict) and len(select) == 1 else None
        names = [str(call.job or ids or to_json(select))]
    elif what.objtype in (ObjType.NODE, ObjType.QUEUE):
        given = asked.pop("names", None)
        names = [str(name) for name in given[:1000]] if given and isinstance(given, list) else [""]
        asked |= {"backend": call.name, "state": what.operation.split()[1]}
        old = {"backend": call.name}
    elif what.objtype is ObjType.BACKEND and call.name in service.supervisor.core.backends:
        old = to_builtins(backends.restraints_of(service, call.name))
        asked = backends.intended(what.operation, asked, old)
    elif what.objtype is ObjType.HOOK:
        old = next((to_builtins(h) for h in admin.hook_views(service) if h.name == call.name), {})
        asked.pop("source", None)
        if what.operation in ("hook enable", "hook disable"):
            asked["enabled"] = what.operation == "hook enable"
    return [audit.event(call.caller, *what, name, asked, old) for name in names]
