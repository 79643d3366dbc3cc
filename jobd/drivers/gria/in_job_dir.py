"""What is done in a job's directory around each call. These run in its owner's agent."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobd.drivers.gria.calls import Call, Result, perform
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.markerfiles import EXITED, FAILED, KILLED, STARTED, read_fields, read_note

_VARIABLES = ".connector-variables"  # The job's, for the calls that are given no job.
_ASKED = ".connector-asked"  # While this exists, an empty `.FAILED` is the connector's.
_SET_ASIDE = ".connector-aside"  # The job's own `.FAILED`, while the connector is asked.


class Status(Struct, frozen=True):
    result: Result
    not_running: bool  # So the connector said, just now.
    killed: bool  # So it has said at some time.
    exited: bool
    holds_a_lock: bool  # While it lives.


def without_a_job(call: Call) -> Result:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return perform(replace(call, folder=folder))


def before_the_start(call: Call, variables: dict[str, str], program: str | None) -> Result:
    """`program` is the text for `job.executableName`, where that is not the frame itself."""
    replace_file(f"{call.folder}/{_VARIABLES}", msgspec.json.encode(variables))
    if program is not None:
        replace_file(call.job["executableName"], program.encode(), 0o700)
    return call_connector(call)


def call_connector(call: Call) -> Result:
    variables: dict[str, str] = {}
    with suppress(FileNotFoundError):
        saved = Path(call.folder, _VARIABLES).read_bytes()
        variables = msgspec.json.decode(saved, type=dict[str, str])
    return perform(replace(call, env=call.env | variables))


def kill(call: Call) -> Result:
    """A job that ended by itself keeps its result, which a `.KILLED` would spoil."""
    ended = read_fields(call.folder, EXITED)
    return Result() if ended and "stopped" not in ended else call_connector(call)


def status(call: Call) -> Status:
    """jobStatus answers by writing `.FAILED`, so it has to be asked with none there."""
    failed, asked, aside = (Path(call.folder, name) for name in (FAILED, _ASKED, _SET_ASIDE))
    had_exited = bool(read_fields(call.folder, EXITED))
    earlier = read_note(call.folder, FAILED)
    if earlier == "" and asked.exists():
        failed.unlink()
    elif earlier is not None:
        if not earlier:  # Or it would be overlooked, as the connector's is.
            replace_file(str(failed), b"it was marked as failed")
        failed.rename(aside)
    asked.touch(0o600)

    result = call_connector(call)

    answer = read_note(call.folder, FAILED)
    if answer is None:
        asked.unlink()
    elif answer and had_exited:  # The job cannot have written it, so it is not to fail the job.
        replace_file(str(failed), b"")
    if aside.exists():
        aside.rename(failed)
    return Status(
        result,
        not_running=answer is not None,
        killed=read_note(call.folder, KILLED) is not None,
        exited=bool(read_fields(call.folder, EXITED)),
        holds_a_lock=(read_fields(call.folder, STARTED) or {}).get("locked") != "no",
    )
