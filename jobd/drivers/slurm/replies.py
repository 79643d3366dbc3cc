"""Reading what sbatch and scontrol print."""

import re
from collections import Counter

from msgspec import Struct

from jobd.drivers.contract import DriverError, Lasting, Refused, Unknown
from jobd.host.commands import Completed
from jobd.wire.surroundings import LIMITS

# priority/basic starts from just under 2**32, and wraps around if it is raised by 2**16.
_BASIC_FAVOR = 60_000
_MULTIFACTOR_FAVOR = 1_000_000_000

# What sbatch says as it begins to sleep and retry, for longer than any `command_timeout`.
RETRYING = (
    r"(?m)^sbatch: (error: Slurm [a-z ]+, sleeping and retrying"
    r"|Job creation temporarily disabled, retrying)$"
)
_POLICY = "Job violates accounting/QOS policy"
# Tried in order, on Slurm's own words alone. None means that the controller may have taken the job.
_COMPLAINTS = (
    (Lasting.FOR_GOOD, "cli_filter plugin terminated|unspecified error"),  # The site said no.
    (
        Lasting.FOR_NOW,
        "unable to process configuration|could not establish a configuration"
        "|problem talking to the database|can't be reached now",
    ),
    (
        None,
        "unable to contact|timed out|zero bytes|communication|authentication|connection"
        "|protocol|broken pipe|unexpected message|message (send|receive)|insane|standby|socket",
    ),
    (
        Lasting.FOR_NOW,
        "temporarily unavailable|MaxJobCount|(Max|Grp)Submit|inactive or drain|nodes are busy"
        "|submissions? disabled|I/O error|rate limit exceeded",
    ),
    # A budget is renewed, a node can return, and jobd reads MaxArraySize again.
    (Lasting.UNCLEAR, rf"Grp\w*(Minutes|Wall)|{_POLICY}|node not available|job array"),
    (
        Lasting.FOR_GOOD,
        r"^(Assoc|QOS|Max)\w+$|invalid|unrecognized|ambiguous|requires an argument"
        "|allow an argument|too long|denied|not permitted|exclusive|than permitted|exceeds"
        "|does not look like|dependency problem|node configuration|not in this partition"
        "|no partition specified|not supported|unsupported|needs to be provided|breached",
    ),
)
_FORECAST = re.compile("sbatch: Job [0-9]+ to start at")
_CAPS = "(Max|Grp)Submit|MaxJobCount"


def submitted(done: Completed) -> str | Refused | Unknown:
    """The new job's id, if there is one. Outages and refusals differ only in their words."""
    ids: list[str] = re.findall(r"^([1-9][0-9]*)(?:;\S+)?$", done.stdout, re.MULTILINE)
    if done.status == 0:
        return ids[0] if len(ids) == 1 else Unknown(f"sbatch printed no id: {done.stdout[:200]!r}")
    if ids:
        return Unknown(done.complaint)
    if done.status < 0:
        if retrying := re.search(RETRYING, done.stderr):
            words = retrying[1].removeprefix("error: ").rpartition(",")[0]
            return Refused(f"sbatch: {words}", Lasting.FOR_NOW, "sleeping" in retrying[1])
        return Unknown(done.complaint)
    verdict = _verdict(done.stderr)
    for lasting, words in _COMPLAINTS:
        if re.search(words, verdict, re.IGNORECASE):
            capped = lasting is Lasting.FOR_NOW and re.search(_CAPS, verdict) is not None
            return Refused(done.complaint, lasting, capped) if lasting else Unknown(done.complaint)
    if re.search("^sbatch: (error|fatal)", done.stderr, re.MULTILINE):
        return Refused(done.complaint, Lasting.UNCLEAR)
    return Unknown(done.complaint)


def warning(done: Completed) -> str | None:
    """What an sbatch that succeeded said besides, other than a trial's forecast."""
    lines = [line for line in done.stderr.splitlines() if not _FORECAST.match(line)]
    return " ".join(" ".join(lines).split())[:1000] or None


