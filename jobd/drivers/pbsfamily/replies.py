"""Reading what qsub, qstat and pbsnodes print, where both systems print the same."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import (
    DriverError,
    Health,
    Lasting,
    NodeHealth,
    NodeSurvey,
    Refused,
    Unknown,
)
from jobd.drivers.pbsfamily.dialect import Dialect, Fields
from jobd.drivers.printed import seconds, size
from jobd.host.commands import Completed
from jobd.wire.views import Queue, Usage

# The system's verdict comes straight after this. It may end in a user's words, such as a resource.
_VERDICT = r"(?im)^\[?qsub: +(?:submit error \(|Error \([0-9]+ - )?"
_CAPPED = "maximum number of jobs|would exceed (?!.*limit on resource)"
# Tried in order. None means that the server may have taken the job.
_COMPLAINTS = (
    (None, "cannot connect|invalid credential"),
    (Lasting.FOR_NOW, f"{_CAPPED}|would exceed|queue is not enabled|resource temporarily"),
    (Lasting.UNCLEAR, "array job exceeds"),
    (
        Lasting.FOR_GOOD,
        ".*(unknown (queue|resource)|illegal|invalid|directive error|cannot be used with|is denied"
        "|bad [ug]id|unauthorized|violates|exceeds|rejected by all|cannot locate feasible)",
    ),
)
_SILENT_NODE = {"down", "state-unknown", "stale", "unresolvable"}
_DRAINED_NODE = {"offline", "maintenance"}


def flavour(done: Completed) -> tuple[str, str] | None:
    """From `qstat --version`: the driver that suits it, and the version."""
    if found := re.match(r"pbs_version = (\S+)", done.stdout):
        return "pbs", found[1]
    if found := re.search(r"^[Vv]ersion: (\S+)", done.stderr + done.stdout, re.MULTILINE):
        return "torque", found[1]
    return None


def submitted(done: Completed, dialect: Dialect) -> str | Refused | Unknown:
    """The new job's id, if there is one."""
    ids: list[str] = re.findall(r"^[0-9]+(?:\[\])?(?:\.\S+)?$", done.stdout, re.MULTILINE)
    if done.status == 0:
        return ids[0] if len(ids) == 1 else Unknown(f"qsub printed no id: {done.stdout[:200]!r}")
    if done.status < 0 or ids:
        return Unknown(done.complaint)
    # The cause comes first, and a page of usage would crowd it out.
    cause, *usage = re.split("(?m)^usage:", done.stderr)
    message = Completed(done.program, done.status, "", cause or done.stderr).complaint
    if dialect.site_refused(done):
        broke = "qsub: request rejected as filter hook" in cause  # It crashed, or took too long.
        return Refused(message, Lasting.UNCLEAR if broke else Lasting.FOR_GOOD)
    for lasting, words in _COMPLAINTS:
        if re.search(f"{_VERDICT}(?:{words})", cause):
            capped = bool(re.search(f"{_VERDICT}(?:{_CAPPED})", cause))
            return Refused(message, lasting, capped) if lasting else Unknown(message)
    return Refused(message) if usage else Unknown(message)


def blocks(text: str, heading: str) -> list[tuple[str, Fields]]:
    """Records that are a name after `heading`, indented `key = value` lines, and a blank line."""
    if text and not (text.startswith(heading) and text.endswith("\n\n")):
        raise DriverError(f"the server's answer is not whole: it ends in {text[-80:]!r}")
    # Long values continue after a tab.
    _, *parts = re.split(rf"(?m)^{heading}(\S+)$", text.replace("\n\t", ""))
    return [
        (name, dict(re.findall(r"(?m)^ +(\S+) = (.*)$", body)))
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    ]


def number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("-?[0-9]{1,18}", text) else None


def usage(job: Fields) -> Usage:
    return Usage(
        seconds(job.get("resources_used.cput")),
        seconds(job.get("resources_used.walltime")),
        size(job.get("resources_used.mem")) or None,  # A job that was never sampled shows 0kb.
    )


class Site(Struct, frozen=True):
    """What matters of the server's and the queues' settings."""

    version: str = "of an unknown version"
    server: str | None = None  # None until it has answered.
    qsub_defaults: str = ""
    history: bool = False
    max_array: int = 1
    kill_delay: int | None = None
    mismatch: str | None = None  # What to configure, if this is the other member of the family.


def site(version: str, name: str, server: Fields, queues: Sequence[Fields]) -> Site:
    def least(key: str) -> int | None:
        values = (number(each.get(key)) for each in (server, *queues))
        return min((value for value in values if value is not None), default=None)

    return Site(
        version=version,
        server=name,
        qsub_defaults=server.get("default_qsub_arguments", ""),
        history=server.get("job_history_enable") == "True",
        max_array=least("max_array_size") or 1,
        kill_delay=least("kill_delay"),
    )


def queue(name: str, fields: Fields, server: Fields) -> Queue:
    return Queue(
        name=name,
        accepting=fields.get("enabled") == "True",
        starting=fields.get("started") == "True",
        native_state=fields.get("queue_type"),
        default=name == server.get("default_queue"),
        cpus=number(fields.get("resources_available.ncpus")),
        cpus_used=number(fields.get("resources_assigned.ncpus")),
        time_limit_seconds=seconds(fields.get("resources_max.walltime")),
    )


def node_state(fields: Fields) -> Literal["up", "drained", "down"]:
    words = set(fields.get("state", "state-unknown").lower().split(","))
    return "down" if words & _SILENT_NODE else "drained" if words & _DRAINED_NODE else "up"


def survey(done: Completed) -> NodeSurvey:
    """From pbsnodes. Jobs name a host as its first vnode, its daemon or its `host` resource do."""
    if done.status and "Unauthorized Request" in done.stderr:
        return NodeSurvey(hidden=done.complaint)
    if done.status and "Server has no node list" in done.stderr:
        return NodeSurvey()
    nodes: set[NodeHealth] = set()
    for name, fields in blocks(succeeded(done).stdout, ""):
        health = Health.DOWN if node_state(fields) == "down" else Health.UP
        names = {name}
        # A stale vnode is one that its host no longer reports, which says nothing of that host.
        if "stale" not in fields.get("state", "").lower():
            names |= {*fields.get("Mom", "").split(","), fields.get("resources_available.host", "")}
        nodes |= {NodeHealth(each, health) for each in names if each}
    return NodeSurvey(list(nodes))
