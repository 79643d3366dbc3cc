"""Turning admitted specs into stored jobs, all or none."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from jobd.state import writes
from jobd.state.job import Holds, Job, Throttle
from jobd.state.writes import Arrival, Key
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import Add, Admitted, Caller
from jobd.supervisor.sending.waiting import WaitingRoom
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import UNSENT, State, WorkdirState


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


class Arrivals:
    def __init__(self, books: Books, waiting: WaitingRoom, next_job: int) -> None:
        self._books = books
        self._waiting = waiting
        self._next_job = next_job

    def add(self, request: Add, keys: dict[tuple[int, str], Key]) -> list[range] | JobdError:
        """The ids for each spec. `keys` has the stored ones that it names, and gains its own."""
        if refusal := self._conflict(request, keys) or self._excess(request, keys):
            return refusal
        uid, first = request.caller.uid, self._next_job
        ids: list[range] = []
        arrivals: list[Arrival] = []
        new_keys: list[Key] = []
        uses: list[tuple[int, int, int]] = []
        for spec in request.specs:
            if spec.key is not None and (known := keys.get((uid, spec.key))):
                ids.append(range(known.first_job, known.last_job + 1))
                continue
            jobs = self._make(spec, request.caller)
            span = jobs[0].id, jobs[-1].id
            ids.append(range(span[0], span[1] + 1))
            gid = request.caller.gid
            arrivals.append(Arrival(jobs[0], spec.indices, uid, gid, spec.description))
            uses += [(other, *span) for other in spec.uses]
            if spec.key is not None:
                keys[uid, spec.key] = Key(uid, spec.key, spec.fingerprint, *span)
                new_keys.append(keys[uid, spec.key])
        if arrivals:
            self._books.writes += [
                writes.blobs(request.blobs),
                writes.descriptions(request.descriptions),
                writes.arrivals(arrivals),
                writes.arrival_events(first, self._next_job - 1),
                writes.keys(new_keys),
                writes.uses(uses),
            ]
        return ids

    def _conflict(self, request: Add, keys: Mapping[tuple[int, str], Key]) -> JobdError | None:
        fingerprints: dict[str, str] = {}
        for item, spec in enumerate(request.specs):
            if spec.backend not in self._books.site.backends:
                return JobdError(
                    Code.CONFLICT, f"backend {spec.backend} has just been dropped", item
                )
            if spec.key is not None:
                known = keys.get((request.caller.uid, spec.key))
                if known and known.fingerprint != spec.fingerprint:
                    message = (
                        f"the key {spec.key!r} belongs to job {known.first_job}, which differs"
                    )
                    return JobdError(Code.CONFLICT, message, item)
                if fingerprints.setdefault(spec.key, spec.fingerprint) != spec.fingerprint:
                    message = f"the key {spec.key!r} is given to two different specs"
                    return JobdError(Code.CONFLICT, message, item)
            for number in spec.uses:
                other = self._books.jobs.get(number)
                ours = other is not None and other.uid == request.caller.runs_as
                if ours and other and other.workdir_state is WorkdirState.REMOVING:
                    message = (
                        f"it uses the working directory of job {number}, which is being removed"
                    )
                    return JobdError(Code.CONFLICT, message, item)
        return None

    def _excess(self, request: Add, keys: Mapping[tuple[int, str], Key]) -> JobdError | None:
        by_user, by_backend = Counter[str](), Counter[str]()
        for spec in request.specs:
            if (request.caller.uid, spec.key) not in keys:
                by_user[spec.user] += len(spec.indices)
                by_backend[spec.backend] += len(spec.indices)
        full = excess(self._books, by_user, by_backend)
        return JobdError(Code.TOO_MANY, full) if full else None

    def _make(self, spec: Admitted, caller: Caller) -> list[Job]:
        first = self._next_job
        self._next_job += len(spec.indices)
        model = Job(
            id=first,
            uid=caller.runs_as,
            user=spec.user,
            backend=spec.backend,
            submitted_at=self._books.now.wall,
            throttle=Throttle(first, spec.limit) if spec.limit else None,
            after=spec.after,
            application=spec.application,
            resources=spec.resources,
            policy=spec.policy,
            priority=spec.priority,
            trusted=caller.admin,
            holds=Holds.USER if spec.hold else Holds.NONE,
            state=State.HELD if spec.hold else State.WAITING,
            keep=spec.keep,
        )
        jobs = [replace(model, id=number) for number in range(first, self._next_job)]
        for job in jobs:
            self._books.add(job)
            self._waiting.place(job)
        return jobs
