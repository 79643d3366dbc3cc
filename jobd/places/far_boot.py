"""The first thing to run at the far end. It is sent as text, and has only the standard library.

It says what is there, installs the bundles that it is sent, and becomes a function of jobd's.
"""

import importlib
import io
import json
import os
import platform
import pwd
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import suppress
from typing import Any, BinaryIO

MANIFEST = "manifest.json"  # In each bundle: its files' sizes.
OLDEST_MSGSPEC = (0, 19)
SERVING = b'{"jobd": "is serving"}\n'
CACHE = "~/.cache/jobd"  # Not by XDG_CACHE_HOME, which is often a disk that nodes do not share.
# These describe one session, and would mislead a job.
_OF_THE_SESSION = ("SSH_", "XDG_SESSION_", "XDG_RUNTIME_DIR=", "DBUS_SESSION_", "DISPLAY=")
_OF_THE_SHELL = ("_=", "PWD=", "OLDPWD=", "SHLVL=", "TERM=")


def _environment() -> dict[str, str]:
    """As the shell left it, since Python adds a locale to its own."""
    found = {}
    with open("/proc/self/environ", "rb") as file:
        for entry in file.read().split(b"\0"):
            with suppress(ValueError):
                if not entry.decode().startswith(_OF_THE_SESSION + _OF_THE_SHELL):
                    name, value = entry.decode().split("=", 1)
                    found[name] = value
    return found


def _facts() -> dict[str, object]:
    return {
        "user": pwd.getpwuid(os.geteuid()).pw_name,
        "uid": os.geteuid(),
        "home": os.path.expanduser("~"),
        "cache": os.path.expanduser(CACHE),
        "host": os.uname().nodename,
        "environment": _environment(),
        "python": sys.executable,
        "version": sys.version_info[:2],
        "extension": sysconfig.get_config_var("EXT_SUFFIX"),
        "machine": os.uname().machine,
        "libc": platform.libc_ver(),
    }


def _is_whole(folder: str) -> bool:
    """A crash, or a site's purge of old files, can leave a part."""
    try:
        with open(f"{folder}/{MANIFEST}", "rb") as file:
            sizes = json.load(file)
        return all(os.stat(f"{folder}/{name}").st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _install(folder: str, archive: bytes) -> None:
    """By rename, so that whoever else installs it at the same time does no harm."""
    os.makedirs(parent := os.path.dirname(folder), 0o700, exist_ok=True)
    draft = tempfile.mkdtemp(prefix="draft-", dir=parent)
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(f"{draft}/new")
        if os.path.exists(folder) and not _is_whole(folder):
            os.rename(folder, f"{draft}/old")
        os.rename(f"{draft}/new", folder)
    except OSError:
        if not _is_whole(folder):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _load(order: dict[str, Any], archive: bytes, path: list[str]) -> dict[str, str]:
    """Says what is in the way, if anything is."""
    cache = os.path.expanduser(CACHE)
    if archive:
        try:
            _install(f"{cache}/{order['sent']}", archive)
        except OSError as error:
            return {"error": f"cannot put jobd's code in {cache}: {error.strerror}"}
    for name in order["bundles"]:
        with suppress(OSError):
            os.utime(f"{cache}/{name}")  # It is in use, and is not to expire.
        if not _is_whole(f"{cache}/{name}"):
            return {"missing": name}
    sys.path[:] = [*(f"{cache}/{name}" for name in order["bundles"]), *path]
    for name in [name for name in sys.modules if name.partition(".")[0] == "msgspec"]:
        del sys.modules[name]
    try:
        version = importlib.import_module("msgspec").__version__
        if tuple(map(int, version.split(".")[:2])) < OLDEST_MSGSPEC:
            return {"unsuitable": f"msgspec {version} is too old"}
    except Exception as error:
        return {"unsuitable": str(error)}
    return {}


def _say(replies: BinaryIO, answer: object) -> None:
    replies.write(json.dumps(answer).encode() + b"\n")
    replies.flush()


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.chdir("/")
    path = sys.path[:]
    _say(replies, _facts())
    for line in requests:
        order = json.loads(line)
        if len(archive := requests.read(order["size"])) < order["size"]:
            return
        if obstacle := _load(order, archive, path):
            _say(replies, obstacle)
            if order["is_last"]:
                return
            continue
        importlib.import_module("jobd.host.agent").set_fence(order["fence"])
        function = getattr(importlib.import_module(order["module"]), order["function"])
        replies.write(SERVING)
        replies.flush()
        function(requests, replies)
        return


if __name__ == "__main__":
    main()
