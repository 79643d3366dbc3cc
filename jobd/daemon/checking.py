"""`jobd check`: testing a configuration and its backends, and changing nothing."""

import os

import anyio
from msgspec import Struct

from jobd.config import Config, ConfigError
from jobd.control.hooking import read_hooks
from jobd.daemon import settings
from jobd.drivers.contract import DriverError
from jobd.host.agents import AgentError, Agents
from jobd.metrics import Metrics
from jobd.supervisor.effects import AGENT_MODULES
from jobd.supervisor.loop import Inbox


class Finding(Struct):
    subject: str
    ok: bool
    message: str


def check(config_path: str | None) -> list[Finding]:
    return anyio.run(_check, settings.load(config_path), backend="trio")


async def _check(config: Config) -> list[Finding]:
    findings = [_check_folder(name, getattr(config, name)) for name in ("state_dir", "jobs_dir")]
    agents = Agents(AGENT_MODULES)
    try:
        for name, driver in settings.make_drivers(
            config, "check", agents, Inbox(), Metrics()
        ).items():
            try:
                findings.append(Finding(f"backend {name}", True, await driver.check()))
            except (DriverError, AgentError) as error:
                findings.append(Finding(f"backend {name}", False, str(error)))
    finally:
        await agents.aclose()
    try:
        hooks = await read_hooks(config)
        return findings + [
            Finding(f"hook {name}", True, hook.event) for name, hook in hooks.items()
        ]
    except ConfigError as error:
        return [*findings, Finding("hooks", False, str(error))]


def _check_folder(name: str, path: str) -> Finding:
    existing = path
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        return Finding(name, False, f"{existing} is not a directory that this user can write to")
    return Finding(name, True, path if existing == path else f"{path}, made at the first start")
