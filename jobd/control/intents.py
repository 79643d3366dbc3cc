"""What a management request names and sets, and what was there before.

This is read from the body as it came, so that a request that is refused is recorded too.
"""

from contextlib import suppress
from itertools import islice
from typing import Any

import anyio
from msgspec import to_builtins

from jobd.control import audit, backends
from jobd.control.calls import Call
from jobd.control.routes import Audit
from jobd.control.service import Service
from jobd.drivers.contract import DriverError
from jobd.state.job import Holds
from jobd.state.sql import to_json
from jobd.wire.errors import JobdError
from jobd.wire.management import ManagementEvent, ObjType

Fields = dict[str, Any]

# No valid request has more fields. Without a bound, anyone could fill the store in one call.
_MOST_FIELDS = 8


async def events(service: Service, what: Audit, call: Call) -> list[ManagementEvent]:
    """One for each object. A dry run has none."""
    asked: Fields = {}
    with suppress(JobdError):
        if isinstance(body := call.json(), dict):
            asked = dict(islice(body.items(), _MOST_FIELDS))
    if asked.pop("dry_run", None) is True:  # Every route either honours this or refuses it.
        return []
    verb, name, old = what.operation.split()[-1], call.name, Fields()
    match what.objtype:
        case ObjType.JOB:
            name = _selected(asked.pop("select", None)) if call.job is None else str(call.job)
            asked, old = _of_job(service, name, verb, asked)
        case ObjType.NODE | ObjType.QUEUE:
            return await _for_each_name(service, what, call, asked | {"state": verb})
        case ObjType.BACKEND if name in service.supervisor.core.backends:
            old = to_builtins(backends.restraints_of(service, name))
            asked = _of_backend(verb, asked, old)
        case ObjType.HOOK:
            asked, old = _of_hook(service, name, verb, asked)
        case ObjType.USER:
            asked = {"favored": not asked.get("off")}
            old = {"favored": name in service.supervisor.core.books.favored}
    return [audit.event(call.caller, *what, name, asked, old)]


def _selected(select: object) -> str:
    ids = select.get("ids") if isinstance(select, dict) and len(select) == 1 else None
    return str(ids or to_json(select) or "")


def _of_job(service: Service, name: str, verb: str, asked: Fields) -> tuple[Fields, Fields]:
    """Old values are known only where one unfinished job is named."""
    old: Fields = {}
    lone = name.isdecimal() and len(name) < 20
    if job := service.supervisor.core.books.jobs.get(int(name) if lone else 0):
        old = {"state": job.state, "favored": job.favored, "held": Holds.SYSTEM in job.holds}
    sets: dict[str, Fields] = {
        "abandon": {"state": "abandoned"},
        "favor": {"favored": not asked.pop("off", False)},
        "system-hold": {"held": True},
        "system-release": {"held": False},
    }
    return asked | sets.get(verb, {}), old


def _of_backend(verb: str, asked: Fields, old: Fields) -> Fields:
    """The restraints that the request is about, with its other options."""
    queues = asked.get("queues") or ["*"]
    if verb == "drain":
        starts = asked.get("starts", not asked.get("intake")) is not False
        return {k: queues for k, on in (("starts", starts), ("intake", asked.get("intake"))) if on}
    if verb == "resume":
        return asked | {name: None for name, value in old.items() if value}
    if verb == "flush":
        return asked | {"starts": queues}
    return {"suspended": True} if verb == "suspend" else asked


def _of_hook(service: Service, name: str, verb: str, asked: Fields) -> tuple[Fields, Fields]:
    old: Fields = {}
    if hook := service.hooks.all().get(name):
        old = {
            "event": hook.event,
            "source": audit.digest(hook.source),
            "order": hook.order,
            "timeout": f"{hook.timeout:g}s",
            "enabled": name not in service.hooks.disabled,
        }
    if "source" in asked:
        asked["source"] = audit.digest(str(asked["source"]))
    if verb == "delete":
        return dict.fromkeys(old), old
    return asked if verb == "import" else {"enabled": verb == "enable"}, old


async def _for_each_name(
    service: Service, what: Audit, call: Call, asked: Fields
) -> list[ManagementEvent]:
    given = asked.pop("names", None)
    names = [*map(str, given)] if given and isinstance(given, list) else [""]
    states: dict[str, str | None] = {}
    if call.caller.admin:
        with anyio.move_on_after(backends.LISTING_PATIENCE), suppress(JobdError, DriverError):
            listing = backends.get_nodes if what.objtype is ObjType.NODE else backends.get_queues
            states = {each.name: each.native_state for each in await listing(service, call)}
    else:
        names = [",".join(names)]  # It will be refused whole.
    new = asked | {"backend": call.name}
    return [
        audit.event(call.caller, *what, n, new, {"backend": call.name, "state": states.get(n)})
        for n in names
    ]
