"""Orders for a whole backend. A suspension or a flush stands, for all that is seen running."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobd.drivers.contract import Verb
from jobd.state import writes
from jobd.state.job import Caller, Flush, Setting, SweepMark
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.requests import BackendOrder, Request
from jobd.supervisor.following.trail import Trail
from jobd.supervisor.wishes.backend import Backend
from jobd.supervisor.wishes.controls import Controls
from jobd.wire import management, spec
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import STARTED, State
from jobd.wire.views import Restraints

_AT_WORK = (*STARTED, State.VACATING)
_PAUSE = 5.0  # Before an attempt that has not obeyed is told again.
_ADMINISTRATOR = Caller(0, 0, "an administrator", admin=True, runs_as=0)


class Sweeps:
    def __init__(
        self,
        books: Books,
        backends: Mapping[str, Backend],
        controls: Controls,
        flushes: dict[str, Flush],
    ) -> None:
        self._books = books
        self._backends = backends
        self._controls = controls
        self._flushes = flushes

    def order(self, order: BackendOrder, request: Request) -> None:
        """Raises JobdError, before it has changed anything."""
        name, caller, asked = order
        backend = self._backends[name]
        old, flush = backend.dispatcher.restraints, self._flushes.get(name)
        mark, trails = None, [t for t in backend.tracker.trails.values() if _is_at_work(t)]
        jobs: list[tuple[Trail, spec.Operation]] = []
        match asked:
            case management.Drain():
                self._restrain(backend, _drained(old, asked), flush)
                return
            case management.Flush():
                # A frozen job could not answer its notice, so a flush ends a suspension.
                new = replace(old, starts=_with(old.starts, ()), suspended=False)
                flush, notice = Flush(caller, asked.grace), spec.Vacate(grace=asked.grace)
                mark = SweepMark.TO_THAW
                jobs = [(t, spec.Resume()) for t in trails if t.frozen or old.suspended]
                jobs += [(t, notice) for t in trails if t.job.state is State.RUNNING]
            case management.ResumeBackend() if asked.queues:
                if "*" in (*old.starts, *old.intake) or old.suspended:
                    raise JobdError(
                        Code.WRONG_STATE, f"all of {name} is held back; resume it whole"
                    )
                new = Restraints(
                    _without(old.starts, asked.queues), _without(old.intake, asked.queues)
                )
                trails = []
            case management.ResumeBackend():
                new, flush, mark = Restraints(), None, SweepMark.TO_THAW
                trails = trails if old.suspended else []
                jobs = [(trail, spec.Resume()) for trail in trails]
            case _:
                if Verb.SUSPEND not in backend.info.capabilities.verbs:
                    raise JobdError(Code.UNSUPPORTED, f"backend {name} cannot suspend jobs")
                new, jobs = replace(old, suspended=True), [(t, spec.Suspend()) for t in trails]
        if asked.dry_run:
            for trail, operation in jobs:
                self._controls.preview(trail.job, operation, caller, request)
            return
        self._restrain(backend, new, flush)
        for trail in trails:
            self._set_mark(trail, mark)
            trail.swept_at = self._books.now.steady
        for trail, operation in jobs:
            self._controls.ask(trail.job, operation, caller, request)

    def advance(self) -> None:
        for name, backend in self._backends.items():
            tracker, flush = backend.tracker, self._flushes.get(name)
            if tracker.has_sightings:
                tracker.has_sightings = False
                suspended = backend.dispatcher.restraints.suspended
                for trail in tracker.trails.values():
                    if (suspended or flush or trail.attempt.sweep_mark) and _is_at_work(trail):
                        self._enforce(trail, suspended, flush)

    def _enforce(self, trail: Trail, suspended: bool, flush: Flush | None) -> None:
        job, mark, now = trail.job, trail.attempt.sweep_mark, self._books.now.steady
        if flush and not suspended and job.state is State.RUNNING:
            self._controls.ask(job, spec.Vacate(grace=flush.grace), flush.caller)
        if job.wishes or mark is SweepMark.SPARED or now < trail.swept_at + _PAUSE:
            return
        if trail.frozen != suspended:
            trail.swept_at = now
            self._controls.ask(job, spec.Suspend() if suspended else spec.Resume(), _ADMINISTRATOR)
        elif mark is SweepMark.TO_THAW and trail.listed_alive_at > trail.expecting_until:
            self._set_mark(trail, None)

    def _restrain(self, backend: Backend, restraints: Restraints, flush: Flush | None) -> None:
        name = backend.info.name
        self._books.writes += [
            writes.setting(Setting.RESTRAINTS, name, restraints),
            writes.setting(Setting.FLUSH, name, flush),
        ]
        self._flushes.pop(name, None)
        if flush is not None:
            self._flushes[name] = flush
        backend.restrain(restraints)

    def _set_mark(self, trail: Trail, mark: SweepMark | None) -> None:
        if trail.attempt.sweep_mark is not mark:
            trail.attempt.sweep_mark = mark
            self._books.save_attempt(trail.attempt)


def _is_at_work(trail: Trail) -> bool:
    return trail.job.state in _AT_WORK and trail.markers.exit is None


def _drained(old: Restraints, asked: management.Drain) -> Restraints:
    if asked.starts or (asked.starts is None and not asked.intake):
        old = replace(old, starts=_with(old.starts, asked.queues))
    return replace(old, intake=_with(old.intake, asked.queues)) if asked.intake else old


def _with(queues: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({*queues, *(more or "*")}))


def _without(queues: Sequence[str], less: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({*queues} - {*less}))
