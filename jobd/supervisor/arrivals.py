"""Turning admitted specs into stored jobs, all or none."""

from collections.abc import Mapping

from jobd.state import writes
from jobd.state.job import Job, Throttle
from jobd.state.writes import Arrival, Key
from jobd.supervisor.backend import Backend
from jobd.supervisor.books import Books
from jobd.supervisor.requests import Add, Admitted
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import State, WorkdirState


class Arrivals:
    def __init__(self, books: Books, backends: Mapping[str, Backend], next_job: int) -> None:
        self._books = books
        self._backends = backends
        self._next_job = next_job

    def add(self, request: Add, keys: dict[tuple[int, str], Key]) -> list[range] | JobdError:
        """The ids for each spec. `keys` has the stored ones that it names, and gains its own."""
        if refusal := self._refusal(request, keys):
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
            jobs = self._make(spec, uid)
            span = jobs[0].id, jobs[-1].id
            ids.append(range(span[0], span[1] + 1))
            at = self._books.now.wall
            arrivals.append(
                Arrival(jobs[0], spec.indices, request.caller.gid, spec.description, at)
            )
            uses += [(other, *span) for other in sorted(spec.uses)]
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

    def _refusal(self, request: Add, keys: Mapping[tuple[int, str], Key]) -> JobdError | None:
        fingerprints: dict[str, str] = {}
        for item, spec in enumerate(request.specs):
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
                if other is not None and other.workdir_state is WorkdirState.REMOVING:
                    message = (
                        f"it uses the working directory of job {number}, which is being removed"
                    )
                    return JobdError(Code.CONFLICT, message, item)
        return None

    def _make(self, spec: Admitted, uid: int) -> list[Job]:
        first = self._next_job
        self._next_job += len(spec.indices)
        throttle = Throttle(first, spec.limit) if spec.limit else None
        jobs = [
            Job(
                id=number,
                uid=uid,
                backend=spec.backend,
                resources=spec.resources,
                priority=spec.priority,
                throttle=throttle,
                keep=spec.keep,
            )
            for number in range(first, self._next_job)
        ]
        backend = self._backends[spec.backend]
        for job in jobs:
            self._books.jobs[job.id] = job
            backend.adopt(job)
        self._books.counts[spec.backend, State.WAITING] += len(jobs)
        return jobs
