"""The options that describe a job, and the spec that they make. The daemon validates it."""

import os

from jobd.cli.command import Args, Failure, Option, integer, pair, require_utf8
from jobd.cli.output import say
from jobd.client.connection import Json

JOB = (
    Option("--name", "NAME", "a name to know it by (default: the program's)"),
    Option("--script", "FILE", "run a copy of this script; - is stdin"),
    Option("--env", "K=V", "set a variable, on top of your own; may be repeated", pair, many=True),
    Option("--label", "K=V", "a label to select it by; may be repeated", pair, many=True),
    Option("--key", "KEY", "submitting again with this key gives the same job, not another"),
    Option("--dry-run", None, "show what would be submitted, and submit nothing"),
)
FILES = (
    Option("--cwd", "DIR", "run in this directory (default: the current one)"),
    Option("--scratch", None, "run in a new working directory of its own"),
    Option("--input", "PATH", "copy this into the working directory; may be repeated", many=True),
    Option("--stdout", "PATH", "write output here; {id}, {index} and {attempt} are filled in"),
    Option("--stderr", "PATH", "likewise for errors"),
    Option("--keep", None, "exempt the working directory from clean-up"),
)
RESOURCES = (
    Option("--backend", "NAME", "where to run it (default: the configuration's choice)"),
    Option("--cpus", "N", "CPUs on each node", integer),
    Option("--memory", "SIZE", "memory on each node, such as 512M or 4G"),
    Option("--gpus", "N", "GPUs on each node", integer),
    Option("--nodes", "N", "number of nodes", integer),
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

# The options whose spec field has another name.
_FIELDS = {"label": "labels", "input": "inputs"}
_OUTPUTS = ("stdout", "stderr")


def given_fields(args: Args) -> Json:
    """The spec fields that the user set, with paths still as they were typed."""
    if args.scratch and args.cwd is not None:
        raise Failure("--scratch and --cwd each say where the job runs; give one of them")
    spec: Json = {}
    for option in (*JOB, *FILES, *RESOURCES):
        name = option.flags[0].removeprefix("--").replace("-", "_")
        value = getattr(args, name)
        if value is not None and value is not False and name != "script":
            spec[_FIELDS.get(name, name)] = dict(value) if option.read is pair else value
    return spec


def as_defaults(given: Json) -> Json:
    """The fields, completed with the caller's directory and environment."""
    here = {} if given.get("scratch") else {"cwd": "."}
    return _with_absolute_paths(here | given) | {"base_env": _environment()}


def over_defaults(spec: Json, given: Json) -> Json:
    """One spec of a file, made ready to be laid over `as_defaults(given)`."""
    default = given.get("scratch", False)
    scratch = spec.get("scratch", default and "cwd" not in spec)
    if scratch != default:
        # The defaults' paths were worked out for the other kind of directory.
        spec = {key: given[key] for key in _OUTPUTS if key in given} | spec
        if not scratch:
            spec = {"cwd": ".", "scratch": False} | spec
    return _with_absolute_paths(spec | {"scratch": scratch} if scratch else spec)


def _with_absolute_paths(spec: Json) -> Json:
    """Values of the wrong type are left for the daemon to refuse."""
    spec = dict(spec)
    if isinstance(spec.get("cwd"), str):
        spec["cwd"] = _absolute(spec["cwd"], "cwd")
        if not os.path.isdir(spec["cwd"]):
            raise Failure(f"cannot run in {spec['cwd']}: there is no such directory")
    if isinstance(spec.get("inputs"), list):
        spec["inputs"] = [_input(p) if isinstance(p, str) else p for p in spec["inputs"]]
    for key in _OUTPUTS:
        if isinstance(spec.get(key), str) and not spec.get("scratch"):
            spec[key] = _absolute(spec[key], key)
    return spec


def _input(path: str) -> str:
    path = _absolute(path, "input")
    try:
        os.stat(path)
    except OSError as error:
        raise Failure(f"cannot use the input {path}: {error.strerror}") from None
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


def _environment() -> dict[str, str]:
    # Not os.environ, to which Python adds an LC_CTYPE of its own under the C locale.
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
