"""The running daemon: its parts wired together, its signals, and reloading."""

import logging
import os
import resource
import secrets
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from jobd import __version__
from jobd.client import last_run
from jobd.config import Access, Config, ConfigError
from jobd.config_file import lends_root
from jobd.control import audit, health, hiring, http, router, uploads
from jobd.control.access import Door, Stranger
from jobd.control.hooking import HookHost, read_hooks
from jobd.control.listeners import Listeners
from jobd.control.service import Service
from jobd.control.viewer import Viewer
from jobd.daemon import settings
from jobd.daemon.differences import NEEDS_A_RESTART, differences
from jobd.daemon.edits import ConfigWatch
from jobd.daemon.settings import StartError
from jobd.drivers.base import Driver
from jobd.drivers.contract import Changed
from jobd.host.agents import FILE_DEADLINE, AgentError, Agents
from jobd.host.processes import boot_id
from jobd.host.systemd import ServiceManager
from jobd.jobdirs import stamp
from jobd.jobdirs.watch import Watchers
from jobd.metrics import Metrics
from jobd.places.place import Here, Place, Places
from jobd.state import reads, writes
from jobd.state.job import Caller
from jobd.state.store import Store
from jobd.supervisor.common.messages import Reported, Touched
from jobd.supervisor.common.site import BackendInfo, Site, Traits
from jobd.supervisor.core import Misconfigured
from jobd.supervisor.io.effects import AGENT_MODULES, Effects
from jobd.supervisor.io.loop import Inbox, Supervisor
from jobd.wire.errors import Code, JobdError
from jobd.wire.management import ManagementEvent

log = logging.getLogger("jobd")

_FIRST_LISTING = 1.0  # Early clients wait this long at most, to be told of health and not of doubt.
_HEARTBEAT = 1.0
_MOST_SCRAPERS = 32


class Sockets(NamedTuple):
    control: socket.socket
    public: socket.socket | None


class Origin(NamedTuple):
    """How the daemon was started."""

    config_path: str | None
    config_watch: ConfigWatch
    manager: ServiceManager
    is_own: bool  # Its user's commands start it again if it dies.


class Fleet:
    """The drivers in force. `drivers` is one dictionary for good, so that all see a reload."""

    def __init__(self, tasks: TaskGroup, here: Here, inbox: Inbox) -> None:
        self.drivers: dict[str, Driver] = {}
        self.places = Places(here)
        self._tasks = tasks
        self._inbox = inbox
        self._running: dict[Driver | Place, tuple[anyio.CancelScope, anyio.Event]] = {}

    async def switch(self, backends: settings.Backends) -> None:
        """Places that stay keep their links."""
        # A local driver must let go of its runners first.
        ending = [each for each in self._running if each not in backends.remote.values()]
        for each in ending:
            self._running[each][0].cancel()
        for each in ending:
            await self._running.pop(each)[1].wait()
        self.drivers.clear()
        self.drivers.update(backends.drivers)
        self.places.remote = backends.remote
        for place in backends.remote.values():
            self._start(place, partial(place.run, partial(self._reached, place)))
        for driver in backends.drivers.values():
            self._start(driver, driver.run)

    def _start(self, part: Driver | Place, work: Callable[[], Awaitable[None]]) -> None:
        async def run(scope: anyio.CancelScope, stopped: anyio.Event) -> None:
            with scope:
                await work()
            stopped.set()

        if part not in self._running:
            self._running[part] = anyio.CancelScope(), anyio.Event()
            self._tasks.start_soon(run, *self._running[part])

    def _reached(self, place: Place) -> None:
        for backend, its in self.places.remote.items():
            if its is place:
                self._inbox.post(Reported(backend, Changed()))


