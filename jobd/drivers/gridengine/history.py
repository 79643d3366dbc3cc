"""Piecing together how attempts ended, which Grid Engine's listing never says."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import anyio
from msgspec.structs import replace

from jobd.drivers.batch import job_name
from jobd.drivers.contract import Ending, Gone, Observation, Outcome, Present, Tracked
from jobd.drivers.gridengine import accounting, states
from jobd.drivers.gridengine.accounting import Key
from jobd.drivers.printed import why_not_started
from jobd.drivers.recall import History
from jobd.host.commands import Completed
from jobd.host.users import user_name

_LOOK_BACK = 900.0  # Covers late records, and clocks that differ.
_DELETED = Outcome(Ending.CANCELLED, message="Grid Engine: deleted with qdel")


class Ends:
    """It keeps only what concerns the attempts of the last listing."""

    def __init__(self, qacct: Callable[..., Awaitable[Completed]]) -> None:
        self._qacct = qacct
        self.records = History(self._ask, tries=math.inf)
        self._listed_at: float | None = None
        self._deleted: set[Key] = set()  # Their records will look like those of any other signal.
        self._unrecorded_since: dict[Key, float] = {}

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], lag: float
    ) -> None:
        """Gives outcomes to those that are gone. `lag` is how late a record can come."""
        ended: dict[Key, tuple[Tracked, Gone]] = {}
        deleted = set()
        for attempt in attempts:
            if isinstance(sight := seen[attempt.job], Gone) and sight.native_id:
                ended[key(attempt, sight.native_id)] = attempt, sight
            elif isinstance(sight, Present) and "d" in (sight.native_state or ""):
                deleted.add(key(attempt, sight.native_id))
        self._deleted = deleted | (self._deleted & ended.keys())

        now = anyio.current_time()
        records = await self.records.recall(ended)
        self._listed_at = time.time()
        # A job that has left with no claim and no record never ran, so it was deleted as it waited.
        self._unrecorded_since = {
            each: self._unrecorded_since.get(each, now)
            for each, (attempt, end) in ended.items()
            if each not in records and not self.records.failing
            if attempt.claim is None and end.native_state == states.ENDED
        }
        for each, (attempt, end) in ended.items():
            outcome = records.get(each)
            if each in self._deleted or now - self._unrecorded_since.get(each, now) > lag:
                outcome = replace(_DELETED, usage=(outcome or _DELETED).usage)
            elif outcome and (cause := why_not_started(outcome.exit_code or 0, attempt.started)):
                outcome = replace(outcome, message=cause)
            seen[attempt.job] = replace(end, outcome=outcome)

    async def _ask(self, keys: Collection[Key]) -> Mapping[Key, Outcome]:
        """qacct takes one pattern, and no list, so it may say more."""
        prefix = os.path.commonprefix([name for _, _, name in keys])  # noqa: RUF071
        arguments = ["-j", f"{prefix}*"]
        if self._listed_at is not None:
            since = time.localtime(self._listed_at - _LOOK_BACK)
            arguments += ["-E", "-b", time.strftime("%Y%m%d%H%M", since)]
        return accounting.records(await self._qacct(*arguments))


def key(attempt: Tracked, native_id: str | None) -> Key:
    return native_id or "", user_name(attempt.uid), job_name(attempt.token)
