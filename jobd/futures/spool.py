"""Calls that are too large for a script wait in private files, which jobs take as inputs."""

import hashlib
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from jobd.wire.states import FINAL
from jobd.wire.views import JobView

LABEL = "jobd.call"  # Marks an executor's job. It is "script" or "file", as the call travels.
FILE_LABEL = "jobd.call-file"
_UNCLAIMED_SECONDS = 86400  # A file with no job may belong to a submission that is under way.


class Spool:
    def __init__(self, socket: str) -> None:
        """Each daemon has a folder, since only it can say which files are still needed."""
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        daemon = hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{socket}")).hexdigest()[:16]
        self._folder = Path(cache, "jobd", "calls", daemon).absolute()

    def put(self, data: bytes) -> Path:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._folder / f"call-{uuid.uuid4().hex}.pickle"
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # An acknowledged job must find it after a power cut.
        except BaseException as error:
            path.unlink(missing_ok=True)
            error.add_note(f"A large call waits in {self._folder}; XDG_CACHE_HOME moves that.")
            raise
        return path

    def drop(self, labels: dict[str, str]) -> None:
        """Deletes the file of the job with these labels, if it has one."""
        if name := labels.get(FILE_LABEL):
            with suppress(OSError):
                (self._folder / os.path.basename(name)).unlink()

    def files(self) -> list[Path]:
        return list(self._folder.glob("call-*.pickle"))

    def tidy(self, files: list[Path], jobs: list[JobView]) -> None:
        """Deletes what programs left when they exited before their jobs had ended."""
        ended = {job.labels.get(FILE_LABEL): job.state in FINAL for job in jobs}
        for path in files:
            with suppress(OSError):
                if ended.get(path.name, time.time() - path.stat().st_mtime > _UNCLAIMED_SECONDS):
                    path.unlink()
