"""Whether a path means the same file to a client and to its daemon, and what to do if not."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress

from jobd.client.connection import Json, ReplyLost
from jobd.client.discovery import Sharing
from jobd.client.link import PATIENCE_SECONDS, Link, field
from jobd.client.steps import Any, Steps, T
from jobd.wire import places
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import MAX_PARTS, version, view_of_files

_OVERRIDE = "JOBD_SHARED_FILES"
_NOT_SHARED = (
    "the daemon does not seem to have this directory, so jobs run elsewhere, without your"
    f" environment; set {_OVERRIDE} to all if it has your files, or to none to hide this"
)
_BACKENDS_SECONDS = 30  # A reload may change the backends.


def of(link: Link) -> Steps[str]:
    """Returns one of `Sharing`. A client finds out once."""
    address = link.address
    if told := os.environ.get(_OVERRIDE):
        if told not in (Sharing.ALL, Sharing.SOME, Sharing.NONE):
            raise JobdError(Code.INVALID, f"{_OVERRIDE} must be all, some or none, not {told!r}")
        address.sharing = told
    if address.sharing is None:
        # The user's own daemon runs on this host, or is about to be started here.
        is_here = address.locked_here() or not os.path.exists(address.socket)
        address.sharing = Sharing.ALL if address.state_dir and is_here else (yield from _ask(link))
        if address.sharing == Sharing.NONE and link.on_notice:
            link.on_notice(_NOT_SHARED)
    return address.sharing


def _ask(link: Link) -> Steps[str]:
    try:
        host = yield from _host(link)
    except JobdError as error:
        if error.code is not Code.NOT_FOUND:
            raise
        return Sharing.ALL  # An older daemon takes every path for its own.
    ours, theirs = view_of_files().split(), field(host, "view").split()
    # systemd gives the service mounts of its own, but only to keep it from writing to the system.
    compared = 2 if link.address.socket == places.SYSTEM_SOCKET else 3
    is_same_host = field(host, "name") == os.uname().nodename
    if is_same_host and ours and ours[:compared] == theirs[:compared]:
        return Sharing.ALL
    try:
        here = os.stat(folder := os.getcwd())
    except OSError:
        return Sharing.NONE
    device = _device_of_stamp(host)
    if not is_same_host and device == here.st_dev:
        return Sharing.SOME  # The daemon's mount may not show a new folder yet.
    [there] = yield from _versions_there(link, [folder])
    if there is None:  # It may not look there, so a common file system or kernel has to do.
        is_same = device is not None or ours[:1] == theirs[:1]
    else:
        is_same = there.partition(":")[0] == str(here.st_ino)
    return Sharing.SOME if is_same else Sharing.NONE


def _device_of_stamp(host: object) -> int | None:
    """The stamp on `jobs_dir` is random, so whoever can read it has that very file system."""
    with suppress(OSError), open(field(host, "stamp_file"), "rb") as file:
        if file.read(4096).strip() == field(host, "stamp").strip().encode():
            return os.fstat(file.fileno()).st_dev
    return None


def is_remote(link: Link, backend: str | None) -> Steps[bool]:
    """Whether a chosen directory is a path behind SSH there. None stands for the default one."""
    asked_at, known = link.address.remote_backends
    if backend not in known or time.monotonic() > asked_at + _BACKENDS_SECONDS:
        found = yield from _look(
            link, lambda via: via.get("/v1/backends", list, starts_daemon=True)
        )
        default = next((each for each in found if each.get("default")), found and found[0])
        known = {backend: False, None: bool(default and default.get("remote"))}
        known |= {each["name"]: bool(each.get("remote")) for each in found}
        link.address.remote_backends = time.monotonic(), known
    return known[backend]


def as_chosen(cwd: str, submit_dir: str) -> str:
    """On a remote backend, a `cwd` that only repeats `submit_dir` would not count as chosen."""
    return f"{cwd}/" if cwd == submit_dir else cwd


def far_host(link: Link) -> Steps[Any]:
    """What the daemon says of its host, if that has none of this one's files. Otherwise None."""
    return (yield from _host(link)) if (yield from of(link)) == Sharing.NONE else None


def with_uploads(link: Link, batch: Json) -> Steps[Json]:
    """Uploads the inputs that the daemon cannot see, and returns the batch that names those."""
    if (sharing := (yield from of(link))) == Sharing.ALL:
        return batch
    from jobd.client import uploading

    batch = dict(json.loads(link.encode(batch)))
    specs = [batch["defaults"], *batch["jobs"]]
    lists = [spec["inputs"] for spec in specs if isinstance(spec.get("inputs"), list)]
    # What is not a path is left for the daemon to refuse.
    paths = (path for each in lists for path in each if isinstance(path, str) and "\0" not in path)
    inputs = [uploading.Input(path) for path in dict.fromkeys(paths) if path]
    # A full path that leads nowhere here is the daemon's own, or will be made by another job.
    here = {each: min(found.values()) for each in inputs if (found := each.sources())}
    inputs = [each for each in inputs if each in here or not os.path.isabs(each.pattern)]
    if sharing == Sharing.SOME:
        there = yield from _versions_there(link, list(here.values()))
        pairs = zip(here.items(), there, strict=True)
        inputs = [each for (each, path), theirs in pairs if _version(path) != theirs]
    sent = yield from uploading.send(link, inputs, any(spec.get("dry_run") for spec in specs))
    for each in lists:
        each[:] = [sent.get(path, path) if isinstance(path, str) else path for path in each]
    return batch


def _version(path: str) -> str:
    try:
        return version(os.stat(path))
    except OSError:
        return ""


def _versions_there(link: Link, paths: list[str]) -> Steps[list[str | None]]:
    found: list[str | None] = []
    for start in range(0, len(paths), MAX_PARTS):
        body = {"paths": paths[start : start + MAX_PARTS]}
        found += yield from link.post(
            "/v1/host/files", link.versions, body, repeatable=True, starts_daemon=True
        )
    return found


def _host(link: Link) -> Steps[Any]:
    return _look(link, lambda via: via.get("/v1/host", link.host_view, starts_daemon=True))


def _look(link: Link, request: Callable[[Link], Steps[T]]) -> Steps[T]:
    """A daemon that dies under the question is waited for, as it would be under a keyed job."""
    with suppress(ReplyLost):
        return (yield from request(link))
    return (yield from request(link.with_patience(PATIENCE_SECONDS)))
