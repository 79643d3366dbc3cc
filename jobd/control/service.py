"""What the routes' handlers work with."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache

import anyio
from msgspec import Struct, field
from msgspec.json import decode

from jobd.config import Config
from jobd.drivers.contract import Driver
from jobd.host.agents import Agents
from jobd.host.users import user_name
from jobd.jobdirs.layout import Layout
from jobd.metrics import Metrics
from jobd.state import queries
from jobd.state.job import Description
from jobd.state.queries import Filter
from jobd.state.reads import resources_from
from jobd.state.sql import Row
from jobd.state.store import Store
from jobd.supervisor.launches import paths
from jobd.supervisor.loop import Supervisor
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Selector
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.units import format_ids
from jobd.wire.views import JobView, Usage

_PAGE = 1000


class Service(Struct, kw_only=True):
    config: Config
    store: Store
    supervisor: Supervisor
    drivers: Mapping[str, Driver]
    agents: Agents
    layout: Callable[[int], Layout]
    metrics: Metrics
    started: float  # On the steady clock.
    stop: Callable[[], None]
    log_readers: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(8))

    def filter(self, selector: Selector) -> Filter:
        try:
            return queries.filter_for(selector, time.time())
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None

    async def views(self, selector: Selector, after: int, limit: int) -> list[JobView]:
        rows = await self.store.read(queries.job_rows(self.filter(selector), after, limit))
        return [self._view(row) for row in rows]

    async def view(self, job: int) -> JobView:
        return (await self.views(Selector(ids=str(job)), 0, 1))[0]

    async def views_of(self, ids: list[int]) -> list[JobView]:
        """In the order given."""
        found: dict[int, JobView] = {}
        for start in range(0, len(ids), _PAGE):
            selector = Selector(ids=format_ids(ids[start : start + _PAGE]))
            found |= {view.id: view for view in await self.views(selector, 0, _PAGE)}
        return [found[job] for job in ids]

    def _view(self, row: Row) -> JobView:
        description = description_from(row["body"])
        state, index = State(row["state"]), row["array_index"]
        where = paths(self.layout(row["uid"]), row["id"], row["number"], index, description)
        reason, message = row["reason"] and Reason(row["reason"]), row["message"]
        core = self.supervisor.core
        if row["ended_at"] is None and (job := core.books.jobs.get(row["id"])) is not None:
            reason, message = core.backends[job.backend].why(job) or (reason, message)
        return JobView(
            id=row["id"],
            index=index,
            name=description.name,
            user=user_name(row["uid"]),
            backend=row["backend"],
            state=state,
            reason=reason,
            message=message,
            exit_code=row["exit_code"],
            signal=row["signal"],
            attempt=row["number"],
            native_id=row["native_id"],
            native_state=row["native_state"],
            host=row["host"],
            priority=row["priority"],
            labels=description.labels,
            attrs={},
            usage=Usage(row["cpu_seconds"], row["wall_seconds"], row["max_rss_bytes"]),
            command=description.command,
            resources=resources_from(row["resources"]),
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


@lru_cache(maxsize=64)
def description_from(body: str) -> Description:
    return decode(body, type=Description)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
