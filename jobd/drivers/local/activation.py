"""How a runner begins: as the daemon's child, or for a connection to a service manager's socket.

The second kind shares neither the daemon's sandbox nor its end. Before the usual messages, the
daemon sends it one line with what would have been its arguments. A runner that is not the process
that the daemon started says which one it is. Standard library only.
"""

import json
import os
import socket
import struct
import sys
from contextlib import suppress

from jobd.drivers.local import runner
from jobd.drivers.local.protocol import VERSION
from jobd.host import cgroups, processes, users

_CREDENTIALS = struct.Struct("iII")
# The installation goes last, so that nothing beside jobd can shadow the standard library.
_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from jobd.drivers.local.activation import begin; begin(*sys.argv[2:])"
)
_INSTALLATION = __file__.rpartition("/jobd/")[0]


def command(folder: str, uid: int, cgroup: str, gid: int | None, greet: bool = False) -> list[str]:
    arguments = [folder, str(uid), cgroup, "" if gid is None else str(gid), "greet" * greet]
    return [sys.executable, "-IS", "-X", "utf8", "-c", _BOOTSTRAP, _INSTALLATION, *arguments]


def begin(folder: str, uid: str, cgroup: str, group: str, greet: str) -> None:
    """Standard input is the socket to the daemon."""
    # Here, since conda's builds of Python cannot ask posix_spawn for a session.
    with suppress(PermissionError):  # It leads one already.
        os.setsid()
    gid = int(group) if group else None
    if gid is not None and users.needs_sg(gid):
        again = command(folder, int(uid), cgroup, gid, greet=True)
        os.execvp("sg", users.through_sg(gid, again, os.environ))
    if greet:
        _greet()
    runner.main(folder, int(uid), cgroup, gid)


def _greet() -> None:
    myself = processes.find(os.getpid())
    if myself is None:
        sys.exit("/proc is not mounted")
    hello = {"kind": "hello", "pid": myself.pid, "start": myself.start}
    with suppress(ConnectionError):  # The runner will see that the daemon has gone.
        os.write(0, json.dumps(hello).encode() + b"\n")


def main() -> None:
    with socket.socket(fileno=os.dup(0)) as daemon:
        peer = daemon.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        # Whatever the socket's mode, since a runner does anything that it is told.
        if (uid := _CREDENTIALS.unpack(peer)[1]) != os.geteuid():
            sys.exit(f"a runner with uid {os.geteuid()} does not serve a daemon with uid {uid}")
        with daemon.makefile("rb", buffering=0) as unbuffered:  # Orders follow this line.
            if not (line := unbuffered.readline()):
                return
    setup = json.loads(line)
    if setup["version"] != VERSION:
        sys.exit("the daemon is from another version of jobd; restart it")
    cgroup = setup["cgroup"] or _delegated_cgroup()
    begin(setup["folder"], str(setup["uid"]), cgroup, setup.get("group", ""), "greet")


def _delegated_cgroup() -> str:
    own = cgroups.own()
    return own.path if own and own.why_unusable() is None else ""


if __name__ == "__main__":
    main()
