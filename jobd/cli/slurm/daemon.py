"""Reaching the daemon, and finding the jobs that Slurm's ids name."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobd.cli.command import Failure
from jobd.cli.connect import Daemon, start_daemon
from jobd.cli.output import printable
from jobd.cli.slurm.arguments import Given
from jobd.cli.slurm.jobs import Job
from jobd.client import discovery
from jobd.client.connection import Json, Unreachable
from jobd.client.link import LAST_REPLY_SECONDS, PATIENCE_SECONDS, Link
from jobd.wire.errors import Code, JobdError
from jobd.wire.places import SSH
from jobd.wire.sbatch.lookalikes import FIRST_TASK, OWN_ID
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_as_ranges, parse_array, parse_duration

UNFINISHED = [state for state in State if state not in FINAL]
_DAEMON = "JOBD_SLURM_DAEMON"
_PATIENCE = "JOBD_SLURM_PATIENCE"
_OLDER = "the daemon is older than this client; restart it"
_ID = r"([0-9]{1,15})(?:_([0-9]{1,15})|_\[([0-9,:%-]+)\]|_\*)?(?:\.\w+)?"
_WORD = r"(?:\[[^]]*\]|[^,\s])+"

Named = dict[int, set[int] | None]  # Ids, each with the indices that are meant, or None for all.


def tell(message: str) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {printable(message)}", file=sys.stderr)


def connect() -> Daemon:
    """Its requests go on through a restart. A tool cannot start a daemon, so this does."""
    try:
        patience = parse_duration(os.environ.get(_PATIENCE) or f"{PATIENCE_SECONDS}s")
    except ValueError as error:
        raise Failure(f"{_PATIENCE}: {error}", 1) from None
    address = _address()
    address.seen = True  # Or one that has stopped in order to restart would not be waited for.
    link = Link(address).persisting(patience)
    link.on_outage = lambda error: tell(f"{error.message}; still trying")
    daemon = Daemon(link)
    link.on_notice = tell
    if "JOBD_TOKEN" in os.environ:  # A daemon that a job started would end with that job.
        link.start_daemon = None
        return daemon
    try:
        daemon.connection.open(LAST_REPLY_SECONDS)
    except Unreachable:
        if address.state_dir and address.may_start(unasked=False):
            start_daemon(address, address.state_dir)
    return daemon


@contextmanager
def needing_todays_daemon() -> Iterator[None]:
    """No key in a request is the user's, so one that the daemon lacks is newer than it."""
    try:
        yield
    except JobdError as error:
        if "unknown key" in error.message:
            raise JobdError(Code.UNSUPPORTED, _OLDER) from None
        raise


def _address() -> discovery.Address:
    """A job goes to the daemon that gave it its id, which from a compute node takes a login."""
    if not (name := os.environ.get(_DAEMON)):
        return discovery.find()
    if name.startswith(f"{_this_host()}/"):
        return discovery.named(name.removeprefix(_this_host()))
    from jobd.client.remote import RemoteAddress

    return RemoteAddress(name, discovery.Sharing.SOME)


def way_back(daemon: Daemon) -> dict[str, str]:
    """The variable by which the look-alikes in a job find this daemon."""
    socket = daemon.link.address.socket
    return {_DAEMON: socket if socket.startswith(SSH) else _this_host() + os.path.abspath(socket)}


def _this_host() -> str:
    return SSH + os.uname().nodename


def ids_in(words: Iterable[str]) -> Named:
    """From the like of `7`, `7_2` and `7_[1-3,5]`, which commas may join."""
    named, own = Named(), os.environ.get(OWN_ID)
    for word in (each for text in words for each in re.findall(_WORD, text) or [text]):
        if own and word == os.environ.get("SLURM_JOB_ID"):  # Under MPI or srun, that is Slurm's.
            word = own
        try:
            if not (found := re.fullmatch(_ID, word)):
                raise ValueError
            tasks = found[2] or found[3]
            indices = set(parse_array(tasks)[0]) if tasks else None
        except ValueError:
            raise Failure(f"Invalid job id: {word!r}", 1) from None
        earlier = named.get(int(found[1]), set())
        named[int(found[1])] = None if indices is None or earlier is None else earlier | indices
    return named


def listed(daemon: Daemon, query: Json) -> list[Job]:
    with needing_todays_daemon():
        views = [*daemon.jobs(query)]
    if views and "nodes" not in views[0]:
        raise JobdError(Code.UNSUPPORTED, _OLDER)
    return [*map(Job, views)]


def find(daemon: Daemon, named: Named) -> dict[int, list[Job]]:
    """The jobs for each id that the daemon knows. An array's id stands for all its tasks."""
    ranges = format_as_ranges(each % FIRST_TASK for each in named)
    own = {job.id: job for job in listed(daemon, {"ids": ranges})} if named else {}
    found = {}
    for number, indices in named.items():
        job = own.get(number % FIRST_TASK)
        if job and job.raw_id == number:
            found[number] = [job] if indices is None else []
            continue
        # The search only spares the daemon from describing a whole array for one task.
        search = f"[{min(indices)}]" if indices and len(indices) == 1 else None
        tasks = listed(daemon, {"batch": number, "search": search})
        tasks = [each for each in tasks if each.array and (not indices or each.index in indices)]
        if tasks or (job and job.array == number):
            found[number] = tasks
    return found


def named_by(given: Given) -> Named | None:
    """Those of `--jobs`. An empty list names no job, and must not be taken for all of them."""
    return ids_in(filter(None, [given["jobs"].strip()])) if "jobs" in given else None


def all_of(found: dict[int, list[Job]]) -> list[Job]:
    return sorted({job.id: job for jobs in found.values() for job in jobs}.values(), key=Job.order)
