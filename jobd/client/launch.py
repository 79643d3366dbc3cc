"""Starting the user's own daemon when there is none."""

import os
import subprocess
import sys
import time
from contextlib import closing

from jobd.client import last_run, site
from jobd.client.connection import Connection, Json, Unreachable
from jobd.client.discovery import Address
from jobd.client.remote import RemoteAddress
from jobd.wire import places
from jobd.wire.errors import JobdError

START_SECONDS = 60


class LaunchError(Exception):
    """The daemon did not come up. `status` is its exit status, if it exited."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def launch(address: Address, state_dir: str, config: str | None = None) -> int | None:
    """Returns once a daemon answers: with its pid, or None if someone else started it.

    One that died is started as it was before, unless `config` names another file. If the user
    stops it meanwhile, it stays stopped.
    """
    if isinstance(address, RemoteAddress):
        try:
            return address.launch()
        except JobdError as error:
            raise LaunchError(error.message) from None
    import fcntl  # A client of a daemon elsewhere may be on a system that lacks it.

    # The site may have made its rule since a client was created.
    if address.socket != places.SYSTEM_SOCKET and (why := site.read().refusal()):
        raise LaunchError(why)
    earlier = address.last_run()
    if earlier and config not in (None, earlier["config"]):
        earlier = {}
    log = os.path.join(state_dir, "daemon.log")
    try:
        os.makedirs(state_dir, mode=0o700, exist_ok=True)
        with open(os.path.join(state_dir, "launch.lock"), "ab", opener=_private) as turn:
            # Racing clients take turns, so all but the first find a daemon and start nothing.
            fcntl.flock(turn, fcntl.LOCK_EX)
            return _launch_alone(address, log, config, earlier)
    except OSError as error:
        place = error.filename or state_dir
        raise LaunchError(f"cannot start a daemon: {place}: {error.strerror}") from None


def _launch_alone(address: Address, log: str, config: str | None, earlier: Json) -> int | None:
    deadline = time.monotonic() + START_SECONDS
    environment = own_environment()
    if earlier:
        config, environment = earlier["config"], last_run.environment(earlier, environment)
    while not answers(address.socket) and (not earlier or address.last_run()):
        contested = address.locked_here()
        daemon, log_offset = _spawn(log, config, environment)
        while daemon.poll() is None:
            if answers(address.socket):
                return daemon.pid
            if time.monotonic() > deadline:
                raise LaunchError(f"the new daemon (pid {daemon.pid}) does not answer; see {log}")
            time.sleep(0.02)
        # A daemon that is starting or stopping has the lock, and will soon answer or let go.
        in_the_way = daemon.returncode == 1 and (contested or address.locked_here())
        if not in_the_way or time.monotonic() > deadline:
            cause = last_words(log, log_offset) + address.way_to_service()
            raise LaunchError(f"cannot start a daemon: {cause}", daemon.returncode)
    return None


def _spawn(
    log: str, config: str | None, environment: dict[str, str]
) -> tuple[subprocess.Popen[bytes], int]:
    """Returns the daemon, and where its part of the log begins."""
    with open(log, "ab", opener=_private) as output:
        offset = output.tell()
        daemon = subprocess.Popen(
            [sys.executable, "-m", "jobd", "serve", *([f"--config={config}"] if config else [])],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    return daemon, offset


def own_environment() -> dict[str, str]:
    """Returns the environment for a daemon that jobd itself starts.

    With an enclosing job's variables, it would be ended as one of that job's processes. The site's
    rules are not its concern: `launch` has applied them, and a temporary daemon hides no service.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JOBD_")}
    return kept | {site.VARIABLE: os.devnull}


def answers(socket: str) -> bool:
    """This makes a request, since a daemon listens before it knows that it can start."""
    try:
        with closing(Connection(socket)) as connection:
            connection.get("/healthz", timeout=START_SECONDS)
    except JobdError as error:
        return not isinstance(error, Unreachable)
    return True


def last_words(log: str, offset: int) -> str:
    with open(log, "rb") as file:
        file.seek(offset)
        last = file.read().decode(errors="replace").strip().rpartition("\n")[2]
    if last.startswith("jobd: "):
        return last.removeprefix("jobd: ")
    return f"{last or 'it exited'}; see {log}"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