class Daemon:
    def __init__(self, origin: Origin, config: Config, store: Store) -> None:
        self._path, self._config_watch, self._manager, self._is_own = origin
        self._config = config
        self._store = store
        self._agents, self._inbox, self._metrics = Agents(AGENT_MODULES), Inbox(), Metrics()
        self._door = Door(lambda: self._config)
        self._stopping, self._ready = anyio.Event(), anyio.Event()
        self._scrapers = 0

    async def run(self, sockets: Sockets) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._obey_signals, tasks)
            tasks.start_soon(self._agents.run)
            await self._start(tasks)
            self._note_run()
            tasks.start_soon(self._beat)
            tasks.start_soon(http.serve, sockets.control, self._receive_client)
            if sockets.public is not None:
                tasks.start_soon(http.serve, sockets.public, self._receive_scraper)
            log.info("jobd %s is listening on %s", __version__, sockets.control.getsockname())
            self._manager.notify("READY=1")
            self._ready.set()
            await self._stopping.wait()
            log.info("stopping; jobs run on")
            self._manager.notify("STOPPING=1")
            for driver in self._fleet.drivers.values():
                driver.wind_down()
            await self._service.supervisor.wind_down()
            tasks.cancel_scope.cancel()

    async def _start(self, tasks: TaskGroup) -> None:
        config, store = self._config, self._store
        configured = await read_hooks(config)
        self._instance = await self._claim_jobs_dir()
        await self._open_up()
        self._here = settings.own_place(config, self._instance, self._agents)
        tasks.start_soon(self._here.lookout.run)
        self._fleet = Fleet(tasks, self._here, self._inbox)
        await self._fleet.switch(backends := self._make_backends(config))
        drivers, places = self._fleet.drivers, self._fleet.places
        supervisor = Supervisor(self._site(config, backends), store, self._inbox, self._metrics)
        viewer = Viewer(store, supervisor, places)
        hooks = HookHost(store, supervisor, viewer, self._metrics)
        hooks.configured = configured
        self._service = Service(
            config=config,
            store=store,
            supervisor=supervisor,
            viewer=viewer,
            hooks=hooks,
            listeners=Listeners(store, supervisor),
            drivers=drivers,
            here=self._here,
            places=places,
            metrics=self._metrics,
            started=anyio.current_time(),
            stop=self._stop_for_good,
            reload=self._reload,
            config_notices=self._config_watch.notices,
        )
        watchers = Watchers(lambda jobs: self._inbox.post(Touched(jobs)), tasks)
        await hooks.refresh(store.commit)  # Before the first step, which a hook may have a say in.
        await audit.record_interrupted(store)
        hire = partial(hiring.hire, self._service)
        effects = Effects(store, places, drivers, watchers, hooks, hire)
        await tasks.start(supervisor.run, effects)
        tasks.start_soon(hooks.run)  # Only now, since what they are told comes from its books.
        tasks.start_soon(self._service.listeners.run)
        tasks.start_soon(uploads.expire, self._service)
        with anyio.move_on_after(_FIRST_LISTING):
            await supervisor.first_listings()
        self._metrics.expect(drivers, (n for n, d in drivers.items() if d.capabilities.worker))
        self._metrics.show(partial(health.readings, self._service))

    def _note_run(self) -> None:
        if not self._is_own:
            last_run.forget(self._config.state_dir)
        elif not self._stopping.is_set():
            try:
                last_run.write(self._config.state_dir, self._config.socket, self._path)
            except OSError as error:
                log.warning("if this daemon dies, commands may not start it again: %s", error)

    def _stop_for_good(self) -> None:
        last_run.forget(self._config.state_dir)
        self._stopping.set()

    def _make_backends(self, config: Config) -> settings.Backends:
        kept = self._fleet.places.remote
        return settings.make_backends(
            config, self._instance, self._here, self._inbox, self._metrics, kept
        )

    def _site(self, config: Config, backends: settings.Backends) -> Site:
        places = {name: place.name for name, place in backends.remote.items()}
        return Site(
            host=os.uname().nodename,
            boot_id=boot_id(),
            config=config,
            backends={
                name: BackendInfo(
                    name, d.settings, d.capabilities, Traits.of(d.capabilities), places.get(name)
                )
                for name, d in backends.drivers.items()
            },
            new_token=lambda: self._instance + secrets.token_hex(6),
            has_rank_hook=lambda: self._service.hooks.runner.has("preempt_rank"),
        )

    async def _claim_jobs_dir(self) -> str:
        """Stamps it at the first start only: later, an empty directory is a missing mount."""
        instance, stamped = await self._store.read(reads.identity())
        if stamped != (path := self._config.jobs_dir):
            # A new path must hold the old directory, or running jobs would seem to have vanished.
            step = stamp.create if stamped is None else stamp.verify
            try:
                await self._agents.call(os.geteuid(), FILE_DEADLINE, step, path, instance)
            except AgentError as error:
                moved = f"; it was {stamped}, which has to be moved there first" if stamped else ""
                raise StartError(f"cannot use jobs_dir: {error}{moved}", 2) from None
            await self._store.commit([writes.jobs_dir(path)])
        return instance

    async def _open_up(self) -> None:
        """Lets other users reach the socket and make their folders, if any are to be served."""
        config = self._config
        _make_room_for(2 * config.limits.max_connections)  # Those that wait count apart.
        if self._manager.socket is None:
            os.chmod(config.socket, 0o600 if config.access == Access() else 0o666)
        if lends_root(config.access):
            log.warning('with run_as = "daemon", every user of this daemon runs jobs as root')
        elif os.geteuid() == 0 and config.access != Access():
            try:
                await self._agents.call(0, 5.0, stamp.open_to_all, config.jobs_dir, self._instance)
            except AgentError as error:
                log.warning("jobs_dir needs mode 1777, for users to make their folders: %s", error)

    # Reloading

    async def _reload(self, caller: Caller) -> list[ManagementEvent]:
        self._manager.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            watch = ConfigWatch(self._path)
            changes = await self._apply(caller, settings.load(self._path))
            self._config_watch.accept(watch)
            return changes
        except (StartError, ConfigError, Misconfigured) as error:
            raise JobdError(Code.INVALID, f"the old settings stay in force: {error}") from None
        finally:
            self._manager.notify("READY=1")

    async def _apply(self, caller: Caller, config: Config) -> list[ManagementEvent]:
        service = self._service
        for name in NEEDS_A_RESTART:
            if getattr(config, name) != getattr(self._config, name):
                raise ConfigError(f"a change to {name} needs a restart")
        hooks, backends = await read_hooks(config), self._make_backends(config)
        drivers = backends.drivers
        changes = list(
            differences(caller, (self._config, service.hooks.configured), (config, hooks))
        )
        await audit.ask_hooks(service, changes)

        async def switch() -> None:
            service.hooks.configured = hooks
            await service.hooks.refresh(self._store.commit)
            await self._fleet.switch(backends)
            self._config = service.config = config

        await service.supervisor.reload(self._site(config, backends), switch)
        self._door.forget()
        self._metrics.expect(drivers, (n for n, d in drivers.items() if d.capabilities.worker))
        await self._open_up()
        with anyio.move_on_after(_FIRST_LISTING):
            await service.supervisor.first_listings()
        return changes

    # The outside

    @contextmanager
    def _receive_client(self, connected: socket.socket) -> Iterator[http.Visitor]:
        uid, gid = http.peer(connected)

        async def welcome(head: http.Request) -> http.Handler:
            try:
                return partial(router.handle, self._service, await self._door.identify(uid, gid))
            except Stranger as stranger:
                await router.note_refusal(self._service, stranger, head)
                raise

        with self._door.connection(uid):
            waiting = partial(self._door.waiting, uid)
            yield http.Visitor(welcome, only_waits=router.only_waits, waiting=waiting)

    @contextmanager
    def _receive_scraper(self, connected: socket.socket) -> Iterator[http.Visitor]:
        async def welcome(head: http.Request) -> http.Handler:
            return partial(router.handle_public, self._service)

        if self._scrapers >= _MOST_SCRAPERS:
            raise JobdError(Code.TOO_MANY, f"this listener takes {_MOST_SCRAPERS} connections")
        self._scrapers += 1
        try:
            yield http.Visitor(welcome, max_body=4096)
        finally:
            self._scrapers -= 1

    async def _obey_signals(self, tasks: TaskGroup) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                if number == signal.SIGHUP:
                    tasks.start_soon(self._reload_on_signal)
                elif number == signal.SIGINT:
                    self._stop_for_good()
                else:  # This is what a login node's reaper sends, so it is not the user's wish.
                    self._stopping.set()

    async def _reload_on_signal(self) -> None:
        await self._ready.wait()
        caller = await self._door.identify(os.geteuid(), os.getegid())
        with suppress(JobdError):  # The log and the audit trail have it.
            await router.handle(self._service, caller, http.Request("POST", "/v1/reload", {}, b""))

    async def _beat(self) -> None:
        """A stuck loop misses this, and the service manager then restarts the daemon."""
        pause = min(_HEARTBEAT, (self._manager.watchdog or 3 * _HEARTBEAT) / 3)
        while True:
            due = anyio.current_time() + pause
            await anyio.sleep_until(due)
            self._metrics.record("loop_lag_seconds", anyio.current_time() - due)
            if self._manager.watchdog:
                self._manager.notify("WATCHDOG=1")


def _make_room_for(connections: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + 2048  # The rest is mostly for agents, which take five each.
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
