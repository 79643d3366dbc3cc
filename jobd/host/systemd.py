"""Talking to a service manager, if one started the daemon."""

import os
import socket
from contextlib import suppress

_FIRST_PASSED = 3


class ServiceManager:
    """Takes its variables out of the environment, so that no child answers in the daemon's name."""

    def __init__(self) -> None:
        names = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "LISTEN_PID", "LISTEN_FDS")
        address, usec, watched, listener, count = (os.environ.pop(name, "") for name in names)
        os.environ.pop("LISTEN_FDNAMES", None)
        ours = str(os.getpid())
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self.watchdog = int(usec) / 1e6 if usec and watched in ("", ours) else None
        self.socket = None
        if listener == ours and int(count or 0) > 0:
            self.socket = socket.socket(fileno=_FIRST_PASSED)
            self.socket.set_inheritable(False)

    def notify(self, *lines: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with socket.socket(socket.AF_UNIX, kind) as sender, suppress(OSError):
                sender.sendto("\n".join(lines).encode(errors="replace"), self._address)
