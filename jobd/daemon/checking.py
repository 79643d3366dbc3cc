"""`jobd check`: testing a configuration and its backends, and changing nothing."""

import os

import anyio

from jobd.config import Application, Config, ConfigError, find
from jobd.control.hooking import read_hooks
from jobd.daemon import settings
from jobd.daemon.findings import Finding
from jobd.daemon.probe import probe
from jobd.drivers.contract import DriverError
from jobd.host.agents import FILE_DEADLINE, AgentError, Agents
from jobd.jobdirs import stamp
from jobd.jobdirs.applications import OPTIONAL_SCRIPTS, find_script
from jobd.metrics import Metrics
from jobd.state.store import peek_identity
from jobd.supervisor.effects import AGENT_MODULES
from jobd.supervisor.loop import Inbox


def check(config_path: str | None, probe_timeout: float | None = None) -> list[Finding]:
    """With `probe_timeout`, it also runs a job on each backend that passed."""
    config = settings.load(config_path)
    findings, usable = anyio.run(_check, config, backend="trio")
    can_probe = usable and all(each.ok for each in findings if each.subject == "jobs_dir")
    if probe_timeout is not None and can_probe:
        # A jobs_dir that is yet to be made will be on the file system of what is above it.
        findings += probe(config, _nearest(config.jobs_dir), usable, probe_timeout)
    source = find(config_path) or "none, so the defaults; name a service's with --config"
    return [Finding("configuration", True, source), *findings]


async def _check(config: Config) -> tuple[list[Finding], dict[str, bool]]:
    """Also the `shared_locks` of each backend that can be used."""
    usable = {}
    agents = Agents(AGENT_MODULES)
    try:
        findings = [_check_folder("state_dir", config.state_dir)]
        findings.append(await _check_jobs_dir(config, agents))
        for name, driver in settings.make_drivers(
            config, "check", agents, Inbox(), Metrics()
        ).items():
            try:
                findings.append(Finding(f"backend {name}", True, await driver.check()))
                usable[name] = driver.settings.shared_locks
            except (DriverError, AgentError) as error:
                findings.append(Finding(f"backend {name}", False, str(error)))
    finally:
        await agents.aclose()
    findings += [_check_application(name, each) for name, each in config.applications.items()]
    try:
        hooks = await read_hooks(config)
        findings += [Finding(f"hook {name}", True, hook.event) for name, hook in hooks.items()]
    except ConfigError as error:
        findings.append(Finding("hooks", False, str(error)))
    return findings, usable


async def _check_jobs_dir(config: Config, agents: Agents) -> Finding:
    instance, stamped = peek_identity(config.database) or ("", None)
    if stamped is not None:
        try:
            await agents.call(os.geteuid(), FILE_DEADLINE, stamp.verify, config.jobs_dir, instance)
        except AgentError as error:
            moved = f"it was {stamped}, which has to be moved to {config.jobs_dir} first"
            return Finding("jobs_dir", False, str(error) if stamped == config.jobs_dir else moved)
    return _check_folder("jobs_dir", config.jobs_dir)


def _check_application(name: str, application: Application) -> Finding:
    subject, start = f"application {name}", application.start
    if not (os.path.isdir(application.dir) and os.path.isfile(start) and os.access(start, os.X_OK)):
        return Finding(subject, False, f"{start} is not an executable of {application.dir}")
    scripts = [start, *(find_script(application.dir, each) for each in OPTIONAL_SCRIPTS)]
    return Finding(subject, True, ", ".join(map(os.path.basename, filter(None, scripts))))


def _nearest(path: str) -> str:
    """The path, or else the closest one above it that exists."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _check_folder(name: str, path: str) -> Finding:
    existing = _nearest(path)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        return Finding(name, False, f"{existing} is not a directory that this user can write to")
    return Finding(name, True, path if existing == path else f"{path}, made at the first start")
