"""A job of jobd's, in Slurm's words."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from jobd.cli.command import Failure
from jobd.cli.slurm.arguments import items
from jobd.client.connection import Json
from jobd.wire.sbatch.lookalikes import raw_id
from jobd.wire.states import FINAL, Reason, State
from jobd.wire.units import format_ids

LABELS = {"tool": "sbatch"}
# A job keeps these options as labels, since a backend may ignore them and tools filter by them.
REMEMBERED = ("partition", "account", "qos", "comment", "dependency")

CODES = {
    "PENDING": "PD", "RUNNING": "R", "SUSPENDED": "S", "COMPLETING": "CG", "COMPLETED": "CD",
    "CANCELLED": "CA", "FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "OUT_OF_MEMORY": "OOM",
    "PREEMPTED": "PR", "BOOT_FAIL": "BF", "DEADLINE": "DL", "CONFIGURING": "CF", "REQUEUED": "RQ",
    "RESIZING": "RS", "REVOKED": "RV", "SIGNALING": "SI", "SPECIAL_EXIT": "SE", "STAGE_OUT": "SO",
    "STOPPED": "ST", "REQUEUE_FED": "RF", "REQUEUE_HOLD": "RH", "RESV_DEL_HOLD": "RD",
}  # fmt: skip
_STATES = {
    State.RUNNING: "RUNNING",
    State.SUSPENDED: "SUSPENDED",
    **dict.fromkeys((State.VACATING, State.FINISHING, State.CANCELLING), "COMPLETING"),
    State.SUCCEEDED: "COMPLETED",
    State.FAILED: "FAILED",
    State.CANCELLED: "CANCELLED",
    State.ABANDONED: "NODE_FAIL",
}
_FAILURES = {
    Reason.TIME_LIMIT: "TIMEOUT",
    Reason.OUT_OF_MEMORY: "OUT_OF_MEMORY",
    Reason.NODE_FAILURE: "NODE_FAIL",
    Reason.LOST: "NODE_FAIL",
    Reason.PREEMPTED: "PREEMPTED",
    Reason.DEPENDENCY: "CANCELLED",
}
_REASONS = {
    Reason.EXIT: "NonZeroExitCode",
    Reason.SIGNAL: "RaisedSignal",
    Reason.TIME_LIMIT: "TimeLimit",
    Reason.OUT_OF_MEMORY: "OutOfMemory",
    Reason.NODE_FAILURE: "NodeDown",
    Reason.NODE_DOWN: "NodeDown",
    Reason.REJECTED: "JobLaunchFailure",
    Reason.DEPENDENCY: "Dependency",
    Reason.USER_HOLD: "JobHeldUser",
    Reason.SYSTEM_HOLD: "JobHeldAdmin",
    Reason.DRAINED: "PartitionDown",
    Reason.BACKEND_DOWN: "PartitionDown",
    Reason.CAPACITY: "Resources",
    Reason.BATCH_SYSTEM: "Priority",
    Reason.THROTTLED: "JobArrayTaskLimit",
    Reason.BACK_OFF: "BeginTime",
}


class Job:
    """After `folded`, it may stand for several pending tasks of one array."""

    def __init__(self, view: Json) -> None:
        self.view = view
        self.id: int = view["id"]
        self.asked: Json = view["resources"]
        # Any other array is shown as separate jobs, since no tool was given its id.
        is_task = view["index"] is not None and LABELS.items() <= view["labels"].items()
        self.array: int | None = view["batch"] if is_task else None
        self.index: int | None = view["index"] if is_task else None
        self.tasks = str(self.index) if is_task else None
        self.raw_id = raw_id(self.id, self.array)
        self.has_ended = view["state"] in FINAL
        self.state = _STATES.get(view["state"], "PENDING")
        if self.state == "FAILED":
            self.state = _FAILURES.get(view["reason"], "FAILED")
        self.submitted = _moment(view["submitted_at"]) or 0.0
        self.started = None if self.state == "PENDING" else _moment(view["started_at"])
        self.ended = _moment(view["ended_at"]) if self.has_ended else None

    def order(self) -> tuple[int, int]:
        return self.array or self.id, self.index or 0

    def option(self, name: str) -> str | None:
        value: str | None = self.view["labels"].get(f"sbatch.{name}")
        return value

    @property
    def full_id(self) -> str:
        if self.tasks is None:
            return str(self.id)
        return f"{self.array}_{self.tasks if self.tasks.isdecimal() else f'[{self.tasks}]'}"

    @property
    def queue(self) -> str | None:
        return self.option("partition") or self.asked["queue"]

    @property
    def partition(self) -> str:
        return str(self.queue or self.view["backend"])

    @property
    def gpus(self) -> int:
        return self._count("gpus", "gpus-per-node") or self._count("", "gpus")

    @property
    def account(self) -> str | None:
        return self.option("account") or self.asked["account"]

    @property
    def nodes(self) -> int:
        return len(self.view["nodes"]) or self._count("nodes", "nodes") or 1

    @property
    def task_count(self) -> int:
        on_each = self._count("", "ntasks-per-node") or 1
        return self._count("tasks", "ntasks") or on_each * self.nodes

    @property
    def cpus_per_task(self) -> int:
        return self._count("cpus", "cpus-per-task") or 1

    @property
    def cpus(self) -> int:
        return self.cpus_per_task * self.task_count

    @property
    def memory(self) -> int:
        amount, unit = self._directive("mem")
        return int(self.asked["memory_bytes"] or amount * 1024 ** ("KMGT".index(unit or "M") + 1))

    def _count(self, field: str, option: str) -> int:
        return int(self.asked.get(field) or self._directive(option)[0])

    def _directive(self, option: str) -> tuple[int, str]:
        """Its number and any unit. On Slurm itself, jobd passes sizes on without reading them."""
        lines = "\n".join(self.asked["directives"])
        found = re.findall(f"(?mi)^--{option}=([0-9]{{1,18}})([KMGT]?)", lines)
        return (int(found[-1][0]), found[-1][1].upper()) if found else (0, "")

    @property
    def node_list(self) -> str:
        return ",".join(self.view["nodes"]) if self.started else ""

    @property
    def reason(self) -> str:
        if self.state == "CANCELLED" and self.view["reason"] == Reason.DEPENDENCY:
            return "DependencyNeverSatisfied"
        return _REASONS.get(self.view["reason"], "None")

    @property
    def exit_code(self) -> str:
        if not self.has_ended:
            return "0:0"
        if self.view["signal"] or self.state in ("COMPLETED", "CANCELLED", "TIMEOUT"):
            return f"0:{self.view['signal'] or 0}"
        return f"{self.view['exit_code'] or 1}:0"  # A failure must never read as 0:0.

    @property
    def elapsed(self) -> int:
        return max(0, int((self.ended or time.time()) - self.started)) if self.started else 0


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def folded(jobs: Iterable[Job]) -> list[Job]:
    """With one entry for the tasks of an array that are pending."""
    shown, pending = [], defaultdict[int, list[int]](list)
    for job in jobs:
        is_foldable = job.array is not None and job.state == "PENDING"
        if not (is_foldable and job.array in pending):
            shown.append(job)
        if is_foldable:
            pending[job.array or 0].append(job.index or 0)
    for job in shown:
        if job.state == "PENDING" and len(indices := pending.get(job.array or 0, [])) > 1:
            limit = job.option("throttle")
            job.raw_id = job.array or job.id
            job.tasks = format_ids(indices) + (f"%{limit}" if limit else "")
    return shown


def states_in(text: str) -> set[str]:
    """From a list of their names or codes, in either case."""
    names = {code: name for name, code in CODES.items()} | {name: name for name in CODES}
    words = items(text.upper())
    if odd := [word for word in words if word not in names and word != "ALL"]:
        raise Failure(f"Invalid job state specified: {odd[0]}", 1)
    states = set(CODES) if "ALL" in words else {names[word] for word in words}
    # A script that waits while a job is running must not go on before the job is gone.
    return states | {"COMPLETING"} if "RUNNING" in states else states


def date(moment: float) -> str:
    layout = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(layout if "%" in layout else "%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def duration(seconds: float, padded: bool = False) -> str:
    """As `1-02:03:04`. Unless `padded`, it leaves out the leading zeros, down to `0:04`."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    if day or padded:
        return f"{day}-{hour:02}:{minute:02}:{second:02}".removeprefix("0-")
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def size(count: int, unit: str = "") -> str:
    """In that unit, or else in the largest that leaves a whole number."""
    whole = (each for power, each in enumerate("TGMK") if count % 1024 ** (4 - power) == 0)
    unit = unit.upper() or next(whole, "K")
    number = count / 1024 ** ("KMGTP".index(unit) + 1)
    return f"{number:.0f}{unit}" if number.is_integer() or unit == "K" else f"{number:.2f}{unit}"
