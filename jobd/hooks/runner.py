"""Firing events: which hooks see which items, and what their verdicts add up to."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import anyio
from msgspec import Struct

from jobd.hooks.protocol import HookSpec, Turn, Verdict
from jobd.hooks.workers import HookError, Pool, TimedOut

__all__ = ["HookError", "HookResult", "HookSpec", "Hooks"]

_ITEMS_PER_TURN = 256
_SWEEP_SECONDS = 5.0
_order = attrgetter("order")


class HookResult(Struct):
    rejected: str | None  # The first failure, or else the first hook's reason.
    data: dict[str, Any]  # The item, as the hooks left it.
    failed: bool = False  # A hook crashed or timed out, and so gave no verdict.


class Hooks:
    def __init__(self, on_run: Callable[[str, str, float], None]) -> None:
        """`on_run` hears the event, the result and the seconds, each time that a hook has run."""
        self._on_run = on_run
        self._hooks: dict[str, list[HookSpec]] = {}
        self._pools = defaultdict[str, Pool](Pool)

    def configure(self, specs: Sequence[HookSpec]) -> None:
        """Replaces the set. Calls under way finish with the hooks that they began with."""
        hooks: dict[str, list[HookSpec]] = {}
        for spec in sorted(specs, key=_order):
            hooks.setdefault(spec.event, []).append(spec)
        for event, pool in self._pools.items():
            if hooks.get(event) != self._hooks.get(event):
                pool.outdate()
        self._hooks = hooks

    def has(self, event: str) -> bool:
        return event in self._hooks

    def names(self, event: str) -> list[str]:
        return [hook.name for hook in self._hooks.get(event, ())]

    async def run(self) -> None:
        """Retires the workers of hooks that have changed, and all of them when cancelled."""
        try:
            while True:
                await anyio.sleep(_SWEEP_SECONDS)
                for pool in list(self._pools.values()):
                    await pool.sweep()
        finally:
            for pool in list(self._pools.values()):
                await pool.aclose()

    async def vet(self, spec: HookSpec) -> None:
        """Loads the hook in a worker of its own. Raises HookError."""
        pool = Pool()
        try:
            async with pool.lend() as worker:
                await worker.begin(Turn(spec, []))
        except HookError as error:
            raise HookError(f"hook {spec.name} cannot be loaded: {error}") from None
        finally:
            await pool.aclose()

    async def fire(
        self, event: str, items: Sequence[dict[str, Any]], only: str | None = None
    ) -> list[HookResult]:
        """One result for each item. `only` names the one hook that is to run."""
        results = [HookResult(None, item) for item in items]
        hooks = [hook for hook in self._hooks.get(event, ()) if only in (None, hook.name)]
        for _, peers in groupby(hooks, _order):
            due = [each for each in results if each.rejected is None or event == "transition"]
            for hook in peers:
                waiting = deque(due)
                while waiting:
                    await self._take_turn(hook, waiting)
        return results

    async def _take_turn(self, hook: HookSpec, waiting: deque[HookResult]) -> None:
        """Settles at least one item. Turns are short, so that a long call holds up no other."""
        loaded, began = False, anyio.current_time()
        try:
            async with self._pools[hook.event].lend() as worker:
                began = anyio.current_time()
                await worker.begin(Turn(hook, [r.data for r in islice(waiting, _ITEMS_PER_TURN)]))
                loaded, verdict = True, Verdict()
                while not verdict.last:
                    began = anyio.current_time()
                    verdict = await worker.hear(hook.timeout)
                    self._settle(hook, waiting, verdict)
        except HookError as error:
            result = "timeout" if isinstance(error, TimedOut) else "error"
            self._on_run(hook.event, result, anyio.current_time() - began)
            if loaded:
                _fail(hook, waiting, str(error))
            else:
                _fail(hook, waiting, f"it cannot be loaded: {error}", everything=True)

    def _settle(self, hook: HookSpec, waiting: deque[HookResult], verdict: Verdict) -> None:
        if verdict.error is not None:
            self._on_run(hook.event, "error", verdict.seconds)
            _fail(hook, waiting, verdict.error)
            return
        self._on_run(hook.event, "ok" if verdict.rejected is None else "rejected", verdict.seconds)
        result = waiting.popleft()
        result.rejected = result.rejected or verdict.rejected
        result.data = result.data | verdict.changes


def _fail(hook: HookSpec, waiting: deque[HookResult], why: str, everything: bool = False) -> None:
    # A transition that failed will be sent again, and later ones must not overtake it.
    for _ in range(len(waiting) if everything or hook.event == "transition" else 1):
        result = waiting.popleft()
        if not result.failed:
            result.rejected, result.failed = f"hook {hook.name} failed: {why}", True
