"""The options by which squeue, scancel and sacct choose among jobs."""

import os
import pwd
from collections.abc import Callable, Iterable
from contextlib import suppress

from jobd.cli.command import Failure
from jobd.cli.connect import Daemon
from jobd.cli.slurm.arguments import Given, items
from jobd.cli.slurm.jobs import Job
from jobd.wire.hosts import Hosts, expand_hosts
from jobd.wire.places import SSH

# None is for a job that named none, and so has a default of the site's that jobd does not know.
_VALUES: dict[str, Callable[[Job], Iterable[str | None]]] = {
    "user": lambda job: [job.view["user"]],
    "name": lambda job: [job.view["name"]],
    "partition": lambda job: items(job.queue) if job.queue else [job.partition, None],
    "account": lambda job: [job.account],
    "qos": lambda job: [job.option("qos")],
    "clusters": lambda job: [job.view["backend"], "all"],
}
NAMES = ("me", "state", "nodelist", *_VALUES)


def matching(daemon: Daemon, jobs: Iterable[Job], given: Given, surely: bool = False) -> list[Job]:
    """A job that may match must not look gone, so it counts, unless it has to match `surely`."""
    wanted: dict[str, set[str | None]] = {
        name: {given[name], *(() if surely and name == "name" else items(given[name]))}
        for name in _VALUES
        if name in given
    }
    if "me" in given or "user" in given:
        users = [str(os.getuid())] if "me" in given else items(given["user"])
        wanted["user"] = {_known_to(daemon, _user_name(each)) for each in users}
    if "clusters" in given:
        known = ["all", *(each["name"] for each in daemon.get_list("/v1/backends"))]
        if odd := [name for name in items(given["clusters"]) if name not in known]:
            raise Failure(f"a cluster is one of jobd's backends, and it has no {odd[0]!r}", 1)
    if "nodelist" in given:
        jobs = _on_nodes(jobs, given["nodelist"])
    for values in () if surely else wanted.values():
        values.add(None)
    return [
        job
        for job in jobs
        if all(not values.isdisjoint(_VALUES[name](job)) for name, values in wanted.items())
    ]


def _on_nodes(jobs: Iterable[Job], text: str) -> list[Job]:
    try:
        names = expand_hosts(text)
    except ValueError as error:
        raise Failure(f"Invalid node name: {error}", 1) from None
    this_host = [os.uname().nodename] if "localhost" in names else []
    hosts = Hosts((name, True) for name in (*names, *this_host))
    return [job for job in jobs if job.started and any(map(hosts.find, job.view["nodes"]))]


def _known_to(daemon: Daemon, user: str) -> str:
    """On the daemon's host, the caller may have another name."""
    if daemon.link.address.socket.startswith(SSH) and user == _user_name(str(os.getuid())):
        return str(daemon.get("/v1/host")["user"])
    return user


def _user_name(word: str) -> str:
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(word)).pw_name
    return word
