"""The watcher's child process. It prints lines of job ids, or `!` and why it cannot go on."""

import os
import re
import sys
import threading
from collections.abc import Iterable

import watchfiles

from jobd.host.users import become
from jobd.jobdirs.markerfiles import EXITED, FAILED, KILLED, STARTED

_NEWS = "|".join(map(re.escape, (STARTED, EXITED, FAILED, KILLED)))
_MARKER = re.compile(rf"/([0-9]+)(?:\.attrs|-[^/.]+/(?:{_NEWS}))$")
_JOB_DIR = re.compile(r"/([0-9]+)-[^/.]+$")
_STEP_MS = 15  # watchfiles wakes this often even when idle, so a shorter step costs CPU.
_QUIET_MS = 100


def main(folders: list[str]) -> None:
    threading.Thread(target=_exit_with_the_daemon, daemon=True).start()
    try:
        while True:
            _watch(folders)
    except Exception as error:
        _say("!" + " ".join((str(error) or repr(error)).split()))


def _watch(folders: list[str]) -> None:
    """Returns when a folder that was missing has been made."""
    missing = [folder for folder in folders if not os.path.lexists(folder)]
    present = [folder for folder in folders if folder not in missing]
    unlisted = present
    for changes in watchfiles.watch(
        *present,
        watch_filter=None,
        step=_STEP_MS,
        debounce=_STEP_MS,
        rust_timeout=_QUIET_MS,
        yield_on_timeout=True,
        force_polling=False,
    ):
        paths = [path for change, path in changes if change is not watchfiles.Change.deleted]
        # The watches are certain to be in place only once the first answer has come.
        paths += [f"{folder}/{name}" for folder in unlisted for name in os.listdir(folder)]
        unlisted = []
        if jobs := _jobs_with_news(paths):
            _say(" ".join(jobs))
        if any(map(os.path.lexists, missing)):
            return


def _jobs_with_news(paths: Iterable[str]) -> set[str]:
    jobs = set()
    for path in paths:
        if marker := _MARKER.search(path):
            jobs.add(marker[1])
        # A claim that was made before its folder was watched has raised no event.
        elif (job_dir := _JOB_DIR.search(path)) and os.path.lexists(f"{path}/{STARTED}"):
            jobs.add(job_dir[1])
    return jobs


def _say(line: str) -> None:
    try:
        sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


def _exit_with_the_daemon() -> None:
    os.read(0, 1)  # It writes nothing, so this returns when its end of the pipe closes.
    os._exit(0)


if __name__ == "__main__":
    become(int(sys.argv[1]))
    main(sys.argv[2:])
