"""Reading `qstat -j`, which no default filter can blind, and which shows more of each job."""

import re
from xml.etree.ElementTree import Element

from msgspec import Struct

from jobd.drivers.batch import job_name, token_in
from jobd.drivers.contract import DriverError
from jobd.drivers.gridengine.replies import document, plain_name
from jobd.host.commands import Completed
from jobd.wire.views import Usage

MARK = "jobd"  # The context variable that repeats the mark, in case a JSV swaps the script.
_FINISHED = "65536"


class TaskInfo(Struct, frozen=True):
    finished: bool
    cpu_seconds: float | None
    started_at: float | None
    error: str | None

    def usage(self, now: float) -> Usage:
        """While a job runs, only its virtual memory is reported, which is no measure of use."""
        return Usage(self.cpu_seconds, self.started_at and max(0, now - self.started_at))


class JobInfo(Struct, frozen=True):
    id: str
    owner: str
    name: str
    token: str | None
    certain: bool  # Its script has a path of jobd's, which qalter cannot change.
    tasks: dict[int, TaskInfo]  # Those that have been started. A lone job is task 1.
    resources: tuple[str, ...]  # As `-l` takes them.
    amounts: dict[str, float]
    parallel: str  # As `-pe` takes it, or empty.


def read_jobs(done: Completed, instance: str) -> list[JobInfo]:
    """Jobs that do not exist are left out. Raises unless the master itself has said so."""
    root = document(done, "detailed_job_info", "unknown_jobs")
    try:
        found = [_job(each, instance) for each in root.iterfind("djob_info/*")]
    except ValueError as error:
        raise DriverError(f"cannot understand `qstat -j`: {error}") from None
    if root.tag == "detailed_job_info" and not found:
        raise DriverError("cannot understand `qstat -j`: it shows no job")
    return found


def _job(job: Element, instance: str) -> JobInfo:
    context = _pairs(job, "JB_context/*", "VA_variable", "VA_value")
    requests = _pairs(job, "JB_hard_resource_list/*", "CE_name", "CE_stringval")
    amounts = _pairs(job, "JB_hard_resource_list/*", "CE_name", "CE_doubleval")
    environment, slots = job.findtext("JB_pe"), job.findtext("JB_pe_range//RN_min")
    tasks = job.iterfind("JB_ja_tasks/*")
    script = job.findtext("JB_script_file", "").rpartition("/")[2]
    name = job.findtext("JB_job_name", "")
    marks = script, context.get(MARK, ""), name  # Older versions of jobd marked only those two.
    return JobInfo(
        id=str(int(job.findtext("JB_job_number", ""))),
        owner=job.findtext("JB_owner", ""),
        name=plain_name(name),
        token=next(filter(None, (token_in(mark, instance) for mark in marks)), None),
        certain=script.startswith(job_name("")),
        tasks={int(task.findtext("JAT_task_number", "")): _task(task) for task in tasks},
        resources=tuple(f"{name}={value}" for name, value in requests.items()),
        amounts={name: float(value) for name, value in amounts.items()},
        parallel=f"{environment} {slots}" if environment else "",
    )


def _task(task: Element) -> TaskInfo:
    cpu = _pairs(task, "JAT_scaled_usage_list/*", "UA_name", "UA_value").get("cpu")
    errors = [each.text or "" for each in task.iterfind("JAT_message_list//QIM_message")]
    return TaskInfo(
        finished=task.findtext("JAT_status") == _FINISHED,
        cpu_seconds=float(cpu) if cpu else None,
        started_at=float(task.findtext("JAT_start_time") or 0) or None,
        # It begins with a time and a process id.
        error=re.sub(r"^.*?\]: (error: )?", "", errors[-1]) if errors else None,
    )


def _pairs(parent: Element, path: str, key: str, value: str) -> dict[str, str]:
    return {each.findtext(key, ""): each.findtext(value, "") for each in parent.iterfind(path)}


def native_fields(text: str, task: int) -> dict[str, str]:
    """From the text form, without the environment and the lines about other tasks."""
    fields: dict[str, str] = {}
    for name, number, value in re.findall(r"^(\w[\w -]*?) *([0-9]*): +(.*(?:\n +.*)*)", text, re.M):
        if number in ("", str(task)) and not name.startswith(("env_list", "sge_o_")):
            fields[name] = " ".join(value.split())
    return fields
