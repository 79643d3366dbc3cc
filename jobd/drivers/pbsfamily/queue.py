"""Finding attempts among the jobs that qstat has shown."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from jobd.drivers.batch import token_in
from jobd.drivers.contract import DriverError, Gone, Observation, Present, Stray, Tracked
from jobd.drivers.pbsfamily import states
from jobd.drivers.pbsfamily.dialect import Dialect, Fields
from jobd.host.users import user_name

_ID = re.compile(r"([0-9]+)(\[([0-9]*)\])?([.@]\S+)?")


class JobId(Struct, frozen=True, gc=False):
    """`70.server` is a job, `70[].server` an array, and `70[3].server` one of its subjobs."""

    number: str  # Ids are compared by this, since commands differ in how they name the server.
    array: bool
    index: int | None
    server: str

    @classmethod
    def parse(cls, text: str) -> "JobId":
        if not (found := _ID.fullmatch(text)):
            raise DriverError(f"cannot understand the job id {text[:80]!r}")
        return cls(found[1], bool(found[2]), int(found[3]) if found[3] else None, found[4] or "")

    def part(self, indices: object = "") -> str:
        """The id of those subjobs. With none, or outside an array, that of the whole."""
        return f"{self.number}[{indices}]{self.server}" if self.array else self.number + self.server

    def __str__(self) -> str:
        return self.part("" if self.index is None else self.index)


class Row(Struct, frozen=True, gc=False):
    id: JobId
    owner: str
    fields: Fields

    @property
    def state(self) -> str:
        return self.fields.get("job_state", "")


def host_of(attempt: Tracked) -> str | None:
    return (attempt.claim.node or attempt.claim.host) if attempt.claim else None


def known_id(attempt: Tracked) -> JobId | None:
    text = attempt.handle["id"] if attempt.handle else attempt.native_id
    return JobId.parse(text) if text else None


class Sightings:
    """What a listing has shown, and what the questions that followed it have added."""

    def __init__(self, dialect: Dialect, instance: str) -> None:
        self._dialect = dialect
        self._instance = instance
        self._rows: defaultdict[tuple[str, int | None], dict[str, Row]] = defaultdict(dict)
        self._waiting: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, jobs: Iterable[tuple[str, Fields]]) -> None:
        rows = [Row(JobId.parse(name), _owner(fields), fields) for name, fields in jobs]
        # A subjob that starts after its array was renamed bears no token, but its siblings do.
        tokens = {row.id.number: token for row in rows if (token := self._token(row.fields))}
        for row in rows:
            token = tokens.get(row.id.number)
            if token and (row.id.index is not None or not row.id.array):
                self._rows[token, row.id.index][row.id.number] = row
                if row.id.index is not None and row.state in states.WAITING:
                    self._waiting[row.id.number].add(row.id.index)

    def _token(self, job: Fields) -> str | None:
        """The owner can change the name, but not the command line that gave it."""
        line = job.get("Submit_arguments") or job.get("submit_args", "")
        names = [*re.findall(r"(?:^| )-N (\S+)", line), job.get("Job_Name", "")]
        return next(filter(None, (token_in(name, self._instance) for name in names)), None)

    def bears_token(self, attempt: Tracked, job: Fields) -> bool:
        return (self._token(job), _owner(job)) == (attempt.token, user_name(attempt.uid))

    def rows_of(self, attempt: Tracked) -> list[Row]:
        """Ids are reused and names can be copied, so token, owner and id must all fit."""
        # With no handle, any copy could be the one that runs. A stray is one particular copy.
        wanted = known_id(attempt) if attempt.handle or attempt.job == 0 else None
        return [
            row
            for index in ((0, None) if attempt.slot == 0 else (attempt.slot,))
            for row in self._rows.get((attempt.token, index), {}).values()
            if row.owner == user_name(attempt.uid)
            if wanted is None or wanted.number == row.id.number
        ]

    def live_rows_of(self, attempt: Tracked) -> list[Row]:
        return [row for row in self.rows_of(attempt) if row.state not in self._dialect.final_states]

    def waiting_subjobs(self, array: JobId) -> set[int]:
        return self._waiting[array.number]

    def observe(self, attempt: Tracked) -> Observation | None:
        """None if it has not been seen."""
        for row in self.live_rows_of(attempt):
            phase, why = states.phase(row.fields)
            return Present(phase, str(row.id), row.state, why)
        for row in self.rows_of(attempt):
            return Gone(self._dialect.outcome(row.fields, attempt.started), str(row.id), row.state)
        return None

    def strays(self, attempts: Sequence[Tracked], owners: Collection[int]) -> list[Stray]:
        asked = {row.id for attempt in attempts for row in self.rows_of(attempt)}
        names = set(map(user_name, owners))
        owner_of = {attempt.token: user_name(attempt.uid) for attempt in attempts}
        return [
            Stray(token, index or 0, str(row.id))
            for (token, index), rows in self._rows.items()
            for row in rows.values()
            if row.state in states.WAITING and row.id not in asked
            if row.owner in names and row.owner == owner_of.get(token, row.owner)
        ]


def _owner(job: Fields) -> str:
    return job.get("Job_Owner", "").rpartition("@")[0]
