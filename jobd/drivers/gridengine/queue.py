"""Reading qstat's listing, and finding attempts in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jobd.drivers.batch import job_name, token_in
from jobd.drivers.contract import DriverError, Gone, Observation, Present, Stray, Tracked, Unknown
from jobd.drivers.gridengine import states
from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.replies import document
from jobd.host.commands import Completed
from jobd.host.users import user_name
from jobd.wire.units import parse_array

_ENDED = "z"  # The master remembers the last few jobs that have left.


class Row(NamedTuple):
    id: str
    task: int | None
    state: str

    @property
    def native_id(self) -> str:
        return native_id(self.id, self.task)


def native_id(job: str, task: int | None) -> str:
    return job if task is None else f"{job}.{task}"


def known_id(attempt: Tracked) -> str | None:
    """With no handle, any copy could be the one that runs. A stray is one particular copy."""
    if attempt.handle is not None:
        return str(attempt.handle["id"])
    return attempt.native_id.partition(".")[0] if attempt.job == 0 and attempt.native_id else None


class Queue:
    """One listing, and what `qstat -j` has added to it."""

    def __init__(self, done: Completed, instance: str) -> None:
        self._instance = instance
        self._entries: defaultdict[str, list[Element]] = defaultdict(list)  # By id.
        self._ids: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # By token and owner.
        self._rows: dict[str, dict[int | None, list[Row]]] = {}
        self._looked_up: dict[str, JobInfo] = {}
        self.doubt: str | None = None  # Why it proves no absence.
        for entry in document(done, "job_info").iter("job_list"):
            job, owner = entry.findtext("JB_job_number"), entry.findtext("JB_owner")
            if not (job and owner and entry.findtext("state")):
                raise DriverError("qstat lists a job without its id, owner or state")
            self._entries[job].append(entry)
            self._note(job, owner, [entry.findtext("JB_name", "")])

    def add(self, jobs: Iterable[JobInfo]) -> None:
        for job in jobs:
            self._looked_up[job.id] = job
            self._note(job.id, job.owner, job.names)

    def _note(self, job: str, owner: str, names: Iterable[str]) -> None:
        for name in names:
            if token := token_in(name, self._instance):
                self._ids[token, owner].add(job)

    def _ids_of(self, attempt: Tracked) -> list[str]:
        """Ids are reused and names can be copied, so token, owner and id must all fit."""
        ids = self._ids.get((attempt.token, user_name(attempt.uid)), ())
        return sorted(job for job in ids if known_id(attempt) in (None, job))

    def _by_task(self, job: str) -> dict[int | None, list[Row]]:
        """Unfolded on demand, so that nothing in another job's entry can spoil the listing."""
        if job not in self._rows:
            rows = defaultdict(list)
            for entry in self._entries.get(job, ()):
                for task in _tasks(entry.findtext("tasks")):
                    rows[task].append(Row(job, task, entry.findtext("state", "")))
            self._rows[job] = dict(rows)
        return self._rows[job]

    def _all_rows(self, attempt: Tracked) -> Iterator[Row]:
        for job in self._ids_of(attempt):
            rows = self._by_task(job)
            # A default in sge_request can make an array of a lone job. All its tasks are copies.
            lone = attempt.handle is not None and not attempt.handle["array"]
            for task in rows if lone else (None, attempt.slot + 1):
                yield from rows.get(task, ())

    def rows_of(self, attempt: Tracked) -> list[Row]:
        return [row for row in self._all_rows(attempt) if row.state != _ENDED]

    def rows_in(self, job: str) -> list[Row]:
        return [row for rows in self._by_task(job).values() for row in rows if row.state != _ENDED]

    def info(self, attempt: Tracked) -> JobInfo | None:
        return next(filter(None, map(self._looked_up.get, self._ids_of(attempt))), None)

    def remembers(self, attempt: Tracked) -> bool:
        return any(row.state == _ENDED for row in self._all_rows(attempt))

    def observe(self, attempt: Tracked) -> Observation:
        """Absence counts only after `add` has been given the answer for `lookup_key`."""
        if rows := self.rows_of(attempt):
            row = min(rows, key=lambda row: states.waiting(row.state))
            phase, why = states.phase(row.state)
            return Present(phase, row.native_id, row.state, why)
        if self.doubt is not None:
            return Unknown(self.doubt)
        if job := self.info(attempt):
            task = job.tasks.get(attempt.slot + 1)
            if not (task.finished if task else self.rows_in(job.id) or self.remembers(attempt)):
                return Unknown(f"qstat does not list job {job.id}, which exists; see sge_qstat")
        ended = next((row.native_id for row in self._all_rows(attempt)), None)
        return Gone(native_id=attempt.native_id or ended)

    def strays(self, attempts: Sequence[Tracked]) -> list[Stray]:
        asked = {row for attempt in attempts for row in self.rows_of(attempt)}
        owner_of = {attempt.token: user_name(attempt.uid) for attempt in attempts}
        return [
            Stray(token, (row.task or 1) - 1, row.native_id)
            for (token, owner), ids in self._ids.items()
            if owner == owner_of.get(token, owner)
            for job in sorted(ids)
            for row in self.rows_in(job)
            if states.waiting(row.state) and row not in asked
        ]


def lookup_key(attempt: Tracked) -> str:
    """What to ask `qstat -j` for."""
    return known_id(attempt) or job_name(attempt.token)


def _tasks(folded: str | None) -> Sequence[int | None]:
    try:
        return parse_array(folded)[0] if folded else [None]
    except ValueError as error:
        raise DriverError(f"cannot understand qstat's list of tasks: {error}") from None
