"""sacct."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from jobd.cli.command import Failure
from jobd.cli.output import printable
from jobd.cli.slurm import arguments, daemon, filters
from jobd.cli.slurm.arguments import Given, items
from jobd.cli.slurm.jobs import Job, date, duration, folded, size, states_in

USAGE = """\
Usage: sacct [-abnpPX] [--array] [-j JOBS] [-u USERS] [--name NAMES] [-r PARTITIONS] [-s STATES]
             [-A ACCOUNTS] [-q QOS] [-N NODES] [-M BACKENDS] [-S START] [-E END] [-o FIELDS]
             [--delimiter TEXT] [--units K|M|G|T|P] [--helpformat]
This is jobd's look-alike. It reports jobd's jobs, and an end only once it is confirmed."""

_OPTIONS = """jobs/j= user/u= uid= allusers/a name= partition/r= state/s= accounts/A= qos/q=
    nodelist/N= starttime/S= endtime/E= format/o= fields= brief/b noheader/n parsable/p parsable2/P
    delimiter= allocations/X units= noconvert duplicates/D allclusters/L helpformat/e array"""
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}
_DAYS = {"today": 0, "midnight": 0, "yesterday": -1, "tomorrow": 1}


class Row:
    """A job, or the step that stands for its script."""

    def __init__(self, job: Job, is_step: bool, unit: str) -> None:
        self.job, self.is_step, self.unit = job, is_step, unit
        self.suffix = ".batch" if is_step else ""
        self.limit = job.asked["time_limit_seconds"]

    def of_job(self, value: object) -> object:
        return "" if self.is_step or value is None else value

    def held(self, count: int) -> int:
        return count if self.job.started else 0

    def memory(self, count: int | None) -> str:
        return size(count, self.unit) if count else ""

    def resources(self) -> str:
        job = self.job
        has = {"cpu": job.cpus, "gres/gpu": job.gpus, "mem": self.memory(job.memory)}
        return "".join(f"{name}={n}," for name, n in has.items() if n) + f"node={job.nodes}"

    def state(self) -> str:
        state = _state(self.job)
        if self.is_step and self.job.has_ended and (self.job.view["signal"] or state == "TIMEOUT"):
            return "OUT_OF_MEMORY" if state == "OUT_OF_MEMORY" else "CANCELLED"
        return state

    def exit_code(self) -> str:
        # Slurm gives the signal with which it ended a job to the step alone.
        was_stopped = self.job.state in ("CANCELLED", "TIMEOUT")
        return "0:0" if was_stopped and not self.is_step else self.job.exit_code

    def start(self) -> str:
        job = self.job
        return date(job.started) if job.started else "None" if job.has_ended else "Unknown"

    def total_cpu(self) -> str:
        seconds = self.job.view["usage"]["cpu_seconds"] or 0
        if 0 < seconds < 3600:
            return f"{int(seconds // 60):02}:{seconds % 60:06.3f}"
        return duration(seconds, True)


def _state(job: Job) -> str:
    """sacct has no word for a job that is on its way out."""
    if job.state == "COMPLETING":
        return "RUNNING" if job.started else "PENDING"
    return job.state


# Each field's usual width, which is negative for one that is set to the left, and its value.
_FIELDS: dict[str, tuple[int, Callable[[Row], object]]] = {
    "JobID": (-12, lambda row: row.job.full_id + row.suffix),
    "JobIDRaw": (-12, lambda row: f"{row.job.raw_id}{row.suffix}"),
    "JobName": (10, lambda row: "batch" if row.is_step else row.job.view["name"]),
    "User": (9, lambda row: row.of_job(row.job.view["user"])),
    "Partition": (10, lambda row: row.of_job(row.job.partition)),
    "Account": (10, lambda row: row.job.account or ""),
    "Cluster": (10, lambda row: row.job.view["backend"]),
    "QOS": (10, lambda row: row.of_job(row.job.option("qos"))),
    "Comment": (14, lambda row: row.of_job(row.job.option("comment"))),
    "State": (10, Row.state),
    "ExitCode": (8, Row.exit_code),
    "DerivedExitCode": (15, lambda row: row.of_job("0:0")),
    "Reason": (22, lambda row: row.of_job("None" if row.job.started else row.job.reason)),
    "Restarts": (8, lambda row: row.of_job(row.job.view["attempt"] - 1)),
    "Submit": (19, lambda row: date(row.job.submitted)),
    "Start": (19, Row.start),
    "End": (19, lambda row: date(row.job.ended) if row.job.ended else "Unknown"),
    "Elapsed": (10, lambda row: duration(row.job.elapsed, True)),
    "ElapsedRaw": (10, lambda row: row.job.elapsed),
    "Timelimit": (10, lambda r: r.of_job(duration(r.limit, True) if r.limit else "UNLIMITED")),
    "TimelimitRaw": (10, lambda r: r.of_job(int(r.limit // 60) if r.limit else "UNLIMITED")),
    "AllocCPUS": (10, lambda row: row.held(row.job.cpus)),
    "NCPUS": (10, lambda row: row.held(row.job.cpus)),
    "ReqCPUS": (8, lambda row: row.job.cpus),
    "AllocNodes": (10, lambda row: row.held(row.job.nodes)),
    "NNodes": (8, lambda row: row.job.nodes),
    "ReqNodes": (8, lambda row: row.job.nodes),
    "NTasks": (8, lambda row: 1 if row.is_step else ""),
    "NodeList": (15, lambda row: row.job.node_list or "None assigned"),
    "ReqMem": (10, lambda row: row.of_job(row.memory(row.job.memory))),
    "ReqTRES": (10, lambda row: row.of_job(row.resources())),
    "AllocTRES": (10, lambda row: row.resources() if row.job.started else ""),
    "MaxRSS": (10, lambda r: r.memory(r.job.view["usage"]["max_rss_bytes"]) if r.is_step else ""),
    "TotalCPU": (10, Row.total_cpu),
    "CPUTime": (10, lambda row: duration(row.job.elapsed * row.job.cpus, True)),
    "CPUTimeRAW": (10, lambda row: row.job.elapsed * row.job.cpus),
    "WorkDir": (20, lambda row: row.of_job(row.job.view["cwd"])),
    "StdOut": (20, lambda row: row.of_job(row.job.view["stdout"])),
    "StdErr": (20, lambda row: row.of_job(row.job.view["stderr"])),
    # jobd does not measure these. They are empty, as at a site that gathers no usage.
    **dict.fromkeys(("MaxVMSize", "AveRSS", "AveVMSize", "AveCPU"), (10, lambda row: "")),
}


def run(words: list[str]) -> int:
    given, rest = arguments.read(words, _OPTIONS, adding=("format",))
    if rest:
        raise Failure(f"Unknown arguments: {' '.join(rest)}", 1)
    if "helpformat" in given:
        print("\n".join(sorted(_FIELDS)))
        return 0
    if not re.fullmatch("(?i)[KMGTP]?", unit := given.get("units", "")):
        raise Failure(f"Invalid unit type '{unit}'. Possible options are 'KMGTP'", 1)
    usual = "JobID,State,ExitCode" if "brief" in given else os.environ.get("SACCT_FORMAT") or _USUAL
    columns = [*map(_column, items(given.get("format", usual)))]
    lines = [
        [printable(str(_FIELDS[name][1](row))) for name, _ in columns] for row in _rows(given, unit)
    ]
    names, has_header = [name for name, _ in columns], "noheader" not in given
    if given.keys() & {"parsable", "parsable2"}:
        between = given.get("delimiter", "|")
        for cells in [names] * has_header + lines:
            print(between.join(cells) + ("" if "parsable2" in given else between))
        return 0
    widths = [width for _, width in columns]
    header = [[name[: abs(width)] for name, width in columns], ["-" * abs(n) for n in widths]]
    for cells in header * has_header + lines:
        print("".join(map(_cell, cells, widths)))
    return 0


def _column(spec: str) -> tuple[str, int]:
    """A name may be cut short, and `%N` after it sets its width."""
    found = re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,5}))?", spec)
    if found and found[1].lower() != "all":  # That is every field, and not short for AllocCPUS.
        fitting = [name for name in _FIELDS if name.lower().startswith(found[1].lower())]
        if name := min(fitting, key=len, default=None):
            return name, int(found[2] or 0) or _FIELDS[name][0]
    raise Failure(f'Invalid field requested: "{spec}" (in jobd\'s look-alike)', 1)


def _cell(text: str, width: int) -> str:
    if len(text) > abs(width):
        text = text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "


def _rows(given: Given, unit: str) -> Iterator[Row]:
    only_steps = all(each.endswith(".batch") for each in given.get("jobs", "").split(","))
    for job in _chosen(given):
        if not only_steps:
            yield Row(job, False, unit)
        if job.started and "allocations" not in given:
            yield Row(job, True, unit)


def _chosen(given: Given) -> list[Job]:
    states = states_in(given["state"]) if "state" in given else None
    named = daemon.named_by(given)
    start = _moment(given.get("starttime") or ("now" if states else "today"))
    end = _moment(given["endtime"]) if "endtime" in given else float("inf")
    connected = daemon.connect()
    if named is not None:
        jobs = daemon.all_of(daemon.find(connected, named))
        start = start if "starttime" in given else 0
    else:
        since = datetime.fromtimestamp(start, UTC).isoformat()
        jobs = daemon.listed(connected, {"active_since": since})
        if os.getuid() != 0 and not given.keys() & {"user", "allusers"}:
            given = given | {"me": ""}
    jobs = [
        job
        for job in filters.matching(connected, jobs, given)
        if (job.ended or start) >= start and job.submitted < end + 1
        if states is None or not states.isdisjoint(_states_between(job, start, end + 1))
    ]
    return jobs if "array" in given else folded(jobs)


def _states_between(job: Job, start: float, end: float) -> Iterator[str]:
    """`--state` asks what a job was at any time in the period, and not what it is now."""
    if (job.started or job.ended or start) >= start:
        yield "PENDING"
    if job.started and job.started < end:
        yield "RUNNING"
    if (job.ended or 0) < end:
        yield _state(job)


def _moment(text: str) -> float:
    word, midnight = text.lower(), datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    if found := re.fullmatch(r"now(?:([+-][0-9]{1,9})([a-z]*))?", word):
        for unit, seconds in _UNITS.items():
            if unit.startswith(found[2] or ""):
                return min(max(0, time.time() + int(found[1] or 0) * seconds), 2**33)
    if word in _DAYS:
        return (midnight + timedelta(_DAYS[word])).timestamp()
    if re.match(r"[0-9]{2}:", text):
        text = f"{midnight.date()}T{text}"
    with suppress(ValueError, OverflowError):
        if found := re.fullmatch(r"(\d\d)/?(\d\d)/?(\d\d)?(?:-(\d\d:.*))?", text):
            month, day, year, clock = found.groups()
            text = f"20{year or midnight.strftime('%y')}-{month}-{day}T{clock or '00:00'}"
        return min(max(0, datetime.fromisoformat(text).timestamp()), 2**33)
    raise Failure(f"Invalid time specification: {text}", 1)
