"""qsub's options: reading them as qsub does, and building a request from them."""

import getopt
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, clock_seconds, identifier, words_in_lines
from jobd.drivers.pbsfamily.dialect import Dialect, Options
from jobd.wire.terms import Resources

# A comma ends an item only outside quotes and before a name, since values hold commas too.
_NEXT_ITEM = re.compile(r""",\s*(?=[\w.-]+=(?:[^"']|"[^"]*"|'[^']*')*$)""")
# Each says which nodes the job wants, and qsub takes only one.
_RIVALS = {"-l select", "-l nodes", "-l procs", "-L"}

ARRAYS = "jobd makes arrays itself; use its --array"
OUTPUT = "jobd opens the output itself; use --stdout and --stderr"
OWNER = "a job runs as its owner"
TERMINAL = "a job has no terminal"
DIRECTORY = "jobd changes directory itself; use --cwd"
NEEDS_ID = "jobd needs the job's id at once"


def reserved(*groups: tuple[str, str]) -> dict[str, str]:
    """What both systems reserve, and these. Each group is a comma list of keys, and a reason."""
    common = (
        (
            "-N, -W Job_Name, -W Submit_arguments",
            "jobd names and marks the job; use --name",
        ),
        ("-o, -e, -j, -k", OUTPUT),
        ("-v, -V", "jobd sets the environment itself; use --env"),
        ("-S, -W Shell_Path_List", "jobd starts the job itself; name the shell in the command"),
        ("-r, -W Rerunable", "an attempt must never run twice"),
        ("-u", OWNER),
        ("-I, -X, -W interactive", TERMINAL),
        ("-z", NEEDS_ID),
        ("-C", "it would hide the job's other directives"),
        ("-W umask", "a job has its submitter's umask; set that before submitting"),
    )
    return {key: why for keys, why in (*common, *groups) for key in keys.split(", ")}


def parse(lines: Iterable[str], dialect: Dialect) -> Options:
    """A later option replaces an earlier one. Raises ValueError."""
    return dict(pairs(words_in_lines(lines), dialect))


def pairs(words: list[str], dialect: Dialect) -> Iterator[tuple[str, str]]:
    """Each option's key and value, in order. Raises ValueError."""
    try:
        given, rest = getopt.getopt(words, dialect.letters)
    except getopt.GetoptError as error:
        raise ValueError(f"cannot read this for {dialect.name}'s qsub: {error}") from None
    if rest:
        raise ValueError(f"{rest[0]!r} is not a qsub option")
    for flag, value in given:
        if flag in ("-l", "-W"):
            for item in _NEXT_ITEM.split(value):
                name, _, setting = item.partition("=")
                yield f"{flag} {name.strip()}", setting.strip()
        else:
            yield flag, value


def permitted(options: Options, dialect: Dialect) -> Options:
    # The server reads the names of attributes in any case.
    whys = {key[:2] + key[2:].lower(): why for key, why in dialect.reserved.items()}
    for key in options:
        if why := whys.get(key[:2] + key[2:].lower()):
            raise ValueError(f"qsub's {key} cannot be used: {why}")
    if "@" in options.get("-q", ""):
        why = "jobd could not follow the job; add a backend there"
        raise ValueError(f"the queue {options['-q']} is on another server: {why}")
    return options


def arguments(options: Options) -> list[tuple[str, ...]]:
    """Each option as the words of a command line."""
    lines: list[tuple[str, ...]] = []
    for key, value in options.items():
        flag, _, name = key.partition(" ")
        word = f"{name}={value}" if name and value else name or value
        lines.append((flag, word) if word else (flag,))
    return lines


def as_directives(options: Options) -> list[str]:
    return list(map(shlex.join, arguments(options)))


def request(resources: Resources, priority: int, site: Sequence[str], dialect: Dialect) -> Options:
    """Each source overrides those before it: the site, the script, `native`, and the spec."""
    # qsub's own default is mail for a job that is aborted, which only a script's owner expects.
    options = {} if resources.scripted else {"-m": "n"}
    if priority:
        options |= of_priority(priority)
    for lines in (site, resources.directives, resources.native):
        later = parse(lines, dialect)
        if _RIVALS & later.keys():
            options = {key: value for key, value in options.items() if key not in _RIVALS}
        options |= later
    return permitted(with_spec(options, resources, dialect), dialect)


def booking(dialect: Dialect, script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    given = parse(script, dialect) | parse(native, dialect)
    return booked(given.get("-q"), given.get("-A"), clock_seconds(given.get("-l walltime")))


def of_priority(priority: int) -> Options:
    return {"-p": str(max(-1024, min(priority, 1023)))}


def with_spec(options: Options, resources: Resources, dialect: Dialect) -> Options:
    if resources.nodes or resources.tasks or resources.cpus or resources.memory or resources.gpus:
        options = dialect.shape(options, resources)
    values = {
        "-q": resources.queue and identifier("queue", resources.queue),
        "-A": resources.account and identifier("account", resources.account),
        "-l walltime": resources.time_limit and math.ceil(resources.time_limit),
    }
    return options | {key: str(value) for key, value in values.items() if value}


def spread(chunk: str, wanted: Resources) -> list[tuple[int | None, int | None]]:
    """The parts of a request: how many nodes or chunks each has, and how many tasks on each."""
    if not wanted.tasks:
        return [(wanted.nodes, None)]
    # Memory and GPUs are for each node, so tasks that ask for them cannot be placed one by one.
    unasked = 1 if wanted.memory or wanted.gpus else wanted.tasks
    nodes = min(wanted.nodes or _number_in(chunk, "^") or unasked, wanted.tasks)
    each, more = divmod(wanted.tasks, nodes)
    return [(count, tasks) for count, tasks in ((more, each + 1), (nodes - more, each)) if count]


def cpus_of_a_task(chunk: str, name: str, wanted: Resources) -> int:
    """Unless the spec says, the tasks share what the request has under that name."""
    asked = (_number_in(chunk, "^") or 1) * (_number_in(chunk, f"(?:^|:){name}=") or 1)
    return wanted.cpus or max(asked // (wanted.tasks or 1), 1)


def _number_in(chunk: str, after: str) -> int | None:
    found = re.search(after + "([0-9]{1,9})(?=:|$)", chunk)
    return int(found[1]) if found else None


def resized(name: str, chunk: str, count: int | None, values: Mapping[str, object]) -> str:
    """A request such as `2:ncpus=4:fast`, with that count and those values where they are set."""
    if "+" in chunk:
        why = "jobd's --nodes, --tasks, --cpus, --memory and --gpus cannot be laid over that"
        raise ValueError(f"-l {name}={chunk} asks for unlike nodes; {why}")
    first, *parts = chunk.split(":")
    if "=" in first:
        first, parts = "1", [first, *parts]
    changes = {key: value for key, value in values.items() if value}
    kept = [part for part in parts if part.partition("=")[0] not in changes]
    return ":".join([str(count or first), *(f"{k}={v}" for k, v in changes.items()), *kept])
