"""Reading squeue, and finding attempts in it.

Names and comments are printed raw, so they can hold anything, whole rows included. Fields are
therefore ended by a random word, new for each listing, that no job's author can know.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct

from jobd.drivers.batch import token_in
from jobd.drivers.contract import Gone, Observation, Present, Stray, Tracked, Unknown
from jobd.drivers.slurm import states
from jobd.wire.units import format_ids

# The owner can change the name and the comment, but not the command line.
_FIELDS = ("JobArrayID", "UserID", "State", "Reason", "exit_code", "Name", "Comment", "Command")


class Row(Struct, frozen=True, gc=False):
    id: str  # For a task of an array, the array's.
    task: int | None
    uid: int
    state: str
    reason: str
    status: int
    renamed: bool

    @property
    def native_id(self) -> str:
        return native_id(self.id, self.task)

    @property
    def final(self) -> bool:
        return self.state in states.ENDINGS

    @property
    def held(self) -> bool:
        return states.is_held(self.state, self.reason)


def native_id(job: str, task: int | None) -> str:
    return job if task is None else f"{job}_{task}"


def _wait_status(text: str) -> int:
    """Slurm printed a wait status until 23.02, and prints `CODE:SIGNAL` since."""
    code, colon, signal = (text or "0").partition(":")
    return int(signal) or int(code) << 8 if colon else int(code)


def listing_format(separator: str) -> str:
    return ",".join(f"{field}:{separator}" for field in _FIELDS)


class Queue:
    """One listing, cut down to the rows that bear this daemon's tokens."""

    def __init__(self, stdout: str, stderr: str, separator: str, instance: str) -> None:
        self._rows: defaultdict[tuple[str, int | None], list[Row]] = defaultdict(list)
        self._garbled: str | None = None
        self._errors = re.findall(r"^.*\b(?:error|fatal)\b.*$", stderr, re.MULTILINE)
        words = stdout.split(separator)
        rest = words.pop()
        if rest != ("\n" if words else "") or len(words) % len(_FIELDS):
            self._garbled = f"squeue's answer is not whole: it ends in {rest[-80:]!r}"
        for start in range(0, len(words) - len(_FIELDS) + 1, len(_FIELDS)):
            self._add(words[start : start + len(_FIELDS)], instance)

    def _add(self, fields: list[str], instance: str) -> None:
        identity, uid, state, reason, status, name, comment, command = fields
        identity = identity.removeprefix("\n")
        marks = (command.rpartition(" ")[2], name, comment)
        token = next(filter(None, (token_in(mark, instance) for mark in marks)), None)
        try:
            if not (found := re.fullmatch(r"([0-9]+)(?:_([0-9]+)|\+[0-9]+)?", identity)):
                raise ValueError
            if not uid.isdecimal():  # `int` would overlook a line break, and noise before it.
                raise ValueError
            task = None if found[2] is None else int(found[2])
            renamed = token_in(name, instance) != token
            row = Row(found[1], task, int(uid), state, reason, _wait_status(status), renamed)
        except ValueError:
            # Another job's id may take a form that is new to us, such as a folded array.
            if token or not re.fullmatch(r"[0-9]+[_+]\S+", identity):
                self._garbled = f"cannot understand squeue's row for {identity[:80]!r}"
        else:
            if token:
                self._rows[token, task].append(row)

    def observe(self, attempt: Tracked) -> Observation:
        rows = self.rows_of(attempt)
        if present := next((row for row in rows if not row.final), None):
            phase, why = states.phase(present.state, present.reason)
            return Present(phase, present.native_id, present.state, why)
        if self._garbled:
            return Unknown(self._garbled)
        if rows:
            row = rows[0]
            outcome = states.outcome(row.state, row.status, attempt.started)
            return Gone(outcome, attempt.native_id or row.native_id, row.state)
        if doubt := self.doubt(attempt.uid):
            return Unknown(doubt)
        return Gone(native_id=attempt.native_id)

    def doubt(self, uid: int) -> str | None:
        """Why a missing row of that user's would prove nothing."""
        about_others = re.compile(rf"Invalid user: (?!{uid}$)")
        errors = (error for error in self._errors if not about_others.search(error))
        return self._garbled or next(errors, None)

    def rows_of(self, attempt: Tracked) -> list[Row]:
        """Ids are reused and names can be copied, so token, owner and id must all fit."""
        # With no handle, any copy could be the one that runs. A stray is one particular copy.
        job = None
        if attempt.handle is not None:
            job = attempt.handle["id"]
        elif attempt.job == 0 and attempt.native_id is not None:
            job = attempt.native_id.partition("_")[0]

        def fitting(task: int | None) -> list[Row]:
            rows = self._rows.get((attempt.token, task), ())
            return [row for row in rows if row.uid == attempt.uid and job in (None, row.id)]

        if tasks := fitting(attempt.slot):
            return tasks
        # A row with no task is a lone job, or all the tasks that were cancelled before they began.
        in_array = attempt.handle["array"] if attempt.handle else attempt.slot > 0
        if not in_array:
            return fitting(None)
        return [row for row in fitting(None) if not (row.final and attempt.started)]

    def live_rows(self, attempt: Tracked) -> list[Row]:
        return [row for row in self.rows_of(attempt) if not row.final]

    def strays(self, attempts: Sequence[Tracked], owners: Collection[int]) -> list[Stray]:
        asked = {row.native_id for attempt in attempts for row in self.rows_of(attempt)}
        owner_of = {attempt.token: attempt.uid for attempt in attempts}
        return [
            Stray(token, task or 0, row.native_id)
            for (token, task), rows in self._rows.items()
            for row in rows
            if row.state == "PENDING" and row.native_id not in asked
            if row.uid in owners and row.uid == owner_of.get(token, row.uid)
        ]


def targets(rows: Iterable[Row]) -> Iterator[str]:
    """Ids as scancel and scontrol take them, with one request for all of an array's tasks."""
    tasks: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        if row.task is None:
            yield row.id
        else:
            tasks[row.id].append(row.task)
    for job, numbers in tasks.items():
        yield f"{job}_[{format_ids(numbers)}]"
