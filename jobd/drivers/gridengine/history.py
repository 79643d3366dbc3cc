"""Piecing together how attempts ended, which Grid Engine's listing never says."""

import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import anyio
from msgspec.structs import replace

from jobd.drivers.batch import job_name
from jobd.drivers.contract import Ending, Gone, Observation, Outcome, Present, Tracked
from jobd.drivers.gridengine import accounting, states
from jobd.drivers.gridengine.accounting import CLOCK_SLACK, Key
from jobd.drivers.gridengine.marks import Marks
from jobd.drivers.printed import why_not_started
from jobd.drivers.recall import History
from jobd.host.commands import Completed
from jobd.places.accounts import Accounts
from jobd.wire.views import Usage

_DELETED = Outcome(Ending.CANCELLED, message="Grid Engine: deleted with qdel")

_Sought = tuple[Key, float | None]  # With the time at which it was sent, if that is known.


class Ends:
    """It keeps only what concerns the attempts of the last listing."""

    def __init__(
        self, qacct: Callable[..., Awaitable[Completed]], marks: Marks, accounts: Accounts
    ) -> None:
        self._qacct = qacct
        self._accounts = accounts
        self._marks = marks
        self._records = History(self._ask, tries=math.inf)
        self._listed_at: float | None = None
        # Their records will look like those of any other signal.
        self._deleted: set[_Sought] = set()
        self._unrecorded_since: dict[_Sought, float] = {}

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], lag: float
    ) -> None:
        """Gives outcomes to those that are gone. `lag` is how late a record can come."""
        ended: dict[_Sought, tuple[Tracked, Gone]] = {}
        deleted = set()
        for attempt in attempts:
            if isinstance(sight := seen[attempt.job], Gone) and sight.native_id:
                ended[self._sought(attempt, sight.native_id)] = attempt, sight
            elif isinstance(sight, Present) and "d" in (sight.native_state or ""):
                deleted.add(self._sought(attempt, sight.native_id))
        self._deleted = deleted | (self._deleted & ended.keys())

        now = anyio.current_time()
        records = await self._records.recall(ended)
        self._listed_at = time.time()
        # A job that has left with no claim and no record never ran, so it was deleted as it waited.
        self._unrecorded_since = {
            each: self._unrecorded_since.get(each, now)
            for each, (attempt, end) in ended.items()
            if each not in records and not self._records.failing
            if attempt.claim is None and end.native_state == states.ENDED
        }
        for each, (attempt, end) in ended.items():
            outcome = records.get(each)
            if each in self._deleted or now - self._unrecorded_since.get(each, now) > lag:
                outcome = replace(_DELETED, usage=(outcome or _DELETED).usage)
            elif outcome and (cause := why_not_started(outcome.exit_code or 0, attempt.started)):
                outcome = replace(outcome, message=cause)
            seen[attempt.job] = replace(end, outcome=outcome)

    async def usage(self, attempts: Sequence[Tracked]) -> dict[int, Usage]:
        jobs = {self._sought(each, each.native_id): each.job for each in attempts}
        records = await self._records.fetch(jobs)
        return {job: records[each].usage for each, job in jobs.items() if each in records}

    async def _ask(self, wanted: Collection[_Sought]) -> Mapping[_Sought, Outcome]:
        """qacct takes one pattern, and no list, so it may say more."""
        prefix = os.path.commonprefix([name for (_, _, name), _ in wanted])  # noqa: RUF071
        arguments = ["-j", re.sub(r"^\W.*|[^\w.-].*", "", prefix) + "*"]
        if len(owners := {owner for (_, owner, _), _ in wanted}) == 1:
            arguments += ["-o", *owners]
        if since := self._listed_at or min(at or 0 for _, at in wanted):
            moment = time.localtime(since - CLOCK_SLACK)
            arguments += ["-E", "-b", time.strftime("%Y%m%d%H%M", moment)]
        sent_at = {key: at for key, at in wanted if at}
        # Its times bear no zone, and are read in the daemon's.
        env = {"TZ": _own_zone()} if self._accounts.is_remote else {}
        found = accounting.records(await self._qacct(*arguments, env=env), sent_at)
        return {(key, at): found[key] for key, at in wanted if key in found}

    def _sought(self, attempt: Tracked, native_id: str | None) -> _Sought:
        native_id, handle = native_id or "", attempt.handle
        name = given_name(attempt) if handle else self._marks.name_of(native_id.partition(".")[0])
        owner = self._accounts.user_name(attempt.uid)
        return (native_id, owner, name or ""), (handle or {}).get("sent_at")


def _own_zone() -> str:
    """As `TZ` takes it, which counts westwards."""
    east = time.localtime().tm_gmtoff // 60
    return f"UTC{'-' if east > 0 else '+'}{abs(east) // 60}:{abs(east) % 60:02}"


def given_name(attempt: Tracked) -> str:
    """For one with a handle. Jobs used to be named after their tokens."""
    return str((attempt.handle or {}).get("name", job_name(attempt.token)))
