"""Whose each listed job is. A listing shows only names, and the marks take a `qstat -j`."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.queue import Entry, marked
from jobd.drivers.rows import Progress, Row, Rows

_MEMORY = 300.0  # Seconds, after a job was last listed.


class Mark(NamedTuple):
    owner: str
    name: str
    token: str | None
    checked: bool  # Grid Engine has said so to this daemon, and not only to an earlier one.


class Marks:
    """It only saves questions: a job's end, and each control, still ask afresh."""

    def __init__(self) -> None:
        self._marks: dict[str, Mark] = {}
        self._used_at: dict[str, float] = {}

    def note(self, job: str, mark: Mark) -> None:
        if mark.checked or job not in self._marks:
            self._marks[job] = mark
        self._used_at[job] = time.monotonic()

    def learn(self, jobs: Mapping[str, JobInfo]) -> None:
        for job in jobs.values():
            self.note(job.id, Mark(job.owner, job.name, job.token, checked=True))

    def name_of(self, job: str) -> str | None:
        return self._marks[job].name if job in self._marks else None

    def unchecked(self, rows: Iterable[Row[Entry]]) -> list[str]:
        """The live jobs that are worth a look."""
        live = (row for row in rows if row.progress is not Progress.ENDED)
        doubtful = (row for row in live if not ((mark := self._of(row)) and mark.checked))
        return list(dict.fromkeys(row.job for row in doubtful))

    def applied(self, listed: Rows[Entry]) -> Rows[Entry]:
        """The listing with its tokens. Jobs that have long left are forgotten."""
        now = time.monotonic()
        rows = Rows(self._with_tokens(listed, now), doubt=listed.doubt)
        for job in [job for job, at in self._used_at.items() if now - at > _MEMORY]:
            del self._marks[job], self._used_at[job]
        return rows

    def _with_tokens(self, listed: Rows[Entry], now: float) -> Iterator[Row[Entry]]:
        for row in listed:
            if mark := self._of(row):
                self._used_at[row.job] = now
            rows = marked(row, mark.token if mark else None)
            if row.progress is Progress.ENDED:
                # One letter is too little to prove an end, so only `verified` gives it its token.
                rows = [replace(r, token=None, facts=r.facts._replace(token=r.token)) for r in rows]
            yield from rows

    def _of(self, row: Row[Entry]) -> Mark | None:
        """Ids are reused, so another owner or name calls for a new look."""
        mark = self._marks.get(row.job)
        return mark if mark and (mark.owner, mark.name) == (row.owner, row.facts.name) else None
