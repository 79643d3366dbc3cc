"""The processes that a test's own daemon has started."""

from contextlib import suppress
from pathlib import Path

from jobd.drivers.local import ledger
from jobd.host import processes

AGENT, NOTIFIER = "jobd.host.agent", "jobd.jobdirs.notifier"


def children(parent, module):
    """Its living children that run this module."""
    found = []
    for process in processes.everything():
        if process.parent == parent and process.alive:
            with suppress(OSError):
                if module.encode() in Path(f"/proc/{process.pid}/cmdline").read_bytes():
                    found.append(process)
    return found


def runners(daemon):
    """Those in its ledger, which include the runners of earlier daemons."""
    folders = Path(daemon.settings["state_dir"]).glob("backends/*/*@*")
    entries = [entry for folder in folders for entry in ledger.entries(str(folder))]
    found = ((processes.find(entry.pid), entry) for entry in entries)
    return [each for each, entry in found if each and each.alive and each.start == entry.start]
