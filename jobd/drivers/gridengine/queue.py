"""Reading qstat's listing as rows, and holding it against what `qstat -j` shows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Gone, Observation, Present, Unknown
from jobd.drivers.gridengine import states
from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.replies import document, plain_name
from jobd.drivers.rows import Progress, Row, Rows
from jobd.host.commands import Completed
from jobd.wire.units import parse_array

HIDDEN = "qstat does not list job {}, which exists; see sge_qstat"


class Entry(NamedTuple):
    state: str = ""  # It is empty for a job that only `qstat -j` shows.
    name: str = ""
    tasks: str = ""  # Such as `3-5:1`, while the row stands for them all.
    hosts: tuple[str, ...] = ()
    token: str | None = None  # What a row that has ended is remembered to have borne.


def read_rows(done: Completed) -> Rows[Entry]:
    """From `qstat -xml -g t`, which repeats a parallel job for each slot. It shows no marks."""
    places = defaultdict[tuple[str, str, str, bool], list[Element]](list)
    doubt = None
    for entry in document(done, "job_info").iter("job_list"):
        job, owner, state = (entry.findtext(tag) for tag in ("JB_job_number", "JB_owner", "state"))
        if job and job.isdigit() and owner and state:
            places[job, owner, entry.findtext("tasks", ""), state == states.ENDED].append(entry)
        else:
            doubt = "qstat lists a job without its id, owner or state"
    rows: list[Row[Entry]] = []
    for (job, owner, tasks, _), entries in places.items():
        entries.sort(key=lambda entry: entry.findtext("master") == "SLAVE")
        hosts = dict.fromkeys(each.findtext("queue_name", "").partition("@")[2] for each in entries)
        state, name = entries[0].findtext("state", ""), entries[0].findtext("JB_name", "")
        facts = Entry(state, plain_name(name), tasks, tuple(filter(None, hosts)))
        rows.append(_row(job, owner, states.progress(state), facts))
    return Rows(rows, doubt=doubt)


def verified(listed: Rows[Entry], jobs: Mapping[str, JobInfo]) -> Iterator[Row[Entry]]:
    """The rows that have ended, and those of `jobs`, whatever their names have become."""
    for row in listed:
        if row.progress is Progress.ENDED:
            yield replace(row, token=row.facts.token)
    for job in jobs.values():
        shown = [row for row in listed.in_job(job.id) if row.progress is not Progress.ENDED]
        rows = [each for row in shown for each in marked(row, job.token)]
        slots = {row.slot for row in rows}
        # A filter in sge_qstat hides a live job from the listing without a word.
        whole = _row(job.id, job.owner, Progress.STARTED, Entry())
        if not rows:
            rows.append(whole)
        for number, task in job.tasks.items():
            if not (task.finished or slots & {None, number - 1}):
                rows.append(_task(whole, number))
        for row in rows:
            yield replace(row, owner=job.owner, token=job.token, certain=job.certain)


def unfolded(row: Row[Entry]) -> list[Row[Entry]]:
    """A row for each task that it stands for."""
    if not row.facts.tasks:
        return [row]
    try:
        numbers, _ = parse_array(row.facts.tasks)
    except ValueError as error:
        raise DriverError(f"cannot understand qstat's list of tasks: {error}") from None
    row = replace(row, facts=row.facts._replace(tasks=""))
    return [_task(row, number) for number in numbers]


def sight(row: Row[Entry]) -> Observation:
    state = row.facts.state
    if not state:
        return Unknown(HIDDEN.format(row.job))
    if row.progress is Progress.ENDED:
        return Gone(native_id=row.native_id, native_state=state)
    phase, why = states.phase(state)
    return Present(phase, row.native_id, state, why, row.facts.hosts)


def marked(row: Row[Entry], token: str | None) -> list[Row[Entry]]:
    """The owner's other jobs stay folded, so that nothing in them can spoil the listing."""
    return unfolded(replace(row, token=token)) if token else [replace(row, token=None)]


def _row(job: str, owner: str, progress: Progress, facts: Entry) -> Row[Entry]:
    return Row(job=job, native_id=job, owner=owner, token=None, progress=progress, facts=facts)


def _task(row: Row[Entry], number: int) -> Row[Entry]:
    return replace(row, slot=number - 1, native_id=f"{row.job}.{number}")
