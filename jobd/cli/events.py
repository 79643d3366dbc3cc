"""`jobd history` and `jobd events`: two views of the one event log."""

import json

from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option, integer
from jobd.cli.connect import connect, connect_patiently
from jobd.cli.output import local_time, pairs, print_json_array, print_line, print_table, why
from jobd.cli.selection import ONE_JOB, SELECTORS, selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.steps import iterate
from jobd.wire.errors import Code, JobdError


@Command(usage="[--json] ID", options={"options": (ONE_JOB, JSON)}, examples=("jobd history 7",))
def history(args: Args) -> int:
    """Show what has happened to one job, and why."""
    found = iterate(paging.events(connect().link, f"/v1/jobs/{args.id}/events", {}))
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
            Option("--management", None, "the audit trail instead: who did what, and the result"),
            Option("--json", None, "print a JSON object on each line"),
        ),
        "which jobs": SELECTORS,
    },
    examples=(
        "jobd events -f --label sweep=3",
        "jobd events --json --after 1200",
        "jobd events --management",
    ),
)
def events(args: Args) -> int:
    """Print the numbered log of changes to jobs.

    Following has no gap or repeat, even if the daemon restarts. To carry on later,
    pass the last number that you saw to --after.
    """
    select, after = selector(args), args.after or 0
    if args.management and select:
        raise Failure("--management takes no ids or filters")
    link = (connect_patiently() if args.follow else connect()).link
    route = "/v1/audit" if args.management else "/v1/events"
    try:
        for event in iterate(paging.events(link, route, select, after, args.follow)):
            print_line(json.dumps(event) if args.json else _line(event))
            after = event["seq"]
    except JobdError as error:
        if error.code is not Code.EXPIRED:
            raise
        gap = f"so going on after number {after} would leave a gap" if after else "unread"
        advice = "`jobd list --all` has the jobs as they are, and without --after this prints"
        raise Failure(f"{error.message}, {gap}; {advice} what is left", Exit.FAILED) from None
    return Exit.DONE


def what_was_done(management: Json) -> str:
    """Such as "hook disable quota (enabled: true -> false)"."""

    def setting(attrib: Json) -> str:
        name = ".".join(filter(None, (attrib["name"], attrib["resource"])))
        old, new = attrib["old_value"], attrib["value"] or "unset"
        return f"{name}: {new}" if old in (None, new) else f"{name}: {old} -> {new}"

    what = f"{management['operation']} {management['objname']}".rstrip()
    settings = ", ".join(map(setting, management["attribs"]))
    return f"{what} ({settings})" if settings else what


def _outcome(management: Json) -> str:
    from jobd.wire.management import ReplyCode

    result = ReplyCode(management["reply_code"]).name.lower().replace("_", "-")
    if management["reply_auxcode"]:
        result += f", {management['reply_auxcode']:,} refused"
    return ": ".join(filter(None, (result, management["reply_text"])))


def _line(event: Json) -> str:
    # Fixed widths, since the widest row of a stream is not known until it ends.
    start = f"{event['seq']:<6} {local_time(event['at'])}"
    if done := event["management"]:
        return f"{start}  {done['requestor']:<10} {what_was_done(done)}: {_outcome(done)}"
    return f"{start}  job {event['job']:<6} {event['state']:<10}  {_detail(event)}".rstrip()


def _detail(event: Json) -> str:
    if event["attrs"]:
        return pairs(event["attrs"])
    return why(event) or ("" if event["kind"] == "state" else event["kind"])