def _verdict(stderr: str) -> str:
    """The last word is Slurm's. What comes before it may be a site's plugin's, or the user's."""
    verdicts: list[str] = re.findall("(?:job submission failed|allocation failure): (.*)", stderr)
    if not verdicts:
        return stderr
    limits: list[str] = re.findall(r"^sbatch: error: ((?:Assoc|QOS|Max)\w+)$", stderr, re.MULTILINE)
    return limits[-1] if limits and verdicts[-1].startswith(_POLICY) else verdicts[-1]


class Site(Struct, frozen=True):
    """What matters of `scontrol show config`. The defaults serve until it has been read."""

    version: str = "of an unknown version"
    max_array: int = 1
    index_bound: int = 0  # Every task's number is below it.
    kill_wait: float = 30
    accounting: bool = False
    cluster: str | None = None
    siblings: tuple[str, ...] = ()  # The other clusters of its federation.
    signals_at_grace: bool = False  # A preempted job gets its `--signal` as its GraceTime begins.
    most_favor: int = _BASIC_FAVOR  # How far a job's nice value can go below zero.
    appends: bool = True  # To a script's output. Until that is known, nothing is erased.
    makes_folders: bool = False  # Those of a script's output.
    limits: tuple[str, ...] = tuple(LIMITS)  # The submitter's that reach a job.


def site(text: str) -> Site:
    values = dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))
    multifactor = values.get("PriorityType", "").endswith("multifactor")
    try:
        limits = [values["MaxArraySize"], values["MaxJobCount"]]
        limits += re.findall("max_array_tasks=([0-9]+)", values.get("SchedulerParameters", ""))
        return Site(
            version=values["SLURM_VERSION"],
            max_array=max(1, min(map(int, limits))),
            index_bound=int(values["MaxArraySize"]),
            appends=values.get("JobFileAppend", "0").lower() in ("1", "yes"),
            makes_folders=values["SLURM_VERSION"] >= "23.02",
            limits=_propagated(values),
            kill_wait=int(values["KillWait"].removesuffix(" sec")),
            accounting=values.get("AccountingStorageType", "").endswith("slurmdbd"),
            cluster=values.get("ClusterName"),
            signals_at_grace=bool(re.search("Parameters .*send_user_signal", text)),
            most_favor=_MULTIFACTOR_FAVOR if multifactor else _BASIC_FAVOR,
        )
    except (KeyError, ValueError) as error:
        raise DriverError(f"cannot understand `scontrol show config`: {error}") from None


def _propagated(settings: dict[str, str]) -> tuple[str, ...]:
    if (excepted := settings.get("PropagateResourceLimitsExcept", "(null)")) != "(null)":
        return tuple(name for name in LIMITS if name not in limits_named(excepted))
    return limits_named(settings.get("PropagateResourceLimits", "ALL"))


def limits_named(text: str) -> tuple[str, ...]:
    """From `ALL`, `NONE`, or a list such as `STACK,NOFILE`."""
    named = text.lower().replace("rlimit_", "").replace(",", " ").split()
    return tuple(name for name in LIMITS if name in named or "all" in named)


def job_fields(text: str) -> dict[str, str]:
    """From `scontrol --oneliner show job`, whose values can hold spaces."""
    _, *words = re.split(r"(?:^|\s+)([A-Z][\w:/]*)=", text.strip())
    return dict(zip(words[::2], words[1::2], strict=True))


def job_records(text: str) -> dict[str, dict[str, str]]:
    """By plain id. A job's name can forge a record, so an id that comes twice is left out."""
    records = [job_fields(each) for each in re.split("^(?=JobId=)", text, flags=re.MULTILINE)[1:]]
    times = Counter(record["JobId"] for record in records)
    return {record["JobId"]: record for record in records if times[record["JobId"]] == 1}
