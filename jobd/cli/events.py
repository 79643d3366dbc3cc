"""`jobd history` and `jobd events`: two views of the one event log."""

import json

from jobd.cli.command import JSON, Args, Command, Exit, Option, integer
from jobd.cli.connect import connect, connect_patiently
from jobd.cli.output import local_time, print_json_array, print_line, print_table, why
from jobd.cli.selection import ONE_JOB, SELECTORS, selector
from jobd.client import paging
from jobd.client.connection import Json


@Command(usage="[--json] ID", options={"options": (ONE_JOB, JSON)}, examples=("jobd history 7",))
def history(args: Args) -> int:
    """Show what has happened to one job, and why."""
    found = paging.history(connect(), args.id)
    if args.json:
        print_json_array(found)
    else:
        rows = ([local_time(e["at"]), e["attempt"], e["state"], _detail(e)] for e in found)
        print_table(["TIME", "ATTEMPT", "STATE", "DETAIL"], rows)
    return Exit.DONE


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option("-f --follow", None, "go on printing events as they happen"),
            Option("--after", "N", "start after the event with this number", integer),
            Option("--json", None, "print a JSON object on each line"),
        ),
        "which jobs": SELECTORS,
    },
    examples=("jobd events -f --label sweep=3", "jobd events --json --after 1200"),
)
def events(args: Args) -> int:
    """Print the numbered log of changes to jobs.

    Following has no gap or repeat, even if the daemon restarts. To carry on later,
    pass the last number that you saw to --after.
    """
    connection = connect()
    if args.follow:
        connection = connect_patiently()
        connection.insist_on_daemon()
    for event in paging.events(connection, selector(args), args.after, args.follow):
        print_line(json.dumps(event) if args.json else _line(event))
    return Exit.DONE


def _line(event: Json) -> str:
    # Fixed widths, since the widest row of a stream is not known until it ends.
    start = f"{event['seq']:<6} {local_time(event['at'])}  job {event['job']:<6}"
    return f"{start} {event['state']:<10}  {_detail(event)}".rstrip()


def _detail(event: Json) -> str:
    return why(event) or ("" if event["kind"] == "state" else event["kind"])
