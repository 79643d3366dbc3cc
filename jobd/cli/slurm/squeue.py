"""squeue."""

import os
import re
import sys
import time
from collections.abc import Callable

from jobd.cli.command import Failure
from jobd.cli.output import printable
from jobd.cli.slurm import arguments, daemon, filters
from jobd.cli.slurm.arguments import Given, items
from jobd.cli.slurm.jobs import CODES, Job, date, duration, folded, size, states_in
from jobd.wire.errors import JobdError

USAGE = """\
Usage: squeue [-ahlr] [--me] [--start] [-j JOBS] [-u USERS] [-n NAMES] [-p PARTITIONS]
              [-t STATES] [-A ACCOUNTS] [-q QOS] [-w NODES] [-M BACKENDS]
              [-S SORT] [-o FORMAT | -O FIELDS]
This is jobd's look-alike. It lists jobd's jobs, each until it is confirmed gone."""

_OPTIONS = """jobs/j= user/u= me name/n= partition/p= states/t= account/A= qos/q= nodelist/w=
    format/o= Format/O= sort/S= noheader/h long/l array/r all/a hide only-job-state noconvert
    start"""
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_STARTS = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R"
_REMEMBERED_SECONDS = 300  # Slurm's usual MinJobAge.
_LIVE = {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"}
_NULL = "(null)"

Value = Callable[[Job], object]
Column = tuple[str, Value, int, bool, str]  # Heading, value, width, "to the right", what follows.


def _limit(job: Job, used: int = 0) -> str:
    limit = job.asked["time_limit_seconds"]
    return duration(max(0, limit - used)) if limit else "UNLIMITED"


def _end(job: Job) -> str:
    if job.ended or not job.started:
        return date(job.ended) if job.ended else "N/A"
    limit = job.asked["time_limit_seconds"]
    return date(job.started + limit) if limit else "NONE"


def _where_or_why(job: Job) -> str:
    has_reason = job.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({job.reason})" if has_reason else job.node_list


# Each field's letter for -o, its name for -O, its heading and its value.
_FIELDS: tuple[tuple[str, str, str, Value], ...] = (
    ("i", "JobArrayID", "JOBID", lambda job: job.full_id),
    ("A", "JobID", "JOBID", lambda job: job.raw_id),
    ("F", "ArrayJobID", "ARRAY_JOB_ID", lambda job: job.array or job.id),
    ("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda job: job.tasks or "N/A"),
    ("j", "Name", "NAME", lambda job: job.view["name"]),
    ("u", "UserName", "USER", lambda job: job.view["user"]),
    ("t", "StateCompact", "ST", lambda job: CODES[job.state]),
    ("T", "State", "STATE", lambda job: job.state),
    ("r", "Reason", "REASON", lambda job: job.reason),
    ("R", "ReasonList", "NODELIST(REASON)", _where_or_why),
    ("M", "TimeUsed", "TIME", lambda job: duration(job.elapsed)),
    ("l", "TimeLimit", "TIME_LIMIT", _limit),
    ("L", "TimeLeft", "TIME_LEFT", lambda job: _limit(job, job.elapsed)),
    ("V", "SubmitTime", "SUBMIT_TIME", lambda job: date(job.submitted)),
    ("S", "StartTime", "START_TIME", lambda job: date(job.started) if job.started else "N/A"),
    ("e", "EndTime", "END_TIME", _end),
    ("D", "NumNodes", "NODES", lambda job: job.nodes),
    ("C", "NumCPUs", "CPUS", lambda job: job.cpus),
    ("c", "MinCpus", "MIN_CPUS", lambda job: job.cpus_per_task),
    ("m", "MinMemory", "MIN_MEMORY", lambda job: size(job.memory) if job.memory else 0),
    ("N", "NodeList", "NODELIST", lambda job: job.node_list),
    ("B", "BatchHost", "EXEC_HOST", lambda job: job.view["host"] if job.started else "n/a"),
    ("P", "Partition", "PARTITION", lambda job: job.partition),
    ("a", "Account", "ACCOUNT", lambda job: job.account or _NULL),
    ("q", "QOS", "QOS", lambda job: job.option("qos") or _NULL),
    ("k", "Comment", "COMMENT", lambda job: job.option("comment") or _NULL),
    ("E", "Dependency", "DEPENDENCY", lambda job: job.option("dependency") or _NULL),
    ("Q", "PriorityLong", "PRIORITY", lambda job: job.view["priority"]),
    ("p", "Priority", "PRIORITY", lambda job: job.view["priority"]),
    ("b", "tres-per-node", "TRES_PER_NODE", lambda j: f"gres/gpu:{j.gpus}" if j.gpus else "N/A"),
    ("Z", "WorkDir", "WORK_DIR", lambda job: job.view["cwd"]),
    ("", "exit_code", "EXIT_CODE", lambda job: job.exit_code),
    ("", "NumTasks", "TASKS", lambda job: job.task_count),
    ("", "RestartCnt", "RESTART_COUNT", lambda job: job.view["attempt"] - 1),
    ("", "Cluster", "CLUSTER", lambda job: job.view["backend"]),
    ("", "StdOut", "STDOUT", lambda job: job.view["stdout"]),
    ("", "StdErr", "STDERR", lambda job: job.view["stderr"]),
)
_BY_KEY = {
    key: (heading, value)
    for letter, name, heading, value in _FIELDS
    for key in (letter, name.lower())
    if key
}
_SORTED_AS: dict[str, Value] = {
    "i": Job.order,
    "M": lambda job: job.elapsed,
    "l": lambda job: job.asked["time_limit_seconds"] or float("inf"),
    "m": lambda job: job.memory,
}


def run(words: list[str]) -> int:
    given, rest = arguments.read(words, _OPTIONS)
    if rest:
        raise Failure(f"Unrecognized option: {rest[0]}", 1)
    if "start" in given:
        given = {"state": "PENDING", "format": _STARTS} | given
    start, columns = _layout(given)
    states = states_in(given["state"]) if "state" in given else _LIVE
    named = daemon.named_by(given)
    try:
        jobs = _sorted(_chosen(given, named, states), given.get("sort", "P,t"))
    except (JobdError, TimeoutError):
        # Many scripts ignore the exit status, and would take no output for an empty queue.
        if states & _LIVE and not sys.stdout.isatty():
            print(given.get("jobs", "?"), "UNKNOWN: jobd cannot be asked now")
        raise
    if "noheader" not in given:
        if "clusters" in given:
            print(f"CLUSTER: {printable(given['clusters'])}")
        if "long" in given:
            print(time.ctime())
        print(start + "".join(_cell(each[0], each) for each in columns))
    for job in jobs:
        print(start + "".join(_cell(printable(str(each[1](job))), each) for each in columns))
    return 0


def _chosen(given: Given, named: daemon.Named | None, states: set[str]) -> list[Job]:
    connected = daemon.connect()
    if named is not None:
        found, horizon = daemon.find(connected, named), time.time() - _REMEMBERED_SECONDS
        jobs = [job for job in daemon.all_of(found) if (job.ended or horizon) >= horizon]
        # Some tools know that a job has gone only by this error. A missing task is none.
        if len(named) == 1 and not jobs and all(found.values()):
            raise Failure("Invalid job id specified", 1)
    elif states <= _LIVE:
        jobs = daemon.listed(connected, {"state": daemon.UNFINISHED})
    else:
        jobs = daemon.listed(connected, {"active_since": f"{_REMEMBERED_SECONDS}s"})
    jobs = [job for job in filters.matching(connected, jobs, given) if job.state in states]
    return jobs if "array" in given else folded(jobs)


def _layout(given: Given) -> tuple[str, list[Column]]:
    """The text before the first column, and the columns."""
    if not given.keys() & {"format", "Format", "long"}:
        variables = {"format": "SQUEUE_FORMAT", "Format": "SQUEUE_FORMAT2"}
        given = {name: os.environ[v] for name, v in variables.items() if os.environ.get(v)}
    if "Format" in given:
        return "", [_by_name(each) for each in given["Format"].split(",") if each]
    if given.get("format") == "%all":  # That is every field, and not `%a` with text after it.
        raise _unknown("%all")
    start, *specs = given.get("format", _LONG if "long" in given else _SHORT).split("%")
    return start, [_by_letter(each) for each in specs if each]


def _by_name(spec: str) -> Column:
    """From `NAME[:[.][WIDTH][TEXT]]`."""
    name, colon, rest = spec.partition(":")
    [(dot, width, after)] = re.findall(r"(?s)^(\.?)([0-9]{0,5})(.*)", rest)
    return *_field(name.lower(), name), int(width or 0) if colon else 20, bool(dot), after


def _by_letter(spec: str) -> Column:
    """From `[.][WIDTH]LETTER[TEXT]`."""
    [(dot, width, letter, after)] = re.findall(r"(?s)^(\.?)-?([0-9]{0,5})(.?)(.*)", spec)
    return *_field(letter, f"%{letter}"), int(width or 0), bool(dot), after


def _field(key: str, as_typed: str) -> tuple[str, Value]:
    if key not in _BY_KEY:
        raise _unknown(as_typed)
    return _BY_KEY[key]


def _unknown(field: str) -> Failure:
    return Failure(f"Invalid job format specification: {field} (in jobd's look-alike)", 1)


def _cell(text: str, column: Column) -> str:
    _, _, width, to_the_right, after = column
    if width and not re.fullmatch(r"[0-9]+-[0-9:]{8}", text):  # Slurm does not cut days short.
        text = text[:width]
    return (text.rjust(width) if to_the_right else text.ljust(width)) + after


def _sorted(jobs: list[Job], keys: str) -> list[Job]:
    for key in reversed(items(keys)):
        letter = key.lstrip("+-")
        value = _SORTED_AS.get(letter) or _field(letter, key)[1]
        jobs.sort(key=value, reverse=key.startswith("-"))  # type: ignore[arg-type]
    return jobs
