"""Turning one request's specs into jobs and writes, whole or a part at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

from msgspec.json import decode
from msgspec.structs import replace

from jobd.state import writes
from jobd.state.job import After, Holds, Job, Throttle
from jobd.state.sql import Write
from jobd.state.writes import Arrival, Key
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import Add, Admitted
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import State

# What one step takes on. A spec costs about as much as three more jobs of an array.
PART, SPEC_COST = 20_000, 3
_BLOBS_IN_A_PART = 5000

StoredKeys = Mapping[tuple[int, str], Key]  # By owner and key.


class Intake:
    """Nothing that it makes is in the books, or known to any client, until `Arrivals` says so."""

    def __init__(self, request: Add, first_job: int, books: Books) -> None:
        self.request = request
        self._first_job = self.next_job = first_job
        self.repeated: list[int] = []  # The positions of the specs whose keys were known.
        self.ids: list[range] = []  # For each spec that has been begun.
        self.jobs: dict[int, Job] = {}
        self.counts = Counter[tuple[str, str, State]]()  # By user, backend and state.
        self.keys: dict[tuple[int, str], Key] = {}
        # What the specs name, each with the position of the first that does.
        self.afters: dict[After, int] = {}
        self.directories: dict[int, int] = {}
        self._books = books
        self._throttles: dict[int, int] = {}  # By `max_running`.
        self._unmade = range(0)  # The rest of the array that the last part ended in.
        self._blobs: Iterator[tuple[str, bytes]] = iter(request.blobs.items())
        self._blobs_left = len(request.blobs)

    @property
    def done(self) -> bool:
        return not (self._has_jobs_to_make or self._blobs_left)

    @property
    def _has_jobs_to_make(self) -> bool:
        return bool(self._unmade) or len(self.ids) < len(self.request.specs)

    def next_keys(self) -> list[str]:
        """At least those that the next part has."""
        specs = self.request.specs[len(self.ids) : len(self.ids) + PART // SPEC_COST + 1]
        return [spec.key for spec in specs if spec.key]

    def next_part(self, stored: StoredKeys) -> list[Write]:
        """Raises JobdError to refuse the whole request."""
        made = self._make_jobs(stored) if self._has_jobs_to_make else []
        if self._has_jobs_to_make:
            return made
        # Blobs come last, or the garbage collector could take one that no job names yet.
        blobs = dict(islice(self._blobs, _BLOBS_IN_A_PART))
        self._blobs_left -= len(blobs)
        return [*made, writes.blobs(blobs)] if self.jobs else []

    def _make_jobs(self, stored: StoredKeys) -> list[Write]:
        request, caller, room = self.request, self.request.caller, PART
        arrivals: list[Arrival] = []
        keys: list[Key] = []
        uses: list[tuple[int, int, int]] = []
        while room > 0 and self._has_jobs_to_make:
            if not self._unmade:
                room -= SPEC_COST
                self._begin(request.specs[len(self.ids)], stored, keys, uses)
                continue
            spec, whole = request.specs[len(self.ids) - 1], self.ids[-1]
            size = 1 if spec.each else room
            ids, self._unmade = self._unmade[:size], self._unmade[size:]
            room -= SPEC_COST if spec.each else len(ids)
            model = self._model(spec, whole, spec.after_of(ids.start - whole.start))
            if model.after:
                self.afters.setdefault(model.after, len(self.ids) - 1)
            self.jobs.update({number: replace(model, id=number) for number in ids})
            self.counts[model.user, model.backend, model.state] += len(ids)
            indices = spec.indices[ids.start - whole.start : ids.stop - whole.start]
            first = self.jobs[ids[0]]
            what = spec.description, self._first_job, spec.deed
            arrivals.append(Arrival(first, indices, caller.uid, caller.gid, *what))
        made = [writes.keys(keys), writes.uses(uses)]
        if arrivals:
            last = arrivals[-1].first.id + len(arrivals[-1].indices) - 1
            made += [
                writes.descriptions(
                    {a.description: request.descriptions[a.description] for a in arrivals}
                ),
                writes.arrivals(arrivals),
                writes.arrival_events(arrivals[0].first.id, last),
            ]
        return made

    def _begin(
        self, spec: Admitted, stored: StoredKeys, keys: list[Key], uses: list[tuple[int, int, int]]
    ) -> None:
        """Gives the spec its ids, which are those of an earlier job if its key is known."""
        item, uid = len(self.ids), self.request.caller.uid
        if spec.backend not in self._books.site.backends:
            raise JobdError(Code.CONFLICT, f"backend {spec.backend} has just been dropped", item)
        if spec.key and (known := self.keys.get((uid, spec.key)) or stored.get((uid, spec.key))):
            if known.fingerprint != spec.fingerprint:
                how = f"belongs to job {known.first_job}, which differs"
                if (uid, spec.key) in self.keys:
                    how = "is given to two different specs, which differ"
                message = f"the key {spec.key!r} {how}{_in_what(known.fields, spec.fields)}"
                raise JobdError(Code.CONFLICT, message, item)
            self.repeated.append(item)
            self.ids.append(range(known.first_job, known.last_job + 1))
            return
        self._unmade = ids = range(self.next_job, self.next_job + len(spec.indices))
        self.ids.append(ids)
        self.next_job = ids.stop
        if spec.key:
            keys.append(Key(uid, spec.key, spec.fingerprint, ids[0], ids[-1], spec.fields))
            self.keys[uid, spec.key] = keys[-1]
        for directory in spec.uses if ids else ():
            self.directories.setdefault(directory, item)
            uses.append((directory, ids[0], ids[-1]))

    def _model(self, spec: Admitted, ids: range, after: After | None) -> Job:
        caller = self.request.caller
        return Job(
            id=ids[0],
            uid=caller.runs_as,
            user=spec.user,
            backend=spec.backend,
            submitted_at=self._books.now.wall,
            array_id=None if spec.indices[0] is None else ids[0],
            throttle=self._throttle(spec, ids),
            after=after,
            files=spec.files,
            place=self._books.site.backends[spec.backend].place,
            serves=spec.serves,
            application=spec.application,
            resources=spec.resources,
            policy=spec.policy,
            priority=spec.priority,
            trusted=caller.admin,
            holds=Holds.USER if spec.hold else Holds.NONE,
            state=State.HELD if spec.hold else State.WAITING,
            keep=spec.keep,
        )

    def _throttle(self, spec: Admitted, ids: range) -> Throttle | None:
        if most := spec.max_running:
            return Throttle(spec.throttle or self._throttles.setdefault(most, ids[0]), most)
        return Throttle(ids[0], spec.limit) if spec.limit else None


def _in_what(old: str | None, new: str | None) -> str:
    """The end of a sentence. A key that an earlier version stored has no fields to compare."""
    before, now = decode(old or "{}"), decode(new or "{}")
    names = sorted(name for name in before | now if before.get(name) != now.get(name))
    return f" in {', '.join(names)}" if old and names else ""
