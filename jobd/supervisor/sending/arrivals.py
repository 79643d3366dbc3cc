"""Taking in submissions, each whole or not at all.

A huge one would hold up every other client if one step stored it. So it is stored in hidden parts,
which one commit reveals. If it is refused or the daemon dies before that, they are deleted.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from jobd.state import writes
from jobd.state.job import After
from jobd.state.reads import Snapshot
from jobd.state.writes import Key
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import Add
from jobd.supervisor.ending import workdirs
from jobd.supervisor.sending.intake import PART, SPEC_COST, Intake
from jobd.supervisor.sending.notifications import Notifications
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import UNSENT
from jobd.wire.units import format_ids

Keys = dict[tuple[int, str], Key]


def excess(books: Books, by_user: Counter[str], by_backend: Counter[str]) -> str | None:
    """The limit on waiting jobs that so many more would pass."""
    limits = books.site.config.limits
    checks = [("in all", books.unsent.total(), by_user.total(), limits.max_waiting)]
    for user, new in by_user.items():
        if limits.max_waiting_per_user is not None:
            checks.append((f"for {user}", books.unsent[user], new, limits.max_waiting_per_user))
    for name, new in by_backend.items():
        if (most := books.site.backends[name].settings.max_waiting) is not None:
            checks.append((f"on {name}", sum(books.counts[name, s] for s in UNSENT), new, most))
    for where, waiting, new, most in checks:
        if new and waiting + new > most:
            return f"at most {most:,} jobs may wait {where}: {waiting:,} do, and this adds {new:,}"
    return None


def _is_huge(request: Add) -> bool:
    specs = request.specs
    costs = (len(s.indices) + SPEC_COST * (1 + len(s.each)) for s in specs)
    return len(specs) * SPEC_COST > PART or sum(costs) > PART


class Arrivals:
    def __init__(
        self, books: Books, waiting: WaitingRoom, notifications: Notifications, snapshot: Snapshot
    ) -> None:
        self._notifications = notifications
        self._books = books
        self._waiting = waiting
        self._next_job = snapshot.next_job
        self._hidden = self._to_delete = snapshot.hidden
        self._huge: Intake | None = None
        self._deferred: list[Add] = []  # They wait until nothing is hidden.

    @property
    def busy(self) -> bool:
        return self._huge is not None

    @property
    def needs_a_step(self) -> bool:
        return bool(self._hidden or self._deferred)

    def take_deferred(self) -> list[Add]:
        """Requests that are to be inputs of the next step."""
        if self._hidden:
            return []
        requests, self._deferred = self._deferred, []
        return requests

    def named(self, new: list[Add]) -> Iterator[tuple[int, list[str], set[After | None]]]:
        """For each request that the next step works on: its caller, its keys and its `after`s."""
        for request in new if self._hidden else (*self._deferred, *new):
            if not _is_huge(request):
                keys = [spec.key for spec in request.specs if spec.key]
                yield request.caller.uid, keys, {a for spec in request.specs for a in spec.afters()}
        if huge := self._huge:
            yield huge.request.caller.uid, huge.next_keys(), {*huge.afters} if huge.done else set()

    def add(self, request: Add, keys: Keys) -> None:
        """`keys` has the stored ones that it names, and gains its own."""
        huge = _is_huge(request)
        if self._hidden and (huge or self._names_a_hidden_key(request, keys)):
            self._deferred.append(request)
            return
        intake = Intake(request, self._next_job, self._books)
        try:
            if huge:
                self._hide(intake)
                return
            made = intake.next_part(keys)
            while not intake.done:
                made += intake.next_part(keys)
            self._check(intake)
        except JobdError as refusal:
            self._books.answer(request, refusal)
            return
        self._books.writes += made
        self._next_job = intake.next_job
        keys |= intake.keys
        self._accept(intake)
        for job in intake.jobs.values():
            self._waiting.place(job)

    def advance(self, keys: Keys) -> None:
        """Takes a huge submission one part further. It comes before the step's new requests."""
        if self._huge is not None:
            try:
                self._store_a_part(self._huge, keys)
            except JobdError as refusal:
                self._books.answer(self._huge.request, refusal)
                self._to_delete = range(self._hidden.start, self._huge.next_job)
                self._huge = None
        elif self._to_delete:
            self._books.writes += writes.delete_hidden(self._to_delete[:PART])
            self._to_delete = self._to_delete[PART:]
        elif self._hidden:
            self._books.writes += writes.delete_what_names_hidden_jobs()
            # These were read for this step's requests, which must not be given deleted jobs.
            for name in [name for name, key in keys.items() if key.first_job in self._hidden]:
                del keys[name]
            self._reveal(next_job=self._hidden.start)

    def _names_a_hidden_key(self, request: Add, keys: Keys) -> bool:
        known = (keys.get((request.caller.uid, spec.key)) for spec in request.specs if spec.key)
        return any(key.first_job in self._hidden for key in known if key)

    def _hide(self, intake: Intake) -> None:
        books, specs = self._books, intake.request.specs
        sizes = Counter[tuple[str, str]]()
        for spec in specs:
            if spec.key is None and spec.backend in books.site.backends:
                sizes[spec.user, spec.backend] += len(spec.indices)
        self._require_room(sizes)  # Whether a spec with a key adds anything is not known yet.
        # At least one id is hidden, even if `resume` has left no job, which keeps steps coming.
        first, size = self._next_job, max(1, sum(len(spec.indices) for spec in specs))
        self._next_job += size
        self._huge, self._hidden = intake, range(first, self._next_job)
        books.writes.append(writes.hide(self._hidden))

    def _store_a_part(self, intake: Intake, keys: Keys) -> None:
        if not intake.done:
            names = [(intake.request.caller.uid, name) for name in intake.next_keys()]
            self._books.writes += intake.next_part(keys)
            keys |= {name: intake.keys[name] for name in names if name in intake.keys}
            return
        self._check(intake)
        self._huge = None
        self._reveal(intake.next_job)
        self._accept(intake)
        self._waiting.place_soon(intake.jobs.values())

    def _reveal(self, next_job: int) -> None:
        if self._next_job == self._hidden.stop:  # Then the ids that went unused need leave no gap.
            self._next_job = next_job
        self._hidden = range(0)
        self._books.writes.append(writes.reveal())

    def _check(self, intake: Intake) -> None:
        """Directories, dependencies and limits can change, so the accepting step checks them."""
        uid = intake.request.caller.runs_as
        for directory, item in intake.directories.items():
            if why := workdirs.why_unusable(uid, [directory], self._books.jobs):
                raise JobdError(Code.CONFLICT, why, item)
        for after, item in intake.afters.items():
            if self._waiting.dependencies.condition(after).expired():
                raise JobdError(Code.NOT_FOUND, "a job that it runs after has just expired", item)
        sizes = Counter[tuple[str, str]]()
        for (user, backend, _), count in intake.counts.items():
            sizes[user, backend] += count
        self._require_room(sizes)

    def _require_room(self, sizes: Counter[tuple[str, str]]) -> None:
        by_user, by_backend = Counter[str](), Counter[str]()
        for (user, backend), count in sizes.items():
            by_user[user] += count
            by_backend[backend] += count
        if full := excess(self._books, by_user, by_backend):
            raise JobdError(Code.TOO_MANY, full)

    def _accept(self, intake: Intake) -> None:
        self._books.add(intake.jobs, intake.counts)
        if any(spec.serves for spec in intake.request.specs):
            self._books.workers |= intake.jobs
        request, repeated = intake.request, set(intake.repeated)
        request.ids, request.repeated = intake.ids, intake.repeated
        for command, items, earlier in request.notifications:
            if not repeated.issuperset(items):  # Or a repeated request would notify twice.
                ids = format_ids(chain(earlier, *(intake.ids[item] for item in items)))
                self._notifications.add(request.caller.runs_as, ids, command)
        self._books.answer(request)
