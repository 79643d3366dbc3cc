"""Accounts on this machine. Standard library only, since runners import it."""

import os
import pwd
from functools import lru_cache

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


@lru_cache(maxsize=4096)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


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


def become(uid: int) -> None:
    """Takes on that user's identity and groups, for good."""
    if uid != os.geteuid():
        account = pwd.getpwuid(uid)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(uid, uid, uid)
