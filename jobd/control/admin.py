"""The routes that manage the daemon itself: hooks, reloading and backups."""

import os
import re
import tempfile

from jobd.control import audit
from jobd.control.calls import Call
from jobd.control.http import Response
from jobd.control.service import Service
from jobd.hooks.runner import HookError, HookSpec
from jobd.state import writes
from jobd.state.job import Setting
from jobd.supervisor.common.requests import Manage
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.management import ImportHook, ManagementEvent
from jobd.wire.units import parse_duration
from jobd.wire.views import HookView


async def reload(service: Service, call: Call) -> list[ManagementEvent]:
    async with service.settings_lock:
        await service.supervisor.ask(Manage(writes=call.audit))
        changes = await service.reload(call.caller)
    await audit.record(service, changes)
    return changes


async def backup(service: Service, call: Call) -> Response:
    """The client writes the file, so that the daemon's rights never go where a caller points."""
    with tempfile.NamedTemporaryFile(dir=service.config.state_dir, prefix="backup-") as draft:
        await service.store.back_up(draft.name)
        copy = os.fdopen(os.dup(draft.fileno()), "rb")
    return Response(copy, content_type="application/vnd.sqlite3")


def hook_views(service: Service) -> list[HookView]:
    hooks, paths = service.hooks, {hook.name: hook.path for hook in service.config.hooks}
    return [
        HookView(name, s.event, s.order, s.timeout, name not in hooks.disabled, paths.get(name))
        for name, s in sorted(hooks.all().items(), key=lambda pair: (pair[1].event, pair[1].order))
    ]


async def get_hooks(service: Service, call: Call) -> list[HookView]:
    return hook_views(service)


async def import_hook(service: Service, call: Call) -> list[HookView]:
    asked = call.body(ImportHook)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", call.name):
        raise JobdError(Code.INVALID, "a hook's name may hold only letters, digits and _.-")
    try:
        if not (timeout := parse_duration(asked.timeout)):
            raise ValueError("timeout: must be more than zero")
        spec = HookSpec(call.name, asked.event, asked.source, asked.order, timeout)
        await service.hooks.runner.vet(spec)
    except (ValueError, HookError) as error:
        raise JobdError(Code.INVALID, str(error)) from None
    async with service.settings_lock:
        _refuse_configured(service, call.name)
        await service.hooks.change([writes.setting(Setting.HOOK, call.name, spec), *call.audit])
    return hook_views(service)


async def switch_hook(enabled: bool, service: Service, call: Call) -> list[HookView]:
    async with service.settings_lock:
        _require(service, call.name)
        off = None if enabled else True
        await service.hooks.change([writes.setting(Setting.HOOK_OFF, call.name, off), *call.audit])
    return hook_views(service)


async def delete_hook(service: Service, call: Call) -> list[HookView]:
    async with service.settings_lock:
        _require(service, call.name)
        _refuse_configured(service, call.name)
        kinds = (Setting.HOOK, Setting.HOOK_OFF)
        deletions = [writes.setting(kind, call.name, None) for kind in kinds]
        await service.hooks.change([*deletions, *call.audit])
    return hook_views(service)


def _require(service: Service, name: str) -> None:
    if name not in (known := service.hooks.all()):
        raise JobdError(Code.NOT_FOUND, f"there is no hook {name!r}{suggestion(name, known)}")


def _refuse_configured(service: Service, name: str) -> None:
    if name in service.hooks.configured:
        message = f"hook {name} comes from the configuration; change that and reload, or disable it"
        raise JobdError(Code.CONFLICT, message)
