"""Holding, freezing and signalling jobs."""

from collections.abc import Collection

from jobd.cli.changes import COMMON, Change
from jobd.cli.command import TIMEOUT, Args, Command, Exit, Failure, Option
from jobd.cli.connect import Daemon, connect, connect_patiently
from jobd.cli.output import name_jobs, say
from jobd.cli.selection import FILTERS, SELECTORS, id_words
from jobd.client.connection import Json
from jobd.client.retrying import growing_pauses
from jobd.wire.errors import Code
from jobd.wire.states import FINAL, State
from jobd.wire.units import format_ids, parse_ids, parse_signal

GRACE = Option("--grace", "T", "how long they have to leave (default: each job's own)")

_WAITING = (Option("--no-wait", None, "return once the request is stored"), TIMEOUT, *COMMON)
_IN_QUEUE = (State.QUEUED, State.BLOCKED)
_SIGNALS = ("HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "ALRM", "TERM")


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option("--system", None, "an administrator's hold, which the owner cannot release"),
            Option("--in-queue", None, "have the batch system hold it, to keep its place there"),
            *_WAITING,
        ),
        "which jobs": SELECTORS,
    },
    examples=("jobd hold 7", "jobd hold --system --user ada"),
)
def hold(args: Args) -> int:
    """Keep jobs from starting.

    A job that was already sent is taken back from its backend. Waits until each is
    held, and exits 1 if one started first.
    """
    change = Change("system-hold" if args.system else "hold", args)
    daemon = connect_patiently(args.timeout)
    change.request(daemon, in_queue=args.in_queue)
    if args.no_wait or args.dry_run:
        return change.finish("{}: hold requested")
    # A batch system's own hold is in place before the daemon answers.
    results = {
        job: result
        for job, result in change.accepted().items()
        if not (args.in_queue and result["state"] in _IN_QUEUE)
    }
    status = _await_state_change(
        daemon, results, (State.WAITING, State.SUBMITTING, *_IN_QUEUE), "held"
    )
    for result in results.values():
        if not result["error"] and result["state"] != State.HELD:
            _too_late(result, "ended" if result["state"] in FINAL else "started", "hold")
    return max(status, change.finish("{}: held"))


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (Option("--system", None, "lift an administrator's hold"), *COMMON),
        "which jobs": SELECTORS,
    },
    examples=("jobd release 7", "jobd release --state held --label sweep=3"),
)
def release(args: Args) -> int:
    """Let held or blocked jobs start.

    The owner's hold and an administrator's are separate, and each is released by itself.
    """
    change = Change("system-release" if args.system else "release", args)
    change.request(connect())
    status = change.finish("{}: released")
    if not args.dry_run and (held := change.by_state().get(State.HELD)):
        other = "the owner" if args.system else "an administrator"
        say(f"{name_jobs(held)}: still held by {other}")
    return status


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": _WAITING, "which jobs": SELECTORS},
    examples=("jobd suspend 7",),
)
def suspend(args: Args) -> int:
    """Freeze running jobs.

    Waits until they are frozen. On a cluster this is for administrators.
    """
    change = Change("suspend", args)
    daemon = connect_patiently(args.timeout)
    change.request(daemon)
    if args.no_wait or args.dry_run:
        return change.finish("{}: suspension requested")
    status = _await_state_change(daemon, change.accepted(), (State.RUNNING,), "suspended")
    for result in change.accepted().values():
        if result["state"] != State.SUSPENDED:
            _too_late(result, "stopped running", "suspension")
    return max(status, change.finish("{}: suspended"))


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": _WAITING, "which jobs": SELECTORS},
    examples=("jobd resume 7", "jobd resume --state suspended"),
)
def resume(args: Args) -> int:
    """Let suspended jobs carry on.

    Waits until they are running again.
    """
    change = Change("resume", args)
    daemon = connect_patiently(args.timeout)
    change.request(daemon)
    if args.no_wait or args.dry_run:
        return change.finish("{}: resumption requested")
    status = _await_state_change(daemon, change.accepted(), (State.SUSPENDED,), "resumed")
    return max(status, change.finish("{}: resumed"))


@Command(
    usage="[OPTIONS] [ID...]",
    options={"options": (GRACE, *COMMON), "which jobs": SELECTORS},
    examples=("jobd vacate 7", "jobd vacate --host node17 --state running --grace 5m"),
)
def vacate(args: Args) -> int:
    """Give running jobs notice to leave, and queue them again.

    Each gets the file .VACATE and its notice signal. Its next attempt has the same
    working directory and attributes, and spends no retry.
    """
    change = Change("vacate", args)
    change.request(connect(), grace=args.grace)
    return change.finish("{}: given notice")


@Command(
    usage="[OPTIONS] SIGNAL [ID...]\n[OPTIONS] --signal SIGNAL [ID...]",
    options={
        "options": (
            Option("words", "SIGNAL", "its name, then job ids", many=True, offers=_SIGNALS),
            Option("-s --signal", "SIGNAL", "its name or number", parse_signal, offers=_SIGNALS),
            *COMMON,
        ),
        "which jobs": FILTERS,
    },
    examples=("jobd signal USR1 7", "jobd signal -s 10 --label sweep=3 --state running"),
)
def signal(args: Args) -> int:
    """Send a signal to running jobs."""
    name, words = args.signal, args.words
    # In `jobd signal 7 8`, 7 is far more likely a job than SIGBUS.
    if name is None and (not words or words[0][:1].isdigit()):
        raise Failure("name the signal first, as in `jobd signal USR1 7`; a number needs --signal")
    try:
        if name is None:
            name, words = parse_signal(words[0]), words[1:]
        args.ids = [id_words(word) for word in words]
    except ValueError as error:
        raise Failure(str(error)) from None
    change = Change("signal", args)
    change.request(connect(), signal=name)
    return change.finish(f"{{}}: sent SIG{name}")


def _await_state_change(
    daemon: Daemon, results: dict[int, Json], before: Collection[State], done: str
) -> Exit:
    """Waits until the jobs have left the states `before`, and brings their results up to date."""
    pauses = growing_pauses()
    try:
        while pending := [job for job, result in results.items() if result["state"] in before]:
            if not daemon.pause(next(pauses)):
                for job in pending:
                    message = f"timed out: job {job} is not {done} yet, but the request stands"
                    results[job]["error"] = {"code": Code.UNAVAILABLE, "message": message}
                return Exit.TIMED_OUT
            for job, state in _current_states(daemon, pending).items():
                results[job]["state"] = state
    except KeyboardInterrupt:
        say("stopped waiting; the request stands")
        raise
    return Exit.DONE


def _current_states(daemon: Daemon, jobs: list[int]) -> dict[int, str]:
    """This is far cheaper than listing the jobs, but may miss one that moves meanwhile."""
    select, found = {"ids": format_ids(jobs)}, dict[int, str]()
    for state in daemon.progress(select)["counts"]:
        if ids := daemon.progress(select | {"state": [state]})["ids"]:
            found |= {job: state for span in parse_ids(ids) for job in span}
    return found


def _too_late(result: Json, did: str, request: str) -> None:
    message = (
        f"job {result['id']} {did} before its {request} took effect (state: {result['state']})"
    )
    result["error"] = {"code": Code.WRONG_STATE, "message": message}
