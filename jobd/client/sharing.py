"""Whether a path means the same file to a client and to its daemon, and what to do if not."""

import json
import os
from collections.abc import Callable
from contextlib import suppress

from jobd.client.connection import Json, ReplyLost
from jobd.client.discovery import Sharing
from jobd.client.link import PATIENCE_SECONDS, Link, field
from jobd.client.steps import Any, Steps, T
from jobd.wire import places
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import MAX_PARTS, version, view_of_files


def of(link: Link) -> Steps[str]:
    """Returns one of `Sharing`. A client finds out once."""
    address = link.address
    if address.sharing is None:
        # The user's own daemon runs on this host, or is about to be started here.
        is_here = address.locked_here() or not os.path.exists(address.socket)
        address.sharing = Sharing.ALL if address.state_dir and is_here else (yield from _ask(link))
    return address.sharing


def _ask(link: Link) -> Steps[str]:
    try:
        host = yield from _host(link)
    except JobdError as error:
        if error.code is not Code.NOT_FOUND:
            raise
        name = (yield from link.get("/v1/status", dict))["host"]  # An older daemon says no more.
        return Sharing.ALL if name == os.uname().nodename else Sharing.NONE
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
    if not is_same_host:
        if device is None:
            return Sharing.NONE
        if device == here.st_dev:  # The daemon's mount may not show a new folder yet.
            return Sharing.SOME
    elif device is None and ours[:1] != theirs[:1]:
        return Sharing.NONE  # It is another machine of the same name.
    [there] = yield from _versions_there(link, [folder])
    is_same = there is None or there.partition(":")[0] == str(here.st_ino)
    return Sharing.SOME if is_same else Sharing.NONE


def _device_of_stamp(host: object) -> int | None:
    """The stamp on `jobs_dir` is random, so whoever can read it has that very file system."""
    with suppress(OSError), open(field(host, "stamp_file"), "rb") as file:
        if file.read(4096).strip() == field(host, "stamp").strip().encode():
            return os.fstat(file.fileno()).st_dev
    return None


def remote_backends(link: Link) -> Steps[set[str | None]]:
    """Those on which a chosen directory is a path behind SSH. None stands for the default one."""
    backends = yield from _look(link, lambda via: via.get("/v1/backends", list, starts_daemon=True))
    names = {each["name"] for each in backends if each.get("remote")}
    default = next((each for each in backends if each.get("default")), backends and backends[0])
    return names | {None} if default and default["name"] in names else names


def far_host(link: Link) -> Steps[Any]:
    """What the daemon says of its host, if that has none of this one's files. Otherwise None."""
    return (yield from _host(link)) if (yield from of(link)) == Sharing.NONE else None


def with_uploads(link: Link, batch: Json) -> Steps[Json]:
    """Uploads the inputs that the daemon cannot see, and returns the batch that names those."""
    if (sharing := (yield from of(link))) == Sharing.ALL:
        return batch
    from jobd.client import uploading
    from jobd.wire.uploads import named_by

    batch = dict(json.loads(link.encode(batch)))
    specs = [batch["defaults"], *batch["jobs"]]
    lists = [spec["inputs"] for spec in specs if isinstance(spec.get("inputs"), list)]
    # What is not a path is left for the daemon to refuse.
    paths = (path for each in lists for path in each if isinstance(path, str) and "\0" not in path)
    inputs = [uploading.Input(path) for path in dict.fromkeys(paths) if path and not named_by(path)]
    if sharing == Sharing.SOME:
        # One that is not here yet will be made by another job.
        here = {each: min(found.values()) for each in inputs if (found := each.sources())}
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
