"""Whether a path means the same file to a client and to its daemon, and what to do if not."""

import json
import os
from contextlib import suppress

from jobd.client.connection import Json, ReplyLost, Unreachable
from jobd.client.discovery import Sharing
from jobd.client.link import Link
from jobd.client.steps import Any, Steps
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
        host = yield from _get(link, "/v1/host")
    except JobdError as error:
        if error.code is not Code.NOT_FOUND:
            raise
        name = (yield from _get(link, "/v1/status"))["host"]  # An older daemon says no more.
        return Sharing.ALL if name == os.uname().nodename else Sharing.NONE
    if (view := view_of_files()) and view == host["view"]:
        return Sharing.ALL
    try:
        here = os.stat(folder := os.getcwd())
    except OSError:
        return Sharing.NONE
    device = _device_of_stamp(host)
    if host["name"] != os.uname().nodename:
        if device is None:
            return Sharing.NONE
        if device == here.st_dev:  # The daemon's mount may not show a new folder yet.
            return Sharing.SOME
    elif device is None and view.split()[:1] != host["view"].split()[:1]:
        return Sharing.NONE  # It is another machine of the same name.
    [there] = yield from _versions_there(link, [folder])
    is_same = there is None or there.partition(":")[0] == str(here.st_ino)
    return Sharing.SOME if is_same else Sharing.NONE


def _device_of_stamp(host: Json) -> int | None:
    """The stamp on `jobs_dir` is random, so whoever can read it has that very file system."""
    with suppress(OSError), open(host["stamp_file"], "rb") as file:
        if file.read(4096).strip() == host["stamp"].strip().encode():
            return os.fstat(file.fileno()).st_dev
    return None


def remote_backends(link: Link) -> Steps[set[str | None]]:
    """Those on which a chosen directory is a path behind SSH. None stands for the default one."""
    backends = yield from _get(link, "/v1/backends")
    names = {each["name"] for each in backends if each.get("remote")}
    default = next((each for each in backends if each.get("default")), backends and backends[0])
    return names | {None} if default and default["name"] in names else names


def far_host(link: Link) -> Steps[Json | None]:
    """What the daemon says of its host, if that has none of this one's files."""
    return (yield from _get(link, "/v1/host")) if (yield from of(link)) == Sharing.NONE else None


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
        body = json.dumps({"paths": paths[start : start + MAX_PARTS]}).encode()
        found += yield from _look(link, "POST", "/v1/host/files", body)
    return found


def _get(link: Link, route: str) -> Steps[Any]:
    return _look(link, "GET", route, b"")


def _look(link: Link, method: str, route: str, body: bytes) -> Steps[Any]:
    try:
        reply = yield from link.exchange(method, route, body, repeatable=True, starts_daemon=True)
    except ReplyLost as error:  # It must not seem that the submission may have been stored.
        raise Unreachable(error.message) from None
    return json.loads(reply)
