"""sbatch's options: reading them as sbatch does, and building a request from them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, clock_seconds, identifier, split_options
from jobd.wire.terms import Resources

_SHORT_WITH_VALUE = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "i": "input", "J": "job-name", "L": "licenses", "M": "clusters",
    "m": "distribution", "N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos",
    "S": "core-spec", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SHORT_FLAGS = {
    "H": "hold", "h": "help", "k": "no-kill", "O": "overcommit", "Q": "quiet",
    "s": "oversubscribe", "V": "version", "v": "verbose", "W": "wait",
}  # fmt: skip
_ALIASES = {"workdir": "chdir", "cluster": "clusters"}

# Options that would break supervision, each with the end of a sentence that says why.
RESERVED = {
    name: why
    for names, why in (
        ("array", "jobd makes arrays itself; use its --array"),
        ("job-name comment", "jobd finds its jobs by their name and comment"),
        ("output error open-mode", "jobd opens the output itself; use --stdout and --stderr"),
        ("input", "a job's input is empty; redirect it in the command"),
        ("chdir", "jobd changes directory itself; use --cwd"),
        ("export export-file get-user-env", "jobd sets the environment itself; use --env"),
        ("requeue", "an attempt must never run twice"),
        ("clusters cluster-constraint", "jobd could not follow the job; add a backend there"),
        ("uid gid", "a job runs as its owner"),
        ("wrap", "it would replace the job's command"),
        ("wait quiet", "jobd needs the job's id at once"),
        ("test-only help usage version", "nothing would be submitted"),
    )
    for name in names.split()
}

# sbatch refuses some of these in pairs, so a later one has to remove its rivals.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
)
_GPU_COUNTS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}
# Every name that means something here, or that would be mistaken for an abbreviation.
_KNOWN = {"extra", "gres", "signal", *RESERVED, *_ALIASES, *_SHORT_WITH_VALUE.values()}.union(
    _GPU_COUNTS, *_RIVALS
)


class Option(NamedTuple):
    name: str  # The long one.
    value: str | None = None

    def __str__(self) -> str:
        """As it stands in an `#SBATCH` line."""
        if self.value is None:
            return f"--{self.name}"
        if re.fullmatch(r"[^\s\"'\\#]+", self.value):
            return f"--{self.name}={self.value}"
        escaped = re.sub(r'["\\]', r"\\\g<0>", self.value)
        return f'--{self.name}="{escaped}"'


def parse(lines: Iterable[str], comments: bool = False) -> list[Option]:
    """Raises ValueError. Options that are not known here are left for sbatch to judge."""
    words = [word for line in lines for word in split_options(line, comments)][::-1]
    options: list[Option] = []
    while words:
        word = words.pop()
        if long := re.fullmatch(r"--([A-Za-z0-9][\w-]*)(?:=(.*))?", word, re.ASCII):
            value = long[2]
            if value is None and words and not re.match(r"-\D|(:|hetjob|packjob)$", words[-1]):
                value = words.pop()
            options.append(Option(_full_name(long[1]), value))
        elif re.match("-[A-Za-z]", word):
            options += _short_options(word, words)
        elif word.lower() in (":", "hetjob", "packjob"):
            raise ValueError("jobd cannot follow a heterogeneous job")
        else:
            raise ValueError(f"{word!r} is not an sbatch option")
    return options


def _full_name(given: str) -> str:
    names = [given] if given in _KNOWN else [name for name in _KNOWN if name.startswith(given)]
    meanings = sorted({_ALIASES.get(name, name) for name in names})
    if len(meanings) > 1:
        raise ValueError(f"--{given} could mean --{' or --'.join(meanings)}")
    return meanings[0] if meanings else given


def _short_options(word: str, words: list[str]) -> Iterator[Option]:
    """Flags can share a dash, as in `-Hvp debug`. A value may come off the end of `words`."""
    for end, letter in enumerate(word[1:], 2):
        if letter in _SHORT_FLAGS:
            yield Option(_SHORT_FLAGS[letter])
        elif letter not in _SHORT_WITH_VALUE:
            raise ValueError(f"sbatch has no option -{letter}")
        elif word[end:] or words:
            yield Option(_SHORT_WITH_VALUE[letter], word[end:] or words.pop())
            return
        else:
            raise ValueError(f"-{letter} needs a value")


def permitted(options: list[Option]) -> list[Option]:
    for name, value in options:
        if name in RESERVED:
            raise ValueError(f"sbatch's --{name} cannot be used: {RESERVED[name]}")
        if name == "dependency" and (kind := re.search("singleton|aftercorr", value or "", re.I)):
            why = "Slurm sees jobd's names and array indices, and not the job's"
            raise ValueError(f"sbatch's --dependency={kind[0]} cannot be used: {why}")
    return options


def request(resources: Resources, priority: int, site: Sequence[str]) -> list[Option]:
    """Each source overrides those before it: the site, the script, `native`, and the spec."""
    # Only administrators may ask Slurm for more than the usual priority.
    options = [Option("nice", str(-priority))] if priority < 0 else []
    for lines in (site, resources.directives, resources.native):
        options = _overridden(options, permitted(parse(lines)))
    return _overridden(options, from_spec(resources))


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    last = dict([*parse(script), *parse(native)])
    return booked(last.get("partition"), last.get("account"), _seconds(last.get("time") or ""))


def _seconds(time: str) -> int | None:
    """From `M`, `M:S`, `H:M:S` or `D-H[:M[:S]]`, rounded up to a minute as Slurm does."""
    if "-" in time:
        units = (86400, 3600, 60, 1)[: time.count(":") + 2]
        seconds = clock_seconds(re.sub("^([0-9]+)-", r"\1:", time), units)
    else:
        seconds = clock_seconds(time if ":" in time else f"{time}:0")
    return seconds and math.ceil(seconds / 60) * 60


def from_spec(resources: Resources) -> list[Option]:
    values = {
        "partition": resources.queue and identifier("queue", resources.queue),
        "account": resources.account and identifier("account", resources.account),
        "nodes": resources.nodes,
        "cpus-per-task": resources.cpus,
        "mem": resources.memory and f"{math.ceil(resources.memory / 2**20)}M",
        "gpus-per-node": resources.gpus,
        "time": resources.time_limit and math.ceil(resources.time_limit / 60),
    }
    return [Option(name, str(value)) for name, value in values.items() if value]


def _overridden(earlier: list[Option], later: list[Option]) -> list[Option]:
    beaten = {option.name for option in later}
    beaten = beaten.union(*(rivals for rivals in _RIVALS if rivals & beaten))
    if beaten & _GPU_COUNTS:
        beaten |= _GPU_COUNTS
        earlier = list(_without_gpus(earlier))
    return [option for option in earlier if option.name not in beaten] + later


def _without_gpus(options: list[Option]) -> Iterator[Option]:
    for option in options:
        if option.name != "gres" or option.value is None:
            yield option
        elif rest := [part for part in option.value.split(",") if not re.match(r"gpu\b", part)]:
            yield Option("gres", ",".join(rest))
