"""Signalling and measuring everything below this process. Part of a runner."""

import os
import signal
from contextlib import suppress

from jobd.host import processes
from jobd.host.processes import Process

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_MOST_ROUNDS = 20


def members() -> list[Process]:
    """Parents come before their children."""
    return processes.descendants([os.getpid()])


def send(*signals: int) -> None:
    _send(members(), *signals)


def terminate(command: int) -> None:
    """Spares what serves a container's image, without which the job could not save its work."""
    tree = members()
    _send([each for each in tree if not _serves_an_image(each, command)], signal.SIGTERM)
    _send(tree, signal.SIGCONT)


def freeze() -> None:
    """Goes round again for those born meanwhile, but not for ever: some may be another user's."""
    stopped: set[int] = set()
    for _ in range(_MOST_ROUNDS):
        tree = members()
        if stopped.issuperset(process.pid for process in tree):
            return
        _send(tree, signal.SIGSTOP)
        stopped.update(process.pid for process in tree)


def thaw() -> None:
    """Children first, so that a shell with job control never finds one stopped."""
    _send(members()[::-1], signal.SIGCONT)


def cpu_seconds(process: Process) -> float:
    """Its own, and that of the children that it has waited for."""
    try:
        with open(f"/proc/{process.pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return 0.0
    return sum(map(int, fields[11:15])) / _TICKS_A_SECOND


def _serves_an_image(process: Process, runtime: int) -> bool:
    """The runtime ends it after the rest."""
    set_apart = process.parent == runtime and process.group == process.pid
    return set_apart and "/dev/fuse" in processes.open_files(process.pid)


def _send(tree: list[Process], *signals: int) -> None:
    # A signal to a group also reaches children too young for the list. A group cannot span
    # sessions, and the runner leads its own, so these hold nothing but the job.
    groups = dict.fromkeys(process.group for process in tree if process.group != os.getpid())
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.killpg(group, number)
    for process in tree:
        # It may have moved to a new group just now, or have joined the runner's own.
        if (now := processes.find(process.pid)) and now.group not in groups:
            processes.send(process, *signals)
