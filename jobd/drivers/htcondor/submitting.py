"""What condor_submit is told. It expands macros even within quotes, so user text has no `$`."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from jobd.drivers.batch import job_name, native_name
from jobd.drivers.contract import Submission
from jobd.drivers.directives import identifier, mebibytes
from jobd.drivers.htcondor.ads import among, quoted
from jobd.wire.directives import find_directives, single_line
from jobd.wire.terms import Resources

SLOT = "JOBD_CONDOR_SLOT"
NODE = "JOBD_CONDOR_NODE"
TIME_LIMIT = "JobdTimeLimit"
PATH = "/usr/local/bin:/usr/bin:/bin"
# The starter sets these to the job's CPUs, unless the job has them already.
THREAD_COUNTS = frozenset({
    "CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS",
})  # fmt: skip
_LIMITS = {"core": "coresize", "stack": "stack_size", "fsize": None, "nofile": None}
# Only the delayed form reaches the slot's ad, on which the negotiator ranks. The program is in
# LIBEXEC, which no variable names and packages put in various places.
PUBLISH_PROGRESS = (
    'PATH="$_CONDOR_BIN:$_CONDOR_BIN/../libexec:$_CONDOR_BIN/../libexec/condor:$PATH'
    ':/usr/libexec/condor" condor_chirp set_job_attr_delayed ChirpProgress "$progress"'
)

# condor_submit takes any other word for a macro's definition, even a misspelt command.
_COMMANDS = re.compile(
    r"requirements|rank|priority|hold|nice_user|(request|require|gpus)_\w+|cuda_version"
    r"|accounting_group(_user)?|concurrency_limits(_expr)?|notification|notify_user|log"
    r"|periodic_hold(_reason|_subcode)?|allowed_(job|execute)_duration|deferral_(time|window)"
    r"|max_job_retirement_time|job_lease_duration|job_machine_attrs|keep_claim_idle|description"
    r"|(use_)?x509userproxy|use_oauth_services|want_io_proxy|stack_size|coresize"
)
# Attributes that say whose job it is, what it runs, and when it ends or runs again.
_RESERVED = re.compile(
    r"jobd\w*|jobbatchname|owner|user|(cluster|proc)id|cmd|args|arguments|env(ironment)?|iwd|in"
    r"|out|err|jobuniverse|(last)?jobstatus|requirements|num(job|shadow)\w+|periodic\w+|onexit\w+"
    r"|leavejobinqueue|\w*(transfer|killsig|checkpoint|materialize)\w*|jobmaxvacatetime"
    r"|wantgracefulremoval|(min|max)hosts"
)

# HTCondor puts an evicted job back in the queue, so it must match no machine, and be removed.
_FIRST_START = "NumJobStarts == 0"
_EVICTED = "NumJobStarts > 0 && (JobStatus == 1 || JobStatus == 5)"
# A job's `rank` counts for less than the pool's own, so a wish has to be a demand that expires.
_WISH_EXPIRED = "time() - QDate > 300"
# HTCondor's own limits count the time that a job spends suspended.
_OUT_OF_TIME = (
    "JobStatus == 2 && LastSuspensionTime == 0"
    f" && time() - JobCurrentStartExecutingDate - CumulativeSuspensionTime > {TIME_LIMIT}"
)


def commands(resources: Resources, priority: int, site: Sequence[str]) -> list[str]:
    """Each source overrides those before it: the site, `native`, and the spec."""
    if resources.queue:
        raise ValueError("HTCondor has no queues; choose machines with --native requirements=...")
    if (resources.nodes or 1) > 1:
        raise ValueError("an HTCondor job of jobd's runs on one machine, so --nodes must be 1")
    values = {
        "request_cpus": (resources.cpus or resources.tasks) and resources.all_cpus,
        "request_memory": resources.memory and mebibytes(resources.memory),
        "request_gpus": resources.gpus,
        "accounting_group": resources.account and identifier("account", resources.account),
        "priority": priority,
        f"MY.{TIME_LIMIT}": resources.time_limit and backstop(resources.time_limit),
    }
    given = [permitted(line) for line in (*site, *resources.native)]
    if resources.gpu_type:
        # A pool knows its GPUs by their makers' names, such as "NVIDIA A100-SXM4-80GB".
        model = re.sub(r"[\W_]+", "[^a-z0-9]*", identifier("GPU type", resources.gpu_type))
        of_that_type = f'regexp("(^|[^a-z0-9]){model}($|[^0-9])", DeviceName, "i")'
        earlier = value_of("require_gpus", given)
        values["require_gpus"] = f"({earlier}) && {of_that_type}" if earlier else of_that_type
    return given + [f"{key} = {value}" for key, value in values.items() if value]


def value_of(command: str, lines: Sequence[str]) -> str | None:
    """Among lines that `permitted` has tidied."""
    return dict(line.split(" = ", 1) for line in lines).get(command)


def misplaced(native: Sequence[str]) -> str | None:
    """An objection to a file that condor_submit, which runs in `/`, would look for there."""
    lines = list(map(permitted, native))
    for command in ("log", "x509userproxy"):
        if not (value_of(command, lines) or "/").startswith("/"):
            return f"the submit command {command} needs an absolute path"
    return None


def inherited_limits(lines: Sequence[str]) -> tuple[str, ...]:
    """Those of the submitter's limits that no submit command sets."""
    return tuple(name for name, key in _LIMITS.items() if not (key and value_of(key, lines)))


