"""Where a daemon and its clients find each other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

SYSTEM_SOCKET = "/run/jobd/jobd.sock"
SITE_FILE = "/etc/jobd/site.conf"
SSH = "ssh://"  # In place of a socket's path, this begins the name of a host.
SOCKET_NAME = "jobd.sock"
_MAX_ADDRESS = 107


def _xdg(variable: str, fallback: str) -> str:
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(fallback), "jobd")


def user_config() -> str:
    return os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "config.toml")


def user_state_dir() -> str:
    """Also holds the user's socket, since the runtime directory goes at logout."""
    return _xdg("XDG_STATE_HOME", "~/.local/state")


def backend_folder(state_dir: str, backend: str) -> str:
    """A driver's own. `jobd login` leaves its socket there for the daemon."""
    return os.path.join(state_dir, "backends", backend)


def user_data_dir() -> str:
    return _xdg("XDG_DATA_HOME", "~/.local/share")


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """A name for `path` that is short enough for bind() and connect()."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS:
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
