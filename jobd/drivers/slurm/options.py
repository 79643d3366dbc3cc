"""A job's request to Slurm, from the site's options, the script's, `native` and the spec."""

import math
import re
from collections.abc import Iterable, Sequence

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, by_name, clock_seconds, identifier, words_in_lines
from jobd.wire.sbatch.request import overridden
from jobd.wire.sbatch.syntax import Option, parse
from jobd.wire.terms import Resources

# Options that would break supervision, each with the end of a sentence that says why.
_FORBIDDEN = by_name(
    ("clusters cluster-constraint", "jobd could not follow the job; add a backend there"),
    ("uid gid", "a job runs as its owner"),
    ("wrap external", "it would replace the job's command"),
    ("test-only", "nothing would be submitted; use jobd's --dry-run"),
    ("help usage version", "nothing would be submitted"),
)
# A script may have these. Any other job has options of jobd's for them.
_FOR_SCRIPTS = by_name(
    ("array", "jobd makes arrays itself; use its --array"),
    ("job-name", "use jobd's --name"),
    ("output error open-mode", "jobd opens the output itself; use --stdout and --stderr"),
    ("input", "a job's input is empty; redirect it in the command"),
    ("chdir", "jobd changes directory itself; use --cwd"),
    ("export export-file get-user-env", "jobd sets the environment itself; use --env"),
    ("wait quiet", "jobd needs the job's id at once"),
)


def read(lines: Iterable[str]) -> list[Option]:
    return parse(words_in_lines(lines))


def permitted(options: list[Option], in_script: bool = False) -> list[Option]:
    reserved = _FORBIDDEN if in_script else _FORBIDDEN | _FOR_SCRIPTS
    for name, _ in options:
        if name in reserved:
            raise ValueError(f"sbatch's --{name} cannot be used: {reserved[name]}")
    return options


def request(resources: Resources, priority: int, site: Sequence[str]) -> list[Option]:
    """Each source overrides those before it: the site, the script, `native`, and the spec."""
    # Only administrators may ask Slurm for more than the usual priority.
    options = [Option("nice", str(-priority))] if priority < 0 else []
    for lines in (site, resources.directives, resources.native):
        in_script = resources.scripted and lines is resources.directives
        options = overridden(options, permitted(read(lines), in_script))
    return overridden(options, from_spec(resources))


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    last = dict([*read(script), *read(native)])
    return booked(last.get("partition"), last.get("account"), seconds_in(last.get("time") or ""))


def seconds_in(time: str) -> int | None:
    """From `M`, `M:S`, `H:M:S` or `D-H[:M[:S]]`, rounded up to a minute as Slurm does."""
    if "-" in time:
        units = (86400, 3600, 60, 1)[: time.count(":") + 2]
        seconds = clock_seconds(re.sub("^([0-9]+)-", r"\1:", time), units)
    else:
        seconds = clock_seconds(time if ":" in time else f"{time}:0")
    return seconds and math.ceil(seconds / 60) * 60


def from_spec(resources: Resources) -> list[Option]:
    kind = f"{identifier('type of GPU', resources.gpu_type)}:" if resources.gpu_type else ""
    values = {
        "partition": resources.queue and identifier("queue", resources.queue),
        "account": resources.account and identifier("account", resources.account),
        "nodes": resources.nodes,
        "ntasks": resources.tasks,
        "cpus-per-task": resources.cpus,
        "mem": resources.memory and f"{math.ceil(resources.memory / 2**20)}M",
        "gpus-per-node": resources.gpus and f"{kind}{resources.gpus}",
        "time": resources.time_limit and math.ceil(resources.time_limit / 60),
    }
    return [Option(name, str(value)) for name, value in values.items() if value]
