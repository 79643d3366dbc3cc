"""Reading what bsub, the control commands, bhosts and bqueues print."""

import re
from collections.abc import Sequence

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import Accepted, DriverError, Lasting, Refused, SubmitAnswer, Unknown
from jobd.drivers.printed import count
from jobd.host.commands import Completed
from jobd.wire.views import Node, Queue

# At a limit on pending jobs, bsub says this and sleeps. Nothing has been queued by then.
SLEEPING = r"Pending job threshold reached\. Retrying in [0-9]+ seconds"
_CAPPED = "Pending job threshold reached"
# Tried in order, on LSF's own verdict.
_COMPLAINTS = (
    (Lasting.FOR_GOOD, "aborted by esub"),
    (Lasting.FOR_NOW, f"{_CAPPED}|has been closed|queue is closed|try (again )?later"),
    (
        Lasting.FOR_GOOD,
        "no such|bad |invalid|illegal|unknown|denied|cannot use|exceed|too (many|few|large)"
        "|syntax|no matching job",
    ),
    (Lasting.UNCLEAR, ""),
)
_TOO_LATE = "already finished|No matching job"
_ROUTINE = re.compile(r"(?m)^(Job <[0-9]+> is submitted to .*|.*(Please wait|still trying)[ .]*)$")


def submitted(done: Completed, indices: Sequence[int] = ()) -> SubmitAnswer:
    """`indices` are an array's. Every error exits with 255, even one after which the job exists."""
    output = f"{done.stdout}\n{done.stderr}"
    ids = set(re.findall(r"^Job <([1-9][0-9]*)> is submitted to ", output, re.MULTILINE))
    if len(ids) == 1:
        [job] = ids
        native_ids = [f"{job}[{index}]" for index in indices] or [job]
        handle = {"version": 1, "id": job, "array": bool(indices)}
        words = " ".join(_ROUTINE.sub("", output).split())[:600]
        return Accepted(handle, native_ids, f"bsub: {words}" if words else None)
    # A site's esub can print anything, and LSF's own verdict comes after that.
    last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
    if not ids and re.search(SLEEPING, last):
        return Refused(f"bsub: {last.partition(' Retrying')[0]}", Lasting.FOR_NOW, capped=True)
    verdicts = re.findall(r"^.*Job not submitted", output, re.MULTILINE)
    if ids or done.status <= 0 or not verdicts:
        return Unknown(done.complaint)
    lasting = next(each for each, words in _COMPLAINTS if re.search(words, verdicts[-1], re.I))
    return Refused(done.complaint, lasting, lasting is Lasting.FOR_NOW and _CAPPED in verdicts[-1])


def checked(done: Completed) -> Refused | None:
    """For BSUB_CHK_RESREQ, with which bsub only reads the requirements."""
    if done.status > 0 and re.search("Error near|Bad resource requirement", done.complaint):
        return Refused(done.complaint)
    succeeded(done)
    return None


def failures(done: Completed, ids: Sequence[str], cancelling: bool) -> dict[str, str]:
    """Each job has its own line, so one that is refused says nothing of the others."""
    if done.status == 0:
        return {}
    output = f"{done.stdout}\n{done.stderr}"
    complaints = dict(re.findall(r"^Job <([][0-9]+)>: (.*)", output, re.MULTILINE))
    fine = set(re.findall(r"^Job <([][0-9]+)> is being ", output, re.MULTILINE))
    if cancelling:
        fine |= {job for job, words in complaints.items() if re.search(_TOO_LATE, words)}
    return {
        job: f"{done.program}: {complaints[job]}" if job in complaints else done.complaint
        for job in ids
        if job not in fine
    }


def version(lsid: str) -> str:
    lines = (line.partition(",")[0].strip() for line in lsid.splitlines())
    return next((line for line in lines if "LSF" in line), "LSF of an unknown version")


def nodes(bhosts: str) -> list[Node]:
    return [_node(row) for row in _table(bhosts, "HOST_NAME", "STATUS", "MAX", "NJOBS")]


def _node(row: dict[str, str]) -> Node:
    status = row["STATUS"]
    node = Node(
        name=row["HOST_NAME"], state="down", native_state=status,
        cpus=count(row["MAX"]), cpus_used=count(row["NJOBS"]),
    )  # fmt: skip
    if status in ("ok", "closed_Full", "closed_Busy", "closed_Excl", "closed_Cu_Excl"):
        node.state = "up"
    elif status.startswith("closed") and status != "closed_LIM":
        node.state = "drained"
    return node


def queues(bqueues: str) -> list[Queue]:
    return [
        Queue(
            name=row["QUEUE_NAME"],
            accepting=row["STATUS"].startswith("Open"),
            starting=row["STATUS"].endswith(":Active"),
            native_state=row["STATUS"],
            cpus=count(row["MAX"]),
            cpus_used=count(row["RUN"]),
        )
        for row in _table(bqueues, "QUEUE_NAME", "STATUS", "MAX", "RUN")
    ]


def _table(text: str, *columns: str) -> list[dict[str, str]]:
    """The rows under the heading that has these columns."""
    lines = [line.split() for line in text.splitlines() if line.strip()]
    for number, heading in enumerate(lines, 1):
        if set(columns) <= set(heading) and all(len(row) == len(heading) for row in lines[number:]):
            return [dict(zip(heading, row, strict=True)) for row in lines[number:]]
    raise DriverError(f"cannot understand this table of LSF's: {text[:200]!r}")
