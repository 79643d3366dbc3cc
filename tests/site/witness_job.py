"""The job `witness`, which notes any loss of its directory and any overlap of attempts.

The notes are in /mnt, one local folder for all hosts, which no cut, crash or cache affects.
"""

import argparse
import fcntl
import os
import signal
import threading
import time
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600, help="unless it is let go")
    parser.add_argument("--deaf", action="store_true", help="go on after SIGTERM")
    parser.add_argument("--exit", type=int, default=0, help="its exit status")
    options = parser.parse_args()
    os.umask(0)
    notes = Path("/mnt", os.environ["JOBD_ID"])
    notes.mkdir(exist_ok=True)
    attempt, host = os.environ["JOBD_ATTEMPT"], os.uname().nodename
    rank = f"{attempt}.{host}.{os.getpid()}"

    def note(event):
        with (notes / "log").open("a") as log:
            log.write(f"{attempt} {host} {event}\n")

    def on_term(*_):
        note("term")
        if not options.deaf:
            os._exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, on_term)
    # The kernel holds this lock for exactly as long as any thread of this process exists.
    fcntl.flock(os.open(notes / f"{rank}.alive", os.O_CREAT | os.O_WRONLY, 0o666), fcntl.LOCK_EX)
    if any(is_held(lock) for lock in notes.glob("*.alive") if lock.name.split(".")[0] != attempt):
        note("overlap")
    note("start")
    probe = Path(os.environ["JOBD_WORKDIR"], f"witness.{rank}")
    threading.Thread(target=watch_directory, args=(probe, note), daemon=True).start()
    deadline = time.monotonic() + options.seconds
    while time.monotonic() < deadline and not (notes / "go").exists():
        time.sleep(0.1)
    note("end")
    os._exit(options.exit)


def watch_directory(probe, note):
    """It has a thread of its own, since a cut from the file server hangs it."""
    last = None
    while True:
        try:
            probe.mkdir(exist_ok=True)  # No cache can answer this.
            probe.rmdir()
            trouble = None
        except FileNotFoundError:
            trouble = "lost"
        except OSError:
            trouble = "io-error"
        if trouble and trouble != last:
            note(trouble)
        last = trouble
        time.sleep(0.2)


def is_held(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


if __name__ == "__main__":
    main()
