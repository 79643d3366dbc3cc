"""The commands that control jobs, and which jobs their answers complain of."""

import re
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from jobd.drivers.contract import Action, Verb
from jobd.drivers.rows import Row
from jobd.drivers.skeleton import Request, suits_an_ended_job
from jobd.drivers.slurm import options
from jobd.drivers.slurm.queue import Job, targets
from jobd.drivers.slurm.replies import Site
from jobd.host.commands import Completed
from jobd.wire.decoding import suggestion
from jobd.wire.directives import single_line
from jobd.wire.terms import Resources

# Slurm can signal only the frame's process group, so these are the ones that the frame passes on.
SIGNALS = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")
_TOP_PRIORITY = 2**32 - 3  # The two numbers above it mean "not set" and "release".

_SETTINGS_FOR = {
    "partition": ("Partition",),
    "account": ("Account",),
    "nodes": ("NumNodes",),
    "cpus-per-task": ("CPUsPerTask", "MinCPUsNode"),
    "mem": ("MinMemoryNode",),
    "gpus-per-node": ("Gres",),
    "time": ("TimeLimit",),
}
# A list of what is allowed, since scontrol takes abbreviations, and words that name other objects.
_NATIVE = {
    name.lower(): name
    for names in (
        "Account Contiguous CoreSpec CPUsPerTask Deadline ExcNodeList Features Gres Licenses",
        "MailType MailUser MinCPUsNode MinMemoryCPU MinMemoryNode MinTmpDiskNode NumCPUs",
        "NumNodes NumTasks OverSubscribe Partition Prefer QOS ReqNodeList ReservationName",
        "StartTime Switches TasksPerNode TimeLimit TimeMin WCKey",
    )
    for name in names.split()
}


def command_line(request: Request, rows: Sequence[Row[Job]]) -> list[str]:
    ids = list(targets(rows))
    match request.argv, rows:
        # The cancel of one whole job can also be tied to its name. With such a filter, Slurm 22.05
        # cancels every waiting task of an array when it is asked for a single one.
        case ["scancel"], [Row(slot=None) as row] if re.fullmatch(r"[\w.+-]+", row.facts.name):
            return ["scancel", f"--name={row.facts.name}", *ids]
        case ["scancel", *_], _:
            return [*request.argv, *ids]
        case ["scontrol", "update", *settings], _:
            return ["scontrol", "update", f"JobId={','.join(ids)}", *settings]
    return [*request.argv, ",".join(ids)]


def request(action: Action, site: Site) -> Request:
    """Raises ValueError for a value that cannot be passed on."""
    match action.verb:
        case Verb.HOLD:
            return Request(("scontrol", "uhold"))
        case Verb.RELEASE:
            return Request(("scontrol", "release"))
        case Verb.SYSTEM_HOLD | Verb.SYSTEM_RELEASE | Verb.SUSPEND | Verb.RESUME:
            return Request(("scontrol", action.verb.removeprefix("system-")), as_owner=False)
        case Verb.SIGNAL:
            # An epilogue's shell stands before the frame, and passes on every signal but URG.
            reach = "--full" if action.signal == "URG" else "--batch"
            return Request(("scancel", reach, f"--signal={action.signal}"))
        case Verb.PRIORITY:
            return _update({"Nice": -min(action.priority, site.most_favor)}, not action.privileged)
        case Verb.FAVOR:
            return _update({"Nice": -site.most_favor}, as_owner=False)
        case Verb.UNFAVOR:
            return _update({"Nice": max(0, -action.priority)}, as_owner=False)
        case Verb.MODIFY:
            settings = _native(action.native) | _resources(action.resources)
            return _update(settings, not action.privileged)
        case Verb.START:
            where = {"ReqNodeList": ",".join(action.nodes)} if action.nodes else {}
            return _update({"Priority": _TOP_PRIORITY, "StartTime": "now", **where}, as_owner=False)
        case Verb.CANCEL:
            return Request(("scancel",))


def _update(settings: Mapping[str, object], as_owner: bool = True) -> Request:
    if not settings:
        raise ValueError("there is nothing for Slurm to change")
    words = (f"{name}={value}" for name, value in settings.items())
    return Request(("scontrol", "update", *words), as_owner)


def _resources(resources: Resources) -> dict[str, str]:
    settings: dict[str, str] = {}
    for option, value in options.from_spec(replace(resources, tasks=None)):
        text = {"mem": f"{value}".removesuffix("M"), "gpus-per-node": f"gpu:{value}"}
        settings |= dict.fromkeys(_SETTINGS_FOR[option], text.get(option, f"{value}"))
    return settings


