"""`jobd check`: testing a configuration and its backends, and leaving nothing behind."""

import os

import anyio

from jobd.config import Application, Config, ConfigError
from jobd.config_file import find
from jobd.control.hooking import read_hooks
from jobd.daemon import settings
from jobd.daemon.findings import Finding
from jobd.daemon.probe import Target, probe
from jobd.daemon.visiting import Visitor, visiting
from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError
from jobd.host.agents import AgentError, Agents, Hung
from jobd.jobdirs import soundings
from jobd.jobdirs.applications import OPTIONAL_SCRIPTS, find_script
from jobd.jobdirs.lookout import no_answer
from jobd.metrics import Metrics
from jobd.places.remote import Remote
from jobd.places.ssh import NoSession
from jobd.state.store import peek_identity
from jobd.supervisor.io.effects import AGENT_MODULES
from jobd.supervisor.io.loop import Inbox

# Someone is waiting for the answer, and a mount that is this slow is at fault anyway.
_DEADLINE = 15.0


def check(
    config_path: str | None, probe_timeout: float | None = None, nodes: int | None = None
) -> list[Finding]:
    """With `probe_timeout`, it also runs a job on each backend that passed, on `nodes` nodes."""
    config = settings.load(config_path)
    with visiting(config, probe_timeout is not None) as visitor:
        findings, usable = anyio.run(_check, config, visitor, backend="trio")
        can_probe = usable and all(each.ok for each in findings if each.subject == "jobs_dir")
        if probe_timeout is not None and can_probe:
            targets = {
                name: Target(
                    driver.settings,
                    nodes if _is_batch(driver) else None,
                    _limit(driver),
                    driver.context.accounts.is_remote,
                )
                for name, driver in usable.items()
            }
            # A jobs_dir that is yet to be made will be on the file system of what is above it.
            findings += probe(
                config, soundings.nearest(config.jobs_dir), targets, probe_timeout, visitor
            )
    source = find(config_path) or "none, so the defaults; name a service's with --config"
    return [Finding("configuration", True, source), *findings]


def _is_batch(driver: Driver) -> bool:
    """Whether its jobs run on a batch system's nodes, inside the frame."""
    return driver.capabilities.slots is None and not driver.capabilities.worker


def _limit(driver: Driver) -> str | None:
    """A worker has a limit of its own, which may be shorter."""
    return None if driver.capabilities.worker else "5m"


async def _check(config: Config, visitor: Visitor) -> tuple[list[Finding], dict[str, Driver]]:
    """Also the backends that can be used."""
    usable = {}
    agents = Agents(AGENT_MODULES)
    try:
        here = settings.own_place(config, "check", agents)
        places = {name: visitor.place(name) for name in visitor.settings}
        drivers, remote = settings.make_backends(config, "check", here, Inbox(), Metrics(), places)
        pipes = any(_is_batch(driver) for name, driver in drivers.items() if name not in remote)
        findings = [_check_folder("state_dir", config.state_dir)]
        findings.append(await _check_jobs_dir(config, agents, pipes))

        async def check_drivers(place: Remote | None) -> None:
            for name in (name for name in drivers if remote.get(name) is place):
                try:
                    findings.append(Finding(f"backend {name}", True, await drivers[name].check()))
                    usable[name] = drivers[name]
                except (DriverError, AgentError) as error:
                    findings.append(Finding(f"backend {name}", False, str(error)))

        await check_drivers(None)
        instance, _ = peek_identity(config.database) or ("", None)
        for name, place in places.items():
            try:
                async with place.visit():
                    findings += await visitor.look_round(place, instance)
                    if name in visitor.roots:
                        await check_drivers(place)
            except AgentError as error:
                hint = ". If a daemon is using that login, `jobd stop` frees it for this check"
                words = str(error) + hint * (NoSession.WORDS in str(error))
                findings.append(Finding(f"ssh to {name}", False, words))
    finally:
        await agents.aclose()
    findings += [_check_application(name, each) for name, each in config.applications.items()]
    try:
        hooks = await read_hooks(config)
        findings += [Finding(f"hook {name}", True, hook.event) for name, hook in hooks.items()]
    except ConfigError as error:
        findings.append(Finding("hooks", False, str(error)))
    return findings, usable


async def _check_jobs_dir(config: Config, agents: Agents, pipes: bool) -> Finding:
    """It is touched only by an agent until it is known to answer."""
    instance, stamped = peek_identity(config.database) or ("", None)
    path, uid, fault = config.jobs_dir, os.geteuid(), None
    try:
        if stamped is not None:
            fault = await agents.call(uid, _DEADLINE, soundings.sound_root, path, instance)
            if fault and stamped != path:
                fault = f"it was {stamped}, which has to be moved to {path} first"
        fault = fault or await agents.call(uid, _DEADLINE, soundings.sound_features, path, pipes)
    except AgentError as error:
        fault = no_answer(path) if isinstance(error, Hung) else str(error)
    return Finding("jobs_dir", False, fault) if fault else _check_folder("jobs_dir", path)


def _check_application(name: str, application: Application) -> Finding:
    subject, start = f"application {name}", application.start
    if not (os.path.isdir(application.dir) and os.path.isfile(start) and os.access(start, os.X_OK)):
        return Finding(subject, False, f"{start} is not an executable of {application.dir}")
    scripts = [start, *(find_script(application.dir, each) for each in OPTIONAL_SCRIPTS)]
    return Finding(subject, True, ", ".join(map(os.path.basename, filter(None, scripts))))


def _check_folder(name: str, path: str) -> Finding:
    existing = soundings.nearest(path)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        return Finding(name, False, f"{existing} is not a directory that this user can write to")
    return Finding(name, True, path if existing == path else f"{path}, made at the first start")
