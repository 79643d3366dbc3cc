"""Reading bjobs. Its exit status proves nothing either way, so only its words count."""

import json
import re
from collections.abc import Mapping

from jobd.drivers.batch import token_in
from jobd.drivers.contract import DriverError, Ending, Gone, Outcome, Phase, Present
from jobd.drivers.printed import count, seconds, size
from jobd.drivers.rows import Progress, Row, Rows
from jobd.host.commands import Completed
from jobd.wire.views import Usage

FIELDS = (
    "jobid jobindex stat user job_name job_description exit_code exit_reason pend_reason"
    " exec_host cpu_used run_time max_mem"
)
DETAILS = (
    f"{FIELDS} queue proj_name job_priority nreq_slot combined_resreq memlimit mem dependency"
    " from_host submit_time start_time finish_time"
)

Record = Mapping[str, str]

_NOT_FOUND = re.compile(r"Job <(.*)> is not found")
_NOTHING = re.compile(rf"No (unfinished |matching )?job found|{_NOT_FOUND.pattern}")

_PRESENT = {
    "PEND": (Phase.QUEUED, None),
    "WAIT": (Phase.QUEUED, "it is waiting for its turn in a chunk job"),
    "PROV": (Phase.QUEUED, "its host is waking up"),
    "PSUSP": (Phase.BLOCKED, "it is held (LSF: PSUSP)"),
    "RUN": (Phase.RUNNING, None),
    "UNKWN": (Phase.RUNNING, "LSF has lost touch with its host"),
    "USUSP": (Phase.SUSPENDED, "its owner or an administrator suspended it"),
    "SSUSP": (Phase.SUSPENDED, "LSF suspended it"),
    "ZOMBI": (Phase.LEAVING, "it was killed while its host could not be reached"),
}
_ENDED = ("DONE", "PDONE", "EXIT")
_WAITING = ("PEND", "WAIT", "PROV", "PSUSP")

# Tried in order on the exit reason. Any other is a plain failure.
_ENDINGS = (
    ("TERM_RUNLIMIT|TERM_CPULIMIT|TERM_DEADLINE|TERM_WINDOW", Ending.TIME_LIMIT),
    ("TERM_MEMLIMIT|TERM_SWAP", Ending.OUT_OF_MEMORY),
    # With RC, a cloud took back a host that LSF's resource connector had borrowed.
    (r"TERM_PREEMPT|TERM_LOAD|TERM_(REQUEUE_)?RC\b", Ending.PREEMPTED),
    ("TERM_ZOMBIE|TERM_REMOVE_HUNG_JOB", Ending.NODE_FAILURE),
    ("TERM_(FORCE_)?(OWNER|ADMIN)|TERM_BUCKET_KILL", Ending.CANCELLED),
)
# LSF wrote these off without hearing that their processes had ended.
_FORCED = re.compile("TERM_FORCE_|TERM_ZOMBIE|TERM_REMOVE_HUNG_JOB")
# After brequeue, a job shows this end for a moment before it waits again.
_REQUEUED = re.compile("TERM_REQUEUE_(OWNER|ADMIN)")


def rows(done: Completed, instance: str) -> Rows[Record]:
    """Raises DriverError if the master did not answer."""
    # Messages about waiting for the master can come before the answer.
    start = re.search(r"^\s*\{", done.stdout, re.MULTILINE)
    messages = done.stdout[: start.start()] if start else done.stdout
    lines = [line.strip() for line in f"{messages}\n{done.stderr}".splitlines() if line.strip()]
    try:
        records = _records(done.stdout[start.start() :]) if start else []
    except (ValueError, LookupError, TypeError) as error:
        return Rows(doubt=f"cannot understand the answer of bjobs: {error}")
    errors = [record["ERROR"] for record in records if "ERROR" in record]
    last_words = [*errors, *lines[-1:]]
    empty_handed = any(_NOTHING.fullmatch(line) for line in last_words)
    if done.status < 0 or not (empty_handed or (start and done.status == 0)):
        raise DriverError(done.complaint)
    absent = [said[1] for line in [*lines, *errors] if (said := _NOT_FOUND.fullmatch(line))]
    doubt = next((f"bjobs: {error}" for error in errors if not _NOTHING.fullmatch(error)), None)
    found = []
    for record in (each for each in records if "ERROR" not in each):
        job, state = record.get("JOBID", ""), record.get("STAT")
        # To bkill, the id 0 means every job.
        ids_fit = re.fullmatch(r"[1-9][0-9]*(\[[1-9][0-9]{0,9}\])?", _native_id(record))
        if not (ids_fit and {"JOBINDEX", "STAT", "USER", "JOB_NAME"} <= record.keys()):
            doubt = f"cannot understand the record of bjobs for {job[:80]!r}"
            continue
        live = Progress.WAITING if state in _WAITING else Progress.STARTED
        row = Row(
            job=job, slot=index - 1 if (index := count(record["JOBINDEX"])) else None,
            native_id=_native_id(record), owner=record["USER"], token=token(record, instance),
            progress=Progress.ENDED if state in _ENDED else live, facts=record,
        )  # fmt: skip
        found.append(row)
    return Rows(found, absent, doubt)


