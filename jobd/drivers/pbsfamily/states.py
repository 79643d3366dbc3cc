"""What the state letters and exit statuses mean."""

import re
from collections.abc import Mapping

from jobd.drivers.contract import Ending, Outcome, Phase
from jobd.drivers.pbsfamily.dialect import Fields
from jobd.drivers.printed import why_not_started
from jobd.wire.views import Usage

WAITING = frozenset("QHWT")

_PHASES = {"R": Phase.RUNNING, "S": Phase.SUSPENDED, "U": Phase.SUSPENDED, "E": Phase.LEAVING}
_HOLDS = {
    "p": "it is held for a bad password",
    "s": "it is held by an administrator, or by the system after a failure",
    "o": "it is held by an operator",
    "u": "it is held, and its owner can release it",
}
_NO_SHELL = "the node could not start the job's shell; jobs_dir may not be shared with it"


def phase(job: Fields) -> tuple[Phase, str | None]:
    """For a job that has not ended: the phase, and why it is not moving."""
    state = job.get("job_state", "")
    if state in _PHASES:
        return _PHASES[state], None
    if state not in WAITING:
        return Phase.UNFAMILIAR, f"jobd does not know the state {state!r}"
    # The figures in brackets change all the time, and a hold's own comment outlives it.
    comment = re.sub(
        r" \(R: .*|^Job (held|run|was sent|Array Began) .*", "", job.get("comment", "")
    )
    # The subjobs of a held array stay in state Q.
    holds = job.get("Hold_Types", "n").strip("n")
    if holds == "s" and "depend" in job and "run_count" not in job:
        return Phase.QUEUED, "it is waiting for another job"
    if holds or state == "H":
        why = next((why for letter, why in _HOLDS.items() if letter in holds), "it is held")
        return Phase.BLOCKED, f"{why} ({comment})" if comment and "s" in holds else why
    if state == "W":
        return Phase.QUEUED, "its start time has not come"
    return Phase.BLOCKED if comment.startswith("Can Never Run") else Phase.QUEUED, comment or None


def outcome(
    status: int, own_codes: Mapping[int, tuple[Ending, str]], claimed: bool, usage: Usage
) -> Outcome:
    """From an exit status. Those below zero are the system's own, and differ between the two."""
    if status < 0:
        ending, why = own_codes.get(status, (Ending.FAILED, "the node could not run it"))
        return Outcome(ending, message=f"{why}, exit status {status}", usage=usage)
    if status > 256:
        return Outcome(Ending.FAILED, None, status - 256, f"exit status {status}", usage)
    cause = _NO_SHELL if status == 254 and not claimed else why_not_started(status, claimed)
    message = cause or f"exit status {status}"
    return Outcome(Ending.FAILED if status else Ending.COMPLETED, status, None, message, usage)
