"""Following one job's output, for `jobd logs --follow` and `jobd run`."""

import os
import sys
import time
from collections.abc import Callable

from jobd.cli.connect import Daemon
from jobd.cli.output import describe, say, why
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.retrying import is_temporary
from jobd.client.steps import run
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import FINAL

# A talkative job is followed closely, and a quiet one costs the daemon little.
_PAUSE_STEP, _LONGEST_PAUSE = 0.02, 1.0
_QUIET_START_SECONDS = 2


class OutputCopier:
    """Copies a job's streams to writers, and remembers how far it has come."""

    def __init__(
        self,
        daemon: Daemon,
        job: int,
        outputs: dict[str, Callable[[bytes], None]],
        first_attempt: int | None = None,
    ) -> None:
        """With no `first_attempt`, it begins with the latest."""
        self._attempt = first_attempt
        self._daemon = daemon
        self._job = job
        self._outputs = outputs
        # Offsets are kept by file, since a new attempt may start a new one or add to the last.
        self._offsets: dict[str, int] = {}
        self.troubles: dict[str, JobdError] = {}  # These say why a file could not be read.

    def skip(self, stream: str, offset: int) -> None:
        """Leaves out the start of that stream's present file."""
        self._offsets[self._fetch_job()[stream]] = offset

    def follow(self, while_waiting: Callable[[Json], None] = lambda job: None) -> Json:
        """Returns the job once it is final and all of its output is copied."""
        explain_at, pause = time.monotonic() + _QUIET_START_SECONDS, 0.0
        job = self._fetch_job()
        explained = not sys.stderr.isatty()
        while job["state"] not in FINAL:
            pause = 0 if self._copy(job) else min(pause + _PAUSE_STEP, _LONGEST_PAUSE)
            if not (explained or job["started_at"]) and time.monotonic() > explain_at:
                explained = True
                say(describe(job))
            if explained and not job["started_at"]:
                while_waiting(job)
            self._daemon.progress({"ids": str(self._job)}, pause)
            job = self._fetch_job()
        self._drain(job)
        return job

    @property
    def fell_short(self) -> bool:
        """Whether some of the output may exist, but could not be read."""
        return any(error.code is not Code.REFUSED for error in self.troubles.values())

    def _fetch_job(self) -> Json:
        """Returns the job, after copying any attempts that have ended since the last look."""
        route = f"/v1/jobs/{self._job}"
        job = self._daemon.get(route)
        self._attempt = self._attempt or job["attempt"] or 1
        if job["attempt"] > self._attempt:
            for attempt in self._daemon.get_list(f"{route}/attempts"):
                if self._attempt <= attempt["attempt"] < job["attempt"]:
                    self._drain(attempt)
                    self._attempt = attempt["attempt"] + 1
                    ending = f" ({why(attempt)})" if why(attempt) else ""
                    say(f"job {self._job} goes on after attempt {attempt['attempt']}{ending}")
            self._attempt = job["attempt"]
        return job

    def _drain(self, job: Json) -> None:
        while self._copy(job):
            pass

    def _copy(self, job: Json) -> bool:
        """Copies one chunk of each stream, so that a torrent on one does not hide the other."""
        if not job["started_at"]:
            return False  # The job's node may yet choose the names of its files.
        copied = False
        # Where both streams go to one file, it is read once, as the first of them.
        for path, stream in {job[stream]: stream for stream in reversed(self._outputs)}.items():
            offset = self._offsets.get(path, 0)
            if path != os.devnull and (chunk := self._read(job, stream, offset)):
                self._offsets[path] = offset + len(chunk)
                self._outputs[stream](chunk)
                copied = True
        return copied

    def _read(self, job: Json, stream: str, offset: int) -> bytes:
        path, attempt = job[stream], job["attempt"] or None
        known = self.troubles.get(path)
        try:
            chunk = run(paging.output_chunk(self._daemon.link, self._job, stream, attempt, offset))
        except JobdError as error:
            if error.code not in (Code.REFUSED, Code.CONFLICT, Code.UNAVAILABLE):
                raise
            # A file that cannot be read is no reason to leave a running job unattended.
            if not known or known.message != error.message:
                self.troubles[path] = error
                say(error.message)
            return b""
        if known and is_temporary(known):
            del self.troubles[path]
        return chunk


def write_to(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as output:
        output.write(data)