def _records(text: str) -> list[Record]:
    whole = json.loads(text, strict=False)
    records = whole["RECORDS"]
    if int(whole["JOBS"]) != len(records):
        raise ValueError(f"it counts {whole['JOBS']} jobs, and lists {len(records)}")
    return [
        {key: "" if value == "-" else str(value) for key, value in dict(record).items()}
        for record in records
    ]


def _native_id(record: Record) -> str:
    job, index = record.get("JOBID", ""), record.get("JOBINDEX", "")
    return job if index in ("", "0") else f"{job}[{index}]"


def token(record: Record, instance: str) -> str | None:
    """Earlier versions put it in the name as well, as no user's name is now spelled."""
    marks = (record.get("JOB_DESCRIPTION", ""), record.get("JOB_NAME", ""))
    return next(filter(None, (token_in(mark, instance) for mark in marks)), None)


def sight(record: Record, may_requeue: bool = False) -> Present | Gone:
    job, state = _native_id(record), record["STAT"]
    nodes = () if state in _WAITING else _hosts(record.get("EXEC_HOST", ""))
    if state in _ENDED:
        why_ended = record.get("EXIT_REASON", "")
        forced = bool(_FORCED.search(why_ended))
        requeued = may_requeue and bool(_REQUEUED.match(why_ended))
        return Gone(_outcome(record), job, state, node_down=forced, nodes=nodes, requeued=requeued)
    unfamiliar = Phase.UNFAMILIAR, f"jobd does not know LSF's state {state}"
    phase, why = _PRESENT.get(state, unfamiliar)
    # The first reason, without its count of hosts, which changes all the time.
    reason = re.sub(r": [0-9]+ hosts?\b", "", record.get("PEND_REASON", "").partition(";")[0])
    if state == "PEND" and (reason := reason.strip()):
        why = f"it is waiting (LSF: {reason})"
        if "never satisfied" in reason:
            phase, why = Phase.BLOCKED, f"it can never start (LSF: {reason})"
    return Present(phase, job, state, why, nodes)


def _hosts(text: str) -> tuple[str, ...]:
    """From `a:a:b`, or from `2*a:b` where the site prefers that."""
    return tuple(dict.fromkeys(part.rpartition("*")[2] for part in text.split(":") if part))


def _outcome(record: Record) -> Outcome:
    if record["STAT"] != "EXIT":
        return Outcome(Ending.COMPLETED, exit_code=0, usage=usage(record))
    reason, status = record.get("EXIT_REASON", ""), record.get("EXIT_CODE", "")
    ending = next((ending for words, ending in _ENDINGS if re.match(words, reason)), Ending.FAILED)
    code = count(status)
    signal = code - 128 if code and 128 < code <= 192 else None
    message = f"LSF: {reason or (f'exit {status}' if status else 'EXIT')}"
    return Outcome(ending, None if signal else code, signal, message, usage(record))


def usage(record: Record) -> Usage:
    # A time is `12.5 second(s)`, or `00:00:12` where the site prefers that.
    cpu, wall = (record.get(field, "").partition(" sec")[0] for field in ("CPU_USED", "RUN_TIME"))
    memory = record.get("MAX_MEM", "")  # A bare number would be in a unit of the site's.
    return Usage(seconds(cpu), seconds(wall), size(memory) if memory.endswith("bytes") else None)
