"""`jobd node` and `jobd queue`: the batch system's own, so these affect all of its users."""

from collections.abc import Callable, Sequence

from jobd.cli.backends import choose, manage, report
from jobd.cli.changes import COMMON
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect
from jobd.cli.output import print_json_array, print_line, print_table, say
from jobd.client.connection import Json, quote
from jobd.wire.errors import Code, JobdError
from jobd.wire.units import format_duration, format_ids, format_size

_BACKEND = Option("--backend", "NAME", "which backend, if several could be meant")
_LISTING = {"options": (Option("--backend", "NAME", "only this backend's"), JSON)}
_NODES = Option("names", "NODE", "one or more nodes", many=True)
_QUEUES = Option("names", "QUEUE", "one or more queues", many=True)
_REASON = Option("--reason", "TEXT", "why, for the record")


@Command(usage="[OPTIONS]", options={**_LISTING}, examples=("jobd node list --backend cluster",))
def list_nodes(args: Args) -> int:
    """List nodes, and which of your jobs occupy each."""

    def row(node: Json) -> list[object]:
        memory = node["memory_bytes"] and format_size(node["memory_bytes"])
        queues, jobs = ",".join(node["queues"]) or None, format_ids(node["jobs"]) or None
        if ids := node.get("workers"):
            workers = f"worker{'s' * (len(ids) > 1)} {format_ids(ids)}"
            jobs = f"{jobs} ({workers})" if jobs else f"({workers})"
        return [node["state"], _cpus(node), memory, queues, jobs, node["reason"] or ""]

    return _list(args, "node", ["STATE", "CPUS", "MEMORY", "QUEUES", "JOBS", "REASON"], row)


@Command(usage="[OPTIONS]", options={**_LISTING}, examples=("jobd queue list",))
def list_queues(args: Args) -> int:
    """List queues."""

    def row(queue: Json) -> list[object]:
        limit = queue["time_limit_seconds"] and format_duration(queue["time_limit_seconds"])
        flags = ("yes" if queue[key] else "no" for key in ("default", "accepting", "starting"))
        return [*flags, _cpus(queue), limit]

    return _list(args, "queue", ["DEFAULT", "ACCEPTING", "STARTING", "CPUS", "TIME LIMIT"], row)


def _cpus(item: Json) -> str | None:
    if item["cpus"] is None:
        return None
    return str(item["cpus"]) if item["cpus_used"] is None else f"{item['cpus_used']}/{item['cpus']}"


def _list(
    args: Args, noun: str, headings: Sequence[str], row: Callable[[Json], list[object]]
) -> int:
    """One backend's trouble does not hide the others' answers."""
    daemon, found, status = connect(), list[Json](), Exit.DONE
    if args.backend is None:
        names = [backend["name"] for backend in daemon.get_list("/v1/backends")]
    else:
        names = [choose(args.backend, "")]
    for name in names:
        try:
            items = daemon.get_list(f"/v1/backends/{quote(name)}/{noun}s")
            found += ({"backend": name} | item for item in items)
        except JobdError as error:
            if len(names) == 1 or error.code is Code.UNREACHABLE:
                raise
            if error.code is not Code.UNSUPPORTED:
                say(f"backend {name}: {error.message}")
                status = Exit.FAILED
    if args.json:
        print_json_array(found)
    elif found:
        rows = ([item["name"], item["backend"], *row(item)] for item in found)
        print_table([noun.upper(), "BACKEND", *headings], rows)
    else:
        say(f"no {noun}s")
    return status


@Command(
    usage="[OPTIONS] NODE...",
    options={"options": (_NODES, _BACKEND, _REASON)},
    examples=("jobd node drain node17 --reason 'bad disk'",),
)
def drain_nodes(args: Args) -> int:
    """Have the batch system start nothing new on nodes."""
    return _pass_on(args, "node", "drain", "drained", args.reason)


@Command(
    usage="[OPTIONS] NODE...",
    options={"options": (_NODES, _BACKEND)},
    examples=("jobd node resume node17 node18",),
)
def resume_nodes(args: Args) -> int:
    """Put drained nodes back to work."""
    return _pass_on(args, "node", "resume", "resumed")


@Command(
    usage="[OPTIONS] NODE...",
    options={"options": (_NODES, _BACKEND, _REASON, *COMMON)},
    examples=("jobd node dead node17 --reason 'powered off'",),
)
def dead(args: Args) -> int:
    """Vouch that nothing runs on these nodes any more.

    jobd stops waiting to hear from them, and may then retry their jobs and remove
    their directories. Make sure first: power the node off.
    """
    names = _names(args, "node")
    backend = choose(args.backend, " with --backend", _has_nodes_of_its_own)
    body = {"names": names, "reason": args.reason, "dry_run": args.dry_run}
    results = manage(backend, "nodes/dead", body)
    if not (args.json or args.dry_run):
        idle = "" if results else ", though no job of jobd's is there"
        _print_done("node", names, backend, f"declared dead{idle}")
    return report(args, results, "taken to have stopped")


@Command(
    usage="[OPTIONS] QUEUE...",
    options={"options": (_QUEUES, _BACKEND, _REASON)},
    examples=("jobd queue drain long",),
)
def drain_queues(args: Args) -> int:
    """Have the batch system start nothing from queues."""
    return _pass_on(args, "queue", "drain", "drained", args.reason)


@Command(
    usage="[OPTIONS] QUEUE...",
    options={"options": (_QUEUES, _BACKEND)},
    examples=("jobd queue resume long",),
)
def resume_queues(args: Args) -> int:
    """Let drained queues start jobs again."""
    return _pass_on(args, "queue", "resume", "resumed")


def _pass_on(args: Args, noun: str, verb: str, done: str, reason: str | None = None) -> Exit:
    names = _names(args, noun)
    backend = choose(args.backend, " with --backend", lambda each: f"{verb}-{noun}" in each["can"])
    manage(backend, f"{noun}s/{verb}", {"names": names, "reason": reason})
    _print_done(noun, names, backend, done)
    return Exit.DONE


def _has_nodes_of_its_own(backend: Json) -> bool:
    return backend["driver"] != "local" and not backend.get("workers")


def _names(args: Args, noun: str) -> list[str]:
    names = [name for word in args.names for name in word.split(",")]
    if not names or not all(names):
        raise Failure(f"name each {noun}; an empty name or list never means all of them")
    return names


def _print_done(noun: str, names: list[str], backend: str, done: str) -> None:
    print_line(f"{noun}{'s' * (len(names) > 1)} {', '.join(names)} of {backend}: {done}")
