"""Changing the terms on which jobs run: their resources, and their place in the order."""

from jobd.cli.changes import COMMON, YES, Change
from jobd.cli.command import Args, Command, Exit, Failure, Option, integer, pair
from jobd.cli.connect import connect
from jobd.cli.output import name_jobs, print_json_array, print_line
from jobd.cli.selection import SELECTORS, required_selector
from jobd.client.connection import Json, quote
from jobd.wire.units import parse_ids

_RESOURCES = (
    Option("--cpus", "N", "CPUs on each node, or for each of the job's tasks", integer),
    Option("--memory", "SIZE", "memory on each node, such as 512M or 4G"),
    Option("--gpus", "N", "GPUs on each node", integer),
    Option("--time-limit", "T", "a new time limit"),
    Option("--add-time", "T", "add this to the time limit"),
    Option("--queue", "NAME", "move it to this queue"),
    Option("--account", "NAME", "charge this account"),
)
_AFRESH = (
    Option("--refresh", None, "with its script, inputs and your environment as they are now"),
    Option("--env", "K=V", "with this variable set; may be repeated", pair, many=True),
    Option("--to", "BACKEND", "on this backend"),
)
# Here --queue and --account say what is to be, so as filters they go by other names.
_SELECTORS = (
    *(option for option in SELECTORS if option.name not in ("queue", "account")),
    Option("--from-queue", "NAME", "in this queue"),
    Option("--from-account", "NAME", "charged to this account"),
)


def _resizing(operation: str, args: Args, backend: str | None = None) -> tuple[Change, Json]:
    resources = {option.name: getattr(args, option.name) for option in _RESOURCES}
    filters = {"queue": args.from_queue, "account": args.from_account}
    # Whoever meant one of these as a filter is about to change far more jobs than intended.
    moves = [f"{name} {resources[name]}" for name in filters if resources[name]]
    moves += [f"backend {backend}"] if backend else []
    verb = f"move to {' and '.join(moves)}, and {operation}" if moves else None
    change = Change(operation, Args(**vars(args) | filters), verb)
    return change, resources | {"ask_first": bool(moves) and not args.yes}


def _afresh(args: Args) -> Json:
    """Only what was asked for is sent, since an older daemon knows none of these."""
    options = {"refresh": args.refresh, "env": dict(args.env or ()), "to": args.to}
    given = {name: value for name, value in options.items() if value}
    if args.refresh:
        from jobd.cli import outlook, spec_options

        if not outlook.is_far():
            outlook.daemon()  # This raises if it could not tell.
            given["base_env"] = spec_options.environment()
    return given


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (YES, *COMMON),
        "how to run them": _AFRESH,
        "new resources": _RESOURCES,
        "which jobs": _SELECTORS,
    },
    examples=(
        "jobd retry 7 --memory 16G",
        "jobd retry --state failed --label sweep=3 --refresh",
        "jobd retry 7 --env DEBUG=1 --to local",
    ),
)
def retry(args: Args) -> int:
    """Run ended jobs again.

    Each keeps its id, and its earlier output. Jobs that failed only because they
    depended on these are reopened too, with their resources as they were. A job
    runs with the script, inputs and environment that it had before, unless you say
    --refresh. With --refresh, --env or --to, it is checked as a new job would be.
    """
    if args.to == "":
        raise Failure("--to is empty")
    change, resources = _resizing("retry", args, args.to)
    daemon = connect()
    ids = daemon.progress(change.select)["ids"]
    chosen = {job for span in (parse_ids(ids) if ids else ()) for job in span}
    change.request(daemon, **resources, **_afresh(args))
    accepted = change.accepted()
    if not args.dry_run and (retried := [job for job in accepted if job in chosen]):
        change.tell(f"{name_jobs(retried)}: will run again")
    status = change.finish()
    if dependents := [job for job in accepted if job not in chosen]:
        reopened = "would be reopened" if args.dry_run else "reopened"
        change.tell(f"{name_jobs(dependents)}: {reopened}, having failed for a dependency")
    return status


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (YES, *COMMON),
        "what to change": (
            *_RESOURCES,
            Option("--priority", "N", "a new priority; higher goes first", integer),
            Option("--adjust-priority", "N", "add this to the priority", integer),
            Option("--preemptible", None, "let it make way for higher priorities"),
            Option("--no-preemptible", None, "do not let it make way"),
            Option("--attr", "K=V", "set an attribute; an empty value removes it", pair, many=True),
            Option("--native", "K=V", "a setting, by the batch system's name", pair, many=True),
        ),
        "which jobs": _SELECTORS,
    },
    examples=("jobd modify 7 --add-time 2h", "jobd modify --label sweep=3 --adjust-priority -5"),
)
def modify(args: Args) -> int:
    """Change jobs' resources, priority or attributes.

    What can be changed in a job that has started depends on its backend.
    """
    if args.preemptible and args.no_preemptible:
        raise Failure("give --preemptible or --no-preemptible, not both")
    change, resources = _resizing("modify", args)
    change.request(
        connect(),
        **resources,
        priority=args.priority,
        adjust_priority=args.adjust_priority,
        preemptible=args.preemptible if args.preemptible or args.no_preemptible else None,
        attrs=dict(args.attr or ()),
        native=dict(args.native or ()),
    )
    return change.finish("{}: modified")


@Command(
    usage="[OPTIONS] [ID...]\n[OPTIONS] --user USER",
    options={
        "options": (Option("--off", None, "stop favoring them"), *COMMON),
        "which jobs": SELECTORS,
    },
    examples=("jobd favor 7", "jobd favor --off --user ada"),
)
def favor(args: Args) -> int:
    """Put jobs, or a user, ahead of all others.

    For administrators. With --user and no other selector it is the user who is
    favored, so that it holds for later jobs too.
    """
    verb, done = ("unfavor", "no longer favored") if args.off else ("favor", "favored")
    if required_selector(args).keys() != {"user"}:
        change = Change("favor", args, verb)
        change.request(connect(), off=args.off)
        return change.finish(f"{{}}: {done}")
    if not args.dry_run:
        connect().post(f"/v1/users/{quote(args.user)}/favor", {"off": args.off})
    if args.json:
        print_json_array([])
    else:
        print_line(
            f"would {verb} user {args.user}" if args.dry_run else f"user {args.user}: {done}"
        )
    return Exit.DONE


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (Option("--node", "NODE", "on this node; may be repeated", many=True), *COMMON),
        "which jobs": SELECTORS,
    },
    examples=("jobd start 7", "jobd start 7 --node node17 --node node18"),
)
def start(args: Args) -> int:
    """Start waiting jobs now, ahead of the scheduler.

    For administrators, on a backend that can.
    """
    change = Change("start", args)
    change.request(connect(), nodes=args.node or [])
    return change.finish("{}: told to start")
