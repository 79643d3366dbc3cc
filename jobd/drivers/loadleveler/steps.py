"""Reading llq's short listing, and what its states mean."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jobd.drivers.batch import job_name, token_in
from jobd.drivers.contract import DriverError, Ending, Gone, Outcome, Phase, Present
from jobd.drivers.rows import Progress, Row, Rows
from jobd.host.commands import Completed

# The name comes last, since it can hold the separator.
CODES = ("%id", "%o", "%st", "%cc", "%sn", "%jn")
NOT_QUEUED = "NQ"
MESSAGE_NUMBER = re.compile(r"(?<![\w.-])[0-9]{4}-[0-9]{3}(?![\w.-])")  # Only errors have one.

_ROW = re.compile(r"(\w[\w.-]*\.[0-9]+\.[0-9]+)!([^!]+)!([^!]+)!([^!]*)!([^!]*)!(.*)")
_NOTHING = "llq: There is currently no job status to report."

_PRESENT = {
    state: (phase, why)
    for states, phase, why in (
        ("I", Phase.QUEUED, None),
        ("D", Phase.QUEUED, "its start date has not come"),
        (NOT_QUEUED, Phase.QUEUED, "a limit keeps it out of the queue, or its schedd is down"),
        ("V", Phase.QUEUED, "it was vacated"),
        ("H", Phase.BLOCKED, "it is in user hold"),
        ("S", Phase.BLOCKED, "it is in system hold"),
        ("HS", Phase.BLOCKED, "it is in user hold and system hold"),
        ("X", Phase.BLOCKED, "a machine refused to start it"),
        ("SX", Phase.BLOCKED, "its submission failed"),
        ("P ST R CK", Phase.RUNNING, None),
        ("EP E MP", Phase.SUSPENDED, "it is preempted"),
        ("CP RP VP XP", Phase.LEAVING, None),
    )
    for state in states.split()
}
_ENDED = {
    "C": Outcome(Ending.COMPLETED),
    "CA": Outcome(Ending.CANCELLED, message="LoadLeveler: Canceled"),
    "RM": Outcome(Ending.FAILED, message="LoadLeveler: Removed"),
    "NR": Outcome(Ending.FAILED, message="LoadLeveler: Not Run"),
    "TX": None,  # What ended it is not known, so the exit marker alone tells.
}


class Step(NamedTuple):
    state: str
    completion_code: str


def schedd(step: str) -> str:
    """The host in a step's id, which is `host.N.S`."""
    return step.rsplit(".", 2)[0]


def identity(job_id: str) -> str:
    """Each schedd has a counter of its own. llsubmit may print its domain, and llq may not."""
    host = schedd(job_id)
    label = host if re.fullmatch("[0-9.]+", host) else host.partition(".")[0].lower()
    return label + job_id.removeprefix(host)


def step_name(token: str) -> str:
    """The mark on a step, in whose name there can be no hyphen."""
    return job_name(token).replace("-", "_")


def token(step: str, job: str, instance: str) -> str | None:
    """From their names. Earlier versions marked the job's, as no user's name is now spelled."""
    return token_in(step.replace("_", "-", 1), instance) or token_in(job, instance)


def rows(done: Completed, instance: str, asked: Sequence[str] = ()) -> Rows[Step]:
    """Raises DriverError if the negotiator did not answer."""
    found, others = [], []
    for line in filter(str.strip, done.stdout.split("\n")):
        if fields := _ROW.fullmatch(line):
            step, user, state, code, mark, name = fields.groups()
            row = Row(
                job=identity(step), native_id=step, owner=user, token=token(mark, name, instance),
                progress=_progress(state), facts=Step(state, code.strip()),
            )  # fmt: skip
            found.append(row)
        else:
            others.append(line.strip())
    if done.status != 0 or MESSAGE_NUMBER.search(done.stderr):
        raise DriverError(done.complaint)
    if not found and others != [_NOTHING]:
        raise DriverError(done.complaint if others else "llq printed nothing")
    if found and (others or not done.stdout.endswith("\n")):
        line = others[0] if others else done.stdout.rpartition("\n")[2]
        return Rows(found, doubt=f"cannot understand this line from llq: {line[:200]!r}")
    return Rows(found, absent=list(map(identity, asked)))


def _progress(state: str) -> Progress:
    if state in _ENDED:
        return Progress.ENDED
    waits = state in _PRESENT and _PRESENT[state][0] in (Phase.QUEUED, Phase.BLOCKED)
    return Progress.WAITING if waits else Progress.STARTED


def sight(row: Row[Step]) -> Present | Gone:
    step, (state, code) = row.native_id, row.facts
    if state == "C" and code not in ("", "0"):
        # It may be an exit code or a wait status, so it is only quoted.
        failed = Outcome(Ending.FAILED, message=f"LoadLeveler: completion code {code}")
        return Gone(failed, step, state)
    if state in _ENDED:
        return Gone(_ENDED[state], step, state)
    unfamiliar = Phase.UNFAMILIAR, f"jobd does not know LoadLeveler's state {state}"
    phase, why = _PRESENT.get(state, unfamiliar)
    return Present(phase, step, state, why)
