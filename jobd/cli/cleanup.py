"""`jobd keep`, `jobd remove` and `jobd abandon`."""

from jobd.cli.changes import COMMON, YES, Change
from jobd.cli.command import TIMEOUT, Args, Command, Option
from jobd.cli.connect import Daemon, connect, connect_patiently
from jobd.cli.output import name_jobs
from jobd.cli.selection import SELECTORS
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.retrying import growing_pauses
from jobd.client.steps import iterate
from jobd.wire.errors import Code
from jobd.wire.states import WorkdirState
from jobd.wire.units import format_ids


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (Option("--off", None, "let clean-up apply to them again"), *COMMON),
        "which jobs": SELECTORS,
    },
    examples=("jobd keep 7", "jobd keep --off --label sweep=3"),
)
def keep(args: Args) -> int:
    """Exempt jobs' working directories from clean-up."""
    change = Change("keep", args)
    change.request(connect(), off=args.off)
    return change.finish("{}: no longer exempt" if args.off else "{}: exempt from clean-up")


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": (TIMEOUT, YES, *COMMON), "which jobs": SELECTORS},
    examples=("jobd remove 7", "jobd remove --state succeeded --until 30d --yes"),
)
def remove(args: Args) -> int:
    """Delete ended jobs' directories and logs.

    Returns when they are gone, or says why they are not. Only a job that is confirmed
    gone can be removed. Its record stays, and so does any path that you named yourself.
    """
    change = Change("remove", args)
    daemon = connect_patiently(args.timeout)
    before = daemon.get("/v1/status")["last_event"]
    change.request(daemon, ask_first=not args.yes)
    if not args.dry_run:
        _await_removal(daemon, change.accepted(), before)
    return change.finish("{}: removed")


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (Option("--message", "TEXT", "why, for the job's history"), *COMMON),
        "which jobs": SELECTORS,
    },
    examples=("jobd abandon 7 --message 'node17 is not coming back'",),
)
def abandon(args: Args) -> int:
    """Stop waiting for proof that jobs are gone.

    For a job that is stuck in cancelling or finishing. It may still be running, so it
    never counts as a success, and jobd never deletes its directories.
    """
    change = Change("abandon", args)
    change.request(connect(), message=args.message)
    return change.finish("{}: abandoned, and may still be running")


def _await_removal(daemon: Daemon, results: dict[int, Json], after: int) -> None:
    """Waits until each job's files have gone, or its result has the trouble."""
    pending, pauses = set(results), growing_pauses(longest=1.0)
    while pending:
        jobs = daemon.jobs({"ids": format_ids(pending)})
        pending = {job["id"] for job in jobs if job["workdir_state"] == WorkdirState.REMOVING}
        for event in iterate(paging.events(daemon.link, "/v1/events", {}, after=after)):
            after, job, message = event["seq"], event["job"], event["message"]
            if job in pending and event["kind"] == "workdir" and message.startswith("not removed"):
                pending.remove(job)
                trouble = f"job {job}: {message}; the daemon will keep trying"
                results[job]["error"] = {"code": Code.UNAVAILABLE, "message": trouble}
        if pending and not daemon.pause(next(pauses)):
            raise TimeoutError(f"still removing {name_jobs(list(pending))}")
