"""Reading squeue.

Names and comments are printed raw, so they can hold anything, whole rows included. Fields are
therefore ended by a random word, new for each listing, that no job's author can know.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from jobd.drivers.batch import job_name, token_in
from jobd.drivers.contract import Gone, Phase, Present, Tracked
from jobd.drivers.printed import seconds
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.slurm import states
from jobd.wire.hosts import expand_hosts
from jobd.wire.units import format_ids

FIELDS = (
    "JobArrayID", "JobID", "UserID", "State", "Reason", "exit_code", "NodeList", "SubmitTime",
    "StartTime", "PreemptTime", "TimeUsed", "TimeLimit", "NumTasks", "NumNodes", "RestartCnt",
    "Name", "Comment", "Command",
)  # fmt: skip
# What jobd once gave sbatch for a script. From 23.02 its argument, the mark, is not shown.
PIPED = "/dev/stdin"


class Job(NamedTuple):
    """The `FIELDS` of one row, as they were printed."""

    array_id: str
    plain_id: str  # A task of an array gets one of its own as it starts.
    uid: str
    state: str
    reason: str
    exit_code: str
    node_list: str
    submit_time: str
    start_time: str
    preempt_time: str
    time_used: str
    time_limit: str
    task_count: str
    node_count: str
    restarts: str
    name: str
    comment: str
    command: str  # The script's path, which nobody can change.

    @property
    def held(self) -> bool:
        return states.is_held(self.state, self.reason)

    @property
    def status(self) -> int:
        """A wait status, as Slurm printed until 23.02. Since then it is `CODE:SIGNAL`, or empty."""
        code, colon, signal = (self.exit_code or "0").partition(":")
        return int(signal) or int(code) << 8 if colon else int(code)


# The token, if any, that was found in the script of a job with that id and time of submission.
Scripts = Mapping[tuple[str, str], str | None]


def listing_format(separator: str) -> str:
    return ",".join(f"{field}:{separator}" for field in FIELDS)


def read(text: str, separator: str, instance: str, scripts: Scripts) -> Rows[Job]:
    rows, doubt, width = [], None, len(FIELDS)
    *words, rest = text.split(separator)
    for start in range(0, len(words) - width + 1, width):
        job = Job(words[start].removeprefix("\n"), *words[start + 1 : start + width])
        try:
            if row := _row(job, instance, scripts):
                rows.append(row)
        except ValueError as error:
            doubt = f"cannot understand squeue's row for {job.array_id[:80]!r}: {error}"
    if rest != ("\n" if words else "") or len(words) % width:
        doubt = f"squeue's answer is not whole: it ends in {rest[-80:]!r}"
    return Rows(rows, doubt=doubt)


def _row(job: Job, instance: str, scripts: Scripts) -> Row[Job] | None:
    # The comment serves where a site's wrapper gives sbatch a copy of the script. Jobs from the
    # first release have the mark as their name too.
    marks = (job.command.rpartition("/")[2].removeprefix("stdin "), job.comment, job.name)
    token = next(filter(None, (token_in(mark, instance) for mark in marks)), None)
    if not (found := re.fullmatch(r"([0-9]+)(?:_([0-9]+)|\+[0-9]+)?", job.array_id)):
        if token is None and re.fullmatch(r"[0-9]+[_+]\S+", job.array_id):
            return None  # Another job's id may take a form that is new to us.
        raise ValueError("that is not an id")
    if not job.uid.isdecimal() or not re.fullmatch("([0-9]+(:[0-9]+)?)?", job.exit_code):
        raise ValueError(f"its user is {job.uid[:80]!r} and its exit code {job.exit_code[:80]!r}")
    if token := token or scripts.get((found[1], job.submit_time)):
        _nodes(job.node_list)
    progress = Progress.WAITING if job.state == "PENDING" else Progress.STARTED
    return Row(
        job=found[1],
        slot=None if found[2] is None else int(found[2]),
        native_id=job.array_id,
        owner=job.uid,
        token=token,
        certain=marks[0].startswith(job_name("")) or (found[1], job.submit_time) in scripts,
        progress=Progress.ENDED if job.state in states.ENDINGS else progress,
        facts=job,
    )


@lru_cache(maxsize=1024)
def _nodes(node_list: str) -> tuple[str, ...]:
    return expand_hosts(node_list)


def with_siblings(local: Rows[Job], everywhere: Rows[Job]) -> Rows[Job]:
    """In a federation, the row of the cluster that has a job replaces the REVOKED one left here."""
    rows: list[Row[Job]] = []
    for row in local:
        copies = everywhere.in_job(row.job) if row.facts.state == "REVOKED" else []
        rows += [copy for copy in copies if copy.facts.state != "REVOKED"] or [row]
    return Rows(rows, doubt=local.doubt or everywhere.doubt)


def sight(row: Row[Job], attempt: Tracked) -> Present | Gone:
    job, nodes = row.facts, _nodes(row.facts.node_list)
    # A piped job did not wait for all of its nodes, so one may have booted for it after its start.
    timed = nodes and job.start_time.isdecimal() and not job.command.startswith(PIPED)
    started_at = float(job.start_time) if timed else None
    run = attempt.claim.run if attempt.claim else None
    requeued = run is not None and job.restarts.isdecimal() and int(job.restarts) > run
    if row.progress is Progress.ENDED:
        outcome = states.outcome(
            job.state, job.status, attempt.started, preempted=job.preempt_time[:1].isdigit()
        )
        native_id = attempt.native_id or row.native_id
        return Gone(
            outcome, native_id, job.state, nodes=nodes, started_at=started_at, requeued=requeued
        )
    phase, why = states.phase(job.state, job.reason)
    # While the old run is still leaving, only the reason tells of the hold.
    held = requeued and (job.held or states.is_held("PENDING", job.reason))
    if phase in (Phase.QUEUED, Phase.BLOCKED):  # Its nodes may be booting, and its start a guess.
        return Present(phase, row.native_id, job.state, why, requeued=requeued, held=held)
    limit = math.inf if job.time_limit == "UNLIMITED" else seconds(job.time_limit)
    run_time = seconds(job.time_used)
    return Present(
        phase, row.native_id, job.state, why, nodes, started_at, limit, run_time, requeued, held
    )


def is_needless(spare: Row[Job], listed: Rows[Job]) -> bool:
    """Whether a pack's spare task waits, and each job in the pack has an id of its own by now."""
    return spare.progress is Progress.WAITING and not any(
        row is not spare and row.facts.plain_id == spare.job for row in listed.in_job(spare.job)
    )


def targets(rows: Iterable[Row[Job]]) -> Iterator[str]:
    """Ids as scancel and scontrol take them, with one request for all of an array's tasks."""
    tasks: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        if row.slot is None:
            yield row.job
        else:
            tasks[row.job].append(row.slot)
    for job, numbers in tasks.items():
        yield f"{job}_[{format_ids(numbers)}]"
