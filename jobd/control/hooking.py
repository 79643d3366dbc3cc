"""The daemon's side of hooks: which there are, when they have a say, and telling them of events."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio
from msgspec import to_builtins

from jobd.config import Config, ConfigError
from jobd.control.viewer import Viewer, event_view, resources_view
from jobd.hooks.runner import HookError, HookResult, Hooks, HookSpec
from jobd.metrics import Metrics
from jobd.state import queries, reads, writes
from jobd.state.job import Caller, Setting
from jobd.state.sql import Row, Write
from jobd.state.store import Store, StoreError
from jobd.supervisor.common.requests import Manage, Proposal
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.io.loop import Supervisor
from jobd.wire.errors import JobdError
from jobd.wire.text import decode_text

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 500
_MANAGEMENT = reads.MANAGEMENT_CURSOR


async def read_hooks(config: Config) -> dict[str, HookSpec]:
    """The configured hooks, each shown to load. Raises ConfigError."""
    specs, runner = {}, Hooks(lambda event, result, seconds: None)
    for hook in config.hooks:
        try:
            source = decode_text(await anyio.Path(hook.path).read_bytes())
            specs[hook.name] = HookSpec(
                hook.name, hook.event, source, hook.order, float(hook.timeout)
            )
            await runner.vet(specs[hook.name])
        except (OSError, ValueError, HookError) as error:
            raise ConfigError(f"hooks: {hook.path}: {error}") from None
    return specs


class HookHost:
    def __init__(
        self, store: Store, supervisor: Supervisor, viewer: Viewer, metrics: Metrics
    ) -> None:
        def on_run(event: str, result: str, seconds: float) -> None:
            metrics.record("hook_runs", 1, (event, result))
            metrics.record("hook_seconds", seconds, (event,))

        self._store = store
        self._supervisor = supervisor
        self._viewer = viewer
        self.runner = Hooks(on_run)
        self.configured: dict[str, HookSpec] = {}
        self.imported: dict[str, HookSpec] = {}
        self.disabled: set[str] = set()
        self._cursors: dict[str, int] = {}
        self._changed = anyio.Event()

    async def change(self, changes: Sequence[Write]) -> None:
        await self._commit(changes)
        await self.refresh(self._commit)

    async def refresh(self, commit: Callable[[Sequence[Write]], Awaitable[None]]) -> None:
        """Puts in force whatever the store says. A new listener starts at the log's end."""
        self.imported = await self._store.read(reads.settings(Setting.HOOK, HookSpec))
        self.disabled = set(await self._store.read(reads.settings(Setting.HOOK_OFF, bool)))
        stored = await self._store.read(reads.settings(Setting.CURSOR, int))
        last = await self._store.read(queries.last_event())
        self.runner.configure([s for name, s in self.all().items() if name not in self.disabled])
        listeners = self.runner.names("transition") + [_MANAGEMENT] * self.runner.has("management")
        self._cursors = {n: self._cursors.get(n, stored.get(n, last)) for n in listeners}
        self._changed.set()
        if moved := sorted(stored.keys() ^ self._cursors.keys()):
            await commit([writes.setting(Setting.CURSOR, n, self._cursors.get(n)) for n in moved])

    async def _commit(self, changes: Sequence[Write]) -> None:
        await self._supervisor.ask(Manage(writes=changes))

    def all(self) -> dict[str, HookSpec]:
        return self.configured | {
            k: v for k, v in self.imported.items() if k not in self.configured
        }

    # Hooks that have a say

    async def objections_to_cleanup(self, jobs: Sequence[int]) -> dict[int, str]:
        if not (jobs and self.runner.has("pre_cleanup")):
            return {}
        views = await self._viewer.jobs(jobs)
        results = await self.runner.fire("pre_cleanup", [{"job": to_builtins(v)} for v in views])
        return {v.id: r.rejected for v, r in zip(views, results, strict=True) if r.rejected}

    async def objections_to_resizing(
        self, caller: Caller, proposals: Sequence[Proposal]
    ) -> dict[int, str]:
        if not self.runner.has("pre_modify"):
            return {}
        asked = {proposal.job: proposal for proposal in proposals}
        items = []
        for view in await self._viewer.jobs(list(asked)):
            _, _, wanted, native = asked[view.id]
            resources = resources_view(wanted) if wanted else view.resources
            if native or resources != view.resources:
                change = {"job": view, "resources": resources, "native": native}
                items.append(to_builtins(change | {"user": caller.name, "uid": caller.uid}))
        results = await self.runner.fire("pre_modify", items)
        return {each.data["job"]["id"]: each.rejected for each in results if each.rejected}

    async def rank(self, urgent: int, candidates: Sequence[int]) -> list[int] | None:
        job, *others = to_builtins(await self._viewer.jobs([urgent, *candidates]))
        [result] = await self.runner.fire("preempt_rank", [{"job": job, "candidates": others}])
        if result.rejected is not None:
            log.warning("the default order of preemption stands: %s", result.rejected)
            return None
        return [each["id"] for each in result.data["candidates"]]

    # Hooks that are told, from the event log, so that a restart loses nothing

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.runner.run)
            told: set[str] = set()
            while True:
                self._changed = anyio.Event()
                for name in self._cursors.keys() - told:
                    told.add(name)
                    tasks.start_soon(self._keep_telling, name, told)
                await self._changed.wait()

    async def _keep_telling(self, name: str, told: set[str]) -> None:
        failures = 0
        while name in self._cursors:
            committed = self._supervisor.next_commit()
            try:
                more, trouble = await self._tell(name)
            except (StoreError, JobdError) as error:
                more, trouble = True, str(error)
            failures = failures + 1 if trouble else 0
            if trouble:
                log.warning("%s; it will be told again", trouble)
                await anyio.sleep(back_off(failures, 0.25, 30))
            elif not more:
                await committed.wait()
        told.remove(name)

    async def _tell(self, name: str) -> tuple[bool, str | None]:
        """Says whether there was anything to tell, and what went wrong."""
        where, kind = (None, None) if name == _MANAGEMENT else (queries.EVERYONES, "state")
        reading = queries.event_rows(
            where, self._cursors[name], _EVENTS_AT_ONCE, kind, strict=False
        )
        rows, cursor = await self._store.read(reading)
        if not rows:
            return False, None
        trouble = None
        if name == _MANAGEMENT:
            items = [to_builtins(event_view(row).management) for row in rows]
            _log_failures(await self.runner.fire("management", items))
        else:
            results = await self.runner.fire("transition", await self._transitions(rows), only=name)
            for row, result in zip(rows, results, strict=True):
                if result.failed:
                    cursor, trouble = row["seq"] - 1, result.rejected
                    break
        if self._cursors.get(name, cursor) < cursor:
            self._cursors[name] = cursor
            with suppress(JobdError):  # It would only be told twice.
                await self._commit([writes.setting(Setting.CURSOR, name, cursor)])
        return True, trouble

    async def _transitions(self, rows: list[Row]) -> list[dict[str, Any]]:
        views = await self._viewer.jobs(sorted({row["job"] for row in rows}))
        jobs = {view.id: to_builtins(view) for view in views}
        previous = await self._store.read(queries.previous_states([row["seq"] for row in rows]))
        return [
            to_builtins(event_view(row))
            | {
                "previous": previous.get(row["seq"]),
                "job": jobs.get(row["job"], {"id": row["job"]}),
            }
            for row in rows
        ]


def _log_failures(results: Sequence[HookResult]) -> None:
    for result in results:
        if result.failed:
            log.warning("%s", result.rejected)
