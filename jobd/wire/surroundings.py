"""What a process passes on to its children besides its variables. Standard library only."""

import os
import resource
from contextlib import suppress

UNLIMITED = "unlimited"
LIMITS = {
    "as": resource.RLIMIT_AS,
    "core": resource.RLIMIT_CORE,
    "cpu": resource.RLIMIT_CPU,
    "data": resource.RLIMIT_DATA,
    "fsize": resource.RLIMIT_FSIZE,
    "memlock": resource.RLIMIT_MEMLOCK,
    "nofile": resource.RLIMIT_NOFILE,
    "nproc": resource.RLIMIT_NPROC,
    "rss": resource.RLIMIT_RSS,
    "stack": resource.RLIMIT_STACK,
}


def of_this_process(is_relayed: bool = False) -> dict[str, object]:
    """Returns them as the fields of a spec. A process behind a relay has to name its group."""
    soft = {name: resource.getrlimit(number)[0] for name, number in LIMITS.items()}
    limits = {name: UNLIMITED if n == resource.RLIM_INFINITY else n for name, n in soft.items()}
    return {
        "umask": f"{_umask():03o}",
        "limits": limits,
        "group": os.getegid() if is_relayed and _has_changed_group() else True,
    }


def _has_changed_group() -> bool:
    import pwd

    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_gid != os.getegid()
    return False


def _umask() -> int:
    """Reading it by setting it could give another thread's file the wrong mode."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line[6:], 8)
    os.umask(umask := os.umask(0o077))
    return umask
