"""Which daemon a client talks to, and what can be told about one that does not answer."""

import json
import os
import re

from jobd.client import last_run, site
from jobd.client.connection import Json, Unreachable
from jobd.wire import places
from jobd.wire.errors import JobdError
from jobd.wire.text import decode_text, plain_key


class Sharing:
    """How much of a client's files its daemon has."""

    ALL = "all"
    SOME = "some"  # Its directory, as on another login host. Each input has to be compared.
    NONE = "none"


class Address:
    """Where a daemon listens, or would. Only the user's own has a known `state_dir`."""

    def __init__(self, socket: str, state_dir: str | None = None) -> None:
        self.socket = socket
        self._state_dir = state_dir
        self.sharing: str | None = None  # `sharing.py` finds out, when that matters.
        self.remote_backends: tuple[float, dict[str | None, bool]] = 0.0, {}  # Likewise, and when.
        self.login_failure = ""  # Why the host that has the daemon could not be reached by ssh.
        self.seen = False  # A daemon that has once shown itself here is worth waiting for.

    @property
    def state_dir(self) -> str | None:
        return self._state_dir

    def surroundings(self) -> Json:
        """The spec fields for this process's umask, limits and group, if they mean anything."""
        if self.sharing == Sharing.NONE:
            return {}
        from jobd.wire import surroundings

        return surroundings.of_this_process(is_relayed=self.socket.startswith(places.SSH))

    def other_host(self) -> str | None:
        """Returns the daemon's host if it is not this one, as can happen with shared homes."""
        host = self._lock().get("host")
        return str(host) if host and host != os.uname().nodename else None

    def locked_here(self) -> bool:
        """Whether a process on this host has the state directory: starting, serving or stopping."""
        pid = self._lock().get("pid")
        return isinstance(pid, int) and not self.other_host() and is_running(pid)

    def last_run(self) -> Json:
        return last_run.read(self.state_dir, self.socket) if self.state_dir else {}

    def forget_run(self) -> None:
        """After this, a daemon that has died is not started again unasked."""
        if self.state_dir and not self.other_host():
            last_run.forget(self.state_dir)

    def has_process(self, pid: int) -> bool:
        """Whether that process runs on the daemon's host."""
        return is_running(pid)

    def meant_to_run_here(self) -> bool:
        """Whether the user's own daemon last ran on this host, and nobody has stopped it."""
        return self.last_run().get("host") == os.uname().nodename and not self.other_host()

    def may_start(self, unasked: bool) -> bool:
        """Whether a client that finds no daemon starts one. `unasked`, it only revives one."""
        if self.meant_to_run_here():
            return "JOBD_TOKEN" not in os.environ  # The end of that job would end the daemon too.
        return self.state_dir is not None and not unasked

    def may_return(self) -> bool:
        """Whether there is a sign of a daemon that could be restarting."""
        return not self.other_host() and (os.path.exists(self.socket) or self.locked_here())

    def with_advice(self, error: JobdError) -> str:
        return f"{error.message}; {advice}" if (advice := self.advice()) else error.message

    def advice(self) -> str:
        """Tells the user what to do when no daemon answers."""
        failure = self.login_failure and f" ({self.login_failure})"
        go_there = f"so run jobd there{failure}"
        if host := self.other_host():
            return f"your daemon is on the host {host}, {go_there}{self.way_to_service()}"
        if (host := self.last_run().get("host")) not in (None, os.uname().nodename):
            return f"your daemon died on the host {host}, {go_there}{self.way_to_service()}"
        if host:
            return (
                "it has died; outside a job, `jobd list` or `jobd serve --detach` starts it again"
            )
        if self.state_dir:
            starters = "`jobd serve` starts one, as do `jobd submit` and `jobd run`"
            return starters + self.way_to_service()
        if self.socket == places.SYSTEM_SOCKET:
            return _site_for_advice().advice()
        return (
            _site_for_advice().refusal()
            or "check JOBD_SOCKET, or start that daemon with `jobd serve`"
        )

    def way_to_service(self) -> str:
        """Returns a sentence on how to reach a service that the user's own daemon hides."""
        if not (rules := _site_for_advice()).has_service():
            return ""
        where = f" on the host {host}" if (host := rules.other_host()) else ""
        return (
            f". To use this site's jobd service instead, run jobd{where} with"
            f" JOBD_SOCKET={places.SYSTEM_SOCKET}; it has its own job ids"
        )

    def _lock(self) -> Json:
        if self.state_dir is None:
            return {}
        try:
            with open(os.path.join(self.state_dir, "daemon.lock"), "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}


def find(*, logs_in: bool = True) -> Address:
    """JOBD_SOCKET, else the user's own daemon, else the system's, else where their own would be.

    The user's own daemon counts even if it does not answer, or is on another host. Every daemon has
    its own job 7, so turning to the system's could cancel the wrong one. Only a site that forbids
    private daemons overrules that. This raises JobdError if the site's file is bad.
    """
    if name := os.environ.get("JOBD_SOCKET"):
        if name.startswith(places.SSH) and not logs_in:
            raise Unreachable(f"reaching {name} takes a login")
        return named(name)
    service, rules = Address(places.SYSTEM_SOCKET), site.read()
    if not rules.private_daemons:
        return service
    own = configured_in(places.user_config())
    is_theirs = os.path.exists(own.socket) or not rules.has_service()
    if not (is_theirs or own.other_host() or own.meant_to_run_here()):
        return service
    # A thousand jobs that each ran a command would make a thousand logins.
    return _on_its_host(own) if logs_in and "JOBD_TOKEN" not in os.environ else own


def named(socket: str) -> Address:
    if not socket.startswith(places.SSH):
        return Address(socket)
    from jobd.client.remote import RemoteAddress

    return RemoteAddress(socket)


def _on_its_host(own: Address) -> Address:
    """Goes by ssh to a daemon that runs, or has died, on another host with the same home."""
    if (host := own.other_host() or own.last_run().get("host")) in (None, os.uname().nodename):
        return own
    from jobd.client.remote import RemoteAddress

    try:
        there = RemoteAddress(f"{places.SSH}{host}{own.socket}", Sharing.SOME)
        there.log_in()
    except JobdError as error:
        own.login_failure = error.message
        return own
    return there


def configured_in(path: str) -> Address:
    """Where a daemon with that configuration listens."""
    configured = _configured_places(path)
    state_dir = configured.get("state_dir", places.user_state_dir())
    return Address(configured.get("socket", os.path.join(state_dir, places.SOCKET_NAME)), state_dir)


def _site_for_advice() -> site.Site:
    """Reads the site's rules for advice alone, so a bad file is not a second error."""
    try:
        return site.read()
    except JobdError:
        return site.Site(places.SITE_FILE)


def is_running(pid: int) -> bool:
    """A process that has exited does not count, even if its parent has yet to notice."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith((b"Z", b"X"))
    except OSError:
        return False


def _configured_places(path: str) -> dict[str, str]:
    try:
        with open(path, "rb") as file:
            text = decode_text(file.read())
        if not re.search(r"(?im)^[ \t\"']*(socket|state[-_]dir)\b", text):
            return {}  # This is the usual case, and it need not pay for a TOML parser.
        import tomllib

        settings = {plain_key(key): value for key, value in tomllib.loads(text).items()}
    except (OSError, ValueError):
        return {}  # A bad file must not cut off a running daemon; `serve` will say what is wrong.
    return {
        key: os.path.normpath(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
        for key in ("socket", "state_dir")
        if (value := settings.get(key)) and isinstance(value, str)
    }
