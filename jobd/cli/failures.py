"""`jobd failures`, and the last errors that `wait` and `show` give."""

import sys

from jobd.cli.command import JSON, Args, Command, Exit
from jobd.cli.connect import Daemon, connect
from jobd.cli.output import print_json_array, print_line, say
from jobd.cli.selection import SELECTORS, nothing_matched, selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.failures import grouped
from jobd.client.steps import iterate
from jobd.wire.errors import Code, JobdError
from jobd.wire.excerpts import last_lines
from jobd.wire.limits import LOG_PART
from jobd.wire.units import format_ids

_GROUPS_ON_A_TERMINAL = 20
_SPANS_PER_WORD = 5000  # The kernel refuses an argument of more than 128 KiB.


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": (JSON,), "which jobs": SELECTORS},
    examples=("jobd failures", "jobd failures 4-203", "jobd failures --label sweep=3 --json"),
)
def failures(args: Args) -> int:
    """Group failed jobs by what went wrong.

    The jobs in a group have the same reason, exit code and last line of standard
    error, apart from its numbers. The largest group comes first. Unless you give ids,
    a failure is left out once a later job has been submitted to do the same, as by
    --resume.
    """
    select, daemon = selector(args), connect()
    pages = [*iterate(paging.pages(daemon.link, "/v1/failures", "failures", select))]
    groups = grouped(job for page in pages for job in page["failures"])
    replaced = sum(page["replaced"] for page in pages)
    if args.json:
        print_json_array(groups)
    else:
        _print_groups(groups)
    if len(groups) > 1 and not select and not args.json:
        say("some may be old, and mended by another command; choose with ids, or with --since 1h")
    if not groups and select and not daemon.progress(select)["ids"]:
        return nothing_matched(select)
    if not groups and not args.json:
        but = f", apart from {replaced:,} that later jobs have replaced" if replaced else ""
        say(f"no failed jobs{but}")
    return Exit.DONE


def _print_groups(groups: list[Json]) -> None:
    most = _GROUPS_ON_A_TERMINAL if sys.stdout.isatty() else len(groups)
    for number, group in enumerate(groups[:most]):
        if number:
            print()
        message = f": {group['message']}" if group["message"] else ""
        print_line(f"{group['count']:,} failed ({group['reason']}){message}")
        if group["last_line"]:
            print_line(quoted(group["last_line"]))
            if group["lines_differ"]:
                print_line("  and the same line with other numbers")
        elif group["unreadable"]:
            print_line(f"  {group['unreadable']}")
        spans = group["ids"].split(",")
        starts = range(0, len(spans), _SPANS_PER_WORD)
        print("  ids:", *(",".join(spans[at : at + _SPANS_PER_WORD]) for at in starts))
    if rest := groups[most:]:
        jobs = sum(group["count"] for group in rest)
        say(f"and {jobs:,} more that failed in other ways; pipe this to `less` to see them all")


def quoted(line: str) -> str:
    """Sets a job's words apart from jobd's own."""
    return f"  | {line.expandtabs()}"


def last_errors(
    daemon: Daemon, jobs: list[int], count: int, seconds: float
) -> dict[int, list[str]]:
    """Each job's lines to print. They are an extra, so trouble here never fails a command."""
    query = {"ids": format_ids(jobs), "stream": "stderr", "within": LOG_PART}
    try:
        parts = daemon.get("/v1/logs", query, seconds)["logs"]
    except (JobdError, TimeoutError) as error:
        if isinstance(error, JobdError) and error.code is Code.NOT_FOUND:
            return {}  # An older daemon has no such route.
        return {jobs[0]: [f"  not read in time; try `jobd logs --stderr {jobs[0]}`"]}
    return {
        part["id"]: [f"  {part['error']}"]
        if part["error"]
        else [*map(quoted, last_lines(paging.data_of(part), count))]
        for part in parts
    }
