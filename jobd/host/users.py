"""Accounts on this machine. Standard library only, since runners import it."""

import grp
import os
import pwd
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


@lru_cache(maxsize=4096)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def primary_group(uid: int) -> int:
    try:
        return pwd.getpwuid(uid).pw_gid
    except KeyError:
        return os.getegid()


def login_environment(uid: int) -> dict[str, str]:
    """The least that programs expect."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return {"PATH": _DEFAULT_PATH}
    return {
        "PATH": _DEFAULT_PATH,
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell,
    }


def become(uid: int, gid: int | None = None) -> None:
    """Takes on that user's identity and groups, for good. `gid` replaces the primary one."""
    if uid != os.geteuid():
        account = pwd.getpwuid(uid)
        os.initgroups(account.pw_name, account.pw_gid)
        gid = account.pw_gid if gid is None else gid
    if gid is not None:
        os.setresgid(gid, gid, gid)
    if uid != os.geteuid():
        os.setresuid(uid, uid, uid)


def needs_sg(gid: int | None) -> bool:
    """Only root can change its own group. Anyone else has to go through that program."""
    return gid not in (None, os.getegid()) and os.geteuid() != 0


def through_sg(gid: int, argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The command that runs `argv` in that group. Raises KeyError if the group has no name."""
    # The loader takes these away from a setuid program.
    restored = [f"{name}={env[name]}" for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in env]
    return ["sg", grp.getgrgid(gid).gr_name, "-c", shlex.join(["exec", "env", *restored, *argv])]
