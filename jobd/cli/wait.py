"""`jobd wait`, and the waiting that `jobd cancel` shares."""

import sys

from jobd.cli.command import JSON, TIMEOUT, Args, Command, Exit
from jobd.cli.connect import Daemon, connect, connect_patiently
from jobd.cli.output import describe, print_json_array, printable, say, tally
from jobd.cli.selection import SELECTORS, nothing_matched, required_selector
from jobd.client import waiting
from jobd.client.connection import Json
from jobd.client.link import LAST_REPLY_SECONDS
from jobd.client.retrying import time_left
from jobd.client.steps import run
from jobd.wire.states import FINAL, State

_REDRAW_SECONDS = 0.25
_ERROR_LINES = 10  # The failed jobs share these, but each has at least one.
_ERROR_SECONDS = 120  # The daemon may wait out a mount's cache.
_LONGEST_IDS = 60


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": (TIMEOUT, JSON), "which jobs": SELECTORS},
    examples=("jobd wait 7 10-19", "jobd wait --label sweep=3 --timeout 2h"),
)
def wait(args: Args) -> int:
    """Wait until jobs have ended.

    Exits 0 if all of them succeeded, and otherwise says which did not and why,
    with the last lines of their standard error. It goes on waiting if the daemon restarts.
    """
    select = required_selector(args)
    daemon = connect_patiently(args.timeout, must_be_up=False)
    progress = until_final(daemon, select)
    if args.json:
        ids = progress["ids"]
        print_json_array(daemon.jobs({"ids": ids}) if ids else [])
    if not progress["ids"]:
        return nothing_matched(select)
    if not progress["done"]:
        return timed_out(progress)
    counts = progress["counts"]
    unsuccessful = sum(counts.values()) - counts.get(State.SUCCEEDED, 0)
    _name_jobs(progress, unsuccessful, _last_errors(progress, time_left(daemon.link.deadline)))
    if sum(counts.values()) > 1 and (unsuccessful or sys.stderr.isatty()):
        if counts.get(State.FAILED, 0) > 1 and sys.stderr.isatty():
            ids = f" {progress['ids']}" if len(progress["ids"]) <= _LONGEST_IDS else ""
            say(f"`jobd failures{ids}` groups the failures by their cause")
        say(tally(counts))
    return Exit.FAILED if unsuccessful else Exit.DONE


def until_final(daemon: Daemon, select: Json) -> Json:
    """Waits with a progress bar on a terminal, and returns the daemon's last report."""
    display = None

    def show(progress: Json) -> None:
        nonlocal display
        from jobd.cli.terminal import WaitDisplay  # A short wait need not pay for Rich.

        display = display or WaitDisplay()
        display.show(progress)

    try:
        drawing = (show, _REDRAW_SECONDS) if sys.stderr.isatty() else ()
        return dict(run(waiting.until_final(daemon.link, select, *drawing)))
    finally:
        if display:
            display.close()


def timed_out(progress: Json) -> Exit:
    unfinished = {state: count for state, count in progress["counts"].items() if state not in FINAL}
    say(f"timed out with {tally(unfinished)}")
    _name_jobs(progress, sum(unfinished.values()), {})
    return Exit.TIMED_OUT


def _last_errors(progress: Json, seconds: float) -> dict[int, list[str]]:
    ran = [job for job in progress["jobs"] if job["started_at"]]
    if not (failed := [job["id"] for job in ran if job["state"] == State.FAILED]):
        return {}
    from jobd.cli.failures import last_errors

    # The answer is known by now, so this connection does not wait for a daemon that has gone.
    count = max(1, _ERROR_LINES // len(failed))
    return last_errors(connect(), failed, count, min(seconds + LAST_REPLY_SECONDS, _ERROR_SECONDS))


def _name_jobs(progress: Json, total: int, errors: dict[int, list[str]]) -> None:
    for job in progress["jobs"]:
        say(describe(job))
        sys.stderr.writelines(f"{printable(line)}\n" for line in errors.get(job["id"], ()))
    if (more := total - len(progress["jobs"])) > 0:
        say(f"and {more:,} more")
