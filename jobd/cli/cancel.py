"""`jobd cancel`, which returns when the jobs are gone, not when they have been asked to go."""

from jobd.cli.changes import COMMON, YES, Change
from jobd.cli.command import TIMEOUT, Args, Command, Exit, Option
from jobd.cli.connect import Daemon, connect_patiently
from jobd.cli.output import name_jobs, say
from jobd.cli.selection import SELECTORS
from jobd.wire.errors import Code
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option("--keep", None, "keep the working directory"),
            Option("--message", "TEXT", "why, for the job's history"),
            Option("--no-wait", None, "return once the request is stored"),
            TIMEOUT,
            YES,
            *COMMON,
        ),
        "which jobs": SELECTORS,
    },
    examples=("jobd cancel 7", "jobd cancel --label sweep=3 --yes --message 'wrong input'"),
)
def cancel(args: Args) -> int:
    """Cancel jobs, and wait until they are gone.

    Exits 0 only when all of them are confirmed gone. Their working directories are
    removed after that; their logs and records stay. A job that had already ended
    keeps its result. The request is stored, so it stands if you stop waiting.
    """
    change = Change("cancel", args, unaffected_states=FINAL)
    daemon = connect_patiently(args.timeout)
    change.request(daemon, not args.yes, keep=args.keep, message=args.message)
    if args.dry_run or not change.accepted():
        return change.finish()

    status = Exit.DONE if args.no_wait else _await_confirmation(daemon, change)
    for state, ids in change.by_state().items():
        if state == State.CANCELLED:
            change.tell(f"{name_jobs(ids)}: cancelled, and confirmed gone")
        elif state in (State.SUCCEEDED, State.FAILED):
            change.tell(f"{name_jobs(ids)}: had already ended ({state})")
        elif args.no_wait:
            change.tell(f"{name_jobs(ids)}: cancel requested")
    return max(status, change.finish())


def _await_confirmation(daemon: Daemon, change: Change) -> Exit:
    """Brings the results up to date with how the jobs ended."""
    from jobd.cli.wait import timed_out, until_final

    results = change.accepted()
    select = {"ids": format_ids(results)}
    try:
        progress = until_final(daemon, select)
    except KeyboardInterrupt:
        say("stopped waiting; the cancel stands, but it is not confirmed yet")
        raise
    for result in results.values():
        result["state"] = State.CANCELLED
    if others := [state for state in progress["counts"] if state != State.CANCELLED]:
        # If the time ran out, the unfinished jobs may since have moved to any state.
        wanted = select | {"state": others} if progress["done"] else select
        for job in daemon.jobs(wanted):
            results[job["id"]]["state"] = job["state"]
    for job_id in change.by_state().get(State.ABANDONED, ()):
        message = f"job {job_id} was abandoned, so it may still be running"
        results[job_id]["error"] = {"code": Code.WRONG_STATE, "message": message}
    return Exit.DONE if progress["done"] else timed_out(progress)
