"""`jobd submit`, and the sending of jobs, which `jobd run` shares."""

import gc
import re
import sys
from collections.abc import Iterable

from jobd.cli import outlook, spec_files, spec_options
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import Daemon, connect, connect_patiently
from jobd.cli.output import print_json, print_json_array, print_line, say
from jobd.client import batches
from jobd.client.connection import Json, ReplyLost, Unreachable
from jobd.client.steps import run
from jobd.wire.errors import JobdError
from jobd.wire.units import format_in_order, parse_ids

_RETRY_SECONDS = 60
_OTHER_SPEC = r"(?<=^creates: )item ([0-9]+)"
_KINDS = {"done": "done", "again": "to run again", "new": "new", "live": "still live"}


@Command(
    usage="[OPTIONS] [--] PROGRAM [ARG...]\n"
    "[OPTIONS] --script FILE [-- ARG...]\n"
    "[OPTIONS] --shell TEXT\n"
    "[OPTIONS] --from FILE",
    options={
        "the job": (*spec_options.JOB, JSON),
        "many jobs": (
            Option("--each", "FILE", "a job for each row of a .csv or .tsv, or else each line"),
            Option("--from", "FILE", "JSON Lines of specs, stored all or none; - is stdin"),
            *spec_options.MANY,
        ),
        **spec_options.GROUPS,
    },
    examples=(
        "jobd submit --cpus 4 --memory 8G --time-limit 2h -- ./simulate --steps 1000",
        "jobd submit --array 1-100%10 --stdout 'frame-{index}.log' --script render.sh",
        "jobd submit --each samples.csv --resume --creates 'out/{sample}.json' -- ./fit {path}",
        "jobd submit --each files.txt --max-running 4 --shell 'wc {line} > {line.stem}.n'",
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

    With --each, {COLUMN} stands for a row's cell, {line} for a plain line and {index}
    for the row's number; {COLUMN.name}, .stem and .parent are parts of a path, and
    {{word}} is literal. With --each or --resume, all ids are printed as one word.
    """
    source = getattr(args, "from")
    given = spec_options.given_fields(args)
    lines: list[int] = []
    if args.each is not None:
        receipt, lines = _send_rows(args.each, args, given)
    elif source is not None:
        receipt, lines = _send_file(source, args, given)
    else:
        receipt = send(single_job(args, given), args.script)

    ids = (job for text in receipt["ids"] for span in parse_ids(text) for job in span)
    if not receipt["ids"]:
        from jobd.cli.show import print_plans

        print_json(receipt["plans"]) if args.json else print_plans(receipt["plans"])
    elif args.json:
        jobs = connect().jobs({"ids": format_in_order(ids)})
        print_json_array(jobs) if lines or args.array else print_json(next(jobs))
    elif args.each is not None or args.resume:
        print(format_in_order(ids))
    else:
        print("\n".join(receipt["ids"]))
    if resumed := receipt.get("resumed"):
        _report(resumed, lines, args.json)
    return Exit.DONE


def single_job(args: Args, given: Json) -> Json:
    """Returns the batch for the program or script on the command line."""
    _check_program(args, given)
    return {"defaults": _defaults(args, given), "jobs": [{"command": args.command}]}


def _check_program(args: Args, given: Json) -> None:
    is_program = args.script is None and args.application is None and args.shell is None
    if not args.command:
        if is_program:
            raise Failure(
                "say what to run: a program after the options, --shell TEXT or --script FILE"
            )
        return
    first = args.command[0]
    waits = [name for name in spec_options.DEPENDENCIES if name in given]
    follows_dashes = sys.argv[-len(args.command) - 1 :][0] == "--"
    if waits and not follows_dashes and re.fullmatch("[0-9][0-9,-]*", first):
        option = f"--{waits[0].replace('_', '-')}"
        advice = f'{option} takes one word, so quote several ids, as in {option} "$ids"'
        if is_program:
            raise Failure(f"{first} looks like a job's id, and not a program; {advice}")
        say(f"{first} is taken as an argument of the job; {advice}")
    if args.shell is not None and "$" not in args.shell:
        raise Failure(f"--shell takes one word, so quote the command line; {first!r} is extra")
    if is_program and (advice_on_program := spec_files.advice_on(first)):
        say(advice_on_program)


def _report(resumed: Json, lines: list[int], keep_off_stdout: bool) -> None:
    """Says what --resume found, and after a dry run, why."""
    for each in resumed.get("decisions", ()):
        place = [f"line {lines[each['item']]}"] if lines else []
        place += [] if each["index"] is None else [f"index {each['index']}"]
        verdict = f"{_KINDS[each['kind']]}: {each['why']}"
        verdict = f"{', '.join(place)}: {verdict}" if place else verdict
        say(verdict) if keep_off_stdout else print_line(verdict)
    shown = [kind for kind in _KINDS if kind != "live" or resumed.get(kind)]
    say(", ".join(f"{resumed.get(kind, 0)} {_KINDS[kind]}" for kind in shown))


def send(batch: Json, script: str | None) -> Json:
    """Submits the batch, passes on the daemon's notices, and returns its receipt."""
    try:
        receipt = _post(outlook.daemon(), batch, repeatable=False)
    except ReplyLost as error:
        receipt = _send_again(batch, error)
    except JobdError as error:
        if script is not None and error.message.startswith("script: line "):
            error.message = error.message.replace("script:", f"{spec_files.label(script)},", 1)
        raise
    for notice in receipt["notices"]:
        say(notice)
    specs = (batch["defaults"], *batch["jobs"])
    if outlook.is_far() and receipt["ids"] and any(spec.get("creates") for spec in specs):
        first = re.split("[-,]", receipt["ids"][0])[0]
        say(f"results stay on the daemon's side; `jobd fetch {first}` copies that job's here")
    return receipt


def _post(daemon: Daemon, batch: Json, repeatable: bool) -> Json:
    return run(batches.send(daemon.link, dict, batch, say, repeatable=repeatable))


def _send_again(batch: Json, lost: ReplyLost) -> Json:
    unknown = f"{lost.message}, so it is unknown whether the submission was stored"
    specs = (batch["defaults"] | job for job in batch["jobs"])
    if not all("key" in spec or spec.get("resume") for spec in specs):
        advice = "look at `jobd list --all` before trying again (--key makes that safe)"
        raise Failure(f"{unknown}; {advice}", Exit.UNREACHABLE)
    try:
        return _post(connect_patiently(_RETRY_SECONDS, must_be_up=False), batch, repeatable=True)
    except (Unreachable, TimeoutError, Failure):
        how = "--resume" if batch["defaults"].get("resume") else "its key"
        raise Failure(f"{unknown}; it is safe to repeat with {how}", Exit.UNREACHABLE) from None


def _defaults(args: Args, given: Json) -> Json:
    script: Json = {}
    if args.script is not None:
        script = spec_files.read_script(args.script) | spec_options.script_path(args.script)
    if "name" in given:
        script.pop("script_name", None)  # Or a name that is the file's would give way.
    return script | spec_options.as_defaults(given)


def _send_rows(source: str, args: Args, given: Json) -> tuple[Json, list[int]]:
    from jobd.cli import sweep

    if args.array is not None or getattr(args, "from") is not None:
        raise Failure("--each makes a job for each row, so it cannot go with --array or --from")
    if source == args.script == "-":
        raise Failure("--each and --script cannot both read standard input")
    _check_program(args, given)
    shared, specs = sweep.read(source, given | {"command": args.command})
    return _send_specs(source, specs, args, shared)


def _send_file(source: str, args: Args, given: Json) -> tuple[Json, list[int]]:
    if args.command:
        raise Failure(f"with --from, commands come from the file; {args.command[0]!r} is extra")
    if source == args.script == "-":
        raise Failure("--from and --script cannot both read standard input")
    return _send_specs(source, spec_files.read_specs(source), args, given)


def _send_specs(
    source: str, specs: Iterable[tuple[int, Json]], args: Args, given: Json
) -> tuple[Json, list[int]]:
    """Returns the receipt, and the line of each spec."""
    gc.disable()  # Specs have no cycles, and searching them takes a quarter of the time.
    key = given.pop("key", None)
    defaults, name = _defaults(args, given), spec_files.label(source)
    jobs, lines, has_advised = [], [], False
    for line, spec in specs:
        lines.append(line)
        if key is not None:  # A key names one spec, so the file's key is numbered for each.
            spec = {"key": f"{key}/{len(lines)}"} | spec
        if "script" in spec:
            defaults.pop("script_path", None)  # Or a retry would read another script's file.
        try:
            if (advice := spec_files.advice_on_script(spec.get("script"))) and not has_advised:
                say(f"{name}, line {line}: {advice}")
                has_advised = True
            jobs.append(spec_options.over_defaults(spec, given))
        except Failure as error:
            raise Failure(f"{name}, line {line}: {error}") from None
    try:
        return send({"defaults": defaults, "jobs": jobs}, args.script), lines
    except JobdError as error:
        if error.item is None:
            raise
        cause = re.sub(_OTHER_SPEC, lambda found: f"line {lines[int(found[1])]}", error.message)
        raise JobdError(error.code, f"{name}, line {lines[error.item]}: {cause}") from None
