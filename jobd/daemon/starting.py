"""`jobd serve`: the lock, the sockets and the store, in that order, and then the daemon."""

import gc
import logging
import os
import socket
import sys
from contextlib import ExitStack
from typing import NoReturn

import anyio

from jobd.client import site
from jobd.config import Config, ConfigError
from jobd.control import http
from jobd.daemon import settings
from jobd.daemon.edits import ConfigWatch
from jobd.daemon.running import Daemon, Origin, Sockets
from jobd.daemon.settings import StartError
from jobd.host.lock import Locked, hold_lock, network_file_system
from jobd.host.systemd import ServiceManager
from jobd.state.store import StoreError, open_store
from jobd.supervisor.core import Misconfigured
from jobd.supervisor.io import journal
from jobd.wire.places import SYSTEM_SOCKET

log = logging.getLogger("jobd")


def serve(config_path: str | None) -> None:
    """Runs the daemon until it is told to stop. Jobs run on."""
    journal.set_up()
    # The store's threads need the interpreter briefly and often; the default makes them wait 5 ms.
    sys.setswitchinterval(0.001)
    # Little here forms cycles, and each full collection stalls the loop for every live object.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    is_managed = "NOTIFY_SOCKET" in os.environ
    manager = ServiceManager()
    config_path = config_path and os.path.abspath(config_path)
    watch = ConfigWatch(config_path)
    config, failure = settings.load(config_path), None
    _refuse_if_forbidden(str(manager.socket.getsockname()) if manager.socket else config.socket)
    try:
        with ExitStack() as stack:
            os.makedirs(config.state_dir, mode=0o700, exist_ok=True)
            stack.enter_context(hold_lock(config.state_dir))
            control = manager.socket or stack.enter_context(http.unix_socket(config.socket, 0o600))
            address = config.metrics.address()
            public = stack.enter_context(_listen(address)) if address else None
            # A service is its manager's to start again, and its SIGTERM is a deliberate stop.
            is_own = not (is_managed or manager.socket or config.socket == SYSTEM_SOCKET)
            origin = Origin(config_path, watch, manager, is_own)
            anyio.run(_run, origin, config, Sockets(control, public), backend="trio")
    except* (ConfigError, Locked, Misconfigured, StartError, StoreError, OSError) as errors:
        failure = errors  # Python 3.11.2 would wrap whatever is raised in here in a group.
    if failure is not None:
        _fail(failure)


def _refuse_if_forbidden(path: str) -> None:
    """The service is whichever daemon has the system's socket. Any other is private."""
    if os.path.realpath(path) != os.path.realpath(SYSTEM_SOCKET) and (why := site.read().refusal()):
        raise StartError(why, 2)


def _listen(address: tuple[str, int]) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        return socket.create_server(address, family=family)
    except OSError as error:
        raise StartError(f"[metrics] cannot listen on port {address[1]}: {error}") from None


async def _run(origin: Origin, config: Config, sockets: Sockets) -> None:
    if kind := network_file_system(config.state_dir):
        log.warning("state_dir is on %s; SQLite is safest on a local disk", kind)
    async with open_store(config.database) as store:
        await Daemon(origin, config, store).run(sockets)


def _fail(error: BaseException) -> NoReturn:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case StartError(status=status):
            pass
        case Locked(elsewhere=True):
            status = 3
        case Misconfigured() | ConfigError():
            status = 2
        case _:
            status = 1
    raise StartError(str(error), status) from None
