"""Wiring, start-up and signals."""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import NoReturn

import anyio
from msgspec import Struct

from jobd import __version__
from jobd import config as settings
from jobd.config import Config, ConfigError
from jobd.control import health, http, routes
from jobd.control.service import Service
from jobd.drivers.contract import Context, Driver, DriverError, Report
from jobd.drivers.registry import make_driver
from jobd.host.agents import FILE_DEADLINE, AgentError, Agents
from jobd.host.lock import Locked, hold_lock, network_file_system
from jobd.host.processes import boot_id
from jobd.jobdirs import stamp
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.watch import Watcher
from jobd.metrics import Metrics
from jobd.state import reads, writes
from jobd.state.store import Store, StoreError, open_store
from jobd.supervisor.core import Misconfigured
from jobd.supervisor.effects import AGENT_MODULES, Effects
from jobd.supervisor.loop import Inbox, Supervisor
from jobd.supervisor.messages import Reported, Touched
from jobd.supervisor.site import BackendInfo, Site
from jobd.wire.places import user_config

log = logging.getLogger("jobd")

_FIRST_LISTING = 1.0  # Early clients wait this long at most, to be told of health and not of doubt.
_WIND_DOWN = 3.0


class StartError(Exception):
    """`status` is the command's exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Finding(Struct):
    subject: str
    ok: bool
    message: str


def serve(config_path: str | None) -> None:
    """Runs the daemon until it is told to stop. Jobs run on."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # The store's threads need the interpreter briefly and often; the default makes them wait 5 ms.
    sys.setswitchinterval(0.001)
    config = _load(config_path)
    try:
        with ExitStack() as stack:
            os.makedirs(config.state_dir, mode=0o700, exist_ok=True)
            stack.enter_context(hold_lock(config.state_dir))
            listening = stack.enter_context(http.unix_socket(config.socket, 0o600))
            anyio.run(_run, config, listening, backend="trio")
    except* (Locked, Misconfigured, StartError, StoreError, OSError) as errors:
        _fail(errors)


def _fail(error: BaseException) -> NoReturn:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case StartError(status=status):
            pass
        case Locked(elsewhere=True):
            status = 3
        case Misconfigured():
            status = 2
        case _:
            status = 1
    raise StartError(str(error), status) from None


def check(config_path: str | None) -> list[Finding]:
    """Tests a configuration and its backends, and changes nothing."""
    return anyio.run(_check, _load(config_path), backend="trio")


async def _check(config: Config) -> list[Finding]:
    findings = [_check_folder(name, getattr(config, name)) for name in ("state_dir", "jobs_dir")]
    agents = Agents(AGENT_MODULES)
    try:
        for name, driver in _drivers(config, "check", agents, Inbox()).items():
            try:
                findings.append(Finding(f"backend {name}", True, await driver.check()))
            except (DriverError, AgentError) as error:
                findings.append(Finding(f"backend {name}", False, str(error)))
    finally:
        await agents.aclose()
    return findings


def _check_folder(name: str, path: str) -> Finding:
    existing = path
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        return Finding(name, False, f"{existing} is not a directory that this user can write to")
    return Finding(name, True, path if existing == path else f"{path}, made at the first start")


def _load(config_path: str | None) -> Config:
    try:
        config = settings.load(config_path)
    except ConfigError as error:
        raise StartError(str(error), 2) from None
    try:
        # Drivers check their own tables, which must happen before anything is made on disk.
        _drivers(config, "check", Agents(), Inbox())
    except ConfigError as error:
        raise StartError(f"{config_path or user_config()}: {error}", 2) from None
    return config


def _layout(config: Config, instance: str) -> Callable[[int], Layout]:
    return cache(partial(Layout, config.jobs_dir, instance))


def _drivers(config: Config, instance: str, agents: Agents, inbox: Inbox) -> dict[str, Driver]:
    def report(backend: str, news: Report) -> None:
        inbox.post(Reported(backend, news))

    def context(name: str) -> Context:
        return Context(
            name=name,
            instance=instance,
            state_dir=os.path.join(config.state_dir, "backends", name),
            layout=_layout(config, instance),
            agents=agents,
            report=partial(report, name),
        )

    return {
        name: make_driver(table, context(name), config.plugin_dirs)
        for name, table in config.backends.items()
    }


async def _run(config: Config, listening: socket.socket) -> None:
    if kind := network_file_system(config.state_dir):
        log.warning("state_dir is on %s; SQLite is safest on a local disk", kind)
    agents, inbox, metrics = Agents(AGENT_MODULES), Inbox(), Metrics()
    stopping = anyio.Event()
    database = os.path.join(config.state_dir, "jobd.db")
    async with open_store(database) as store, anyio.create_task_group() as tasks:
        tasks.start_soon(_stop_on_signal, stopping)
        tasks.start_soon(agents.run)
        instance = await _claim_jobs_dir(config, store, agents)
        drivers, layout = _drivers(config, instance, agents, inbox), _layout(config, instance)
        site = Site(
            host=os.uname().nodename,
            boot_id=boot_id(),
            backends={n: BackendInfo(n, d.settings, d.capabilities) for n, d in drivers.items()},
            cleanup=config.cleanup,
            new_token=lambda: instance + secrets.token_hex(6),
        )
        watcher = Watcher(lambda jobs: inbox.post(Touched(jobs)))
        effects = Effects(store, agents, drivers, layout, watcher)
        supervisor = Supervisor(site, store, effects, inbox, metrics)
        service = Service(
            config=config,
            store=store,
            supervisor=supervisor,
            drivers=drivers,
            agents=agents,
            layout=layout,
            metrics=metrics,
            started=anyio.current_time(),
            stop=stopping.set,
        )
        tasks.start_soon(watcher.run)
        for driver in drivers.values():
            tasks.start_soon(driver.run)
        await tasks.start(supervisor.run)
        with anyio.move_on_after(_FIRST_LISTING):
            await supervisor.first_listings()
        metrics.show_backends(partial(health.backend_statuses, service))
        tasks.start_soon(http.serve, listening, partial(routes.handle, service))
        log.info("jobd %s is listening on %s", __version__, config.socket)
        await stopping.wait()
        log.info("stopping; jobs run on")
        for driver in drivers.values():
            driver.wind_down()
        with anyio.move_on_after(_WIND_DOWN):
            await supervisor.wind_down()
        tasks.cancel_scope.cancel()


async def _claim_jobs_dir(config: Config, store: Store, agents: Agents) -> str:
    """Stamps it at the first start only: later, an empty directory is a missing mount."""
    instance, stamped = await store.read(reads.identity())
    if stamped != config.jobs_dir:
        # A new path must hold the old directory, or running jobs would seem to have vanished.
        step = stamp.create if stamped is None else stamp.verify
        try:
            await agents.call(os.geteuid(), FILE_DEADLINE, step, config.jobs_dir, instance)
        except AgentError as error:
            moved = f"; it was {stamped}, which has to be moved there first" if stamped else ""
            raise StartError(f"cannot use jobs_dir: {error}{moved}", 2) from None
        await store.commit([writes.jobs_dir(config.jobs_dir)])
    return instance


async def _stop_on_signal(stopping: anyio.Event) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for _ in signals:
            stopping.set()