def _native(given: Mapping[str, str]) -> dict[str, str]:
    for name in given:
        if name.lower() not in _NATIVE:
            hint = suggestion(name, _NATIVE)
            raise ValueError(f"{name!r} is not a setting of Slurm's that jobd can change{hint}")
    return {
        _NATIVE[name.lower()]: single_line(f"{name} value", value) for name, value in given.items()
    }


def fitted(request: Request, action: Action, job: Job) -> list[Request]:
    """What that job needs of the request. Raises ValueError to refuse it."""
    if not _is_due(action, job):
        return []
    if action.verb is Verb.MODIFY and (cpus := action.resources.cpus):
        # Slurm keeps a job's old total of CPUs.
        shape = (each.partition("-")[0] for each in (job.task_count, job.node_count))
        tasks = max([action.resources.nodes or 1, *map(int, filter(str.isdecimal, shape))])
        return [request._replace(argv=(*request.argv, f"NumCPUs={tasks * cpus}"))]
    return [request]


def _is_due(action: Action, job: Job) -> bool:
    """False if there is nothing to do. Raises ValueError where Slurm would do the wrong thing."""
    waiting = job.state == "PENDING" or job.held
    by_administrator = job.reason == "JobHeldAdmin"
    match action.verb:
        case _ if job.state == "REVOKED":
            # This cluster would write the job off, and so lose the only trace of it.
            raise ValueError("the cluster of the federation that took it does not answer for it")
        case Verb.HOLD | Verb.SYSTEM_HOLD if not waiting:
            raise ValueError("it has started, so it can only be suspended")
        case Verb.HOLD:
            return not by_administrator  # A job has one hold, and this would weaken it.
        case Verb.RELEASE if by_administrator:
            raise ValueError("it is held by an administrator")
        case Verb.RELEASE | Verb.SYSTEM_RELEASE:
            return job.held  # Releasing any other job would reset its priority.
        case Verb.SUSPEND:
            return job.state != "SUSPENDED"
        case Verb.RESUME:
            return job.state != "RUNNING"
        case Verb.SIGNAL if action.signal == "URG":
            return job.state == "RUNNING"  # Any other frame looks at its markers once it runs.
        case Verb.SIGNAL if job.state != "RUNNING":
            # scancel would go on trying for a minute.
            raise ValueError(f"it is not running (Slurm: {job.state})")
        case Verb.PRIORITY | Verb.FAVOR | Verb.UNFAVOR | Verb.START if job.held:
            # To Slurm a hold is a priority of 0, so these would release it.
            raise ValueError("it is held; release it first")
        case Verb.START:
            return waiting  # Naming the nodes of a running job would shrink it.
    return True


_VERDICTS = (
    re.compile(r".*Kill job error on job id (?P<id>\S+): (?P<why>.*)"),
    re.compile(r"(?P<id>[0-9]+_\S+): (?P<why>.*)"),
    re.compile(r"(?P<why>.*) for job (?P<id>[0-9]\S*)"),
)
_ENDED = re.compile("Invalid job id|already complet")


def refusals(action: Action, done: Completed, rows: Collection[Row[Job]]) -> dict[Row[Job], str]:
    """Slurm's words, for each of these rows that the command did not act on."""
    verdicts: dict[str, str] = {}
    for line in done.stderr.splitlines():
        if found := next(filter(None, (form.fullmatch(line) for form in _VERDICTS)), None):
            verdicts |= dict.fromkeys(_named(found["id"]), found["why"])
    if done.status != 0 and not verdicts:
        return dict.fromkeys(rows, done.complaint)
    return {
        row: f"Slurm: {why}"
        for row in rows
        if (why := verdicts.get(row.native_id) or verdicts.get(row.job, "No error")) != "No error"
        if not (suits_an_ended_job(action) and _ENDED.search(why))
        if not (action.verb is Verb.START and "no longer pending" in why)  # It has just started.
    }


def _named(text: str) -> list[str]:
    """From `7`, `7_2` or `7_[0-1,4]`. A list that Slurm cut short stands for the whole array."""
    job, _, tasks = text.partition("_")
    if not re.fullmatch(r"\[?[0-9,-]+\]?", tasks):
        return [job]
    spans = re.findall("([0-9]+)(?:-([0-9]+))?", tasks)
    return [f"{job}_{n}" for low, high in spans for n in range(int(low), int(high or low) + 1)]
