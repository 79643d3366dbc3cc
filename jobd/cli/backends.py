"""`jobd backend`: holding back, and letting go of, all of jobd's jobs on one backend."""

from collections.abc import Callable

from jobd.cli.changes import COMMON, report_refusals
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect
from jobd.cli.control import GRACE
from jobd.cli.output import name_jobs, print_json_array, print_line, print_table, say, tally
from jobd.client.connection import Json, quote
from jobd.wire.units import format_duration

_NAME = Option("backend", "BACKEND", "its name, if there are several", optional=True)
_QUEUES = Option("--queue", "NAME", "only for this queue; may be repeated", many=True)


def choose(name: str | None, how: str, fits: Callable[[Json], bool] = bool) -> str:
    """Returns the backend that was named, or else the only one that can be meant."""
    if name == "":
        raise Failure("the backend's name is empty")
    if name is not None:
        return name
    every = connect().get_list("/v1/backends")
    names = [str(backend["name"]) for backend in [*filter(fits, every)] or every]
    if len(names) != 1:
        raise Failure(f"say which backend{how}: {', '.join(names)}")
    return names[0]


def manage(backend: str, route: str, body: Json) -> list[Json]:
    """Asks for an operation on a backend, and returns the results of the jobs that it touched."""
    answer = connect().post(f"/v1/backends/{quote(backend)}/{route}", body)
    for notice in answer.get("notices", ()):
        say(notice)
    return list(answer["results"])


def print_backends(backends: list[Json], former: Json | None = None) -> None:
    """`former` has the counts of those that are no longer configured, by name."""

    def row(backend: Json) -> list[object]:
        jobs = tally(backend["jobs"]) or "none"
        notes = (jobs, _workers(backend.get("workers")), _restraints(backend), backend["message"])
        return [
            backend["name"],
            backend["driver"] + _where(backend.get("link")),
            "down" if not backend["up"] else _state(backend["restraints"]),
            f"{format_duration(round(backend['listing_age_seconds']))} ago",
            "; ".join(filter(None, notes)),
        ]

    gone = [[name, None, "former", None, tally(jobs)] for name, jobs in (former or {}).items()]
    print_table(["BACKEND", "DRIVER", "STATE", "LISTED", "JOBS"], [*map(row, backends), *gone])


def _where(link: Json | None) -> str:
    return f" via {link['host'] or ','.join(link['hosts'])}" if link else ""


def _workers(workers: Json | None) -> str | None:
    if not workers:
        return None
    text = f"{workers['running']} of {workers['max_workers']} workers on {workers['on']}"
    text += f", {workers['cpus_used']}/{workers['cpus']} CPUs in use" if workers["cpus"] else ""
    return text + (f", {workers['queued']} more queued" if workers["queued"] else "")


def _state(held: Json) -> str:
    return "suspended" if held["suspended"] else "drained" if any(held.values()) else "up"


def _restraints(backend: Json) -> str:
    held = backend["restraints"]
    notes = ["its jobs are suspended"] * held["suspended"]
    for key, what in (("starts", "starts no jobs"), ("intake", "takes no jobs")):
        if queues := held[key]:
            notes.append(what if "*" in queues else f"{what} for {', '.join(queues)}")
    return "; ".join(notes)


def report(args: Args, results: list[Json], done: str) -> Exit:
    """Reports on the jobs that an operation touched, or would have."""
    if args.json:
        print_json_array(results)
    elif accepted := [result["id"] for result in results if not result["error"]]:
        print_line(f"{name_jobs(accepted)}: {'would be ' * args.dry_run}{done}")
    elif args.dry_run:
        print_line(f"no job would be {done}")
    return report_refusals(results)


def _sweep(args: Args, verb: str, body: Json, done: str) -> Exit:
    name = choose(args.backend, "")
    status = report(args, manage(name, verb, body | {"dry_run": args.dry_run}), done)
    if not (args.json or args.dry_run):
        _print_standing(name)
    return status


def _print_standing(name: str) -> None:
    for backend in connect().get_list("/v1/backends"):
        if backend["name"] == name:
            print_line(f"backend {name}: {_restraints(backend) or 'takes and starts jobs'}")


@Command(usage="[--json]", options={"options": (JSON,)}, examples=("jobd backend list",))
def list_backends(args: Args) -> int:
    """List the backends, with their jobs and drains."""
    backends = connect().get_list("/v1/backends")
    print_json_array(backends) if args.json else print_backends(backends)
    return Exit.DONE


@Command(
    usage="[OPTIONS] [BACKEND]",
    options={
        "options": (
            _NAME,
            Option("--starts", None, "start no more jobs (the default)"),
            Option("--intake", None, "refuse submissions; add --starts for both"),
            _QUEUES,
            JSON,
        )
    },
    examples=("jobd backend drain cluster", "jobd backend drain cluster --intake --queue long"),
)
def drain(args: Args) -> int:
    """Stop starting jobs on a backend, or taking them.

    Running jobs carry on. It lasts, across restarts, until `jobd backend resume`.
    """
    name = choose(args.backend, "")
    body = {"starts": args.starts or not args.intake, "intake": args.intake}
    results = manage(name, "drain", body | {"queues": args.queue or []})
    print_json_array(results) if args.json else _print_standing(name)
    return Exit.DONE


@Command(
    usage="[OPTIONS] [BACKEND]",
    options={"options": (_NAME, GRACE, *COMMON)},
    examples=("jobd backend flush cluster --grace 5m",),
)
def flush(args: Args) -> int:
    """Drain a backend, and give its running jobs notice.

    They wait, and run again after `jobd backend resume`.
    """
    return _sweep(args, "flush", {"grace": args.grace}, "given notice")


@Command(
    usage="[OPTIONS] [BACKEND]",
    options={"options": (_NAME, *COMMON)},
    examples=("jobd backend suspend cluster",),
)
def suspend(args: Args) -> int:
    """Freeze a backend's running jobs, and start no others."""
    return _sweep(args, "suspend", {}, "told to suspend")


@Command(
    usage="[OPTIONS] [BACKEND]",
    options={"options": (_NAME, _QUEUES, *COMMON)},
    examples=("jobd backend resume cluster",),
)
def resume(args: Args) -> int:
    """Undo a drain, flush or suspension."""
    return _sweep(args, "resume", {"queues": args.queue or []}, "told to resume")


@Command(
    usage="[OPTIONS] [BACKEND] OPERATION --host HOST...\n[OPTIONS] [BACKEND] OPERATION --all-hosts",
    options={
        "options": (
            _NAME,
            Option("operation", "OPERATION", "such as LoadLeveler's reconfig"),
            Option("--host", "HOST", "on this host; may be repeated", many=True),
            Option("--all-hosts", None, "on every host"),
            _QUEUES,
        )
    },
    examples=("jobd backend native cluster reconfig --host node17",),
)
def native(args: Args) -> int:
    """Run one of the batch system's own operations on its hosts."""
    if bool(args.host) == args.all_hosts:
        raise Failure("name the hosts with --host, or give --all-hosts; not both or neither")
    name = choose(args.backend, "", lambda backend: "native" in backend["can"])
    hosts = {"hosts": args.host or [], "all_hosts": args.all_hosts}
    manage(name, "native", {"operation": args.operation, "queues": args.queue or []} | hosts)
    print_line(f"backend {name}: {args.operation} on {', '.join(args.host or ['all hosts'])}")
    return Exit.DONE
