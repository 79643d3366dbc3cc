"""What a reload changes, as events for the audit trail."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import to_builtins

from jobd.config import Config
from jobd.control import audit
from jobd.hooks.runner import HookSpec
from jobd.state.job import Caller
from jobd.wire.management import Cmd, ManagementEvent, ObjType

NEEDS_A_RESTART = ("socket", "state_dir", "jobs_dir", "metrics")

InForce = tuple[Config, Mapping[str, HookSpec]]  # A hook's file can change under the same table.


def differences(caller: Caller, old: InForce, new: InForce) -> Iterator[ManagementEvent]:
    before, after = _objects(*old), _objects(*new)
    for key in {**before, **after}:
        was, now = before.get(key, {}), after.get(key, {})
        if changed := [name for name in {**was, **now} if was.get(name) != now.get(name)]:
            cmd = Cmd.CREATE if key not in before else Cmd.DELETE if key not in after else Cmd.SET
            operation = f"{key[0].name} {cmd.name}".lower()
            asked = {name: _shown(name, now.get(name)) for name in changed}
            yield audit.event(
                caller, operation, cmd, *key, asked, {n: _shown(n, was.get(n)) for n in changed}
            )


def _objects(
    config: Config, specs: Mapping[str, HookSpec]
) -> dict[tuple[ObjType, str], dict[str, Any]]:
    tables = to_builtins(config, enc_hook=lambda value: f"{value:g}s".replace("infs", "never"))
    backends, hooks = tables.pop("backends"), tables.pop("hooks")
    for hook in hooks:
        hook["source"] = audit.digest(specs[hook["name"]].source)
    return {
        (ObjType.SERVER, ""): _flat(tables),
        **{(ObjType.BACKEND, name): _flat(table) for name, table in backends.items()},
        **{(ObjType.HOOK, hook["name"]): hook for hook in hooks},
    }


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return flat


def _shown(name: str, value: object) -> object:
    return "(hidden)" if name.startswith("env.") and value is not None else value
