"""Who is calling, by the kernel's word, and how many connections they may hold."""

import grp
import os
import pwd
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import anyio

from jobd.config import Config
from jobd.host.users import user_name
from jobd.state.job import Caller
from jobd.wire.errors import Code, JobdError

_GROUPS_LAST = 30.0


class _Account(NamedTuple):
    name: str | None  # None for a bare uid.
    entries: frozenset[str]  # Every entry of an access list that would mean this user.


class Stranger(JobdError):
    """Someone whom the daemon does not serve. The audit trail still names them."""

    def __init__(self, caller: Caller, message: str) -> None:
        super().__init__(Code.FORBIDDEN, message)
        self.caller = caller


class Door:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._open, self._waiting = Counter[int](), Counter[int]()
        self._known: dict[int, tuple[float, _Account]] = {}
        self._looking_up = anyio.CapacityLimiter(4)

    async def identify(self, uid: int, gid: int) -> Caller:
        """Asked for each request, so that a reload applies to open connections too."""
        own = os.geteuid()
        if uid == own:
            return Caller(uid, gid, user_name(uid), admin=True, runs_as=uid)
        account, access = await self._account_of(uid), self._config().access
        admin = not account.entries.isdisjoint(access.admins)
        # With nothing said, an administrator's jobs must not get a root daemon's rights.
        as_caller = access.run_as == "caller" or (access.run_as is None and own == 0)
        caller = Caller(uid, gid, account.name or str(uid), admin, uid if as_caller else own)
        if not admin and account.entries.isdisjoint(access.users):
            raise Stranger(caller, f"this daemon of {user_name(own)}'s does not serve you")
        if as_caller and account.name is None:
            raise Stranger(caller, f"uid {uid} has no account here, so no job could run as it")
        return caller

    async def _account_of(self, uid: int) -> _Account:
        now = anyio.current_time()
        until, account = self._known.get(uid, (now, None))
        if account is None or until < now:
            # In a thread, since a directory service can be slow.
            account = await anyio.to_thread.run_sync(
                _look_up, uid, limiter=self._looking_up, abandon_on_cancel=True
            )
            self._known[uid] = now + _GROUPS_LAST, account
        return account

    def forget(self) -> None:
        self._known.clear()

    @contextmanager
    def connection(self, uid: int) -> Iterator[None]:
        self._require_room(self._open, uid, "connections")
        self._open[uid] += 1
        try:
            yield
        finally:
            self._open[uid] -= 1

    @contextmanager
    def waiting(self, uid: int) -> Iterator[None]:
        """A connection counts apart while it only waits, so that waiters lock no request out."""
        self._require_room(self._waiting, uid, "connections that wait")
        self._open[uid] -= 1
        self._waiting[uid] += 1
        try:
            yield
        finally:
            self._open[uid] += 1
            self._waiting[uid] -= 1

    def _require_room(self, counts: Counter[int], uid: int, what: str) -> None:
        limits = self._config().limits
        # The daemon's own user can always get in to see what is wrong.
        if counts.total() >= limits.max_connections and uid != os.geteuid():
            raise JobdError(Code.TOO_MANY, f"the daemon has {limits.max_connections} {what}")
        if counts[uid] >= (most := limits.max_connections_per_user):
            raise JobdError(Code.TOO_MANY, f"a user may have at most {most} {what} at once")


def _look_up(uid: int) -> _Account:
    """Not by `user_name`, which remembers for good: a uid can pass to someone else."""
    name, entries = None, {"*", str(uid)}
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        entries.add(name := account.pw_name)
        for gid in os.getgrouplist(name, account.pw_gid):
            with suppress(KeyError):
                entries.add(f"@{grp.getgrgid(gid).gr_name}")
    return _Account(name, frozenset(entries))
