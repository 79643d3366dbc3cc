"""Grid Engine's variables as a job sees them: as if it were alone, or in its own array."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from jobd.drivers.contract import Origin, Submission
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import variable

SLOT = "JOBD_SGE_SLOT"  # The task that Grid Engine started, whatever the job is told.
HOSTS = "JOBD_SGE_HOSTS"
HIDDEN = (SLOT, HOSTS)
PATHS = ("SGE_STDIN_PATH", "SGE_STDOUT_PATH", "SGE_STDERR_PATH")
RANGE = "tasks"  # The note with the first task, the last and the step, as `-t` gave them.
# What describes an enclosing job. Grid Engine sets each of these anew.
ENCLOSING = (
    "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NHOSTS", "NQUEUES", "NSLOTS", "PE", "PE_HOSTFILE", "QUEUE",
    "REQNAME", "REQUEST", "RESTARTED", "TMP", "TMPDIR", *PATHS, "SGE_ACCOUNT", "SGE_ARCH",
    "SGE_BINARY_PATH", "SGE_BINDING", "SGE_CELL", "SGE_CKPT_*", "SGE_CWD_PATH", "SGE_*_PORT",
    "SGE_HGR_*", "SGE_JOB_*", "SGE_NOTIFY_*", "SGE_O_*", "SGE_ROOT", "SGE_RSH_COMMAND",
    "SGE_STARTER_*", "SGE_TASK_*",
)  # fmt: skip
_OF_THE_ACCOUNT = ("HOME", "LOGNAME", "SHELL", "USER")
_OF_THE_SUBMITTER = ("HOME", "HOST", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")
_TASK_PARTS = ("FIRST", "LAST", "STEPSIZE")

# This file has all that Grid Engine and its prolog have set, and jobd's qsub exports nothing.
# The frame lets whatever is missing from JOBD_BEFORE_PROLOGUE win over the submitter's values.
_SITES_OWN = """\
export JOBD_BEFORE_PROLOGUE="$(
    while IFS== read -r jobd_name _; do
        case $jobd_name in ({kept}|''|[0-9]*|*[!A-Za-z0-9_]*) ;; (*) unset "$jobd_name" ;; esac
    done 2>/dev/null <"${{SGE_JOB_SPOOL_DIR-}}/environment"
    {env}
)\""""


def exported(asked: Mapping[str, str]) -> dict[str, str]:
    """Those of `-v` that Grid Engine would not replace."""
    fixed = (*ENCLOSING, *_OF_THE_ACCOUNT, "HOSTNAME")
    return {k: v for k, v in asked.items() if not any(fnmatchcase(k, each) for each in fixed)}


def of_submitter(origin: Origin) -> dict[str, str]:
    values = {f"SGE_O_{name}": origin.env[name] for name in _OF_THE_SUBMITTER if name in origin.env}
    return values | ({"SGE_O_WORKDIR": origin.cwd} if origin.cwd else {})


def of_launch(launch: Launch) -> dict[str, str]:
    name = launch.name.replace("/", "_") or "job"  # Files are named after it.
    # Scripts often begin with `cd $SGE_O_WORKDIR`, and qsub runs in `/`.
    usual = {"SGE_O_WORKDIR": launch.cwd, "JOB_NAME": name, "REQNAME": name, "REQUEST": name}
    values = {key: value for key, value in usual.items() if key not in launch.env}
    values["SGE_CWD_PATH"] = launch.cwd
    if (script := f"{launch.env.get('JOBD_DIR')}/script") in launch.argv:
        values["JOB_SCRIPT"] = script
    if launch.restarts:
        values["RESTARTED"] = "1"
    if (index := launch.index) is not None:
        array = launch.array
        span = (array.lowest, array.highest, array.step) if array else (index, index, 1)
        numbers = launch.notes[RANGE].split() if RANGE in launch.notes else map(str, span)
        values["SGE_TASK_ID"] = str(index)
        values |= {f"SGE_TASK_{part}": n for part, n in zip(_TASK_PARTS, numbers, strict=True)}
    return values


def on_the_node(submission: Submission) -> list[str]:
    """Lines of shell that name a job's hosts and the site's variables, and hide a native array."""
    launches, scripted = submission.launches, submission.resources.scripted
    lines = [
        f"""[ -z "${{PE_HOSTFILE-}}" ] || export {HOSTS}="$(cut -d ' ' -f 1 "$PE_HOSTFILE")\""""
    ]
    if len(launches) > 1:
        lines.append(f"export {SLOT}=$SGE_TASK_ID")
    if len(launches) > 1 and not submission.slots:
        hide = [f"SGE_TASK_{part}=undefined" for part in ("ID", *_TASK_PARTS)]
        indices = {launch.index for launch in launches}
        if scripted or None in indices or len(indices) < len(launches):
            # Jobs name their files after it, and give it to qdel, perhaps with their index.
            hide.insert(0, f"JOB_ID=$JOB_ID.${SLOT}")
        # `qrsh -inherit` needs the true values to reach a job's other nodes.
        lines.append(f'[ "$NHOSTS" -gt 1 ] || export {" ".join(hide)}')
    kept = ("PATH", "TERM") if scripted else ("PATH", "TERM", "TZ", *_OF_THE_ACCOUNT)
    # Grid Engine puts the job's temporary directory before the PATH that a script exports.
    env = 'PATH=${PATH#"$jobd_tmp":} env' if scripted else "env"
    sites_own = _SITES_OWN.format(kept="|".join(kept), env=env)
    return [*lines, *(["jobd_tmp=${TMP-}"] if scripted else []), sites_own]


def output_name(stream: str, of_array: bool) -> str:
    """As Grid Engine names the file for the stream `o` or `e`, unless it is given one."""
    task = f".{variable('SGE_TASK_ID')}" if of_array else ""
    return f"{variable('JOB_NAME')}.{stream}{variable('JOB_ID')}{task}"
