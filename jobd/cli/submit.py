"""`jobd submit`, and the sending of jobs, which `jobd run` shares."""

from jobd.cli import spec_files, spec_options
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import Daemon, connect, connect_patiently, start_daemon
from jobd.cli.output import print_json, print_json_array, say
from jobd.client import batches
from jobd.client.connection import Json, ReplyLost, Unreachable
from jobd.client.steps import run
from jobd.wire.errors import JobdError

_RETRY_SECONDS = 60


@Command(
    usage="[OPTIONS] [--] PROGRAM [ARG...]\n"
    "[OPTIONS] --script FILE [-- ARG...]\n"
    "[OPTIONS] --from FILE",
    options={
        "the job": (*spec_options.JOB, JSON),
        "many jobs": (
            Option("--array", "RANGE", "a job for each $JOBD_INDEX in 1-100[:STEP][%LIMIT]"),
            Option("--from", "FILE", "JSON Lines of specs, stored all or none; - is stdin"),
        ),
        **spec_options.GROUPS,
    },
    examples=(
        "jobd submit --cpus 4 --memory 8G --time-limit 2h -- ./simulate --steps 1000",
        "jobd submit --array 1-100%10 --stdout 'frame-{index}.log' --script render.sh",
        "jobd submit --label sweep=3 --from jobs.jsonl",
    ),
    takes_program=True,
)
def submit(args: Args) -> int:
    """Submit a job and print its id.

    The job runs in your current directory, with your environment, umask, limits and
    group. The id is printed once the job is safely stored: a range for an array, and
    with --from, a line for each spec. The other options are then defaults for the
    file's specs.
    """
    source = getattr(args, "from")
    given = spec_options.given_fields(args)
    if args.array is not None:
        given["array"] = args.array
    receipt = (
        send(single_job(args, given), args.script)
        if source is None
        else _send_file(source, args, given)
    )

    if receipt["plans"]:
        from jobd.cli.show import print_plans

        print_json(receipt["plans"]) if args.json else print_plans(receipt["plans"])
    elif args.json:
        jobs = connect().jobs({"ids": ",".join(receipt["ids"])})
        print_json_array(jobs) if source or args.array else print_json(next(jobs))
    else:
        print("\n".join(receipt["ids"]))
    return Exit.DONE


def single_job(args: Args, given: Json) -> Json:
    """Returns the batch for the program or script on the command line."""
    if not args.command and args.script is None and args.application is None:
        raise Failure("say what to run: a program after the options, or --script FILE")
    is_program = args.script is None and args.application is None
    if is_program and (advice := spec_files.advice_on(args.command[0])):
        say(advice)
    return {"defaults": _defaults(args, given), "jobs": [{"command": args.command}]}


def send(batch: Json, script: str | None) -> Json:
    """Submits the batch, passes on the daemon's notices, and returns its receipt."""
    try:
        receipt = _post(connect(), batch, repeatable=False)
    except ReplyLost as error:
        receipt = _send_again(batch, error)
    except JobdError as error:
        if script is not None and error.message.startswith("script: line "):
            error.message = error.message.replace("script:", f"{spec_files.label(script)},", 1)
        raise
    for notice in receipt["notices"]:
        say(notice)
    return receipt


def _post(daemon: Daemon, batch: Json, repeatable: bool) -> Json:
    daemon.link.start_daemon = start_daemon
    return run(batches.send(daemon.link, dict, batch, say, repeatable=repeatable))


def _send_again(batch: Json, lost: ReplyLost) -> Json:
    unknown = f"{lost.message}, so it is unknown whether the submission was stored"
    if not all("key" in job or "key" in batch["defaults"] for job in batch["jobs"]):
        advice = "look at `jobd list --all` before trying again (--key makes that safe)"
        raise Failure(f"{unknown}; {advice}", Exit.UNREACHABLE)
    try:
        return _post(connect_patiently(_RETRY_SECONDS, must_be_up=False), batch, repeatable=True)
    except (Unreachable, TimeoutError, Failure):
        raise Failure(f"{unknown}; it is safe to repeat with its key", Exit.UNREACHABLE) from None


def _defaults(args: Args, given: Json) -> Json:
    script = {} if args.script is None else spec_files.read_script(args.script)
    if "name" in given:
        script.pop("script_name", None)  # Or a name that is the file's would give way.
    return script | spec_options.as_defaults(given)


def _send_file(source: str, args: Args, given: Json) -> Json:
    if args.command:
        raise Failure(f"with --from, commands come from the file; {args.command[0]!r} is extra")
    if source == args.script == "-":
        raise Failure("--from and --script cannot both read standard input")
    key = given.pop("key", None)
    defaults, specs = _defaults(args, given), spec_files.read_specs(source)

    def place(item: int) -> str:
        return f"{spec_files.label(source)}, line {specs[item][0]}"

    jobs = []
    for item, (_, spec) in enumerate(specs):
        # A key names one spec, so the file's key is numbered for each.
        keyed = spec if key is None else {"key": f"{key}/{item + 1}"} | spec
        try:
            jobs.append(spec_options.over_defaults(keyed, given))
        except Failure as error:
            raise Failure(f"{place(item)}: {error}") from None
    try:
        return send({"defaults": defaults, "jobs": jobs}, args.script)
    except JobdError as error:
        if error.item is None:
            raise
        raise JobdError(error.code, f"{place(error.item)}: {error.message}") from None
