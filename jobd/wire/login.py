"""The `ssh` commands that make and find a shared login, which the daemon and `jobd login` both run.

They run in the backend's folder under `state_dir`, since a socket's whole path may be too long.
"""

import hashlib

SOCKET_PREFIX = "ssh-"

_OPTIONS = (
    "ControlMaster=auto",
    "ControlPersist=10m",  # It outlasts a restart of the daemon, and ends by itself after a stop.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "ConnectTimeout=15",
    # What a user has set up for working at a terminal would only be in the way.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)


def socket_name(host: str) -> str:
    return SOCKET_PREFIX + hashlib.sha256(host.encode()).hexdigest()[:12]


def log_in(host: str, *options: str) -> list[str]:
    """It exits once the login stands, with 255 if it failed."""
    settings = (f"-o{each}" for each in (*options, *_OPTIONS))
    return ["ssh", "-nTx", "-S", socket_name(host), *settings, "--", host, "exit"]


def through(socket: str, *options: str) -> list[str]:
    """It uses that login or fails. Left to itself, `ssh` would quietly log in afresh."""
    path = socket.replace("%", "%%")
    return ["ssh", "-F", "/dev/null", "-oProxyCommand=false", "-S", path, *options, "shared"]
