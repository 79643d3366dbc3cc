"""The options that describe a job, and the spec that they make. The daemon validates it."""

import os
import re
from contextlib import suppress

from jobd.cli import outlook
from jobd.cli.command import Args, Failure, Option, integer, number, pair, require_utf8
from jobd.cli.output import say
from jobd.cli.selection import id_words
from jobd.client.connection import Json
from jobd.client.sharing import as_chosen
from jobd.wire.placeholders import ALL, NUMBERS, escape, with_numbers, words_in
from jobd.wire.states import FAILURES, Reason


def _reasons(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _gpus(text: str) -> tuple[str, int]:
    kind, _, count = text.rpartition(":")
    return kind, integer(count)


JOB = (
    Option("--name", "NAME", "the job's name (default: the program's)"),
    Option("--shell", "TEXT", "run this with sh -c, in place of a program"),
    Option("--script", "FILE", "run a copy of this script; - is stdin"),
    Option("--application", "NAME", "run this configured application, with these arguments"),
    Option("--container", "IMAGE", "run it in this Apptainer image"),
    Option("--env", "K=V", "set a variable, on top of your own; may be repeated", pair, many=True),
    Option("--label", "K=V", "a label to select it by; may be repeated", pair, many=True),
    Option("--key", "KEY", "submitting again with this key gives the same job, not another"),
    Option("--for-user", "NAME", "the end user for whom a gateway submits it"),
    Option("--notify", "COMMAND", "run this with sh -c once all these jobs have ended"),
    Option("--dry-run", None, "show what would be submitted, and submit nothing"),
)
FILES = (
    Option("--cwd", "DIR", "run here (default: the current one); over SSH, a path there"),
    Option("--scratch", None, "run in a new working directory of its own"),
    Option("--input", "PATH", "copy this into the working directory; may be repeated", many=True),
    Option("--creates", "PATH", "a result that the job must make; may be repeated", many=True),
    Option("--collect-to", "DIR", "where scratch or remote results go (default: the current one)"),
    Option("--stdout", "PATH", "write output here; {id}, {index} and {attempt} are filled in"),
    Option("--stderr", "PATH", "write errors here, with the same placeholders"),
    Option("--keep", None, "exempt the working directory from clean-up"),
)
RESOURCES = (
    Option("--backend", "NAME", "where to run it (default: the configuration's choice)"),
    Option("--cpus", "N", "CPUs on each node, or with --tasks for each task", integer),
    Option("--memory", "SIZE", "memory on each node, such as 512M or 4G"),
    Option("--gpus", "N", "GPUs on each node; a100:2 also gives their type", _gpus),
    Option("--gpu-type", "NAME", "the type of GPU, as the batch system names it"),
    Option("--nodes", "N", "number of nodes", integer),
    Option("--tasks", "N", "processes in all, for srun or mpirun to start", integer),
    Option("--time-limit", "T", "end it after this long, such as 90s, 1h30m or 01:30:00"),
    Option("--queue", "NAME", "the batch system's queue or partition"),
    Option("--account", "NAME", "the account to charge"),
    Option("--priority", "N", "higher goes first (default: 0)", integer),
    Option(
        "--native",
        "OPTION",
        "pass this to the batch system, as in --native --qos=high; may be repeated",
        many=True,
        verbatim=True,
    ),
)
ORDER = (
    Option("--hold", None, "do not start it until `jobd release`"),
    Option(
        "--after",
        "ID",
        "start once these jobs have succeeded; may be repeated",
        id_words,
        many=True,
    ),
    Option("--after-any", "ID", "start once these have ended, in any way", id_words, many=True),
    Option("--after-failure", "ID", "start only if one of these fails", id_words, many=True),
)
RETRIES = (
    Option("--retries", "N", "run it again up to N times if it fails", integer),
    Option(
        "--retry-on",
        "REASON",
        "only for these reasons, such as out-of-memory,node-failure",
        _reasons,
        many=True,
        offers=[each for each in FAILURES if each not in (Reason.REJECTED, Reason.DEPENDENCY)],
    ),
    Option("--retry-delay", "T", "wait this long before a retry, doubling each time (default: 1s)"),
    Option("--retry-memory", "FACTOR", "multiply its memory if it ran out of memory", number),
    Option("--retry-time", "FACTOR", "multiply its time limit if it ran out of time", number),
    Option("--retry-elsewhere", None, "avoid the nodes on which it failed"),
)
PREEMPTION = (
    Option("--preemptible", None, "make way for higher priorities, and carry on later"),
    Option(
        "--notice-signal", "SIGNAL", "the signal that tells it to leave, or none (default: TERM)"
    ),
    Option("--grace", "T", "how long it has to leave (default: 1m)"),
    Option("--stall-limit", "T", "end it if its attributes do not change for this long"),
)
# Only `submit` has these.
MANY = (
    Option("--array", "RANGE", "a job for each $JOBD_INDEX in 1-100[:STEP][%LIMIT]"),
    Option("--max-running", "N", "run at most N of these jobs at once", integer),
    Option("--resume", None, "run only what is new, failed or out of date"),
    Option(
        "--after-each",
        "IDS",
        "start the nth job once the nth of these has succeeded",
        id_words,
        many=True,
    ),
)
# Help shows the groups under these headings.
GROUPS = {
    "directories and files": FILES,
    "resources": RESOURCES,
    "when it starts": ORDER,
    "retries": RETRIES,
    "preemption": PREEMPTION,
}

# These options' spec fields have other names.
_FIELDS = {"label": "labels", "input": "inputs"}
_OUTPUTS = ("stdout", "stderr")
DEPENDENCIES = ("after", "after_any", "after_each", "after_failure")


def given_fields(args: Args) -> Json:
    """Returns the spec fields that the user set, with paths still as they were typed."""
    if args.scratch and args.cwd is not None:
        raise Failure("--scratch and --cwd each say where the job runs; give one of them")
    spec: Json = {}
    for option in (option for group in (JOB, MANY, *GROUPS.values()) for option in group):
        value = getattr(args, option.name, None)
        if value is None or value is False or option.name == "script":
            continue
        if option.read is pair:
            value = dict(value)
        elif option.read in (id_words, _reasons):
            value = [word for words in value for word in words]
        elif option.read is _gpus:
            kind, value = value
            if kind and args.gpu_type not in (None, kind):
                raise Failure("--gpus and --gpu-type name different types; give one of them")
            spec |= {"gpu_type": kind} if kind else {}
        spec[_FIELDS.get(option.name, option.name)] = value
    return spec


def as_defaults(given: Json) -> Json:
    """Returns the fields, completed with the caller's directory and surroundings."""
    spec = _with_absolute_paths(given, given)
    if outlook.is_far():
        return spec
    if not (given.get("scratch") or "cwd" in given):
        spec["cwd"] = spec["submit_dir"] = _directory(".")
    return spec | outlook.daemon().link.address.surroundings() | {"base_env": environment()}


def over_defaults(spec: Json, given: Json) -> Json:
    """Makes one spec of a file ready to be laid over `as_defaults(given)`."""
    default = given.get("scratch", False)
    scratch = spec.get("scratch", default and "cwd" not in spec)
    if scratch != default:
        # The defaults' paths were worked out for the other kind of directory.
        spec = {key: given[key] for key in _OUTPUTS if key in given} | spec
        if not scratch:
            spec = {"scratch": False} | spec
    if "backend" in spec and "cwd" in given and not scratch:
        spec = {"cwd": given["cwd"]} | spec  # Its meaning depends on the backend.
    spec = _with_absolute_paths(spec | {"scratch": scratch} if scratch else spec, given)
    if default and not (scratch or "cwd" in spec or outlook.is_far()):
        spec["cwd"] = _directory(".")
    return spec


def script_path(path: str) -> Json:
    """The field by which a retry finds the script's file again, unless that was only a stream."""
    if outlook.is_far():
        return {}
    with suppress(Failure):
        if os.path.isfile(path) and not re.match("/(dev/(fd/|stdin)|proc/)", path) and path != "-":
            return {"script_path": _absolute(path, "script")}
    return {}


def _with_absolute_paths(spec: Json, given: Json) -> Json:
    """Values of the wrong type are left for the daemon to refuse."""
    spec = dict(spec)
    if isinstance(spec.get("inputs"), list):
        waits = any(spec.get(key) or given.get(key) for key in DEPENDENCIES)
        spec["inputs"] = [_input(p, waits) if isinstance(p, str) else p for p in spec["inputs"]]
    if outlook.is_far():
        return _for_the_far_side(spec, given)
    if isinstance(cwd := spec.get("cwd"), str):
        if outlook.is_remote(spec.get("backend", given.get("backend"))):
            here = spec.setdefault("submit_dir", _absolute(".", "submit_dir"))
            spec["cwd"] = as_chosen(cwd, here)
        else:
            spec["cwd"] = _directory(cwd)
    if isinstance(spec.get("collect_to"), str):
        spec["collect_to"] = _absolute(spec["collect_to"], "collect_to")
    elif spec.get("scratch") and (spec.get("creates") or given.get("creates")):
        spec.setdefault("submit_dir", _absolute(".", "submit_dir"))
    if isinstance(image := spec.get("container"), str) and not _is_uri(image):
        # Only the nodes need see one that is named in full.
        spec["container"] = (
            image if os.path.isabs(image) else _existing(_absolute(image, "image"), "image")
        )
    for key in _OUTPUTS:
        if isinstance(spec.get(key), str) and not spec.get("scratch"):
            spec[key] = _absolute_pattern(spec[key], key, ALL)
    return spec


def _for_the_far_side(spec: Json, given: Json) -> Json:
    """All paths but the inputs are the daemon's, so none is completed from here."""
    for key in ("cwd", "collect_to", "container"):
        if not isinstance(path := spec.get(key), str) or path.startswith("/"):
            continue
        if key == "cwd" and outlook.is_remote(spec.get("backend", given.get("backend"))):
            continue
        if key != "container" or not _is_uri(path):
            raise Failure(
                f"--{key.replace('_', '-')} {path}: the daemon does not have this machine's files,"
                " so give a full path on its side"
            )
    return spec


def _directory(path: str) -> str:
    if not os.path.isdir(path := _absolute(path, "cwd")):
        raise Failure(f"cannot run in {path}: there is no such directory")
    return path


def _absolute_pattern(pattern: str, field: str, words: str) -> str:
    """Braces in the name of the current directory, or of a link's target, stay literal."""
    if "{" not in pattern:
        return escape(_absolute(pattern, field), words)
    plain = pattern.rfind("/", 0, pattern.index("{")) + 1
    folder = escape(_absolute(pattern[:plain] or ".", field), words)
    return os.path.normpath(os.path.join(folder, pattern[plain:]))


def _is_uri(image: str) -> bool:
    return re.match("[a-z][a-z-]*:", image) is not None and not os.path.lexists(image)


def _input(pattern: str, may_come_later: bool) -> str:
    pattern = _absolute_pattern(pattern, "input", NUMBERS)
    if not may_come_later and not words_in(pattern, NUMBERS):
        _existing(with_numbers(pattern, 0, 0, None), "input")
    elif outlook.is_far():
        from jobd.client.uploading import Input

        if not Input(pattern).sources():  # It would be taken for the daemon's file of that name.
            raise Failure(f"cannot send the input {pattern}: there is no such file on this machine")
    return pattern


def _existing(path: str, what: str) -> str:
    try:
        os.stat(path)
    except OSError as error:
        raise Failure(f"cannot use the {what} {path}: {error.strerror}") from None
    return path


def _absolute(path: str, field: str) -> str:
    if not path or "\0" in path:
        raise Failure(f"{field}: {path!r} is not a path")
    if not os.path.isabs(path):
        try:
            path = os.path.join(os.getcwd(), path)
        except FileNotFoundError:
            raise Failure("the current directory no longer exists") from None
    # Only the file system knows where ".." leads after a link. Other links keep their names.
    before, dots, after = f"{path}/".rpartition("/../")
    path = os.path.normpath(f"{os.path.realpath(before + dots)}/{after}" if dots else path)
    require_utf8(path, "the path")
    return path


def environment() -> dict[str, str]:
    # os.environ will not do, since Python adds an LC_CTYPE of its own under the C locale.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    environment = {}
    for name, equals, value in entries:
        try:
            if name and equals:
                environment[name.decode()] = value.decode()
        except UnicodeDecodeError:
            say(f"leaving out the variable {os.fsdecode(name)}, which is not valid UTF-8")
    return environment
