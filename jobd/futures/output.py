"""A job's output as a file, so that a large result is never in memory twice as bytes."""

import io
from typing import Any, Literal

from jobd.client import paging
from jobd.client.job import Job
from jobd.client.steps import run
from jobd.wire.errors import Code, JobdError


class Output(io.RawIOBase):
    def __init__(self, job: Job, stream: Literal["stdout", "stderr"]) -> None:
        self._job, self._stream = job, stream
        self._offset, self._chunk = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._chunk = self._chunk or memoryview(self._next_chunk())
        size = min(len(buffer), len(self._chunk))
        buffer[:size], self._chunk = self._chunk[:size], self._chunk[size:]
        return size

    def tail(self, most: int) -> tuple[bytes, bool]:
        """Returns the last bytes, and whether they are all."""
        kept = bytearray()
        while chunk := self._next_chunk():
            kept += chunk
            del kept[:-most]
        return bytes(kept), self._offset <= most

    def _next_chunk(self) -> bytes:
        job = self._job
        try:
            chunk = run(paging.output_chunk(job._link, job.id, self._stream, None, self._offset))
        except JobdError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            return b""
        self._offset += len(chunk)
        return chunk
