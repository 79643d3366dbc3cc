"""Piecing together how attempts ended, which Grid Engine's listing never says."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import anyio
from msgspec.structs import replace

from jobd.drivers.batch import job_name
from jobd.drivers.contract import DriverError, Ending, Gone, Observation, Outcome, Present, Tracked
from jobd.drivers.gridengine import accounting
from jobd.drivers.gridengine.accounting import Key
from jobd.drivers.gridengine.queue import Queue
from jobd.host.commands import Completed
from jobd.host.users import user_name

_PAUSE_AFTER_FAILURE = 60.0
_LOOK_BACK = 900.0  # Covers late records, and clocks that differ.
_DELETED = Outcome(Ending.CANCELLED, message="Grid Engine: deleted with qdel")


class History:
    """It keeps only what concerns the attempts of the last listing."""

    def __init__(self, qacct: Callable[..., Awaitable[Completed]]) -> None:
        self._qacct = qacct
        self._due = -math.inf
        self._listed_at: float | None = None
        self._records: dict[Key, Outcome] = {}
        self._deleted: set[Key] = set()  # Their records will look like those of any other signal.
        self._unrecorded_since: dict[Key, float] = {}

    async def outcomes(
        self,
        attempts: Sequence[Tracked],
        seen: Mapping[int, Observation],
        listed: Queue,
        lag: float,
    ) -> dict[int, Outcome]:
        """For those that are gone, where it can tell. `lag` is how late a record can come."""
        ended: dict[Key, Tracked] = {}
        deleted = set()
        for attempt in attempts:
            if isinstance(sight := seen[attempt.job], Gone) and sight.native_id:
                ended[key(attempt, sight.native_id)] = attempt
            elif isinstance(sight, Present) and "d" in (sight.native_state or ""):
                deleted.add(key(attempt, sight.native_id))
        self._deleted = deleted | (self._deleted & ended.keys())

        known, now = self._records, anyio.current_time()
        found = await self.records(ended.keys() - known.keys())
        self._listed_at = time.time()
        known = known | (found or {})
        self._records = {each: known[each] for each in ended if each in known}
        # A job that has left with no claim and no record never ran, so it was deleted as it waited.
        self._unrecorded_since = {
            each: self._unrecorded_since.get(each, now)
            for each, attempt in ended.items()
            if found is not None and each not in known
            if attempt.claim is None and listed.remembers(attempt)
        }
        outcomes = dict(self._records)
        for each in ended:
            if each in self._deleted or now - self._unrecorded_since.get(each, now) > lag:
                outcomes[each] = replace(_DELETED, usage=known.get(each, _DELETED).usage)
        return {ended[each].job: outcome for each, outcome in outcomes.items()}

    async def records(self, keys: Collection[Key]) -> dict[Key, Outcome] | None:
        """None if qacct could not say. It takes one pattern, and no list, so it may say more."""
        if not keys or anyio.current_time() < self._due:
            return None
        prefix = os.path.commonprefix([name for _, _, name in keys])  # noqa: RUF071
        arguments = ["-j", f"{prefix}*"]
        if self._listed_at is not None:
            since = time.localtime(self._listed_at - _LOOK_BACK)
            arguments += ["-E", "-b", time.strftime("%Y%m%d%H%M", since)]
        try:
            return accounting.records(await self._qacct(*arguments))
        except DriverError:
            self._due = anyio.current_time() + _PAUSE_AFTER_FAILURE
            return None


def key(attempt: Tracked, native_id: str | None) -> Key:
    return native_id or "", user_name(attempt.uid), job_name(attempt.token)
