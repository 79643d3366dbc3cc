"""Who is calling, by the kernel's word, and how many connections they may hold."""

import grp
import os
import pwd
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from jobd.config import Access, Config
from jobd.host.users import user_name
from jobd.supervisor.requests import Caller
from jobd.wire.errors import Code, JobdError

_GROUPS_LAST = 30.0


class Door:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._open = Counter[int]()
        self._known: dict[int, tuple[float, frozenset[str]]] = {}
        self._looking_up = anyio.CapacityLimiter(4)

    async def identify(self, uid: int, gid: int) -> Caller:
        """Asked for each request, so that a reload applies to open connections too."""
        access, own = self._config().access, os.geteuid()
        if uid == own:
            return Caller(uid, gid, user_name(uid), admin=True, runs_as=uid)
        names = await self._names_of(uid) if access != Access() else frozenset()
        admin = not names.isdisjoint(access.admins)
        if not admin and names.isdisjoint(access.users):
            raise JobdError(Code.FORBIDDEN, f"this daemon of {user_name(own)}'s does not serve you")
        # With nothing said, an administrator's jobs must not get a root daemon's rights.
        as_caller = access.run_as == "caller" or (access.run_as is None and own == 0)
        return Caller(uid, gid, user_name(uid), admin, runs_as=uid if as_caller else own)

    async def _names_of(self, uid: int) -> frozenset[str]:
        now = anyio.current_time()
        if uid not in self._known or self._known[uid][0] < now:
            # In a thread, since a directory service can be slow.
            names = await anyio.to_thread.run_sync(
                _names, uid, limiter=self._looking_up, abandon_on_cancel=True
            )
            self._known[uid] = now + _GROUPS_LAST, names
        return self._known[uid][1]

    def forget(self) -> None:
        self._known.clear()

    @contextmanager
    def connection(self, uid: int) -> Iterator[None]:
        limits = self._config().limits
        # The daemon's own user can always get in to see what is wrong.
        if self._open.total() >= limits.max_connections and uid != os.geteuid():
            raise JobdError(Code.TOO_MANY, f"the daemon has {limits.max_connections} connections")
        if self._open[uid] >= limits.max_connections_per_user:
            most = limits.max_connections_per_user
            raise JobdError(Code.TOO_MANY, f"a user may have at most {most} connections at once")
        self._open[uid] += 1
        try:
            yield
        finally:
            self._open[uid] -= 1


def _names(uid: int) -> frozenset[str]:
    """Every entry of an access list that would mean this user."""
    names = {"*", str(uid), user_name(uid)}
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        for gid in os.getgrouplist(account.pw_name, account.pw_gid):
            with suppress(KeyError):
                names.add(f"@{grp.getgrgid(gid).gr_name}")
    return frozenset(names)
