"""`jobd wait`, and the waiting that `jobd cancel` shares."""

import sys

from jobd.cli.command import JSON, TIMEOUT, Args, Command, Exit
from jobd.cli.connect import connect_patiently
from jobd.cli.output import describe, print_json_array, say, tally
from jobd.cli.selection import SELECTORS, nothing_matched, required_selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.patience import PatientConnection
from jobd.wire.states import FINAL, State

_LONG_POLL_SECONDS = 30
_REDRAW_SECONDS = 0.25


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": (TIMEOUT, JSON), "which jobs": SELECTORS},
    examples=("jobd wait 7 10-19", "jobd wait --label sweep=3 --timeout 2h"),
)
def wait(args: Args) -> int:
    """Wait until jobs have ended.

    Exits 0 if all of them succeeded, and otherwise says which did not and why.
    It goes on waiting if the daemon restarts.
    """
    select = required_selector(args)
    connection = connect_patiently(args.timeout)
    progress = until_final(connection, select)
    if args.json:
        ids = progress["ids"]
        print_json_array(paging.jobs(connection, {"ids": ids}) if ids else [])
    if not progress["ids"]:
        return nothing_matched(select)
    if not progress["done"]:
        return timed_out(progress)
    counts = progress["counts"]
    unsuccessful = sum(counts.values()) - counts.get(State.SUCCEEDED, 0)
    _name_jobs(progress, unsuccessful)
    if sum(counts.values()) > 1 and (unsuccessful or sys.stderr.isatty()):
        say(tally(counts))
    return Exit.FAILED if unsuccessful else Exit.DONE


def until_final(connection: PatientConnection, select: Json) -> Json:
    """The daemon's last answer: `done`, unless the connection's time ran out."""

    def ask(select: Json, seconds: float) -> Json:
        seconds = min(seconds, connection.time_left())
        return connection.post("/v1/jobs/wait", {"select": select, "timeout_seconds": seconds})

    # Learn the ids at once: after a restart, `--state running` would mean other jobs.
    progress = ask(select, 0)
    display = None
    try:
        while not progress["done"] and connection.time_left():
            pause = _REDRAW_SECONDS if sys.stderr.isatty() else _LONG_POLL_SECONDS
            progress = ask({"ids": progress["ids"]}, pause)
            if sys.stderr.isatty() and not progress["done"]:
                from jobd.cli.terminal import WaitDisplay

                display = display or WaitDisplay()
                display.show(progress)
    finally:
        if display:
            display.close()
    return progress


def timed_out(progress: Json) -> Exit:
    unfinished = {state: count for state, count in progress["counts"].items() if state not in FINAL}
    say(f"timed out with {tally(unfinished)}")
    _name_jobs(progress, sum(unfinished.values()))
    return Exit.TIMED_OUT


def _name_jobs(progress: Json, total: int) -> None:
    for job in progress["jobs"]:
        say(describe(job))
    if (more := total - len(progress["jobs"])) > 0:
        say(f"and {more:,} more")
