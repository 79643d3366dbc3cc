"""The three commands for Snakemake's cluster-generic executor.

Status runs for every job again and again, and cancel has two seconds, so only submit imports more
than the standard library.
"""

import os
import sys
from contextlib import suppress

from jobd.client import discovery
from jobd.client.connection import Connection, Unreachable
from jobd.client.link import Link
from jobd.client.steps import run
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import FINAL, State

_PROFILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "snakemake-profile")
_OUTAGE_SECONDS = 600
_STATUS_SECONDS = 10
_CANCEL_SECONDS = 0.5


def submit() -> int:
    """Prints the new job's id."""
    match sys.argv[1:]:
        case ["--profile"]:
            print(_PROFILE)
            return 0
        case [path] if not path.startswith("-"):
            return _submit(path)
    return _usage(
        "submit SCRIPT     submit a job script, and print its id\n"
        "       jobd-snakemake-submit --profile  print the ready profile's path"
    )


def _submit(path: str) -> int:
    from jobd.client.api import Client
    from jobd.client.steps import run
    from jobd.client.surroundings import in_callers_place
    from jobd.workflows.jobscript import spec_of

    try:
        with open(path, "rb") as file:
            spec = spec_of(file.read())
        client = Client(patience=_OUTAGE_SECONDS)
        [job] = client.submit_many([run(in_callers_place(client._link, spec))])
    except (OSError, ValueError, JobdError) as error:
        _say(f"cannot submit {path}: {getattr(error, 'strerror', None) or error}")
        return 1
    print(job.id)
    return 0


def status() -> int:
    """A non-zero exit would abort the workflow, so a job that cannot be seen is `running`."""
    if len(ids := _ids()) != 1:
        return _usage("status ID  print running, success or failed")
    try:
        address = discovery.find()
        state = Connection(address.socket).get(f"/v1/jobs/{ids[0]}", None, _STATUS_SECONDS)["state"]
    except JobdError as error:
        advice = f"; {_revive(address)}" if isinstance(error, Unreachable) else ""
        _say(f"job {ids[0]}: {error}{advice}")
        state = State.FAILED if error.code is Code.NOT_FOUND else State.RUNNING
    print("success" if state == State.SUCCEEDED else "failed" if state in FINAL else "running")
    return 0


def _revive(address: discovery.Address) -> str:
    """Says what was done, or what to do. A workflow would wait for ever on a daemon that died."""
    from jobd.client.launch import LaunchError, launch

    if not (address.state_dir and address.may_start(unasked=True)):
        return address.advice()
    try:
        launch(address, address.state_dir)
    except LaunchError as error:
        return str(error)
    return "it had died, and has been started again"


def cancel() -> int:
    """Returns once the request is stored. The daemon sees it through."""
    if not (ids := _ids()):
        return _usage("cancel ID...  ask for these jobs to be cancelled")
    request = {"select": {"ids": ",".join(ids)}, "message": "cancelled by Snakemake"}
    try:
        address = discovery.find()
        Connection(address.socket).post("/v1/jobs/cancel", request, _CANCEL_SECONDS)
    except Unreachable as error:
        _say(f"{error}; the cancel will be tried for {_OUTAGE_SECONDS // 60} more minutes")
        # Snakemake asks only once, and is about to kill this process.
        if os.fork() == 0:
            _detach()
            with suppress(JobdError, TimeoutError):
                address.seen = True  # The daemon had these jobs, so it is expected back.
                link = Link(address).persisting(_OUTAGE_SECONDS)
                run(link.post("/v1/jobs/cancel", dict, request, repeatable=True))
    except JobdError as error:
        _say(str(error))
        return 1
    return 0


def _detach() -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)


def _ids() -> list[str]:
    words = sys.argv[1:]
    return words if all(word.isascii() and word.isdecimal() for word in words) else []


def _usage(text: str) -> int:
    asked = sys.argv[1:] in (["--help"], ["-h"])
    print(f"usage: jobd-snakemake-{text}", file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


def _say(text: str) -> None:
    print(f"jobd: {text}", file=sys.stderr, flush=True)
