"""Reading what sbatch, scontrol and sinfo print."""

import re

from msgspec import Struct

from jobd.drivers.contract import DriverError, Lasting, Refused, Unknown
from jobd.host.commands import Completed

# priority/basic starts from just under 2**32, and wraps around if it is raised by 2**16.
_BASIC_FAVOR = 60_000
_MULTIFACTOR_FAVOR = 1_000_000_000

# Tried in order. None means that the controller may have taken the job.
_COMPLAINTS = (
    (Lasting.FOR_NOW, "unable to process configuration|could not establish a configuration"),
    (
        None,
        "unable to contact|timed out|zero bytes|communication|authentication|connection"
        "|protocol|broken pipe|unexpected message|message (send|receive)|insane|standby",
    ),
    (
        Lasting.FOR_NOW,
        "temporarily|try again|queue.*full|MaxSubmit|GrpSubmit|inactive or drain|nodes are busy"
        "|submissions? disabled|I/O error",
    ),
    # A limit on one job's size reads like one on their number, and a drained node like none.
    (Lasting.FOR_GOOD, r"(Max|Min)\w*Per(Job|Node)|can not be satisfied"),
    (Lasting.UNCLEAR, "accounting/QOS policy|node configuration|node not available|job array"),
    (
        Lasting.FOR_GOOD,
        "invalid|unrecognized|ambiguous|requires an argument|allow an argument|too long|denied"
        "|not permitted|exclusive|than permitted|exceeds|does not look like|dependency problem",
    ),
    (Lasting.UNCLEAR, "batch job submission failed|^sbatch: (error|fatal)"),
)


def submitted(done: Completed) -> str | Refused | Unknown:
    """The new job's id, if there is one. Outages and refusals differ only in their words."""
    ids: list[str] = re.findall(r"^([1-9][0-9]*)(?:;\S+)?$", done.stdout, re.MULTILINE)
    if done.status == 0:
        return ids[0] if len(ids) == 1 else Unknown(f"sbatch printed no id: {done.stdout[:200]!r}")
    if done.status > 0 and not ids:
        # A user's own words come back in the earlier lines, and the verdict is in the last.
        verdict = "\n".join(re.findall("submission failed.*", done.stderr)) or done.stderr
        for lasting, words in _COMPLAINTS:
            if re.search(words, done.stderr if lasting else verdict, re.IGNORECASE | re.MULTILINE):
                return Refused(done.complaint, lasting) if lasting else Unknown(done.complaint)
    return Unknown(done.complaint)


class Site(Struct, frozen=True):
    """What matters of `scontrol show config`. The defaults serve until it has been read."""

    version: str = "of an unknown version"
    max_array: int = 1
    kill_wait: float = 30
    accounting: bool = False
    preempts: bool = False
    signals_at_grace: bool = False  # A preempted job gets its `--signal` as its GraceTime begins.
    most_favor: int = _BASIC_FAVOR  # How far a job's nice value can go below zero.


def site(text: str) -> Site:
    values = dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))
    multifactor = values.get("PriorityType", "").endswith("multifactor")
    try:
        limits = [values["MaxArraySize"], values["MaxJobCount"]]
        limits += re.findall("max_array_tasks=([0-9]+)", values.get("SchedulerParameters", ""))
        return Site(
            version=values["SLURM_VERSION"],
            max_array=max(1, min(map(int, limits))),
            kill_wait=int(values["KillWait"].removesuffix(" sec")),
            accounting=values["AccountingStorageType"].endswith("slurmdbd"),
            preempts=values.get("PreemptMode", "OFF") != "OFF",
            signals_at_grace=bool(re.search("Parameters .*send_user_signal", text)),
            most_favor=_MULTIFACTOR_FAVOR if multifactor else _BASIC_FAVOR,
        )
    except (KeyError, ValueError) as error:
        raise DriverError(f"cannot understand `scontrol show config`: {error}") from None


NODE_FORMAT = "%N %n %T"


def reachable_nodes(text: str) -> dict[str, bool]:
    """By Slurm's name for each node, and by its host name."""
    nodes: dict[str, bool] = {}
    for line in text.splitlines():
        if len(words := line.split()) != 3:
            raise DriverError(f"cannot understand this line from sinfo: {line[:200]!r}")
        *names, state = words
        for name in names:
            nodes[name] = nodes.get(name, True) and answers(state)
    return nodes


def answers(node_state: str) -> bool:
    return "*" not in node_state and not node_state.lower().startswith(("down", "unk", "future"))


def job_fields(text: str) -> dict[str, str]:
    """From `scontrol --oneliner show job`, whose values can hold spaces."""
    _, *words = re.split(r"(?:^|\s+)([A-Z][\w:/]*)=", text.strip())
    return dict(zip(words[::2], words[1::2], strict=True))