def backstop(time_limit: float) -> int:
    """jobd enforces the exact limit. This one holds while the daemon is away."""
    return math.ceil(time_limit / 60) * 60


def permitted(line: str) -> str:
    """A line of a submit description, tidied. Raises ValueError."""
    found = re.fullmatch(r"(?ais)(\+|MY\.)?([A-Z_]\w*)\s*=\s*(.+)", line.strip())
    if not found:
        raise ValueError(f"{line!r} is not a submit command: write KEY = VALUE or +NAME = VALUE")
    custom, key, value = found[1], found[2], plain(found[3])
    if custom:
        return f"MY.{attribute(key)} = {value}"
    if not _COMMANDS.fullmatch(key.lower()):
        raise ValueError(f"the submit command {key} is unknown, or is not safe under jobd")
    return f"{key.lower()} = {value}"


def plain(value: str) -> str:
    """A value that HTCondor will take as it stands."""
    if re.search(r"\$\w*\(|\\$", single_line("value", value)):
        raise ValueError(f"the value {value!r} holds a macro, or ends in a backslash")
    return value


def attribute(name: str) -> str:
    """The name of one that a user may set."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a job attribute")
    if _RESERVED.fullmatch(name.lower()):
        raise ValueError(f"the attribute {name} cannot be set: supervision rests on it")
    return name


def submit_file(
    submission: Submission,
    script: str,
    path: str,
    owner: str,
    vacate_time: float,
    avoid: Sequence[str],
) -> str:
    """For the job description `script`, which has been saved at `path`."""
    lines = [each.text for each in find_directives(script, r"#CONDOR\s") if not each.late]
    # Requirements add up, so that a job's own do not undo the site's.
    wanted = [re.fullmatch(r"requirements\s*=\s*(.*)", line, re.IGNORECASE) for line in lines]
    requirements = [_FIRST_START, *(f"({found[1]})" for found in wanted if found)]
    if avoid:
        unwanted = among("TARGET.Machine", map(quoted, avoid))
        requirements.append(f"(!{unwanted} || {_WISH_EXPIRED})")
    # These come last, so no template can undo what supervision rests on.
    fixed = {
        "universe": "vanilla",
        "executable": "/bin/sh",
        "arguments": f'''"-c 'script=`printf ""$0""`; exec ""$script""' {_escaped(path)}"''',
        "environment": f'"PATH={PATH} {SLOT}=$(ProcId) {NODE}=$$(Machine)"',
        "initialdir": "/",
        "should_transfer_files": "NO",
        "transfer_executable": "false",
        **_batch_names(submission),
        "MY.JobdName": quoted(job_name(submission.token)),
        # If it knew the owner by another name, listings would miss the job. This makes it refuse.
        "MY.Owner": quoted(owner),
        "requirements": " && ".join(requirements),
        "periodic_remove": f"({_EVICTED}) =?= true || ({_OUT_OF_TIME}) =?= true",
        "on_exit_remove": "true",
        "want_graceful_removal": "true",
        "job_max_vacate_time": str(math.ceil(vacate_time)),
    }
    lines += [f"{key} = {value}" for key, value in fixed.items()]
    return "\n".join([*lines, f"queue {len(submission.launches)}\n"])


def _batch_names(submission: Submission) -> dict[str, str]:
    """Each job of a cluster can have its own, which its ad and its mail then show."""
    alone = (replace(submission, launches=[launch]) for launch in submission.launches)
    names = [native_name(each, unsafe=r'[$"\\]|^ | $') for each in alone]
    if len(set(names)) == 1:
        return {"batch_name": names[0]}
    macros = {f"jobd_name_{slot}": name for slot, name in enumerate(names)}
    return macros | {"batch_name": "$(jobd_name_$(ProcId))"}


def _escaped(path: str) -> str:
    """As a format for printf. No quoting of HTCondor's own would protect `$$(name)`."""
    return re.sub(rb"[^\w/.-]", lambda found: b"\\%03o" % ord(found[0]), path.encode()).decode()
