"""The variables that qsub sends with a script, and those that it never takes from its caller."""

import re

from jobd.drivers.pbsfamily.dialect import Dialect, Submitter

# They describe the job that the caller is in.
ENCLOSING = (
    "PBS_O_*", "PBS_JOB*", "PBS_ARRAY*", "PBS_NODE*", "PBS_NUM_*", "PBS_QUEUE",
    "PBS_ENVIRONMENT", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_MOMPORT", "PBS_NP", "PBS_GPUFILE",
    "PBS_MICFILE", "PBS_WALLTIME", "PBS_ACCOUNT", "NCPUS",
)  # fmt: skip
# The job has the caller's value of each as `PBS_O_NAME`.
_COPIED = ("HOME", "LANG", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ")
COPIES = tuple(f"PBS_O_{name}" for name in _COPIED)
_QUOTED = r""""[^"]*"|'[^']*'"""


def of_submitter(who: Submitter, workdir: str | None) -> dict[str, str]:
    env = who.origin.env or who.login
    copies = {f"PBS_O_{name}": env[name] for name in _COPIED if name in env}
    return copies | ({"PBS_O_WORKDIR": workdir} if workdir else {})


def exported(listed: str, with_all: bool, dialect: Dialect, who: Submitter) -> dict[str, str]:
    """From the list of `-v`. `with_all` says that the job gets all of its caller's as well."""
    found, env = {}, who.origin.env
    for item in re.findall(rf"(?:{_QUOTED}|\\,|[^,])+", listed):
        name, equals, value = item.lstrip().partition("=")
        if name in dialect.node_variables or name.startswith(("PBS_O_", "PBS_JOB")):
            continue
        if with_all and name in env:
            continue  # qsub sends the caller's after the list, and the last one wins.
        if equals:
            found[name] = re.sub(rf"{_QUOTED}|\\,", _unquoted, value)
        elif name in env or (env and not dialect.needs_listed_variables):
            found[name] = env.get(name, "")
        elif env:
            raise ValueError(f"#PBS -v names {name}, which is not set")
    return found


def _unquoted(found: re.Match[str]) -> str:
    return "," if found[0] == "\\," else found[0][1:-1]
