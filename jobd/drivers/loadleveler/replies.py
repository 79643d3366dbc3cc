"""Reading what llsubmit, llstatus, llclass and llq's long listing print."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from jobd.drivers.contract import Accepted, DriverError, Lasting, Refused, SubmitAnswer, Unknown
from jobd.drivers.loadleveler.steps import MESSAGE_NUMBER
from jobd.drivers.printed import count, seconds
from jobd.host.commands import Completed
from jobd.wire.views import Node, Queue, Usage

MACHINE_CODES = ("%n", "%sta", "%sca", "%sts", "%cpu", "%m", "%r")

# Tried in order, on a refusal. None means that a schedd may have taken the job.
_COMPLAINTS = (
    (None, "connect|transmi|receiving|timed out"),
    # Only llsubmit's own lines count here, since a site's submit filter can print anything.
    (Lasting.FOR_NOW, "(?m)^llsubmit: (?!.*Submit Filter).*(schedd|drain)"),
    (Lasting.FOR_GOOD, r"not valid|invalid|syntax|not (permitted|allowed)|exceed|\broot\b|uid"),
    (Lasting.UNCLEAR, ""),
)


def submitted(done: Completed) -> SubmitAnswer:
    pattern = r'^llsubmit: The job "(\w[\w.-]*\.[0-9]+)" has been submitted'
    jobs = re.findall(pattern, done.stdout, re.MULTILINE)
    if len(jobs) == 1:
        return Accepted({"version": 1, "id": f"{jobs[0]}.0"}, [f"{jobs[0]}.0"], _warning(done))
    output = done.stdout + done.stderr
    if jobs or "This job has not been submitted" not in output:
        return Unknown(done.complaint)
    lasting = next(each for each, words in _COMPLAINTS if re.search(words, output, re.IGNORECASE))
    return Refused(done.complaint, lasting) if lasting else Unknown(done.complaint)


def _warning(done: Completed) -> str | None:
    routine = r"(?m)^llsubmit: (The job .* has been submitted|Processed command file through).*"
    words = " ".join(re.sub(routine, "", f"{done.stderr}\n{done.stdout}").split())[:600]
    return f"llsubmit: {words.removeprefix('llsubmit: ')}" if words else None


def checked(done: Completed) -> str:
    """Its output. Raises DriverError for an error, which can come with the status 0."""
    own_words = re.findall(rf"^{re.escape(done.program)}: .*", done.stdout, re.MULTILINE)
    if done.status != 0 or MESSAGE_NUMBER.search("\n".join([done.stderr, *own_words])):
        raise DriverError(done.complaint)
    return done.stdout


class Machine(NamedTuple):
    node: Node
    has_schedd: bool  # One that answers.


def machines(llstatus: str) -> list[Machine]:
    found = []
    for line in filter(str.strip, llstatus.splitlines()):
        if len(fields := line.split("!")) != len(MACHINE_CODES):
            raise DriverError(f"cannot understand this line from llstatus: {line[:200]!r}")
        name, startd, schedd, state, cpus, megabytes, steps = (each.strip() for each in fields)
        memory = count(megabytes)
        node = Node(
            name=name, state="drained", native_state=state, cpus=count(cpus),
            cpus_used=count(steps), memory_bytes=memory and memory * 2**20,
        )  # fmt: skip
        if startd != "1" or state == "Down":
            node.state = "down"
        elif state in ("Idle", "Run", "Running", "Busy"):
            node.state = "up"
        found.append(Machine(node, schedd == "1"))
    return found


def blocks(text: str) -> list[dict[str, str]]:
    """The `Key: value` lines under each `=== heading ===`. A repeated key keeps its first value."""
    found = []
    for block in re.split(r"^=+ .* =+ *$", text, flags=re.MULTILINE)[1:]:
        fields: dict[str, str] = {}
        for key, value in re.findall(r"^ *(\w[\w ./]*):(.*)", block, re.MULTILINE):
            fields.setdefault(key, value.strip())
        found.append(fields)
    return found


def queues(llclass: str) -> list[Queue]:
    found = []
    for fields in blocks(llclass):
        if "Name" not in fields:
            raise DriverError("cannot understand llclass: one of its classes has no name")
        slots, free = (count(fields.get(key, "")) for key in ("Maximum_slots", "Free_slots"))
        found.append(
            Queue(
                name=fields["Name"],
                accepting=True,
                starting=slots != 0,
                cpus=slots,
                cpus_used=None if slots is None or free is None else slots - free,
                time_limit_seconds=limit(fields.get("Wall_clock_limit", "")),
            )
        )
    return found


def limit(text: str) -> int | None:
    """The first, which is the hard one, in `01:00:10, 01:00:00 (3610 seconds, 3600 seconds)`."""
    found = re.search(r"\(([0-9]+) seconds", text)
    return int(found[1]) if found else None


def usage(step: Mapping[str, str]) -> Usage:
    """From `llq -x -l`, which has these figures only with detailed accounting."""
    cpu = seconds(step.get("Step Total Time", "").partition(" ")[0])
    kilobytes = count(step.get("Step maxrss", ""))
    return Usage(cpu_seconds=cpu, max_rss_bytes=kilobytes * 1024 if kilobytes else None)
