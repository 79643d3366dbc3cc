"""The `ssh` commands that make and find a shared login, which the daemon and `jobd login` both run.

They run in the backend's folder under `state_dir`, since a socket's whole path may be too long.
"""

import hashlib
import re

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

_DENIED = re.compile(r"Permission denied \(|Too many authentication|Host key verification")
_BEFORE_LOGIN = re.compile(
    r"(?m)^(ssh: connect to host |ssh: Could not resolve hostname |banner exchange: "
    r"|(kex|ssh)_exchange_identification: |Connection timed out during banner exchange)"
)
_NETWORK_FAULT = re.compile(
    r"Connection (refused|timed out|reset)|No route to host|Network is unreachable|Broken pipe"
    r"|Timeout, server .* not responding|Connection to .* timed out|closed by UNKNOWN port"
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


def is_refusal(printed: str) -> bool:
    """Whether a failed `ssh` that printed this must not be repeated soon, as sites lock accounts.

    Only a fault of the network is known to be harmless. Behind a jump host, a refusal by that host
    is followed by what looks like one.
    """
    if _DENIED.search(printed):
        return True
    last = printed.strip().rpartition("\n")[2]  # A banner may say anything.
    return not (_BEFORE_LOGIN.search(printed) or _NETWORK_FAULT.search(last))
