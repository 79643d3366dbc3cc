"""From the store's rows to what clients and hooks are shown."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec.json import decode
from msgspec.structs import asdict

from jobd.jobdirs.layout import Layout
from jobd.places.place import Places
from jobd.state import queries
from jobd.state.job import After, Description, Holds
from jobd.state.queries import Filter
from jobd.state.rows import names_in, shared, usage_in
from jobd.state.sql import Row
from jobd.state.store import Store
from jobd.supervisor.io.loop import Supervisor
from jobd.supervisor.sending.launches import paths
from jobd.wire.management import ManagementEvent
from jobd.wire.placeholders import with_numbers
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.terms import Policy, Resources, WorkerName
from jobd.wire.views import AttemptView, EventView, JobView, PolicyView, ResourcesView

_PAGE = 1000
# In a spec these names stand for text with a unit, so a view's numbers say theirs.
_WITH_UNITS = {
    "memory": "memory_bytes",
    "time_limit": "time_limit_seconds",
    "retry_delay": "retry_delay_seconds",
    "grace": "grace_seconds",
    "stall_limit": "stall_limit_seconds",
}


class Viewer:
    def __init__(self, store: Store, supervisor: Supervisor, places: Places) -> None:
        self._store = store
        self._supervisor = supervisor
        self._places = places

    async def page(
        self, where: Filter, after: int, limit: int, before: int | None = None
    ) -> list[JobView]:
        quick = where.few_jobs or not where.parameters
        rows = await self._store.read(queries.job_rows(where, after, limit, before), quick)
        return [self._view(row) for row in rows]

    async def jobs(self, ids: Sequence[int]) -> list[JobView]:
        """Whoever's they are, in the order given, and without any that have expired."""
        found: dict[int, JobView] = {}
        for start in range(0, len(ids), _PAGE):
            where = queries.among(ids[start : start + _PAGE])
            found |= {view.id: view for view in await self.page(where, 0, _PAGE)}
        return [found[job] for job in ids if job in found]

    async def attempts(self, where: Filter) -> list[AttemptView]:
        rows = await self._store.read(queries.attempt_rows(where))
        return [_attempt_view(row, self._layout(row)) for row in rows]

    def _layout(self, row: Row) -> Layout:
        return self._places.named(row["place"]).layout(row["uid"])

    def _view(self, row: Row) -> JobView:
        description = description_from(row["body"])
        index, holds = row["array_index"], Holds(row["holds"])
        where = paths(self._layout(row), row["id"], row["number"], index, description)
        after = shared(row["after"] or "{}", After)
        reason, message = row["reason"] and Reason(row["reason"]), row["message"]
        core = self._supervisor.core
        job = core.books.jobs.get(row["id"])
        if job is not None and job.ended_at is None and job.state == row["state"]:
            reason, message = core.backends[job.backend].why(job) or (reason, message)
        return JobView(
            id=row["id"],
            index=index,
            name=description.name,
            user=row["user"],
            backend=row["backend"],
            state=State(row["state"]),
            reason=reason,
            message=message,
            exit_code=row["exit_code"],
            signal=row["signal"],
            attempt=row["number"],
            native_id=row["native_id"],
            native_state=row["native_state"],
            host=row["host"],
            nodes=names_in(row["nodes"]),
            worker=_worker_in(row),
            priority=row["priority"],
            labels=description.labels,
            attrs=decode(row["attrs"] or "{}"),
            usage=usage_in(row),
            command=description.command,
            script=description.script and (description.script_path or ""),
            resources=resources_view(shared(row["granted"] or row["resources"], Resources)),
            policy=_policy_view(shared(row["policy"], Policy)),
            retries_used=row["retries_used"],
            holds=[str(hold.name).lower() for hold in holds],
            favored=bool(row["favored"]),
            after=after.success,
            after_any=after.any_end,
            after_failure=after.failure,
            batch=row["batch"],
            creates=tuple(
                with_numbers(each, row["id"], row["number"], index) for each in description.creates
            ),
            collect_to=description.collect_to,
            cwd=where.cwd,
            workdir=where.workdir,
            workdir_state=row["workdir_state"] and WorkdirState(row["workdir_state"]),
            keep=bool(row["keep"]),
            stdout=row["stdout"] or where.stdout,
            stderr=row["stderr"] or where.stderr,
            submitted_at=moment(row["submitted_at"]),
            started_at=row["started_at"] and moment(row["started_at"]),
            ended_at=row["ended_at"] and moment(row["left_at"] or row["ended_at"]),
        )


def _worker_in(row: Row) -> int | None:
    return WorkerName.of(row["worker"]).job if row["worker"] else None


def _attempt_view(row: Row, layout: Layout) -> AttemptView:
    description = description_from(row["body"])
    where = paths(layout, row["job"], row["number"], row["array_index"], description)
    ended_at = row["ended_at"] or row["confirmed_at"]
    return AttemptView(
        attempt=row["number"],
        native_id=row["native_id"],
        native_state=row["native_state"],
        host=row["host"],
        nodes=names_in(row["nodes"]),
        worker=_worker_in(row),
        reason=row["reason"] and Reason(row["reason"]),
        message=row["message"],
        exit_code=row["exit_code"],
        signal=row["signal"],
        usage=usage_in(row),
        resources=resources_view(shared(row["resources"], Resources)),
        stdout=row["stdout"] or where.stdout,
        stderr=row["stderr"] or where.stderr,
        started_at=row["started_at"] and moment(row["started_at"]),
        ended_at=ended_at and moment(ended_at),
    )


@lru_cache(maxsize=64)
def resources_view(resources: Resources) -> ResourcesView:
    values = _with_units(resources)
    return ResourcesView(**{name: values[name] for name in ResourcesView.__struct_fields__})


@lru_cache(maxsize=64)
def _policy_view(policy: Policy) -> PolicyView:
    return PolicyView(**_with_units(policy))


def _with_units(terms: Resources | Policy) -> dict[str, Any]:
    return {_WITH_UNITS.get(name, name): value for name, value in asdict(terms).items()}


def event_view(row: Row) -> EventView:
    seq, at, job, attempt, kind, state, reason, message, data = row
    view = EventView(
        seq,
        moment(at),
        job,
        attempt,
        kind,
        state and State(state),
        reason and Reason(reason),
        message,
    )
    if kind == "attrs":
        view.attrs = decode(data)
    elif kind == "management":
        view.management = decode(data, type=ManagementEvent)
    return view


@lru_cache(maxsize=64)
def description_from(body: str) -> Description:
    return decode(body, type=Description)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
