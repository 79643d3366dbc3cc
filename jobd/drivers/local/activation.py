"""A runner that a service manager starts for a connection to its socket.

It is no child of the daemon's, so it shares neither the daemon's sandbox nor its end. Before the
usual messages, the daemon sends one line with what would have been the runner's arguments, and
the runner says which process it is. Standard library only.
"""

import json
import os
import socket
import struct
import sys
from contextlib import suppress

from jobd.drivers.local import runner
from jobd.drivers.local.protocol import VERSION
from jobd.host import cgroups, processes

_CREDENTIALS = struct.Struct("iII")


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
        myself = processes.find(os.getpid())
        if myself is None:
            sys.exit("/proc is not mounted")
        hello = {"kind": "hello", "pid": myself.pid, "start": myself.start}
        with suppress(ConnectionError):  # The runner will see that the daemon has gone.
            daemon.sendall(json.dumps(hello).encode() + b"\n")
    runner.main(setup["folder"], setup["uid"], setup["cgroup"] or _delegated_cgroup())


def _delegated_cgroup() -> str:
    own = cgroups.own()
    return own.path if own and own.why_unusable() is None else ""


if __name__ == "__main__":
    main()
