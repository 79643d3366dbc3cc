"""Which primary group a job gets."""

import grp
import os
import pwd
import shutil
from functools import cache
from pathlib import Path

from anyio.to_thread import run_sync

from jobd.config import Config
from jobd.host.users import group_name, needs_sg, primary_group
from jobd.state.job import Caller
from jobd.wire.errors import Code, JobdError


async def granted(
    asked: bool | int | str | None, caller: Caller, config: Config
) -> tuple[int | None, str | None]:
    """The gid, unless it is the one that the job would have anyway, and a notice if there is one.

    A group that was asked for by name or number is granted, or else the job is refused.
    """
    if asked is None or asked is False:
        return None, None
    if caller.runs_as != caller.uid or config.access.run_as == "daemon":
        if asked is True:
            return None, None
        raise JobdError(Code.FORBIDDEN, "group: jobs run as the daemon's user, and in its group")
    if asked is True and caller.uid == os.geteuid() and caller.gid == os.getegid() == _own_group():
        return None, None
    # In a thread, since a directory service can be slow.
    return await run_sync(_look_up, asked, caller, abandon_on_cancel=True)


@cache
def _own_group() -> int:
    return primary_group(os.geteuid())


def _look_up(asked: int | str, caller: Caller) -> tuple[int | None, str | None]:
    gid = caller.gid if asked is True else _number(asked)
    try:
        account = pwd.getpwuid(caller.uid)
    except KeyError:
        account = None
    usual = account.pw_gid if account else os.getegid()
    if gid == usual and (caller.uid != os.geteuid() or gid == os.getegid()):
        return None, None
    listed = os.getgrouplist(account.pw_name, usual) if account else []
    if gid not in (caller.gid, *listed) and caller.uid != 0:
        raise JobdError(Code.FORBIDDEN, f"group: you are not in the group {group_name(gid)}")
    if needs_sg(gid) and not (gid in listed and _can_use_sg(gid)):
        name = group_name(gid)
        words = f"the daemon cannot enter the group {name}; start it from within that group"
        if asked is True:
            return None, f"the job will not have your group, since {words}"
        raise JobdError(Code.REFUSED, f"group: {words}")
    return gid, None


def _number(group: int | str) -> int:
    if isinstance(group, int):
        return group
    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        if group.isascii() and group.isdecimal() and int(group) < 2**32 - 1:
            return int(group)
        raise ValueError(f"group: there is none called {group!r}") from None


def _can_use_sg(gid: int) -> bool:
    if group_name(gid) == str(gid):
        return False  # It takes only names.
    confined = "NoNewPrivs:\t1" in Path("/proc/self/status").read_text()
    return not confined and shutil.which("sg", path=os.defpath) is not None
