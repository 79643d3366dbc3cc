"""The processes that a test's own daemon has started."""

from contextlib import suppress
from pathlib import Path

from jobd.drivers.local import ledger
from jobd.host import processes

AGENT, NOTIFIER = "jobd.host.agent", "jobd.jobdirs.notifier"
RUNNER = "jobd.drivers.local.activation"
_WORKER = "\0utf8\0-\0"  # Its Python reads its code from standard input.


def children(parent, module):
    """Its living children that run this module."""
    own = (each for each in processes.everything() if each.parent == parent)
    return [each for each in own if _runs(each, module)]


def _runs(process, words):
    with suppress(OSError):
        return process.alive and words.encode() in Path(f"/proc/{process.pid}/cmdline").read_bytes()
    return False


def _anywhere(words, is_ours):
    """Whoever their parent is now. `is_ours` must hold for one of their variables."""
    running = (each for each in processes.everything() if _runs(each, words))
    return [each for each in running if any(map(is_ours, processes.environment(each.pid)))]


def running_from(folder, module):
    """Those that import this module from that copy of jobd."""
    return _anywhere(module, lambda variable: bytes(folder) in variable)


def workers(daemon):
    """The Python of each of its workers that runs on this machine."""
    own = f"JOBD_DIR={daemon.settings['jobs_dir']}/".encode()
    return _anywhere(_WORKER, lambda variable: variable.startswith(own))


def runners(daemon):
    """Those in its ledger, which include the runners of earlier daemons."""
    folders = Path(daemon.settings["state_dir"]).glob("backends/*/*@*")
    entries = [entry for folder in folders for entry in ledger.entries(str(folder))]
    found = ((processes.find(entry.pid), entry) for entry in entries)
    return [each for each, entry in found if each and each.alive and each.start == entry.start]
