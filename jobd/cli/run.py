"""`jobd run`: a job that behaves like a command in the foreground."""

import os
import re
import signal
import sys
import time
from functools import partial

from jobd.cli import spec_options
from jobd.cli.command import Args, Command, Exit, Failure
from jobd.cli.connect import Daemon, connect_patiently
from jobd.cli.copier import OutputCopier, write_to
from jobd.cli.output import describe, say
from jobd.cli.show import print_plans
from jobd.cli.submit import send, single_job
from jobd.cli.wait import until_final
from jobd.client import steps
from jobd.client.connection import Json
from jobd.wire.states import Reason, State

# Wrappers such as timeout(1) deliver one signal twice: to the process, and to its group.
_SAME_SIGNAL_SECONDS = 0.5
_HINT_SECONDS = 10  # Away from a terminal, a short wait is not worth a line among a job's errors.
_IN_LINE = (None, Reason.CAPACITY, Reason.BATCH_SYSTEM)
_DESCRIPTOR = r"/+(?:dev|proc/(?:thread-)?self)/fd/([0-9]{1,9})"


@Command(
    usage="[OPTIONS] [--] PROGRAM [ARG...]\n[OPTIONS] --script FILE [-- ARG...]",
    options={
        "the job": spec_options.JOB,
        **spec_options.GROUPS,
    },
    examples=("jobd run echo hello", "jobd run --backend cluster --cpus 16 -- make -j16 test"),
    takes_program=True,
    error_status=Exit.RUN_ERROR,
)
def run(args: Args) -> int:
    """Run a job, showing its output as it comes.

    Exits with the job's code, 128 plus the signal that ended it, or 125 for an error
    of jobd's own. Ctrl-C cancels the job, waits until it is gone, and keeps its
    working directory. A second Ctrl-C stops the waiting.
    """
    given = spec_options.given_fields(args)
    outputs = {name: _take_descriptor(given, name, n) for name, n in (("stdout", 1), ("stderr", 2))}
    batch = single_job(args, given)
    interruption = _Interruption()
    receipt = send(batch, args.script)
    if receipt["plans"]:
        print_plans(receipt["plans"])
        return Exit.DONE
    job_id = int(receipt["ids"][0])
    daemon = connect_patiently(must_be_up=False)
    copier = OutputCopier(
        daemon, job_id, {name: partial(write_to, n) for name, n in outputs.items()}, first_attempt=1
    )
    try:
        job = _attend(daemon, copier, job_id, interruption)
    except KeyboardInterrupt:
        say(f"job {job_id} may still be running; `jobd cancel {job_id}` waits until it is gone")
        raise
    if job["state"] != State.SUCCEEDED and job["reason"] != Reason.EXIT:
        say(describe(job))
    if interruption.signal and job["state"] == State.CANCELLED:
        return 128 + interruption.signal
    return exit_status(job) or (Exit.RUN_ERROR if copier.fell_short else Exit.DONE)


def _take_descriptor(given: Json, stream: str, usual: int) -> int:
    """The job cannot open this process's /dev/fd/N, so its own log is copied there instead."""
    path = os.path.normpath(given.get(stream, ""))
    path = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}.get(path, path)
    if not (found := re.fullmatch(_DESCRIPTOR, path)):
        return usual
    try:
        os.write(int(found[1]), b"")
    except OSError as error:
        raise Failure(f"{stream}: cannot write to {given[stream]}: {error.strerror}") from None
    del given[stream]
    return int(found[1])


def exit_status(job: Json) -> int:
    if job["state"] == State.SUCCEEDED:
        return Exit.DONE
    if job["signal"]:
        return 128 + int(job["signal"])
    if job["exit_code"] is None:
        return Exit.RUN_ERROR
    return job["exit_code"] or Exit.FAILED  # A job that was ended may still have exited 0.


class _PriorityHint:
    """Says once how a job can pass its owner's earlier ones, if those are what it waits for."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._due = time.monotonic() + (0 if sys.stderr.isatty() else _HINT_SECONDS)

    def consider(self, job: Json) -> None:
        states = [State.WAITING, State.QUEUED]
        if time.monotonic() < self._due or job["state"] not in states:
            return
        if job["reason"] not in _IN_LINE:
            return
        self._due = float("inf")
        select = {"state": states, "user": job["user"], "backend": job["backend"]}
        ahead = [
            other["priority"]
            for other in self._daemon.get("/v1/jobs", select)["jobs"]
            if other["reason"] in _IN_LINE
            and (other["priority"], -other["id"]) > (job["priority"], -job["id"])
        ]
        if ahead:
            option = f"--priority {max(ahead) + 1}"
            say(
                f"job {job['id']} waits behind your own jobs; to go before them, use "
                f"`jobd run {option}`, or now `jobd modify {job['id']} {option}`"
            )


class _CancelWanted(BaseException):
    """The first signal raises this out of whatever call is blocking."""


class _Interruption:
    """Holds the first Ctrl-C or SIGTERM back until there is a job id to cancel."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._received_at = 0.0
        self._armed = False
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)

    def arm(self) -> None:
        self._armed = True
        if self.signal:
            raise _CancelWanted

    def disarm(self) -> None:
        self._armed = False

    def _handle(self, number: int, _frame: object) -> None:
        if self.signal is None:
            self.signal, self._received_at = number, time.monotonic()
            if self._armed:
                raise _CancelWanted
        elif time.monotonic() - self._received_at > _SAME_SIGNAL_SECONDS:
            self._received_at = time.monotonic()  # This one may come twice too.
            raise KeyboardInterrupt


def _attend(daemon: Daemon, copier: OutputCopier, job_id: int, interruption: _Interruption) -> Json:
    try:
        try:
            interruption.arm()
            return copier.follow(_PriorityHint(daemon).consider)
        except _CancelWanted:
            _cancel(daemon, job_id, "jobd run was interrupted")
            say(f"cancelling job {job_id}, and waiting until it is gone")
            return copier.follow()
        finally:
            interruption.disarm()
    except BrokenPipeError:
        # As in any pipeline, the writer ends when its reader has left.
        _cancel(daemon, job_id, "the output of jobd run was closed")
        until_final(daemon, {"ids": str(job_id)})
        raise


def _cancel(daemon: Daemon, job_id: int, message: str) -> None:
    body = {"keep": True, "message": message}
    steps.run(daemon.link.post(f"/v1/jobs/{job_id}/cancel", dict, body, repeatable=True))
