"""A batch system's listing as rows, and the rule for which rows are an attempt's. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from jobd.drivers.contract import Stray

Facts = TypeVar("Facts")


class Progress(Enum):
    WAITING = auto()  # Also when it is held or parked.
    STARTED = auto()  # Also when it is being torn down, or its state is not understood.
    ENDED = auto()


class Row(Struct, Generic[Facts], frozen=True, eq=False, kw_only=True):
    """One job, or one task of an array."""

    job: str  # For a task, its array's id. Spelled as `QueueDriver.identity` gives it.
    # None for a lone job, or for a row that stands for all the tasks that have none of their own.
    slot: int | None = None
    native_id: str  # As users see it.
    owner: str  # As `QueueDriver.owner_name` gives it.
    token: str | None  # None if it bears none of this daemon's.
    # Whether `token`, or the lack of one, was read from a mark that nobody can change.
    certain: bool = False
    progress: Progress
    facts: Facts  # Whatever else its driver has read.


class Sought(NamedTuple):
    """What the rows of one attempt have to show."""

    token: str
    owner: str
    slot: int
    job: str | None  # None if it has never had an id.
    any_copy: bool  # Its submission was not answered, so a row with any id could be the one.
    in_array: bool | None  # None if that is not known.
    started: bool


class Rows(Generic[Facts]):
    """One answer to a question about jobs."""

    def __init__(
        self,
        rows: Iterable[Row[Facts]] = (),
        absent: Collection[str] = (),
        doubt: str | None = None,
    ) -> None:
        """`absent` are the ids that it says it does not know, and `doubt` why it proves no end."""
        self.absent = set(absent)
        self.doubt = doubt
        self._jobs: defaultdict[str, defaultdict[int | None, list[Row[Facts]]]]
        self._jobs = defaultdict(lambda: defaultdict(list))
        self._marked: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for row in rows:
            self._jobs[row.job][row.slot].append(row)
            if row.token is not None:
                self._marked[row.token, row.owner][row.job] = None

    def __iter__(self) -> Iterator[Row[Facts]]:
        return (row for job in self._jobs for row in self.in_job(job))

    @classmethod
    def joined(cls, answers: Iterable["Rows[Facts]"]) -> "Rows[Facts]":
        """For a question that took several commands."""
        answers = list(answers)
        return cls(
            [row for answer in answers for row in answer],
            [job for answer in answers for job in answer.absent],
            next((answer.doubt for answer in answers if answer.doubt), None),
        )

    def in_job(self, job: str) -> list[Row[Facts]]:
        return [row for rows in self._jobs.get(job, {}).values() for row in rows]

    def of(self, sought: Sought) -> list[Row[Facts]]:
        """Names can be copied and ids are reused, so token, owner and id must all fit."""
        return [
            row
            for job in self._marked.get((sought.token, sought.owner), ())
            if sought.any_copy or job == sought.job
            for row in self._in_place_of(sought, job)
            if row.token == sought.token
            if not (self.doubt and row.progress is Progress.ENDED)
        ]

    def _in_place_of(self, sought: Sought, job: str) -> list[Row[Facts]]:
        """That job's rows with the attempt's owner and slot, whatever their marks."""
        slots: Mapping[int | None, list[Row[Facts]]] = self._jobs.get(job, {})
        if sought.in_array is False:
            rows = self.in_job(job)  # A site's defaults can make an array of a lone job.
        elif not (rows := slots.get(sought.slot, [])):
            # The end of an array's remaining tasks is not the end of one that had begun.
            begun = sought.started and (sought.in_array or sought.slot > 0)
            rest = slots.get(None, [])
            rows = [row for row in rest if not (begun and row.progress is Progress.ENDED)]
        return [row for row in rows if row.owner == sought.owner]

    def unmarked(self, sought: Sought) -> Row[Facts] | None:
        """A live row that is either the attempt under a new name, or another job with its id."""
        for row in self._in_place_of(sought, sought.job) if sought.job else ():
            if row.progress is not Progress.ENDED and not row.certain:
                return row
        return None

    def accounts_for(self, job: str) -> bool:
        """Whether it shows all that there is with that id, which may be nothing."""
        return self.doubt is None and (job in self.absent or job in self._jobs)

    def has_array_of(self, sought: Sought) -> bool:
        marked = self._marked.get((sought.token, sought.owner), ())
        return bool(sought.in_array) and sought.job in marked

    def shared_arrays(self, chosen: Collection[Row[Facts]]) -> set[str]:
        """The jobs of the chosen rows that also have waiting tasks which were not chosen."""
        ids = {row.native_id for row in chosen}
        return {
            job
            for job in {row.job for row in chosen}
            for row in self.in_job(job)
            if row.progress is Progress.WAITING and row.native_id not in ids
        }

    def strays(
        self, taken: Collection[str], owners: Collection[str], owner_of: Mapping[str, str]
    ) -> list[Stray]:
        """`taken` are the native ids that attempts have, and `owner_of` is by token."""
        return [
            Stray(token, row.slot or 0, row.native_id)
            for (token, owner), jobs in self._marked.items()
            if owner in owners and owner == owner_of.get(token, owner)
            for job in jobs
            for row in self.in_job(job)
            if (row.token, row.owner) == (token, owner)
            if row.progress is Progress.WAITING and row.native_id not in taken
        ]
