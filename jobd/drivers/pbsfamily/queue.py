"""The jobs that qstat has shown, as rows."""

import re

from msgspec import Struct

from jobd.drivers.batch import token_in
from jobd.drivers.contract import DriverError
from jobd.drivers.pbsfamily import states
from jobd.drivers.pbsfamily.dialect import Dialect, Fields
from jobd.drivers.rows import Progress, Row

_ID = re.compile(r"([0-9]+)(\[([0-9]*)\])?([.@]\S+)?")


class JobId(Struct, frozen=True, gc=False):
    """`70.server` is a job, `70[].server` an array, and `70[3].server` one of its subjobs."""

    number: str  # Ids are compared by this, since commands differ in how they name the server.
    array: bool
    index: int | None
    server: str

    @classmethod
    def parse(cls, text: str) -> "JobId":
        if not (found := _ID.fullmatch(text)):
            raise DriverError(f"cannot understand the job id {text[:80]!r}")
        return cls(found[1], bool(found[2]), int(found[3]) if found[3] else None, found[4] or "")

    def part(self, indices: object = "") -> str:
        """The id of those subjobs. With none, or outside an array, that of the whole."""
        return f"{self.number}[{indices}]{self.server}" if self.array else self.number + self.server


def rows(text: str, dialect: Dialect, instance: str) -> list[Row[Fields]]:
    """Raises DriverError unless the text is whole."""
    # The record of a move says nothing of the job, which a query without history follows.
    jobs = [
        (name, JobId.parse(name), fields)
        for name, fields in dialect.jobs(text)
        if "Job_Owner" in fields and fields.get("job_state") != "M"
    ]
    # A subjob that starts after its array was altered bears no token, but its siblings do.
    tokens = {job.number: token for _, job, fields in jobs if (token := _token(fields, instance))}
    found = []
    for name, job, fields in jobs:
        state, whole_array = fields.get("job_state", ""), "[]" in name
        if state in dialect.final_states:
            progress = Progress.ENDED
        elif state in states.WAITING and not whole_array:  # An array's own row is no stray.
            progress = Progress.WAITING
        else:
            progress = Progress.STARTED
        # An array's exit status is not that of any subjob.
        if not (whole_array and progress is Progress.ENDED):
            row = Row(
                job=job.number, slot=job.index, native_id=name, token=tokens.get(job.number),
                owner=fields["Job_Owner"].rpartition("@")[0], progress=progress, facts=fields,
                certain=dialect.fixed_mark in fields,
            )  # fmt: skip
            found.append(row)
    return found


def _token(job: Fields, instance: str) -> str | None:
    """The mark ends the path of the job's shell, and outlasts a change of that on its command line.

    It is the name where the path cannot carry it, and for the jobs that earlier releases sent.
    """
    line = job.get("Submit_arguments") or job.get("submit_args", "")
    names = re.findall(r"(?:^| )-(?:S \S*/|N )(jobd-\w+)(?= |$)", line)
    names += [job.get("Shell_Path_List", "").rpartition("/")[2], job.get("Job_Name", "")]
    return next(filter(None, (token_in(name, instance) for name in names)), None)


def unlisted_subjob(row: Row[Fields]) -> str | None:
    """An attempt is given its array's own row only if the answer left its subjob out."""
    return (
        f"PBS shows the array {row.native_id}, but not this job" if "[]" in row.native_id else None
    )


def hosts(job: Fields) -> tuple[str, ...]:
    """From `n1/0*2+n2/0-3,5`. A host's vnodes, which only `exec_vnode` names, share its fate."""
    parts = job.get("exec_host", "").split("+")
    return tuple(dict.fromkeys(part.partition("/")[0] for part in parts if part))
